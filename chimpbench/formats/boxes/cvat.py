"""CVAT XML, for images or for video."""

import math
import re
from collections import defaultdict
from collections.abc import Collection
from xml.etree.ElementTree import Element

from chimpbench.errors import InputError
from chimpbench.formats import shapes
from chimpbench.formats.boxes.unknowns import add_object, get_time, skip_object
from chimpbench.formats.columns import extract_attributes
from chimpbench.formats.frame_events import FrameEventBuilder
from chimpbench.formats.records import AnnotatedRecording, Attributes, ReviewedInterval
from chimpbench.formats.source import Source
from chimpbench.formats.xml_parsing import get_child_text, get_element_line

SUFFIXES = frozenset({".xml"})

AREA_SHAPE_TAGS = ("box", "polygon", "ellipse", "mask")
# The value of a select attribute that the annotator has not set.
UNDEFINED = "__undefined__"


def recognises(source: Source) -> bool:
    """Return whether the root element is `annotations`."""
    return source.xml.tag == "annotations"


def read(source: Source) -> None:
    """Read tracks as boxes on a video, and images as stills unless they are a video's frames."""
    source.require_format(recognises(source), "CVAT XML")
    root = source.xml
    tasks = [
        *root.iterfind("meta/task"),
        *root.iterfind("meta/job"),
        *root.iterfind("meta/project/tasks/task"),
    ]
    has_video_task = any(get_child_text(task, "mode") == "interpolation" for task in tasks)
    if root.find("track") is None and not has_video_task:
        _read_images(source)
    elif len(tasks) > 1:
        raise InputError(
            f"{source.path}: a project export numbers frames across its videos. Export each task."
        )
    else:
        _read_video(source, tasks[0] if tasks else Element("task"))


def _read_images(source: Source) -> None:
    default_review_source = _get_review_source(source.xml)
    for image in source.xml.iterfind("image"):
        source.location = get_element_line(image)
        recording = source.resolve_recording(image.attrib["name"], still=True)
        source.set_declared_size(recording, image.get("width"), image.get("height"))
        boxed_labels = {shape.get("label") for shape in image if shape.tag in AREA_SHAPE_TAGS}
        for shape in image:
            if shape.tag == "tag" and shape.get("label") in boxed_labels:
                source.skip_annotation("a tag for a label that has boxes in its image", shape.attrib["label"])
            else:
                _read_shape(source, recording, shape, shape.get("label", ""), {})
        review_source = _get_review_source(image) if len(image) else default_review_source
        source.review(recording, ReviewedInterval(source=review_source))


def _get_review_source(element: Element) -> str:
    """Return `model` if `element` has an automatically annotated, unedited shape, else `full`."""
    return "model" if any(child.get("source") == "auto" for child in element) else "full"


def _resolve_video(source: Source, task: Element) -> AnnotatedRecording:
    """Return the recording named by the task's source, the task's name or the path of the XML file."""
    path_name = source.path.parent.name if source.path.stem == "annotations" else source.path.stem
    names = [
        name for name in (get_child_text(task, "source"), get_child_text(task, "name"), path_name) if name
    ]
    recording = source.resolve_recording(*names, names[0])
    size = source.xml.find("meta//original_size")
    if size is not None:
        source.set_declared_size(recording, get_child_text(size, "width"), get_child_text(size, "height"))
    return recording


def _list_video_shapes(root: Element) -> list[tuple[Element, Element, str]]:
    """Return each shape, its track (or the shape itself if it has none), and its frame index as text."""
    video_shapes = []
    for track in root.iterfind("track"):
        video_shapes += [(shape, track, shape.attrib["frame"]) for shape in track]
    for image in root.iterfind("image"):
        for shape in image:
            frame_text = image.attrib["name"].rpartition("_")[2].partition(".")[0]  # as in frame_000012.png
            video_shapes.append((shape, shape, frame_text))
    return video_shapes


