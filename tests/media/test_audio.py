import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chimpbench.errors import MediaError
from chimpbench.media.audio import NoAudioStreamError, stream_audio
from chimpbench.media.audio_readers import CachedAudioReader, StreamingAudioReader
from chimpbench.media.cache import Cache
from chimpbench.media.container import probe_media
from chimpbench.media.frame_indices import find_frame_indices
from chimpbench.media.video import read_frames
from tests.helpers.audio import SAMPLE_RATE, generate_tone, write_audio
from tests.helpers.video import SAMPLES, needs_samples, write_flash_and_beep


def decode_audio(path, channel="mix"):
    return np.concatenate(list(stream_audio(path, SAMPLE_RATE, channel)))


def find_onset_time(waveform):
    return np.flatnonzero(np.abs(np.nan_to_num(waveform)) > 0.2)[0] / SAMPLE_RATE


@pytest.mark.parametrize(
    ("name", "rate"),
    [
        ("a.wav", 8000),
        ("a.wav", 44_100),
        ("a.flac", 96_000),
        ("a.mp3", 44_100),
        ("a.m4a", 48_000),
        ("a.opus", 48_000),
    ],
)
def test_onset_time_is_preserved_in_every_format(tmp_path, name, rate):
    waveform = decode_audio(
        write_audio(tmp_path / name, np.r_[np.zeros(20 * rate), generate_tone(1, rate=rate)], rate)
    )
    assert find_onset_time(waveform) == pytest.approx(20.0, abs=0.002)
    assert len(waveform) / SAMPLE_RATE == pytest.approx(21.0, abs=0.03)
    assert not np.isnan(waveform).any()


@pytest.mark.parametrize(
    ("name", "video_options", "beep_time", "flash_index"),
    [
        ("base.mp4", {}, 2.0, 50),
        ("vfr.mp4", {"vfr": True}, 2.0, 30),
        ("late.ts", {"start": 10}, 2.0, 50),
        ("cut.mp4", {"start": -0.6}, 1.4, 35),
        ("base.avi", {}, 2.0, 50),
    ],
)
def test_audio_is_aligned_with_video_frames(tmp_path, name, video_options, beep_time, flash_index):
    path = write_flash_and_beep(tmp_path / name, **video_options)
    assert find_onset_time(decode_audio(path)) == pytest.approx(beep_time, abs=0.003)
    frame_indices = find_frame_indices(path, np.array([beep_time - 0.01, beep_time, beep_time + 0.03]))
    assert frame_indices.tolist() == [flash_index - 1, flash_index, flash_index]


def test_samples_before_a_late_audio_start_are_nan(tmp_path):
    waveform = decode_audio(write_flash_and_beep(tmp_path / "offset.mkv", audio_offset=0.5))
    assert find_onset_time(waveform) == pytest.approx(2.5, abs=0.002)
    assert np.flatnonzero(np.isnan(waveform)).tolist() == list(range(SAMPLE_RATE // 2))


def test_video_without_audio_raises_no_audio_stream_error(tmp_path):
    with pytest.raises(NoAudioStreamError):
        decode_audio(write_flash_and_beep(tmp_path / "mute.mp4", audio=False))


def test_header_only_wav_raises_and_truncated_wav_warns(tmp_path, capsys):
    content = write_audio(tmp_path / "tone.wav", generate_tone(4)).read_bytes()
    (tmp_path / "empty.WAV").write_bytes(content[:44])
    (tmp_path / "half.WAV").write_bytes(content[:64044])
    with pytest.raises(MediaError, match="empty"):
        decode_audio(tmp_path / "empty.WAV")
    assert len(decode_audio(tmp_path / "half.WAV")) == 2 * SAMPLE_RATE
    assert "half.WAV is cut off: it ends at 2.0 s" in capsys.readouterr().err


def test_corrupt_bytes_leave_a_gap_without_shifting_later_samples(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.02, 20 * SAMPLE_RATE)
    path = write_audio(tmp_path / "a.flac", np.r_[noise, generate_tone(1)])
    content = bytearray(path.read_bytes())
    content[100_000:140_000] = bytes(40_000)
    path.write_bytes(content)
    waveform = decode_audio(path)
    assert find_onset_time(waveform) == pytest.approx(20.0, abs=0.002)
    assert 1.0 < np.isnan(waveform).sum() / SAMPLE_RATE < 3.0


def test_channel_selection_and_mix_of_opposite_phase_24_bit_96_khz_stereo(tmp_path, capsys):
    tone = generate_tone(2, rate=96_000)
    path = write_audio(tmp_path / "anti.wav", np.stack([tone, -tone]), 96_000, "pcm_s24le")
    left_channel = decode_audio(path, 1)
    assert len(left_channel) == 32_000
    np.testing.assert_allclose(left_channel[100:-100], generate_tone(2)[100:-100], atol=1e-3)
    np.testing.assert_allclose(decode_audio(path, 2), -left_channel, atol=1e-5)
    np.testing.assert_array_equal(decode_audio(path), left_channel)
    assert not capsys.readouterr().err
    with pytest.raises(MediaError, match="no channel 3"):
        decode_audio(path, 3)


def test_resampling_does_not_alias(tmp_path):
    path = write_audio(tmp_path / "bat.wav", generate_tone(1, 15_000, 48_000), 48_000)
    assert np.abs(decode_audio(path)[200:-200]).max() < 1e-3


@pytest.fixture(scope="module")
def long_noise(tmp_path_factory):
    directory = tmp_path_factory.mktemp("noise")
    path = write_audio(directory / "noise.wav", np.random.default_rng(0).normal(0, 0.1, 40 * SAMPLE_RATE))
    return path, Cache(directory / "cache"), decode_audio(path).astype(np.float16)


@settings(max_examples=12)
@given(
    st.lists(
        st.tuples(st.integers(-SAMPLE_RATE, 41 * SAMPLE_RATE), st.integers(1, 20 * SAMPLE_RATE)), max_size=4
    ).map(sorted)
)
def test_streaming_and_cached_readers_return_the_same_samples(long_noise, reads):
    path, cache, expected = long_noise
    padded = np.pad(expected, (SAMPLE_RATE, 30 * SAMPLE_RATE), constant_values=np.nan)
    for reader in (
        StreamingAudioReader(path, SAMPLE_RATE, "mix"),
        CachedAudioReader(path, SAMPLE_RATE, "mix", cache),
    ):
        for start, count in reads:
            np.testing.assert_array_equal(reader.read(start, count), padded[SAMPLE_RATE + start :][:count])
        assert reader.count_samples() == len(expected)


def test_cached_reader_recomputes_an_evicted_entry(long_noise):
    path, cache, expected = long_noise
    reader = CachedAudioReader(path, SAMPLE_RATE, "mix", cache)
    shutil.rmtree(cache.directory)
    np.testing.assert_array_equal(reader.read(5, 10), expected[5:15])


@needs_samples
def test_frame_indices_and_audio_duration_of_sample_camera_files():
    paths = [path for path in sorted((SAMPLES / "camera-files").iterdir()) if path.suffix != ".md"]
    assert len(paths) == 7
    for path in paths:
        times = np.array([frame.time for frame in read_frames(path)])
        assert find_frame_indices(path, times).tolist() == list(range(len(times))), path.name
        if (media_info := probe_media(path)).channels:
            waveform = decode_audio(path)
            assert len(waveform) / SAMPLE_RATE == pytest.approx(media_info.duration, abs=0.3), path.name
            assert np.isnan(waveform).mean() < 0.1, path.name
