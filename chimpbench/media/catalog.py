"""The content key of each media file, and small values derived from its contents, computed once."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from joblib import cpu_count

from chimpbench.console import track_progress
from chimpbench.errors import MediaError
from chimpbench.media.content_key import compute_content_key
from chimpbench.media.key_value_store import KeyValueStore

CATALOG_FILE = "catalog.sqlite"
BATCH_SIZE = 256

ItemT = TypeVar("ItemT")


class Catalog:
    """Memoizes content keys by stat signature, and other values by content key, in the SQLite file `path`.

    Attributes:
        store: Also holds values that depend on several files.
    """

    def __init__(self, path: Path) -> None:
        self.store = KeyValueStore(path)
        self._signed_keys: dict[str, str] = {}  # "<stat signature> <content key>" by store key

    def get_content_key(self, path: Path) -> str:
        """Return the `compute_content_key` of `path`. Raises OSError if it cannot be read."""
        (content_key,) = self.get_content_keys([path])
        return content_key or compute_content_key(path)

    def get_content_keys(self, paths: Sequence[Path]) -> list[str | None]:
        """Return the content key of each of `paths`, or None for one that cannot be read.

        A file whose stat signature is known costs one `stat` call.
        """
        store_keys = [f"path {os.path.abspath(path)}" for path in paths]  # noqa: PTH100 - much faster
        unloaded_keys = [key for key in store_keys if key not in self._signed_keys]
        self._signed_keys |= self.store.read_values(unloaded_keys)
        content_keys: list[str | None] = [None] * len(paths)
        new_signatures = {}
        for index, path in enumerate(paths):
            stored_signature, _, content_key = self._signed_keys.get(store_keys[index], "").partition(" ")
            with suppress(OSError):
                signature = _get_stat_signature(path)
                if signature == stored_signature:
                    content_keys[index] = content_key
                else:
                    new_signatures[index] = signature
        with self._write_in_batches() as write_value:
            for index in _track_if_many(list(new_signatures), "Identifying recordings", len(new_signatures)):
                with suppress(OSError):
                    content_keys[index] = compute_content_key(paths[index])
                    self._signed_keys[store_keys[index]] = f"{new_signatures[index]} {content_keys[index]}"
                    write_value(store_keys[index], self._signed_keys[store_keys[index]])
        return content_keys

    def get_values(
        self,
        name: str,
        paths: Sequence[Path],
        compute: Callable[[Path], str],
        description: str,
        content_keys: Sequence[str | None] | None = None,
    ) -> list[str]:
        """Return `compute(path)` for each of `paths`, calling it in threads only for unknown contents.

        Args:
            name: Identifies `compute` and its version.
            paths: The media files. Their suffixes select the decoder, so they are part of the key.
            compute: Returns the value, or "" for a failure, which is not stored.
            description: The title of the progress bar.
            content_keys: The result of `get_content_keys`, if the caller has it.
        """
        content_keys = content_keys or self.get_content_keys(paths)
        store_keys = [
            content_key and f"{name} {content_key} {path.suffix.lower()}"
            for path, content_key in zip(paths, content_keys, strict=True)
        ]
        stored_values = self.store.read_values([key for key in store_keys if key])
        values = [stored_values.get(key or "", "") for key in store_keys]
        indices = [index for index, value in enumerate(values) if not value]
        if not indices:
            return values
        results = _map_in_threads(compute, [paths[index] for index in indices])
        with self._write_in_batches() as write_value:
            for index, value in zip(indices, _track_if_many(results, description, len(indices)), strict=True):
                values[index] = value
                # A decoder reports an unplugged drive as damaged or missing data.
                if value and not os.path.isfile(paths[index]):  # noqa: PTH113 - is_file raises for EIO
                    raise MediaError(
                        f"{paths[index]} disappeared. Connect its drive, and run the command again."
                    )
                if value and (store_key := store_keys[index]):
                    write_value(store_key, value)
        return values

    @contextmanager
    def _write_in_batches(self) -> Iterator[Callable[[str, str], None]]:
        """Yield a function that stores a value under a key. An interrupted command keeps its progress."""
        pending: dict[str, str] = {}

        def write_value(key: str, value: str) -> None:
            pending[key] = value
            if len(pending) == BATCH_SIZE:
                self.store.write_values(pending)
                pending.clear()

        try:
            yield write_value
        finally:
            self.store.write_values(pending)


@lru_cache(maxsize=8)  # `predict` can use a temporary cache for each recording
def open_catalog(cache_directory: Path) -> Catalog:
    """Return this process's catalog for the cache in `cache_directory`."""
    return Catalog(cache_directory / CATALOG_FILE)


def _map_in_threads(function: Callable[[Path], str], paths: Sequence[Path]) -> Iterator[str]:
    with ThreadPoolExecutor(cpu_count()) as executor:
        for start in range(0, len(paths), BATCH_SIZE):  # `map` would create every future at once
            yield from executor.map(function, paths[start : start + BATCH_SIZE])


def _track_if_many(items: Iterable[ItemT], description: str, count: int) -> Iterable[ItemT]:
    """Show progress, except for the single files that a loop with its own progress bar looks up."""
    return track_progress(items, description, count) if count > 1 else items


def _get_stat_signature(path: Path) -> str:
    # Synchronized recorders write equal names, sizes and times, and their cards share a mount point.
    status = path.stat()
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"
