"""Which weights `best.ckpt` holds, and what happens when a checkpoint is damaged or cannot be written."""

import errno
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

import chimpbench
from chimpbench.checkpoints.io import read_checkpoint
from chimpbench.errors import InputError
from chimpbench.models import BaseModule, BehaviourModule
from tests.helpers.audio import FAST_OVERRIDES


def write_zeros(path, fraction=0.5, byte_count=2**16):
    """Overwrite `byte_count` bytes with zeros, starting at `fraction` of the file's length."""
    contents = bytearray(path.read_bytes())
    start = int(fraction * len(contents))
    stop = min(len(contents), start + byte_count)
    contents[start:stop] = bytes(stop - start)
    path.write_bytes(contents)


def patch_scores(monkeypatch, get_score, metric_name="val/score"):
    """Log `get_score(global_step)` as `metric_name`. Return the weights of each validation, by step."""
    validated_weights = {}

    def log_metric(model, name, value, **options):
        if name == metric_name:
            value = get_score(model.global_step)
            validated_weights[model.global_step] = {
                key: tensor.cpu().clone() for key, tensor in model.state_dict().items()
            }
        BaseModule.log(model, name, value, **options)

    monkeypatch.setattr(BehaviourModule, "log", log_metric)
    return validated_weights


@pytest.fixture
def command(audio_study, tmp_path):
    return ["train", *FAST_OVERRIDES, "trainer=cpu", f"data.root={audio_study}", f"out={tmp_path}"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "expected_step", "expected_epochs"),
    [
        ("+trainer.check_val_every_n_epoch=2 trainer.max_epochs=3 model.optimizer.schedule=plateau", 4, [2]),
        ("+trainer.check_val_every_n_epoch=2 trainer.max_epochs=3", 4, [2]),
        ("+trainer.val_check_interval=2 data.steps_per_epoch=3", 2, [1]),
    ],
)
def test_best_checkpoint_holds_validated_weights(
    cli, command, tmp_path, monkeypatch, overrides, expected_step, expected_epochs
):
    validated_weights = patch_scores(monkeypatch, lambda step: 0.5)
    status, output = cli(*command, *overrides.split())
    assert status == 0, output
    best = read_checkpoint(tmp_path / "best.ckpt")
    assert best["global_step"] == expected_step
    torch.testing.assert_close(best["state_dict"], validated_weights[expected_step], atol=0, rtol=0)
    history = pd.read_csv(tmp_path / "history.csv")
    assert history.dropna(subset="val/score")["epoch"].tolist() == expected_epochs


def test_lower_is_better_monitor_selects_minimum(cli, command, tmp_path, monkeypatch):
    patch_scores(monkeypatch, {2: 0.9, 4: 0.3, 6: 0.5}.get, "val/loss")
    status, output = cli(*command, "monitor=val/loss", "trainer.max_epochs=3")
    assert status == 0, output
    assert read_checkpoint(tmp_path / "best.ckpt")["global_step"] == 4


def test_validation_period_above_max_epochs_is_rejected_before_training(cli, command, tmp_path):
    status, output = cli(*command, "+trainer.check_val_every_n_epoch=2")
    assert status == 2
    assert "exceeds trainer.max_epochs=1" in output
    assert not list(tmp_path.glob("*.ckpt"))


@pytest.mark.parametrize("fraction", [0.0, 0.3, 0.6, 0.9, 0.999])
def test_zeros_anywhere_in_a_checkpoint_are_detected(audio_run, audio_study, tmp_path, fraction):
    path = Path(shutil.copy(audio_run.out / "best.ckpt", tmp_path))
    write_zeros(path, fraction)
    with pytest.raises(InputError, match=r"best\.ckpt .* is damaged"):
        chimpbench.predict(checkpoint=path, input=audio_study / "2013", out=tmp_path / "predictions")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "best_step", "expect_restart"),
    [("last.ckpt", 2, True), ("best.ckpt", 2, True), ("best.ckpt", 4, False)],
)
def test_rerun_recomputes_a_damaged_checkpoint(
    cli, command, tmp_path, monkeypatch, name, best_step, expect_restart
):
    patch_scores(monkeypatch, lambda step: float(step == best_step))
    assert cli(*command, "trainer.max_epochs=2")[0] == 0
    expected = read_checkpoint(tmp_path / name)
    write_zeros(tmp_path / name)
    if name == "last.ckpt":  # only an unfinished run needs it
        (tmp_path / "metrics.json").unlink()
    status, output = cli(*command, "trainer.max_epochs=2")
    assert status == 0, output
    assert f"{name} is damaged" in output
    assert ("epoch 1/2" in output) == expect_restart
    recovered = read_checkpoint(tmp_path / name)
    assert recovered.keys() == expected.keys()
    assert recovered["chimpbench"] == expected["chimpbench"]
    torch.testing.assert_close(recovered["state_dict"], expected["state_dict"], atol=0, rtol=0)


def test_full_disk_preserves_previous_checkpoint(cli, command, tmp_path, monkeypatch):
    write_bytes = Path.write_bytes

    def write_until_full(path, contents):
        if ".ckpt" in path.name and (tmp_path / "last.ckpt").exists():
            write_bytes(path, contents[:1000])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write_bytes(path, contents)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_until_full)
        status, output = cli(*command, "trainer.max_epochs=2")
    assert status == 1
    assert f".ckpt: {os.strerror(errno.ENOSPC)}" in output
    assert not list(tmp_path.glob(".*.partial"))
    assert [read_checkpoint(path)["epoch"] for path in tmp_path.glob("*.ckpt")] == [0, 0]
    status, output = cli(*command, "trainer.max_epochs=2")
    assert status == 0
    assert "Continuing from" in output
