"""Hydra's flags, replayed configs, and the identity of runs with other components."""

import json

import pytest
import torch
import yaml

import chimpbench
from chimpbench.config.composition import compose_config
from chimpbench.config.keys import set_value
from chimpbench.runs.identity import compute_run_identity
from tests.helpers.audio import FAST_OVERRIDES


def compute_identity(*overrides):
    return compute_run_identity(compose_config("train", ["data.root=x", *overrides]), ())


def nest_keys(values):
    config = {}
    for key, value in values.items():
        set_value(config, key, value)
    return config


def test_cfg_prints_resolved_package(cli):
    arguments = ["train", "model.window=2", "--cfg", "job", "--package", "model.network"]
    assert yaml.safe_load(cli(*arguments)[1])["window_seconds"] == "${model.window}"
    assert yaml.safe_load(cli(*arguments, "--resolve")[1])["window_seconds"] == 2
    assert yaml.safe_load(cli("predict", "--cfg", "job", "--resolve")[1])["input"] == "???"


def test_cfg_hydra_prints_launcher(cli):
    config = yaml.safe_load(cli("train", "hydra/launcher=joblib", "--cfg", "hydra")[1])
    assert list(config) == ["hydra"]
    assert config["hydra"]["launcher"]["n_jobs"] == 2


def test_info_prints_defaults_tree(cli):
    status, output = cli("train", "model/loss=focal", "--info", "defaults-tree")
    assert status == 0
    assert "focal" in output


def test_identity_holds_only_changed_wiring():
    default = compute_identity()
    assert compute_identity("model/loss=bce") == default
    assert not [key for key in default if key.startswith("model.") and "_target_" in key]
    focal_wiring = {"model.loss._target_": "chimpbench.losses.FocalLoss", "model.loss.gamma": 2.0}
    assert compute_identity("model/loss=focal") == default | focal_wiring
    for removal in ("~model.transforms.waveform.gain", "model.transforms.waveform.gain=null"):
        assert compute_identity(removal) == default | {"model.transforms.waveform.gain._target_": "none"}


def test_config_without_wiring_gets_shipped_components(tmp_path, cli):
    config = compose_config("train", ["data.root=x", "model=calls", "model/sequence=transformer"])
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(nest_keys(config.list_hyperparameters())))
    _, output = cli("train", "--config-path", tmp_path, "--config-name", "config", "--cfg", "job")
    model = yaml.safe_load(output)["model"]
    for node in ("network", "module", "sequence", "optimizer", "loss"):
        assert model[node] == config.templates["model"][node]


@pytest.mark.slow
def test_replayed_config_continues_run_and_takes_overrides(audio_study, tmp_path, cli):
    overrides = ["model/loss=focal", "model/transforms/batch=mixup", "logger=tensorboard"]
    run = chimpbench.train(*FAST_OVERRIDES, *overrides, {"data.root": audio_study}, out=tmp_path / "run")
    assert list(run.out.glob("logs/tensorboard/events.*"))
    replay = ["train", "--config-path", run.out, "--config-name", "config"]
    assert "already finished" in cli(*replay)[1]

    assert cli(*replay, "model.audio.mels=32", f"out={tmp_path / 'replay'}")[0] == 0
    identity = json.loads((tmp_path / "replay/run.json").read_text())["identity"]
    assert identity == json.loads((run.out / "run.json").read_text())["identity"] | {"model.audio.mels": 32}
    record = torch.load(tmp_path / "replay/best.ckpt", weights_only=True)["chimpbench"]
    assert record["network"]["encoders"]["audio"]["front_end"]["n_mels"] == 32


def test_any_torch_optimizer_and_scheduler_can_be_targets(audio_study, tmp_path):
    run = chimpbench.train(
        *FAST_OVERRIDES,
        "model.optimizer._target_=torch.optim.RMSprop",
        "+model.optimizer.alpha=0.5",
        "model.lr_scheduler._target_=torch.optim.lr_scheduler.StepLR",
        "+model.lr_scheduler.step_size=1",
        {"data.root": audio_study},
        out=tmp_path,
    )
    (group,) = torch.load(run.out / "last.ckpt", weights_only=True)["optimizer_states"][0]["param_groups"]
    assert group["alpha"] == 0.5
    assert group["lr"] == pytest.approx(1e-5)


def test_override_of_replaced_component_is_rejected(audio_study, tmp_path, cli):
    scheduler = [
        "model.lr_scheduler._target_=torch.optim.lr_scheduler.ConstantLR",
        "model.optimizer.warmup=0,0.1",
    ]
    status, output = cli(
        "train", "-m", *FAST_OVERRIDES, *scheduler, f"data.root={audio_study}", f"out={tmp_path}"
    )
    assert status == 2
    assert "model.optimizer.warmup has no effect" in output
