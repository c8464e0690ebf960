import numpy as np
import pytest

from chimpbench.errors import MediaError
from chimpbench.media.container import VIDEO_SUFFIXES
from chimpbench.media.video import read_frames
from tests.helpers.video import SAMPLES, corrupt_packets, needs_samples, write_video

BLOCK_COLOURS = np.random.default_rng(0).integers(256, size=(6, 80, 3)).astype(np.uint8)
BACKGROUND = BLOCK_COLOURS.repeat(8, axis=0).repeat(8, axis=1)
INTERVALS = np.array([[9.0, 9.0], [4.4, 5.21]])


def write_panning_video(path, options=None, **video_options):
    """Write 288 frames (11.5 s), with a key frame every 12 frames."""
    images = (BACKGROUND[:, 2 * index : 2 * index + 64] for index in range(288))
    return write_video(path, images, options={"g": "12"} | (options or {}), **video_options)


def decode_all_frames(path):
    """Return (frame, thumbnail bytes) for every frame."""
    return [(frame, frame.resize_image(64).tobytes()) for frame in read_frames(path)]


def measure_skipped_fraction(path, intervals, expected_frames=None):
    """Return the fraction of frames left undecoded, after comparing each frame with a full decode."""
    expected_frames = expected_frames or decode_all_frames(path)
    times = [-np.inf, *(frame.time for frame, _ in expected_frames), np.inf]
    starts, ends = intervals.T
    skipped_count = 0
    for (expected, thumbnail), frame in zip(expected_frames, read_frames(path, intervals), strict=True):
        assert frame == expected
        try:
            assert frame.resize_image(64).tobytes() == thumbnail
        except MediaError:
            # Only a frame that is neither in an interval nor adjacent to one may be skipped.
            assert not ((starts < times[frame.index + 2]) & (ends > times[frame.index])).any()
            skipped_count += 1
    return skipped_count / len(expected_frames)


@pytest.mark.parametrize(
    ("name", "video_options"),
    [
        ("plain.mp4", {}),
        ("cut.mp4", {"start": -0.7}),
        ("vfr.mkv", {"ticks": np.cumsum(np.arange(288) % 7 // 6 + 1).tolist()}),
        ("open_gop.mp4", {"options": {"x264-params": "open-gop=1:scenecut=0:b-adapt=0", "bf": "4"}}),
        ("00001.MTS", {"interlaced": True, "start": 1.48}),
        ("open_gop.ts", {"codec": "mpeg2video"}),
        ("trail_camera.avi", {"codec": "mjpeg", "full_range": True, "options": {"bf": "0"}}),
        ("h264.avi", {"options": {"bf": "0"}, "ticks": [*range(100), *range(104, 292)]}),
        ("mpeg4.avi", {"codec": "mpeg4", "options": {"bf": "0"}}),
    ],
)
def test_selective_decoding_matches_full_decoding(tmp_path, capsys, name, video_options):
    path = write_panning_video(tmp_path / name, **video_options)
    expected_frames = decode_all_frames(path)
    assert measure_skipped_fraction(path, INTERVALS, expected_frames) > 0.4
    rng = np.random.default_rng(0)
    for interval_count in (0, 1, 3, 8):
        intervals = np.cumsum(rng.uniform(0, (13, 1), (interval_count, 2)), axis=1)
        measure_skipped_fraction(path, intervals, expected_frames)
    assert not capsys.readouterr().err


@pytest.mark.parametrize("name", ["b_frames.avi", "b_frames.asf", "raw.h264"])
def test_file_without_display_times_is_fully_decoded(tmp_path, name):
    assert measure_skipped_fraction(write_panning_video(tmp_path / name), INTERVALS) == 0


def test_file_with_intra_refresh_is_fully_decoded(tmp_path):
    path = write_panning_video(tmp_path / "a.ts", {"x264-params": "intra-refresh=1", "bf": "0"})
    assert measure_skipped_fraction(path, INTERVALS) == 0


def test_no_frame_is_skipped_after_a_timestamp_reset(tmp_path):
    content = write_panning_video(tmp_path / "part.ts").read_bytes()
    (tmp_path / "joined.ts").write_bytes(2 * content)
    assert 0.2 < measure_skipped_fraction(tmp_path / "joined.ts", np.vstack([INTERVALS, [[18, 19]]])) < 0.5


def test_damage_in_a_requested_interval_is_reported(tmp_path, capsys):
    path = corrupt_packets(write_panning_video(tmp_path / "a.mp4"), [115, 116])
    times = [frame.time for frame in read_frames(path, INTERVALS)]
    assert "damaged" in capsys.readouterr().err
    assert times == [frame.time for frame in read_frames(path)]


@needs_samples
def test_selective_decoding_skips_frames_of_sample_videos():
    paths = [path for path in SAMPLES.rglob("*") if path.suffix.lower() in VIDEO_SUFFIXES]
    assert sum(measure_skipped_fraction(path, np.array([[2.0, 2.1]])) > 0.5 for path in paths) >= 6
