"""The evaluator of behaviour models, which compares scores with annotations at evenly spaced points."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import ClassVar

import numpy as np
import pandas as pd

from chimpbench.files import hash_json
from chimpbench.metrics.base import (
    ERROR_EXAMPLE_COLUMNS,
    ERROR_EXAMPLES_PER_KIND,
    FALSE_NEGATIVE,
    FALSE_POSITIVE,
    Evaluator,
    MetricInfo,
    Metrics,
    add_prefix,
    add_total,
    average_over_occurring_classes,
    compute_ratio,
)
from chimpbench.metrics.class_predictions import BatchedPredictions, ClassPredictions
from chimpbench.metrics.false_alarms import (
    SECONDS_PER_HOUR,
    FalseAlarmCounter,
    compute_reviewed_seconds,
    find_overlapping_points,
)
from chimpbench.metrics.point_store import PointStore
from chimpbench.metrics.precision_recall import (
    DEFAULT_THRESHOLD,
    build_curve_table,
    compute_count_metrics,
)
from chimpbench.metrics.sufficient_statistics import MetricStatistics, TestSetStatistics
from chimpbench.metrics.thresholds import ThresholdEstimate, regularize_thresholds
from chimpbench.study.labels import POSITIVE, UNKNOWN, Labels
from chimpbench.study.scores import TIME_DECIMALS, Scores
from chimpbench.study.tracks import SCENE, Tracks, list_track_points

MIN_SECONDS_BETWEEN_ERROR_EXAMPLES = 10.0


@dataclass(frozen=True)
class TimedClassPredictions(ClassPredictions):
    """One class's predictions, with the `times` [points] in seconds from the start of each recording."""

    times: np.ndarray

    def count_events(self) -> int:
        """Return the number of runs of positive points that no negative point of the subject interrupts."""
        continues_event = self.targets[:-1] & self.targets[1:] & (np.diff(self.subject_indices) == 0)
        return int(self.targets.sum() - continues_event.sum())


