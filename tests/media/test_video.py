from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from chimpbench.errors import MediaError
from chimpbench.media.container import MEDIA_SUFFIXES, get_clock_origin, probe_media
from chimpbench.media.image import FrameConverter
from chimpbench.media.video import read_frames
from tests.helpers.video import (
    SAMPLES,
    corrupt_packets,
    find_patch_box,
    make_grey_image,
    make_patch_image,
    needs_samples,
    truncate_file,
    write_flash_and_beep,
    write_video,
)


def find_first_flash(frames):
    return next(frame for frame in frames if frame.pixels.mean() > 128)


def find_beep_time(path):
    with av.open(path) as file:
        for frame in file.decode(audio=0):
            samples = frame.to_ndarray()[0] / (2**15 if frame.format.name.startswith("s16") else 1)
            if (loud_indices := np.flatnonzero(abs(samples) > 0.2)).size:
                return frame.time + loud_indices[0] / frame.sample_rate - get_clock_origin(path)
    return None


def read_single_frame(path):
    (frame,) = read_frames(path)
    return frame.pixels


def concatenate_files(path, *input_paths):
    path.write_bytes(b"".join(input_path.read_bytes() for input_path in input_paths))
    return path


@pytest.mark.parametrize(
    ("name", "video_options", "frame_count", "flash_index", "flash_time", "beep_time"),
    [
        ("base.mp4", {}, 100, 50, 2.0, 2.0),
        ("vfr.mp4", {"vfr": True}, 80, 30, 2.0, 2.0),
        ("late.ts", {"start": 10}, 100, 50, 2.0, 2.0),
        ("cut.mp4", {"start": -0.6}, 85, 35, 1.4, 1.4),
        ("offset.mkv", {"audio_offset": 0.5}, 100, 50, 2.0, 2.5),
        ("00001.MTS", {"interlaced": True, "pixel_aspect": Fraction(4, 3), "start": 1.48}, 100, 50, 2.0, 2.0),
        ("b_frames.avi", {"options": {"bf": "3", "b_strategy": "0"}}, 100, 50, 2.0, 2.0),
        ("mpeg4.avi", {"codec": "mpeg4"}, 100, 50, 2.0, 2.0),
        ("dropped_frames.avi", {"vfr": True, "options": {"bf": "0"}}, 80, 30, 2.0, 2.0),
        ("b_frames.asf", {"vfr": True}, 80, 30, 2.0, 2.0),
        ("program.mpg", {"codec": "mpeg2video"}, 100, 50, 2.0, 2.0),
    ],
)
def test_video_and_audio_share_a_time_axis(
    tmp_path, capsys, name, video_options, frame_count, flash_index, flash_time, beep_time
):
    path = write_flash_and_beep(tmp_path / name, **video_options)
    frames = list(read_frames(path))
    assert [frame.index for frame in frames] == list(range(frame_count))
    assert (frames[0].time, frames[0].pixels.shape) == (0, (120, 160, 3))
    assert [frame.end for frame in frames[:-1]] == [frame.time for frame in frames[1:]]
    assert (find_first_flash(frames).index, find_first_flash(frames).time) == (
        flash_index,
        pytest.approx(flash_time),
    )
    assert frames[-1].end == pytest.approx(flash_time + 2)
    assert find_beep_time(path) == pytest.approx(beep_time, abs=0.005)
    assert not capsys.readouterr().err


def test_frames_without_timestamps_follow_their_durations(tmp_path):
    path = write_flash_and_beep(tmp_path / "raw.h264", audio=False)
    assert [frame.time for frame in read_frames(path)] == pytest.approx(np.arange(100) / 25)


@pytest.mark.parametrize("seed", range(4))
def test_variable_frame_rate_is_preserved(tmp_path, seed):
    ticks = np.cumsum(np.random.default_rng(seed).integers(1, 40, 20))
    images = [make_grey_image(10 * index) for index in range(20)]
    path = write_video(tmp_path / f"vfr{['.mp4', '.mkv'][seed % 2]}", images, ticks=ticks.tolist())
    frames = list(read_frames(path))
    assert [frame.time for frame in frames] == pytest.approx((ticks - ticks[0]) / 25)
    assert [frame.pixels.mean() for frame in frames] == pytest.approx(range(0, 200, 10), abs=3)


