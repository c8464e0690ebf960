"""Thresholds from few validation events."""

import numpy as np
import pytest
from scipy.special import expit

from chimpbench.losses import MaskedCrossEntropy
from chimpbench.metrics.behaviour import TimedClassPredictions
from chimpbench.metrics.calls import ScoredRecording
from chimpbench.metrics.decoder_tuning import tune_decoder
from chimpbench.metrics.recordings import RecordingEvaluator
from chimpbench.metrics.thresholds import ThresholdEstimate, regularize_thresholds
from chimpbench.study.labels import NEGATIVE, POSITIVE, Intervals

EVENT_POINT_COUNT = 6


def simulate_points(rng, event_count):
    """Return targets and scores. The points of an event share its strength, and a tenth are positive."""
    strengths = np.repeat(rng.normal(3.5, 1, event_count), EVENT_POINT_COUNT)
    means = np.r_[strengths, np.zeros(9 * len(strengths))]
    return np.arange(len(means)) < len(strengths), expit(2 * (rng.normal(means) - 2.3))


def estimate_threshold(rng, event_count):
    return ThresholdEstimate.from_balanced_errors(*simulate_points(rng, event_count), event_count)


@pytest.mark.parametrize("class_count", [1, 4])
def test_one_event_gives_a_more_accurate_duration_with_regularization(class_count):
    rng = np.random.default_rng(0)
    targets, scores = simulate_points(rng, 300)
    errors = []
    for _ in range(100):
        estimates = {str(index): estimate_threshold(rng, 1) for index in range(class_count)}
        thresholds = np.array([estimates["0"].threshold, regularize_thresholds(estimates)["0"]])
        errors.append(np.log((scores[:, None] >= thresholds).sum(axis=0) / targets.sum()))
    plain_error, regularized_error = np.sqrt(np.square(errors).mean(axis=0))
    assert regularized_error < 0.7 * plain_error


def test_many_events_keep_the_unregularized_threshold():
    estimate = estimate_threshold(np.random.default_rng(0), 300)
    assert regularize_thresholds({"a": estimate}, 0.9)["a"] == pytest.approx(estimate.threshold, abs=0.002)


@pytest.mark.parametrize("offset", [0.0, 0.9])
@pytest.mark.parametrize("decimals", [2, 9])
def test_scores_far_from_the_prior_keep_a_plausible_count(offset, decimals):
    targets, scores = simulate_points(np.random.default_rng(0), 1)
    scores = (offset + scores / 10).round(decimals)
    threshold = regularize_thresholds({"a": ThresholdEstimate.from_balanced_errors(targets, scores, 1)})["a"]
    assert 1 / np.e <= (scores >= threshold).sum() / targets.sum() <= np.e


def test_recording_thresholds_borrow_from_other_classes():
    evaluator = RecordingEvaluator(["common", "rare", "absent"])
    for index in range(100):
        targets = np.where([index < 50, index == 0, False], POSITIVE, NEGATIVE)
        scores = [0.9 if index < 50 else 0.5, {0: 0.999, 1: 0.997}.get(index, 0.1), 0.1]
        evaluator.update(str(index), targets, np.array(scores), 1.0)
    thresholds = evaluator.select_thresholds()
    assert thresholds["common"] == pytest.approx(0.7, abs=0.01)
    assert 0.7 < thresholds["rare"] < 0.9
    assert 0.7 < thresholds["absent"] < thresholds["rare"]


def test_events_are_counted_as_runs_within_a_subject():
    targets = np.array([1, 1, 0, 1, 1, 1, 0], bool)
    points = TimedClassPredictions(np.array([0, 0, 0, 0, 1, 1, 1]), targets, np.zeros(7), np.arange(7.0))
    assert points.count_events() == 3


@pytest.mark.parametrize(("call_count", "expected_threshold"), [(1, 0.7), (99, 0.896)])
def test_call_threshold_is_shrunk_by_the_number_of_calls(call_count, expected_threshold):
    # The false alarms last as long as the calls, and only a threshold of 0.9 separates the two.
    call_scores = np.tile(np.repeat([0.95, 0.01, 0.85, 0.01], 30), call_count)
    starts = np.arange(call_count) * 2.4
    calls = Intervals(starts, starts + 0.6, np.zeros(call_count, int))
    call_scores[call_scores == 0.85] = np.linspace(0.81, 0.89, 30 * call_count)
    scores = np.column_stack([1 - call_scores, call_scores])
    recording = ScoredRecording("a.wav", scores, (call_scores > 0.9).astype(int), calls, 0)
    fixed_parameters = {"smoothing": 0.0, "merge_gap": 0.0, "min_length": 0.0}
    decoder = tune_decoder(fixed_parameters, [recording], ["call"], 0.05)
    assert decoder.threshold == pytest.approx(expected_threshold)


def test_class_weights_raise_the_neutral_threshold():
    loss = MaskedCrossEntropy()
    assert loss.neutral_threshold == 0.5
    loss.set_label_counts(np.array([900, 100, 4, 0]))
    assert loss.neutral_threshold == pytest.approx(0.75)