class BehaviourEvaluator(Evaluator):
    """Computes AP and F1 for each behaviour, over all the points that have both a label and a score.

    Args:
        labels: The annotations. Scores have a column for each of its classes.
        tracks: By file, to evaluate each track. None evaluates each recording as one scene.
        collar_seconds: The margin around each event in which a point is neither positive nor negative.

    Attributes:
        thresholds: By class, the score from which a point is predicted positive. Set it before `compute`.
        subjects: The (file, track) of each scene or track that has been added.
        false_alarm_counter: Has the parameters with which points are joined into events.
    """

    metric_info: ClassVar[Mapping[str, MetricInfo]] = {
        "ap": MetricInfo("AP"),
        "ap_no_collar": MetricInfo("AP, no collar"),
        "f1": MetricInfo("F1"),
        "precision": MetricInfo("precision"),
        "recall": MetricInfo("recall"),
        "accuracy": MetricInfo("accuracy"),
        "false_alarms_per_hour": MetricInfo("false alarms per hour", higher_is_better=False),
    }
    validation_metrics: ClassVar[tuple[str, ...]] = ("ap", "ap_no_collar", "f1")
    # With the collar alone, AP does not show how well short events are located.
    score_metrics: ClassVar[tuple[str, ...]] = ("ap", "ap_no_collar")

    def __init__(self, labels: Labels, tracks: Mapping[str, Tracks] | None, collar_seconds: float) -> None:
        self.labels = labels
        self.tracks = tracks
        self.collar_seconds = collar_seconds
        self.thresholds: Mapping[str, float] = {}
        self.subjects: list[tuple[str, str]] = []
        self.false_alarm_counter = FalseAlarmCounter()
        self._points = PointStore()
        self._strides: list[float] = []
        self._reviewed_seconds = np.zeros(len(labels.classes))
        self._point_count = 0
        self._unscored_point_count = 0

    def update(self, file: str, scores: Scores) -> None:
        """Add one recording. If `scores` has only the scene, its scores apply to every visible track."""
        if self.tracks is None:
            points_by_track = {SCENE: scores.list_points()}
        else:
            points_by_track = {
                track: list_track_points(segments, scores.stride)
                for track, segments in self.tracks.get(file, {}).items()
            }
        for track, points in points_by_track.items():
            if not len(points):
                continue
            labels = self.labels.get_subject_labels(file, track)
            times = points * scores.stride
            targets = labels.get_targets(times, scores.stride)
            labelled_mask = (targets != UNKNOWN).any(axis=1)
            if not labelled_mask.any():
                continue
            values = scores.get_values(track, points)
            self._points.add_subject(
                len(self.subjects),
                points=points,
                scores=values,
                targets=targets,
                collar_targets=labels.get_targets(times, scores.stride, self.collar_seconds),
                overlaps=find_overlapping_points(labels, times, scores.stride, targets),
            )
            self.subjects.append((file, track))
            self._strides.append(scores.stride)
            unscored_mask = np.isnan(values)
            reviewed_mask = (targets != UNKNOWN) & ~unscored_mask
            self._reviewed_seconds += compute_reviewed_seconds(times, scores.stride, reviewed_mask)
            self._point_count += int(labelled_mask.sum())
            self._unscored_point_count += int((labelled_mask & unscored_mask.any(axis=1)).sum())

    def get_class_predictions(self, use_collar: bool = True) -> dict[str, TimedClassPredictions]:
        """Return, by class, the points with a label and a score. `use_collar` excludes the collars.

        Unlike `compute`, it holds every point in memory.
        """
        predictions = {}
        for class_index, label in enumerate(self.labels.classes):
            batches = list(self._iter_timed_batches(class_index, use_collar))
            times = np.concatenate([np.empty(0), *(batch.times for batch in batches)])
            predictions[label] = TimedClassPredictions(
                **vars(ClassPredictions.from_batches(batches)), times=times
            )
        return predictions

    def get_threshold(self, label: str) -> float:
        return self.thresholds.get(label, DEFAULT_THRESHOLD)

    def select_thresholds(self) -> dict[str, float]:
        """Return the thresholds that give each class its true duration, regularized. Use validation data.

        The best F1 would not: it overpredicts a hard class, and the collar hides events that are too long.
        """
        estimates = {
            label: ThresholdEstimate.from_balanced_errors(
                points.targets, points.scores, points.count_events()
            )
            for label, points in self.get_class_predictions(use_collar=False).items()
        }
        return regularize_thresholds(estimates)

    def compute(self) -> Metrics:
        """Return each metric as `<name>/<class>`, and as `<name>` its mean over the classes that occur.

        False alarms are summed over all classes instead, since a class that is absent can have them too.
        """
        thresholds = {label: self.get_threshold(label) for label in self.labels.classes}
        metrics_by_class: dict[str, Metrics] = {}
        false_alarm_rates = {}
        for class_index, (label, threshold) in enumerate(thresholds.items()):
            predictions = self._open_class(class_index)
            without_collar = self._open_class(class_index, use_collar=False)
            counts = predictions.count_decisions(threshold, len(self.subjects))
            true_positives, predicted_positives, positives = counts.sum(axis=1).tolist()
            metrics_by_class[label] = {
                "ap": predictions.compute_average_precision(),
                "ap_no_collar": without_collar.compute_average_precision(),
                "ap_chance": predictions.positive_fraction,
                "ap_no_collar_chance": without_collar.positive_fraction,
                **compute_count_metrics(
                    true_positives, predicted_positives, positives, predictions.point_count
                ),
            }
            hours = self._reviewed_seconds[class_index] / SECONDS_PER_HOUR
            false_alarm_rates[label] = compute_ratio(self._count_false_alarms(class_index, threshold), hours)
        metrics = average_over_occurring_classes(metrics_by_class)
        metrics |= add_total("false_alarms_per_hour", false_alarm_rates)
        metrics |= add_prefix("threshold", thresholds)
        return metrics | {
            "points": self._point_count - self._unscored_point_count,
            "unscored_points": self._unscored_point_count,
        }

    def compute_curves(self) -> pd.DataFrame:
        """Return the precision-recall curves, with the collar."""
        return build_curve_table(
            (label, self._open_class(index).compute_curve())
            for index, label in enumerate(self.labels.classes)
        )

    def compute_statistics(self) -> TestSetStatistics:
        """Return the statistics of `ap`, `ap_no_collar` and `f1` for each scene or track."""
        subject_count = len(self.subjects)
        classes = self.labels.classes
        metric_statistics = {}
        for name, use_collar in (("ap", True), ("ap_no_collar", False)):
            predictions = (self._open_class(index, use_collar) for index in range(len(classes)))
            metric_statistics[name] = MetricStatistics.from_batches(subject_count, len(classes), predictions)
        decision_counts = [
            self._open_class(index).count_decisions(self.get_threshold(label), subject_count)
            for index, label in enumerate(classes)
        ]
        metric_statistics["f1"] = MetricStatistics.from_decisions(
            "f1", "macro", *np.stack(decision_counts, axis=2)
        )
        test_set = hash_json([classes, self.subjects, self._hash_targets()])
        subjects = pd.DataFrame(self.subjects, columns=["file", "track"], dtype=object)
        return TestSetStatistics(test_set, classes, subjects, metric_statistics)

    def find_error_examples(self) -> pd.DataFrame:
        """Return the highest-scoring false positives and lowest-scoring false negatives, apart in time."""
        class_errors = [
            self._select_error_candidates(batch, label)
            for class_index, label in enumerate(self.labels.classes)
            for batch in self._iter_timed_batches(class_index)
        ]
        if not class_errors:
            return pd.DataFrame(columns=ERROR_EXAMPLE_COLUMNS)
        errors = pd.concat(class_errors)
        rows = []
        for kind, target in ((FALSE_POSITIVE, False), (FALSE_NEGATIVE, True)):
            remaining = errors[errors["targets"] == target]
            remaining = remaining.sort_values("scores", ascending=target, kind="stable")
            for _ in range(ERROR_EXAMPLES_PER_KIND):
                if remaining.empty:
                    break
                error = remaining.iloc[0]
                file, track = self.subjects[error["subject_indices"]]
                rows.append((kind, error["label"], file, track, error["times"], error["scores"]))
                is_near = (remaining["times"] - error["times"]).abs() < MIN_SECONDS_BETWEEN_ERROR_EXAMPLES
                remaining = remaining[~(is_near & remaining["subject_indices"].eq(error["subject_indices"]))]
        return pd.DataFrame(rows, columns=ERROR_EXAMPLE_COLUMNS)

    def _select_error_candidates(self, batch: TimedClassPredictions, label: str) -> pd.DataFrame:
        """Return the most confident errors of each kind: as many as the examples can be near to."""
        nearby_point_count = math.ceil(2 * MIN_SECONDS_BETWEEN_ERROR_EXAMPLES / min(self._strides)) + 1
        error_mask = batch.targets != (batch.scores >= self.get_threshold(label))
        rows = []
        for target, sign in ((False, -1), (True, 1)):
            error_rows = np.flatnonzero(error_mask & (batch.targets == target))
            order = np.argsort(sign * batch.scores[error_rows], kind="stable")
            rows += error_rows[order[: ERROR_EXAMPLES_PER_KIND * nearby_point_count]].tolist()
        return pd.DataFrame({name: values[rows] for name, values in vars(batch).items()}).assign(label=label)

    def _open_class(self, class_index: int, use_collar: bool = True) -> BatchedPredictions:
        def iter_batches() -> Iterator[ClassPredictions]:
            for subject_indices, targets, scores in self._iter_valid_points(class_index, use_collar):
                yield ClassPredictions(subject_indices, targets == POSITIVE, scores.astype(float))

        return BatchedPredictions(iter_batches)

    def _iter_timed_batches(
        self, class_index: int, use_collar: bool = True
    ) -> Iterator[TimedClassPredictions]:
        strides = np.array(self._strides)
        for subject_indices, targets, scores, points in self._iter_valid_points(
            class_index, use_collar, "points"
        ):
            times = (points * strides[subject_indices]).round(TIME_DECIMALS)
            yield TimedClassPredictions(subject_indices, targets == POSITIVE, scores.astype(float), times)

    def _iter_valid_points(
        self, class_index: int, use_collar: bool, *names: str
    ) -> Iterator[list[np.ndarray]]:
        """Yield the subject indices, targets, scores and `names` of the points with a label and a score."""
        target_name = "collar_targets" if use_collar else "targets"
        for arrays in self._points.iter_batches(target_name, "scores", *names, class_index=class_index):
            valid_mask = (arrays[1] != UNKNOWN) & ~np.isnan(arrays[2])
            yield arrays if valid_mask.all() else [array[valid_mask] for array in arrays]

    def _count_false_alarms(self, class_index: int, threshold: float) -> int:
        strides = np.array(self._strides)
        batches = self._points.iter_batches(
            "points", "scores", "targets", "overlaps", class_index=class_index
        )
        count = 0
        for subject_indices, points, scores, targets, overlap_mask in batches:
            predicted_mask = scores.astype(float) >= threshold
            reviewed_mask = (targets != UNKNOWN) & ~np.isnan(scores)
            count += self.false_alarm_counter.count_false_alarms(
                subject_indices, points, strides, predicted_mask, overlap_mask, reviewed_mask
            )
        return count

    def _hash_targets(self) -> str:
        """Return a digest of the points and their targets, which does not depend on the batches."""
        target_hash = hashlib.sha256()
        for use_collar, class_index in product((True, False), range(len(self.labels.classes))):
            for name in ("subject_indices", "times", "targets"):
                for batch in self._iter_timed_batches(class_index, use_collar):
                    target_hash.update(getattr(batch, name).data)
        return target_hash.hexdigest()
