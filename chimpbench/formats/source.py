"""The interface through which a format's reader reports the annotations of one file."""

import math
import re
from collections.abc import Iterable
from pathlib import Path

from chimpbench.errors import ValidationIssue
from chimpbench.formats import shapes
from chimpbench.formats.annotation_checks import find_box_error, find_event_error
from chimpbench.formats.annotation_file import AnnotationFile
from chimpbench.formats.duplicates import DUPLICATE_REASON
from chimpbench.formats.import_state import ImportState
from chimpbench.formats.options import UNLABELLED, Size
from chimpbench.formats.records import (
    AnnotatedRecording,
    Attributes,
    Box,
    Event,
    EventOrigin,
    ReviewedInterval,
    UnknownInterval,
)
from chimpbench.formats.shapes import Corners
from chimpbench.formats.timestamps import parse_time
from chimpbench.study.csv_io import normalize_column_name
from chimpbench.study.polygons import PIXEL_DECIMALS, Polygon

# Players and decoders disagree slightly about the duration of a file.
END_TOLERANCE_SECONDS = 1.0
TIME_DECIMALS = 9
# Clipping a box by less than this is rounding error, and raises no warning.
CLIP_WARNING_PIXELS = 0.01

# BirdNET's file for a recording without detections has no score that identifies it as model output.
_MODEL_OUTPUT_NAME = re.compile(r"\.birdnet\.", re.IGNORECASE)


