import pytest

import chimpbench
from chimpbench.config.composition import compose_config
from tests.helpers.audio import FAST_OVERRIDES


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "-m", "data.root=x", "+model.los=bce,focal"], "no setting model.los,"),
        (["train", "data.root=x", "+model.audio.augment.mixup=0.2"], "no setting model.audio.augment.mixup"),
        (["train", "data.root=x", "++data.batchsize=4"], "Did you mean data.batch_size?"),
        (["train", "data.root=x", "+epochs=3"], "no setting epochs"),
        (["train", "data.root=x", "model=calls", "+model.window=2"], "no setting model.window"),
        (["train", "data.root=x", "model=ssd", "+model.neck.depth=2"], "no setting model.neck.depth"),
        (["train", "-m", "data.root=x", "+model.loss=bce,focal"], "model/loss"),
        (["train", "data.root=x", "model=yolo", "+model.loss._target_=lab.Loss"], "no setting model.loss"),
        (["train", "-m", "data.root=x", "+hydra.sweeper.direction=minimize"], "hydra.sweeper.direction"),
        (["train", "-m", "data.root=x", "hydra.sweeper._target_=lab.Sweeper"], "not supported"),
        (["predict", "checkpoint=x", "input=x", "+treshold=0.5"], "Did you mean threshold?"),
        (["evaluate", "data.root=x", "+post.iou=0.5"], "no setting post.iou"),
        (["track", "input=x", "+tracker.radius=5"], "tracker.radius"),
        (["import", "annotations=x", "+labels=a"], "no setting labels"),
    ],
)
def test_unknown_key_is_rejected(cli, arguments, message):
    status, output = cli(*arguments)
    assert status == 2
    assert message in output


@pytest.mark.parametrize(
    ("path", "text", "message"),
    [
        ("experiment/lab.yaml", "# @package _global_\nmodel: {dropout: 0.5}", "no setting model.dropout"),
        ("experiment/lab.yaml", "seed: 3", "no setting experiment.seed"),
        ("model/lab.yaml", "defaults: [audio, _self_]\naudio: {n_mels: 32}", "no setting model.audio.n_mels"),
        ("hydra/sweeper/lab.yaml", "_target_: lab.BayesianSweeper\nn_trials: 5", "not supported"),
    ],
)
def test_unknown_key_in_user_yaml_is_rejected(cli, tmp_path, path, text, message):
    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).write_text(text)
    group = path.rpartition("/")[0]
    status, output = cli("train", "-m", "data.root=x", f"{group}=lab", "--config-dir", tmp_path)
    assert status == 2
    assert message in output


def test_added_key_is_accepted_if_interpolated():
    config = compose_config("train", ["data.root=x", "+rate=0.5", "model.optimizer.lr=${rate}"]).values
    assert config["model"]["optimizer"]["lr"] == 0.5


@pytest.mark.parametrize(
    "arguments", [["model.optimizer.momentum=0.5"], ["-m", "model.optimizer.momentum=0,0.5"]]
)
def test_override_without_effect_is_rejected(cli, audio_study, tmp_path, arguments):
    status, output = cli(
        "train", *arguments, *FAST_OVERRIDES, f"data.root={audio_study}", f"out={tmp_path / 'run'}"
    )
    assert status == 2
    assert "model.optimizer.momentum has no effect" in output
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
@pytest.mark.usefixtures("no_report_figures")
def test_sweep_trains_equivalent_runs_once(audio_study, tmp_path):
    grid = ["model.optimizer.name=adamw,sgd", "model.optimizer.momentum=0.5,0.9"]
    sweep = chimpbench.sweep(*FAST_OVERRIDES, *grid, {"data.root": audio_study}, out=tmp_path)
    assert sweep.results["model.optimizer.name"].tolist() == ["adamw", "sgd", "sgd"]
