from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest

from chimpbench.media.audio import stream_audio
from chimpbench.media.audio_readers import CachedAudioReader
from chimpbench.media.cache import Cache
from chimpbench.media.crops import cache_crops
from chimpbench.media.damage import Damage, describe_damage, record_damage, subtract_damage
from chimpbench.media.video import read_frames
from tests.helpers.audio import SAMPLE_RATE, generate_tone, write_audio
from tests.helpers.video import SAMPLE_RATE as VIDEO_SAMPLE_RATE
from tests.helpers.video import corrupt_packets, write_flash_and_beep, write_video

TS_PACKET_BYTES = 188


def write_noise_then_tone(path, codec=None):
    """Write 4 s of noise and 1 s of a loud tone at 48 kHz."""
    noise = np.random.default_rng(0).normal(0, 0.02, 4 * 48_000)
    return write_audio(path, np.r_[noise, generate_tone(1, rate=48_000)], 48_000, codec)


def clear_middle_bytes(path, byte_count):
    content = bytearray(path.read_bytes())
    offset = int(0.45 * len(content))
    content[offset : offset + byte_count] = bytes(byte_count)
    path.write_bytes(content)


def find_tone_onset(samples):
    """Return the time in seconds of the first loud sample after 3.5 s, which is past the damage."""
    return 3.5 + np.argmax(np.abs(samples[int(3.5 * SAMPLE_RATE) :]) > 0.3) / SAMPLE_RATE


def decode_audio(path):
    with record_damage(path) as log:
        samples = np.concatenate(list(stream_audio(path, SAMPLE_RATE)))
    return samples, log.intervals


def decode_video(path):
    with record_damage(path) as log:
        times = [frame.time for frame in read_frames(path)]
    return times, log.intervals


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [
        (".ac3", "ac3"),
        (".mp3", "libmp3lame"),
        (".m4a", "aac"),
        (".flac", "flac"),
        (".opus", "libopus"),
        (".ts", "ac3"),
    ],
)
def test_corrupt_audio_is_reported_and_later_samples_keep_their_time(tmp_path, suffix, codec):
    path = write_noise_then_tone(tmp_path / f"a{suffix}", codec)
    intact, intervals = decode_audio(path)
    assert intervals == []
    clear_middle_bytes(path, 2000)
    samples, intervals = decode_audio(path)
    missing_times = np.flatnonzero(np.isnan(samples)) / SAMPLE_RATE
    assert {damage.kind for damage in intervals} == {"audio"}
    assert (intervals[0].start, intervals[-1].end) == pytest.approx(missing_times[[0, -1]], abs=0.002)
    assert find_tone_onset(samples) == pytest.approx(find_tone_onset(intact), abs=0.002)


@pytest.mark.parametrize("codec", ["ac3", "eac3", "aac", "mp2"])
def test_a_lost_transport_packet_leaves_a_gap(tmp_path, codec):
    path = write_noise_then_tone(tmp_path / "a.ts", codec)
    intact, _ = decode_audio(path)
    with av.open(path) as container:
        offsets = [packet.pos for packet in container.demux() if packet.pos and packet.pos > 0]
    lost_offset = offsets[len(offsets) // 2] + TS_PACKET_BYTES
    content = path.read_bytes()
    path.write_bytes(content[:lost_offset] + content[lost_offset + TS_PACKET_BYTES :])
    samples, intervals = decode_audio(path)
    assert 0.01 < sum(damage.end - damage.start for damage in intervals) < 0.5
    assert np.isnan(samples).any()
    assert len(samples) == pytest.approx(len(intact), abs=0.002 * SAMPLE_RATE)


def test_video_damage_lasts_until_the_next_key_frame(tmp_path):
    path = write_flash_and_beep(tmp_path / "a.mp4", options={"bf": "0"})
    assert decode_video(path)[1] == []
    assert decode_video(corrupt_packets(path, range(20, 25)))[1] == [Damage("video", 0.8, 2.0)]


@pytest.mark.parametrize(("suffix", "codec"), [(".avi", "mpeg4"), (".mkv", "libx264"), (".asf", "wmv2")])
def test_packets_that_the_demuxer_skips_are_reported_and_shift_nothing(tmp_path, suffix, codec):
    rng = np.random.default_rng(0)
    path = write_video(
        tmp_path / f"a{suffix}",
        rng.integers(0, 256, (100, 48, 64, 3), np.uint8),
        codec=codec,
        options={"g": "10", "bf": "0"},
        waveform=rng.normal(0, 0.05, 4 * VIDEO_SAMPLE_RATE),
    )
    clear_middle_bytes(path, path.stat().st_size // 10)
    times, intervals = decode_video(path)
    gap_index = np.diff(times).argmax()
    assert len(times) < 95
    assert times[-1] == pytest.approx(3.96)
    assert intervals[0].start <= times[gap_index] + 0.041
    assert intervals[-1].end >= times[gap_index + 1] - 0.001
    samples, intervals = decode_audio(path)
    assert len(samples) / SAMPLE_RATE == pytest.approx(4.0, abs=0.01)
    assert [damage.kind for damage in intervals] == ["audio"]


def test_a_variable_frame_rate_and_a_late_start_are_not_damage(tmp_path):
    path = write_flash_and_beep(tmp_path / "a.mkv", vfr=True, audio_offset=0.5)
    assert decode_video(path)[1] == decode_audio(path)[1] == []


def test_cache_hits_report_the_same_damage_from_any_thread(tmp_path):
    cache = Cache(tmp_path / "cache")
    video_path = corrupt_packets(write_flash_and_beep(tmp_path / "a.mp4", options={"bf": "0"}), range(20, 25))
    audio_path = write_noise_then_tone(tmp_path / "a.flac")
    clear_middle_bytes(audio_path, 2000)
    expected = decode_video(video_path)[1], decode_audio(audio_path)[1]
    assert all(expected)
    for _ in range(2):
        with (
            record_damage(video_path) as video_log,
            record_damage(audio_path) as audio_log,
            ThreadPoolExecutor() as pool,
        ):
            pool.submit(cache_crops, cache, video_path, None, 16)
            pool.submit(CachedAudioReader, audio_path, SAMPLE_RATE, "mix", cache)
        assert (video_log.intervals, audio_log.intervals) == expected


def test_damage_is_described_and_subtracted():
    intervals = [Damage("audio", 1.0, 2.0), Damage("video", 1.5, 6.0), Damage("truncated", 9.0, 9.0)]
    assert subtract_damage(np.array([[0.0, 4.0], [5.0, 9.0]]), intervals).tolist() == [[0, 1], [6, 9]]
    assert describe_damage(intervals[:2]) == "damaged audio at 1.00-2.00 s; damaged video at 1.50-6.00 s"
    assert "cut off" in describe_damage(intervals)
    assert describe_damage([]) == ""
