import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from chimpbench.errors import MediaError
from chimpbench.media import crops as crops_module
from chimpbench.media.cache import Cache
from chimpbench.media.crops import WHOLE_FRAME, cache_crops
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

needs_linux = pytest.mark.skipif(
    not Path("/proc/self/statm").exists(), reason="reads /proc, which only Linux has"
)


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache")


@pytest.fixture(scope="module")
def video_path(tmp_path_factory):
    return write_flash_and_beep(tmp_path_factory.mktemp("video") / "base.mp4", audio=False)


def make_segment(*times, box=(10, 10, 90, 90)):
    return np.array([[time, *box] for time in times], np.float64)


def measure_brightness(crops, track, times):
    return crops.read(track, crops.find_nearest_crops(track, times)).mean(axis=(1, 2, 3))


def get_resident_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def count_open_files():
    return len(list(Path("/proc/self/fd").iterdir()))


@pytest.mark.parametrize(
    ("name", "video_options", "flash_time", "flash_index"),
    [
        ("vfr.mp4", {"vfr": True}, 2.0, 30),
        ("late.ts", {"start": 10}, 2.0, 50),
        ("cut.mp4", {"start": -0.6}, 1.4, 35),
    ],
)
def test_whole_frame_crops_are_timed_from_the_first_frame(
    tmp_path, cache, name, video_options, flash_time, flash_index
):
    crops = cache_crops(cache, write_flash_and_beep(tmp_path / name, **video_options), None, 32)
    times = flash_time + np.array([-0.04, 0, 0.16, 0.2])
    assert measure_brightness(crops, WHOLE_FRAME, times) == pytest.approx([0, 255, 255, 0], abs=3)
    assert crops.duration == pytest.approx(flash_time + 2)
    frame_indices = crops.get_frame_indices([-1, flash_time - 0.01, flash_time, flash_time + 0.03, 99])
    assert frame_indices.tolist() == [0, flash_index - 1, flash_index, flash_index, flash_index + 49]
    times = [-0.01, 0, 0.1, crops.duration, crops.duration + 0.01]
    is_visible = crops.find_nearest_crops(WHOLE_FRAME, times) >= 0
    assert is_visible.tolist() == [False, True, True, True, False]


def test_boxes_are_interpolated_between_key_frames(tmp_path, cache):
    path = write_video(
        tmp_path / "moving.mp4",
        [make_patch_image(20 + 4 * index, 40, 36 + 4 * index, 72) for index in range(26)],
    )
    crops = cache_crops(cache, path, {"a": [np.array([[0, 12, 24, 44, 88], [1, 112, 24, 144, 88.0]])]}, 32)
    assert [find_patch_box(crop) for crop in crops.read("a", np.arange(26))] == [(8, 8, 24, 24)] * 26


def test_boxes_are_in_upright_pixels(tmp_path, cache):
    path = write_video(tmp_path / "rot.mp4", [make_patch_image(0, 0, 40, 20)], rotation=90)
    crops = cache_crops(cache, path, {"a": [make_segment(0, box=(0, 120, 20, 160))]}, 16)
    assert crops.read("a", [0]).mean() > 240


def test_gap_between_segments_has_no_crops(cache, video_path):
    crops = cache_crops(
        cache, video_path, {"a": [make_segment(0, 0.36), make_segment(0.8, 1.16)], "empty": []}, 16
    )
    assert crops.get_frame_indices(crops.get_crop_times("a")).tolist() == [*range(10), *range(20, 30)]
    expected = [*range(10), *[-1] * 10, *range(10, 20), -1, -1]
    assert crops.find_nearest_crops("a", np.arange(32) / 25).tolist() == expected
    assert crops.find_nearest_crops("empty", [0, 1]).tolist() == [-1, -1]
    assert crops.read("empty", []).shape == (0, 16, 16, 3)


