"""Simulated test sets with few positive recordings, to measure the coverage of every kind of interval."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from chimpbench.metrics.confidence_intervals import BootstrapSamples, estimate_metric
from chimpbench.metrics.sufficient_statistics import ClassPredictions, MetricStatistics

METRICS = ("ap", "ap50", "f1_macro", "f1_weighted", "event_f1", "accuracy")
# Points per recording, the separation of positives from negatives, and the fraction of failed recordings.
SCENARIOS = {"clips": (1, 2.2, 0.0), "bouts": (12, 3.4, 0.0), "failures": (12, 7.0, 0.08)}
WEAKER_MODEL_FACTOR = 0.75
POPULATION_SIZE = 6000


def simulate_statistics(rng, scenario, positive_count, repeat_count=1):
    """Return the statistics by metric of a model and of a weaker one, on the same recordings.

    The first class is in `positive_count` recordings, the second in half as many (at least 2), and as many
    recordings again have neither.
    """
    point_count, separation, failure_rate = SCENARIOS[scenario]
    indices = np.tile(np.arange(2 * positive_count), repeat_count)
    has_class = np.array([indices < positive_count, indices < max(2, positive_count // 2)])[..., None]
    shape = (2, len(indices), 1)
    bout_lengths = rng.integers(1, max(2, point_count // 2), shape)
    targets = has_class & (np.arange(point_count) < bout_lengths)
    signal_gains = rng.normal(1, 0.2, shape) if point_count > 1 else 1
    shared_noise = 0.5 * rng.normal(size=shape) + 0.7 * rng.normal(size=targets.shape)
    subject_indices = np.repeat(np.arange(len(indices)), point_count)
    difficulty = rng.random((len(indices), 1))
    models = []
    for factor, failure_factor in ((1, 1), (WEAKER_MODEL_FACTOR, 2)):
        is_audible = targets & (difficulty >= failure_rate * failure_factor)
        noise = shared_noise + 0.5 * rng.normal(size=targets.shape)
        scores = np.where(is_audible, factor * separation * signal_gains, 0) + noise
        classes = [
            ClassPredictions(subject_indices, targets[row].ravel(), scores[row].ravel()) for row in range(2)
        ]
        ap_statistics = MetricStatistics.from_scores(len(indices), classes)
        predicted_mask = scores > separation / 2
        counts = [values.sum(axis=2).T for values in (targets & predicted_mask, predicted_mask, targets)]
        models.append(
            {
                "ap": ap_statistics,
                "ap50": replace(ap_statistics, formula="interpolated_ap"),
                "f1_macro": MetricStatistics.from_decisions("f1", "macro", *counts),
                "f1_weighted": MetricStatistics.from_decisions("f1", "weighted", *counts),
                "event_f1": MetricStatistics.from_decisions("f1", "micro", *counts),
                "accuracy": MetricStatistics.from_decisions("recall", "weighted", *counts),
            }
        )
    return models


@cache
def compute_true_values(scenario, positive_count):
    """Return [models, columns] by metric, on a very large test set of the same composition."""
    models = simulate_statistics(
        np.random.default_rng(1), scenario, positive_count, POPULATION_SIZE // positive_count
    )
    return {metric: np.array([model[metric].compute_values() for model in models]) for metric in METRICS}


def measure_coverage(scenario, positive_count, trial_count, metrics=METRICS):
    """Return a row for each metric and column (two classes, then their average), of means over trials."""
    rng = np.random.default_rng(0)
    true_values = compute_true_values(scenario, positive_count)
    recordings = pd.Series(range(2 * positive_count))
    rows = []
    for _ in range(trial_count):
        models = simulate_statistics(rng, scenario, positive_count)
        for metric in metrics:
            stronger, weaker = (
                [BootstrapSamples.from_statistics(model[metric], recordings)] for model in models
            )
            true_score = true_values[metric][0]
            true_difference = true_score - true_values[metric][1]
            low, high = estimate_metric(stronger).compute_bounded_interval()
            difference_low, difference_high = estimate_metric(stronger, weaker).compute_interval()
            outcomes = [
                true_score,
                (low <= true_score) & (true_score <= high),
                high - low,
                (difference_low <= true_difference) & (true_difference <= difference_high),
                difference_high < 0,
                difference_low > 0,
            ]
            rows += [(metric, column, *values) for column, values in enumerate(np.transpose(outcomes))]
    names = ["true_score", "coverage", "width", "difference_coverage", "wrong_verdicts", "right_verdicts"]
    return pd.DataFrame(rows, columns=["metric", "column", *names]).groupby(["metric", "column"]).mean()
