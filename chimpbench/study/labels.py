"""Positive, negative or unknown targets at any time, shared by training and evaluation."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from chimpbench.study.tables import Study
from chimpbench.study.tracks import GRID_TOLERANCE, SCENE, get_event_tracks

POSITIVE = 1
NEGATIVE = 0
UNKNOWN = -1
SOURCES = ("full", "proposal", "model")
EVERY_CLASS = -1
# In a combined study, a reviewed row whose label was blank has a label of this table: `events` or `boxes`.
IMPLIED_BY_COLUMN = "label implied by"


@dataclass(frozen=True)
class Intervals:
    """Intervals of one recording, in seconds. Each `label` is a class index or `EVERY_CLASS`."""

    start: np.ndarray
    end: np.ndarray
    label: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Intervals":
        return Intervals(self.start[rows], self.end[rows], self.label[rows])

    def compute_coverage(
        self, times: np.ndarray, class_count: int, margin: float = 0.0, tolerance: float = 0.0
    ) -> np.ndarray:
        """Return bool [times, class_count]: whether each of the sorted `times` is in a class's interval.

        Args:
            times: Sorted seconds.
            class_count: The number of classes.
            margin: Seconds by which each interval is extended at both ends.
            tolerance: An interval that contains none of `times` covers the one nearest to its midpoint, if
                that is within this many seconds.
        """
        padding = margin + GRID_TOLERANCE
        candidates = self[
            (self.end + padding + tolerance >= times[0]) & (self.start - padding - tolerance <= times[-1])
        ]
        start_indices = np.searchsorted(times, candidates.start - padding)
        stop_indices = np.searchsorted(times, candidates.end + padding, side="right")
        empty_indices = np.flatnonzero(start_indices == stop_indices)
        if tolerance and empty_indices.size:
            midpoints = (candidates.start[empty_indices] + candidates.end[empty_indices]) / 2
            nearest = np.searchsorted((times[:-1] + times[1:]) / 2, midpoints - GRID_TOLERANCE)
            is_within_tolerance = np.abs(times[nearest] - midpoints) <= tolerance + GRID_TOLERANCE
            start_indices[empty_indices] = nearest
            stop_indices[empty_indices] = np.where(is_within_tolerance, nearest + 1, nearest)
        # The extra last column accumulates the intervals that apply to every class.
        deltas = np.zeros((len(times) + 1, class_count + 1), np.int32)
        np.add.at(deltas, (start_indices, candidates.label), 1)
        np.add.at(deltas, (stop_indices, candidates.label), -1)
        covered = deltas[:-1].cumsum(axis=0) > 0
        return covered[:, :-1] | covered[:, -1:]


@dataclass(frozen=True)
class SubjectLabels:
    """The annotations that apply to one subject: a whole scene, or one track.

    Attributes:
        class_count: The number of classes.
        events: The subject's events.
        unknown_intervals: On-screen events with no track, which might belong to this track.
        reviewed: The intervals in which the absence of an event is a negative.
        followed: For the scene, the reviewed intervals including focal follows. An event in them is a
            positive, but its absence is not a negative.
    """

    class_count: int
    events: Intervals
    unknown_intervals: Intervals
    reviewed: Intervals
    followed: Intervals

    def get_targets(self, times: np.ndarray, reach: float, collar: float = 0.0) -> np.ndarray:
        """Return int8 [times, classes] of `POSITIVE`, `NEGATIVE` and `UNKNOWN`.

        Args:
            times: Sorted seconds.
            reach: The `tolerance` of `Intervals.compute_coverage`, in seconds.
            collar: Times outside an event but within this many seconds of it are unknown.
        """
        is_positive = self.events.compute_coverage(times, self.class_count, tolerance=reach)
        is_reviewed = self.reviewed.compute_coverage(times, self.class_count)
        is_followed = self.followed.compute_coverage(times, self.class_count)
        is_unknown = self.unknown_intervals.compute_coverage(times, self.class_count, collar, reach)
        if collar:
            is_unknown |= self.events.compute_coverage(times, self.class_count, collar)
        targets = np.where(is_reviewed & ~is_unknown, NEGATIVE, UNKNOWN).astype(np.int8)
        targets[is_positive & (is_reviewed | is_followed)] = POSITIVE
        return targets


class Labels:
    """A study's events and reviewed intervals, indexed by recording and track.

    Args:
        study: The annotations.
        classes: The event labels to use. Events with other labels count as background.
        sources: The values of the `source` column of `reviewed.csv` to use.
    """

    def __init__(self, study: Study, classes: Sequence[str], sources: Collection[str] = SOURCES) -> None:
        self.classes = list(classes)
        class_indices = {label: index for index, label in enumerate(classes)}
        events = study.events.assign(track=get_event_tracks(study))
        self._events = _IntervalIndex(events[events["label"].isin(classes)], class_indices)
        reviewed = get_reviewed_intervals(study)
        is_selected = reviewed["label"].isin([*classes, ""]) & reviewed["source"].isin(sources)
        is_selected &= ~is_label_implied(reviewed, "boxes")
        self._reviewed = _IntervalIndex(reviewed[is_selected], class_indices | {"": EVERY_CLASS})

    @property
    def files(self) -> list[str]:
        """The sorted recordings that have a reviewed interval."""
        return sorted(self._reviewed.rows)

    @cached_property
    def class_presence(self) -> pd.DataFrame:
        """Bool [files, classes]: whether each of `files` has an event of the class."""
        return self._tabulate_classes(self._events.table)

    @cached_property
    def reviewed_class_presence(self) -> pd.DataFrame:
        """Bool [files, classes]: `find_reviewed_classes` of each of `files`."""
        return self._tabulate_classes(self._select_reviewed(self._events.table))

    def list_reviewed_events(self) -> pd.DataFrame:
        """Return `file`, `start`, `end` and class index `label` of the events whose middle was reviewed.

        They are sorted by file, and then by that time.
        """
        events = self._events.table
        middles = (events["start"] + events["end"]) / 2
        reviewed = self._select_reviewed(
            events.assign(start=middles - GRID_TOLERANCE, end=middles + GRID_TOLERANCE)
        )
        return events.loc[reviewed.sort_values("file", kind="stable").index].reset_index(drop=True)

    def _select_reviewed(self, events: pd.DataFrame) -> pd.DataFrame:
        """Return, sorted by `end`, the `events` that touch an interval that was reviewed for their class."""
        events = events.sort_values("end", kind="stable")
        reviewed = self._reviewed.table
        is_reviewed = np.zeros(len(events), bool)
        for keys, intervals in (
            (["file"], reviewed[reviewed["label"] == EVERY_CLASS]),
            (["file", "label"], reviewed[reviewed["label"] != EVERY_CLASS]),
        ):
            if intervals.empty:
                continue
            latest_ends = intervals.groupby(keys, sort=False)["end"].cummax()
            intervals = intervals[[*keys, "start"]].assign(latest_end=latest_ends)
            matches = pd.merge_asof(
                events[[*keys, "end"]], intervals, left_on="end", right_on="start", by=keys
            )
            is_reviewed |= matches["latest_end"].to_numpy() >= events["start"].to_numpy()
        return events[is_reviewed]

    def _tabulate_classes(self, events: pd.DataFrame) -> pd.DataFrame:
        files = pd.Index(self.files)
        is_present = np.zeros((len(files) + 1, len(self.classes)), bool)  # the last row is for other files
        is_present[files.get_indexer(pd.Index(events["file"])), events["label"]] = True
        return pd.DataFrame(is_present[:-1], index=files, columns=self.classes)

    def find_reviewed_classes(self, file: str) -> np.ndarray:
        """Return bool [classes]: whether `file` has an event of the class in time reviewed for that class."""
        events = self._events.get_file_rows(file)[0]
        reviewed = self._reviewed.get_file_rows(file)[0]
        is_present = np.zeros(len(self.classes), bool)
        for label in np.unique(events.label):
            class_events = events[events.label == label]
            intervals = reviewed[np.isin(reviewed.label, [label, EVERY_CLASS])]
            latest_ends = np.r_[-np.inf, np.maximum.accumulate(intervals.end)]
            started_counts = np.searchsorted(intervals.start, class_events.end, side="right")
            is_present[label] = (latest_ends[started_counts] >= class_events.start).any()
        return is_present

    def compute_reviewed_seconds(self, file: str, duration_seconds: float) -> float:
        """Return how much of `file` was reviewed for at least one of the classes."""
        reviewed = self._reviewed.get_file_rows(file)[0]
        return float(np.diff(merge_intervals(reviewed.start, reviewed.end.clip(max=duration_seconds))).sum())

    def get_subject_labels(self, file: str, track: str = SCENE) -> SubjectLabels:
        """Return the annotations of `file` that apply to `track`, or to the whole scene."""
        events, event_tracks, is_offscreen = self._events.get_file_rows(file)
        reviewed, focal_tracks, _ = self._reviewed.get_file_rows(file)
        no_rows = np.empty(0, int)
        if track == SCENE:
            return SubjectLabels(
                class_count=len(self.classes),
                events=events,
                unknown_intervals=events[no_rows],
                reviewed=reviewed[focal_tracks == SCENE],
                followed=reviewed,
            )
        has_this_track = np.array([track in track_ids for track_ids in event_tracks], bool)
        has_no_track = np.array([not track_ids for track_ids in event_tracks], bool)
        return SubjectLabels(
            class_count=len(self.classes),
            events=events[has_this_track & ~is_offscreen],
            unknown_intervals=events[has_no_track & ~is_offscreen],
            reviewed=reviewed[(focal_tracks == SCENE) | (focal_tracks == track)],
            followed=reviewed[no_rows],
        )


def get_reviewed_intervals(study: Study) -> pd.DataFrame:
    """Return `reviewed.csv` without failed recordings, and with defaults for blanks. `end` can be inf."""
    reviewed = study.reviewed
    if reviewed is None:
        reviewed = study.recordings[["file"]].assign(start=0.0, end=np.inf, label="", track="", source="")
    usable_files = set(study.files) - study.failed_files
    reviewed = reviewed[reviewed["file"].isin(usable_files)].fillna({"start": 0.0, "end": np.inf})
    return reviewed.assign(source=reviewed["source"].replace("", "full"))


def is_label_implied(reviewed: pd.DataFrame, table_name: str) -> np.ndarray:
    """Return bool [rows]: whether each label of `reviewed` replaced a blank, and is one of `table_name`."""
    if IMPLIED_BY_COLUMN not in reviewed:
        return np.zeros(len(reviewed), bool)
    return reviewed[IMPLIED_BY_COLUMN].eq(table_name).to_numpy()


def merge_intervals(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return the sorted union of the intervals as float64 [n, 2]. Empty and reversed ones are dropped."""
    order = np.argsort(starts)
    order = order[ends[order] > starts[order]]
    if not len(order):
        return np.empty((0, 2))
    starts = starts[order]
    ends = np.maximum.accumulate(ends[order])
    has_gap = starts[1:] > ends[:-1]
    # This runs several times for each clip, and np.r_ would take most of its time.
    is_boundary = np.concatenate([[True], has_gap, [True]])
    return np.column_stack([starts[is_boundary[:-1]], ends[is_boundary[1:]]])


