import numpy as np
import pytest

from chimpbench.media.audio import stream_audio
from chimpbench.media.downmix import Downmixer
from tests.helpers.audio import SAMPLE_RATE, write_audio


def decode_channels(directory, left, right):
    """Return the mix and each channel of a stereo file."""
    path = write_audio(directory / "a.wav", np.stack([left, right]))
    return [np.concatenate(list(stream_audio(path, SAMPLE_RATE, channel))) for channel in ("mix", 1, 2)]


@pytest.mark.parametrize(("gain", "offset"), [(-1.0, 0.0), (-0.5, 0.0), (-1.1, 0.0), (-1.0, 0.3)])
def test_opposite_phase_gives_the_first_channel(tmp_path, gain, offset):
    signal, noise = np.random.default_rng(0).normal(0, 0.1, (2, 17 * SAMPLE_RATE))
    mixed, left, _ = decode_channels(tmp_path, signal + offset, gain * signal + 0.2 * noise + offset)
    np.testing.assert_array_equal(mixed, left)


@pytest.mark.parametrize(("signal_gain", "noise_gain"), [(1.0, 0.0), (0.0, 1.0), (-0.3, 1.0), (0.0, 0.0)])
def test_ordinary_stereo_gives_the_mean(tmp_path, signal_gain, noise_gain):
    signal, noise = np.random.default_rng(0).normal(0, 0.1, (2, 2 * SAMPLE_RATE))
    mixed, left, right = decode_channels(tmp_path, signal, signal_gain * signal + noise_gain * noise)
    np.testing.assert_array_equal(mixed, (left + right) / 2)


def test_channel_selection_follows_polarity_and_ignores_short_blocks():
    signal = np.random.default_rng(0).normal(0, 0.1, (SAMPLE_RATE, 1)).astype(np.float32)
    in_phase = signal * np.float32([1, 0.5])
    inverted = signal * np.float32([1, -1])
    downmixer = Downmixer(SAMPLE_RATE)
    np.testing.assert_allclose(downmixer.mix_block(in_phase), in_phase.mean(axis=1))
    np.testing.assert_array_equal(downmixer.mix_block(inverted), signal[:, 0])
    np.testing.assert_array_equal(downmixer.mix_block(in_phase[:16]), signal[:16, 0])
    np.testing.assert_allclose(downmixer.mix_block(in_phase), in_phase.mean(axis=1))
