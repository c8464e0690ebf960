from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sklearn_metrics

from chimpbench.metrics.behaviour import BehaviourEvaluator
from chimpbench.metrics.precision_recall import (
    PrecisionRecallCurve,
    compute_decision_metrics,
    find_balanced_threshold,
)
from chimpbench.study.labels import Labels
from chimpbench.study.scores import Scores
from chimpbench.study.tables import Study

# Lists of (target, score) with ties and at least one positive.
SCORED_POINTS = st.lists(st.tuples(st.booleans(), st.integers(1, 9)), min_size=1).filter(
    lambda points: any(target for target, _ in points)
)


def compute_metrics(event_rows, scores_by_file, classes=("x",), collar_seconds=0.5):
    """Evaluate `scores_by_file`, which are 0.5 s apart and are the same for every class."""
    events = pd.DataFrame(event_rows, columns=["file", "start", "end", "label"])
    study = Study(Path(), pd.DataFrame({"file": list(scores_by_file)}), events)
    evaluator = BehaviourEvaluator(Labels(study, classes), None, collar_seconds)
    for file, scores in scores_by_file.items():
        values = np.repeat(np.array(scores, np.float32)[:, None], len(classes), axis=1)
        evaluator.update(file, Scores(0.5, list(classes), {"": (np.arange(len(scores)), values)}))
    evaluator.thresholds = evaluator.select_thresholds()
    return evaluator.compute()


@given(SCORED_POINTS)
def test_ap_curve_and_f1_equal_scikit_learn(points):
    targets = np.array([target for target, _ in points])
    scores = np.array([score / 10 for _, score in points])
    curve = PrecisionRecallCurve.from_scores(targets, scores)
    precision, recall, thresholds = sklearn_metrics.precision_recall_curve(targets, scores)
    assert curve.average_precision == pytest.approx(sklearn_metrics.average_precision_score(targets, scores))
    np.testing.assert_allclose([curve.precision, curve.recall], [precision[-2::-1], recall[-2::-1]])
    best_f1 = max(sklearn_metrics.f1_score(targets, scores >= threshold) for threshold in thresholds)
    assert compute_decision_metrics(targets, scores >= curve.best_threshold)["f1"] == pytest.approx(best_f1)


def test_collar_example_has_expected_metrics():
    metrics = compute_metrics([("a", 1.5, 2.5, "x")], {"a": [0.1, 0.2, 0.9, 0.8, 0.7, 0.6, 0.3, 0.65, 0.1]})
    assert metrics["ap_no_collar"] == pytest.approx(0.589, abs=5e-4)
    assert metrics["ap"] == pytest.approx(0.917, abs=5e-4)
    assert metrics["ap_chance"] == 3 / 7
    assert metrics["ap_no_collar_chance"] == 3 / 9
    assert metrics["threshold/x"] == pytest.approx((0.675 + 0.5) / 2)  # with one event, halfway to 0.5
    assert metrics["f1"] == pytest.approx(6 / 7)  # 0.65 is a false positive, and 0.9 is in the collar


@given(st.lists(st.booleans(), min_size=1).filter(any), st.integers(0, 99))
def test_balanced_threshold_predicts_as_many_points_as_are_positive(targets, seed):
    scores = np.random.default_rng(seed).uniform(0.01, 1, len(targets))
    assert (scores >= find_balanced_threshold(np.array(targets), scores)).sum() == sum(targets)


def test_balanced_threshold_of_uninformative_scores_does_not_predict_every_point():
    targets = np.arange(100) % 4 == 3
    scores = np.linspace(1, 0.01, 100)
    assert (scores >= PrecisionRecallCurve.from_scores(targets, scores).best_threshold).mean() == 1
    assert (scores >= find_balanced_threshold(targets, scores)).mean() == 0.25


def test_ap_is_computed_over_all_recordings_together():
    one_recording = compute_metrics([("a", 0, 0, "x"), ("a", 1, 1, "x")], {"a": [-1, 0, 1]}, collar_seconds=0)
    three_recordings = compute_metrics(
        [("a", 0, 0, "x"), ("c", 0, 0, "x")], {"a": [-1], "b": [0], "c": [1]}, collar_seconds=0
    )
    assert one_recording["ap"] == three_recordings["ap"] == pytest.approx(5 / 6)


def test_absent_class_is_undefined_and_excluded_from_the_mean():
    metrics = compute_metrics([("a", 0, 0, "x")], {"a": [0.9, 0.1, 0.1]}, classes=("x", "absent"))
    assert metrics["ap/absent"] is None
    assert metrics["f1/absent"] is None
    assert metrics["ap"] == metrics["f1"] == 1


def test_unscored_points_are_counted_and_excluded():
    metrics = compute_metrics([("a", 0, 0.5, "x")], {"a": [0.9, np.nan, 0.1, 0.1]})
    assert (metrics["ap"], metrics["points"], metrics["unscored_points"]) == (1.0, 3, 1)
