"""Conversion of times on concatenated recordings to times in each recording."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence

from chimpbench.formats.records import (
    AnnotatedRecording,
    Attributes,
    Event,
    ReviewedInterval,
    UnknownInterval,
)
from chimpbench.formats.source import Source

# Below any annotation's precision, and above the floating-point error in a sum of durations.
ROUNDING_TOLERANCE_SECONDS = 1e-6
# Seconds by which the preceding files' total duration may differ from that in the annotation program.
DRIFT_TOLERANCE_SECONDS = 0.25


class FileSequence:
    """Recordings that were played consecutively on one time axis.

    Args:
        source: The annotation file.
        parts: The recordings, in playback order.
        durations: Their durations in seconds according to the annotation program. By default, measured.

    Attributes:
        events: Each event that `add_event` has resolved, in its recording's time and with its original label.
    """

    def __init__(
        self, source: Source, parts: Sequence[AnnotatedRecording], durations: Iterable[float | None] = ()
    ) -> None:
        self._source = source
        self.parts = parts
        self.events: list[tuple[AnnotatedRecording, Event]] = []
        self._indices = {recording: index for index, recording in enumerate(parts)}
        # The start time of each recording, up to and including the first one of unknown duration.
        self._start_times = [0.0]
        declared_durations = list(durations) or [None] * len(parts)
        for recording, duration in zip(parts, declared_durations, strict=True):
            if duration:
                recording.media_properties.declared_duration = duration
        for recording, duration in zip(parts[:-1], declared_durations, strict=False):
            duration = duration or recording.media_properties.duration
            if not duration:
                break
            self._start_times.append(self._start_times[-1] + duration)

    def get_recording_at(self, time: float) -> AnnotatedRecording:
        """Return the recording that contains `time`. A boundary belongs to the later recording."""
        return self.parts[self._get_index_at(time)]

    def mark_reviewed(self, start: float = 0.0, end: float = math.inf) -> None:
        for index, local_start, local_end in self._split_interval(start, end):
            duration = self._get_end_time(index) - self._start_times[index]
            if local_end >= duration - ROUNDING_TOLERANCE_SECONDS:
                local_end = math.inf
            self._source.review(self.parts[index], ReviewedInterval(max(local_start, 0.0), local_end))

    def mark_unknown(self, label: str, start: float = 0.0, end: float = math.inf) -> None:
        for index, local_start, local_end in self._split_interval(start, end):
            self._source.mark_unknown(self.parts[index], UnknownInterval(label, local_start, local_end))

    def add_event(
        self,
        start: float,
        end: float,
        label: str,
        attributes: Attributes,
        named: AnnotatedRecording | None = None,
    ) -> None:
        """Add an event in seconds of the sequence, split at each boundary between recordings.

        `named` is the recording in which the row declares that the event starts. It is checked against
        `start`, because the playback order may have been inferred.
        """
        source = self._source
        if not (math.isfinite(end) and start <= end):
            if named is None:
                self.mark_unknown(label)
            source.event(named or self.parts[0], start, end, label, attributes)  # reports the invalid times
            return
        inferred_index = self._get_index_at(start)
        index = inferred_index if named is None else self._indices[named]
        last_known_index = len(self._start_times) - 1
        may_be_in_later_file = named is None and index == last_known_index < len(self.parts) - 1
        if index > last_known_index or may_be_in_later_file:
            reason = "its time includes preceding files of unknown length. Give media=, or duration="
            if named is None:
                self.mark_unknown(label, start)
            source.skip_unresolved_annotation(self.parts[index], label, reason)
            return
        min_start = self._start_times[index] - DRIFT_TOLERANCE_SECONDS
        max_start = self._get_end_time(index) + DRIFT_TOLERANCE_SECONDS
        if named and not min_start <= start <= max_start:
            message = (
                f"{start:g} s is not in {named.file} if the files named here were played one after another. "
                "Were others played too? Then export the time in each file, or import the project."
            )
            source.report_invalid_row("time does not fit its file", message, named, label)
            return
        if index > inferred_index:
            start = self._start_times[index]
            end = max(end, start)
        segments = self._split_interval(start, end)
        if len(segments) > 1:
            source.add_warning("the event continues into the next recording, and was split there")
        for index, local_start, local_end in segments:
            source.event(self.parts[index], local_start, local_end, label, attributes)
            self.events.append((self.parts[index], Event(local_start, local_end, label, attributes)))

    def _get_index_at(self, time: float) -> int:
        return max(bisect_right(self._start_times, time + ROUNDING_TOLERANCE_SECONDS) - 1, 0)

    def _get_end_time(self, index: int) -> float:
        return self._start_times[index + 1] if index + 1 < len(self._start_times) else math.inf

    def _split_interval(self, start: float, end: float) -> list[tuple[int, float, float]]:
        """Return (recording index, local start, local end) for each recording that the interval overlaps."""
        first_index = self._get_index_at(start)
        last_index = max(first_index, self._get_index_at(end - 2 * ROUNDING_TOLERANCE_SECONDS))
        segments = []
        for index in range(first_index, last_index + 1):
            offset = self._start_times[index]
            min_time = offset if index else -math.inf
            local_start = max(start, min_time) - offset
            local_end = max(min(end, self._get_end_time(index)), min_time) - offset
            segments.append((index, local_start, local_end))
        return segments
