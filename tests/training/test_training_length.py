"""The adaptive schedule, the moving average of the weights and the time estimate, through `train`."""

import pandas as pd
import pytest
import pytorch_lightning as pl
import torch

import chimpbench
from chimpbench.checkpoints.io import read_checkpoint
from tests.helpers.audio import FAST_OVERRIDES

HEAD_BIAS = "net.head.3.bias"


class BiasRecorder(pl.Callback):
    """Records the head's bias after each step, and can interrupt the run before one."""

    biases = None
    interrupted_step = None

    def on_train_batch_start(self, trainer, *arguments):
        if trainer.global_step == self.interrupted_step:
            raise KeyboardInterrupt

    def on_train_batch_end(self, trainer, module, *arguments):
        self.biases.append(module.state_dict()[HEAD_BIAS].cpu().clone())


@pytest.fixture
def train(audio_study, monkeypatch):
    monkeypatch.setattr(BiasRecorder, "biases", [])
    recorder = f"+callbacks.recorder._target_={__name__}.BiasRecorder"
    return lambda *overrides, out: chimpbench.train(
        *FAST_OVERRIDES, recorder, {"data.root": audio_study}, *overrides, out=out
    )


@pytest.mark.slow
def test_resumed_run_ends_annealed_with_average_of_all_steps(train, tmp_path, monkeypatch):
    monkeypatch.setattr("chimpbench.models.lr_schedulers.MIN_TIMEOUT_STEPS", 1)
    monkeypatch.setattr("chimpbench.training.weight_averaging.HORIZON_FRACTION", 1.0)
    # Only the first validation can count as an improvement.
    overrides = [
        "trainer.max_epochs=10",
        "+model.lr_scheduler.min_score_gain=1",
        "+model.lr_scheduler.min_loss_gain=1",
    ]
    monkeypatch.setattr(BiasRecorder, "interrupted_step", 4)
    with pytest.raises(KeyboardInterrupt):
        train(*overrides, out=tmp_path / "resumed")
    monkeypatch.setattr(BiasRecorder, "interrupted_step", None)
    train(*overrides, out=tmp_path / "resumed")
    resumed_biases = torch.stack(BiasRecorder.biases)
    assert pd.read_csv(tmp_path / "resumed/history.csv")["epoch"].tolist() == [1, 2, 3, 4]
    last = read_checkpoint(tmp_path / "resumed/last.ckpt")
    assert last["optimizer_states"][0]["param_groups"][0]["lr"] == pytest.approx(1e-5)
    torch.testing.assert_close(last["state_dict"][HEAD_BIAS], resumed_biases.mean(dim=0))

    BiasRecorder.biases.clear()
    train(*overrides, "weight_averaging=false", out=tmp_path / "unaveraged")
    torch.testing.assert_close(torch.stack(BiasRecorder.biases), resumed_biases)


def test_long_run_prints_expected_time(train, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("chimpbench.training.time_estimate.MIN_REPORTED_SECONDS", 0)
    train("data.steps_per_epoch=4", out=tmp_path)
    assert capsys.readouterr().err.count("Expected time: ") == 1
