"""The formulas that point estimates and bootstrap samples share.

They are not scikit-learn's, which cannot score a thousand resamples at once and takes longer to import than
a typical `evaluate` spends on metrics. The tests compare the two.
"""

import numpy as np
from numpy.typing import ArrayLike


def compute_f1(true_positives: ArrayLike, predicted_positives: ArrayLike, positives: ArrayLike) -> np.ndarray:
    """Return F1 from counts, elementwise. It is 0 where nothing is positive or predicted."""
    return np.multiply(2, true_positives) / np.maximum(np.add(predicted_positives, positives), 1e-12)


def compute_average_precision(
    true_positives: np.ndarray, precision: np.ndarray, positives: ArrayLike
) -> np.ndarray:
    """Return AP [...]: the mean over all positives of the precision at which each is found, or else 0.

    Args:
        true_positives: [thresholds, ...]: how many each threshold adds, from the highest to the lowest.
        precision: [thresholds, ...].
        positives: [...]: their number, including any that reach no threshold.
    """
    return compute_recall((true_positives * precision).sum(axis=0), positives)


def compute_recall(true_positives: ArrayLike, positives: ArrayLike) -> np.ndarray:
    """Return recall from counts, elementwise. It is 0 where nothing is positive."""
    return np.divide(true_positives, np.maximum(positives, 1))


def interpolate_precision(precision: np.ndarray) -> np.ndarray:
    """Return the highest `precision` [thresholds, ...] at each threshold or a lower one."""
    return np.maximum.accumulate(precision[::-1])[::-1]


def compute_kappa(confusion: np.ndarray) -> float | None:
    """Return Cohen's kappa for the counts `confusion` [classes, classes], or None if it is undefined."""
    if not confusion.any():
        return None
    fractions = confusion / confusion.sum()
    expected_agreement = float(fractions.sum(axis=0) @ fractions.sum(axis=1))
    if expected_agreement == 1:
        return None
    return float((fractions.trace() - expected_agreement) / (1 - expected_agreement))
