"""Simulated models whose true AP is known, to measure how often intervals and verdicts are wrong."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from chimpbench.metrics.confidence_intervals import BootstrapSamples, estimate_metric
from chimpbench.metrics.precision_recall import PrecisionRecallCurve
from chimpbench.metrics.sufficient_statistics import ClassPredictions, MetricStatistics

POINT_COUNT = 120
# A model's separation is the difference between its mean scores for positives and for negatives.
DEFAULT_SEPARATION = 2.0
SEPARATION_GAIN = 0.6
DEFAULT_SEED_STD = 0.15
POPULATION_SIZE = 8000


def generate_correlated_noise(rng, recording_count):
    """Return autoregressive noise [recordings, POINT_COUNT] with unit variance."""
    return lfilter([0.6], [1, -0.8], rng.normal(size=(recording_count, POINT_COUNT + 20)))[:, 20:]


class SimulatedTestSet:
    """Recordings that differ in their rate of positives and in difficulty, with bouts of several points."""

    def __init__(self, rng, recording_count):
        self.rng = rng
        self.recording_count = recording_count
        shape = (recording_count, 1)
        self.targets = generate_correlated_noise(rng, recording_count) > rng.normal(1.0, 0.3, shape)
        self.signal_gains = rng.normal(1.0, 0.2, shape)
        self.shared_noise = 0.7 * generate_correlated_noise(rng, recording_count) + rng.normal(0, 0.3, shape)

    def simulate_scores(self, separation):
        model_noise = 0.6 * generate_correlated_noise(self.rng, self.recording_count)
        return (separation * self.signal_gains * self.targets + self.shared_noise + model_noise).ravel()

    def simulate_runs(self, separation, seed_std, seed_count):
        """Return the `BootstrapSamples` of AP for each seed of one model."""
        subject_indices = np.arange(self.targets.size) // POINT_COUNT
        runs = []
        for _ in range(seed_count):
            scores = self.simulate_scores(separation + self.rng.normal(0, seed_std))
            predictions = ClassPredictions(subject_indices, self.targets.ravel(), scores)
            statistics = MetricStatistics.from_scores(self.recording_count, [predictions])
            runs.append(BootstrapSamples.from_statistics(statistics, pd.Series(range(self.recording_count))))
        return runs


@cache
def compute_true_ap(separation, seed_std):
    """Return the AP on a very large test set, averaged over seeds by Gauss-Hermite quadrature."""
    test_set = SimulatedTestSet(np.random.default_rng(1), POPULATION_SIZE)
    nodes, weights = np.polynomial.hermite_e.hermegauss(3)
    aps = []
    for node in nodes:
        scores = test_set.simulate_scores(separation + seed_std * node)
        aps.append(PrecisionRecallCurve.from_scores(test_set.targets.ravel(), scores).average_precision)
    return np.average(aps, weights=weights)


def measure_error_rates(
    recording_count, seed_count, trial_count, separation=DEFAULT_SEPARATION, seed_std=DEFAULT_SEED_STD
):
    """Return fractions of trials, each of which tests two equal models and a better one."""
    rng = np.random.default_rng(0)
    true_ap = compute_true_ap(separation, seed_std)
    true_gain = compute_true_ap(separation + SEPARATION_GAIN, seed_std) - true_ap
    outcomes = []
    for _ in range(trial_count):
        test_set = SimulatedTestSet(rng, recording_count)
        baseline_runs = test_set.simulate_runs(separation, seed_std, seed_count)
        equal_runs = test_set.simulate_runs(separation, seed_std, seed_count)
        better_runs = test_set.simulate_runs(separation + SEPARATION_GAIN, seed_std, seed_count)
        low, high = estimate_metric(baseline_runs).compute_bounded_interval()
        null_low, null_high = estimate_metric(baseline_runs, equal_runs).compute_interval()
        gain_low, gain_high = estimate_metric(better_runs, baseline_runs).compute_interval()
        outcomes.append(
            {
                "coverage": low[-1] <= true_ap <= high[-1],
                "difference_coverage": gain_low[-1] <= true_gain <= gain_high[-1],
                "false_positive_rate": null_low[-1] > 0 or null_high[-1] < 0,
                "power": gain_low[-1] > 0,
            }
        )
    return pd.DataFrame(outcomes).mean().to_dict()
