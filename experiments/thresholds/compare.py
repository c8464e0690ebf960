"""Compare plain and regularized thresholds by the number of validation events.

usage: compare.py [STUDY RUN...]. Without arguments the scores are simulated. Otherwise they are the test
scores of runs with level=recording, which are divided at random into validation and test recordings.
"""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit

from chimpbench.metrics.precision_recall import compute_decision_metrics
from chimpbench.metrics.thresholds import ThresholdEstimate, regularize_thresholds

EVENT_COUNTS = (1, 2, 4, 8, 32)
SIMULATED_CLASS_COUNT = 400
CLASS_COUNTS = (1, 4)
TEST_EVENT_COUNT = 200
MEDIAN_EVENT_POINTS = 6
NOISE_CORRELATION = 0.8  # between consecutive points
DRAWS_PER_RUN = 10

Sample = tuple[np.ndarray, np.ndarray]  # bool targets and their scores
# The number of validation events of each class, and by class a validation sample and a test sample.
Trial = tuple[int, dict[str, tuple[Sample, Sample]]]


def simulate_sample(
    rng: np.random.Generator, event_count: int, prevalence: float, separation: float, gain: float, bias: float
) -> Sample:
    """Return points whose events differ in length and in strength, over correlated noise of unit SD."""
    lengths = np.ceil(MEDIAN_EVENT_POINTS * rng.lognormal(0, 0.6, event_count)).astype(int)
    strengths = np.repeat(rng.normal(separation, 1, event_count), lengths)
    values = np.r_[strengths, np.zeros(round(event_count * MEDIAN_EVENT_POINTS / prevalence))]
    values += lfilter(
        [np.sqrt(1 - NOISE_CORRELATION**2)], [1, -NOISE_CORRELATION], rng.normal(size=len(values))
    )
    return np.arange(len(values)) < len(strengths), expit(gain * (values - separation / 2) + bias)


def simulate_trials(rng: np.random.Generator, class_count: int) -> Iterator[Trial]:
    """Yield trials of models that are miscalibrated, both as a whole and in each class."""
    for _ in range(SIMULATED_CLASS_COUNT // class_count):
        gain = rng.lognormal(0.7, 0.5)
        model_bias = rng.normal(-0.5, 1)
        classes = {
            str(index): (rng.uniform(0.02, 0.15), rng.uniform(2, 5), gain, rng.normal(model_bias, 0.7))
            for index in range(class_count)
        }
        tests = {label: simulate_sample(rng, TEST_EVENT_COUNT, *classes[label]) for label in classes}
        for count in EVENT_COUNTS:
            yield (
                count,
                {label: (simulate_sample(rng, count, *classes[label]), tests[label]) for label in classes},
            )


def resample_trials(rng: np.random.Generator, study: Path, runs: Iterable[Path]) -> Iterator[Trial]:
    """Yield trials of the classes that have at least twice as many positives as validation takes."""
    events = pd.read_csv(study / "events.csv")
    for run in runs:
        table = pd.read_csv(run / "predictions" / "recording_scores.csv")
        samples = {}
        for label, files in events.groupby("label")["file"]:
            targets = table["file"].isin([str(study.absolute() / file) for file in files]).to_numpy()
            samples[str(label)] = (targets, table[f"score/{label}"].to_numpy())
        for count in np.repeat(EVENT_COUNTS, DRAWS_PER_RUN):
            labels = [label for label, (targets, _) in samples.items() if targets.sum() >= 2 * count]
            yield count, {label: split_sample(rng, samples[label], count) for label in labels}


def split_sample(rng: np.random.Generator, sample: Sample, event_count: int) -> tuple[Sample, Sample]:
    """Return `event_count` positives with the same fraction of the negatives, and the rest."""
    targets, scores = sample
    mask = np.zeros(len(targets), bool)
    for indices in (np.flatnonzero(targets), np.flatnonzero(~targets)):
        mask[rng.permutation(indices)[: round(len(indices) * event_count / targets.sum())]] = True
    return (targets[mask], scores[mask]), (targets[~mask], scores[~mask])


def summarize_trials(trials: Iterable[Trial]) -> pd.DataFrame:
    """Return percentiles of the predicted amount over the true one, and the mean F1, on the test samples."""
    rows = []
    for count, samples in trials:
        estimates = {
            label: ThresholdEstimate.from_balanced_errors(*validation, count)
            for label, (validation, _) in samples.items()
        }
        plain = {label: estimate.threshold for label, estimate in estimates.items()}
        for method, thresholds in (("plain", plain), ("regularized", regularize_thresholds(estimates))):
            for label, (_, (targets, scores)) in samples.items():
                predicted_mask = scores >= thresholds[label]
                f1 = compute_decision_metrics(targets, predicted_mask)["f1"]
                rows.append((count, method, predicted_mask.sum() / targets.sum(), f1))
    groups = pd.DataFrame(rows, columns=["events", "method", "ratio", "f1"]).groupby(["events", "method"])
    return groups["ratio"].quantile(np.array([0.05, 0.5, 0.95])).unstack().assign(f1=groups["f1"].mean())


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    paths = list(map(Path, sys.argv[1:]))
    if paths:
        print(summarize_trials(resample_trials(generator, paths[0], paths[1:])).round(3).to_string())
    else:
        summaries = {count: summarize_trials(simulate_trials(generator, count)) for count in CLASS_COUNTS}
        print(pd.concat(summaries, names=["classes"]).round(3).to_string())
