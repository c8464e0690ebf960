"""95% intervals that allow for which recordings were tested and for which seeds were trained.

The variance of each source is estimated by resampling it and corrected for its small size, and the sources
are combined in a Welch t interval. Percentile intervals are too narrow for three seeds or ten recordings.

Resampling cannot reveal a kind of recording that the test set lacks, so a few recordings on which a model
makes no error would give an interval of zero width. Each interval therefore has a minimum width that allows
for the largest fraction of recordings that a test set of its size may plausibly have missed.

A cluster is what is resampled as a whole: a recording, or a group of them such as a camera.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd
from scipy.special import expit, logit, stdtrit

from chimpbench.metrics.sufficient_statistics import MetricStatistics

BOOTSTRAP_SAMPLE_COUNT = 1000
MAX_BOOTSTRAP_STEP_COUNT = 100
MAX_WEIGHTS_PER_BATCH = 2**23
UPPER_QUANTILE = 0.975
# A kind of recording is allowed for if a test set has at least this probability of lacking it.
OMISSION_PROBABILITY = 0.08
MIN_CLUSTER_COUNT = 2


@dataclass(frozen=True)
class BootstrapSamples:
    """One metric of one run, with a column for each class and then one for their average.

    Attributes:
        value: [columns].
        samples: [samples, columns], on resamples that are the same for every run with these clusters.
        cluster_counts: [columns]: how many have a positive. See `_count_effective_clusters` for the last.
    """

    value: np.ndarray
    samples: np.ndarray
    cluster_counts: np.ndarray

    @classmethod
    def from_statistics(cls, statistics: MetricStatistics, clusters: pd.Series) -> "BootstrapSamples":
        """Resample `clusters`, which names that of each subject. A subject with a missing one is excluded."""
        cluster_indices, names = pd.factorize(clusters, sort=True)
        positives = statistics.count_positives(cluster_indices, len(names))
        samples = [
            statistics.compute_metric(cluster_indices, batch.astype(np.float32), MAX_BOOTSTRAP_STEP_COUNT)
            for batch in draw_resample_weights(len(names))
        ]
        return cls(
            statistics.compute_metric(cluster_indices, np.ones((len(names), 1)))[0],
            np.vstack(samples),
            np.r_[
                np.count_nonzero(positives, axis=0), _count_effective_clusters(positives, statistics.average)
            ],
        )

    @classmethod
    def from_values(cls, values: Sequence[float | None]) -> "BootstrapSamples":
        """Wrap the `values` [columns] of a metric that has no statistics. Its intervals are NaN."""
        value = np.array(values, float)
        return cls(value, value[None], np.zeros(len(value)))


@dataclass(frozen=True)
class MetricEstimate:
    """A metric's values and their errors.

    Attributes:
        value: [columns].
        variances: [sources, columns].
        degrees_of_freedom: [sources, columns].
        cluster_counts: [columns]: how many clusters have a positive; NaN if too few do for an interval.
    """

    value: np.ndarray
    variances: np.ndarray
    degrees_of_freedom: np.ndarray
    cluster_counts: np.ndarray

    def compute_interval(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounds of a difference. They are NaN where fewer than two clusters have a positive."""
        magnitude = np.abs(self.value)
        margin = self._compute_margin(self.variances)
        omitted_fraction = self._compute_omitted_fraction()
        # Omitted recordings may show any larger difference, or none. They may reverse only a small one.
        outward = np.maximum(margin, omitted_fraction * (1 - magnitude))
        inward = np.maximum(margin, np.maximum(omitted_fraction * magnitude, omitted_fraction - magnitude))
        low = self.value - np.where(self.value < 0, outward, inward)
        high = self.value + np.where(self.value < 0, inward, outward)
        return low.clip(-1, 1), high.clip(-1, 1)

    def compute_bounded_interval(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounds of a metric from 0 to 1, on the logit scale, so they extend further inwards."""
        value = self.value.clip(0, 1)
        # The variance of two seeds is often far too low, and Welch's formula would then disregard how few
        # they are. A difference has the seeds of two variants, so it does not need this weighting.
        quantiles = stdtrit(np.maximum(self.degrees_of_freedom, 1), UPPER_QUANTILE)
        margin = self._compute_margin(self.variances * quantiles)
        # Without the lower limit, a value near 0 or 1 would get the interval [0, 1].
        slope = np.maximum(value * (1 - value), margin / 2)
        logit_margin = margin / np.maximum(slope, 1e-12)
        # Omitted recordings may score 0, or 1. A margin that approaches 1 must leave no value excluded.
        fraction = np.maximum(self._compute_omitted_fraction(), margin.clip(max=1))
        low = np.minimum(expit(logit(value) - logit_margin), value * (1 - fraction))
        high = np.maximum(expit(logit(value) + logit_margin), value + fraction * (1 - value))
        return low, high

    def _compute_omitted_fraction(self) -> np.ndarray:
        return 1 - OMISSION_PROBABILITY ** (1 / self.cluster_counts)

    def _compute_margin(self, weights: np.ndarray) -> np.ndarray:
        """Return the half-width. `weights` [sources, columns] pool the degrees of freedom."""
        total_weight = weights.sum(axis=0)
        satterthwaite_denominator = (weights**2 / self.degrees_of_freedom).sum(axis=0)
        degrees_of_freedom = np.divide(
            total_weight**2,
            satterthwaite_denominator,
            out=np.ones_like(total_weight),
            where=satterthwaite_denominator > 0,
        )
        return stdtrit(degrees_of_freedom, UPPER_QUANTILE) * np.sqrt(self.variances.sum(axis=0))


def estimate_metric(
    runs: Sequence[BootstrapSamples], baseline_runs: Sequence[BootstrapSamples] = ()
) -> MetricEstimate:
    """Return the mean over `runs`, one per seed on one test set, minus that over any `baseline_runs`."""
    value = np.mean([run.value for run in runs], axis=0)
    samples = np.mean([run.samples for run in runs], axis=0)
    if baseline_runs:
        value = value - np.mean([run.value for run in baseline_runs], axis=0)
        samples = samples - np.mean([run.samples for run in baseline_runs], axis=0)
    cluster_counts = np.where(runs[0].cluster_counts >= MIN_CLUSTER_COUNT, runs[0].cluster_counts, np.nan)
    sample_variance = np.ma.masked_invalid(samples.astype(np.float64)).var(axis=0).filled(np.nan)
    variances = [sample_variance * cluster_counts / (cluster_counts - 1)]
    degrees_of_freedom = [cluster_counts - 1]
    for variant_runs in (runs, baseline_runs):
        seed_count = len(variant_runs)
        if seed_count > 1:
            variances.append(np.var([run.value for run in variant_runs], axis=0, ddof=1) / seed_count)
            degrees_of_freedom.append(np.full_like(value, seed_count - 1))
    return MetricEstimate(value, np.stack(variances), np.stack(degrees_of_freedom), cluster_counts)


def average_estimates(estimates: Sequence[MetricEstimate], independent: bool) -> MetricEstimate:
    """Return the mean over several test sets, for each class over those that have it.

    Unless they are `independent`, their errors are assumed to be equal, which is the worst case.
    """
    defined_masks = np.array([~np.isnan(estimate.value) for estimate in estimates])
    test_set_counts = np.where(defined_masks.any(axis=0), defined_masks.sum(axis=0), np.nan)
    pairs = list(zip(estimates, defined_masks, strict=True))
    variances = np.vstack([np.where(mask, estimate.variances, 0.0) for estimate, mask in pairs])
    degrees = np.vstack([np.where(mask, estimate.degrees_of_freedom, 1.0) for estimate, mask in pairs])
    value = np.nansum([estimate.value for estimate in estimates], axis=0) / test_set_counts
    reciprocal_sum = sum(np.where(mask, 1 / estimate.cluster_counts, 0.0) for estimate, mask in pairs)
    cluster_counts = test_set_counts / reciprocal_sum
    if independent:
        return MetricEstimate(
            value, variances / test_set_counts**2, degrees, cluster_counts * test_set_counts
        )
    return MetricEstimate(value, variances / test_set_counts, degrees / test_set_counts, cluster_counts)


def _count_effective_clusters(positives: np.ndarray, average: str) -> float:
    """Return the cluster count of an average over classes, from `positives` [clusters, classes].

    A class that is in few clusters makes the average uncertain in proportion to its weight.
    """
    positives = positives[:, positives.any(axis=0)]
    if not positives.size:
        return 0.0
    weights = np.ones(positives.shape[1]) if average == "macro" else positives.sum(axis=0)
    cluster_weights = weights / weights.sum() / np.count_nonzero(positives, axis=0)
    total_count = np.count_nonzero(positives.any(axis=1))
    return float(min(total_count, max(MIN_CLUSTER_COUNT, 1 / np.linalg.norm(cluster_weights))))


@lru_cache(maxsize=8)
def draw_resample_weights(cluster_count: int) -> list[np.ndarray]:
    """Return batches of uint8 [clusters, samples]: how many times each cluster is drawn, which averages 1."""
    if not cluster_count:
        return [np.zeros((0, BOOTSTRAP_SAMPLE_COUNT), np.uint8)]
    probabilities = np.full(cluster_count, 1 / cluster_count)
    rng = np.random.default_rng(0)
    batch_size = max(1, MAX_WEIGHTS_PER_BATCH // cluster_count)
    batches = []
    for start in range(0, BOOTSTRAP_SAMPLE_COUNT, batch_size):
        counts = rng.multinomial(
            cluster_count, probabilities, min(batch_size, BOOTSTRAP_SAMPLE_COUNT - start)
        )
        batches.append(np.ascontiguousarray(counts.T, np.uint8))
    return batches
