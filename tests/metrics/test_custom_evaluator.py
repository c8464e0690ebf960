"""Adding a metric with one subclass and one YAML file."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import chimpbench
from chimpbench.errors import InputError
from tests.helpers.audio import FAST_OVERRIDES, write_tables

PLUGIN = """
import numpy as np

from chimpbench.metrics import BehaviourEvaluator, MetricInfo, MetricStatistics, add_macro_average


class BrierEvaluator(BehaviourEvaluator):
    metric_info = {"brier": MetricInfo("Brier score", higher_is_better=False)}

    def compute(self):
        by_class = {
            label: np.mean((points.scores - points.targets) ** 2)
            for label, points in self.get_class_predictions().items()
        }
        return super().compute() | add_macro_average("brier", by_class)


class MissRateEvaluator(BehaviourEvaluator):
    metric_info = {"miss_rate": MetricInfo("miss rate", higher_is_better=False)}

    def count_misses(self):
        misses = []
        positives = []
        for label, points in self.get_class_predictions().items():
            is_miss = points.targets & (points.scores < self.get_threshold(label))
            subjects = points.subject_indices
            misses.append(np.bincount(subjects[is_miss], minlength=len(self.subjects)))
            positives.append(np.bincount(subjects[points.targets], minlength=len(self.subjects)))
        return MetricStatistics.from_proportions(np.transpose(misses), np.transpose(positives))

    def compute(self):
        *by_class, _ = self.count_misses().compute_values()
        return super().compute() | add_macro_average("miss_rate", dict(zip(self.labels.classes, by_class)))

    def compute_statistics(self):
        statistics = super().compute_statistics()
        statistics.metric_statistics["miss_rate"] = self.count_misses()
        return statistics
"""
RECORDING_COUNT = 12


@pytest.fixture
def config_dir(tmp_path, monkeypatch):
    """A config directory with `evaluator=brier` and `evaluator=miss_rate`, whose classes can be imported."""
    (tmp_path / "lab_metrics.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    directory = tmp_path / "conf/evaluator"
    directory.mkdir(parents=True)
    for option, class_name in (("brier", "BrierEvaluator"), ("miss_rate", "MissRateEvaluator")):
        (directory / f"{option}.yaml").write_text(f"_target_: lab_metrics.{class_name}\n_partial_: true\n")
    return directory.parent


def evaluate_detections(tmp_path, config_dir, name, detected_count, *overrides):
    """Evaluate predictions that have the one event of each of the first `detected_count` recordings."""
    recordings = "file,duration\n" + "".join(f"{index}.wav,20\n" for index in range(RECORDING_COUNT))
    for study_name, event_count in (("annotations", RECORDING_COUNT), (name, detected_count)):
        rows = "".join(f"{index}.wav,2,4,hoot\n" for index in range(event_count))
        write_tables(tmp_path / study_name, recordings=recordings, events=f"file,start,end,label\n{rows}")
    studies = {"data.root": tmp_path / "annotations", "predictions": tmp_path / name}
    return chimpbench.evaluate(studies, *overrides, config_dir=config_dir, out=tmp_path / "runs" / name)


def read_table(directory, name):
    return pd.read_csv(directory / "report" / f"{name}.csv")


def test_added_metric_is_monitored_stored_printed_and_reported(audio_study, config_dir, tmp_path, capsys):
    overrides = {"data.root": audio_study, "trainer.max_epochs": 3, "monitor": "val/brier"}
    run = chimpbench.train(
        *FAST_OVERRIDES, overrides, evaluator="brier", config_dir=config_dir, out=tmp_path / "run"
    )
    metrics = json.loads((run.out / "metrics.json").read_text())
    history = pd.read_csv(run.out / "history.csv")
    assert history["val/brier"].nunique() == 3
    assert metrics["val/brier"] == pytest.approx(history["val/brier"].min(), abs=1e-4)
    assert f"brier/hoot {metrics['test/brier/hoot']:.3f}" in " ".join(capsys.readouterr().out.split())

    results = chimpbench.make_report(input=run.out)
    assert results["test/brier"].tolist() == [metrics["test/brier"]]
    assert read_table(run.out, "summary")["Brier score"].iloc[-1] == pytest.approx(metrics["test/brier"])

    chimpbench.make_report(input=run.out, metric="brier")
    classes = read_table(run.out, "classes").set_index("class")
    assert classes.loc["hoot", "audio"] == pytest.approx(metrics["test/brier/hoot"])
    assert classes["audio low"].isna().all()
    assert "Brier score has no interval" in capsys.readouterr().out
    with pytest.raises(InputError, match="by=year needs per-recording statistics"):
        chimpbench.make_report(input=run.out, metric="brier", by="year")


def test_added_statistics_give_intervals_and_a_verdict_in_the_right_direction(config_dir, tmp_path):
    for name, detected_count in (("good", 11), ("bad", 2)):
        run = evaluate_detections(tmp_path, config_dir, name, detected_count, "evaluator=miss_rate")
        # A verdict needs two seeds, so store the result again as a second one.
        second_seed = shutil.copytree(run.out, run.out.with_name(f"{name}-1"))
        record = json.loads((second_seed / "run.json").read_text())
        record["identity"]["seed"] = 1
        (second_seed / "run.json").write_text(json.dumps(record))
    assert run.metrics["test/miss_rate"] == pytest.approx(10 / 12)
    assert run.metrics["test/miss_rate_low"] < 10 / 12 < run.metrics["test/miss_rate_high"]

    chimpbench.make_report(input=tmp_path / "runs", metric="miss_rate")
    summary = read_table(tmp_path / "runs", "summary").dropna(subset="miss rate").sort_values("miss rate")
    np.testing.assert_allclose(summary["miss rate"], [1 / 12, 10 / 12])
    assert (summary["miss rate low"] < summary["miss rate"]).all()
    (verdict,) = read_table(tmp_path / "runs", "differences")["verdict"]
    assert verdict == f"{summary['setting'].iloc[0]} is better"


def test_report_names_the_variants_that_lack_the_metric(config_dir, tmp_path, capsys):
    evaluate_detections(tmp_path, config_dir, "plain", 6)
    run = evaluate_detections(tmp_path, config_dir, "custom", 6, "evaluator=brier")
    chimpbench.make_report(input=tmp_path / "runs", metric="brier")
    assert read_table(tmp_path / "runs", "summary")["Brier score"].dropna().tolist() == pytest.approx(
        [run.metrics["test/brier"]]
    )
    assert "does not compute brier: 'predictions=plain#" in capsys.readouterr().out
    with pytest.raises(InputError, match=r"metric=auc: these runs have ap, .*brier"):
        chimpbench.make_report(input=tmp_path / "runs", metric="auc")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("evaluator=calls", "CallEvaluator is not a subclass of BehaviourEvaluator"),
        ("level=clip", "level=clip: use one of auto, scene, track, frame, box"),
    ],
)
def test_unsuitable_evaluator_or_level_is_rejected(tmp_path, override, message):
    with pytest.raises(InputError, match=message):
        evaluate_detections(tmp_path, None, "predictions", 6, override)


def test_task_group_selects_how_predictions_are_evaluated(tmp_path):
    metrics = evaluate_detections(tmp_path, None, "predictions", 6, "task=calls").metrics
    assert metrics["test/event_recall"] == 0.5
