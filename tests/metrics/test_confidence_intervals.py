import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, f1_score

from chimpbench.metrics import MetricInfo, sufficient_statistics
from chimpbench.metrics.confidence_intervals import BootstrapSamples, average_estimates, estimate_metric
from chimpbench.metrics.sufficient_statistics import ClassPredictions, MetricStatistics
from tests.helpers.simulation import measure_error_rates


@given(st.integers(0, 10_000))
def test_statistics_give_the_metrics_of_scikit_learn_for_any_weights(seed):
    rng = np.random.default_rng(seed)
    subject_indices = rng.integers(6, size=80)
    targets = rng.random((80, 2)) < 0.4
    scores = (targets + rng.normal(size=(80, 2))).round(1)  # with ties
    cluster_indices = np.array([0, 0, 1, 2, -1, 2])
    weights = rng.integers(1, 4, (3, 1)).astype(float)
    point_weights = np.r_[weights[:, 0], 0][cluster_indices[subject_indices]]
    classes = [
        ClassPredictions(subject_indices, targets[:, column], scores[:, column]) for column in range(2)
    ]
    actual = MetricStatistics.from_scores(6, classes).compute_metric(cluster_indices, weights)[0]
    expected = average_precision_score(targets, scores, average=None, sample_weight=point_weights)
    assert actual == pytest.approx([*expected, expected.mean()])

    predicted_mask = scores > 0.5
    masks = (targets & predicted_mask, predicted_mask, targets)
    counts = [pd.DataFrame(mask).groupby(subject_indices).sum().to_numpy() for mask in masks]
    for average in ("macro", "weighted"):
        statistics = MetricStatistics.from_decisions("f1", average, *counts)
        expected = f1_score(targets, predicted_mask, average=average, sample_weight=point_weights)
        assert statistics.compute_metric(cluster_indices, weights)[0, -1] == pytest.approx(expected)


def test_saved_statistics_are_loaded_unchanged(tmp_path):
    predictions = ClassPredictions(np.array([0, 1, 1]), np.array([True, False, True]), np.array([3.0, 2, 1]))
    metric_statistics = {"ap": MetricStatistics.from_scores(2, [predictions])}
    metric_info = {"error": MetricInfo("error rate", higher_is_better=False)}
    subjects = pd.DataFrame({"file": ["=a.wav", "b.wav"], "track": "", "site": ["01", "NA"]}, dtype=object)
    original = sufficient_statistics.TestSetStatistics("abc", ["0"], subjects, metric_statistics, metric_info)
    original.save(tmp_path / "scene")
    loaded = sufficient_statistics.TestSetStatistics.load(tmp_path / "scene")
    assert (loaded.test_set, loaded.classes, loaded.metric_info) == ("abc", ["0"], metric_info)
    assert loaded.subjects.to_dict() == subjects.to_dict()
    assert loaded.metric_statistics["ap"].compute_values() == pytest.approx([5 / 6, 5 / 6])


@pytest.mark.slow
@pytest.mark.parametrize(("recording_count", "seed_count"), [(12, 3), (30, 2)])
def test_intervals_cover_the_true_value_and_rarely_separate_equal_models(recording_count, seed_count):
    rates = measure_error_rates(recording_count, seed_count, trial_count=300)
    assert 0.90 <= rates["coverage"] <= 0.98
    assert rates["difference_coverage"] >= 0.90
    assert rates["false_positive_rate"] <= 0.08
    assert rates["power"] > 0.3


def test_class_in_one_recording_has_no_interval_and_absent_class_has_no_value():
    subject_indices = np.repeat([0, 1, 2], 4)
    scores = np.random.default_rng(0).random(12)
    class_targets = [np.arange(12) % 4 == 0, np.arange(12) == 1, np.zeros(12, bool)]
    classes = [ClassPredictions(subject_indices, targets, scores) for targets in class_targets]
    samples = BootstrapSamples.from_statistics(
        MetricStatistics.from_scores(3, classes), pd.Series(list("abc"))
    )
    single_estimate = estimate_metric([samples])
    for estimate in (single_estimate, average_estimates([single_estimate] * 2, independent=True)):
        assert np.isnan(estimate.value).tolist() == [False, False, True, False]
        assert np.isnan(estimate.compute_bounded_interval()[0]).tolist() == [False, True, True, False]


def test_test_sets_that_share_recordings_do_not_narrow_the_interval():
    rng = np.random.default_rng(0)
    targets = rng.random(400) < 0.3
    predictions = ClassPredictions(np.arange(400) // 20, targets, targets + rng.normal(size=400))
    statistics = MetricStatistics.from_scores(20, [predictions])
    estimate = estimate_metric([BootstrapSamples.from_statistics(statistics, pd.Series(range(20)))])
    dependent_width = np.ptp(average_estimates([estimate] * 4, independent=False).compute_interval())
    independent_width = np.ptp(average_estimates([estimate] * 4, independent=True).compute_interval())
    assert dependent_width == pytest.approx(np.ptp(estimate.compute_interval()))
    assert independent_width == pytest.approx(dependent_width / 2, rel=0.06)
