import json
import shutil

import pandas as pd
import pytest
import torch

import chimpbench
from chimpbench.checkpoints.io import read_checkpoint
from chimpbench.errors import InputError
from chimpbench.models import BehaviourModule
from chimpbench.study.tables import Study
from tests.helpers.audio import FAST_OVERRIDES, read_scores
from tests.helpers.processes import kill_process_when


def test_run_learns_and_writes_documented_files(audio_run):
    metrics = json.loads((audio_run.out / "metrics.json").read_text())
    assert metrics == audio_run.metrics
    assert metrics["test/ap"] > 0.9
    assert metrics["test/f1"] > 0.8
    assert metrics["test/ap"] == pytest.approx((metrics["test/ap/hoot"] + metrics["test/ap/knock"]) / 2)
    assert metrics["test/ap_chance"] == pytest.approx(0.13, abs=0.02)
    assert metrics["test/ap_no_collar"] <= metrics["test/ap"]
    split = pd.read_csv(audio_run.out / "split.csv")
    assert split.query("split == 'test'")["file"].tolist() == ["2013/0.wav", "2013/1.wav", "2013/2.wav"]
    file_names = {path.name for path in audio_run.out.iterdir()}
    assert {"best.ckpt", "last.ckpt", "config.yaml", "curves.csv"} <= file_names
    assert pd.read_csv(audio_run.out / "logs/version_0/metrics.csv")["val/ap"].count() >= 4
    validation_losses = pd.read_csv(audio_run.out / "history.csv")["val/loss"]
    assert validation_losses.iloc[-1] < validation_losses.iloc[0]
    assert len(Study.load(audio_run.out / "predictions").events) >= 6


@pytest.mark.slow
def test_killed_run_resumes_to_same_weights_with_and_without_workers(cli, audio_study, tmp_path):
    # On a GPU, the order of additions is not deterministic.
    overrides = ["trainer=cpu", "trainer.max_epochs=8", "data.steps_per_epoch=4"]
    command = ["train", *FAST_OVERRIDES, f"data.root={audio_study}", *overrides]
    killed_directory = tmp_path / "killed"
    kill_process_when((killed_directory / "last.ckpt").exists, *command, f"out={killed_directory}")
    assert read_checkpoint(killed_directory / "last.ckpt")["epoch"] < 7
    _, output = cli(*command, f"out={tmp_path / 'uninterrupted'}")
    assert "8 epochs of 4 steps" in output
    for worker_count in (0, 1):
        directory = shutil.copytree(killed_directory, tmp_path / f"workers-{worker_count}")
        status, output = cli(*command, f"data.workers={worker_count}", f"out={directory}")
        assert status == 0, output
        assert "Continuing from" in output
        assert "epoch 1/8" not in output
        for name in ("last.ckpt", "best.ckpt"):
            expected = read_checkpoint(tmp_path / "uninterrupted" / name)["state_dict"]
            torch.testing.assert_close(
                read_checkpoint(directory / name)["state_dict"], expected, atol=0, rtol=0
            )
        assert pd.read_csv(directory / "history.csv")["epoch"].tolist() == list(range(1, 9))
        assert not list(directory.rglob("*.partial"))


@pytest.mark.slow
def test_resume_restores_best_checkpoint_and_early_stopping_state(cli, audio_study, tmp_path, monkeypatch):
    scores = iter([0.5, 0.9, 0.4, None, 0.6, 0.7, 1.0])  # None interrupts the run
    original_log = BehaviourModule.log

    def log_scripted_score(module, name, value, **options):
        if name == "val/score":
            value = next(scores)
        if value is None:
            raise KeyboardInterrupt
        original_log(module, name, value, **options)

    monkeypatch.setattr(BehaviourModule, "log", log_scripted_score)
    overrides = ["trainer.max_epochs=9", "callbacks.early_stopping.patience=3"]
    command = ["train", *FAST_OVERRIDES, f"data.root={audio_study}", *overrides]
    assert cli(*command, f"out={tmp_path / 'run'}")[0] == 130
    best_bytes = (tmp_path / "run/best.ckpt").read_bytes()
    directory = (tmp_path / "run").rename(tmp_path / "moved")
    assert cli(*command, f"out={directory}")[0] == 0
    assert (directory / "best.ckpt").read_bytes() == best_bytes
    assert pd.read_csv(directory / "history.csv")["val/score"].round(2).tolist() == [0.5, 0.9, 0.4, 0.6, 0.7]
    prediction = chimpbench.predict(
        checkpoint=directory / "best.ckpt",
        input=audio_study / "2013/0.wav",
        out=tmp_path / "p",
        precision="fp32",
    )
    expected = read_scores(directory / "predictions")["2013/0.wav"]
    pd.testing.assert_frame_equal(read_scores(prediction.out)["2013/0.wav"], expected)


