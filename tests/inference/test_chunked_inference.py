import copy

import numpy as np
import pytest

from chimpbench.inference.chunked_inference import ChunkedInference
from chimpbench.media.cache import Cache
from chimpbench.runtime.devices import DeviceExecutor
from tests.helpers.audio import generate_background_audio, write_audio
from tests.helpers.networks import build_random_network
from tests.helpers.video import write_flash_and_beep, write_video


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    events = [(3, 4, "hoot"), (11, 13, "knock"), (21.5, 22, "hoot")]
    return write_audio(
        tmp_path_factory.mktemp("audio") / "a.wav", generate_background_audio(0, events, seconds=23.3)
    )


def score_recording(network, path, tracks=None, **options):
    inference = ChunkedInference(
        copy.deepcopy(network),
        Cache.from_config(),
        DeviceExecutor.from_names("auto", "fp32"),
        **options,
    )
    return inference.score_recording(inference.open_recording(path, tracks)).subjects


@pytest.mark.slow
@pytest.mark.parametrize("overrides", [(), ("model.window=0.3", "model.stride=0.1")])
def test_resnet_scores_are_independent_of_chunk_and_batch_size(recording, overrides):
    network = build_random_network(*overrides)
    points, expected = score_recording(network, recording, chunk_seconds=600)[""]
    assert points.tolist() == list(range(int(23.3 / network.stride_seconds + 1e-6) + 1))
    assert expected.std(axis=0).min() > 0.003
    for options in (
        {"chunk_seconds": 1.7},
        {"chunk_seconds": 4, "batch_size": 5},
        {"chunk_seconds": 9, "stream": False},
    ):
        np.testing.assert_allclose(score_recording(network, recording, **options)[""][1], expected, atol=1e-5)


def test_scores_are_independent_of_thread_count(recording, request):
    network = build_random_network("model.audio.backbone=test_resnet")
    expected = score_recording(network, recording, chunk_seconds=2)[""][1]
    request.getfixturevalue("three_threads")
    np.testing.assert_allclose(
        score_recording(network, recording, chunk_seconds=2)[""][1], expected, atol=1e-6
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("override", "point_count"),
    [("model.audio.backbone=mobilenetv3_small_050", 7), ("model.scoring=window", 1)],
)
def test_network_with_global_receptive_field_keeps_training_chunk_length(recording, override, point_count):
    network = build_random_network(override, chunk_points=point_count)
    inference = ChunkedInference(
        copy.deepcopy(network), Cache.from_config(), DeviceExecutor.from_names(), chunk_seconds=20
    )
    assert inference.chunk_point_count == point_count
    expected = score_recording(network, recording)[""][1]
    assert expected.shape == (47, 2)
    np.testing.assert_allclose(
        score_recording(network, recording, chunk_seconds=20, batch_size=1)[""][1], expected, atol=1e-5
    )


@pytest.mark.slow
def test_track_scores_are_independent_of_chunk_size_and_skip_gaps(tmp_path):
    rng = np.random.default_rng(0)
    frames = [
        np.kron(rng.integers(256, size=(3, 4, 3)), np.ones((16, 16, 1))).astype(np.uint8) for _ in range(200)
    ]
    path = write_video(
        tmp_path / "a.mp4", frames, rate=10, waveform=rng.normal(0, 0.1, 20 * 48_000).astype("f4")
    )
    intervals = [(0.3, 14.2), (17.0, 17.6)]
    tracks = {"1": [np.array([[start, 0, 0, 30, 30], [end, 20, 10, 60, 40]]) for start, end in intervals]}
    network = build_random_network("model=audiovisual", "model.audio.backbone=test_resnet")
    points, expected = score_recording(network, path, tracks)["1"]
    assert points.tolist() == [*range(1, 29), 34, 35]
    np.testing.assert_allclose(
        score_recording(network, path, tracks, chunk_seconds=3)["1"][1], expected, atol=1e-4
    )


def test_video_without_audio_matches_visual_modality_alone(tmp_path):
    network = build_random_network("model=audiovisual", "model.audio.backbone=test_resnet")
    with_audio = write_flash_and_beep(tmp_path / "loud.mp4")
    without_audio = write_flash_and_beep(tmp_path / "mute.mp4", audio=False)
    visual_scores = score_recording(network, with_audio, modalities=["visual"])[""][1]
    np.testing.assert_array_equal(score_recording(network, without_audio)[""][1], visual_scores)
    assert np.abs(score_recording(network, with_audio)[""][1] - visual_scores).max() > 1e-3
