"""A new task takes one module and its configs. `tests/helpers/duration_task.py` is that module."""

import pandas as pd
import pytest

import chimpbench
from tests.helpers.duration_task import TABLE_NAME

MODULE = "tests.helpers.duration_task"
TRUST_OVERRIDE = f"trusted_modules=[{MODULE}]"
CONFIG_FILES = {
    "task/duration.yaml": f"_target_: {MODULE}.DurationTask",
    "model/duration.yaml": f"""\
# @package _global_
defaults:
  - /task@task: duration
  - _self_
evaluator: {{_target_: {MODULE}.DurationEvaluator, _partial_: true}}
data:
  module:
    _target_: {MODULE}.DurationDataModule
    batch_size: ${{data.batch_size}}
    steps_per_epoch: ${{data.steps_per_epoch}}
model:
  name: duration
  network:
    _target_: {MODULE}.DurationNetwork
    band_count: 8
  module:
    _target_: {MODULE}.DurationModule
    optimizer: {{_target_: torch.optim.Adam, _partial_: true, lr: 0.05}}
    evaluator: ${{evaluator}}
    monitor: ${{monitor}}
""",
}


@pytest.fixture(scope="module")
def config_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("conf")
    for name, text in CONFIG_FILES.items():
        (directory / name).parent.mkdir()
        (directory / name).write_text(text)
    return directory


@pytest.fixture(scope="module")
def duration_run(config_directory, audio_study, tmp_path_factory):
    return chimpbench.train(
        *("model=duration", "monitor=val/mae", "trainer.max_epochs=2", "trainer.precision=fp32"),
        {"data.root": audio_study, "data.batch_size": 3, "data.steps_per_epoch": 20},
        out=tmp_path_factory.mktemp("run"),
        config_dir=config_directory,
    )


def test_run_learns_and_is_reported(duration_run, cli):
    history = pd.read_csv(duration_run.out / "history.csv")
    assert duration_run.metrics["val/mae"] == pytest.approx(history["val/mae"].min(), abs=1e-5)
    assert duration_run.metrics["test/mae"] < 0.3
    status, output = cli("report", f"input={duration_run.out}")
    assert status == 0, output
    assert "agreement" in output


def test_evaluate_reproduces_metrics_from_checkpoint(duration_run, audio_study, tmp_path):
    overrides = {"data.root": audio_study, "checkpoint": duration_run.out, "level": "total"}
    metrics = chimpbench.evaluate(TRUST_OVERRIDE, overrides, out=tmp_path).metrics
    assert metrics["test/recordings"] == 3
    assert metrics["test/mae"] == pytest.approx(duration_run.metrics["test/mae"])


def test_predict_writes_the_tasks_table_for_evaluate(duration_run, config_directory, audio_study, tmp_path):
    overrides = {"checkpoint": duration_run.out, "input": audio_study / "2013", "level": "total"}
    prediction = chimpbench.predict(TRUST_OVERRIDE, overrides, out=tmp_path / "prediction")
    table = pd.read_csv(prediction.out / TABLE_NAME)
    assert table["label"].tolist() == ["hoot", "knock"] * 3
    assert table["seconds"].tolist() == pytest.approx([1.5] * 6, abs=0.6)

    overrides = {"data.root": audio_study, "predictions": prediction.out, "out": tmp_path / "evaluation"}
    metrics = chimpbench.evaluate("task=duration", overrides, config_dir=config_directory).metrics
    assert metrics["test/mae"] == pytest.approx(duration_run.metrics["test/mae"])
