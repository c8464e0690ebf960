import mir_eval
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sklearn_metrics

from chimpbench.metrics.calls import ScoredRecording, match_onsets
from chimpbench.metrics.decoder_tuning import evaluate_decoder, tune_decoder
from chimpbench.postprocessing.calls import CallDecoder
from chimpbench.study.labels import UNKNOWN, Intervals

CLASSES = ["a", "b"]
TOLERANCE_SECONDS = 0.05
ONSET_FRAMES = st.lists(st.integers(0, 30), max_size=15)


def simulate_recording(rng, noise_std, frame_count=600):
    """Return a recording with calls of both types, whose logits have independent noise in each frame."""
    targets = np.repeat(rng.integers(3, size=frame_count // 10), 10).astype(np.int16)
    ground_truth = CallDecoder().decode_calls(np.eye(3)[targets]).intervals
    scores = np.exp(2 * np.eye(3)[targets] + rng.normal(0, noise_std, (frame_count, 3)))
    return ScoredRecording("f", scores / scores.sum(axis=1, keepdims=True), targets, ground_truth, 0)


def compute_metrics(decoder, recording):
    return evaluate_decoder(decoder, [recording], CLASSES, TOLERANCE_SECONDS).compute()


@given(st.integers(0, 1000))
def test_frame_metrics_equal_scikit_learn_and_event_f1_equals_mir_eval(seed):
    recordings = [simulate_recording(np.random.default_rng([seed, index]), 1.0, 200) for index in range(2)]
    evaluator = evaluate_decoder(CallDecoder(), recordings, CLASSES, TOLERANCE_SECONDS)
    targets = np.concatenate([recording.targets for recording in recordings])
    scores = np.concatenate([recording.scores for recording in recordings])
    predicted = scores.argmax(axis=1)
    expected = {
        "accuracy": sklearn_metrics.accuracy_score(targets, predicted),
        "kappa": sklearn_metrics.cohen_kappa_score(targets, predicted),
        "f1/b": sklearn_metrics.f1_score(targets == 2, predicted == 2),
        "ap/a": sklearn_metrics.average_precision_score(targets == 1, scores[:, 1]),
    }
    all_background = np.zeros_like(targets)
    for average in ("weighted", "macro"):
        expected[f"f1_{average}"] = sklearn_metrics.f1_score(targets, predicted, average=average)
        expected[f"f1_{average}_chance"] = sklearn_metrics.f1_score(targets, all_background, average=average)
    match_count = 0
    event_count = 0
    for recording in recordings:
        calls = CallDecoder().decode_calls(recording.scores).intervals
        for label in range(len(CLASSES)):
            true_onsets = recording.ground_truth.start[recording.ground_truth.label == label]
            predicted_onsets = calls.start[calls.label == label]
            match_count += len(mir_eval.util.match_events(true_onsets, predicted_onsets, TOLERANCE_SECONDS))
            event_count += len(true_onsets) + len(predicted_onsets)
    expected["event_f1"] = 2 * match_count / event_count
    metrics = evaluator.compute()
    assert {key: metrics[key] for key in expected} == pytest.approx(expected)
    np.testing.assert_array_equal(
        evaluator.compute_confusion(), sklearn_metrics.confusion_matrix(targets, predicted)
    )


@given(ONSET_FRAMES, ONSET_FRAMES)
def test_dense_onsets_get_as_many_matches_as_in_mir_eval(true_frames, predicted_frames):
    true_onsets = np.sort(true_frames) * 0.02
    predicted_onsets = np.sort(predicted_frames) * 0.02
    expected = len(mir_eval.util.match_events(true_onsets, predicted_onsets, TOLERANCE_SECONDS))
    assert match_onsets(true_onsets, predicted_onsets, TOLERANCE_SECONDS).sum() == expected


def test_calls_in_unreviewed_audio_are_ignored_and_absent_types_are_undefined():
    predicted = np.zeros(200, int)
    predicted[[*range(10, 20), *range(50, 60), *range(150, 160)]] = 1
    targets = np.zeros(200, np.int16)
    targets[10:20] = 1
    targets[100:] = UNKNOWN
    ground_truth = Intervals(np.array([0.2]), np.array([0.4]), np.array([0]))
    metrics = compute_metrics(
        CallDecoder(), ScoredRecording("f", np.eye(3)[predicted], targets, ground_truth, 0)
    )
    assert (metrics["event_precision"], metrics["event_recall"], metrics["points"]) == (0.5, 1, 100)
    assert metrics["false_alarms_per_hour"] == pytest.approx(1800)
    assert [metrics[f"{name}/b"] for name in ("f1", "ap", "event_f1")] == [None] * 3


def test_tuning_improves_noisy_scores_and_keeps_fixed_parameters():
    rng = np.random.default_rng(0)
    decoder = tune_decoder({"merge_gap": 0.0}, [simulate_recording(rng, 1.0)], CLASSES, TOLERANCE_SECONDS)
    recording = simulate_recording(rng, 1.0)
    default_f1 = compute_metrics(CallDecoder(), recording)["event_f1"]
    assert compute_metrics(decoder, recording)["event_f1"] > default_f1 + 0.3
    assert decoder.merge_gap == 0


def test_tuning_keeps_the_default_decoder_for_clean_scores():
    recording = simulate_recording(np.random.default_rng(0), 0.1)
    assert tune_decoder({}, [recording], CLASSES, TOLERANCE_SECONDS) == CallDecoder()
