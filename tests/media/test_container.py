import wave

import av
import numpy as np
import pytest
from PIL import Image

from chimpbench.errors import MediaError
from chimpbench.media import container
from chimpbench.media.container import MediaInfo, get_clock_origin, open_media, probe_media
from tests.helpers.video import make_grey_image, truncate_file, write_flash_and_beep, write_video


def write_wav(path):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(bytes(4 * 32_000))
    return path


@pytest.mark.parametrize(
    ("name", "video_options", "duration"),
    [
        ("base.mp4", {}, 4.0),
        ("cut.mp4", {"start": -0.6}, 3.4),
        ("late.mp4", {"start": 10}, 4.0),
        ("late.ts", {"start": 10}, 4.0),
        ("late.mkv", {"start": 10}, 4.0),
        ("late.flv", {"start": 10, "audio": False}, 4.0),
        ("offset.mkv", {"audio_offset": 0.5}, 4.5),
        ("unfinished.mkv", {"container_options": {"live": "1"}}, 4.0),
        ("b_frames.avi", {}, 4.0),
        ("b_frames.asf", {}, 4.0),
        ("program.mpg", {"codec": "mpeg2video"}, 4.0),
    ],
)
def test_duration_is_measured_from_the_first_displayed_frame(tmp_path, name, video_options, duration):
    media_info = probe_media(write_flash_and_beep(tmp_path / name, **video_options))
    assert media_info == MediaInfo(
        pytest.approx(duration, abs=0.03), video_options.get("audio", 1), True, False
    )


def test_aac_duration_is_not_estimated_from_the_initial_bit_rate(tmp_path):
    waveform = np.zeros((1, 20 * 16_000), np.float32)
    waveform[0, 160_000:] = np.random.default_rng(0).uniform(-0.5, 0.5, 160_000)
    frame = av.AudioFrame.from_ndarray(waveform, format="fltp", layout="mono")
    frame.sample_rate = 16_000
    with av.open(tmp_path / "quiet_start.aac", "w") as file:
        stream = file.add_stream("aac", 16_000, layout="mono", options={"aac_coder": "fast"})
        file.mux(stream.encode(frame) + stream.encode())
    assert probe_media(tmp_path / "quiet_start.aac").duration == pytest.approx(20, abs=0.2)


def test_clock_origin_is_the_first_frame_timestamp(tmp_path):
    assert get_clock_origin(write_flash_and_beep(tmp_path / "late.ts", start=10)) == pytest.approx(10)
    assert get_clock_origin(write_wav(tmp_path / "tone.wav")) is None


@pytest.mark.parametrize("suffix", [".mp4", ".avi", ".mkv", ".asf"])
def test_truncated_video_is_detected(tmp_path, suffix):
    video_options = {"container_options": {"movflags": "faststart"}} if suffix == ".mp4" else {}
    path = write_flash_and_beep(tmp_path / f"video{suffix}", **video_options)
    assert not probe_media(path).is_truncated
    assert probe_media(truncate_file(path, 0.8)).is_truncated


def test_truncated_wav_has_the_duration_of_its_remaining_samples(tmp_path):
    path = write_wav(tmp_path / "tone.WAV")
    assert probe_media(path) == MediaInfo(4.0, 1, has_video=False, is_truncated=False)
    assert probe_media(truncate_file(path, 0.5)) == MediaInfo(
        pytest.approx(2.0, abs=0.01), 1, False, is_truncated=True
    )


def test_image_with_a_percent_sign_in_its_name_has_zero_duration(tmp_path):
    path = tmp_path / "50%d.JPG"
    Image.fromarray(make_grey_image(0)).save(path)
    assert probe_media(path) == MediaInfo(0.0, 0, has_video=True, is_truncated=False)


@pytest.mark.parametrize("name", ["bad.mp4", "bad.jpg"])
@pytest.mark.parametrize(
    ("content", "reason"), [(None, "no such file"), (b"", "empty"), (b"not media" * 50, "cannot be read")]
)
def test_unreadable_file_error_has_the_reason_but_not_the_path(tmp_path, name, content, reason):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(MediaError, match=reason) as error:
        probe_media(tmp_path / name)
    assert name not in str(error.value)


def test_frames_and_images_above_the_pixel_limit_are_rejected(tmp_path, monkeypatch):
    video_path = write_video(tmp_path / "large.mp4", [make_grey_image(0)])
    image_path = tmp_path / "large.png"
    Image.fromarray(make_grey_image(0)).save(image_path)
    monkeypatch.setattr(container, "MAX_PIXELS", 10_000)
    for path in (video_path, image_path):
        with pytest.raises(MediaError, match="limit"):
            probe_media(path)


def test_ffmpeg_errors_inside_the_block_become_media_errors(tmp_path):
    path = write_video(tmp_path / "video.mp4", [make_grey_image(0)])
    with pytest.raises(MediaError, match="cannot be read"), open_media(path) as file:
        file.streams.video[0].decode(av.Packet(b"\xff" * 100))