@pytest.mark.parametrize("seed", range(5))
def test_rounded_box_times_map_to_their_frames(tmp_path, cache, seed):
    rng = np.random.default_rng(seed)
    ticks = np.cumsum([0, *rng.integers(1, 9, 39)])
    path = write_video(
        tmp_path / "vfr.mp4",
        [make_grey_image(6 * index) for index in range(40)],
        rate=30,
        ticks=ticks.tolist(),
    )
    times = np.round(ticks / 30, 3)
    frame_ranges = {
        track: np.sort(rng.choice(40, 8, replace=False)).reshape(-1, 2) for track in ("b", "a", "01")
    }
    tracks = {
        track: [make_segment(*times[start:stop]) for start, stop in frame_ranges[track]]
        for track in frame_ranges
    }
    crops = cache_crops(cache, path, tracks, 8)
    assert crops.get_frame_indices(times).tolist() == list(range(40))
    for track in frame_ranges:
        frames = np.concatenate([np.arange(start, stop) for start, stop in frame_ranges[track]])
        assert np.flatnonzero(crops.find_nearest_crops(track, times) >= 0).tolist() == frames.tolist()
        assert measure_brightness(crops, track, times[frames]) == pytest.approx(6 * frames, abs=3)


@pytest.mark.parametrize("time", [1.985, 2.0, 2.015])
def test_single_box_maps_to_the_nearest_frame(cache, video_path, time):
    crops = cache_crops(cache, video_path, {"a": [make_segment(time)]}, 8)
    assert crops.get_crop_times("a") == pytest.approx([2.0])
    assert crops.find_nearest_crops("a", [1.96, time, 2.04]).tolist() == [-1, 0, -1]


def test_long_frame_is_visible_for_its_display_time(tmp_path, cache):
    path = write_video(tmp_path / "slow.mp4", [make_grey_image(50 * index) for index in range(5)], rate=1)
    crops = cache_crops(cache, path, {"a": [make_segment(1, 2)], "brief": [make_segment(3.6, 3.8)]}, 8)
    assert crops.find_nearest_crops("a", [0.9, 1, 1.4, 1.6, 2.9, 3]).tolist() == [-1, 0, 0, 1, 1, -1]
    assert crops.find_nearest_crops("brief", [3.2, 3.7]).tolist() == [-1, 0]
    assert measure_brightness(crops, "brief", [3.7]) == pytest.approx([150], abs=3)


def test_lost_frames_have_no_crops(tmp_path, cache):
    path = corrupt_packets(write_flash_and_beep(tmp_path / "bad.mp4", options={"bf": "0"}), range(20, 40))
    for track, tracks in ((WHOLE_FRAME, None), ("a", {"a": [make_segment(0, 4)]})):
        crops = cache_crops(cache, path, tracks, 8)
        assert crops.find_nearest_crops(track, [0.76, 1.2, 1.6]).tolist() == [19, -1, 20]


@pytest.mark.parametrize(("rate", "expected_count"), [(30, 30), (50, 25), (60, 30), (120, 30)])
def test_high_frame_rate_is_subsampled_without_losing_a_track(tmp_path, cache, rate, expected_count):
    path = write_video(tmp_path / "fast.mp4", [make_grey_image(0)] * rate, rate=rate)
    crops = cache_crops(cache, path, {"a": [make_segment(0, 1)], "brief": [make_segment(1 / rate)]}, 8)
    assert len(crops.get_crop_times("a")) == expected_count
    assert crops.find_nearest_crops("a", np.linspace(0, 1, 500)).min() == 0
    assert crops.get_frame_indices(crops.get_crop_times("brief")).tolist() == [1]


def test_degenerate_boxes_are_clipped_or_dropped(tmp_path, cache):
    path = tmp_path / "image.png"
    Image.fromarray(make_patch_image(0, 0, 40, 20)).save(path)
    visible_boxes = {"overhanging": (-50, -50, 30, 10), "point": (9, 9, 9, 9), "reversed": (30, 10, 5, 5)}
    invisible_boxes = {"outside": (160, 0, 200, 50), "before": (-20, -20, 0, 0), "unknown": (np.nan, 0, 9, 9)}
    crops = cache_crops(
        cache,
        path,
        {name: [make_segment(0, box=box)] for name, box in (visible_boxes | invisible_boxes).items()},
        8,
    )
    assert [measure_brightness(crops, name, [0])[0] for name in visible_boxes] == [255] * 3
    assert [crops.find_nearest_crops(name, [0])[0] for name in invisible_boxes] == [-1] * 3


