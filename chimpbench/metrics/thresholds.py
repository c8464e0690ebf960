"""Regularizing thresholds, which few validation events determine poorly."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from chimpbench.metrics.precision_recall import DEFAULT_THRESHOLD, find_balanced_threshold

# With this many events, a class's own threshold and the prior have equal weight.
PRIOR_EVENT_COUNT = 1.0
# In the prior, the loss's threshold has this weight, and a class with many events has 1.
LOSS_THRESHOLD_WEIGHT = 0.25
# The number of validation predictions changes by at most a factor of exp(this / sqrt(event_count)).
MAX_LOG_COUNT_CHANGE = 1.0


@dataclass(frozen=True)
class ThresholdEstimate:
    """One class's best threshold on validation data, with the evidence for it.

    Attributes:
        threshold: From 0 to 1.
        scores: All validation scores that it applies to.
        event_count: The number of independent positives: events, recordings or animals, and not points.
    """

    threshold: float
    scores: np.ndarray
    event_count: int

    @classmethod
    def from_balanced_errors(
        cls, targets: np.ndarray, scores: np.ndarray, event_count: int
    ) -> "ThresholdEstimate":
        """Return the estimate that as many `scores` reach as there are true `targets`."""
        return cls(find_balanced_threshold(targets, scores), scores, event_count)

    def compute_bounds(self) -> tuple[float, float]:
        """Return the lowest and the highest threshold that the validation data do not contradict."""
        predicted_count = int((self.scores >= self.threshold).sum())
        if not self.event_count or not predicted_count:
            return 0.0, 1.0
        factor = math.exp(MAX_LOG_COUNT_CHANGE / math.sqrt(self.event_count))
        descending_scores = np.r_[np.sort(self.scores)[::-1], 0.0]
        # Each bound lies between two distinct scores, so that it excludes the lower one and its ties.
        first_excluded = descending_scores[min(math.floor(predicted_count * factor), len(self.scores))]
        last_included = descending_scores[math.ceil(predicted_count / factor) - 1]
        next_higher = descending_scores[descending_scores > first_excluded].min(initial=1.0)
        next_lower = descending_scores[descending_scores < last_included].max(initial=0.0)
        lower_bound = float(first_excluded + next_higher) / 2
        upper_bound = float(last_included + next_lower) / 2
        return min(lower_bound, self.threshold), max(upper_bound, self.threshold)


def regularize_thresholds(
    estimates: Mapping[str, ThresholdEstimate], loss_threshold: float = DEFAULT_THRESHOLD
) -> dict[str, float]:
    """Return each class's threshold, shrunk towards a prior by a weight that falls with its `event_count`.

    The prior is a weighted mean of the other classes' thresholds and `loss_threshold`, at which the training
    loss is indifferent between a positive and a negative. A class with no events gets the prior. The bounds
    keep the prior from overriding the data of a model whose scores are all low or all high.
    """
    event_counts = np.array([estimate.event_count for estimate in estimates.values()])
    thresholds = np.array([estimate.threshold for estimate in estimates.values()])
    weights = event_counts / (event_counts + PRIOR_EVENT_COUNT)
    other_sums = weights @ thresholds - weights * thresholds + LOSS_THRESHOLD_WEIGHT * loss_threshold
    priors = other_sums / (weights.sum() - weights + LOSS_THRESHOLD_WEIGHT)
    # A mean of probabilities, unlike one of logits, is not dominated by a threshold such as 0.999.
    shrunk_thresholds = weights * thresholds + (1 - weights) * priors
    return {
        label: float(np.clip(threshold, *estimate.compute_bounds()))
        for (label, estimate), threshold in zip(estimates.items(), shrunk_thresholds, strict=True)
    }
