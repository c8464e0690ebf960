import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, balanced_accuracy_score

from chimpbench.metrics import RecordingEvaluator
from chimpbench.networks.recording_pooling import pool_scores, to_exclusive_logits
from chimpbench.study.labels import NEGATIVE, POSITIVE, UNKNOWN, Labels
from chimpbench.study.recording_labels import get_recording_targets
from chimpbench.study.tables import Study


def evaluate_scores(targets, scores):
    evaluator = RecordingEvaluator(list("abc"))
    for index, (row_targets, row_scores) in enumerate(zip(targets, scores, strict=True)):
        evaluator.update(str(index), row_targets.astype(np.int8), row_scores, 60.0)
    return evaluator


@given(st.integers(0, 2**16))
def test_exclusive_labels_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    labels = np.r_[0:3, rng.integers(3, size=12)]
    scores = rng.random((15, 3))
    evaluator = evaluate_scores(np.eye(3)[labels], scores)
    metrics = evaluator.compute()
    assert metrics["ap"] == pytest.approx(average_precision_score(np.eye(3)[labels], scores))
    assert metrics["balanced_accuracy"] == pytest.approx(
        balanced_accuracy_score(labels, scores.argmax(axis=1))
    )
    for name, statistics in evaluator.compute_statistics().metric_statistics.items():
        assert statistics.compute_values()[-1] == pytest.approx(metrics[name])


def test_unknown_targets_and_unscored_recordings_do_not_count():
    targets = np.array(
        [[POSITIVE, NEGATIVE, NEGATIVE], [UNKNOWN, NEGATIVE, POSITIVE], [POSITIVE] * 3, [NEGATIVE] * 3]
    )
    scores = np.array([[0.6, 0, 0], [0.9, 0.7, 0.9], [np.nan] * 3, [0.1, 0, 0]])
    metrics = evaluate_scores(targets, scores).compute()
    assert (metrics["ap/a"], metrics["ap/b"], metrics["unscored_recordings"]) == (1, None, 1)
    assert metrics["false_alarms_per_hour"] == pytest.approx(20)


@pytest.mark.parametrize(
    ("reviewed", "expected"),
    [
        ([(np.nan, np.nan, "")], [POSITIVE, NEGATIVE]),
        ([(0, 9.95, "")], [POSITIVE, NEGATIVE]),
        ([(0, 5, "")], [POSITIVE, UNKNOWN]),
        ([(5, 10, "")], [UNKNOWN, UNKNOWN]),
        ([(0, 5, ""), (5, 10, "b")], [POSITIVE, NEGATIVE]),
        ([(0, 10, "a")], [POSITIVE, UNKNOWN]),
    ],
)
def test_a_class_is_negative_only_if_the_whole_recording_was_reviewed(tmp_path, reviewed, expected):
    events = pd.DataFrame({"file": ["x.wav"], "start": 1, "end": 2, "label": "a"})
    table = pd.DataFrame(reviewed, columns=["start", "end", "label"]).assign(file="x.wav")
    labels = Labels(Study(tmp_path, events[["file"]], events, reviewed=table), ["a", "b"])
    assert get_recording_targets(labels, "x.wav", 10.0).tolist() == expected


def test_pooling_follows_its_formulas_and_skips_silent_and_absent_points():
    scores = np.array([0.1, 0.5, 0.9, 0.8])
    odds = scores / (1 - scores)
    pooled_odds = {"log_mean_exp": odds.mean(), "mean": np.exp(np.log(odds).mean()), "max": 9}
    expected = {name: value / (1 + value) for name, value in pooled_odds.items()}
    expected["linear_softmax"] = (scores**2).sum() / scores.sum()
    for method, value in expected.items():
        assert pool_scores(
            torch.tensor([*scores, 0, np.nan])[:, None], method
        ).sigmoid().item() == pytest.approx(value)
        assert pool_scores(torch.zeros(3, 1), method).sigmoid().item() == 0


def test_exclusive_logits_give_the_softmax():
    logits = 5 * torch.randn(4, 2, 6, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(to_exclusive_logits(logits).sigmoid(), logits.softmax(dim=-1))
