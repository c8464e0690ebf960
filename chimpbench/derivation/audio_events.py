"""The training split's events: their durations, their annotated frequencies, and a sample of their audio."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple
from zlib import crc32

import numpy as np
import pandas as pd

from chimpbench.study.labels import Labels, SubjectLabels, merge_intervals
from chimpbench.study.validated_study import ValidatedStudy
from chimpbench.study.value_parsing import parse_number

MAX_EVENTS_PER_CLASS = 48
MIN_EVENTS_PER_CLASS = 4  # with so many classes that MAX_EVENT_COUNT would leave fewer
MAX_EVENT_COUNT = 240
BACKGROUND_COUNT = 64
POINT_SECONDS = 1.0  # the audio around a point event that is taken to be the event
PADDING_FRACTION = 0.1  # at each end of an event, so that the spectrum's taper spares its onset
MIN_BACKGROUND_FRACTION = 0.4  # of the length of the event that it is compared with
BOUND_QUANTILE = 0.02


class Excerpt(NamedTuple):
    """An interval of a recording, in seconds."""

    file: str
    start: float
    end: float


class EventDurations(NamedTuple):
    """The durations of the events that are not points, in seconds. Each class counts equally.

    Attributes:
        typical: The geometric mean of the classes' medians.
        short: The lowest of the classes' lower quartiles.
    """

    typical: float
    short: float


@dataclass(frozen=True)
class TrainingEvents:
    """The events of `labels` in the reviewed time of `files`, which are the training split."""

    study: ValidatedStudy
    files: tuple[str, ...]
    labels: tuple[str, ...]

    @cached_property
    def has_video(self) -> bool:
        return any(self.study.validation_report.media[file].has_video for file in self.files)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The events' `file`, `start`, `end` and `label`, which is an index into `labels`."""
        events = self._annotations.list_reviewed_events()
        return events[events["file"].isin(self.files)].reset_index(drop=True)

    @cached_property
    def durations(self) -> EventDurations | None:
        """None if the events of every class are mostly points."""
        seconds = self.table["end"] - self.table["start"]
        has_duration = (seconds > 0) & (seconds.groupby(self.table["label"]).transform("median") > 0)
        by_class = seconds[has_duration].groupby(self.table["label"])
        if not by_class.ngroups:
            return None
        typical = np.exp(np.log(by_class.median()).mean())
        return EventDurations(float(typical), float(by_class.quantile(0.25).min()))

    def get_annotated_bands(self, ceiling_hz: float) -> dict[int, tuple[float, float]]:
        """Return the range of `low_hz` and `high_hz` of each class, if most of its events have them.

        A selection that spans all frequencies up to `ceiling_hz`, as one in a waveform does, has none.
        """
        events = self.study.study.events
        if not {"low_hz", "high_hz"} <= set(events):
            return {}
        events = events[events["file"].isin(self.files)]
        bands = {}
        for index, label in enumerate(self.labels):
            cells = events.loc[events["label"] == label, ["low_hz", "high_hz"]]
            low, high = cells.map(_parse_frequency).to_numpy(float).T
            is_valid = (low >= 0) & (low < high) & (low < ceiling_hz) & np.isfinite(high)
            is_valid &= (low > 0) | (high < 0.9 * ceiling_hz)
            if 2 * is_valid.sum() > len(is_valid):
                low_hz = np.quantile(low[is_valid], BOUND_QUANTILE)
                bands[index] = float(low_hz), float(np.quantile(high[is_valid], 1 - BOUND_QUANTILE))
        return bands

    def sample_events(self) -> Iterator[tuple[int, Excerpt, Excerpt | None]]:
        """Yield the class and audio of some events, each with the nearest background in its recording."""
        count = int(np.clip(MAX_EVENT_COUNT // len(self.labels), MIN_EVENTS_PER_CLASS, MAX_EVENTS_PER_CLASS))
        events = self.table[self.table["file"].isin(self._audio_files)]
        ranks = list(map(self._compute_rank, events["file"], events["start"]))
        events = events.iloc[np.argsort(ranks, kind="stable")].groupby("label").head(count)
        starts, ends = _widen_points(events["start"].to_numpy(), events["end"].to_numpy())
        for file, start, end, label in zip(events["file"], starts, ends, events["label"], strict=True):
            padding = PADDING_FRACTION * (end - start)
            end_time = min(end + padding, self._get_duration(file))
            excerpt = Excerpt(file, max(0.0, float(start - padding)), float(end_time))
            yield label, excerpt, self._find_background(file, (start + end) / 2, end - start)

    def sample_background(self, seconds: float) -> list[Excerpt]:
        """Return reviewed intervals of about `seconds` that have no event, from different recordings."""
        excerpts: list[Excerpt] = []
        for file in sorted(self._audio_files, key=self._compute_rank):
            if excerpt := self._find_background(file, self._get_duration(file) / 2, seconds):
                excerpts.append(excerpt)
            if len(excerpts) == BACKGROUND_COUNT:
                break
        return excerpts

    @cached_property
    def _annotations(self) -> Labels:
        return Labels(self.study.study, self.labels)

    @cached_property
    def _audio_files(self) -> Sequence[str]:
        return [file for file in self.files if self.study.validation_report.media[file].channels]

    def _get_duration(self, file: str) -> float:
        return self.study.validation_report.media[file].duration

    def _compute_rank(self, file: str, start: float = 0.0) -> int:
        """Return a pseudo-random sort key. Splits that share recordings then share most of their sample."""
        return crc32(f"{start:.6f} {self.study.digests[file]}".encode())

    def _find_background(self, file: str, time: float, seconds: float) -> Excerpt | None:
        """Return up to `seconds` of background as near as possible to `time`."""
        gaps = _list_background_intervals(
            self._annotations.get_subject_labels(file), self._get_duration(file)
        )
        gaps = gaps[gaps[:, 1] - gaps[:, 0] >= MIN_BACKGROUND_FRACTION * seconds]
        if not len(gaps):
            return None
        gap_start, gap_end = gaps[np.maximum(gaps[:, 0] - time, time - gaps[:, 1]).argmin()]
        start = max(gap_start, min(time - seconds / 2, gap_end - seconds))
        return Excerpt(file, float(start), float(min(start + seconds, gap_end)))


def _parse_frequency(cell: object) -> float:
    """Return a cell of `low_hz` or `high_hz`, or NaN. The audio is measured in any case."""
    try:
        return parse_number(str(cell).strip())
    except ValueError:
        return np.nan


def _widen_points(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    margins = np.where(ends > starts, 0.0, POINT_SECONDS / 2)
    return starts - margins, ends + margins


def _list_background_intervals(labels: SubjectLabels, duration_seconds: float) -> np.ndarray:
    """Return float64 [intervals, 2]: the reviewed time that is in no event."""
    reviewed = merge_intervals(labels.reviewed.start, labels.reviewed.end.clip(max=duration_seconds))
    unreviewed = np.r_[-np.inf, reviewed.ravel(), np.inf].reshape(-1, 2)
    starts, ends = _widen_points(labels.events.start, labels.events.end)
    excluded = merge_intervals(np.r_[starts, unreviewed[:, 0]], np.r_[ends, unreviewed[:, 1]])
    return excluded.ravel()[1:-1].reshape(-1, 2)
