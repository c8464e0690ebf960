"""MegaDetector JSON: the standard format, and a variant that is a list of entries with boxes in pixels."""

import re
from itertools import chain
from typing import Any

from chimpbench.formats import shapes
from chimpbench.formats.boxes.unknowns import add_region, get_time
from chimpbench.formats.columns import join_label_fields, select_label_fields, to_cell_text
from chimpbench.formats.export_context import ExportContext, is_video
from chimpbench.formats.records import AnnotatedRecording, Attributes, Box, ReviewedInterval
from chimpbench.formats.source import Source
from chimpbench.study.ignore_regions import DIFFICULT

SUFFIXES = frozenset({".json"})
HOLDS = ("boxes",)

DEFAULT_CATEGORIES = {"1": "animal", "2": "person", "3": "vehicle"}
FRACTION_DECIMALS = 8
# MegaDetector's typical confidence thresholds, for a file that declares none.
DEFAULT_THRESHOLD = 0.2  # version 5 and later
EARLY_VERSION_THRESHOLD = 0.8

_EARLY_VERSION = re.compile(r"(?:md|megadetector)_?v[234](?!\d)", re.IGNORECASE)


def recognises(source: Source) -> bool:
    """Return whether `source` has the keys of either layout."""
    entry = source.json[0] if isinstance(source.json, list) and source.json else None
    is_list = isinstance(entry, dict) and "file" in entry and ("detections" in entry or "failure" in entry)
    return is_list or source.is_json_with("images", "detection_categories")


def read(source: Source) -> None:
    """Read detections as scored boxes. A file that the detector failed on gets `status=failed`."""
    source.require_format(recognises(source), "MegaDetector JSON")
    label_fields = select_label_fields(source, source.path, ["category", "classification"], ["category"])
    threshold = _get_threshold(source)
    entries = source.json if isinstance(source.json, list) else source.json["images"]
    first_entries: dict[AnnotatedRecording, dict[str, Any]] = {}
    for position, entry in enumerate(entries, start=1):
        source.location = f"image {position}"
        recording = source.resolve_recording(entry["file"], still=None)
        first_entry = first_entries.setdefault(recording, entry)
        if first_entry is not entry:
            if first_entry.get("detections") == entry.get("detections"):
                source.skip_annotation("the same as a previous entry in this file")
            else:
                message = f"{recording.file} has two entries with different detections."
                source.report_invalid_row("image listed twice", message)
            continue
        if entry.get("failure") or entry.get("detections") is None:
            error = to_cell_text(entry.get("failure") or "not processed")
            source.add_metadata(recording, {"status": "failed", "error": error})
            source.add_warning("the detector failed on it, so it is not counted as empty")
            continue
        source.set_declared_size(recording, entry.get("width"), entry.get("height"))
        recording.media_properties.declared_fps = max(float(entry.get("frame_rate") or 0), 0) or None
        for detection in entry["detections"]:
            _read_detection(source, recording, detection, label_fields, threshold)
        _record_review(source, recording, entry)


def _record_review(source: Source, recording: AnnotatedRecording, entry: dict[str, Any]) -> None:
    """Mark an image, or the frames of a video whose detections `entry` lists, as reviewed by a model."""
    review = ReviewedInterval(for_boxes=True, source="model")
    detections = entry["detections"]
    if "frames_processed" not in entry and not any("frame_number" in detection for detection in detections):
        source.review(recording, review)
    elif not detections:
        source.mark_frames_reviewed(recording, entry["frames_processed"], review)
    else:
        # MegaDetector often stores only one frame per category, so frames without boxes may not be empty.
        frames = {int(detection["frame_number"]) for detection in detections}
        source.mark_frames_reviewed(recording, frames, review)
        category_count = len({detection["category"] for detection in detections})
        if len(frames) <= category_count < len(entry.get("frames_processed", ())):
            source.add_warning("this video has only one frame per category, which is too few to track")


def _get_threshold(source: Source) -> float:
    """Return the confidence below which a detection is an ignore region. `min_score` replaces it."""
    if source.options.min_score is not None:
        return 0.0
    metadata = (source.json.get("info") or {}) if isinstance(source.json, dict) else {}
    declared_threshold = (metadata.get("detector_metadata") or {}).get("typical_detection_threshold")
    if declared_threshold is not None:
        return float(declared_threshold)
    is_early_version = _EARLY_VERSION.search(to_cell_text(metadata.get("detector")))
    return EARLY_VERSION_THRESHOLD if is_early_version else DEFAULT_THRESHOLD


