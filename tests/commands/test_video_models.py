import shutil

import av
import numpy as np
import pandas as pd
import pytest
import torch

import chimpbench
from chimpbench.checkpoints.io import read_checkpoint
from chimpbench.errors import InputError
from chimpbench.media import audio_readers, crops
from chimpbench.networks import VisualEncoder
from chimpbench.study.tables import Study
from tests.helpers.audio import FAST_OVERRIDES, read_scores

TINY_MODEL_OVERRIDES = (*FAST_OVERRIDES, "model.visual.backbone=test_resnet", "model.visual.fps=8")
BASE_OVERRIDES = (*TINY_MODEL_OVERRIDES, "data.classes=[nut_cracking,drumming,eating]")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    study_overrides = ("study.recordings_per_year=2", "study.seconds=6")
    return chimpbench.demo(*BASE_OVERRIDES, *study_overrides, out=tmp_path_factory.mktemp("demo"))


def remove_audio_stream(path):
    source_path = shutil.move(path, path.with_suffix(".old"))
    with av.open(source_path) as source, av.open(path, "w") as destination:
        stream = destination.add_stream_from_template(source.streams.video[0])
        for packet in source.demux(video=0):
            if packet.dts is not None:
                packet.stream = stream
                destination.mux(packet)


def read_best_weights(run_directory):
    return read_checkpoint(run_directory / "best.ckpt")["state_dict"]


