"""Refusing to train on data that does not fit in the cache, which would be recomputed in every epoch."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from threading import Lock
from typing import Any, TypeVar

from chimpbench.errors import InputError
from chimpbench.media.batch_loading import map_in_threads, open_recordings
from chimpbench.media.cache import EVICTION_TARGET_FRACTION, Cache, EntryTooLargeError, record_entry_sizes

SAMPLE_SIZE = 8

ReaderT = TypeVar("ReaderT")


class CacheBudget:
    """Measures the cache entries of the first recordings, and extrapolates to the rest.

    The size of a crop or a feature depends on the footage and the encoder, so it is not known in advance.

    Args:
        cache: Its `max_gb` is the limit.
        workloads: By file, a quantity to which its entries' size is proportional, such as its duration.

    Attributes:
        used_bytes: The size of the entries that have been opened.
    """

    def __init__(self, cache: Cache, workloads: Mapping[str, float]) -> None:
        self.used_bytes = 0
        self._cache = cache
        self._workloads = workloads
        self._total_workload = sum(workloads.values())
        self._measured_workload = 0.0
        self._measured_count = 0
        self._entry_names: set[str] = set()
        self._lock = Lock()

    def open_recordings(
        self,
        open_file: Callable[[str], ReaderT],
        map_files: Callable[[Callable[[str], Any], Sequence[str]], Iterator[Any]] = map_in_threads,
        description: str = "Decoding",
    ) -> dict[str, ReaderT]:
        """Call `open_recordings` on the files. Raises InputError as soon as they evidently do not fit."""

        def open_and_measure(file: str) -> ReaderT:
            with record_entry_sizes() as sizes:
                try:
                    reader = open_file(file)
                except EntryTooLargeError:
                    self._add_recording(file, sizes)  # raises, with the size of all the recordings
                    raise
            self._add_recording(file, sizes)
            return reader

        files = list(self._workloads)
        # Neighbouring files are of one camera, so a sample of all of them is measured first.
        sample = files[:: max(1, len(files) // SAMPLE_SIZE)]
        readers = open_recordings(
            list(dict.fromkeys(sample + files)), open_and_measure, map_files, description
        )
        return {file: readers[file] for file in files if file in readers}

    def require_space(self, extra_bytes: float) -> None:
        """Raise InputError unless `extra_bytes` fit beside the entries that have been opened."""
        if self.used_bytes + extra_bytes > self._cache.max_gb * 1e9:
            raise self._make_error(self.used_bytes + extra_bytes)

    def _add_recording(self, file: str, sizes: Mapping[str, int]) -> None:
        with self._lock:
            self.used_bytes += sum(size for name, size in sizes.items() if name not in self._entry_names)
            self._entry_names.update(sizes)
            self._measured_workload += self._workloads[file]
            self._measured_count += 1
            remaining_bytes = 0.0
            if self._measured_workload:
                remaining_bytes = self.used_bytes * (self._total_workload / self._measured_workload - 1)
            # An extrapolation from few recordings is uncertain, and from a very short one it is overhead.
            effective_count = self._measured_workload * len(self._workloads) / (self._total_workload or 1)
            count = min(self._measured_count, effective_count)
            if self.used_bytes + remaining_bytes * count / (count + 1) > self._cache.max_gb * 1e9:
                raise self._make_error(self.used_bytes + remaining_bytes)

    def _make_error(self, required_bytes: float) -> InputError:
        required_gb = required_bytes / 1e9
        # The margin covers eviction, which frees more than it must, and the error of the extrapolation.
        suggested_gb = 1.1 * required_gb / EVICTION_TARGET_FRACTION
        scale = 10 ** (math.floor(math.log10(suggested_gb)) - 1)
        return InputError(
            f"The training and validation recordings need about {required_gb:.3g} GB of cache, and with "
            f"cache.max_gb={self._cache.max_gb:g} every epoch would decode them again. Set "
            f"cache.max_gb={math.ceil(suggested_gb / scale) * scale:g}, with cache.dir= on a disk that has "
            "the space, or train on less with data.train_fraction=."
        )
