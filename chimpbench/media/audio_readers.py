"""Audio readers: random access through the cache for training, and streaming for prediction."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from chimpbench.config.constraints import Channel
from chimpbench.media.audio import stream_audio
from chimpbench.media.cache import Cache

# Half the size of float32, and unlike 16-bit integers it preserves quiet 24-bit audio and stores NaN.
STORAGE_DTYPE = np.dtype("<f2")


class AudioReader(ABC):
    """Reads one channel of a recording at `rate` Hz. All subclasses return identical samples."""

    def __init__(self, path: Path, rate: int, channel: Channel) -> None:
        self.path = path
        self.rate = rate
        self.channel = channel

    @abstractmethod
    def count_samples(self, limit: float = np.inf) -> int:
        """Return the number of samples in the recording, or `limit` if there are more."""

    def read(self, start: int, count: int) -> np.ndarray:
        """Return float32 [count] from sample `start`, with NaN in gaps and outside the recording."""
        samples = np.full(count, np.nan, np.float32)
        valid_start = max(0, start)
        valid_stop = self.count_samples(start + count)
        if valid_stop > valid_start:
            samples[valid_start - start : valid_stop - start] = self._read_range(valid_start, valid_stop)
        return samples

    @abstractmethod
    def _read_range(self, start: int, stop: int) -> np.ndarray:
        """Return the samples from `start` to `stop`, both of which are within the recording."""

    def _decode_blocks(self) -> Iterator[np.ndarray]:
        for block in stream_audio(self.path, self.rate, self.channel):
            yield block.astype(STORAGE_DTYPE)


class CachedAudioReader(AudioReader):
    """Decodes the recording into the cache once, and then supports random access."""

    def __init__(self, path: Path, rate: int, channel: Channel, cache: Cache) -> None:
        super().__init__(path, rate, channel)
        self._cache = cache
        with self._open_entry() as file:
            self._sample_count = file.seek(0, os.SEEK_END) // STORAGE_DTYPE.itemsize

    def count_samples(self, limit: float = np.inf) -> int:
        return int(min(self._sample_count, limit))

    def _read_range(self, start: int, stop: int) -> np.ndarray:
        with self._open_entry() as file:
            file.seek(start * STORAGE_DTYPE.itemsize)
            return np.frombuffer(file.read((stop - start) * STORAGE_DTYPE.itemsize), STORAGE_DTYPE)

    def _open_entry(self) -> BinaryIO:
        parameters = {"kind": "sound", "rate": self.rate, "channel": self.channel}
        return self._cache.open_entry(
            self.path, parameters, lambda file: file.writelines(block.data for block in self._decode_blocks())
        )


class StreamingAudioReader(AudioReader):
    """Decodes on demand and discards the samples before the last read, so reads must move forward.

    A read may start up to `lookback_samples` before the largest start of any previous read.
    """

    def __init__(self, path: Path, rate: int, channel: Channel, lookback_samples: int = 0) -> None:
        super().__init__(path, rate, channel)
        self._lookback_samples = lookback_samples
        self._block_iterator = self._decode_blocks()
        self._buffer = [np.empty(0, STORAGE_DTYPE)]
        self._buffer_start = 0
        self._decoded_count = 0

    def read(self, start: int, count: int) -> np.ndarray:
        buffer_start = start - self._lookback_samples
        while self._decoded_count < buffer_start and (block := next(self._block_iterator, None)) is not None:
            self._buffer = [block]
            self._buffer_start = self._decoded_count
            self._decoded_count += len(block)
        return super().read(start, count)

    def count_samples(self, limit: float = np.inf) -> int:
        while self._decoded_count < limit and (block := next(self._block_iterator, None)) is not None:
            self._buffer.append(block)
            self._decoded_count += len(block)
        return int(min(self._decoded_count, limit))

    def _read_range(self, start: int, stop: int) -> np.ndarray:
        if start < self._buffer_start:
            raise ValueError(f"start={start} is before the first buffered sample, {self._buffer_start}.")
        buffer_start = max(self._buffer_start, start - self._lookback_samples)
        self._buffer = [np.concatenate(self._buffer)[buffer_start - self._buffer_start :]]
        self._buffer_start = buffer_start
        return self._buffer[0][start - buffer_start : stop - buffer_start]
