"""The datamodule of the call detector, and its datasets."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Unpack

import numpy as np
from pydantic import SkipValidation
from torch.utils.data import Dataset

from chimpbench.config.constraints import PositiveInt, Probability, validate_arguments
from chimpbench.console import track_progress
from chimpbench.data.base import BaseDataModule, EpochArguments
from chimpbench.data.cache_budget import CacheBudget
from chimpbench.data.chunk_reader import Example
from chimpbench.data.frame_features import AudioFeatureCache, iter_scoring_windows
from chimpbench.data.frozen_features import STORAGE_DTYPE
from chimpbench.data.samplers import split_into_batches
from chimpbench.errors import InputError
from chimpbench.media.audio_readers import CachedAudioReader
from chimpbench.networks.calls import CallNetwork
from chimpbench.runtime.execution import map_parallel
from chimpbench.study.frame_labels import BACKGROUND, FrameLabels
from chimpbench.study.labels import UNKNOWN, Labels
from chimpbench.study.splits import Split
from chimpbench.study.tracks import TracksByLevel
from chimpbench.study.validated_study import ValidatedStudy

CHUNKS_FOR_STATISTICS = 256
FRAMES_PER_CHUNK_FOR_STATISTICS = 32
CHUNKS_FOR_LABEL_COUNTS = 4096


@dataclass(frozen=True)
class LabelledRecording:
    """A recording with its int16 `targets` [frames], and the `segments` in which its features are cached."""

    file: str
    reader: CachedAudioReader
    targets: np.ndarray
    segments: list[range]

    def read_example(self, feature_cache: AudioFeatureCache, frames: range, chunk_frames: int) -> Example:
        """Return the input and `targets` of `frames`, padded to `chunk_frames`, and their `length`."""
        padding = (0, chunk_frames - len(frames))
        if feature_cache.is_frozen:
            features = feature_cache.read_features(self.reader, self.segments, frames)
            inputs = {"features": np.pad(features, (padding, (0, 0)))}
        else:
            inputs = {"audio": feature_cache.read_audio(self.reader, frames.start, chunk_frames)}
        return inputs | {
            "targets": np.pad(self.targets[frames.start : frames.stop], padding, constant_values=UNKNOWN),
            "length": np.array(len(frames)),
        }

    def has_labelled_frames(self, start: int, stop: int) -> bool:
        """Whether any frame from `start` to `stop` has a target other than `UNKNOWN`."""
        return bool((self.targets[max(0, start) : stop] != UNKNOWN).any())


class CallTrainingDataset(Dataset[Example]):
    """Random chunks of `chunk_frames`. An index and `seed` determine the chunk.

    `positive_fraction` of the chunks are positioned on a call, with all call types equally likely, and the
    rest on any labelled frame.
    """

    def __init__(
        self,
        recordings: Sequence[LabelledRecording],
        feature_cache: AudioFeatureCache,
        chunk_frames: int,
        positive_fraction: float,
        seed: int,
    ) -> None:
        frame_counts = [len(recording.targets) for recording in recordings]
        targets = np.concatenate([recording.targets for recording in recordings])
        call_labels = np.unique(targets[targets > BACKGROUND])
        self.recordings = recordings
        self.feature_cache = feature_cache
        self.chunk_frames = min(chunk_frames, max(frame_counts))
        self.positive_fraction = positive_fraction
        self.seed = seed
        self._frame_offsets = np.cumsum([0, *frame_counts])
        self._labelled_pool = np.flatnonzero(targets != UNKNOWN)
        self._call_pools = [np.flatnonzero(targets == label) for label in call_labels]
        self._mean_chunk_frames = float(np.minimum(frame_counts, chunk_frames).mean())

    def count_examples(self, passes: float) -> float:
        """Return how many chunks cover the labelled frames `passes` times."""
        return passes * len(self._labelled_pool) / self._mean_chunk_frames

    def sample_chunk(self, index: int) -> tuple[LabelledRecording, range]:
        """Return the recording and the frames of example `index`."""
        rng = np.random.default_rng([self.seed, index])
        pool = self._labelled_pool
        if rng.random() < self.positive_fraction:
            pool = self._call_pools[rng.integers(len(self._call_pools))]
        global_frame = pool[rng.integers(len(pool))]
        recording_index = np.searchsorted(self._frame_offsets, global_frame, side="right") - 1
        recording = self.recordings[recording_index]
        frame = global_frame - self._frame_offsets[recording_index]
        max_start = max(0, len(recording.targets) - self.chunk_frames)
        start = int(np.clip(frame - rng.integers(self.chunk_frames), 0, max_start))
        return recording, range(start, min(start + self.chunk_frames, len(recording.targets)))

    def __getitem__(self, index: int) -> Example:
        recording, frames = self.sample_chunk(index)
        return recording.read_example(self.feature_cache, frames, self.chunk_frames)

    def count_labels(self, label_count: int) -> np.ndarray:
        """Return int [label_count]: each label's frames in many chunks, so as sampled and not as recorded."""
        counts = np.zeros(label_count, int)
        for recording, frames in map(self.sample_chunk, range(CHUNKS_FOR_LABEL_COUNTS)):
            targets = recording.targets[frames.start : frames.stop]
            counts += np.bincount(targets[targets != UNKNOWN], minlength=label_count)
        return counts

    def compute_feature_statistics(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each feature's mean and standard deviation, as float32 [features]."""
        samples = []
        for recording, frames in map(self.sample_chunk, range(CHUNKS_FOR_STATISTICS)):
            features = self.feature_cache.read_features(recording.reader, recording.segments, frames)
            samples.append(features[:: 1 + len(frames) // FRAMES_PER_CHUNK_FOR_STATISTICS])
        features = np.vstack(samples)
        valid_features = features[~np.isnan(features[:, 0])].astype(np.float32)
        std = valid_features.std(axis=0)
        # A band that is constant in training must not be amplified when another microphone records it.
        return valid_features.mean(axis=0), np.maximum(std, 0.1 * np.median(std) + 1e-6)


class CallValidationDataset(Dataset[Example]):
    """The chunks that prediction would score, if they score a labelled frame, each with its `index`.

    Attributes:
        chunks: For each example, its recording, its frames, and those of them that it scores.
    """

    def __init__(
        self, recordings: Sequence[LabelledRecording], feature_cache: AudioFeatureCache, chunk_frames: int
    ) -> None:
        self.feature_cache = feature_cache
        self.chunk_frames = min(chunk_frames, max(len(recording.targets) for recording in recordings))
        self.chunks: list[tuple[LabelledRecording, range, range]] = []
        for recording in recordings:
            for frames, scored_frames in iter_scoring_windows(chunk_frames, len(recording.targets)):
                if recording.has_labelled_frames(scored_frames.start, scored_frames.stop):
                    self.chunks.append((recording, frames, scored_frames))

    def __len__(self) -> int:
        return len(self.chunks)

    def __getitem__(self, index: int) -> Example:
        recording, frames, _ = self.chunks[index]
        silence_context = self.feature_cache.read_silence_context(recording.reader, frames)
        is_silent = self.feature_cache.find_silent_frames(silence_context)
        return recording.read_example(self.feature_cache, frames, self.chunk_frames) | {
            "is_silent": np.pad(is_silent, (0, self.chunk_frames - len(frames))),
            "index": np.array(index),
        }

    def list_batches(self, batch_size: int) -> list[list[int]]:
        """Return the indices in consecutive lists of at most `batch_size`."""
        return split_into_batches(range(len(self.chunks)), batch_size)


class CallDataModule(BaseDataModule):
    """Caches the features in and around a split's reviewed intervals, and loads chunks of them.

    Args:
        study: See `BaseDataModule`, which also takes the other arguments.
        positive_fraction: The fraction of the training chunks that are positioned on a call.
    """

    network: CallNetwork
    train_dataset: CallTrainingDataset
    val_dataset: CallValidationDataset

    @validate_arguments
    def __init__(
        self,
        study: ValidatedStudy,
        split: SkipValidation[Split],
        network: CallNetwork,
        levels: SkipValidation[TracksByLevel | None] = None,
        *,
        batch_size: PositiveInt = 8,
        min_steps: PositiveInt = 30,
        positive_fraction: Probability = 0.5,
        **kwargs: Unpack[EpochArguments],
    ) -> None:
        super().__init__(study, split, network, levels, batch_size=batch_size, min_steps=min_steps, **kwargs)
        self.positive_fraction = positive_fraction
        self.chunk_frames = network.chunk_frames

    @cached_property
    def labels(self) -> FrameLabels:
        """The annotations of the network's call types, by frame."""
        labels = Labels(self.study.study, self.network.call_labels)
        is_touched = self.network.frame_labels == "touched"
        return FrameLabels(labels, self.network.binary, is_touched, self.network.front_end.frame_seconds)

    @cached_property
    def feature_cache(self) -> AudioFeatureCache:
        """The cache of the network's front end."""
        return AudioFeatureCache(self.network, self.executor, self.cache)

    def prepare_data(self) -> None:
        """Decode the recordings into the cache, and compute the features near labelled frames."""
        recordings = self._recordings.values()
        if not self.network.frozen:
            return
        jobs = []
        for recording in recordings:
            for segment in recording.segments:
                start = segment.start - self.chunk_frames
                if recording.has_labelled_frames(start, segment.stop + self.chunk_frames):
                    jobs.append((recording.reader, segment))
        frame_count = sum(len(segment) for _, segment in jobs)
        self._cache_budget.require_space(frame_count * self.feature_cache.size * STORAGE_DTYPE.itemsize)
        results = map_parallel(lambda job: self.feature_cache.load_segment(*job), jobs)
        for _ in track_progress(results, "Computing features", len(jobs)):
            pass

    def setup(self, stage: str = "fit") -> None:
        """Create the datasets. Raises InputError if a split has no calls."""
        train_recordings = self._select_recordings("training", self.train_files)
        val_recordings = self._select_recordings("validation", self.val_files)
        self.train_dataset = CallTrainingDataset(
            train_recordings, self.feature_cache, self.chunk_frames, self.positive_fraction, self.seed
        )
        self.val_dataset = CallValidationDataset(val_recordings, self.feature_cache, self.chunk_frames)

    @cached_property
    def _cache_budget(self) -> CacheBudget:
        media = self.study.validation_report.media
        files = self.train_files + self.val_files
        return CacheBudget(
            self.cache, {file: media[file].duration if file in media else 1.0 for file in files}
        )

    @cached_property
    def _recordings(self) -> dict[str, LabelledRecording]:
        """The recordings by file. Opening one decodes it, unless that is cached."""
        labels = self.labels
        feature_cache = self.feature_cache

        def open_recording(file: str) -> LabelledRecording:
            path = self.study.study.path(file)
            reader = CachedAudioReader(
                path, self.network.front_end.sample_rate, self.network.channel, self.cache
            )
            targets = labels.get_targets(file, feature_cache.count_frames(reader))
            return LabelledRecording(file, reader, targets, list(feature_cache.iter_segments(reader)))

        return self._cache_budget.open_recordings(open_recording)

    def _select_recordings(self, split_name: str, files: Sequence[str]) -> list[LabelledRecording]:
        recordings = [self._recordings[file] for file in files if file in self._recordings]
        if not any((recording.targets > BACKGROUND).any() for recording in recordings):
            raise InputError(f"The {split_name} split has no calls in reviewed intervals. Change the split.")
        return recordings