def _read_video(source: Source, task: Element) -> None:
    behaviour_attribute = source.options.behaviour_attribute
    recording = _resolve_video(source, task)
    step_match = re.search(r"step=(\d+)", get_child_text(task, "frame_filter"))
    step = int(step_match[1]) if step_match else 1
    event_builder = FrameEventBuilder(step)
    behaviour_frames = set()
    frames_by_track: dict[Element, set[int]] = defaultdict(set)

    video_shapes = _list_video_shapes(source.xml)
    for shape, track, frame_text in video_shapes:
        source.location = get_element_line(shape)
        frame = int(frame_text)
        label = track.get("label", "")
        if shape.get("outside") == "1":
            source.skip_annotation("it marks where a track leaves the image", label)
            continue
        track_id = track.get("id", "") if track is not shape and shape.tag in AREA_SHAPE_TAGS else ""
        attributes: Attributes = {"frame": frame, "track": track_id}
        if shape.get("keyframe") == "0":
            attributes["interpolated"] = "true"
        _read_shape(source, recording, shape, label, attributes)
        if shape.tag in AREA_SHAPE_TAGS:
            frames_by_track[track].add(frame)
        if behaviour_attribute:
            value = _read_shape_attributes(shape).get(behaviour_attribute)
            if value and value != UNDEFINED:
                event_builder.add_frame(frame, track_id, _to_behaviour(behaviour_attribute, value))
                behaviour_frames.add(frame)
    if behaviour_attribute and video_shapes and not behaviour_frames:
        raise InputError(f"{source.path}: no shape has an attribute named {behaviour_attribute!r}.")
    event_builder.report_events(source, recording)
    is_automatic = any(track.get("source") == "auto" for track in frames_by_track)
    review = ReviewedInterval(source="model" if is_automatic else "full")
    if behaviour_frames:
        source.mark_frames_reviewed(recording, behaviour_frames, review, step)
    for frames in _get_reviewed_frames(list(frames_by_track.values()), step):
        source.mark_frames_reviewed(recording, frames, review._replace(for_boxes=True))


def _to_behaviour(attribute: str, value: str) -> str:
    """Return the event label for an attribute's value. A checkbox is a behaviour that has its name."""
    if value in ("true", "false"):
        return attribute if value == "true" else ""
    return value


def _get_reviewed_frames(track_frames: list[set[int]], step: int) -> list[Collection[int]]:
    """Return the frames that have a shape, and those from the first track's start to the last one's end.

    A task often continues past where its annotator stopped. CVAT writes a stand-alone shape as a track of
    one frame, which reviews no other frame.
    """
    shape_frames = set[int]().union(*track_frames)
    tracked_frames = [frame for frames in track_frames if len(frames) > 1 for frame in frames]
    tracked_range = range(0)
    if tracked_frames and step == 1:
        tracked_range = range(min(tracked_frames), max(tracked_frames) + 1)
    isolated_frames = {frame for frame in shape_frames if frame not in tracked_range}
    return [frames for frames in (tracked_range, isolated_frames) if frames]


def _read_shape_attributes(shape: Element) -> dict[str, str]:
    return {child.attrib["name"]: (child.text or "").strip() for child in shape.iterfind("attribute")}


def _read_shape(
    source: Source, recording: AnnotatedRecording, shape: Element, label: str, attributes: Attributes
) -> None:
    source.location = get_element_line(shape)
    if shape.tag not in AREA_SHAPE_TAGS:
        reason = shapes.get_unsupported_shape_reason(shape.tag)
        skip_object(source, recording, reason, label, get_time(source, recording, attributes))
        return

    def read_floats(names: str) -> list[float]:
        return [float(shape.attrib[name]) for name in names.split()]

    polygon = []
    if shape.tag == "box":
        box_xyxy = shapes.compute_bounding_box(read_floats("xtl ytl xbr ybr"))
    elif shape.tag == "ellipse":
        box_xyxy = shapes.from_centre(*read_floats("cx cy rx ry"))
    elif shape.tag == "mask":
        source.add_warning("a mask was read as its box")
        box_xyxy = shapes.from_size(*read_floats("left top width height"))
    else:
        polygon = [[float(value) for value in re.split("[,;]", shape.attrib["points"])]]
        box_xyxy = shapes.compute_bounding_box(*polygon)
    if rotation_degrees := float(shape.get("rotation") or 0):
        box_xyxy = shapes.rotate_box(
            box_xyxy, math.radians(rotation_degrees), is_ellipse=shape.tag == "ellipse"
        )
    frame_attributes = {name: value for name, value in attributes.items() if value != ""}
    attributes = extract_attributes(_read_shape_attributes(shape)) | frame_attributes
    add_object(source, recording, box_xyxy, label, attributes, polygon)
