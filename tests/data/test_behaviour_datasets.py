import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader

from chimpbench.data.background_segments import BackgroundSegments
from chimpbench.data.behaviour_datasets import BehaviourTrainingDataset, list_sequences
from chimpbench.data.chunk_reader import ChunkReader, InputSpec
from chimpbench.media.cache import Cache
from chimpbench.networks import AudioEncoder, BehaviourNetwork, VisualEncoder
from chimpbench.study.labels import NEGATIVE, POSITIVE, UNKNOWN, Labels
from chimpbench.study.tables import Study
from chimpbench.transforms import AddBackgroundNoise
from tests.helpers.audio import SAMPLE_RATE, generate_tone, write_audio
from tests.helpers.video import write_flash_and_beep

TINY_BACKBONE = {"backbone": "test_resnet", "pretrained": False}
FULL_FRAME_TRACKS = {"1": [np.array([[0.0, 0, 0, 160, 120], [3.3, 0, 0, 160, 120]])]}
FPS = 25


def open_recording(path, input_spec, event_rows, tracks=None, reviewed=None):
    """Return the readers by file, and the labels, of a study of one recording."""
    events = pd.DataFrame(event_rows, columns=["start", "end", "label"]).assign(file=path.name, track="1")
    study = Study(path.parent, pd.DataFrame({"file": [path.name]}), events, reviewed=reviewed)
    readers = {path.name: ChunkReader(path, input_spec, tracks, Cache.from_config())}
    return readers, Labels(study, study.classes)


def build_dataset(readers, labels, **arguments):
    return BehaviourTrainingDataset(list_sequences(readers, labels), labels, **arguments)


def find_onsets(example):
    """Return the seconds from the first point to the flash and to the beep, or None if either is cut off."""
    is_bright = example["visual"].mean(axis=(1, 2, 3)) > 128
    is_loud = np.abs(example["audio"]) > 0.2
    if not is_bright.any() or not is_loud.any() or is_bright[0] or is_loud[:100].any():
        return None
    flash_onset = (is_bright.argmax() - example["visual_points"][0]) / FPS
    beep_onset = (is_loud.argmax() - example["audio_points"][0]) / SAMPLE_RATE
    return flash_onset, beep_onset


@pytest.fixture(scope="module")
def audio_input_spec():
    return InputSpec.from_network(BehaviourNetwork({"audio": AudioEncoder(**TINY_BACKBONE)}, ["x"]))


@pytest.fixture(scope="module")
def audiovisual_input_spec():
    timing = {"window_seconds": 0.6, "stride_seconds": 0.1, "chunk_point_count": 11}
    encoders = {
        "audio": AudioEncoder(**TINY_BACKBONE, **timing),
        "visual": VisualEncoder(**TINY_BACKBONE, image_size=32, fps=FPS, **timing),
    }
    return InputSpec.from_network(BehaviourNetwork(encoders, ["x"], **timing))


def test_rare_classes_are_sampled_often_and_equally(tmp_path, audio_input_spec):
    path = write_audio(tmp_path / "a.flac", np.zeros(600 * SAMPLE_RATE))
    events = [(100, 106, "one percent"), (400.2, 400.2, "point event")]
    dataset = build_dataset(*open_recording(path, audio_input_spec, events))
    has_class = [(dataset[index]["targets"] == POSITIVE).any(axis=0) for index in range(400)]
    assert np.mean(has_class, axis=0) == pytest.approx([0.25, 0.25], abs=0.06)


def test_targets_are_labelled_exactly_in_reviewed_intervals(tmp_path, audio_input_spec):
    # A sample's value encodes its time.
    path = write_audio(tmp_path / "a.wav", np.arange(30 * SAMPLE_RATE) / (30 * SAMPLE_RATE))
    reviewed = pd.DataFrame({"file": ["a.wav"], "start": [10.0], "end": [13.0]})
    events = [(11, 12, "x"), (14, 15, "x")]
    dataset = build_dataset(*open_recording(path, audio_input_spec, events, reviewed=reviewed))
    examples = [dataset[index] for index in range(50)]
    times = np.concatenate(
        [example["audio"][0] * 30 + example["audio_points"] / SAMPLE_RATE for example in examples]
    )
    targets = np.concatenate([example["targets"][:, 0] for example in examples])
    distances = np.abs(times - 11.5)
    assert set(targets[distances < 0.48]) == {POSITIVE}
    assert set(targets[(distances > 0.52) & (distances < 1.48)]) == {NEGATIVE}
    assert set(targets[distances > 1.52]) == {UNKNOWN}
    assert set(targets[np.abs(times - 14.5) < 0.48]) == {UNKNOWN}


