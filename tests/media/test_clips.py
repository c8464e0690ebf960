import numpy as np
import pytest

from chimpbench.media.audio import stream_audio
from chimpbench.media.audio_excerpts import read_excerpt
from chimpbench.media.clips import write_video_clip
from chimpbench.media.container import VIDEO_SUFFIXES, probe_media
from chimpbench.media.video import read_frames, read_frames_between
from tests.helpers.audio import write_audio
from tests.helpers.video import SAMPLES, make_grey_image, needs_samples, write_flash_and_beep, write_video

VIDEO_FORMATS = [
    ("a.mp4", {}),
    ("a.mts", {"start": 10, "interlaced": True}),
    ("a.mkv", {}),
    ("a.avi", {"codec": "mpeg4"}),
    ("a.mpg", {"codec": "mpeg2video"}),
    ("a.asf", {"codec": "wmv2", "options": {"bf": "0"}}),
]


def assert_seek_matches_full_decode(path, start, end):
    frames = read_frames_between(path, start, end)
    expected = (frame for frame in read_frames(path) if frame.end > start + 1e-3 and frame.time < end)
    for frame, expected_frame in zip(frames, expected, strict=True):
        assert frame.time == pytest.approx(expected_frame.time, abs=1e-3)
        assert frame.resize_image(32).tobytes() == expected_frame.resize_image(32).tobytes()


@pytest.mark.parametrize(("name", "options"), VIDEO_FORMATS)
def test_seeking_gives_the_frames_of_a_full_decode(tmp_path, name, options):
    path = write_video(tmp_path / name, [make_grey_image(index, 32, 32) for index in range(250)], **options)
    for start in (0, 1.99, 4.01, 7.3, 9.7):
        assert_seek_matches_full_decode(path, start, start + 0.5)


@pytest.mark.slow
@needs_samples
def test_seeking_in_real_camera_files():
    paths = [path for path in SAMPLES.rglob("*") if path.suffix.lower() in VIDEO_SUFFIXES]
    assert paths
    for path in paths:
        start = 0.6 * probe_media(path).duration + 0.0123
        assert_seek_matches_full_decode(path, start, start + 0.3)


@pytest.mark.parametrize(("name", "options"), [*VIDEO_FORMATS[:4], ("a.mkv", {"audio_offset": 1.5})])
def test_a_clip_keeps_sound_and_picture_in_time(tmp_path, name, options):
    path = write_flash_and_beep(tmp_path / name, **options)
    source_audio = np.nan_to_num(np.concatenate(list(stream_audio(path, 8000))))
    write_video_clip(path, (1.2, 3.8), tmp_path / "clip.mp4", {"preset": "ultrafast"})
    flash_time = next(frame.time for frame in read_frames(tmp_path / "clip.mp4") if frame.pixels.mean() > 128)
    audio = np.concatenate(list(stream_audio(tmp_path / "clip.mp4", 8000)))
    assert flash_time == pytest.approx(0.8, abs=0.002)
    assert (audio > 0.2).argmax() / 8000 == pytest.approx(
        (source_audio > 0.2).argmax() / 8000 - 1.2, abs=0.005
    )


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".mp3", ".m4a"])
def test_an_excerpt_has_the_samples_of_a_full_decode(tmp_path, suffix):
    times = np.arange(6 * 16_000) / 16_000
    path = write_audio(tmp_path / f"a{suffix}", 0.5 * np.sin(2 * np.pi * 150 * times**2))
    full = np.concatenate(list(stream_audio(path, 16_000)))
    for start in (0, 4):
        samples, sample_rate = read_excerpt(path, start, start + 1, "mix")
        assert np.abs(samples - full[start * sample_rate :][:sample_rate]).mean() < 0.01