@pytest.mark.parametrize(("error_seconds", "tolerance"), [(-0.04, 0.001), (0.04, 0.041), (60.0, 0.001)])
def test_outlier_timestamp_does_not_shift_later_frames(tmp_path, error_seconds, tolerance):
    intact_path = write_video(tmp_path / "good.ts", [make_grey_image(0)] * 20, options={"bf": "0"})
    with av.open(intact_path) as source, av.open(tmp_path / "bad.ts", "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for index, packet in enumerate(packet for packet in source.demux() if packet.size):
            packet.stream = stream
            packet.dts = packet.pts
            shift_seconds = 1 + error_seconds if index == 10 else 1
            packet.pts += round(shift_seconds / packet.time_base)
            target.mux(packet)
    times = [frame.time for frame in read_frames(tmp_path / "bad.ts")]
    assert np.diff(times).min() > 0
    assert times == pytest.approx(np.arange(20) / 25, abs=tolerance)
    assert times[12:] == pytest.approx(np.arange(12, 20) / 25)


def test_frame_times_continue_after_a_timestamp_reset(tmp_path, capsys):
    input_path = write_flash_and_beep(tmp_path / "part.ts", audio=False)
    times = [
        frame.time for frame in read_frames(concatenate_files(tmp_path / "joined.ts", input_path, input_path))
    ]
    assert times == pytest.approx(np.arange(200) / 25)
    assert "timestamps reset" in capsys.readouterr().err


def test_time_starts_at_the_first_decodable_frame(tmp_path):
    path = write_flash_and_beep(tmp_path / "whole.ts", options={"g": "25", "sc_threshold": "0"})
    with av.open(path) as file:
        position = [packet.pos for packet in file.demux(video=0)][10]
    path.write_bytes(path.read_bytes()[position:])
    frames = list(read_frames(path))
    assert (len(frames), find_first_flash(frames).time) == (75, pytest.approx(1.0))
    assert find_beep_time(path) == pytest.approx(1.0, abs=0.005)
    assert probe_media(path).duration == pytest.approx(3.0, abs=0.03)


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_display_matrix_is_applied(tmp_path, quarter_turns, mirror):
    stored = make_patch_image(0, 0, 40, 20)
    image = read_single_frame(
        write_video(tmp_path / "rot.mp4", [stored], rotation=90 * quarter_turns, mirror=mirror)
    )
    upright = np.rot90(stored, quarter_turns)[:, :: -1 if mirror else 1]
    assert (image.shape, find_patch_box(image)) == (upright.shape, find_patch_box(upright))


def test_non_square_pixels_are_not_stretched(tmp_path):
    path = write_video(tmp_path / "wide.mp4", [make_patch_image(40, 20, 80, 60)], pixel_aspect=Fraction(4, 3))
    assert (read_single_frame(path).shape, find_patch_box(read_single_frame(path))) == (
        (120, 160, 3),
        (40, 20, 80, 60),
    )


def test_interlaced_frame_has_no_combing_artefacts(tmp_path):
    interlaced_image = make_patch_image(20, 0, 60, 120)
    interlaced_image[1::2] = make_patch_image(80, 0, 120, 120)[1::2]
    image = read_single_frame(write_video(tmp_path / "00001.MTS", [interlaced_image], interlaced=True))
    assert find_patch_box(image) == (20, 0, 60, 120)
    assert abs(np.diff(image.astype(int), axis=0)).max() < 20


def test_frames_are_scaled_to_the_first_frame_size(tmp_path):
    small = write_video(tmp_path / "small.ts", [make_patch_image(40, 20, 80, 60)] * 5, start=1)
    large = write_video(
        tmp_path / "large.ts", [make_patch_image(40, 20, 80, 60).repeat(2, 0).repeat(2, 1)] * 5, start=1.2
    )
    images = [frame.pixels for frame in read_frames(concatenate_files(tmp_path / "joined.ts", small, large))]
    assert [(image.shape, find_patch_box(image)) for image in images] == [
        ((120, 160, 3), (40, 20, 80, 60))
    ] * 10


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize("colorspace", ["itu601", "itu709"])
def test_colours_follow_the_range_and_matrix(tmp_path, colorspace, full_range, interlaced):
    image = make_grey_image(20, width=106)
    image[60:] = (220, 60, 30)
    video_options = {"colorspace": colorspace, "full_range": full_range, "interlaced": interlaced}
    decoded = read_single_frame(write_video(tmp_path / "colours.mp4", [image], **video_options))
    np.testing.assert_allclose(decoded[[20, 100]], image[[20, 100]], atol=4)


def test_frames_are_converted_lazily(tmp_path, monkeypatch):
    converted_frames = []
    convert_frame = FrameConverter.__call__

    def record_conversion(converter, frame, size):
        converted_frames.append(frame)
        return convert_frame(converter, frame, size)

    monkeypatch.setattr(FrameConverter, "__call__", record_conversion)
    frames = list(read_frames(write_flash_and_beep(tmp_path / "mute.mp4", audio=False)))
    assert frames[50].pixels.min() == pytest.approx(255, abs=2)
    assert frames[50].image.size == (160, 120)
    assert len(converted_frames) == 1


def test_exif_orientation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(make_patch_image(0, 0, 40, 20)).save(tmp_path / "turned.JPG", exif=exif)
    (frame,) = read_frames(tmp_path / "turned.JPG")
    assert (frame.index, frame.time, frame.pixels.shape) == (0, 0, (160, 120, 3))
    assert find_patch_box(frame.pixels) == (100, 0, 120, 40)


@pytest.mark.parametrize(("mode", "value"), [("L", 100), ("I;16", 100 * 257), ("RGBA", (100, 100, 100, 255))])
def test_every_image_mode_is_converted_to_8_bit_rgb(tmp_path, mode, value):
    Image.new(mode, (160, 120), value).save(tmp_path / "still.png")
    np.testing.assert_array_equal(
        read_single_frame(tmp_path / "still.png"), make_grey_image(100), strict=True
    )


@pytest.mark.parametrize("suffix", [".mp4", ".avi"])
def test_corrupt_packets_leave_a_gap_without_shifting_later_frames(tmp_path, capsys, suffix):
    path = corrupt_packets(
        write_flash_and_beep(tmp_path / f"bad{suffix}", options={"bf": "0"}), range(20, 40)
    )
    frames = list(read_frames(path))
    assert [frame.time for frame in frames] == pytest.approx(np.r_[0:20, 40:100] / 25)
    assert frames[19].end == pytest.approx(0.8)
    assert "damaged" in capsys.readouterr().err


@pytest.mark.parametrize("suffix", [".mp4", ".avi", ".mkv"])
def test_truncated_video_yields_remaining_frames_and_warns(tmp_path, capsys, suffix):
    video_options = {"container_options": {"movflags": "faststart"}} if suffix == ".mp4" else {}
    path = truncate_file(
        write_flash_and_beep(tmp_path / f"short{suffix}", options={"bf": "0"}, **video_options), 0.85
    )
    times = [frame.time for frame in read_frames(path)]
    assert 40 < len(times) < 100
    assert times == pytest.approx(np.arange(len(times)) / 25)
    assert "cut off" in capsys.readouterr().err


def test_a_file_with_no_frames_is_an_error(tmp_path):
    no_index = truncate_file(write_flash_and_beep(tmp_path / "broken.mp4"), 0.3)
    all_corrupt = corrupt_packets(write_video(tmp_path / "corrupt.mp4", [make_grey_image(0)] * 3), range(3))
    noise = np.random.default_rng(0).integers(0, 256, (120, 160, 3), np.uint8)
    Image.fromarray(noise).save(tmp_path / "half.jpg")
    for path in (no_index, all_corrupt, truncate_file(tmp_path / "half.jpg", 0.5)):
        with pytest.raises(MediaError) as error:
            next(read_frames(path))
        assert path.name not in str(error.value)


# (frame count, height, width) by file name.
SAMPLE_SHAPES = {
    "amr_audio_first.3gp": (74, 144, 176),
    "anamorphic.mpg": (36, 288, 352),
    "canon_mjpeg_pcm.avi": (68, 120, 160),
    "iphone_rot90.mov": (14, 1280, 720),
    "pal.dv": (2, 576, 720),
    "trailcam_no_audio.ASF": (61, 60, 80),
    "vfr_rot180.mp4": (25, 720, 1280),
    "ape_lope_106x60.AVI": (1817, 60, 106),
    "baboons_gorongosa_106x60.AVI": (1814, 60, 106),
    "chimp.jpg": (1, 427, 640),
    "chimp_goualougo_90x60.AVI": (1819, 60, 90),
    "chimp_waterhole.mp4": (450, 180, 320),
    "chimpanzee_bonobo.jpeg": (1, 1067, 1600),
    "night_small_cat_with_sound.mp4": (360, 404, 720),
} | {
    f"{behaviour}.mp4": (24, 640, 640)
    for behaviour in "climbing_down climbing_up hanging running sitting standing walking".split()
}


@needs_samples
def test_frame_counts_sizes_and_times_of_sample_media():
    shapes = {}
    for path in [*SAMPLES.glob("camera-files/*"), *SAMPLES.glob("primate-video/*/*")]:
        if path.suffix.lower() in MEDIA_SUFFIXES:
            times = []
            for frame in read_frames(path):
                times.append(frame.time)
            shapes[path.name] = (len(times), *frame.pixels.shape[:2])
            assert times[0] == 0, path.name
            assert (np.diff(times) > 0).all(), path.name
            assert frame.end == pytest.approx(probe_media(path).duration, abs=0.05), path.name
    assert shapes == SAMPLE_SHAPES