class Source(AnnotationFile):
    """One annotation file during an import. It validates, filters and counts what its reader reports.

    Attributes:
        annotator: The annotator of the current row or tier, if the file declares one.
        invalid_locations: The locations already reported as invalid. Their annotations are not imported.
        is_model_output: Whether a model wrote this file. Any score in the file implies it.
    """

    def __init__(self, path: Path, import_state: ImportState) -> None:
        super().__init__(path, import_state)
        self.annotator = ""
        self.invalid_locations: set[int | str] = set()
        self.is_model_output = bool(_MODEL_OUTPUT_NAME.search(path.name))
        self._review_indices: list[tuple[AnnotatedRecording, int]] = []
        self._reported_missing_recordings: set[AnnotatedRecording] = set()

    def add_metadata(self, recording: AnnotatedRecording, metadata: dict[str, str]) -> None:
        """Add `metadata` to `recording`. The first value of each column takes precedence."""
        for column, value in metadata.items():
            if value and normalize_column_name(column) == normalize_column_name("recorded_at"):
                parse_time(value, self)
            if value and recording.metadata.setdefault(column, value) != value:
                self.add_warning(f"a recording has more than one {column!r}, and the first was kept")

    def set_declared_size(
        self, recording: AnnotatedRecording, width: float | str | None, height: float | str | None
    ) -> None:
        """Store the image size, in pixels, that the annotation file declares. Ignore an incomplete size."""
        size = round(float(width or 0)), round(float(height or 0))
        if all(size):
            recording.media_properties.declared_size = size

    def review(self, recording: AnnotatedRecording, interval: ReviewedInterval = ReviewedInterval()) -> None:  # noqa: B008
        """Mark `interval` as reviewed: any time in it without an annotation is a negative."""
        if self.is_model_output:
            interval = interval._replace(source="model")
        else:
            self._review_indices.append((recording, len(recording.reviewed_intervals)))
        recording.reviewed_intervals.append(interval)
        self._record_row(recording, interval)

    def mark_model_output(self) -> None:
        """Set `source=model` on all of this file's reviewed intervals, including those already added."""
        self.is_model_output = True
        for recording, index in self._review_indices:
            recording.reviewed_intervals[index] = recording.reviewed_intervals[index]._replace(source="model")
        self._review_indices.clear()

    def mark_frames_reviewed(
        self, recording: AnnotatedRecording, frames: Iterable[int], template: ReviewedInterval, step: int = 1
    ) -> None:
        """Mark zero-based `frames` as reviewed, with the `for_boxes` and `source` of `template`.

        Each frame represents `step` frames.
        """
        if not self._has_frame_times(recording):
            return
        properties = recording.media_properties
        for start_frame, stop_frame in _group_consecutive_frames(frames, step):
            start = round(properties.get_frame_time(start_frame), TIME_DECIMALS)
            end = round(properties.get_frame_time(stop_frame), TIME_DECIMALS)
            if 0 <= start < min(end, properties.duration or math.inf):
                self.review(recording, template._replace(start=start, end=end))

    def get_frame_time(self, recording: AnnotatedRecording, frame_index: int) -> float:
        """Return the time of a zero-based frame in seconds; NaN if the media is missing or unreadable."""
        if not self._has_frame_times(recording):
            return math.nan
        return recording.media_properties.get_frame_time(frame_index)

    def event(
        self, recording: AnnotatedRecording, start: float, end: float, label: str, attributes: Attributes
    ) -> None:
        """Validate and add an event. `start` and `end` are seconds from the start of `recording`."""
        resolved_label = self._filter_annotation(recording, label, attributes)
        if resolved_label is None:
            return
        if error := find_event_error(recording, start, end, END_TOLERANCE_SECONDS):
            self.report_invalid_row(error.kind, error.message, recording, label)
            return
        duration = recording.media_properties.duration
        if duration and (start < 0 or end > duration):
            self.add_warning("the event runs outside its recording, and was clipped to it")
            start = min(max(start, 0.0), duration)
            end = min(max(end, 0.0), duration)
        elif start < 0:
            self.add_warning("the event starts before 0. With media= it would be clipped")
        # Adding 0.0 converts -0.0 to 0.0.
        start = round(start, TIME_DECIMALS) + 0.0
        end = round(end, TIME_DECIMALS) + 0.0
        event = Event(start, end, resolved_label, attributes)
        if not self._record_and_check_duplicate(recording, event):
            recording.events.append(event)
            origin = EventOrigin(self.name, self.sheet, self.annotator)
            self.import_state.events_by_origin[recording].setdefault(origin, []).append(event)

    def add_box(
        self,
        recording: AnnotatedRecording,
        xyxy: Corners,
        label: str,
        attributes: Attributes,
        polygon: Polygon = (),
        time: float | None = None,
    ) -> None:
        """Validate and add a box in pixels. On a video, pass `time` or a zero-based `frame` attribute."""
        resolved_label = self._filter_annotation(recording, label, attributes)
        if resolved_label is None:
            return
        if "frame" in attributes:
            time = self.get_frame_time(recording, attributes["frame"])
        if error := find_box_error(recording, xyxy, time):
            self.report_invalid_row(error.kind, error.message, recording, label)
            return
        if size := recording.media_properties.size:
            xyxy = self._clip_box(xyxy, size)
        x1, y1, x2, y2 = (round(float(value), PIXEL_DECIMALS) for value in xyxy)
        box = Box(time and round(time, TIME_DECIMALS), (x1, y1, x2, y2), resolved_label, attributes, polygon)
        if self._record_and_check_duplicate(recording, box):
            return
        if not self.import_state.box_index.try_add(self, recording, box):
            return
        if attributes.get("track") in self._previous_annotations[recording].tracks:
            message = f"another file has a track {attributes['track']} in {recording.file}. Import only one."
            self.report_invalid_row("track id used in two files", message)
            return
        recording.boxes.append(box)

    def add_ignore_region(self, recording: AnnotatedRecording, region: Box) -> None:
        """Add a region that is neither a target nor background. A blank label means every label."""
        label = self.options.resolve_label(region.label) if region.label else ""
        if label is not None:
            region = region._replace(label=label)
            recording.ignore_regions.append(region)
            self._record_row(recording, region)

    def get_scaling_size(self, recording: AnnotatedRecording, label: str) -> Size | None:
        """Return the image size for scaling a normalized box. If it is unknown, skip the annotation."""
        size = recording.media_properties.size
        if size is None:
            self.skip_unresolved_annotation(
                recording, label, "the image size is unknown. Give media=, or size=WIDTHxHEIGHT"
            )
        return size

    def skip_unresolved_annotation(self, recording: AnnotatedRecording, label: str, reason: str) -> None:
        """Skip an annotation whose time or position cannot be resolved without the media file."""
        if self._filter_annotation(recording, label, {}) is not None:
            self.skip_annotation(reason, label)
            self.mark_unknown(recording, UnknownInterval(label))

    def select_annotator(self, annotator: str, label: str = "") -> bool:
        """Set the current annotator. If annotator= names another, skip the annotation and return False."""
        self.annotator = annotator
        selected = self.options.annotator
        if selected and annotator and selected.casefold() != annotator.casefold():
            self.skip_annotation("its annotator is not the one in annotator=", label)
            return False
        return True

    def accepts_label(self, label: str) -> bool:
        """Return whether `label` passes keep_labels= and drop_labels=."""
        return self.options.resolve_label(label) is not None

    def mark_unknown(self, recording: AnnotatedRecording, unknown_interval: UnknownInterval) -> None:
        """Exclude an interval from the reviewed time, so that a skipped annotation is not a negative."""
        label = self.options.resolve_label(unknown_interval.label) if unknown_interval.label else ""
        if label is not None:
            recording.unknown_intervals.add(unknown_interval._replace(label=label))

    def report_invalid_row(
        self, kind: str, message: str, recording: AnnotatedRecording | None = None, label: str = ""
    ) -> None:
        """Report the current row as invalid, which fails the import unless skip_invalid=true.

        If `recording` is passed, `label` becomes unknown throughout it.
        """
        if self.options.skip_invalid:
            self.skip_annotation(f"invalid ({kind})", label)
        else:
            hint = "Correct it, or skip such rows with skip_invalid=true."
            self.diagnostics.issues.append(ValidationIssue(str(self), kind, f"{message} {hint}"))
        if recording:
            self.mark_unknown(recording, UnknownInterval(label))

    def _filter_annotation(
        self, recording: AnnotatedRecording, label: str, attributes: Attributes
    ) -> str | None:
        """Return the label to import an annotation under, or None after recording why it is skipped."""
        self.import_state.labels[label] += 1
        resolved_label = self.options.resolve_label(label)
        min_score = self.options.min_score
        if "score" in attributes and not self.is_model_output:
            self.mark_model_output()
        if self.location in self.invalid_locations:
            self.mark_unknown(recording, UnknownInterval(label))
        elif resolved_label is None:
            self.skip_annotation("its label is dropped", label)
        elif min_score is not None and attributes.get("score", math.inf) < min_score:
            self.skip_annotation("its score is below min_score", label)
        elif not math.isfinite(attributes.get("score", 0)):
            self.report_invalid_row(
                "unreadable score", f"its score is {attributes['score']}.", recording, label
            )
        elif recording.missing:
            self._report_missing(recording, label)
        else:
            if not label and not self.options.default_label:
                self.add_warning(
                    f"it has no label, so it is {UNLABELLED!r}. Choose another with default_label="
                )
            if self.is_model_output:
                recording.model_labels.add(resolved_label)
            return resolved_label
        return None

    def _clip_box(self, xyxy: Corners, size: Size) -> Corners:
        """Clip a box to the image. A declared `size` can be wrong, so a box outside it is unchanged."""
        clipped = shapes.clip_box(xyxy, size)
        if clipped == xyxy:
            return xyxy
        if not shapes.has_area(clipped):
            self.add_warning("the box lies outside the declared image size")
            return xyxy
        if max(abs(a - b) for a, b in zip(clipped, xyxy, strict=True)) > CLIP_WARNING_PIXELS:
            self.add_warning("the box runs outside the image, and was clipped to it")
        return clipped

    def _report_missing(self, recording: AnnotatedRecording, label: str) -> None:
        self.skip_annotation("its recording is not among the media", label)
        if self.options.missing_media == "refuse" and recording not in self._reported_missing_recordings:
            self._reported_missing_recordings.add(recording)
            message = (
                f"{recording.file!r} is not in {self.options.media}. Add it, or skip its annotations "
                "with missing_media=skip, or list it by name with missing_media=keep."
            )
            self.diagnostics.issues.append(ValidationIssue(str(self), "missing recording", message))

    def _record_row(self, recording: AnnotatedRecording, row: Event | Box | ReviewedInterval) -> None:
        self.import_state.rows_by_path[recording].setdefault(self.path, []).append(row)

    def _record_and_check_duplicate(self, recording: AnnotatedRecording, row: Event | Box) -> bool:
        """Record this file as an origin of `row`. If a previous file has it, skip it and return True."""
        self._record_row(recording, row)
        previous_identities = self._previous_annotations[recording].identities
        if previous_identities and row.identity in previous_identities:
            self.skip_annotation(DUPLICATE_REASON, row.label)
            return True
        return False

    def _has_frame_times(self, recording: AnnotatedRecording) -> bool:
        """Return False only if the media is reported as missing or unreadable, and no frame rate is known.

        In any other case without a frame rate, `MediaProperties` raises an error that asks for fps=.
        """
        media_properties = recording.media_properties
        return media_properties.has_frame_times or not (recording.missing or media_properties.error)


def _group_consecutive_frames(frames: Iterable[int], step: int) -> list[tuple[int, int]]:
    """Return the half-open (start, stop) index ranges covered by `frames`, each `step` frames long."""
    if isinstance(frames, range):
        return [(frames.start, frames.stop)]
    ranges: list[tuple[int, int]] = []
    for frame in sorted(set(frames)):
        if ranges and ranges[-1][1] == frame:
            ranges[-1] = ranges[-1][0], frame + step
        else:
            ranges.append((frame, frame + step))
    return ranges