def test_demo_scores_three_models_on_same_points_of_last_year(demo):
    results = pd.read_csv(demo.out / "results.csv").set_index("model")
    assert results["status"].to_dict() == dict.fromkeys(["audio", "visual", "audiovisual"], "finished")
    assert results[["test/points", "test/ap_chance"]].nunique().tolist() == [1, 1]
    assert results["test/unscored_points"].sum() == 0
    assert results["test/scene/ap"].notna().tolist() == [True, False, False]
    assert results["test/scene/ap_chance"]["audio"] > results["test/ap_chance"]["audio"]
    assert all("2013" in file for file in read_scores(demo.out / "model-visual/predictions"))
    assert "<strong>synthetic</strong>" in (demo.out / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("model", ["audio", "visual", "audiovisual"])
def test_evaluate_reproduces_each_run(demo, tmp_path, model):
    expected = demo.results.set_index("model").loc[model]
    for source in ("checkpoint", "predictions"):
        overrides = {source: demo.out / f"model-{model}", "data.root": demo.out / "study"}
        metrics = chimpbench.evaluate(overrides, precision="fp32", out=tmp_path / source).metrics
        assert metrics == pytest.approx(expected[list(metrics)].replace({np.nan: None}).to_dict())


@pytest.mark.slow
def test_recording_without_audio_is_scored_from_video_and_marked(demo, tmp_path):
    study = Study.load(shutil.copytree(demo.out / "study", tmp_path / "study"))
    run_directory = demo.out / "model-audiovisual"
    file = study.files[-1]
    remove_audio_stream(study.path(file))
    overrides = {"checkpoint": run_directory, "precision": "fp32"}
    prediction = chimpbench.predict(overrides, input=study.root, out=tmp_path / "predictions")
    visual_only = chimpbench.evaluate(
        overrides, {"data.root": demo.out / "study"}, modalities="visual", out=tmp_path / "visual_only"
    )
    assert Study.load(prediction.out).recordings["modalities"].tolist() == ["audio+visual"] * 7 + ["visual"]
    scores = read_scores(prediction.out)[file]
    pd.testing.assert_frame_equal(scores, read_scores(visual_only.out / "predictions")[file])
    assert not scores.equals(read_scores(run_directory / "predictions")[file])
    assert not chimpbench.check({"data.root": prediction.out}).failed


@pytest.mark.slow
def test_training_accepts_recordings_without_audio(cli, video_study, tmp_path):
    study = Study.load(shutil.copytree(video_study, tmp_path / "study"))
    for file in study.files[:6:2]:
        remove_audio_stream(study.path(file))
    command = ["train", *BASE_OVERRIDES, f"data.root={study.root}"]
    status, output = cli(*command, "model=audio", f"out={tmp_path / 'audio'}")
    assert status == 0
    assert output.count("Left out, as each has no sound track") == 1
    assert cli(*command, "model=audiovisual", f"out={tmp_path / 'audiovisual'}")[0] == 0


def test_modalities_key_disables_an_encoder(demo, tmp_path):
    overrides = {"data.root": demo.out / "study", "modalities": "audio"}
    evaluation = chimpbench.evaluate(
        overrides, checkpoint=demo.out / "model-audiovisual", out=tmp_path / "audio"
    )
    for scores in read_scores(evaluation.out / "predictions").values():
        # All tracks of a scene have the same audio.
        assert scores.groupby("time")["score/eating"].agg(np.ptp).max() < 0.01
    with pytest.raises(InputError, match="no 'audio' encoder"):
        chimpbench.evaluate(overrides, checkpoint=demo.out / "model-visual", out=tmp_path / "rejected")


@pytest.mark.slow
def test_encoders_are_initialised_from_runs_unless_trained_on_test_year(demo, tmp_path):
    init_overrides = {f"model.{name}.init": demo.out / f"model-{name}" for name in ("audio", "visual")}
    overrides = (
        *BASE_OVERRIDES,
        "experiment=demo",
        "model=audiovisual",
        "model.optimizer.lr=1e-9",
        "model.optimizer.final_lr=1e-9",
        init_overrides,
        {"data.root": demo.out / "study"},
    )
    weights = read_best_weights(chimpbench.train(*overrides, seed=5, out=tmp_path / "fused").out)
    for run_directory in init_overrides.values():
        source_weights = read_best_weights(run_directory)
        keys = [key for key, tensor in source_weights.items() if ".trunk." in key and tensor.ndim > 1]
        assert len(keys) > 5
        torch.testing.assert_close([weights[key] for key in keys], [source_weights[key] for key in keys])
    with pytest.raises(InputError, match="the test recordings"):
        chimpbench.train(*overrides, "split.test=2004", out=tmp_path / "leak")


@pytest.mark.slow
def test_second_run_reuses_decoded_media_and_frozen_features(video_study, tmp_path, monkeypatch):
    overrides = (*BASE_OVERRIDES, "model=audiovisual", "model.visual.frozen=true", {"data.root": video_study})
    expected = chimpbench.train(*overrides, out=tmp_path / "first").metrics["test/points"]

    def raise_error(*_):
        raise AssertionError("a cache entry was computed again")

    monkeypatch.setattr(crops, "read_frames", raise_error)
    monkeypatch.setattr(audio_readers, "stream_audio", raise_error)
    monkeypatch.setattr(VisualEncoder, "embed_frames", raise_error)
    run = chimpbench.train(*overrides, "trainer.max_epochs=2", out=tmp_path / "second")
    assert run.metrics["test/points"] == expected > 0


@pytest.mark.slow
def test_study_without_tracks_is_trained_on_whole_frames(demo, video_study, tmp_path):
    root = shutil.copytree(video_study, tmp_path / "study")
    (root / "boxes.csv").unlink()
    run = chimpbench.train(*BASE_OVERRIDES, "model=visual", {"data.root": root}, out=tmp_path / "run")
    assert run.metrics["test/points"] == 2 * 13
    video_path = root / Study.load(root).files[-1]
    assert not chimpbench.predict(checkpoint=run.out, input=video_path, out=tmp_path / "predictions").failed
    with pytest.raises(InputError, match="This model scores tracks"):
        chimpbench.predict(checkpoint=demo.out / "model-visual", input=video_path, out=tmp_path / "rejected")


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["bain_visual", "bain_audiovisual", "bain_eating"])
def test_bain_recipes_train_on_single_windows_and_score_every_point(demo, tmp_path, recipe):
    overrides = (*TINY_MODEL_OVERRIDES, f"experiment={recipe}", {"data.root": demo.out / "study"})
    run = chimpbench.train(*overrides, "split.by=year", "split.test=2013", out=tmp_path)
    checkpoint = read_checkpoint(tmp_path / "last.ckpt")
    assert checkpoint["chimpbench"]["network"]["chunk_point_count"] == 1
    (optimizer_state,) = checkpoint["optimizer_states"]
    assert any(state["momentum_buffer"].any() for state in optimizer_state["state"].values())
    assert run.metrics["test/points"] == demo.results["test/points"].max() / 2  # twice the stride
    assert run.metrics["test/unscored_points"] == 0
    scores = pd.concat(read_scores(tmp_path / "predictions").values())["score/eating"]
    assert scores.nunique() > 1


def test_model_is_rejected_if_study_lacks_its_input(audio_study, tmp_path):
    with pytest.raises(InputError, match="needs video"):
        chimpbench.train("model=visual", {"data.root": audio_study}, out=tmp_path)
    with pytest.raises(InputError, match="tied to tracks"):
        chimpbench.train("level=track", {"data.root": audio_study}, out=tmp_path)


@pytest.mark.slow
def test_study_with_tracks_can_be_trained_at_scene_level(demo, tmp_path):
    overrides = (*BASE_OVERRIDES, "model=visual", "model.stride=0.25", "level=scene")
    run = chimpbench.train(*overrides, {"data.root": demo.out / "study"}, out=tmp_path)
    assert "track" not in pd.read_csv(run.out / "predictions/events.csv")
    assert run.metrics["test/ap_chance"] == pytest.approx(demo.results["test/scene/ap_chance"].max())
