"""The input of a visual encoder that is not trained: each crop's features, from the cache or from files."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor

from chimpbench.errors import InputError
from chimpbench.media.crops import CropStore
from chimpbench.networks import BaseVisualEncoder, StoredVisualEncoder
from chimpbench.networks.optimization.prepare import copy_for_inference
from chimpbench.runtime.devices import DeviceExecutor

FRAMES_PER_BATCH = 64
STORAGE_DTYPE = np.dtype("<f2")
MAX_FEATURE_VALUE = 6e4  # within the range of float16
READ_BYTES = 2**22
LOST_FEATURES_MESSAGE = (
    "Cached features were evicted or corrupted during training. Raise cache.max_gb if this study's "
    "features do not fit in the cache, and run the command again."
)


class VisualFeatureSource(ABC):
    """Gives the features of crops, for `encoder`."""

    def __init__(self, encoder: BaseVisualEncoder) -> None:
        self.feature_dim = encoder.frame_feature_dim

    @staticmethod
    def from_encoder(encoder: BaseVisualEncoder, executor: DeviceExecutor) -> "VisualFeatureSource | None":
        """Return the source that `encoder` needs, or None if it takes frames."""
        if isinstance(encoder, StoredVisualEncoder):
            return StoredVisualFeatures(encoder)
        return VisualFeatureCache(encoder, executor) if encoder.frozen else None

    @abstractmethod
    def read(self, path: Path, crops: CropStore, track: str, indices: np.ndarray) -> np.ndarray:
        """Return [indices, feature_dim] for the crops of `track` at `indices`, in the recording `path`."""

    @abstractmethod
    def prepare_track(self, path: Path, crops: CropStore, track: str) -> None:
        """Do what loader workers cannot, so that `read` succeeds in them. Raises MediaError."""


class StoredVisualFeatures(VisualFeatureSource):
    """Gives each crop the stored embedding that is nearest in time."""

    def __init__(self, encoder: StoredVisualEncoder) -> None:
        super().__init__(encoder)
        self._embeddings = encoder.backbone

    def read(self, path: Path, crops: CropStore, track: str, indices: np.ndarray) -> np.ndarray:
        return self._embeddings.read_embeddings(
            path, track, crops.get_crop_times(track)[indices], crops.duration
        )

    def prepare_track(self, path: Path, crops: CropStore, track: str) -> None:
        self.read(path, crops, track, np.empty(0, int))


class VisualFeatureCache(VisualFeatureSource):
    """Computes the features of each crop once, for all epochs and runs."""

    def __init__(self, encoder: BaseVisualEncoder, executor: DeviceExecutor) -> None:
        super().__init__(encoder)
        self._cache_key = {"features": encoder.hash_frame_backbone(), "precision": executor.precision}
        self._encoder: BaseVisualEncoder | None = copy_for_inference(encoder, executor)
        self._executor = executor

    def read(self, path: Path, crops: CropStore, track: str, indices: np.ndarray) -> np.ndarray:
        start_index = int(indices.min())
        row_count = int(indices.max()) + 1 - start_index
        row_bytes = self.feature_dim * STORAGE_DTYPE.itemsize
        with self.open_entry(crops, track) as file:
            file.seek(start_index * row_bytes)
            rows = np.frombuffer(file.read(row_count * row_bytes), STORAGE_DTYPE)
        return rows.reshape(-1, self.feature_dim)[indices - start_index]

    def prepare_track(self, path: Path, crops: CropStore, track: str) -> None:
        """Compute a track's entry if it is missing or has a corrupt block."""
        with self.open_entry(crops, track) as file:
            while file.read(READ_BYTES):
                pass

    def open_entry(self, crops: CropStore, track: str) -> BinaryIO:
        """Open the cache entry of `track`, computing it if it is missing."""

        def write_features(file: BinaryIO) -> None:
            if self._encoder is None:
                raise InputError(LOST_FEATURES_MESSAGE)
            for crop_indices, rows in _iter_passes(self._encoder, crops, track):
                frames = crops.read(track, crop_indices)
                file.write(run_frozen(self._executor, self._encoder.embed_frames, frames)[rows].tobytes())

        return crops.open_derived_entry(self._cache_key | {"track": track}, write_features)

    def __getstate__(self) -> dict[str, Any]:
        # Loader workers only read, and could not use the GPU.
        return self.__dict__ | {"_encoder": None}


def run_frozen(
    executor: DeviceExecutor, function: Callable[[Tensor], Tensor], inputs: np.ndarray
) -> np.ndarray:
    """Return `function(inputs)` as `STORAGE_DTYPE`, computed in the executor's precision."""

    def compute_features(tensor: Tensor) -> Tensor:
        with torch.autocast(tensor.device.type, executor.dtype, enabled=executor.precision != "fp32"):
            return function(tensor).clamp(-MAX_FEATURE_VALUE, MAX_FEATURE_VALUE).half()

    return executor(compute_features, inputs).astype(STORAGE_DTYPE, copy=False)


def _iter_passes(
    encoder: BaseVisualEncoder, crops: CropStore, track: str
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the crops for each call of `embed_frames`, and its output rows for the next crops in order."""
    times = crops.get_crop_times(track)
    if encoder.segment_frames is None:
        for start in range(0, len(times), FRAMES_PER_BATCH):
            indices = np.arange(start, min(len(times), start + FRAMES_PER_BATCH))
            yield indices, indices - start
        return
    if not len(times):
        return
    # A clip starts after a gap in the track, or once the previous one has `segment_frames` frames.
    positions = np.round(times * encoder.fps).astype(int)
    max_step = max(1, np.ceil(2 * encoder.fps * np.median(np.diff(times)))) if len(times) > 1 else 1
    for run in np.split(np.arange(len(times)), np.flatnonzero(np.diff(positions) > max_step) + 1):
        offsets = positions[run] - positions[run[0]]
        boundaries = np.flatnonzero(np.diff(offsets // encoder.segment_frames)) + 1
        for segment in np.split(run, boundaries):
            frame_times = np.arange(positions[segment[0]], positions[segment[-1]] + 1) / encoder.fps
            nearest = np.searchsorted((times[segment[:-1]] + times[segment[1:]]) / 2, frame_times)
            yield segment[nearest], positions[segment] - positions[segment[0]]
