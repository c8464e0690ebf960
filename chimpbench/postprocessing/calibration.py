"""The precision of a class's detections as a function of their score, from a stratified sample of them.

It assumes no shape for that function: each stratum's precision is the fraction correct in its own sample.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from chimpbench.study.detections import get_keys

STRATUM_COUNT = 10
NORMAL_QUANTILE = 1.959964  # for a 95% interval


class PrecisionEstimate(NamedTuple):
    """A precision, and the ends of its 95% confidence interval."""

    value: float
    low: float
    high: float


def compute_stratum_edges(scores: np.ndarray) -> np.ndarray:
    """Return the lowest score of each stratum. There are up to `STRATUM_COUNT`, and none is empty.

    Strata of equal width would leave most detections in one, and strata of equal size would not resolve rare
    high scores. These are halfway between the two.
    """
    values, counts = np.unique(scores, return_counts=True)
    rank_fractions = (counts.cumsum() - counts) / counts.sum()
    range_fractions = (values - values[0]) / max(np.ptp(values), 1e-12)
    strata = ((rank_fractions + range_fractions) / 2 * STRATUM_COUNT).astype(int)
    return values[np.unique(strata, return_index=True)[1]]


def find_strata(edges: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the stratum index of each of `scores`, or -1 below the lowest edge."""
    return np.searchsorted(edges, scores, side="right") - 1


def assign_strata(detections: pd.DataFrame) -> pd.DataFrame:
    """Return the `label`, `stratum` and `sampling_key` of each detection. A blank score is 1.

    The key is a hash, so the random order is the same after a restart, on another computer, and when the
    archive has grown.
    """
    scores = detections["score"].fillna(1.0).to_numpy()
    strata = np.zeros(len(detections), int)
    for rows in detections.groupby("label").indices.values():
        strata[rows] = find_strata(compute_stratum_edges(scores[rows]), scores[rows])
    keys = get_keys(detections).assign(score=scores.round(4))
    keys["file"] = [file.rpartition("/")[2] for file in keys["file"]]
    sampling_keys = pd.util.hash_pandas_object(keys, index=False)
    return detections[["label"]].assign(stratum=strata, sampling_key=sampling_keys)


def select_sample(strata: pd.DataFrame, is_decided: np.ndarray, is_sampled: np.ndarray) -> np.ndarray:
    """Return bool [detections]: the decided ones that form a random sample of their stratum.

    A detection that was decided in another order belongs to it only if the sampling has reached it too.

    Args:
        strata: From `assign_strata`.
        is_decided: Bool [detections].
        is_sampled: Bool [detections]: whether it was decided in the stratified order.
    """
    table = strata.reset_index(drop=True).assign(is_decided=is_decided, is_sampled=is_sampled)
    table = table.sort_values("sampling_key", kind="stable")
    keys = ["label", "stratum"]
    is_in_decided_prefix = table.groupby(keys)["is_decided"].cummin()
    precedes_sampled = table[::-1].groupby(keys)["is_sampled"].cummax()
    return (table["is_decided"] & (is_in_decided_prefix | precedes_sampled)).sort_index().to_numpy()


@dataclass(frozen=True)
class ClassCalibration:
    """One class's strata, from the lowest scores to the highest. Each has at least one reviewed detection.

    Attributes:
        edges: The lowest score of each stratum.
        detection_counts: The size of each stratum in the calibrated prediction.
        reviewed_counts: The size of its sample, without the unsure detections.
        correct_counts: How many of those were accepted.
    """

    edges: list[float]
    detection_counts: list[int]
    reviewed_counts: list[int]
    correct_counts: list[int]

    def count_scores(self, scores: np.ndarray) -> np.ndarray:
        """Return how many of `scores` are in each stratum. Lower ones count in the first."""
        return np.bincount(self._find_strata(scores), minlength=len(self.edges))

    def estimate_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Return the probability that a detection with each of `scores` is correct."""
        return np.divide(self.correct_counts, self.reviewed_counts)[self._find_strata(scores)]

    def estimate_precision(self, counts: np.ndarray) -> PrecisionEstimate:
        """Return the expected precision of a set with `counts` [strata] detections in each stratum.

        The interval is Wilson's, for the size of a simple random sample that would have the same variance.
        """
        if not counts.any():
            return PrecisionEstimate(np.nan, np.nan, np.nan)
        weights = counts / counts.sum()
        correct_counts = np.array(self.correct_counts)
        reviewed_counts = np.array(self.reviewed_counts)
        precision = float(weights @ (correct_counts / reviewed_counts))
        # Without pseudo-counts, a stratum whose few reviews agree would seem to have no variance.
        pseudo_counts = NORMAL_QUANTILE**2 / 2 * weights
        smoothed = (correct_counts + pseudo_counts) / (reviewed_counts + 2 * pseudo_counts)
        variance = weights**2 @ (smoothed * (1 - smoothed) / np.maximum(reviewed_counts - 1, 1))
        smoothed_precision = weights @ smoothed
        effective_size = smoothed_precision * (1 - smoothed_precision) / variance
        return PrecisionEstimate(precision, *_compute_wilson_interval(precision, effective_size))

    def estimate_precision_from(self, stratum: int) -> PrecisionEstimate:
        """Return the precision of the detections that score at least `edges[stratum]`."""
        is_retained = np.arange(len(self.edges)) >= stratum
        return self.estimate_precision(np.array(self.detection_counts) * is_retained)

    def estimate_stratum_precision(self, stratum: int) -> PrecisionEstimate:
        """Return the precision within one stratum."""
        precision = self.correct_counts[stratum] / self.reviewed_counts[stratum]
        return PrecisionEstimate(
            precision, *_compute_wilson_interval(precision, self.reviewed_counts[stratum])
        )

    def find_threshold_stratum(self, min_precision: float, uses_lower_bound: bool) -> int | None:
        """Return the lowest stratum from which the precision is at least `min_precision`, if there is one."""
        for stratum in range(len(self.edges)):
            estimate = self.estimate_precision_from(stratum)
            if (estimate.low if uses_lower_bound else estimate.value) >= min_precision - 1e-9:
                return stratum
        return None

    def _find_strata(self, scores: np.ndarray) -> np.ndarray:
        return find_strata(np.array(self.edges), scores).clip(min=0)


def _compute_wilson_interval(fraction: float, sample_size: float) -> tuple[float, float]:
    ratio = NORMAL_QUANTILE**2 / sample_size
    centre = (fraction + ratio / 2) / (1 + ratio)
    half_width = np.sqrt(max(0.0, fraction * (1 - fraction)) * ratio + ratio**2 / 4) / (1 + ratio)
    return float(max(0.0, centre - half_width)), float(min(1.0, centre + half_width))
