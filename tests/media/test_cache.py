import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from chimpbench.errors import InputError
from chimpbench.media.cache import Cache


@pytest.fixture
def source(tmp_path):
    (tmp_path / "a.wav").write_bytes(b"one")
    return tmp_path / "a.wav"


def read_entry(cache, source, parameters, content):
    with cache.open_entry(source, parameters, lambda file: file.write(content)) as file:
        return file.read()


def test_entry_key_depends_on_source_file_and_parameters(tmp_path, source):
    cache = Cache(tmp_path / "cache")
    assert read_entry(cache, source, {"rate": 1}, b"first") == b"first"
    assert read_entry(cache, source, {"rate": 1}, b"second") == b"first"
    assert read_entry(cache, source, {"rate": 2}, b"third") == b"third"
    source.write_bytes(b"edited")
    assert read_entry(cache, source, {"rate": 1}, b"fourth") == b"fourth"


def test_least_recently_used_entries_are_evicted_first(tmp_path, source):
    cache = Cache(tmp_path / "cache", max_gb=5e-6)
    for index in range(20):
        read_entry(cache, source, {"n": index}, b"x" * 1000)
        read_entry(cache, source, {"n": 0}, b"remade")
        assert sum(path.stat().st_size for path in cache.directory.rglob("*.entry")) <= 5000
    assert read_entry(cache, source, {"n": 0}, b"remade") == b"x" * 1000
    assert read_entry(cache, source, {"n": 1}, b"remade") == b"remade"
    with pytest.raises(InputError, match=r"Raise cache.max_gb"):
        read_entry(cache, source, {"n": "huge"}, b"x" * 6000)


def test_concurrent_jobs_write_an_entry_once(tmp_path, source):
    writes = []

    def write(file):
        writes.append(file.write(b"half "))
        time.sleep(0.1)
        file.write(b"whole")

    def run_job(_):
        with Cache(tmp_path / "cache").open_entry(source, {}, write) as file:
            return file.read()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(run_job, range(4))) == {b"half whole"}
    assert len(writes) == 1


def test_partial_entry_of_a_killed_job_is_deleted_and_never_read(tmp_path, source):
    script = (
        "import os, sys; from pathlib import Path; from chimpbench.media.cache import Cache\n"
        "def write_and_exit(file): file.write(b'half'); file.flush(); os._exit(9)\n"
        "Cache(Path(sys.argv[1])).open_entry(Path(sys.argv[2]), {}, write_and_exit)"
    )
    cache = Cache(tmp_path / "cache")
    assert subprocess.run([sys.executable, "-c", script, cache.directory, source]).returncode == 9
    read_entry(cache, source, {"other": 1}, b"other")
    assert not list((cache.directory / "partial").iterdir())
    assert read_entry(cache, source, {}, b"whole") == b"whole"
