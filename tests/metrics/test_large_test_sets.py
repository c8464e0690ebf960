"""Test sets that exceed the limits on memory, which these tests lower."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

import chimpbench
from chimpbench.metrics import class_predictions, confidence_intervals, point_store, sufficient_statistics
from chimpbench.metrics.class_predictions import BatchedPredictions, ClassPredictions
from chimpbench.metrics.confidence_intervals import BootstrapSamples
from chimpbench.metrics.sufficient_statistics import MetricStatistics
from chimpbench.study import array_spool, predictions
from chimpbench.study.spooled_tracks import SpooledTracks
from experiments.scale.evaluate import write_box_studies, write_event_studies

SUBJECT_COUNT = 200


def simulate_predictions():
    rng = np.random.default_rng(0)
    subject_indices = np.arange(SUBJECT_COUNT).repeat(200)
    targets = rng.random(len(subject_indices)) < 0.1
    scores = targets * rng.uniform(1, 4, SUBJECT_COUNT)[subject_indices] + rng.normal(size=len(targets))
    return ClassPredictions(subject_indices, targets, scores)


@pytest.mark.parametrize("level", ["scene", "frame", "box"])
def test_results_are_the_same_from_a_temporary_file(tmp_path, monkeypatch, level):
    if level == "box":
        write_box_studies(tmp_path, 12)
    else:
        write_event_studies(tmp_path, 12, level, class_count=3, seconds=15)
    studies = {"data.root": tmp_path / "truth", "predictions": tmp_path / "predictions"}
    expected = chimpbench.evaluate(studies, out=tmp_path / "in-memory")
    monkeypatch.setattr(array_spool, "MAX_MEMORY_BYTES", 100)
    monkeypatch.setattr(point_store, "BATCH_POINT_COUNT", 5)
    monkeypatch.setattr(class_predictions, "MAX_RETAINED_POINT_COUNT", 5)
    monkeypatch.setattr(predictions, "BATCH_BOX_COUNT", 120)
    monkeypatch.setattr(confidence_intervals, "MAX_WEIGHTS_PER_BATCH", 5000)
    confidence_intervals.draw_resample_weights.cache_clear()
    actual = chimpbench.evaluate(studies, out=tmp_path / "on-disk")
    assert actual.metrics == pytest.approx(expected.metrics, abs=2e-6)
    with np.load(expected.out / f"tallies/{level}.npz") as arrays:
        np.testing.assert_equal(dict(np.load(actual.out / f"tallies/{level}.npz")), dict(arrays))


def test_ap_from_a_sample_of_the_positives_is_close(monkeypatch):
    monkeypatch.setattr(class_predictions, "MAX_POSITIVE_SAMPLE_SIZE", 1024)
    points = simulate_predictions()
    batches = [
        ClassPredictions(*arrays)
        for arrays in zip(*(np.split(array, 8) for array in vars(points).values()), strict=True)
    ]
    batched = BatchedPredictions(lambda: batches)
    assert 512 <= len(batched.positive_scores) <= 1025
    expected = average_precision_score(points.targets, points.scores)
    assert batched.compute_average_precision() == pytest.approx(expected, abs=1 / 512)


def test_merged_steps_keep_the_value_the_interval_and_the_value_of_a_group(tmp_path, monkeypatch):
    points = simulate_predictions()
    exact = MetricStatistics.from_scores(SUBJECT_COUNT, [points])
    monkeypatch.setattr(sufficient_statistics, "MAX_EXACT_ROW_COUNT", 100)
    merged = MetricStatistics.from_scores(SUBJECT_COUNT, [points])
    assert len(merged.rows) <= 12 * SUBJECT_COUNT < len(exact.rows)
    subjects = pd.DataFrame({"file": map(str, range(SUBJECT_COUNT))})
    sufficient_statistics.TestSetStatistics("", ["a"], subjects, {"ap": merged}).save(tmp_path / "scene")
    merged = sufficient_statistics.TestSetStatistics.load(tmp_path / "scene").metric_statistics["ap"]
    for clusters, tolerance in (
        (subjects["file"], 1e-9),
        (subjects["file"].where(subjects.index < 50), 0.01),
    ):
        expected, actual = (BootstrapSamples.from_statistics(item, clusters) for item in (exact, merged))
        assert actual.value == pytest.approx(expected.value, abs=tolerance)
        assert actual.samples.std(axis=0) == pytest.approx(expected.samples.std(axis=0), rel=0.15)


def test_spooled_tracks_are_unchanged(monkeypatch):
    monkeypatch.setattr(array_spool, "MAX_MEMORY_BYTES", 300)
    rng = np.random.default_rng(0)
    expected = {
        file: {"1": [rng.random((2, 5)), rng.random((1, 5))], "2": [rng.random((3, 5))]} for file in "abc"
    }
    np.testing.assert_equal(dict(SpooledTracks(expected.items())), expected)
