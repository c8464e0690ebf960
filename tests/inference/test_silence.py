import copy

import numpy as np
import pytest
import torch

from chimpbench.inference.behaviour import BehaviourPredictor
from chimpbench.inference.calls import CallPredictor
from chimpbench.inference.chunked_inference import ChunkedInference
from chimpbench.media.cache import Cache
from chimpbench.networks.silence import detect_silence
from chimpbench.networks.spectrum import PowerSpectrum
from chimpbench.postprocessing.calls import CallDecoder
from chimpbench.postprocessing.events import EventDecoder
from chimpbench.runtime.devices import DeviceExecutor
from tests.helpers.audio import SAMPLE_RATE, generate_tone, write_audio
from tests.helpers.networks import build_call_network, build_random_network
from tests.helpers.video import SAMPLE_RATE as VIDEO_SAMPLE_RATE
from tests.helpers.video import make_grey_image, write_video

MODEL_NAMES = ["audio", "audiovisual", "calls"]
# Every point that the network scores is an event, whatever its random weights give.
THRESHOLD = 1e-9


def generate_noise(seconds, rms, rate=SAMPLE_RATE):
    return np.random.default_rng(0).normal(0, rms, round(seconds * rate))


def generate_quiet_call():
    """Return 9 s of noise at -80 dBFS, with a tone of the same power from 4 to 5 s."""
    samples = generate_noise(9, 1e-4)
    samples[4 * SAMPLE_RATE : 5 * SAMPLE_RATE] += generate_tone(1, 650, level=1.4e-4)
    return samples


def build_inference(network, **options):
    return ChunkedInference(
        copy.deepcopy(network), Cache.from_config(), DeviceExecutor.from_names("cpu", "fp32"), **options
    )


def score_scene(inference, path):
    return inference.score_recording(inference.open_recording(path, None)).subjects[""][1]


def predict_file(predictor, path):
    scores_path = path.with_suffix(predictor.scores_suffix)
    duration, _ = predictor.score_recording(path, None, scores_path)
    return predictor.decode_predictions(path, scores_path, duration)


@pytest.fixture(scope="module")
def networks():
    backbones = ("model.audio.backbone=test_resnet", "model.visual.backbone=test_resnet")
    return {name: build_random_network(f"model={name}", *backbones) for name in ("audio", "audiovisual")}


@pytest.fixture(scope="module", params=MODEL_NAMES)
def predictor(request, networks):
    if request.param == "calls":
        network = build_call_network("model/features=log_mel", "model.feature_chunk=1")
        return CallPredictor(
            network,
            CallDecoder(threshold=THRESHOLD),
            Cache.from_config(),
            DeviceExecutor.from_names("cpu", "fp32"),
        )
    return BehaviourPredictor(
        build_inference(networks[request.param]), EventDecoder(dict.fromkeys("ab", THRESHOLD))
    )


@pytest.mark.parametrize(
    ("name", "rate", "rms_values"),
    [
        ("a.flac", SAMPLE_RATE, [0.0]),
        ("a.wav", SAMPLE_RATE, [0.0, 1e-5, 3e-3]),
        ("a.wav", 8000, [1e-4]),
        ("a.m4a", 48_000, [1e-3]),
    ],
)
def test_silence_and_faint_white_noise_are_scored_and_have_no_events(
    tmp_path, predictor, name, rate, rms_values
):
    samples = np.concatenate([generate_noise(3, rms, rate) for rms in rms_values])
    predictions = predict_file(predictor, write_audio(tmp_path / name, samples, rate))
    assert predictions.rows.empty
    np.testing.assert_allclose(predictions.scored_intervals[""], [[0, 3 * len(rms_values)]], atol=0.03)


def test_quiet_call_is_detected(tmp_path, predictor):
    events = predict_file(predictor, write_audio(tmp_path / "a.wav", generate_quiet_call())).rows
    assert 3.0 <= events["start"].min() <= 4.0
    assert 5.0 <= events["end"].max() <= 6.0


@pytest.mark.parametrize("rate", [SAMPLE_RATE, 48_000])
def test_5_ms_file_has_no_scored_interval(tmp_path, predictor, rate):
    predictions = predict_file(
        predictor, write_audio(tmp_path / "a.wav", generate_tone(0.005, rate=rate), rate)
    )
    assert predictions.rows.empty
    assert not any(len(intervals) for intervals in predictions.scored_intervals.values())


def test_quiet_clicks_quiet_ambience_and_loud_noise_are_not_silence():
    noise = generate_noise(4, 1e-4)
    clicks = noise * np.where(np.arange(len(noise)) % SAMPLE_RATE < 160, 3.0, 1.0)
    ambience = np.convolve(noise, np.ones(16) / 4, "same")
    audio = torch.tensor(np.stack([noise, clicks, ambience, 100 * noise]), dtype=torch.float32)
    is_silent = detect_silence(audio, PowerSpectrum(160, 160), window_frames=125, margin_frames=25)
    assert is_silent[0].all()
    assert not is_silent[1:, :300].any()


def test_silent_video_is_scored_from_its_frames(tmp_path, networks):
    images = [make_grey_image(level) for level in range(0, 200, 20)]
    path = write_video(tmp_path / "a.mp4", images, rate=5, waveform=np.zeros(2 * VIDEO_SAMPLE_RATE))
    expected = score_scene(build_inference(networks["audiovisual"], modalities=["visual"]), path)
    assert expected.min() > 0
    np.testing.assert_allclose(
        score_scene(build_inference(networks["audiovisual"]), path), expected, atol=1e-6
    )


def test_silence_mask_is_independent_of_chunk_size(tmp_path, networks):
    path = write_audio(tmp_path / "a.wav", generate_quiet_call())
    expected = score_scene(build_inference(networks["audio"]), path)
    assert 0 < np.count_nonzero(expected[:, 0]) < len(expected)
    np.testing.assert_allclose(
        score_scene(build_inference(networks["audio"], chunk_seconds=1), path), expected, atol=1e-5
    )
