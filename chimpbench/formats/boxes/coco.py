"""COCO JSON, with the `videos`, `video_id` and `frame_id` of its video dialect."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from typing import Any

from chimpbench.formats import shapes
from chimpbench.formats.boxes.unknowns import add_object, get_ignore_kind, get_time, mark_unknown, skip_object
from chimpbench.formats.columns import extract_attributes, to_cell_text
from chimpbench.formats.export_context import ExportContext, is_video
from chimpbench.formats.records import AnnotatedRecording, Attributes, Box, ReviewedInterval
from chimpbench.formats.source import Source
from chimpbench.study.ignore_regions import CROWD

SUFFIXES = frozenset({".json"})
HOLDS = ("boxes",)


def recognises(source: Source) -> bool:
    """Return whether `source` is a JSON object with `images` and `annotations`."""
    return source.is_json_with("images", "annotations")


def read(source: Source) -> None:
    """Read boxes and polygons. A listed image is reviewed, unless an object in it has no box."""
    source.require_format(recognises(source), "a COCO file with images and annotations")
    document = source.json
    category_names = {category["id"]: to_cell_text(category["name"]) for category in document["categories"]}
    videos = {video["id"]: video for video in document.get("videos", [])}
    images: dict[object, tuple[AnnotatedRecording, dict[str, Any]]] = {}
    frames_by_recording = defaultdict(list)
    annotated_image_ids: dict[AnnotatedRecording, object] = {}
    for position, image in enumerate(document["images"], start=1):
        source.location = f"image {position}"
        if image["id"] in images:
            raise ValueError(f"two images have the id {image['id']}")
        if video := videos.get(image.get("video_id")):
            recording = source.resolve_recording(video.get("name") or video["file_name"])
            recording.media_properties.declared_fps = float(video.get("fps") or 0) or None
            frames_by_recording[recording].append(image.get("frame_id"))
        else:
            recording = source.resolve_recording(image["file_name"], still=True)
            source.review(recording)
            for category_id in image.get("not_exhaustive_category_ids", ()):  # LVIS
                mark_unknown(source, recording, category_names[category_id])
        source.set_declared_size(recording, image.get("width"), image.get("height"))
        images[image["id"]] = recording, image if video else {}
    for position, annotation in enumerate(document["annotations"], start=1):
        source.location = f"annotation {position}"
        image_id = annotation["image_id"]
        if image_id not in images or annotation["category_id"] not in category_names:
            affected_recording = images[image_id][0] if image_id in images else None
            message = "its image_id or category_id is not listed in the file."
            source.report_invalid_row("unknown id", message, affected_recording)
            continue
        recording, video_frame = images[image_id]
        if not video_frame and annotated_image_ids.setdefault(recording, image_id) != image_id:
            first_id = annotated_image_ids[recording]
            message = f"the image ids {first_id} and {image_id} both annotate {recording.file}."
            source.report_invalid_row("image listed twice", message)
        else:
            _read_annotation(
                source, recording, video_frame, annotation, category_names[annotation["category_id"]]
            )
    for recording, frame_indices in frames_by_recording.items():
        if None not in frame_indices and (recording.media_properties.has_frame_times or not recording.boxes):
            source.mark_frames_reviewed(recording, map(int, frame_indices), ReviewedInterval(for_boxes=True))


def _read_annotation(
    source: Source,
    recording: AnnotatedRecording,
    video_frame: dict[str, Any],
    annotation: dict[str, Any],
    label: str,
) -> None:
    """Add one annotation. `video_frame` is its entry in `images`, or empty for a still image."""
    segmentation = annotation.get("segmentation")
    polygon = []
    if isinstance(segmentation, list):
        polygon = [list(map(float, ring)) for ring in segmentation if ring]
    time = None
    frame_attributes: Attributes = {}
    if "time" in video_frame:
        time = float(video_frame["time"])
    elif video_frame:
        frame_attributes["frame"] = int(video_frame["frame_id"])
    bbox = annotation.get("bbox")
    if not (bbox or polygon):
        skip_object(
            source, recording, "it has no box", label, get_time(source, recording, frame_attributes, time)
        )
        return
    fields = {name: to_cell_text(value) for name, value in (annotation.get("attributes") or {}).items()}
    flags = {name: to_cell_text(annotation[name]) for name in ("iscrowd", "ignore") if annotation.get(name)}
    ignore_kind = get_ignore_kind(fields | flags)
    if isinstance(segmentation, dict) and not ignore_kind:
        source.add_warning("a run-length mask was read as its box")
    track = to_cell_text(annotation.get("track_id", annotation.get("instance_id")))
    attributes = extract_attributes(fields) | extract_attributes({"track": track}) | frame_attributes
    if annotation.get("score") is not None:
        attributes["score"] = float(annotation["score"])
    box_xyxy = shapes.from_size(*bbox) if bbox else shapes.compute_bounding_box(*polygon)
    add_object(source, recording, box_xyxy, label, attributes, polygon, time, ignore_kind)


def write(export_context: ExportContext) -> None:
    """Write `annotations.json`. Each video frame with a box is an image with a `video_id` and a `time`."""
    region_labels = {box.label for recording in export_context.recordings for box in recording.ignore_regions}
    labels = sorted((export_context.boxes.labels | region_labels) - {""})
    category_ids = {label: category_id for category_id, label in enumerate(labels, start=1)}
    videos: list[object] = []

    def iter_members() -> Iterator[tuple[str, object]]:
        yield "info", {}
        yield "licenses", []
        yield (
            "categories",
            [{"id": category_ids[label], "name": label, "supercategory": ""} for label in labels],
        )
        yield "images", _iter_images(export_context, labels, videos)
        yield "annotations", _iter_annotations(export_context, category_ids)
        if videos:
            yield "videos", videos

    export_context.stream_json("annotations.json", iter_members())


def _iter_images(export_context: ExportContext, labels: list[str], videos: list[object]) -> Iterator[object]:
    """Yield the entries of `images`, and append those of the videos that they are from to `videos`."""
    image_ids = count(1)
    for recording in export_context.iter_recordings():
        boxes_by_time = _group_annotations(recording, labels)
        width, height = recording.media_properties.size or (0, 0)
        name = export_context.names[recording]
        stem = export_context.get_file_stem(recording)
        if is_video(recording) and boxes_by_time:
            videos.append({"id": len(videos) + 1, "name": name})
        for time, boxes in boxes_by_time.items():
            image = {"id": next(image_ids), "file_name": name, "width": width, "height": height}
            if time is not None:
                image |= {"video_id": len(videos), "time": time}
                first_box, _ = boxes[0]
                if recording.media_properties.has_frame_times or "frame" in first_box.attributes:
                    frame_index = export_context.get_frame_index(recording, first_box)
                    image["frame_id"] = frame_index
                    image["file_name"] = f"{stem}/{frame_index:06d}.jpg"
            yield image


def _iter_annotations(export_context: ExportContext, category_ids: dict[str, int]) -> Iterator[object]:
    annotation_ids = count(1)
    images = (
        boxes
        for recording in export_context.iter_recordings()
        for boxes in _group_annotations(recording, list(category_ids)).values()
    )
    for image_id, boxes in enumerate(images, start=1):
        for box, fields in boxes:
            yield {
                "id": next(annotation_ids),
                "image_id": image_id,
                "category_id": category_ids[box.label],
            } | fields


def _group_annotations(
    recording: AnnotatedRecording, labels: list[str]
) -> dict[float | None, list[tuple[Box, dict[str, Any]]]]:
    """Return `_list_annotations` by the time of their image, which is None for a still."""
    has_frames = is_video(recording)
    boxes_by_time: dict[float | None, list[tuple[Box, dict[str, Any]]]] = {} if has_frames else {None: []}
    for box, fields in _list_annotations(recording, labels):
        boxes_by_time.setdefault(box.time if has_frames else None, []).append((box, fields))
    return boxes_by_time


def _list_annotations(recording: AnnotatedRecording, labels: list[str]) -> list[tuple[Box, dict[str, Any]]]:
    """Return each box and ignore region with its COCO fields. A region without a label gets all `labels`."""
    annotations = [(box, _to_coco_fields(box)) for box in recording.boxes]
    for region in recording.ignore_regions:
        # `iscrowd` is the only flag that pycocotools honours, so it is set for every kind.
        fields = _to_coco_fields(region._replace(attributes={})) | {"iscrowd": 1}
        if region.attributes["kind"] != CROWD:
            fields["attributes"] = {region.attributes["kind"]: True}
        for label in [region.label] if region.label else labels:
            annotations.append((region._replace(label=label), fields))
    return annotations


def _to_coco_fields(box: Box) -> dict[str, Any]:
    """Return the COCO annotation of `box`, without its ids."""
    bbox = shapes.to_size(box.xyxy)
    annotation = {"bbox": bbox, "area": bbox[2] * bbox[3], "iscrowd": 0, "segmentation": list(box.polygon)}
    if track := box.attributes.get("track"):
        annotation["track_id"] = int(track) if track.isdecimal() and str(int(track)) == track else track
    if "score" in box.attributes:
        annotation["score"] = box.attributes["score"]
    return annotation
