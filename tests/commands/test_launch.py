import shutil
import subprocess

import pandas as pd
import pytest
import torch

import chimpbench
from chimpbench.errors import InputError
from chimpbench.study.tables import Study
from chimpbench.sweeps import launcher as launcher_module
from tests.helpers.audio import FAST_OVERRIDES, read_scores

pytestmark = pytest.mark.usefixtures("no_report_figures")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("launcher", "launcher_overrides"),
    [("joblib", {}), ("submitit_local", {"hydra.launcher.cpus_per_task": 1})],
)
def test_launched_sweep_gives_same_metrics_and_survives_failed_run(
    audio_study, tmp_path, launcher, launcher_overrides
):
    base_overrides = *FAST_OVERRIDES, "trainer=cpu", {"data.root": audio_study}
    swept = f"hydra/launcher={launcher}", launcher_overrides, "model.optimizer.lr=1e30,0.002"
    sweep = chimpbench.sweep(*base_overrides, *swept, out=tmp_path / "a sweep (1)")
    assert sweep.results["status"].tolist() == ["failed", "finished"]
    assert "Traceback" in (sweep.out / sweep.failed[0] / "error.txt").read_text()
    single_run = chimpbench.train(*base_overrides, "model.optimizer.lr=0.002", out=tmp_path / "single_run")
    assert sweep.results["test/ap"][1] == single_run.metrics["test/ap"]


def test_killed_job_is_marked_failed(audio_study, tmp_path, monkeypatch):
    monkeypatch.setattr(
        launcher_module.subprocess, "run", lambda command, **_: subprocess.CompletedProcess(command, -9)
    )
    in_this_process = "hydra/launcher=joblib", "hydra.launcher.n_jobs=1"
    sweep = chimpbench.sweep(
        *FAST_OVERRIDES, *in_this_process, {"data.root": audio_study}, "seed=0,1", out=tmp_path
    )
    assert sweep.results["error"].str.contains("killed by signal 9").tolist() == [True, True]


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_shards_merge_into_the_prediction_of_one_process(audio_study, audio_run, tmp_path, launcher):
    archive = shutil.copytree(audio_study, tmp_path / "archive", ignore=shutil.ignore_patterns("*.csv"))
    (archive / "broken.wav").write_bytes(b"RIFF")
    base_overrides = {"checkpoint": audio_run.out, "input": archive}
    unsharded = chimpbench.predict(base_overrides, out=tmp_path / "unsharded")
    sharded = chimpbench.predict(
        base_overrides, f"hydra/launcher={launcher}", shards=2, out=tmp_path / "sharded"
    )
    assert len(list(sharded.out.glob("jobs/shard-*.log"))) == 2
    assert list(sharded.failed) == ["broken.wav"]
    for name in ("recordings.csv", "events.csv", "reviewed.csv", "study.json"):
        assert (sharded.out / name).read_text() == (unsharded.out / name).read_text()


@pytest.mark.slow
def test_two_processes_train_one_model_and_count_each_point_once(audio_study, tmp_path):
    base_overrides = *FAST_OVERRIDES, {"data.root": audio_study, "split.val": "2012", "trainer.max_epochs": 2}
    run = chimpbench.train(*base_overrides, "trainer=cpu", "trainer.devices=2", out=tmp_path / "run")
    assert pd.read_csv(run.out / "history.csv")["epoch"].tolist() == [1, 2]
    assert torch.load(run.out / "last.ckpt", weights_only=True)["global_step"] == 4

    evaluate_overrides = {"data.root": audio_study, "checkpoint": run.out, "precision": "fp32"}
    test_result = chimpbench.evaluate(evaluate_overrides, out=tmp_path / "test")
    for file, scores in read_scores(test_result.out / "predictions").items():
        pd.testing.assert_frame_equal(read_scores(run.out / "predictions")[file], scores)
        assert scores["time"].is_unique
    assert not Study.load(run.out / "predictions").events.duplicated().any()
    assert run.metrics["test/points"] == test_result.metrics["test/points"] == 75
    validated = chimpbench.evaluate(
        evaluate_overrides, "split.test=2012", include_seen=True, out=tmp_path / "val"
    ).metrics
    assert run.metrics["val/points"] == validated["test/points"]
    assert run.metrics["val/ap"] == pytest.approx(validated["test/ap"], abs=1e-3)


@pytest.mark.parametrize(
    ("overrides", "alternative"),
    [
        (["hydra/launcher=joblib", "trainer.devices=2"], "submitit_slurm"),
        (["hydra/launcher=submitit_slurm", "hydra.launcher.tasks_per_node=4"], "gpus_per_node=4 trainer=ddp"),
        (["trainer.num_nodes=2"], "submitit_slurm"),
    ],
)
def test_unsupported_launch_is_rejected_with_alternative(audio_study, tmp_path, overrides, alternative):
    with pytest.raises(InputError, match=alternative):
        chimpbench.sweep(*FAST_OVERRIDES, *overrides, {"data.root": audio_study}, out=tmp_path)


def test_a_launcher_needs_a_sweep(audio_study, tmp_path):
    with pytest.raises(InputError, match="Add -m"):
        chimpbench.train(*FAST_OVERRIDES, "hydra/launcher=joblib", {"data.root": audio_study}, out=tmp_path)
