import os
import shutil

import numpy as np
import pytest

from chimpbench.media import catalog as catalog_module
from chimpbench.media.catalog import Catalog
from chimpbench.media.content_key import compute_content_key
from chimpbench.media.key_value_store import KeyValueStore

LARGE_SIZE = 6_000_000


def write_bytes(path, size, start, stop, seed):
    """Write `size` zeros, with noise from offset `start` to `stop`."""
    data = np.zeros(size, np.uint8)
    data[start:stop] = np.random.default_rng(seed).integers(256, size=stop - start)
    path.write_bytes(data.tobytes())
    return path


@pytest.fixture
def hashed_paths(monkeypatch):
    paths = []

    def record_call(path):
        paths.append(path)
        return compute_content_key(path)

    monkeypatch.setattr(catalog_module, "compute_content_key", record_call)
    return paths


@pytest.mark.parametrize(
    ("size", "start", "stop"),
    [
        (1000, 500, 501),
        (LARGE_SIZE, 0, LARGE_SIZE),
        (LARGE_SIZE, 5_000_000, LARGE_SIZE),
        (LARGE_SIZE, 99_000, 99_100),
    ],
    ids=["small", "noise", "leading silence", "one click in silence"],
)
def test_equal_sized_files_have_different_keys_and_copies_share_one(tmp_path, size, start, stop):
    first, second = (write_bytes(tmp_path / f"{seed}.wav", size, start, stop, seed) for seed in (0, 1))
    copy = shutil.copy(first, tmp_path / "copy.wav")
    assert compute_content_key(first) == compute_content_key(copy) != compute_content_key(second)


def test_key_is_computed_once_per_stat_signature(tmp_path, hashed_paths):
    path = write_bytes(tmp_path / "a.wav", 100, 0, 100, 0)
    key = Catalog(tmp_path / "catalog").get_content_key(path)
    assert Catalog(tmp_path / "catalog").get_content_keys([path, tmp_path / "missing.wav"]) == [key, None]
    assert hashed_paths == [path]
    os.utime(path, (1, 1))
    assert Catalog(tmp_path / "catalog").get_content_key(path) == key
    with pytest.raises(FileNotFoundError):
        Catalog(tmp_path / "catalog").get_content_key(tmp_path / "missing.wav")


def test_replacement_with_equal_size_and_modification_time_changes_the_key(tmp_path):
    catalog = Catalog(tmp_path / "catalog")
    path, other = (write_bytes(tmp_path / f"{seed}.wav", 100, 0, 100, seed) for seed in (0, 1))
    shutil.copystat(path, other)
    key = catalog.get_content_key(path)
    other.replace(path)
    assert catalog.get_content_key(path) != key


def test_corrupt_store_never_returns_a_wrong_value_and_recovers(tmp_path):
    store = KeyValueStore(tmp_path / "store")
    values = {f"key {index}": f"value {index}" for index in range(300)}
    store.write_values(values)
    intact = store.path.read_bytes()
    generator = np.random.default_rng(0)
    for trial in range(60):
        data = bytearray(intact[: len(intact) // 2] if trial == 0 else intact)
        for offset in generator.integers(200 if trial % 3 == 1 else len(data), size=5):
            data[offset] ^= 0xFF
        store.path.write_bytes(data)
        assert store.read_values(list(values)).items() <= values.items()
    store.path.write_bytes(b"not a database" * 100)
    assert store.read_values(list(values)) == {}
    store.write_values(values)
    assert store.read_values(list(values)) == values


def test_unwritable_store_is_a_cache_miss(tmp_path):
    (tmp_path / "file").touch()
    store = KeyValueStore(tmp_path / "file" / "store")
    store.write_values({"key": "value"})
    assert store.read_values(["key"]) == {}