def test_downscaling_does_not_alias(tmp_path, cache):
    stripes = make_grey_image(0)
    stripes[:, ::2] = 255
    Image.fromarray(stripes).save(tmp_path / "stripes.png")
    crop = cache_crops(cache, tmp_path / "stripes.png", None, 20).read(WHOLE_FRAME, [0])
    np.testing.assert_allclose(crop, 128, atol=8)


def test_read_preserves_order_and_duplicates_and_rejects_invalid_indices(cache, video_path):
    crops = cache_crops(cache, video_path, None, 8)
    images = crops.read(WHOLE_FRAME, [50, 0, 50, 99])
    assert (images.dtype, images.shape) == (np.uint8, (4, 8, 8, 3))
    assert images.mean(axis=(1, 2, 3)) == pytest.approx([255, 0, 255, 0], abs=3)
    for index in (-1, 100):
        with pytest.raises(IndexError):
            crops.read(WHOLE_FRAME, [5, index])


def test_video_is_decoded_once_until_its_entry_is_evicted(cache, video_path, monkeypatch):
    decoded_paths = []

    def read_and_record_frames(path, *arguments):
        decoded_paths.append(path)
        return read_frames(path, *arguments)

    monkeypatch.setattr(crops_module, "read_frames", read_and_record_frames)
    tracks = {"a": [make_segment(0, 4)], "b": [make_segment(1, 3)]}
    expected = cache_crops(cache, video_path, tracks, 8).read("b", [24, 25])
    crops = pickle.loads(pickle.dumps(cache_crops(cache, video_path, dict(reversed(tracks.items())), 8)))
    assert len(decoded_paths) == 1
    shutil.rmtree(cache.directory)
    np.testing.assert_array_equal(crops.read("b", [24, 25]), expected)
    assert len(decoded_paths) == 2
    cache_crops(cache, video_path, tracks, 16)
    cache_crops(cache, video_path, tracks | {"b": [make_segment(1), make_segment(3)]}, 8)
    cache_crops(cache, video_path, tracks | {"b": [make_segment(1, 3, box=(10, 10, 90, 91))]}, 8)
    assert len(decoded_paths) == 5


def test_an_unreadable_video_leaves_no_entry(tmp_path, cache):
    with pytest.raises(MediaError):
        cache_crops(cache, truncate_file(write_flash_and_beep(tmp_path / "broken.mp4"), 0.3), None, 8)
    assert not list(cache.directory.rglob("*.entry"))


@needs_linux
def test_read_leaks_no_memory_or_file_descriptors(cache, video_path):
    crops = cache_crops(cache, video_path, None, 64)
    crops.read(WHOLE_FRAME, np.arange(8))
    initial_memory_mb = get_resident_mb()
    initial_file_count = count_open_files()
    for start in np.random.default_rng(0).integers(0, 92, 500):
        crops.read(WHOLE_FRAME, start + np.arange(8))
    assert get_resident_mb() - initial_memory_mb < 10
    assert count_open_files() <= initial_file_count


@needs_linux
@pytest.mark.parametrize("interlaced", [False, True])
def test_decoding_uses_constant_memory(tmp_path, interlaced):
    path = write_video(tmp_path / "part.ts", [make_grey_image(0, 640, 480)] * 10, interlaced=interlaced)
    path.write_bytes(path.read_bytes() * 40)  # 180 MB once decoded
    memory_mb = [get_resident_mb() for frame in read_frames(path) if frame.image.size == (640, 480)]
    assert len(memory_mb) == 400
    assert max(memory_mb[50:]) - memory_mb[50] < 20


@needs_samples
@pytest.mark.parametrize("name", ["zamba/chimp_waterhole.mp4", "chimpbehave/hanging.mp4"])
def test_crops_of_sample_videos_meet_size_and_error_bounds(cache, name):
    path = SAMPLES / "primate-video" / name
    crops = cache_crops(cache, path, None, 128)
    (entry,) = cache.directory.rglob("*.entry")
    assert entry.stat().st_size / crops.duration * 3600 < 0.5e9
    expected = next(read_frames(path)).image.convert("RGB").resize((128, 128), Image.Resampling.BILINEAR)
    assert abs(crops.read(WHOLE_FRAME, [0])[0] - np.asarray(expected, float)).mean() < 10
