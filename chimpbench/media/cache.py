"""The disk cache of decoded audio, track crops and frozen features, shared by all runs on a machine."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO, cast

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from chimpbench.console import log_info
from chimpbench.errors import InputError
from chimpbench.files import hash_json, translate_read_errors
from chimpbench.media.cache_entry import CorruptEntryError, EntryFile, EntryReader, append_checksums
from chimpbench.media.catalog import Catalog, open_catalog
from chimpbench.media.damage import record_damage, report_damage

# Increment this when a change to decoding alters the stored data.
CACHE_VERSION = 2
DEFAULT_MAX_GB = 50.0
# Eviction lists the whole cache, so it reduces usage to this fraction of the limit in order to run rarely.
EVICTION_TARGET_FRACTION = 0.9

_entry_sizes: ContextVar[dict[str, int] | None] = ContextVar("entry_sizes", default=None)


class EntryTooLargeError(InputError):
    """One entry exceeds the limit of the whole cache."""


@contextmanager
def record_entry_sizes() -> Iterator[dict[str, int]]:
    """Collect, by name, the size in bytes of each entry that this thread opens or computes."""
    sizes: dict[str, int] = {}
    token = _entry_sizes.set(sizes)
    try:
        yield sizes
    finally:
        _entry_sizes.reset(token)


@dataclass(frozen=True)
class Cache:
    """Files derived from recordings, with least-recently-used eviction once their total exceeds `max_gb`.

    Entries are keyed by their source's contents, so they survive a move or a copy of the recordings.
    Entries are written atomically, and concurrent jobs wait for each other instead of repeating work. Any job
    may evict any entry, so callers store no paths: `open_entry` recomputes an evicted or corrupt entry.
    """

    directory: Path
    max_gb: float = DEFAULT_MAX_GB

    @classmethod
    def from_config(cls, directory: str | Path | None = None, max_gb: float = DEFAULT_MAX_GB) -> "Cache":
        """Return the cache in `directory`, else in $CHIMPBENCH_CACHE, else in the user's cache directory."""
        directory = directory or os.environ.get("CHIMPBENCH_CACHE") or user_cache_path("chimpbench")
        return cls(Path(directory).expanduser().resolve(), max_gb)

    @property
    def catalog(self) -> Catalog:
        """The content keys of media files, and the small values that are derived from them."""
        return open_catalog(self.directory)

    def open_entry(
        self, source: Path, parameters: Mapping[str, object], write: Callable[[BinaryIO], None]
    ) -> BinaryIO:
        """Open the entry that `write` derives from `source`, calling `write` only on a cache miss.

        `parameters` is JSON-serializable and covers every input of `write` except the source file. Damage
        that `write` reports for `source` is stored, and reported again whenever the entry is opened.
        """
        with translate_read_errors(source):
            content_key = self.catalog.get_content_key(source)
        key = hash_json([CACHE_VERSION, content_key, source.suffix.lower(), parameters])
        entry_path = self.directory / "entries" / f"{key}.entry"
        compute_entry = partial(self._compute_entry, entry_path, source, write)
        try:
            entry_file = _open_and_touch(entry_path)
        except (FileNotFoundError, CorruptEntryError):
            entry_file = compute_entry()
        _record_size(entry_path, entry_file.size)
        for damage in entry_file.metadata:
            report_damage(source, *damage)
        return cast(BinaryIO, EntryReader(entry_file, compute_entry))

    def _compute_entry(self, entry_path: Path, source: Path, write: Callable[[BinaryIO], None]) -> EntryFile:
        """Write and open `entry_path`, unless another job writes a valid entry while this one waits."""
        temporary_path = self.directory / "partial" / entry_path.name
        for directory in (entry_path.parent, temporary_path.parent):
            directory.mkdir(parents=True, exist_ok=True)
        with self._get_entry_lock(entry_path):
            try:
                return _open_verified(entry_path)
            except FileNotFoundError:
                pass
            except CorruptEntryError:
                log_info(f"Recomputing a corrupt cache entry of {source}.")
            try:
                with temporary_path.open("w+b") as file, record_damage(source) as damage:
                    write(file)
                    append_checksums(file, entry_path.name, damage.intervals)
                size = temporary_path.stat().st_size
                _record_size(entry_path, size)
                with FileLock(self.directory / "locks" / "size.lock"):
                    self._reserve_space(size, source)
                    temporary_path.replace(entry_path)
                    return EntryFile(entry_path)
            finally:
                temporary_path.unlink(missing_ok=True)

    def _get_entry_lock(self, entry_path: Path) -> FileLock:
        # Entries share a few thousand locks, because deleting lock files is unsafe.
        return FileLock(self.directory / "locks" / f"{entry_path.name[:3]}.lock", is_singleton=True)

    def _reserve_space(self, size: int, source: Path) -> None:
        """Evict entries until `size` more bytes fit, and add `size` to the stored total.

        The total is too high after a job is killed, and each eviction corrects it.
        """
        max_bytes = self.max_gb * 1e9
        if size > max_bytes:
            raise EntryTooLargeError(f"{source} needs {size / 1e9:.3g} GB of cache. Raise cache.max_gb.")
        self._delete_orphaned_files()
        usage_path = self.directory / "bytes_used"
        try:
            used_bytes = int(usage_path.read_text())
        except (FileNotFoundError, ValueError):
            used_bytes = self._evict_entries(max_bytes - size)
        if used_bytes + size > max_bytes:
            used_bytes = self._evict_entries(EVICTION_TARGET_FRACTION * max_bytes - size)
        # Written in place, because ext4 flushes a file that is emptied and rewritten.
        with os.fdopen(os.open(usage_path, os.O_RDWR | os.O_CREAT, 0o666), "r+b") as file:
            file.write(b"%020d" % (used_bytes + size))
            file.truncate()

    def _evict_entries(self, target_bytes: float) -> int:
        """Delete the least recently used entries down to `target_bytes`, and return the bytes that remain."""
        entries = [(path.stat(), path) for path in (self.directory / "entries").glob("*.entry")]
        used_bytes = sum(stat.st_size for stat, _ in entries)
        for stat, path in sorted(entries, key=lambda item: item[0].st_mtime_ns):
            if used_bytes <= target_bytes:
                break
            with suppress(PermissionError):  # Windows cannot delete a file that another job has open
                path.unlink()
                used_bytes -= stat.st_size
        return used_bytes

    def _delete_orphaned_files(self) -> None:
        """Delete the partial files of killed jobs. A running writer holds its entry's lock."""
        for temporary_path in (self.directory / "partial").iterdir():
            lock = self._get_entry_lock(temporary_path)
            if not lock.is_locked:
                with suppress(Timeout), lock.acquire(blocking=False):
                    temporary_path.unlink(missing_ok=True)


def _record_size(entry_path: Path, size: int) -> None:
    if (sizes := _entry_sizes.get()) is not None:
        sizes.setdefault(entry_path.name, size)


def _open_and_touch(entry_path: Path) -> EntryFile:
    with suppress(PermissionError):  # another user's entry in a shared cache
        os.utime(entry_path, ns=(time.time_ns(),) * 2)
    return EntryFile(entry_path)


def _open_verified(entry_path: Path) -> EntryFile:
    entry_file = _open_and_touch(entry_path)
    try:
        entry_file.verify_payload()
    except CorruptEntryError:
        entry_file.close()
        raise
    return entry_file