@pytest.mark.slow
def test_output_directory_of_another_config_or_study_is_not_overwritten(cli, audio_study, tmp_path):
    study_directory = shutil.copytree(audio_study, tmp_path / "Bossou (2012)")
    best_path = tmp_path / "run/best.ckpt"
    command = ["train", *FAST_OVERRIDES, f"data.root={study_directory}", f"out={best_path.parent}"]
    assert cli(*command, "model.audio.backbone=misspelt")[0] == 2
    assert cli(*command)[0] == 0
    modification_time = best_path.stat().st_mtime_ns
    assert "already finished" in cli(*command, "data.workers=0")[1]
    assert "seed was 0, not 1" in cli(*command, "seed=1")[1]
    assert "did not write" in cli(*command, f"out={study_directory}")[1]
    with (study_directory / "events.csv").open("a") as events:
        events.write("2011/0.wav,11,11.5,hoot\n")
    assert "the study has changed" in cli(*command)[1]
    assert best_path.stat().st_mtime_ns == modification_time


@pytest.mark.slow
def test_default_output_directory_depends_on_config_and_is_outside_study(audio_study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs = [chimpbench.train(*FAST_OVERRIDES, {"data.root": audio_study}, seed=seed) for seed in (0, 1, 0)]
    assert runs[0].out == runs[2].out != runs[1].out
    assert runs[0].out.parent == tmp_path / "runs"
    monkeypatch.chdir(audio_study)
    with pytest.raises(InputError, match="Choose one with out="):
        chimpbench.train(*FAST_OVERRIDES, "data.root=.")


@pytest.mark.slow
def test_duplicate_across_splits_is_rejected_and_missing_class_is_reported(cli, audio_study, tmp_path):
    root = shutil.copytree(audio_study, tmp_path / "study")
    command = ["train", *FAST_OVERRIDES, f"data.root={root}", f"out={tmp_path / 'run'}"]
    shutil.copy(root / "2011/0.wav", root / "2013/1.wav")
    assert "2011/0.wav (train) and 2013/1.wav (test)" in cli(*command)[1]
    shutil.copy(audio_study / "2013/1.wav", root / "2013/1.wav")
    with (root / "events.csv").open("a") as events:
        events.write("2013/0.wav,11,11.5,scream\n")
    assert "No train recording has the class 'scream'" in cli(*command)[1]
    assert json.loads((tmp_path / "run/metrics.json").read_text())["test/ap/scream"] is None


@pytest.mark.slow
def test_default_test_sources_exclude_reviewed_proposals(audio_study, tmp_path):
    study = Study.load(shutil.copytree(audio_study, tmp_path / "study"))
    sources = ["proposal" if file in ("2013/0.wav", "2011/0.wav") else "" for file in study.files]
    reviewed = study.recordings[["file"]].assign(start="", end="", source=sources)
    reviewed.to_csv(study.root / "reviewed.csv", index=False)
    run = chimpbench.train(*FAST_OVERRIDES, {"data.root": study.root}, out=tmp_path / "run")
    overrides = {"data.root": study.root, "data.test_sources": ["full", "proposal"]}
    evaluation = chimpbench.evaluate(overrides, checkpoint=run.out, out=tmp_path / "all")
    assert run.metrics["test/points"] == 50
    assert evaluation.metrics["test/points"] == 75


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        "experiment=bain_audio",
        "debug=profile logger=none callbacks=none trainer=cpu",
        "debug=quick trainer.precision=bf16 model/loss=focal model/transforms/batch=mixup",
        "trainer.precision=bf16 trainer.gradient_clip_val=1",
    ],
)
def test_shipped_options_train_and_score_every_point(audio_study, tmp_path, overrides):
    run = chimpbench.train(*FAST_OVERRIDES, *overrides.split(), {"data.root": audio_study}, out=tmp_path)
    assert run.metrics["test/points"] == 75
    assert run.metrics["test/unscored_points"] == 0


def test_study_larger_than_cache_is_rejected(audio_study, tmp_path):
    with pytest.raises(InputError, match=r"needs 0.00192 GB of cache"):
        chimpbench.train(*FAST_OVERRIDES, "cache.max_gb=0.001", {"data.root": audio_study}, out=tmp_path)
