"""Time budgets: how long each animal was observed, and how it spent that time."""

import heapq
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from chimpbench.analysis.bouts import join_metadata
from chimpbench.media.track_interpolation import get_track_intervals
from chimpbench.study.labels import EVERY_CLASS, Intervals, Labels, compute_overlap_seconds, merge_intervals
from chimpbench.study.tables import Study
from chimpbench.study.tracks import SCENE, has_tracked_events, iter_tracks

BUDGET_COLUMNS = ["file", "track", "label", "watched_seconds", "seconds", "bouts", "points"]
UNBIASED_SOURCES = ("full", "model")  # proposals were selected for their high audio scores


@dataclass(frozen=True)
class ObservedSubject:
    """An animal in one recording, or the recording's whole scene.

    Attributes:
        visible_intervals: Float64 [n, 2], in seconds: when it is in view.
        events: Its events. Their labels are indices into the study's classes.
        observed_intervals: For each class, the intervals [n, 2] in which the absence of an event is a true
            negative.
    """

    file: str
    track: str
    visible_intervals: np.ndarray
    events: Intervals
    observed_intervals: list[np.ndarray]


class TimeBudgets:
    """The time budgets of a study's subjects.

    Attributes:
        unit: `track` if events are tied to tracks. Otherwise `individual` if they name any; each then counts
            as in view throughout the recordings in which it has an event. Otherwise `scene`.
    """

    def __init__(self, study: Study, classes: list[str], durations: Mapping[str, float]) -> None:
        self.study = study
        self.classes = classes
        full_intervals = {file: np.array([[0.0, seconds]]) for file, seconds in durations.items()}
        identified_events = study.events[study.events["individual"].ne("")]
        visible_intervals = {}
        if has_tracked_events(study) or study.info.get("prediction", {}).get("level") == "track":
            self.unit = "track"
            for file, tracks in iter_tracks(study):
                for track, segments in tracks.items():
                    visible_intervals[file, track] = get_track_intervals(segments)
            visible_intervals = {key: visible_intervals[key] for key in sorted(visible_intervals)}
        elif len(identified_events):
            self.unit = "individual"
            study = study.replace_tables(events=study.events.assign(track=study.events["individual"]))
            pairs = set(zip(identified_events["file"], identified_events["individual"], strict=True))
            for file, individual in sorted(pairs):
                if file in full_intervals:
                    visible_intervals[file, individual] = full_intervals[file]
        else:
            self.unit = "scene"
            visible_intervals = {(file, SCENE): intervals for file, intervals in full_intervals.items()}
        self._labels = Labels(study, classes, UNBIASED_SOURCES)
        self._visible_intervals = visible_intervals

    def iter_subjects(self) -> Iterator[ObservedSubject]:
        for (file, track), intervals in self._visible_intervals.items():
            yield build_subject(self._labels, file, track, intervals)

    def find_busiest_subjects(self, count: int) -> list[ObservedSubject]:
        """Return the `count` subjects with the most events."""
        keys = heapq.nlargest(
            count,
            self._visible_intervals,
            lambda key: len(self._labels.get_subject_labels(*key).events.start),
        )
        return [build_subject(self._labels, *key, self._visible_intervals[key]) for key in keys]

    def build_table(self) -> pd.DataFrame:
        """Return `BUDGET_COLUMNS`, the `share` of observed time and metadata, for each subject and class."""
        rows = [
            (subject.file, subject.track, label, *_measure_class(subject, class_index))
            for subject in self.iter_subjects()
            for class_index, label in enumerate(self.classes)
        ]
        table = pd.DataFrame(rows, columns=BUDGET_COLUMNS).round(6)
        table = table.query("watched_seconds > 0").assign(individual="")
        if self.unit == "individual":
            table = table.assign(individual=table["track"], track="")
        events = self.study.events
        max_durations = (events["end"] - events["start"]).groupby(events["label"]).max()
        table.loc[table["label"].map(max_durations).eq(0), "seconds"] = (
            np.nan
        )  # point events have no duration
        table = join_metadata(table.assign(share=table["seconds"] / table["watched_seconds"]), self.study)
        return _add_age_and_sex(table, events) if self.unit == "individual" else table


def select_class_intervals(intervals: Intervals, class_index: int) -> np.ndarray:
    """Return float64 [n, 2]: the union of the `intervals` that apply to one class."""
    class_intervals = intervals[np.isin(intervals.label, [class_index, EVERY_CLASS])]
    return merge_intervals(class_intervals.start, class_intervals.end)


def intersect_intervals(
    intervals_a: np.ndarray, intervals_b: np.ndarray, excluded: np.ndarray | None = None
) -> np.ndarray:
    """Return the intersection of two sorted sets of disjoint intervals [n, 2], minus a third."""
    if excluded is None:
        excluded = np.empty((0, 2))
    boundaries = np.unique(np.vstack([intervals_a, intervals_b, excluded]))
    starts = boundaries[:-1]

    def contains_starts(intervals: np.ndarray) -> np.ndarray:
        return intervals.ravel().searchsorted(starts, "right") % 2 == 1

    keep_mask = contains_starts(intervals_a) & contains_starts(intervals_b) & ~contains_starts(excluded)
    return merge_intervals(starts[keep_mask], boundaries[1:][keep_mask])


def build_subject(labels: Labels, file: str, track: str, visible_intervals: np.ndarray) -> ObservedSubject:
    """Return what `labels` say of `track` while it is in view."""
    subject_labels = labels.get_subject_labels(file, track)
    visible_intervals = merge_intervals(*visible_intervals.T)
    observed_intervals = []
    for class_index in range(len(labels.classes)):
        # An event with no actor may be this animal's, except where it has such an event of its own.
        unknown = select_class_intervals(subject_labels.unknown_intervals, class_index)
        positive = select_class_intervals(subject_labels.events, class_index)
        unknown = intersect_intervals(unknown, unknown, excluded=positive)
        reviewed = select_class_intervals(subject_labels.reviewed, class_index)
        observed_intervals.append(intersect_intervals(visible_intervals, reviewed, excluded=unknown))
    return ObservedSubject(file, track, visible_intervals, subject_labels.events, observed_intervals)


def _measure_class(subject: ObservedSubject, class_index: int) -> tuple[float, float, int, int]:
    """Return the observed seconds, the seconds of the behaviour, and its bout and point event counts."""
    observed = subject.observed_intervals[class_index]
    events = subject.events[subject.events.label == class_index]
    observed_mask = compute_overlap_seconds(events.start - 1e-6, events.end + 1e-6, observed) > 0
    event_seconds = np.diff(intersect_intervals(select_class_intervals(events, class_index), observed)).sum()
    bout_count = int((observed_mask & (events.end > events.start)).sum())
    point_count = int((observed_mask & (events.end == events.start)).sum())
    return np.diff(observed).sum(), event_seconds, bout_count, point_count


def _add_age_and_sex(table: pd.DataFrame, events: pd.DataFrame) -> pd.DataFrame:
    """Add `age` and `sex` from events.csv, where an individual has a single value in a recording."""
    subject_index = pd.MultiIndex.from_frame(table[["file", "individual"]])
    for name in events:
        if name.lower() in ("age", "sex") and name.lower() not in table:
            by_subject = events[events[name].ne("")].groupby(["file", "individual"])[name]
            values = by_subject.first()[by_subject.nunique() == 1]
            table[name.lower()] = values.reindex(subject_index).fillna("").to_numpy()
    return table
