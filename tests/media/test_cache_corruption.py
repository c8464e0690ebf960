import numpy as np
import pytest

from chimpbench.data.frame_features import AudioFeatureCache
from chimpbench.data.frozen_features import VisualFeatureCache
from chimpbench.data.image_store import CachedImageStore
from chimpbench.media.audio_readers import CachedAudioReader
from chimpbench.media.cache import Cache
from chimpbench.media.crops import WHOLE_FRAME, cache_crops
from chimpbench.runtime.devices import DeviceExecutor
from tests.helpers.audio import SAMPLE_RATE
from tests.helpers.networks import build_call_network, build_random_network
from tests.helpers.video import SAMPLE_RATE as VIDEO_SAMPLE_RATE
from tests.helpers.video import write_video

CORRUPTIONS = {
    "emptied": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "part_removed": lambda content: content[:8] + content[40:],
    "header_zeroed": lambda content: bytes(64) + content[64:],
    "middle_reversed": lambda content: content[:100] + content[-101:99:-1] + content[-100:],
    "all_zeroed": lambda content: bytes(len(content)),
}


@pytest.fixture(scope="module")
def video_path(tmp_path_factory):
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (10, 48, 64, 3), np.uint8)
    audio = rng.normal(0, 0.1, 2 * VIDEO_SAMPLE_RATE)
    return write_video(tmp_path_factory.mktemp("video") / "a.mkv", images, rate=5, waveform=audio)


def build_reader(kind, path, cache):
    """Return a function that reads everything in one kind of entry."""
    executor = DeviceExecutor.from_names("cpu", "fp32")
    indices = np.arange(10)
    if kind == "audio":
        return lambda: CachedAudioReader(path, SAMPLE_RATE, "mix", cache).read(0, 2 * SAMPLE_RATE)
    if kind == "crops":
        return lambda: cache_crops(cache, path, None, 32).read(WHOLE_FRAME, indices)
    if kind == "images":
        return lambda: np.stack(
            [CachedImageStore(path, [0.0, 1.0], 64, cache).read(index) for index in (0, 1)]
        )
    if kind == "audio_features":
        features = AudioFeatureCache(build_call_network("model/features=log_mel"), executor, cache)

        def read_features():
            reader = CachedAudioReader(path, SAMPLE_RATE, "mix", cache)
            return features.load_segment(reader, range(100))[0]

        return read_features
    network = build_random_network(
        "model=visual",
        "model.visual.backbone=test_resnet",
        "model.visual.temporal=per_frame",
        "model.visual.frozen=true",
    )
    frozen = VisualFeatureCache(network.visual, executor)
    return lambda: frozen.read(path, cache_crops(cache, path, None, 32), WHOLE_FRAME, indices)


@pytest.mark.parametrize("kind", ["audio", "crops", "images", "audio_features", "visual_features"])
def test_every_kind_of_corrupt_entry_is_recomputed(tmp_path, video_path, kind):
    read_entries = build_reader(kind, video_path, Cache(tmp_path))
    expected = read_entries()
    for name, corrupt in CORRUPTIONS.items():
        for entry in tmp_path.rglob("*.entry"):
            entry.write_bytes(corrupt(entry.read_bytes()))
        np.testing.assert_array_equal(read_entries(), expected, err_msg=name)


def test_an_entry_overwritten_by_another_is_recomputed(tmp_path, video_path):
    cache = Cache(tmp_path)

    def read_entry(payload):
        with cache.open_entry(
            video_path, {"payload": payload.decode()}, lambda file: file.write(payload)
        ) as file:
            return file.read()

    read_entry(b"one")
    read_entry(b"two")
    first_path, second_path = tmp_path.rglob("*.entry")
    second_path.write_bytes(first_path.read_bytes())
    assert (read_entry(b"one"), read_entry(b"two")) == (b"one", b"two")


def test_a_reader_recovers_from_corruption_after_it_was_opened(tmp_path, video_path):
    reader = CachedAudioReader(video_path, SAMPLE_RATE, "mix", Cache(tmp_path))
    expected = reader.read(SAMPLE_RATE, 100)
    (entry,) = tmp_path.rglob("*.entry")
    intact = entry.read_bytes()
    entry.write_bytes(intact[: 2 * SAMPLE_RATE] + bytes(2) + intact[2 * SAMPLE_RATE + 2 :])
    np.testing.assert_array_equal(reader.read(SAMPLE_RATE, 100), expected)
    assert entry.read_bytes() == intact
