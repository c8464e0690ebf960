"""The agreement of two studies of the same recordings, on the time that both reviewed."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from chimpbench.analysis.budgets import ObservedSubject, build_subject, intersect_intervals
from chimpbench.errors import MEDIA_ROOT_HINT, InputError, format_values
from chimpbench.media.container import is_still
from chimpbench.media.track_interpolation import get_track_intervals
from chimpbench.metrics.agreement import COUNT_NAMES, count_matched_events, estimate_agreement
from chimpbench.study.detections import hash_tracks
from chimpbench.study.durations import read_durations
from chimpbench.study.labels import Labels, compute_overlap_seconds, merge_intervals
from chimpbench.study.recording_matching import match_recordings
from chimpbench.study.tables import Study
from chimpbench.study.tracks import SCENE, has_tracked_events, iter_tracks
from chimpbench.study.validation import find_near_duplicates

Level = Literal["scene", "track", "individual"]
AGREEMENT_COLUMNS = [
    *("label", "kappa", "kappa_low", "kappa_high", "event_f1", "event_f1_low", "event_f1_high"),
    *("first_events", "second_events", "matched_events", "common_seconds", "recordings"),
]
IMAGE_SECONDS = 1.0  # the weight of an image, and of its labels

# A file, a subject's id in each study, and float64 [n, 2] seconds in which it is in view.
SubjectPair = tuple[str, str, str, np.ndarray]


class ObserverComparison:
    """Compares `first` with `second`.

    Args:
        first: One observer's study.
        second: The other's. Its recordings are matched as a prediction's are.
        level: Whose behaviour must agree. None is `track` if both follow tracks, or else `scene`.
        tolerance_seconds: Events match if their starts are this close. A point event lasts twice this.
    """

    def __init__(self, first: Study, second: Study, level: Level | None, tolerance_seconds: float) -> None:
        names = match_recordings(second, first)
        if not names:
            raise InputError(f"{first.root} and {second.root} have no recording in common.")
        self.studies = [
            first.select_files(set(names.values())),
            second.select_files(names).rename_files(names),
        ]
        self.level = level or ("track" if all(map(_has_track_annotations, self.studies)) else "scene")
        self.tolerance_seconds = tolerance_seconds
        self.classes = sorted({label for study in self.studies for label in study.classes})
        if not self.classes:
            raise InputError(
                f"Neither {first.root} nor {second.root} has an event in their common recordings."
            )
        if similar_labels := find_near_duplicates(self.classes):
            raise InputError(
                f"The labels {format_values(similar_labels[0])} look like one. Use one spelling."
            )

    def build_table(self, class_names: list[str]) -> pd.DataFrame:
        """Return `AGREEMENT_COLUMNS` for each of `class_names`, by default all, that has common time."""
        if unknown_labels := set(class_names) - set(self.classes):
            raise InputError(f"classes: no common recording has an event {format_values(unknown_labels)}.")
        classes = class_names or self.classes
        labels = [Labels(self._prepare_study(study), classes) for study in self.studies]
        counts: dict[str, np.ndarray] = {}
        for file, *subject_ids, visible_intervals in self._iter_subject_pairs():
            first, second = (
                build_subject(study_labels, file, subject_id, visible_intervals)
                for study_labels, subject_id in zip(labels, subject_ids, strict=True)
            )
            subject_counts = [self._count_class(first, second, index) for index in range(len(classes))]
            counts[file] = counts.get(file, 0) + np.array(subject_counts)
        all_counts = np.reshape(list(counts.values()), (-1, len(classes), len(COUNT_NAMES)))
        rows = []
        for label, class_counts in zip(classes, all_counts.swapaxes(0, 1), strict=True):
            class_counts = class_counts[class_counts[:, :4].any(axis=1)]
            if len(class_counts):
                totals = class_counts.sum(axis=0)
                event_counts = totals[4:].astype(int).tolist()
                seconds = round(totals[:4].sum(), 6)
                rows.append(
                    (label, *estimate_agreement(class_counts), *event_counts, seconds, len(class_counts))
                )
        if not rows:
            hint = " Tracks are compared only if they have the same boxes; try level=scene."
            raise InputError(
                f"{self.studies[0].root} and {self.studies[1].root} reviewed no time in common at "
                f"level={self.level}.{hint if self.level == 'track' else ''}"
            )
        return pd.DataFrame(rows, columns=AGREEMENT_COLUMNS)

    def _prepare_study(self, study: Study) -> Study:
        """Give images a duration, and at the level of individuals, make each one a track."""
        events = study.events
        is_image = events["file"].map(lambda file: is_still(Path(file))).astype(bool)
        events = events.assign(end=events["end"].mask(is_image, IMAGE_SECONDS))
        reviewed = study.reviewed
        if reviewed is not None:
            is_image = reviewed["file"].map(lambda file: is_still(Path(file))).astype(bool)
            reviewed = reviewed.assign(end=reviewed["end"].mask(is_image, IMAGE_SECONDS))
        if self.level == "individual":
            events = events.assign(track=_get_individuals(study, events))
            if reviewed is not None:
                individuals = _get_individuals(study, reviewed.assign(individual=""))
                reviewed = reviewed.assign(track=individuals)[individuals.ne("") | reviewed["track"].eq("")]
        return study.replace_tables(events=events, reviewed=reviewed)

    def _iter_subject_pairs(self) -> Iterator[SubjectPair]:
        first, second = self.studies
        if self.level == "track":
            second_tracks = {(file, digest): track for (file, track), digest in hash_tracks(second).items()}
            digests = hash_tracks(first)
            for file, tracks in iter_tracks(first):
                for track, segments in tracks.items():
                    if second_track := second_tracks.get((file, digests[file, track])):
                        yield file, track, second_track, get_track_intervals(segments)
            return
        subjects = {(file, SCENE) for file in first.files}
        if self.level == "individual":
            subjects = {
                (file, individual)
                for study in self.studies
                for file, individual in zip(
                    study.events["file"], _get_individuals(study, study.events), strict=True
                )
                if individual
            }
        durations = self._read_durations()
        for file, subject in sorted(subjects):
            if file in durations:
                yield file, subject, subject, np.array([[0.0, durations[file]]])

    def _read_durations(self) -> dict[str, float]:
        first, second = self.studies
        durations = read_durations(first)
        durations |= read_durations(second.select_files(set(second.files) - durations.keys()))
        durations |= {file: IMAGE_SECONDS for file in first.files if is_still(Path(file))}
        if unknown_files := sorted(
            set(first.files) - durations.keys() - first.failed_files - second.failed_files
        ):
            raise InputError(
                f"The duration of {format_values(unknown_files)} is unknown. Add a duration column to "
                f"{first.describe_table('recordings')}. {MEDIA_ROOT_HINT}"
            )
        return durations

    def _count_class(self, first: ObservedSubject, second: ObservedSubject, class_index: int) -> list[float]:
        """Return the `COUNT_NAMES` of one subject."""
        common = intersect_intervals(
            first.observed_intervals[class_index], second.observed_intervals[class_index]
        )
        events = []
        marked_intervals = []
        for subject in (first, second):
            intervals = subject.events[subject.events.label == class_index]
            margins = np.where(intervals.start == intervals.end, self.tolerance_seconds, 0.0)
            padded = merge_intervals(intervals.start - margins, intervals.end + margins)
            marked_intervals.append(intersect_intervals(padded, common))
            events.append(_clip_events(intervals.start, intervals.end, common))
        both = np.diff(intersect_intervals(*marked_intervals)).sum()
        first_only, second_only = (np.diff(intervals).sum() - both for intervals in marked_intervals)
        neither = np.diff(common).sum() - both - first_only - second_only
        matched_count = count_matched_events(events[0], events[1], self.tolerance_seconds)
        return [*np.round([both, first_only, second_only, neither], 9), *map(len, events), matched_count]


def _has_track_annotations(study: Study) -> bool:
    has_focal_reviews = study.reviewed is not None and study.reviewed["track"].ne("").any()
    return bool(has_focal_reviews) or has_tracked_events(study)


def _clip_events(starts: np.ndarray, ends: np.ndarray, intervals: np.ndarray) -> np.ndarray:
    """Return [events, 2]: those that overlap `intervals`, cut at the ends of the time that they cover."""
    is_inside = (compute_overlap_seconds(starts, ends, intervals) > 1e-9) | (
        (starts == ends) & (compute_overlap_seconds(starts - 1e-6, ends + 1e-6, intervals) > 0)
    )
    starts = starts[is_inside]
    ends = ends[is_inside]
    first_intervals = intervals[intervals[:, 1].searchsorted(starts - 1e-6)]
    last_intervals = intervals[intervals[:, 0].searchsorted(ends + 1e-6) - 1]
    return np.column_stack(
        [np.maximum(starts, first_intervals[:, 0]), np.minimum(ends, last_intervals[:, 1])]
    )


def _get_individuals(study: Study, rows: pd.DataFrame) -> pd.Series:
    """Return each row's `individual`, or else that of its track."""
    names = study.tracks.set_index(["file", "track"])["individual"].to_dict()
    track_names = [names.get(key, "") for key in zip(rows["file"], rows["track"], strict=True)]
    return rows["individual"].mask(rows["individual"].eq(""), pd.Series(track_names, rows.index, object))
