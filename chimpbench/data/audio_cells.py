"""The input of an audio encoder that is not trained: a recording's cells, from the cache or from files."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from chimpbench.config.constraints import Channel
from chimpbench.data.frozen_features import LOST_FEATURES_MESSAGE, STORAGE_DTYPE, run_frozen
from chimpbench.errors import InputError
from chimpbench.media.audio_readers import StreamingAudioReader
from chimpbench.media.cache import Cache
from chimpbench.media.container import MediaInfo
from chimpbench.networks import FrozenAudioEncoder, StoredAudioEncoder
from chimpbench.networks.pretrained.audio_encoders import EXTRA_COLUMN_COUNT, CellAudioEncoder
from chimpbench.runtime.devices import DeviceExecutor
from chimpbench.runtime.execution import map_parallel
from chimpbench.study.tracks import SCENE

COUNT_DTYPE = np.dtype("<i8")  # a cache entry ends with the recording's number of samples
MAX_RETAINED_BYTES = 2**30
MAX_RETAINED_ENTRY_BYTES = 2**25


@dataclass(frozen=True)
class AudioCells:
    """One recording's cells.

    Attributes:
        rate: The sample rate, in Hz.
        sample_count: The length of the recording.
        cell_samples: The length of a cell.
        column_count: The size of a cell.
        read_rows: Returns the cells from a start index to a stop index, both within the recording.
    """

    rate: int
    sample_count: int
    cell_samples: int
    column_count: int
    read_rows: Callable[[int, int], np.ndarray]

    def count_samples(self, limit: float = math.inf) -> int:
        """Return the number of samples in the recording, or `limit` if there are more."""
        return int(min(self.sample_count, limit))

    def read_cells(self, start: int, cell_count: int) -> np.ndarray:
        """Return float32 [cell_count, column_count] from cell `start`, with NaN outside the recording."""
        cells = np.full((cell_count, self.column_count), np.nan, np.float32)
        valid_start = max(0, start)
        valid_stop = min(start + cell_count, math.ceil(self.sample_count / self.cell_samples))
        if valid_stop > valid_start:
            cells[valid_start - start : valid_stop - start] = self.read_rows(valid_start, valid_stop)
        return cells


class AudioCellSource(ABC):
    """Opens the cells of recordings, for `encoder`."""

    def __init__(self, encoder: CellAudioEncoder) -> None:
        self.rate = encoder.sample_rate
        self.cell_samples = encoder.cell_samples
        self.column_count = encoder.timing.geometry.feature_dim + EXTRA_COLUMN_COUNT

    @staticmethod
    def from_encoder(encoder: object, executor: DeviceExecutor) -> "AudioCellSource | None":
        """Return the source that `encoder` needs, or None if it takes waveforms."""
        if isinstance(encoder, FrozenAudioEncoder):
            return AudioCellCache(encoder, executor)
        return StoredAudioCells(encoder) if isinstance(encoder, StoredAudioEncoder) else None

    @abstractmethod
    def open_recording(self, path: Path, media_info: MediaInfo, channel: Channel, cache: Cache) -> AudioCells:
        """Return the cells of `path`, computing them if necessary. Raises MediaError."""

    def _create_cells(self, sample_count: int, read_rows: Callable[[int, int], np.ndarray]) -> AudioCells:
        return AudioCells(self.rate, sample_count, self.cell_samples, self.column_count, read_rows)


class AudioCellCache(AudioCellSource):
    """Computes a recording's cells once, in one pass over its audio, for all epochs and runs."""

    def __init__(self, encoder: FrozenAudioEncoder, executor: DeviceExecutor) -> None:
        super().__init__(encoder)
        self._cache_key = {"cells": encoder.hash_backbone(), "precision": executor.precision}
        executor.move_to_device(encoder.backbone)
        self._encoder: FrozenAudioEncoder | None = encoder
        self._executor = executor
        self._retained_bytes = 0

    def open_recording(self, path: Path, media_info: MediaInfo, channel: Channel, cache: Cache) -> AudioCells:
        write_cells = partial(self._write_cells, path, channel)
        open_entry = partial(cache.open_entry, path, self._cache_key | {"channel": channel}, write_cells)
        read_rows = partial(self._read_rows, open_entry)
        with open_entry() as file:
            byte_count = file.seek(-COUNT_DTYPE.itemsize, os.SEEK_END)
            sample_count = int(np.frombuffer(file.read(), COUNT_DTYPE)[0])
            # Training reads each recording many times.
            if byte_count <= min(MAX_RETAINED_ENTRY_BYTES, MAX_RETAINED_BYTES - self._retained_bytes):
                self._retained_bytes += byte_count
                file.seek(0)
                read_rows = partial(_slice_rows, self._parse_rows(file.read(byte_count)))
        return self._create_cells(sample_count, read_rows)

    def __getstate__(self) -> dict[str, Any]:
        # Loader workers only read, and could not use the GPU.
        return self.__dict__ | {"_encoder": None}

    def _read_rows(self, open_entry: Callable[[], BinaryIO], start: int, stop: int) -> np.ndarray:
        row_bytes = self.column_count * STORAGE_DTYPE.itemsize
        with open_entry() as file:
            file.seek(start * row_bytes)
            return self._parse_rows(file.read((stop - start) * row_bytes))

    def _parse_rows(self, payload: bytes) -> np.ndarray:
        return np.frombuffer(payload, STORAGE_DTYPE).reshape(-1, self.column_count)

    def _write_cells(self, path: Path, channel: Channel, file: BinaryIO) -> None:
        encoder = self._encoder
        if encoder is None:
            raise InputError(LOST_FEATURES_MESSAGE)
        reader = StreamingAudioReader(path, self.rate, channel)
        margin = (encoder.segment_samples - encoder.step_samples) // 2

        def iter_segments() -> Iterator[np.ndarray]:
            for start in count(0, encoder.step_samples):
                if reader.count_samples(start + 1) <= start:
                    return
                yield reader.read(start - margin, encoder.segment_samples)

        compute_cells = partial(run_frozen, self._executor, encoder.compute_cells)
        file.writelines(cells.tobytes() for cells in map_parallel(compute_cells, iter_segments()))
        sample_count = reader.count_samples()
        file.truncate(
            math.ceil(sample_count / self.cell_samples) * self.column_count * STORAGE_DTYPE.itemsize
        )
        file.seek(0, os.SEEK_END)
        file.write(np.array(sample_count, COUNT_DTYPE).tobytes())


class StoredAudioCells(AudioCellSource):
    """Gives each cell the stored embedding that is nearest to its centre."""

    def __init__(self, encoder: StoredAudioEncoder) -> None:
        super().__init__(encoder)
        self._embeddings = encoder.backbone

    def open_recording(self, path: Path, media_info: MediaInfo, channel: Channel, cache: Cache) -> AudioCells:
        read_rows = partial(self._read_rows, path, media_info.duration)
        read_rows(0, 1)  # reports a missing or invalid file now
        return self._create_cells(max(1, round(media_info.duration * self.rate)), read_rows)

    def _read_rows(self, path: Path, duration_seconds: float, start: int, stop: int) -> np.ndarray:
        times = (np.arange(start, stop) + 0.5) * self.cell_samples / self.rate
        embeddings = self._embeddings.read_embeddings(path, SCENE, times, duration_seconds)
        return np.column_stack([embeddings, np.ones(len(times)), np.zeros(len(times))])


def _slice_rows(rows: np.ndarray, start: int, stop: int) -> np.ndarray:
    return rows[start:stop]