def _read_detection(
    source: Source,
    recording: AnnotatedRecording,
    detection: dict[str, Any],
    label_fields: list[str],
    threshold: float,
) -> None:
    is_pixel_layout = isinstance(source.json, list)
    category = str(detection["category"])
    category = to_cell_text(category if is_pixel_layout else source.json["detection_categories"][category])
    attributes: Attributes = {"score": float(detection["confidence" if is_pixel_layout else "conf"])}
    if not is_pixel_layout and (classifications := detection.get("classifications")):
        class_id, class_score = max(classifications, key=lambda classification: classification[1])[:2]
        attributes["classification"] = to_cell_text(source.json["classification_categories"][str(class_id)])
        attributes["classification_score"] = float(class_score)
    if "frame_number" in detection:
        attributes["frame"] = int(detection["frame_number"])
    if detection.get("track") is not None:
        attributes["track"] = to_cell_text(detection["track"])
    field_values = {"category": category, "classification": attributes.get("classification", category)}
    label = join_label_fields(field_values, label_fields)
    if is_pixel_layout:
        box_xyxy = shapes.compute_bounding_box(detection["bbox"])
    elif size := source.get_scaling_size(recording, label):
        box_xyxy = shapes.from_size(*shapes.scale_points(map(float, detection["bbox"]), size))
    else:
        return
    if attributes["score"] < threshold:
        source.skip_annotation(
            f"its confidence is below {threshold:g}, so it is stored in ignore_regions.csv", label
        )
        time = get_time(source, recording, attributes)
        add_region(source, recording, box_xyxy, label, DIFFICULT, time, attributes["score"])
    else:
        source.add_box(recording, box_xyxy, label, attributes)


def write(export_context: ExportContext) -> None:
    """Write one file in format 1.5. The default confidence is 1 for a box and 0 for an ignore region."""
    labels = export_context.boxes.labels | {
        box.label for recording in export_context.recordings for box in _list_regions(recording)
    }
    custom_labels = sorted(labels - set(DEFAULT_CATEGORIES.values()))
    categories = dict(DEFAULT_CATEGORIES)
    for category_id, label in enumerate(custom_labels, start=len(DEFAULT_CATEGORIES) + 1):
        categories[str(category_id)] = label
    category_ids = {label: key for key, label in categories.items()}
    entries = (
        _build_entry(export_context, recording, category_ids)
        for recording in export_context.iter_recordings()
    )
    failure_entries = [
        {
            "file": export_context.names[recording],
            "failure": recording.metadata.get("error") or "failed",
            "detections": None,
        }
        for recording in export_context.failed
    ]
    region_scores = [
        box.attributes.get("score", 0.0)
        for recording in export_context.recordings
        for box in recording.ignore_regions
    ]
    # The threshold separates the boxes from the ignore regions when the file is imported again.
    threshold = export_context.boxes.lowest_score
    if max(region_scores, default=0.0) < DEFAULT_THRESHOLD:
        threshold = min(threshold, DEFAULT_THRESHOLD)
    metadata = {"format_version": "1.5", "detector_metadata": {"typical_detection_threshold": threshold}}
    document = {
        "info": metadata,
        "detection_categories": categories,
        "images": chain(entries, failure_entries),
    }
    export_context.stream_json("megadetector.json", document.items())


def _list_regions(recording: AnnotatedRecording) -> list[Box]:
    return [
        region._replace(label=region.label or "animal", attributes={"score": 0.0} | region.attributes)
        for region in recording.ignore_regions
    ]


def _build_entry(
    export_context: ExportContext, recording: AnnotatedRecording, category_ids: dict[str, str]
) -> dict[str, object]:
    media_properties = recording.media_properties
    detections = [
        {"category": category_ids[box.label]} | _to_detection(export_context, recording, box)
        for box in (*recording.boxes, *_list_regions(recording))
    ]
    entry: dict[str, object] = {"file": export_context.names[recording], "detections": detections}
    if media_properties.size:
        entry |= {"width": media_properties.size[0], "height": media_properties.size[1]}
    if is_video(recording) and (detections or media_properties.has_frame_times):
        frames = {detection["frame_number"] for detection in detections} or range(
            media_properties.frame_count or 0
        )
        entry |= {"frame_rate": media_properties.frame_rate, "frames_processed": sorted(frames)}
    return entry


def _to_detection(export_context: ExportContext, recording: AnnotatedRecording, box: Box) -> dict[str, Any]:
    """Return the detection for `box`, with x, y, width and height as fractions of the image size."""
    size = export_context.get_image_size(recording)
    box_xywh = shapes.to_size(box.xyxy)
    fractions = [round(value / size[index % 2], FRACTION_DECIMALS) for index, value in enumerate(box_xywh)]
    detection = {"conf": box.attributes.get("score", 1.0), "bbox": fractions}
    if "track" in box.attributes:
        detection["track"] = box.attributes["track"]
    if is_video(recording):
        detection["frame_number"] = export_context.get_frame_index(recording, box)
    return detection
