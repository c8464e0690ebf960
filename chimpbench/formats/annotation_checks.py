"""Consistency checks of one imported event or box against its recording."""

import math
from typing import NamedTuple

from chimpbench.formats import shapes
from chimpbench.formats.records import AnnotatedRecording
from chimpbench.formats.shapes import Corners
from chimpbench.study.limits import MAX_TIME_SECONDS, TIME_LIMIT_MESSAGE


class RowError(NamedTuple):
    """The `kind` and `message` of the `ValidationIssue` for an invalid annotation."""

    kind: str
    message: str


def find_event_error(
    recording: AnnotatedRecording, start: float, end: float, tolerance_seconds: float
) -> RowError | None:
    """Return the first error in an event from `start` to `end` seconds, or None if it is valid.

    The event may lie up to `tolerance_seconds` outside the recording.
    """
    duration = recording.media_properties.duration
    if not (math.isfinite(start) and math.isfinite(end)):
        return RowError("missing time", "a start or end time is missing.")
    if end < start:
        return RowError("ends before it starts", f"it ends at {end:g} s, before it starts at {start:g} s.")
    if not duration and end > MAX_TIME_SECONDS:
        return RowError("time above the limit", f"it ends at {end:g} s, {TIME_LIMIT_MESSAGE}.")
    if duration and not (start <= duration + tolerance_seconds and end >= -tolerance_seconds):
        message = f"{start:g} to {end:g} s is outside {recording.file}, which lasts {duration:.3f} s."
        return RowError("outside the recording", message)
    return None


def find_box_error(recording: AnnotatedRecording, xyxy: Corners, time: float | None) -> RowError | None:
    """Return the first error in a box, or None if it is valid. `time` is None on a still image."""
    file = recording.file
    properties = recording.media_properties
    size = properties.measured_size
    duration = properties.duration or math.inf
    if not shapes.has_area(xyxy) or not math.isfinite(sum(xyxy)):
        return RowError("box without area", "the box has no area.")
    if size and properties.declared_size not in (None, size):
        message = (
            f"the box was drawn on {properties.declared_size} pixels, but {file} has {size}. "
            "Was it resized or turned?"
        )
        return RowError("image size mismatch", message)
    if size and not shapes.has_area(shapes.clip_box(xyxy, size)):
        return RowError("box outside the image", f"the box is outside {file}, which has {size} pixels.")
    if time is None:
        return None
    if math.isnan(time):
        return RowError("frame without a time", f"{file} cannot be read, so its frames need fps=.")
    if not properties.is_still and not 0 <= time < duration:
        return RowError("outside the recording", f"its frame, at {time:g} s, is outside {file}.")
    if time > MAX_TIME_SECONDS:
        return RowError("time above the limit", f"its frame is at {time:g} s, {TIME_LIMIT_MESSAGE}.")
    return None
