"""One class's predictions on a test set, as arrays or in batches."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from chimpbench.metrics.precision_recall import PrecisionRecallCurve

MAX_RETAINED_POINT_COUNT = 2**21
MAX_POSITIVE_SAMPLE_SIZE = 2**21


@dataclass(frozen=True)
class ClassPredictions:
    """The predictions for one class that count in a test. Each array is [points].

    Attributes:
        subject_indices: The scene, track or recording of each, in the order that the evaluator got them.
        targets: Bool: whether it is a positive.
        scores: Higher is more confident.
    """

    subject_indices: np.ndarray
    targets: np.ndarray
    scores: np.ndarray

    @staticmethod
    def from_batches(batches: Iterable["ClassPredictions"]) -> "ClassPredictions":
        fields = [(batch.subject_indices, batch.targets, batch.scores) for batch in batches]
        fields = fields or [(np.empty(0, int), np.empty(0, bool), np.empty(0))]
        return ClassPredictions(*map(np.concatenate, zip(*fields, strict=True)))

    @property
    def positive_fraction(self) -> float | None:
        """The AP of random scores; None if there is no positive."""
        return float(self.targets.mean()) if self.targets.any() else None

    def compute_curve(self) -> PrecisionRecallCurve | None:
        return PrecisionRecallCurve.from_scores(self.targets, self.scores)

    def compute_average_precision(self) -> float | None:
        curve = self.compute_curve()
        return curve.average_precision if curve else None


class BatchedPredictions:
    """One class's predictions, of any number, which are iterated as `ClassPredictions` of whole subjects.

    AP changes only at the score of a positive, so it needs only those scores in memory.

    Args:
        iter_batches: Yields the same batches on each call. A small class is read only once.

    Attributes:
        point_count: The number of predictions.
        positive_count: How many of them are positives.
        positive_scores: Their scores, ascending. Of over `MAX_POSITIVE_SAMPLE_SIZE`, a systematic sample of
            at least half that size, with the lowest.
    """

    def __init__(self, iter_batches: Callable[[], Iterable[ClassPredictions]]) -> None:
        self._iter_batches = iter_batches
        self._retained_batches: list[ClassPredictions] = []
        self.point_count = 0
        self.positive_count = 0
        sample = np.empty(0)
        sample_interval = 1
        lowest_score = np.inf
        for batch in iter_batches():
            self.point_count += len(batch.scores)
            if self._is_retained:
                self._retained_batches.append(batch)
            else:
                self._retained_batches.clear()
            scores = batch.scores[batch.targets]
            sample = np.r_[sample, scores[-self.positive_count % sample_interval :: sample_interval]]
            self.positive_count += len(scores)
            lowest_score = min(lowest_score, scores.min(initial=np.inf))
            while len(sample) > MAX_POSITIVE_SAMPLE_SIZE:
                sample = sample[::2]
                sample_interval *= 2
        self.positive_scores = np.sort(sample if sample_interval == 1 else np.r_[sample, lowest_score])

    def __iter__(self) -> Iterator[ClassPredictions]:
        return iter(self._retained_batches if self._is_retained else self._iter_batches())

    @property
    def positive_fraction(self) -> float | None:
        """The AP of random scores; None if there is no positive."""
        return self.positive_count / self.point_count if self.positive_count else None

    def compute_curve(self, positive_count: int | None = None) -> PrecisionRecallCurve | None:
        """Return the curve at every distinct score, or for a large class, that of `compute_step_curve`."""
        if not self._is_retained:
            return self.compute_step_curve(positive_count)
        predictions = ClassPredictions.from_batches(self)
        return PrecisionRecallCurve.from_scores(predictions.targets, predictions.scores, positive_count)

    def compute_step_curve(self, positive_count: int | None = None) -> PrecisionRecallCurve | None:
        """Return the curve at `positive_scores`; None if there is no positive. See its `from_scores`."""
        if not self.positive_count:
            return None
        thresholds = np.unique(self.positive_scores)
        true_positives = np.zeros(len(thresholds), int)
        predicted_positives = np.zeros(len(thresholds), int)
        for batch in self:
            true_positives += _count_at_least(batch.scores[batch.targets], thresholds)
            predicted_positives += _count_at_least(batch.scores[batch.scores >= thresholds[0]], thresholds)
        precision = true_positives / predicted_positives
        return PrecisionRecallCurve(
            thresholds[::-1],
            true_positives[::-1],
            precision[::-1],
            int(positive_count or self.positive_count),
        )

    def compute_average_precision(self) -> float | None:
        curve = self.compute_step_curve()
        return curve.average_precision if curve else None

    def count_decisions(self, threshold: float, subject_count: int) -> np.ndarray:
        """Return int [3, subjects]: the true positives, the predicted positives and the positives."""
        counts = np.zeros((3, subject_count), int)
        for batch in self:
            predicted_mask = batch.scores >= threshold
            for row, mask in enumerate((batch.targets & predicted_mask, predicted_mask, batch.targets)):
                counts[row] += np.bincount(batch.subject_indices[mask], minlength=subject_count)
        return counts

    @property
    def _is_retained(self) -> bool:
        return self.point_count <= MAX_RETAINED_POINT_COUNT


def _count_at_least(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return int [thresholds]: how many `scores` reach each of the ascending `thresholds`."""
    return len(scores) - np.searchsorted(np.sort(scores), thresholds)
