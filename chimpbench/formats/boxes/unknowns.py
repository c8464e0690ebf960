"""Objects that do not become boxes. Each becomes an ignore region, or leaves its image unreviewed."""

import math
from collections.abc import Mapping

from chimpbench.formats import shapes
from chimpbench.formats.coverage import SINGLE_FRAME_SECONDS
from chimpbench.formats.records import AnnotatedRecording, Attributes, Box, UnknownInterval
from chimpbench.formats.shapes import Corners
from chimpbench.formats.source import TIME_DECIMALS, Source
from chimpbench.formats.spreadsheet import normalize_name
from chimpbench.study.ignore_regions import CROWD, DIFFICULT, ZERO_MARKED
from chimpbench.study.polygons import PIXEL_DECIMALS, Polygon
from chimpbench.study.value_parsing import BOOLEAN_VALUES

# LabelMe's label for a region that is unknown for every class.
IGNORE_LABEL = "__ignore__"
# Keyed by the `normalize_name` of a boolean attribute, in order of precedence.
KIND_BY_ATTRIBUTE = {
    "zeromarked": ZERO_MARKED,
    "difficult": DIFFICULT,
    "iscrowd": CROWD,
    "crowd": CROWD,
    "ignore": DIFFICULT,
    "ignored": DIFFICULT,
}
SKIP_REASONS = {
    CROWD: "a crowd, stored in ignore_regions.csv",
    DIFFICULT: "it is flagged as difficult or to be ignored, and stored in ignore_regions.csv",
    ZERO_MARKED: "it is flagged to be ignored, and stored in ignore_regions.csv",
}


def is_ignore_attribute(name: str) -> bool:
    """Return whether an attribute of this name is a flag for an ignore region, and so is not a label."""
    return normalize_name(name) in KIND_BY_ATTRIBUTE


def get_ignore_kind(attributes: Mapping[str, object]) -> str | None:
    """Return the kind of ignore region that a shape's attributes declare, or None for a normal object."""
    kinds = {
        KIND_BY_ATTRIBUTE[normalize_name(name)]
        for name, value in attributes.items()
        if is_ignore_attribute(name) and BOOLEAN_VALUES.get(str(value).strip().casefold())
    }
    return next((kind for kind in KIND_BY_ATTRIBUTE.values() if kind in kinds), None) if kinds else None


def add_object(
    source: Source,
    recording: AnnotatedRecording,
    box_xyxy: Corners,
    label: str,
    attributes: Attributes,
    polygon: Polygon = (),
    time: float | None = None,
    kind: str | None = None,
) -> None:
    """Add a box, or an ignore region if `kind`, `label` or a flag in `attributes` declares one."""
    kind = kind or get_ignore_kind(attributes)
    if label == IGNORE_LABEL:
        label = ""
        kind = kind or CROWD
    if kind is None:
        source.add_box(recording, box_xyxy, label, attributes, polygon, time)
    else:
        source.skip_annotation(SKIP_REASONS[kind], label)
        add_region(source, recording, box_xyxy, label, kind, get_time(source, recording, attributes, time))


def add_region(
    source: Source,
    recording: AnnotatedRecording,
    box_xyxy: Corners,
    label: str,
    kind: str,
    time: float | None,
    score: float | None = None,
) -> None:
    """Add an ignore region in pixels. One that cannot be located leaves its image or frame unreviewed."""
    media_properties = recording.media_properties
    if media_properties.size:
        box_xyxy = shapes.clip_box(box_xyxy, media_properties.size)
    x1, y1, x2, y2 = (round(float(value), PIXEL_DECIMALS) for value in box_xyxy)
    is_resized = media_properties.measured_size and media_properties.declared_size not in (
        None,
        media_properties.measured_size,
    )
    is_in_recording = time is None or 0 <= time < (media_properties.duration or math.inf)
    has_area = shapes.has_area((x1, y1, x2, y2)) and math.isfinite(x1 + y1 + x2 + y2)
    if is_resized or not (is_in_recording and has_area):
        mark_unknown(source, recording, label, time)
        return
    attributes: Attributes = {"kind": kind} if score is None else {"kind": kind, "score": score}
    time = time and round(time, TIME_DECIMALS)
    source.add_ignore_region(recording, Box(time, (x1, y1, x2, y2), label, attributes))


def skip_object(
    source: Source, recording: AnnotatedRecording, reason: str, label: str, time: float | None = None
) -> None:
    """Count an object that has no usable box, and leave its image or frame unreviewed for `label`."""
    source.skip_annotation(reason, label)
    mark_unknown(source, recording, label, time)


def mark_unknown(
    source: Source, recording: AnnotatedRecording, label: str, time: float | None = None
) -> None:
    """Leave the frame at `time` seconds, or the whole recording, unreviewed for `label` (all, if blank)."""
    label = "" if label == IGNORE_LABEL else label
    if time is None or not math.isfinite(time):
        source.mark_unknown(recording, UnknownInterval(label))
        return
    media_properties = recording.media_properties
    end = time + 2 * SINGLE_FRAME_SECONDS
    if media_properties.has_frame_times:
        end = max(end, media_properties.get_frame_time(media_properties.get_frame_index(time) + 1))
    # A reviewed interval includes its end, so the preceding one must end before this frame.
    start = time - SINGLE_FRAME_SECONDS
    source.mark_unknown(
        recording, UnknownInterval(label, round(start, TIME_DECIMALS), round(end, TIME_DECIMALS))
    )


def get_time(
    source: Source, recording: AnnotatedRecording, attributes: Attributes, time: float | None = None
) -> float | None:
    """Return the time in seconds of `attributes["frame"]`, or `time` if there is no frame."""
    return source.get_frame_time(recording, attributes["frame"]) if "frame" in attributes else time
