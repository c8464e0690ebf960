"""The training and validation datasets of the behaviour models."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from torch.utils.data import Dataset

from chimpbench.data.background_segments import BackgroundSegments
from chimpbench.data.chunk_reader import ChunkReader, Example
from chimpbench.data.samplers import split_into_batches
from chimpbench.study.labels import EVERY_CLASS, NEGATIVE, POSITIVE, UNKNOWN, Intervals, Labels, SubjectLabels
from chimpbench.study.tracks import SCENE
from chimpbench.transforms.background_noise import NoiseTransform


@dataclass(frozen=True)
class LabelledSequence:
    """A scene or a track, with its targets.

    Attributes:
        points: Int [points]. Point k is at `k * stride` seconds.
        targets: Int8 [points, classes], without a collar.
    """

    file: str
    track: str
    reader: ChunkReader
    labels: SubjectLabels
    points: np.ndarray
    targets: np.ndarray

    @property
    def labelled_mask(self) -> np.ndarray:
        """Bool [points]: True where the target of any class is not `UNKNOWN`."""
        return (self.targets != UNKNOWN).any(axis=1)


def list_sequences(readers: Mapping[str, ChunkReader], labels: Labels) -> list[LabelledSequence]:
    """Return the scenes or tracks of `readers` (by file) that have at least one labelled point."""
    sequences = []
    for file, reader in readers.items():
        stride = reader.inputs.stride
        for track in reader.subjects:
            subject_labels = labels.get_subject_labels(file, track)
            points = reader.list_points(track)
            targets = subject_labels.get_targets(points * stride, stride)
            sequences.append(LabelledSequence(file, track, reader, subject_labels, points, targets))
    return [sequence for sequence in sequences if sequence.labelled_mask.any()]


class BehaviourTrainingDataset(Dataset[Example]):
    """Random chunks with int8 `targets` [points, classes]. An index and `seed` determine the chunk.

    `positive_fraction` of the chunks are positioned on a behaviour, with all classes equally likely, and the
    rest on any labelled point. For tracks, the points at which only another animal shows a behaviour count
    as one more class. See `BehaviourDataModule` for the other arguments.
    """

    def __init__(
        self,
        sequences: Sequence[LabelledSequence],
        labels: Labels,
        positive_fraction: float = 0.5,
        time_jitter_seconds: float | None = None,
        background_noise: NoiseTransform | None = None,
        background_segments: BackgroundSegments | None = None,
        seed: int = 0,
    ) -> None:
        input_spec = sequences[0].reader.inputs
        stride = input_spec.stride
        self.sequences = sequences
        self.input_spec = input_spec
        self.positive_fraction = positive_fraction
        self.time_jitter_seconds = stride if time_jitter_seconds is None else time_jitter_seconds
        self.background_noise = background_noise
        self.background_segments = background_segments
        self.seed = seed
        self.chunk_seconds = input_spec.training_chunk_seconds
        self._half_window = input_spec.half_window
        self._offsets = input_spec.training_offsets

        self._labelled_pool = self._build_pool([sequence.labelled_mask for sequence in sequences])
        pools = []
        for class_index in range(len(labels.classes)):
            positive_masks = [sequence.targets[:, class_index] == POSITIVE for sequence in sequences]
            pools.append(self._build_pool(positive_masks))
        pools.append(self._build_pool([_find_hard_negatives(sequence, labels) for sequence in sequences]))
        self._class_pools = [pool for pool in pools if len(pool)]

    def count_examples(self, passes: float) -> float:
        """Return how many chunks cover the labelled time `passes` times."""
        labelled_seconds = len(self._labelled_pool) * self.input_spec.stride
        return passes * labelled_seconds / self.chunk_seconds

    def __getitem__(self, index: int) -> Example:
        rng = np.random.default_rng([self.seed, index])
        stride = self.input_spec.stride
        pool = self._labelled_pool
        if rng.random() < self.positive_fraction:
            pool = self._class_pools[rng.integers(len(self._class_pools))]
        sequence_index, point = pool[rng.integers(len(pool))]
        sequence = self.sequences[sequence_index]
        visible_intervals = sequence.reader.get_visible_intervals(sequence.track)
        start_time = self._sample_start_time(point * stride, visible_intervals, rng)

        times = start_time + self._offsets
        targets = sequence.labels.get_targets(times, stride / 2)
        starts, ends = visible_intervals.T
        visibility = Intervals(starts, ends, np.full(len(starts), EVERY_CLASS))
        targets[~visibility.compute_coverage(times, 1, margin=stride / 2)[:, 0]] = UNKNOWN
        example = sequence.reader.read_training_example(sequence.track, start_time, times, rng)
        if self.background_noise is not None and self.background_segments is not None:
            is_positive = bool((targets == POSITIVE).any())
            sample_noise = self.background_segments.sample_noise
            example["audio"] = self.background_noise(example["audio"], is_positive, sample_noise, rng)
        return example | {"targets": targets}

    def _sample_start_time(
        self, time: float, visible_intervals: np.ndarray, rng: np.random.Generator
    ) -> float:
        """Return the centre of the first whole window of a random chunk that contains `time`, in seconds."""
        start_time = time - rng.choice(self._offsets)
        if self.input_spec.is_dense:
            interval_start, interval_end = _find_nearest_interval(visible_intervals, time)
            min_start_time = interval_start + self._half_window
            max_start_time = max(min_start_time, interval_end - self.chunk_seconds + self._half_window)
            start_time = np.clip(start_time, min_start_time, max_start_time)
        return start_time + rng.uniform(-self.time_jitter_seconds, self.time_jitter_seconds)

    def _build_pool(self, masks: Sequence[np.ndarray]) -> np.ndarray:
        """Return int32 [points, 2]: the sequence index and the point, where that sequence's mask is True."""
        points = [sequence.points[mask] for sequence, mask in zip(self.sequences, masks, strict=True)]
        sequence_indices = np.repeat(np.arange(len(points)), list(map(len, points)))
        return np.column_stack([sequence_indices, np.concatenate(points)]).astype(np.int32)


