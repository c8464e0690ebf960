"""Audio settings that `train` derives, from the command to the predictions."""

import numpy as np
import pandas as pd
import pytest
import torch

import chimpbench
from chimpbench.checkpoints.io import load_checkpoint
from chimpbench.study.tables import Study
from chimpbench.training.plan import plan_run
from tests.helpers.audio import FAST_OVERRIDES, generate_tone, write_audio
from tests.helpers.networks import build_random_network, compose_train_config

SPLITS = ("train", "train", "val", "test")


def write_call_study(root, rate, call_seconds, hz_by_split):
    """Write a recording for each of `SPLITS`, with 12 calls in white noise."""
    events = []
    for index, split in enumerate(SPLITS):
        rng = np.random.default_rng(index)
        samples = rng.normal(0, 0.02, round(48 * call_seconds * rate))
        tone = generate_tone(call_seconds, hz_by_split[split], rate, level=0.1)
        for start in (4 * np.arange(12) + rng.uniform(0.5, 2, 12)) * call_seconds:
            samples[round(start * rate) :][: len(tone)] += tone * np.hanning(len(tone)) ** 0.25
            events.append((f"{index}.wav", start, start + call_seconds, "call"))
        write_audio(root / f"{index}.wav", samples, rate)
    recordings = pd.DataFrame({"file": [f"{index}.wav" for index in range(len(SPLITS))], "split": SPLITS})
    Study(root, recordings, pd.DataFrame(events, columns=["file", "start", "end", "label"])).save()
    return root


def plan_values(root, *overrides):
    return plan_run(compose_train_config({"data.root": root}, *overrides), {}).components.flat_values


def test_held_out_audio_does_not_affect_settings(tmp_path):
    root = write_call_study(tmp_path, 4000, 1.5, {"train": 25, "val": 900, "test": 900})
    values = plan_values(root)
    assert values["model.audio.low_hz"] < 13
    assert 50 <= values["model.audio.high_hz"] < 200
    assert (values["model.audio.sample_rate"], values["model.window"]) == (1000, 1.5)


@pytest.mark.parametrize(("padding_seconds", "expected"), [(0, None), (2, 3.0)])
def test_zero_padded_clips_widen_the_silence_margin(tmp_path, padding_seconds, expected):
    files = [f"{index}.wav" for index in range(len(SPLITS))]
    for index, file in enumerate(files):
        samples = np.random.default_rng(index).normal(0, 0.1, (3 - padding_seconds) * 8000)
        write_audio(tmp_path / file, np.pad(samples, (0, padding_seconds * 8000)), 8000)
    events = pd.DataFrame({"file": files, "start": 0.0, "end": 3.0, "label": "call"})
    Study(tmp_path, pd.DataFrame({"file": files, "split": SPLITS}), events).save()
    assert plan_values(tmp_path)["model.audio_encoder.silence_margin_seconds"] == expected


def test_silence_within_the_margin_is_scored():
    network = build_random_network("model.audio.backbone=test_resnet", "model.audio.silence_margin=3")
    waveform = torch.tensor(np.pad(generate_tone(1), (0, 8 * 16_000)), dtype=torch.float32)
    is_silent = network.audio.find_silent_points(waveform[None], 16_000 * torch.tensor([[3.5, 4.5]]))
    assert is_silent.tolist() == [[False, True]]


def test_modalities_are_scored_on_the_same_points(video_study):
    runs = [plan_values(video_study, f"model={name}") for name in ("audio", "visual", "audiovisual")]
    assert len({(values["model.window"], values["model.stride"]) for values in runs}) == 1


def test_init_run_supplies_the_settings(audio_study, audio_run):
    network = load_checkpoint(audio_run.out / "best.ckpt").network
    values = plan_values(audio_study, {"model.audio.init": audio_run.out, "data.classes": ["hoot"]})
    assert (values["model.window"], values["model.stride"]) == (
        network.window_seconds,
        network.stride_seconds,
    )
    assert (values["model.audio.mels"], values["model.audio.high_hz"]) == (32, 6000)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([], "log_mel"),
        (["model.layer=0"], "wav2vec2"),
        (["model.layer=null"], "wav2vec2"),
        (["model.backbone=facebook/wav2vec2-base-960h"], "wav2vec2"),
        (["model.frozen=false"], "pretrained"),
        (["experiment=jiang_bonobo"], "wav2vec2"),
    ],
)
def test_keys_of_a_speech_model_select_it(overrides, expected):
    assert compose_train_config("model=calls", *overrides).flat_values["model.features.name"] == expected


def test_infrasound_is_learned(cli, tmp_path):
    root = write_call_study(tmp_path / "study", 4000, 3, dict.fromkeys(SPLITS, 20))
    overrides = ["data.steps_per_epoch=25", "data.batch_size=4", "model.optimizer.lr=0.005"]
    status, output = cli("train", *FAST_OVERRIDES, *overrides, f"data.root={root}", f"out={tmp_path / 'run'}")
    assert status == 0
    assert "events exceed the background at" in output
    assert pd.read_json(tmp_path / "run/metrics.json", typ="series")["test/ap"] > 0.9


def test_ultrasonic_calls_are_detected_in_short_frames(tmp_path):
    root = write_call_study(tmp_path / "study", 384_000, 0.006, dict.fromkeys(SPLITS, 60_000))
    overrides = {"data.root": root, "onset_tolerance": 0.003}
    training = {"model.sequence.width": 8, "model.optimizer.lr": 0.03, "trainer.max_epochs": 2}
    run = chimpbench.train("model=calls", overrides, training, out=tmp_path / "run")
    assert run.metrics["test/event_f1"] > 0.9
    assert run.metrics["test/points"] == pytest.approx(48 * 0.006 / 0.0025, abs=1)
    for source in ("scores", "events"):
        result = chimpbench.evaluate(overrides, predictions=run.out, use=source, out=tmp_path / source)
        assert result.metrics["test/f1_macro"] == pytest.approx(run.metrics["test/f1_macro"], abs=0.005)
    output = chimpbench.load_model(run.out).predict_scores(root / "3.wav")
    np.testing.assert_allclose(output.times[:2], [0.00125, 0.00375])
