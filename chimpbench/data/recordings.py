"""The datamodule of `level=recording`, where a whole clip or image has one target per class."""

import math
from collections.abc import Callable, Sequence
from typing import Unpack

import numpy as np
import torch
from pydantic import SkipValidation
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from chimpbench.config.constraints import PositiveInt, validate_arguments
from chimpbench.console import log_info
from chimpbench.data.background_segments import BackgroundSegments
from chimpbench.data.base import DataModuleArguments
from chimpbench.data.behaviour import DEFAULT_BACKGROUND_NOISE, BehaviourDataModule
from chimpbench.data.behaviour_datasets import BehaviourValidationDataset, LabelledSequence
from chimpbench.data.chunk_reader import ChunkReader, Example
from chimpbench.errors import InputError
from chimpbench.networks import BehaviourNetwork
from chimpbench.study.labels import POSITIVE, UNKNOWN
from chimpbench.study.recording_labels import RECORDING_LEVEL, get_recording_targets
from chimpbench.study.splits import Split
from chimpbench.study.tracks import GRID_TOLERANCE, SCENE
from chimpbench.study.validated_study import ValidatedStudy
from chimpbench.transforms.background_noise import NoiseTransform

# They bound a batch's memory. Video needs the most, and cached features the least.
MAX_VIDEO_CHUNKS = 4
MAX_AUDIO_CHUNKS = 10
MAX_FROZEN_CHUNKS = 100
# A remainder under this fraction of a chunk is cut off at random, not padded to another chunk.
MAX_CUT_FRACTION = 0.25
MAX_RETAINED_BYTES = 2**30


class RecordingTrainingDataset(Dataset[Example]):
    """Random recordings, each as the chunks that cover it. An index and `seed` determine the example.

    The chunks of each input are concatenated in time. `point_mask` is bool [chunks, points]: which points lie
    in the recording. `targets` is int8 [1, classes]. See `RecordingDataModule` for the arguments.
    """

    def __init__(
        self,
        sequences: Sequence[LabelledSequence],
        max_chunk_count: int,
        positive_fraction: float = 0.5,
        background_noise: NoiseTransform | None = None,
        background_segments: BackgroundSegments | None = None,
        seed: int = 0,
    ) -> None:
        self.sequences = sequences
        self.input_spec = sequences[0].reader.inputs
        self.max_chunk_count = max_chunk_count
        self.background_noise = background_noise
        self.background_segments = background_segments
        self.seed = seed
        is_positive = np.array([sequence.targets[0] == POSITIVE for sequence in sequences])
        is_positive = is_positive[:, is_positive.any(axis=0)]
        balanced_weights = (is_positive / is_positive.sum(axis=0)).mean(axis=1)
        weights = positive_fraction * balanced_weights + (1 - positive_fraction) / len(sequences)
        self._probabilities = weights / weights.sum()
        self._cumulative_weights = weights.cumsum() / weights.sum()
        self._retained_examples: dict[int, Example] = {}
        self._retained_bytes = 0

    def count_examples(self, passes: float) -> float:
        """Return how many examples cover the recordings `passes` times."""
        return passes * len(self.sequences)

    def compute_class_priors(self) -> np.ndarray:
        """Return [classes]: the fraction of the drawn examples with a known target that are positive."""
        targets = np.array([sequence.targets[0] for sequence in self.sequences])
        known_fractions = self._probabilities @ (targets != UNKNOWN)
        return self._probabilities @ (targets == POSITIVE) / known_fractions.clip(min=1e-12)

    def __getitem__(self, index: int) -> Example:
        rng = np.random.default_rng([self.seed, index])
        sequence_index = int(np.searchsorted(self._cumulative_weights[:-1], rng.random()))
        if example := self._retained_examples.get(sequence_index):
            return example
        sequence = self.sequences[sequence_index]
        duration = sequence.reader.get_duration()
        # Nothing augments cached features, so such an example is always the same.
        is_constant = self.input_spec.is_frozen and duration <= self.max_chunk_count * self._chunk_seconds
        example = self._read_chunks(sequence.reader, duration, None if is_constant or not duration else rng)
        example["targets"] = sequence.targets[:1].copy()
        if self.background_noise is not None and self.background_segments is not None:
            is_positive = bool((example["targets"] == POSITIVE).any())
            sample_noise = self.background_segments.sample_noise
            example["audio"] = self.background_noise(example["audio"], is_positive, sample_noise, rng)
        if is_constant and self._retained_bytes < MAX_RETAINED_BYTES:
            self._retained_examples[sequence_index] = example
            self._retained_bytes += sum(array.nbytes for array in example.values())
        return example

    @property
    def _chunk_seconds(self) -> float:
        return self.input_spec.training_chunk_seconds

    def _read_chunks(self, reader: ChunkReader, duration: float, rng: np.random.Generator | None) -> Example:
        chunks = []
        for chunk_start in self._sample_chunk_starts(duration, rng):
            start_time = chunk_start + self.input_spec.half_window
            times = start_time + self.input_spec.training_offsets
            margin = self.input_spec.stride / 2 + GRID_TOLERANCE
            point_mask = (times >= -margin) & (times <= duration + margin)
            chunk = reader.read_training_example(SCENE, start_time, times, rng)
            chunks.append(chunk | {"point_mask": point_mask[None]})
        return {key: np.concatenate([chunk[key] for chunk in chunks]) for key in chunks[0]}

    def _sample_chunk_starts(self, duration: float, rng: np.random.Generator | None) -> np.ndarray:
        """Return the chunks' start times. Without `rng` they are deterministic."""
        chunk_seconds = self._chunk_seconds
        if duration <= self.input_spec.half_window:  # an image, or a clip that ends before the first point
            return np.array([duration / 2 - self.input_spec.half_window])
        if rng is None:
            return np.arange(math.ceil(duration / chunk_seconds - GRID_TOLERANCE)) * chunk_seconds
        chunk_count = max(1, math.ceil(duration / chunk_seconds - MAX_CUT_FRACTION))
        indices = np.sort(rng.permutation(chunk_count)[: self.max_chunk_count])
        return indices * chunk_seconds + rng.random() * (duration - chunk_count * chunk_seconds)


