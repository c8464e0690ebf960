import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import chimpbench
from chimpbench.checkpoints.io import load_checkpoint
from chimpbench.commands.worker import execute_job
from chimpbench.config.schemas import InferenceConfig
from chimpbench.errors import InputError
from chimpbench.inference.ensemble_checkpoint import load_checkpoints
from chimpbench.postprocessing.box_fusion import fuse_detections
from chimpbench.study.tables import Study
from chimpbench.tasks.pipeline import build_predictor
from tests.helpers.audio import FAST_OVERRIDES, read_scores

ONE_STEP_OVERRIDES = ("trainer.max_epochs=1", "data.steps_per_epoch=1", "data.batch_size=2")


@pytest.fixture(scope="module")
def coarse_run(audio_study, tmp_path_factory):
    """Unlike `audio_run`, it has a stride of 1 s, reversed classes, and 2011 as its test year."""
    overrides = {"model.stride": 1, "data.classes": ["knock", "hoot"], "split.test": "2011"}
    out = tmp_path_factory.mktemp("coarse")
    return chimpbench.train(*FAST_OVERRIDES, overrides, {"data.root": audio_study}, out=out)


def predict_scores(checkpoint, path):
    return build_predictor(checkpoint, InferenceConfig(precision="fp32")).predict_scores(path, None)


def test_scores_are_averaged_on_the_finest_grid(audio_run, coarse_run, audio_study, tmp_path, monkeypatch):
    path = audio_study / "2013/0.wav"
    members = [load_checkpoint(run.out / "best.ckpt") for run in (audio_run, coarse_run)]
    fine, coarse = (predict_scores(member, path) for member in members)
    options = {"checkpoint": [coarse_run.out, audio_run.out], "input": path, "precision": "fp32"}

    def run_jobs(jobs, _):
        for job in jobs:
            execute_job(job)

    monkeypatch.setattr("chimpbench.commands.archive_job.launch_jobs", run_jobs)
    chimpbench.predict("hydra/launcher=joblib", options, out=tmp_path)
    table = read_scores(tmp_path)["2013/0.wav"]
    prediction = Study.load(tmp_path)
    assert table["time"].tolist() == fine.times.tolist()
    for index, label in enumerate(fine.class_names):
        interpolated = np.interp(fine.times, coarse.times, coarse.scores[:, 1 - index])
        assert np.allclose(table[f"score/{label}"], (fine.scores[:, index] + interpolated) / 2, atol=1e-5)
        threshold = np.mean([member.thresholds["scene"][label] for member in members])
        assert prediction.info["prediction"]["thresholds"][label] == pytest.approx(threshold)
    assert prediction.recordings["trained_on"].str.lower().tolist() == ["true"]
    with pytest.raises(InputError, match="the checkpoint has changed"):
        chimpbench.predict(options | {"checkpoint": audio_run.out}, out=tmp_path)


def test_load_model_takes_a_list_of_runs(audio_run, audio_study, tmp_path):
    path = audio_study / "2013/0.wav"
    copy = shutil.copy(audio_run.out / "best.ckpt", tmp_path / "copy.ckpt")
    single = chimpbench.load_model(audio_run.out, precision="fp32")
    ensemble = chimpbench.load_model([audio_run.out, copy], precision="fp32")
    assert ensemble.class_names == single.class_names
    assert ensemble.thresholds == pytest.approx(single.thresholds)
    assert np.allclose(ensemble.predict_scores(path).scores, single.predict_scores(path).scores, atol=1e-6)
    with pytest.raises(InputError, match="does not implement compute_embeddings"):
        ensemble.compute_embeddings(path)


def test_evaluate_excludes_what_any_member_was_trained_on(audio_run, coarse_run, audio_study, tmp_path):
    overrides = [
        f"checkpoint=[{audio_run.out},{coarse_run.out}]",
        f"data.root={audio_study}",
        "split.test=2013",
    ]
    with pytest.raises(InputError, match="trained or validated on '2013/0"):
        chimpbench.evaluate(*overrides, out=tmp_path)
    assert chimpbench.evaluate(*overrides, include_seen=True, out=tmp_path).metrics["test/ap"] > 0.8


@pytest.mark.slow
def test_an_audio_model_joins_a_visual_one_on_its_tracks(video_study, tmp_path):
    runs = [
        chimpbench.train(
            *FAST_OVERRIDES, *ONE_STEP_OVERRIDES, overrides, {"data.root": video_study}, out=tmp_path / name
        ).out
        for name, overrides in {
            "audio": {"model": "audio"},
            "visual": {"model": "visual", "model.visual.backbone": "test_resnet"},
        }.items()
    ]
    file = Study.load(runs[0] / "predictions").files[0]
    study = Study.load(video_study).resolve_paths().select_files([file])
    replace(study, root=tmp_path / "study").save()
    out = chimpbench.predict(
        checkpoint=runs, input=tmp_path / "study", precision="fp32", out=tmp_path / "out"
    ).out
    ((name, table),) = read_scores(out).items()
    audio, visual = (read_scores(run / "predictions")[name] for run in runs)
    expected = (visual.filter(like="score/") + audio.set_index("time").loc[visual["time"]].to_numpy()) / 2
    assert table[["track", "time"]].equals(visual[["track", "time"]])
    assert np.allclose(table.filter(like="score/"), expected, atol=0.01)
    assert Study.load(out).recordings["modalities"].tolist() == ["audio+visual"]


def test_call_scores_are_averaged_by_class_and_other_tasks_are_rejected(audio_run, audio_study, tmp_path):
    overrides = ["model=calls", "model/features=log_mel", "model.sequence.width=8", "model.chunk=2"]
    paths = []
    for classes in (["hoot", "knock"], ["knock", "hoot"]):
        data = {"data.root": audio_study, "data.classes": classes, "split.test": []}
        run = chimpbench.train(*overrides, *ONE_STEP_OVERRIDES, data, out=tmp_path / classes[0])
        paths.append(run.out / "best.ckpt")
    first, second, ensemble = (
        predict_scores(load_checkpoints(members), audio_study / "2013/0.wav").to_dataframe()
        for members in (paths[:1], paths[1:], paths)
    )
    pd.testing.assert_frame_equal(ensemble, (first + second) / 2, check_like=True, atol=1e-6)
    with pytest.raises(InputError, match="one task and level"):
        load_checkpoints([paths[0], audio_run.out / "best.ckpt"])


def test_overlapping_boxes_of_one_class_are_fused():
    first = np.array([[0, 0, 10, 10, 0.9, 0], [0, 0, 10, 10, 0.8, 1]])
    second = np.array([[0, 0, 14, 10, 0.3, 0], [50, 50, 60, 60, 0.4, 0]])
    expected = [[0, 0, 11, 10, 0.6, 0], [0, 0, 10, 10, 0.4, 1], [50, 50, 60, 60, 0.2, 0]]
    assert np.allclose(fuse_detections([first, second]), expected)


def test_a_detector_fused_with_itself_is_unchanged(yolo_run, detection_study, tmp_path):
    overrides = {"data.root": detection_study, "precision": "fp32"}
    metrics = chimpbench.evaluate(overrides, checkpoint=[yolo_run.out] * 2, out=tmp_path).metrics
    assert metrics["test/ap50_95"] == pytest.approx(yolo_run.metrics["test/ap50_95"])
