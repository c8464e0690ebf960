"""The evaluator of `level=recording`, which compares one score per class with each recording's labels."""

from collections.abc import Mapping, Sequence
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
    add_macro_average,
    add_prefix,
    add_total,
    average_over_occurring_classes,
    compute_ratio,
)
from chimpbench.metrics.class_predictions import ClassPredictions
from chimpbench.metrics.false_alarms import SECONDS_PER_HOUR
from chimpbench.metrics.precision_recall import (
    DEFAULT_THRESHOLD,
    build_curve_table,
    compute_decision_metrics,
)
from chimpbench.metrics.sufficient_statistics import MetricStatistics, TestSetStatistics
from chimpbench.metrics.thresholds import ThresholdEstimate, regularize_thresholds
from chimpbench.study.labels import POSITIVE, UNKNOWN
from chimpbench.study.tracks import SCENE


class RecordingEvaluator(Evaluator):
    """Computes AP and F1 over recordings and, if each has exactly one label, the mean per-class accuracy.

    Attributes:
        thresholds: By class, the score from which a recording is predicted positive. Set it before `compute`.
        files: The recordings that have been added.
    """

    metric_info: ClassVar[Mapping[str, MetricInfo]] = {
        "ap": MetricInfo("AP"),
        "f1": MetricInfo("F1"),
        "balanced_accuracy": MetricInfo("balanced accuracy"),
        "precision": MetricInfo("precision"),
        "recall": MetricInfo("recall"),
        "accuracy": MetricInfo("accuracy"),
        "false_alarms_per_hour": MetricInfo("false alarms per hour", higher_is_better=False),
    }
    validation_metrics: ClassVar[tuple[str, ...]] = ("ap", "f1", "balanced_accuracy")
    score_metrics: ClassVar[tuple[str, ...]] = ("ap",)

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = list(classes)
        self.thresholds: Mapping[str, float] = {}
        self.files: list[str] = []
        self._targets: list[np.ndarray] = []
        self._scores: list[np.ndarray] = []
        self._durations: list[float] = []
        self._unscored_count = 0

    def update(self, file: str, targets: np.ndarray, scores: np.ndarray, duration_seconds: float) -> None:
        """Add one recording.

        Args:
            file: Its name.
            targets: Int8 [classes] of `POSITIVE`, `NEGATIVE` and `UNKNOWN`.
            scores: [classes], NaN if the model had no input.
            duration_seconds: 0 for an image.
        """
        if np.isnan(scores).any():
            self._unscored_count += 1
        elif (targets != UNKNOWN).any():
            self.files.append(file)
            self._targets.append(targets)
            self._scores.append(scores)
            self._durations.append(duration_seconds)

    def get_class_predictions(self) -> dict[str, ClassPredictions]:
        """Return, by class, the recordings for which it is not unknown."""
        targets = self._stack_rows(self._targets)
        scores = self._stack_rows(self._scores)
        predictions = {}
        for column, label in enumerate(self.classes):
            rows = np.flatnonzero(targets[:, column] != UNKNOWN)
            predictions[label] = ClassPredictions(
                rows, targets[rows, column] == POSITIVE, scores[rows, column]
            )
        return predictions

    def get_threshold(self, label: str) -> float:
        return self.thresholds.get(label, DEFAULT_THRESHOLD)

    def select_thresholds(self) -> dict[str, float]:
        """Return the thresholds that give each class its true count, regularized. Use validation data."""
        estimates = {
            label: ThresholdEstimate.from_balanced_errors(rows.targets, rows.scores, int(rows.targets.sum()))
            for label, rows in self.get_class_predictions().items()
        }
        return regularize_thresholds(estimates)

    def compute(self) -> Metrics:
        """Return each metric as `<name>/<class>`, and as `<name>` its mean over the classes that occur."""
        durations = np.array(self._durations)
        false_alarm_rates = {}
        metrics_by_class: dict[str, Metrics] = {}
        for label, predictions in self.get_class_predictions().items():
            predicted_mask = predictions.scores >= self.get_threshold(label)
            hours = durations[predictions.subject_indices].sum() / SECONDS_PER_HOUR
            metrics_by_class[label] = {
                "ap": predictions.compute_average_precision(),
                "ap_chance": predictions.positive_fraction,
                **compute_decision_metrics(predictions.targets, predicted_mask),
            }
            false_alarm_rates[label] = compute_ratio((predicted_mask & ~predictions.targets).sum(), hours)
        metrics = average_over_occurring_classes(metrics_by_class)
        metrics |= add_total("false_alarms_per_hour", false_alarm_rates)
        metrics |= add_prefix("threshold", {label: self.get_threshold(label) for label in self.classes})
        if (confusion := self.compute_confusion()) is not None:
            counts = confusion.sum(axis=1)
            recalls = {
                label: compute_ratio(confusion.loc[label, label], counts[label]) for label in counts.index
            }
            metrics |= add_macro_average("balanced_accuracy", recalls)
            metrics["balanced_accuracy_chance"] = 1 / len(self.classes)
        return metrics | {"unscored_recordings": self._unscored_count}

    def compute_confusion(self) -> pd.DataFrame | None:
        """Return counts of recordings by their label and their highest score, if each has just one label."""
        exclusive_labels = self._get_exclusive_labels()
        if exclusive_labels is None:
            return None
        counts = np.zeros((len(self.classes), len(self.classes)), int)
        np.add.at(counts, exclusive_labels, 1)
        return pd.DataFrame(counts, self.classes, self.classes)

    def compute_curves(self) -> pd.DataFrame:
        classes = self.get_class_predictions().items()
        return build_curve_table((label, predictions.compute_curve()) for label, predictions in classes)

    def compute_statistics(self) -> TestSetStatistics:
        """Return the statistics of `ap`, `f1` and any `balanced_accuracy` for each recording."""
        targets = self._stack_rows(self._targets)
        is_positive = targets == POSITIVE
        thresholds = [self.get_threshold(label) for label in self.classes]
        is_predicted = (self._stack_rows(self._scores) >= thresholds) & (targets != UNKNOWN)
        counts = [mask.astype(np.int32) for mask in (is_positive & is_predicted, is_predicted, is_positive)]
        statistics = {
            "ap": MetricStatistics.from_scores(len(self.files), list(self.get_class_predictions().values())),
            "f1": MetricStatistics.from_decisions("f1", "macro", *counts),
        }
        if (exclusive_labels := self._get_exclusive_labels()) is not None:
            is_correct = is_positive & np.equal(*exclusive_labels)[:, None]
            statistics["balanced_accuracy"] = MetricStatistics.from_proportions(
                is_correct.astype(np.int32), counts[2]
            )
        test_set = hash_json([self.classes, self.files, targets.tolist()])
        subjects = pd.DataFrame({"file": self.files, "track": SCENE}, dtype=object)
        return TestSetStatistics(test_set, self.classes, subjects, statistics)

    def find_error_examples(self) -> pd.DataFrame:
        """Return the highest-scoring false positives and the lowest-scoring false negatives, at time 0."""
        rows = []
        for label, predictions in self.get_class_predictions().items():
            error_mask = predictions.targets != (predictions.scores >= self.get_threshold(label))
            indices = np.flatnonzero(error_mask)
            indices = indices[np.argsort(predictions.scores[indices], kind="stable")]
            # False negatives score below the threshold, and false positives above it.
            for index in np.union1d(indices[:ERROR_EXAMPLES_PER_KIND], indices[-ERROR_EXAMPLES_PER_KIND:]):
                row = predictions.subject_indices[index]
                kind = FALSE_NEGATIVE if predictions.targets[index] else FALSE_POSITIVE
                rows.append((kind, label, self.files[row], SCENE, 0.0, predictions.scores[index]))
        errors = pd.DataFrame(rows, columns=ERROR_EXAMPLE_COLUMNS).sort_values("score", kind="stable")
        false_positives = errors[errors["kind"] == FALSE_POSITIVE][::-1]
        false_negatives = errors[errors["kind"] == FALSE_NEGATIVE]
        examples = [table.head(ERROR_EXAMPLES_PER_KIND) for table in (false_positives, false_negatives)]
        return pd.concat(examples, ignore_index=True)

    def _stack_rows(self, rows: Sequence[np.ndarray]) -> np.ndarray:
        return np.reshape(rows, (len(rows), len(self.classes)))

    def _get_exclusive_labels(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Return each recording's true and predicted class index, or None unless each has just one label."""
        is_positive = self._stack_rows(self._targets) == POSITIVE
        if len(self.classes) < 2 or not len(self.files) or (is_positive.sum(axis=1) != 1).any():
            return None
        return is_positive.argmax(axis=1), self._stack_rows(self._scores).argmax(axis=1)