def test_background_noise_comes_from_reviewed_intervals_without_events(tmp_path, audio_input_spec):
    waveform = np.concatenate([generate_tone(4, frequency) for frequency in (1000, 2000, 3000)])
    path = write_audio(tmp_path / "a.wav", waveform)
    reviewed = pd.DataFrame({"file": ["a.wav"], "start": [0.0], "end": [8.0]})
    recording = open_recording(path, audio_input_spec, [(0, 4, "x")], reviewed=reviewed)
    segments = BackgroundSegments.from_recordings(*recording)
    add_noise = AddBackgroundNoise(probability=1, snr_db=[10, 10])
    chunk = generate_tone(2, 500).astype(np.float32)
    for seed in range(10):
        noise = add_noise(chunk, False, segments.sample_noise, np.random.default_rng(seed)) - chunk
        amplitudes = np.abs(np.fft.rfft(noise))[[2000, 4000, 6000]] / SAMPLE_RATE
        np.testing.assert_allclose(amplitudes, [0, 0.5 / 10**0.5, 0], atol=1e-3)
    assert BackgroundSegments.from_recordings(*open_recording(path, audio_input_spec, [(0, 12, "x")])) is None


@pytest.mark.parametrize("is_positive", [False, True])
def test_background_noise_can_be_limited_to_positives(is_positive):
    waveform = generate_tone(0.1, 500).astype(np.float32)
    add_noise = AddBackgroundNoise(probability=1, positives_only=True)
    rng = np.random.default_rng(0)
    result = add_noise(waveform, is_positive, lambda count, rng: rng.normal(size=count), rng)
    assert np.array_equal(result, waveform) != is_positive


@pytest.mark.parametrize(
    ("name", "options", "flash_time", "beep_time"),
    [
        ("base.mp4", {}, 2.0, 2.0),
        ("vfr.mp4", {"vfr": True}, 2.0, 2.0),
        ("late.ts", {"start": 10}, 2.0, 2.0),
        ("cut.mp4", {"start": -0.6}, 1.4, 1.4),
        ("offset.mkv", {"audio_offset": 0.5}, 2.0, 2.5),
        ("00001.mts", {"interlaced": True, "start": 1.4}, 2.0, 2.0),
    ],
)
def test_audio_video_and_targets_are_aligned_within_one_frame(
    tmp_path, audiovisual_input_spec, name, options, flash_time, beep_time
):
    path = write_flash_and_beep(tmp_path / name, **options)
    events = [(flash_time, flash_time + 0.2, "x")]
    readers, labels = open_recording(path, audiovisual_input_spec, events, FULL_FRAME_TRACKS)
    scoring_example = readers[name].read_scoring_example("1", np.arange(12, 27))
    assert find_onsets(scoring_example) == pytest.approx((flash_time - 1.2, beep_time - 1.2), abs=0.005)

    dataset = build_dataset(readers, labels)
    examples = [example for example in map(dataset.__getitem__, range(30)) if find_onsets(example)]
    assert len(examples) >= 5
    for example in examples:
        flash_onset, beep_onset = find_onsets(example)
        assert beep_onset - flash_onset == pytest.approx(beep_time - flash_time, abs=0.025)
        positive_times = np.flatnonzero(example["targets"][:, 0] == POSITIVE) * 0.1
        assert ((positive_times > flash_onset - 0.025) & (positive_times < flash_onset + 0.225)).all()
    assert sum((example["targets"] == POSITIVE).any() for example in examples) >= 5


@pytest.mark.slow
def test_batches_are_equal_in_spawned_workers_and_have_no_float64(tmp_path, audiovisual_input_spec):
    path = write_flash_and_beep(tmp_path / "a.mp4")
    recording = open_recording(path, audiovisual_input_spec, [(2.0, 2.2, "x")], FULL_FRAME_TRACKS)
    dataset = build_dataset(
        *recording,
        background_noise=AddBackgroundNoise(probability=1),
        background_segments=BackgroundSegments.from_recordings(*recording),
    )
    (expected,) = DataLoader(pickle.loads(pickle.dumps(dataset)), 2, sampler=range(2))
    (actual,) = DataLoader(dataset, 2, sampler=range(2), num_workers=1, multiprocessing_context="spawn")
    torch.testing.assert_close(actual, expected, equal_nan=True)
    assert torch.float64 not in {tensor.dtype for tensor in actual.values()}  # Apple's GPUs reject it