def compute_overlap_seconds(starts: np.ndarray, ends: np.ndarray, intervals: np.ndarray) -> np.ndarray:
    """Return the seconds by which each (start, end) overlaps `intervals`, which are merged and finite."""
    if not len(intervals):
        return np.zeros(len(starts))
    cumulative_seconds = np.repeat(np.r_[0, np.diff(intervals)[:, 0].cumsum()], 2)[1:-1]
    return np.interp(ends, intervals.ravel(), cumulative_seconds) - np.interp(
        starts, intervals.ravel(), cumulative_seconds
    )


class _IntervalIndex:
    """A table's intervals as arrays, because slicing a data frame for each recording is slow."""

    def __init__(self, table: pd.DataFrame, class_indices: dict[str, int]) -> None:
        table = table.sort_values(["start", "end", "label"])
        # Several times as fast as `groupby(...).indices`.
        codes, files = pd.factorize(table["file"].to_numpy(object))
        self._order = np.argsort(codes, kind="stable")
        offsets = np.r_[0, np.bincount(codes).cumsum()].tolist()
        self.rows = dict(zip(files, map(slice, offsets, offsets[1:]), strict=True))
        labels = table["label"].map(class_indices).to_numpy(int)
        self._intervals = Intervals(table["start"].to_numpy(), table["end"].to_numpy(), labels)
        self._files = table["file"].to_numpy(object)
        self._tracks = table["track"].to_numpy(object)
        self._offscreen = np.asarray(table.get("offscreen", np.zeros(len(table))), bool)

    @property
    def table(self) -> pd.DataFrame:
        """The columns `file`, `start`, `end` and `label`, which is a class index, sorted by `start`."""
        return pd.DataFrame({"file": pd.Series(self._files, dtype=object), **vars(self._intervals)})

    def get_file_rows(self, file: str) -> tuple[Intervals, np.ndarray, np.ndarray]:
        """Return the intervals of `file`, with their `track` and `offscreen` columns."""
        rows = self._order[self.rows.get(file, slice(0))]
        return self._intervals[rows], self._tracks[rows], self._offscreen[rows]