class RecordingValidationDataset(BehaviourValidationDataset):
    """The chunks that prediction would score. Targets belong to recordings, so the chunks have none."""

    def __getitem__(self, index: int) -> Example:
        sequence, points = self.chunks[index]
        return sequence.reader.read_scoring_example(SCENE, points) | {"index": np.array(index)}


class RecordingDataModule(BehaviourDataModule):
    """Loads whole recordings with their targets.

    Args:
        study: See `BehaviourDataModule`, also for `split`, `network`, `background_noise` and `kwargs`.
        positive_fraction: The fraction of the examples that are drawn with all classes equally likely.
        max_chunk_count: A longer recording is represented by this many random chunks. None is 4 for video,
            10 for audio and 100 for cached features.
    """

    train_dataset: RecordingTrainingDataset  # type: ignore[assignment]
    validation_dataset_class = RecordingValidationDataset

    @validate_arguments
    def __init__(
        self,
        study: ValidatedStudy,
        split: SkipValidation[Split],
        network: BehaviourNetwork,
        *,
        max_chunk_count: PositiveInt | None = None,
        positive_fraction: float = 0.5,
        background_noise: NoiseTransform | None = DEFAULT_BACKGROUND_NOISE,
        **kwargs: Unpack[DataModuleArguments],
    ) -> None:
        if network.level != RECORDING_LEVEL:
            raise InputError(f"RecordingDataModule needs a network with level={RECORDING_LEVEL!r}.")
        super().__init__(
            study,
            split,
            network,
            positive_fraction=positive_fraction,
            background_noise=background_noise,
            **kwargs,
        )
        self.max_chunk_count = max_chunk_count

    def get_collate_function(self) -> Callable[[list[Example]], dict[str, Tensor]]:
        return collate_recordings

    def list_sequences(self, files: Sequence[str]) -> list[LabelledSequence]:
        sequences = []
        for file, reader in self.select_readers(files).items():
            points = reader.list_points(SCENE)
            targets = get_recording_targets(self.labels, file, reader.get_duration())
            subject_labels = self.labels.get_subject_labels(file)
            point_targets = np.broadcast_to(targets, (len(points), len(targets)))
            sequences.append(LabelledSequence(file, SCENE, reader, subject_labels, points, point_targets))
        return [sequence for sequence in sequences if sequence.labelled_mask.any()]

    def create_training_dataset(self, sequences: Sequence[LabelledSequence]) -> RecordingTrainingDataset:
        max_chunk_count = self.max_chunk_count or self._get_default_chunk_count()
        max_seconds = (max_chunk_count + MAX_CUT_FRACTION) * self.input_spec.training_chunk_seconds
        if long_count := sum(sequence.reader.get_duration() > max_seconds for sequence in sequences):
            log_info(
                f"{long_count:,} training recordings are longer than {max_seconds:.0f} s, so each step takes "
                f"{max_chunk_count} random chunks of them. With enough memory, raise data.max_chunks."
            )
        return RecordingTrainingDataset(
            sequences,
            max_chunk_count,
            self.positive_fraction,
            self.background_noise,
            BackgroundSegments.from_recordings(self.select_readers(self.train_files), self.labels),
            self.seed,
        )

    def _get_default_chunk_count(self) -> int:
        if self.input_spec.is_frozen:
            return MAX_FROZEN_CHUNKS
        takes_frames = "visual" in self.network.modalities and not self.network.visual.frozen
        return MAX_VIDEO_CHUNKS if takes_frames else MAX_AUDIO_CHUNKS


def collate_recordings(examples: list[Example]) -> dict[str, Tensor]:
    """Stack `examples`, padding each to the most chunks in the batch with absent input."""
    batch = {}
    for key in examples[0]:
        tensors = [torch.from_numpy(example[key]) for example in examples]
        batch[key] = pad_sequence(tensors, batch_first=True, padding_value=math.nan if key == "audio" else 0)
    return batch