class BehaviourValidationDataset(Dataset[Example]):
    """The chunks that prediction would score, if they contain a labelled point, with their `targets`.

    Each example has its `index` in `chunks`, so that no time or file name has to be stored in a tensor.
    """

    def __init__(self, sequences: Sequence[LabelledSequence]) -> None:
        self.chunks: list[tuple[LabelledSequence, np.ndarray]] = []
        for sequence in sequences:
            labelled_points = sequence.points[sequence.labelled_mask]
            point_count = sequence.reader.inputs.count_scoring_points()
            for points in sequence.reader.iter_chunks(sequence.track, point_count):
                start_index = np.searchsorted(labelled_points, points[0])
                if start_index < np.searchsorted(labelled_points, points[-1], side="right"):
                    self.chunks.append((sequence, points))

    def __len__(self) -> int:
        return len(self.chunks)

    def __getitem__(self, index: int) -> Example:
        sequence, points = self.chunks[index]
        stride = sequence.reader.inputs.stride
        example = sequence.reader.read_scoring_example(sequence.track, points)
        targets = sequence.labels.get_targets(points * stride, stride / 2)
        return example | {"targets": targets, "index": np.array(index)}

    def list_batches(self, batch_size: int) -> list[list[int]]:
        """Return lists of indices whose examples have one shape, each about the size of a training batch."""
        groups: dict[tuple[int, object], list[int]] = defaultdict(list)
        for index, (sequence, points) in enumerate(self.chunks):
            reader = sequence.reader
            lengths = []
            for modality in reader.modalities:
                start, stop = reader.get_scoring_interval(modality, sequence.track, points)
                lengths.append((modality, stop - start))
            groups[len(points), tuple(lengths)].append(index)
        batches = []
        for (point_count, _), indices in groups.items():
            training_point_count = len(self.chunks[indices[0]][0].reader.inputs.training_offsets)
            size = batch_size * training_point_count // max(point_count, training_point_count)
            batches += split_into_batches(indices, max(1, size))
        return batches


def _find_hard_negatives(sequence: LabelledSequence, labels: Labels) -> np.ndarray:
    """Return bool [points]: True where a class is negative for `sequence` but positive for its scene."""
    stride = sequence.reader.inputs.stride
    scene_labels = labels.get_subject_labels(sequence.file, SCENE)
    scene_targets = scene_labels.get_targets(sequence.points * stride, stride / 2)
    return ((scene_targets == POSITIVE) & (sequence.targets == NEGATIVE)).any(axis=1)


def _find_nearest_interval(intervals: np.ndarray, time: float) -> np.ndarray:
    """Return the (start, end) row of `intervals` that contains `time`, or else is nearest to it."""
    return intervals[np.maximum(intervals[:, 0] - time, time - intervals[:, 1]).argmin()]
