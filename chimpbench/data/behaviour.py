"""The datamodule of the audio, visual and audiovisual models."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, Unpack

from pydantic import SkipValidation

from chimpbench.config.constraints import NonNegativeFloat, Probability, validate_arguments
from chimpbench.data.background_segments import BackgroundSegments
from chimpbench.data.base import BaseDataModule, DataModuleArguments
from chimpbench.data.behaviour_datasets import (
    BehaviourTrainingDataset,
    BehaviourValidationDataset,
    LabelledSequence,
    list_sequences,
)
from chimpbench.data.cache_budget import CacheBudget
from chimpbench.data.chunk_reader import ChunkReader, InputSpec
from chimpbench.errors import InputError
from chimpbench.networks.behaviour import BehaviourNetwork
from chimpbench.runtime.execution import map_parallel
from chimpbench.study.labels import NEGATIVE, POSITIVE, Labels
from chimpbench.study.recording_labels import RECORDING_LEVEL
from chimpbench.study.splits import Split
from chimpbench.study.tracks import TracksByLevel
from chimpbench.study.validated_study import ValidatedStudy
from chimpbench.transforms.background_noise import AddBackgroundNoise, NoiseTransform

DEFAULT_BACKGROUND_NOISE = AddBackgroundNoise()


class BehaviourDataModule(BaseDataModule):
    """Decodes a split's training and validation recordings into the cache, and loads chunks of them.

    Args:
        study: See `BaseDataModule`, which also takes `split`, `network`, `levels` and `kwargs`.
        positive_fraction: The fraction of the training chunks that are positioned on a behaviour.
        time_jitter_seconds: The maximum random shift of a training chunk. None is the network's stride.
        background_noise: Mixes training audio with audio in which no behaviour occurs. None disables it.

    Attributes:
        levels: The level that the network is trained at comes first.
    """

    network: BehaviourNetwork
    train_dataset: BehaviourTrainingDataset
    val_dataset: BehaviourValidationDataset
    validation_dataset_class: ClassVar[type[BehaviourValidationDataset]] = BehaviourValidationDataset

    @validate_arguments
    def __init__(
        self,
        study: ValidatedStudy,
        split: SkipValidation[Split],
        network: BehaviourNetwork,
        levels: SkipValidation[TracksByLevel | None] = None,
        *,
        positive_fraction: Probability = 0.5,
        time_jitter_seconds: NonNegativeFloat | None = None,
        background_noise: NoiseTransform | None = DEFAULT_BACKGROUND_NOISE,
        **kwargs: Unpack[DataModuleArguments],
    ) -> None:
        # An audio network is trained on scenes, and its scores also stand for every track in the scene.
        available_levels: TracksByLevel = {RECORDING_LEVEL: None}
        if network.level != RECORDING_LEVEL:
            available_levels = study.get_levels(network.level, "visual" not in network.modalities)
        self.tracks = available_levels[network.level]
        levels = {network.level: self.tracks, **(levels or available_levels)}
        super().__init__(study, split, network, levels, **kwargs)
        self.positive_fraction = positive_fraction
        self.time_jitter_seconds = time_jitter_seconds
        self.background_noise = background_noise

    @cached_property
    def labels(self) -> Labels:
        """The annotations of the network's classes."""
        return Labels(self.study.study, self.network.class_names)

    @cached_property
    def input_spec(self) -> InputSpec:
        """The network's input requirements, with the source of each frozen encoder's features."""
        return InputSpec.from_network(self.network, self.executor)

    def prepare_data(self) -> None:
        """Decode the recordings into the cache, and compute any frozen features."""
        self.select_readers(self.train_files)

    def setup(self, stage: str = "fit") -> None:
        """Create the datasets. Raises InputError if a split lacks positives or negatives."""
        train_sequences = self.list_sequences(self.train_files)
        val_sequences = self.list_sequences(self.val_files)
        self._require_examples("training", train_sequences)
        self._require_examples("validation", val_sequences)
        self.train_dataset = self.create_training_dataset(train_sequences)
        self.val_dataset = self.validation_dataset_class(val_sequences)

    def list_sequences(self, files: Sequence[str]) -> list[LabelledSequence]:
        """Return the scenes or tracks of `files` that have a target."""
        return list_sequences(self.select_readers(files), self.labels)

    def create_training_dataset(self, sequences: Sequence[LabelledSequence]) -> Any:
        """Return the value of `train_dataset`."""
        return BehaviourTrainingDataset(
            sequences,
            self.labels,
            self.positive_fraction,
            self.time_jitter_seconds,
            self.background_noise,
            BackgroundSegments.from_recordings(self.select_readers(self.train_files), self.labels),
            self.seed,
        )

    def select_readers(self, files: Sequence[str]) -> dict[str, ChunkReader]:
        """Return the readers of those `files` that have input. The first call opens every recording."""
        return {file: self._readers[file] for file in files if file in self._readers}

    @cached_property
    def _readers(self) -> dict[str, ChunkReader]:
        """The readers by file. Opening one decodes it and computes its features, unless they are cached."""
        input_spec = self.input_spec
        tracks = self.tracks
        media = self.study.validation_report.media

        def open_reader(file: str) -> ChunkReader:
            path = self.study.study.path(file)
            file_tracks = None if tracks is None else tracks[file]
            reader = ChunkReader(path, input_spec, file_tracks, self.cache, media_info=media.get(file))
            if input_spec.visual_features and reader.crops:
                for track in reader.subjects:
                    input_spec.visual_features.prepare_track(path, reader.crops, track)
            return reader

        files = [file for file in self.train_files + self.val_files if tracks is None or file in tracks]
        budget = CacheBudget(self.cache, {file: self._measure_input_seconds(file) for file in files})
        if input_spec.visual_features or input_spec.audio_cells:
            return budget.open_recordings(open_reader, map_parallel, "Computing features")
        return budget.open_recordings(open_reader)

    def _measure_input_seconds(self, file: str) -> float:
        """Return the total length of the tracks of `file`, or else its duration. An image counts as one."""
        if self.tracks is None:
            media_info = self.study.validation_report.media.get(file)
            return (media_info and media_info.duration) or 1.0
        segments = [segment for track in self.tracks[file].values() for segment in track]
        return sum(float(segment[-1, 0] - segment[0, 0]) for segment in segments)

    def _require_examples(self, split_name: str, sequences: Sequence[LabelledSequence]) -> None:
        subject = f"The {self.network.level}s of the {split_name} split"
        if not any((sequence.targets == POSITIVE).any() for sequence in sequences):
            raise InputError(f"{subject} have no events in reviewed intervals. Change the split.")
        if not any((sequence.targets == NEGATIVE).any() for sequence in sequences):
            raise InputError(
                f"{subject} have no reviewed interval without the behaviour. Add some background "
                "recordings. (Focal follows alone do not show that a whole scene lacks a behaviour.)"
            )
