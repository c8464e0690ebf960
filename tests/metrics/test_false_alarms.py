"""Precision, recall and false alarms at the threshold, for behaviours, calls and boxes."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import chimpbench
from chimpbench.metrics.behaviour import BehaviourEvaluator
from chimpbench.metrics.calls import ScoredRecording
from chimpbench.metrics.decoder_tuning import evaluate_decoder
from chimpbench.postprocessing.calls import CallDecoder
from chimpbench.postprocessing.events import EventDecoder
from chimpbench.study.labels import Labels
from chimpbench.study.scores import Scores
from chimpbench.study.tables import Study
from tests.helpers.audio import write_tables

CLASSES = ["a", "b"]
STRIDE_SECONDS = 0.5
DURATION_SECONDS = 30


def evaluate_tables(tmp_path, annotations, predictions, **overrides):
    write_tables(tmp_path / "annotations", **annotations)
    write_tables(tmp_path / "predictions", recordings=annotations["recordings"], **predictions)
    studies = {"data.root": tmp_path / "annotations", "predictions": tmp_path / "predictions"}
    return chimpbench.evaluate(studies, out=tmp_path / "out", **overrides).metrics


@pytest.mark.parametrize(("merge_gap", "min_length"), [(0, 0), (1, 0), (0.5, 1.5)])
@pytest.mark.parametrize("seed", range(4))
def test_false_alarms_are_the_decoded_events_that_overlap_no_annotation(seed, merge_gap, min_length):
    rng = np.random.default_rng(seed)
    files = ["0.wav", "1.wav", "2.wav"]
    starts = rng.uniform(0, DURATION_SECONDS - 3, 12)
    events = pd.DataFrame({"file": files * 4, "start": starts, "label": CLASSES * 6})
    events["end"] = starts + rng.choice([0, 0.1, 2.3], len(starts))
    labels = Labels(Study(Path(), pd.DataFrame({"file": files}), events), CLASSES)
    evaluator = BehaviourEvaluator(labels, None, 0.5)
    evaluator.thresholds = {"a": 0.6, "b": 0.8}
    evaluator.false_alarm_counter.merge_gap_seconds = merge_gap
    evaluator.false_alarm_counter.min_length_seconds = min_length
    decoder = EventDecoder(evaluator.thresholds, merge_gap, min_length)
    points = np.arange(round(DURATION_SECONDS / STRIDE_SECONDS) + 1)
    expected_counts = dict.fromkeys(CLASSES, 0)
    for file in files:
        scores = Scores(STRIDE_SECONDS, CLASSES, {"": (points, rng.random((len(points), 2), np.float32))})
        evaluator.update(file, scores)
        for event in decoder.decode_events(scores, DURATION_SECONDS + STRIDE_SECONDS / 2).itertuples():
            annotated = events[events["file"].eq(file) & events["label"].eq(event.label)]
            overlap_mask = (annotated["start"] <= event.end) & (event.start <= annotated["end"])
            expected_counts[event.label] += not overlap_mask.any()
    metrics = evaluator.compute()
    hours = len(files) * DURATION_SECONDS / 3600
    for label, count in expected_counts.items():
        assert metrics[f"false_alarms_per_hour/{label}"] == pytest.approx(count / hours)
    assert metrics["false_alarms_per_hour"] == pytest.approx(sum(expected_counts.values()) / hours)
    assert metrics["threshold/b"] == 0.8


def test_false_alarms_are_per_hour_reviewed_for_their_class(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("chimpbench.report.page.PLOT_FUNCTIONS", {})
    annotations = {
        "recordings": "file,duration\n0.wav,3600\n",
        "events": "file,start,end,label\n0.wav,10,20,a\n0.wav,100,110,b\n",
        "reviewed": "file,start,end,label\n0.wav,0,1800,a\n0.wav,0,900,b\n",
    }
    rows = [
        "15,60,a,0.9",
        "100,110,a,0.9",
        "200,300,a,0.9",
        "400,410,a,0.2",
        "2000,2010,a,0.9",
        "500,501,b,0.9",
    ]
    events = "file,start,end,label,score\n" + "".join(f"0.wav,{row}\n" for row in rows)
    metrics = evaluate_tables(tmp_path, annotations, {"events": events}, threshold=0.5)
    assert [metrics[f"test/false_alarms_per_hour{suffix}"] for suffix in ("/a", "/b", "")] == [4, 4, 8]
    assert "b 0.500 0.000 0.000 4.0" in " ".join(capsys.readouterr().out.split())

    chimpbench.make_report(input=tmp_path / "out")
    row = pd.read_csv(tmp_path / "out/report/thresholds.csv").set_index("class").loc["a"]
    expected = [0.5, metrics["test/precision/a"], metrics["test/recall/a"], 4]
    assert row[["threshold", "precision", "recall", "false alarms per hour"]].tolist() == pytest.approx(
        expected
    )
    page = (tmp_path / "out/report.html").read_text()
    for term in ("AP", "Collar", "95% interval", "False alarms per hour"):
        assert page.count(f"<dt>{term}</dt>") == 1
    assert "The 0.5 s just before and after" in page


def test_call_of_the_wrong_type_is_a_false_alarm_only_for_its_type():
    targets = np.repeat([0, 1, 0, 2, 0, 0, 0, 0, 0, 0], 10).astype(np.int16)
    predicted = np.repeat([0, 1, 0, 1, 0, 1, 0, 0, 0, 0], 10)
    predicted[10:15] = 0  # its onset no longer matches
    ground_truth = CallDecoder().decode_calls(np.eye(3)[targets]).intervals
    recording = ScoredRecording("0.wav", np.eye(3)[predicted], targets, ground_truth, 0)
    metrics = evaluate_decoder(CallDecoder(threshold=0.8), [recording], CLASSES, 0.05).compute()
    expected = {
        "false_alarms_per_hour": 1800,
        "false_alarms_per_hour/a": 3600,
        "false_alarms_per_hour/b": 0,
        "precision/a": 5 / 25,
        "recall/a": 0.5,
        "recall": 0.25,
        "event_precision/a": 0,
        "threshold/b": 0.8,
    }
    assert {key: metrics[key] for key in expected} == pytest.approx(expected)
    assert metrics["precision/b"] is None


@pytest.mark.parametrize(("threshold", "expected"), [(None, [0.25, 0.5, 1, 1]), (0.5, [0.5, 0.5, 0.5, 0.5])])
def test_boxes_have_precision_recall_and_false_alarms_per_image(tmp_path, threshold, expected):
    annotations = {
        "recordings": "file\n0.jpg\n1.jpg\n",
        "boxes": "file,label,x1,y1,x2,y2\n0.jpg,ape,0,0,10,10\n1.jpg,ape,0,0,10,10\n",
    }
    rows = [
        "0.jpg,ape,0,0,10,10,0.9",
        "0.jpg,ape,20,20,30,30,0.8",
        "1.jpg,ape,0,0,10,10,0.3",
        "1.jpg,ape,40,40,50,50,0.25",
    ]
    boxes = "file,label,x1,y1,x2,y2,score\n" + "\n".join(rows)
    metrics = evaluate_tables(tmp_path, annotations, {"boxes": boxes}, threshold=threshold)
    names = ("threshold", "box_precision", "box_recall", "false_alarms_per_image")
    assert [metrics[f"test/{name}/ape"] for name in names] == expected
