"""Foundation models and stored embeddings through `train` and `predict`."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch

import chimpbench
from chimpbench.checkpoints.io import read_checkpoint
from chimpbench.config.composition import compose_config
from chimpbench.errors import InputError
from chimpbench.networks import FrozenAudioEncoder
from chimpbench.runtime.backbone_formats import detect_backbone_format
from chimpbench.study.labels import POSITIVE, Labels
from chimpbench.study.tables import Study
from chimpbench.study.tracks import group_tracks_by_file
from chimpbench.training.callbacks import EpochSeeder
from chimpbench.training.run import RunResult
from tests.helpers import backbones
from tests.helpers.audio import read_scores
from tests.helpers.networks import save_tiny_speech_model

ONE_STEP = ("data.batch_size=2", "data.steps_per_epoch=2", "trainer.max_epochs=1", "trainer.precision=fp32")
LEARNING = ("data.steps_per_epoch=15", "data.batch_size=4", "trainer.max_epochs=2", "model.optimizer.lr=0.03")


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    directory = tmp_path_factory.mktemp("whisper")
    backbones.save_whisper(directory)
    return directory


def assert_prediction_equals_test(run, study, output_directory, **overrides):
    """Predict with the run's checkpoint and an empty cache, and compare with the run's own test scores."""
    expected = read_scores(run.out / "predictions")
    file = next(iter(expected))
    path = next(Study.load(study).path(name) for name in Study.load(study).files if name.endswith(file))
    cache = {"cache.dir": output_directory / "cache"}
    result = chimpbench.predict(
        cache, checkpoint=run.out, input=path, out=output_directory / "out", **overrides
    )
    pd.testing.assert_frame_equal(read_scores(result.out)[file], expected[file], atol=1e-4)


def list_changed_weights(run, prefix, original_weights):
    weights = read_checkpoint(run.out / "best.ckpt")["state_dict"]
    return [
        name for name, tensor in original_weights.items() if not torch.equal(weights[prefix + name], tensor)
    ]


@pytest.mark.slow
def test_sweep_of_heads_computes_frozen_features_once(audio_study, whisper, tmp_path, monkeypatch):
    segments = []
    compute_cells = FrozenAudioEncoder.compute_cells
    monkeypatch.setattr(
        FrozenAudioEncoder,
        "compute_cells",
        lambda *arguments: segments.append(1) or compute_cells(*arguments),
    )
    directory = shutil.copytree(whisper, tmp_path / "whisper")
    overrides = {"data.root": audio_study, "model.audio.backbone": directory, "model.audio.frozen": True}
    overrides |= {"model.window": 1, "model.stride": 0.5}
    sweep = chimpbench.sweep(*LEARNING, overrides, "model/head=linear,attention", out=tmp_path / "sweep")
    assert len(segments) == 9 * 6
    assert (sweep.results["test/ap"] > 0.8).all()
    assert sweep.results["test/ap_chance"].max() < 0.2
    shutil.rmtree(directory)
    run = RunResult(next(sweep.out.glob("*attention*")), {})
    assert_prediction_equals_test(run, audio_study, tmp_path)


def test_fine_tuning_changes_only_the_last_blocks_at_the_backbone_lr(audio_study, whisper, tmp_path):
    overrides = {"data.root": audio_study, "model.audio.backbone": whisper, "model.trainable_blocks": 1}
    run = chimpbench.train(*ONE_STEP, overrides, out=tmp_path / "run")
    original = backbones.save_whisper(tmp_path / "original")[0].model.encoder.state_dict()
    changed = list_changed_weights(run, "net.audio.backbone.net.", original)
    assert {name.rsplit(".", 3)[0] for name in changed if "self_attn." in name} == {"layers.1"}
    assert not any(name.startswith("conv") for name in changed)
    groups = read_checkpoint(run.out / "last.ckpt")["optimizer_states"][0]["param_groups"]
    assert [group["initial_lr"] for group in groups] == [0.001, 5e-5]


@pytest.mark.slow
def test_onnx_run_resumes_and_predicts_without_its_file(audio_study, tmp_path, monkeypatch):
    path = backbones.save_onnx(tmp_path / "filters.onnx", sample_rate=8000)
    overrides = (
        *ONE_STEP[:2],
        "trainer.max_epochs=2",
        "model.audio.overlap=0.5",
        f"model.audio.backbone={path}",
    )
    uninterrupted = chimpbench.train(*overrides, f"data.root={audio_study}", out=tmp_path / "whole")
    seed_epoch = EpochSeeder.on_train_epoch_start

    def interrupt_second_epoch(callback, trainer, module):
        if trainer.current_epoch == 1:
            raise KeyboardInterrupt
        seed_epoch(callback, trainer, module)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(EpochSeeder, "on_train_epoch_start", interrupt_second_epoch)
        chimpbench.train(*overrides, f"data.root={audio_study}", out=tmp_path / "run")
    assert read_checkpoint(tmp_path / "run" / "last.ckpt")["epoch"] == 0
    run = chimpbench.train(*overrides, f"data.root={audio_study}", out=tmp_path / "run")
    assert run.metrics == uninterrupted.metrics
    path.unlink()
    assert_prediction_equals_test(run, audio_study, tmp_path)


def test_stored_embeddings_train_and_predict(audio_study, tmp_path):
    study = Study.load(audio_study)
    times = np.arange(0, 12, 0.25)
    for file, events in study.events.groupby("file"):
        columns = [
            (times >= event.start) & (times <= event.end)
            for event in events.sort_values("label").itertuples()
        ]
        path = (tmp_path / "embeddings" / file).with_suffix(".npz")
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, embeddings=np.column_stack(columns).astype(float), times=times)
    overrides = {"data.root": audio_study, "model.audio.backbone": tmp_path / "embeddings"}
    run = chimpbench.train(*LEARNING, overrides, out=tmp_path / "run")
    assert run.metrics["test/ap"] > 0.95
    assert str(tmp_path) not in str(read_checkpoint(run.out / "best.ckpt")["chimpbench"])
    with pytest.raises(InputError, match="embeddings=DIR"):
        chimpbench.predict(checkpoint=run.out, input=audio_study, out=tmp_path / "missing")
    assert_prediction_equals_test(run, audio_study, tmp_path, embeddings=tmp_path / "embeddings")


@pytest.mark.slow
def test_stored_visual_embeddings_follow_their_tracks(video_study, tmp_path):
    study = Study.load(video_study)
    labels = Labels(study, study.classes)
    times = np.arange(0, 6, 0.125)
    for file, tracks in group_tracks_by_file(study).items():
        targets = [labels.get_subject_labels(file, track).get_targets(times, 0.125) for track in tracks]
        path = (tmp_path / "embeddings" / file).with_suffix(".npz")
        path.parent.mkdir(parents=True, exist_ok=True)
        rows = {"times": np.tile(times, len(tracks)), "tracks": np.repeat(list(tracks), len(times))}
        np.savez(path, embeddings=(np.vstack(targets) == POSITIVE).astype(float), **rows)
    overrides = {"data.root": video_study, "model.visual.backbone": tmp_path / "embeddings"}
    run = chimpbench.train("model=visual", *LEARNING, overrides, out=tmp_path / "run")
    assert run.metrics["test/ap"] > 0.95
    checkpoint = {"checkpoint": run.out, "embeddings": tmp_path / "embeddings", "data.root": video_study}
    result = chimpbench.evaluate(checkpoint, out=tmp_path / "evaluation")
    assert result.metrics["test/ap_no_collar"] == pytest.approx(run.metrics["test/ap_no_collar"])


def test_invalid_model_config_is_reported(tmp_path):
    (tmp_path / "config.json").write_text("[]")
    with pytest.raises(InputError, match="not a JSON object"):
        detect_backbone_format(str(tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize(("model_type", "frozen"), [("vjepa2", True), ("videomae", False)])
def test_video_model_trains_beside_a_frozen_spectrogram_backbone(video_study, tmp_path, model_type, frozen):
    backbones.save_video_model(tmp_path / "video", model_type)
    overrides = {
        "model.visual.backbone": tmp_path / "video",
        "model.visual.frozen": frozen,
        "model.visual.fps": 4,
    }
    overrides |= {
        "model.audio.backbone": "test_resnet",
        "model.audio.pretrained": False,
        "model.audio.frozen": True,
    }
    run = chimpbench.train(
        *ONE_STEP, "model=audiovisual", overrides, f"data.root={video_study}", out=tmp_path / "run"
    )
    assert run.metrics["test/points"] > 0
    assert run.metrics["test/unscored_points"] == 0
    model = chimpbench.load_model(run.out)
    embeddings = model.compute_embeddings(Study.load(video_study).path(Study.load(video_study).files[0]))
    assert np.isfinite(embeddings.embeddings).all()


def test_call_detector_takes_whisper_frames(audio_study, whisper, tmp_path):
    run = chimpbench.train(
        *ONE_STEP,
        "model=calls",
        "model.layer=1",
        {"data.root": audio_study, "model.backbone": whisper},
        out=tmp_path,
    )
    assert chimpbench.load_model(run.out).compute_embeddings(np.zeros(16_000), 16_000).embeddings.shape == (
        50,
        16,
    )


def test_call_detector_fine_tunes_and_predicts_with_the_new_weights(audio_study, tmp_path):
    from transformers import AutoModel

    directory = save_tiny_speech_model(tmp_path / "speech")
    overrides = {
        "data.root": audio_study,
        "model.backbone": directory,
        "model.frozen": False,
        "model.layer": 1,
    }
    run = chimpbench.train(
        *ONE_STEP, "model=calls", "model.backbone_lr=0.05", overrides, out=tmp_path / "run"
    )
    original = {
        name: tensor
        for name, tensor in AutoModel.from_pretrained(directory).state_dict().items()
        if "encoder.layers.0" in name
    }
    assert list_changed_weights(run, "net.front_end.backbone.net.", original)
    recording = Study.load(run.out / "predictions").recordings.iloc[0]
    scores = chimpbench.load_model(run.out, precision="fp32").predict_scores(recording["file"]).scores
    np.testing.assert_allclose(
        scores, np.load(run.out / "predictions" / recording["scores"])[:, 1:], atol=2e-3
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model.audio.mels=32"], "model.audio.mels has no effect"),
        (["model.audio.frozen=true", "model.backbone_lr=1e-4"], "model.backbone_lr has no effect"),
        (["model.audio.frozen=true", "model.audio.augment.gain_db=3"], "gain_db has no effect"),
        (["model.audio.backbone=test_resnet", "model.audio.layer=2"], "model.audio.layer has no effect"),
        (["model.audio.backbone=model.onnx", "model.audio.frozen=false"], "cannot be trained"),
    ],
)
def test_keys_that_do_not_apply_to_the_backbone_are_rejected(
    audio_study, whisper, tmp_path, overrides, message
):
    with pytest.raises(InputError, match=message):
        chimpbench.train(
            f"data.root={audio_study}", f"model.audio.backbone={whisper}", *overrides, out=tmp_path
        )


def test_explicit_values_win_over_a_preset_even_if_they_equal_the_default(whisper):
    frozen = ["data.root=.", f"model.audio.backbone='{whisper}'", "model.audio.frozen=true"]
    assert compose_config("train", frozen).flat_values["data.batch_size"] != 16
    assert compose_config("train", [*frozen, "data.batch_size=16"]).flat_values["data.batch_size"] == 16
    assert compose_config("train", [*frozen, "model/head=mlp"]).flat_values["model.head.hidden"] == [512, 256]
