"""Precision-recall curves, thresholds and decision metrics for one class."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from chimpbench.metrics.base import CURVE_COLUMNS, Metrics, compute_ratio
from chimpbench.metrics.formulas import compute_average_precision, compute_f1, interpolate_precision

DEFAULT_THRESHOLD = 0.5
CURVE_POINT_COUNT = 200


@dataclass(frozen=True)
class PrecisionRecallCurve:
    """The result of predicting positive wherever the score is at least each threshold.

    Attributes:
        thresholds: The distinct scores in descending order, so that ties are never ordered arbitrarily.
        true_positives: Int [thresholds], cumulative.
        precision: [thresholds].
        positive_count: The denominator of recall.
    """

    thresholds: np.ndarray
    true_positives: np.ndarray
    precision: np.ndarray
    positive_count: int

    @classmethod
    def from_scores(
        cls, targets: np.ndarray, scores: np.ndarray, positive_count: int | None = None
    ) -> "PrecisionRecallCurve | None":
        """Return the curve of bool `targets` and float `scores`, each [points]; None if no target is True.

        `positive_count` also counts the positives that have no score, such as undetected animals.
        """
        if not targets.any():
            return None
        order = np.argsort(-scores)
        sorted_scores = scores[order]
        tie_end_indices = np.flatnonzero(np.r_[sorted_scores[1:] != sorted_scores[:-1], True])
        true_positives = targets[order].cumsum()[tie_end_indices]
        precision = true_positives / (tie_end_indices + 1)
        positive_count = int(positive_count or true_positives[-1])
        return cls(sorted_scores[tie_end_indices], true_positives, precision, positive_count)

    @property
    def recall(self) -> np.ndarray:
        return self.true_positives / self.positive_count

    @property
    def average_precision(self) -> float:
        """AP without interpolation, as in scikit-learn."""
        return self._compute_area(self.precision)

    @property
    def best_threshold(self) -> float:
        """The threshold with the highest F1."""
        recall = self.recall
        # These are the three counts, each multiplied by the same factor.
        f1 = compute_f1(self.precision * recall, recall, self.precision)
        return _compute_midpoint(self.thresholds, int(f1.argmax()))

    def compute_interpolated_ap(self, recall_count: int | None = None) -> float:
        """Return interpolated AP, at `recall_count` evenly spaced recalls or, if it is None, at all."""
        precision = interpolate_precision(self.precision)
        if recall_count is None:
            return self._compute_area(precision)
        indices = np.searchsorted(self.recall, np.linspace(0, 1, recall_count))
        return float(np.r_[precision, 0.0][indices].mean())

    def downsample_points(self, point_count: int) -> "PrecisionRecallCurve":
        """Return at most `point_count` + 1 points, evenly spaced along the curve, for plotting."""
        distances = np.r_[0.0, np.hypot(np.diff(self.recall), np.diff(self.precision)).cumsum()]
        indices = np.unique(np.searchsorted(distances, np.linspace(0, distances[-1], point_count + 1)))
        return PrecisionRecallCurve(
            self.thresholds[indices],
            self.true_positives[indices],
            self.precision[indices],
            self.positive_count,
        )

    def _compute_area(self, precision: np.ndarray) -> float:
        increments = np.diff(self.true_positives, prepend=0)
        return float(compute_average_precision(increments, precision, self.positive_count))


def find_balanced_threshold(targets: np.ndarray, scores: np.ndarray) -> float:
    """Return the threshold at which false positives and false negatives are equally many."""
    if not targets.any():
        return DEFAULT_THRESHOLD
    negated_scores, tie_counts = np.unique(-scores, return_counts=True)
    return _compute_midpoint(-negated_scores, int(np.abs(tie_counts.cumsum() - targets.sum()).argmin()))


def build_curve_table(
    curves: Mapping[str, PrecisionRecallCurve | None] | Iterable[tuple[str, PrecisionRecallCurve | None]],
) -> pd.DataFrame:
    """Return enough points of each class's curve to plot it, with `CURVE_COLUMNS`."""
    rows = []
    for label, curve in curves.items() if isinstance(curves, Mapping) else curves:
        if curve:
            downsampled = curve.downsample_points(CURVE_POINT_COUNT)
            points = zip(downsampled.thresholds, downsampled.precision, downsampled.recall, strict=True)
            rows += [(label, *point) for point in points]
    return pd.DataFrame(rows, columns=CURVE_COLUMNS)


def compute_decision_metrics(targets: np.ndarray, predicted_mask: np.ndarray) -> Metrics:
    """Return `f1`, `precision`, `recall` and `accuracy` for two bool arrays [points]."""
    true_positives = int((targets & predicted_mask).sum())
    return compute_count_metrics(true_positives, int(predicted_mask.sum()), int(targets.sum()), len(targets))


def compute_count_metrics(
    true_positives: int, predicted_positives: int, positives: int, point_count: int
) -> Metrics:
    """Return the result of `compute_decision_metrics` from counts."""
    error_count = predicted_positives + positives - 2 * true_positives
    return {
        "f1": float(compute_f1(true_positives, predicted_positives, positives)) if positives else None,
        "precision": compute_ratio(true_positives, predicted_positives),
        "recall": compute_ratio(true_positives, positives),
        "accuracy": compute_ratio(point_count - error_count, point_count),
    }


def _compute_midpoint(descending_scores: np.ndarray, index: int) -> float:
    """Return the mean of the score at `index` and the next one, which is 0 after the last."""
    return float(np.r_[descending_scores, 0.0][index : index + 2].mean())
