"""Multi-label behaviour recognition from audio, video or both, on scenes or on tracks."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from chimpbench.config.composed_config import ComposedConfig
from chimpbench.config.constraints import Channel, Text, to_absolute_path
from chimpbench.config.derived_values import DerivedValue
from chimpbench.config.keys import select_value
from chimpbench.config.schemas import EvaluationConfig, InferenceConfig, Schema, TrainConfig
from chimpbench.config.task_options import GroupOption, ValueGetter
from chimpbench.errors import InputError
from chimpbench.media.audio import MAX_SAMPLE_RATE
from chimpbench.media.cache import Cache
from chimpbench.metrics.evaluation_result import EvaluationResult
from chimpbench.study.predictions import Predictions
from chimpbench.study.recording_labels import RECORDING_LEVEL
from chimpbench.study.splits import Split
from chimpbench.study.tables import Study
from chimpbench.study.tracks import Tracks, TracksByLevel
from chimpbench.study.validated_study import ValidatedStudy
from chimpbench.tasks.audio_settings import AudioSettings
from chimpbench.tasks.base import ResolvedModel, Task, TrainingPlan, disable_pretraining, require_audio
from chimpbench.tasks.behaviour_options import select_behaviour_options
from chimpbench.tasks.event_evaluation import evaluate_behaviour, list_test_labels, select_event_level
from chimpbench.tasks.recording_evaluation import evaluate_recordings, is_recording_evaluation

if TYPE_CHECKING:
    import pytorch_lightning as pl

    from chimpbench.checkpoints.io import LoadedCheckpoint
    from chimpbench.inference.predictor import Predictor
    from chimpbench.networks import Network
    from chimpbench.runtime.devices import DeviceExecutor

STRIDES_PER_CHUNK = 12
FROZEN_STRIDES_PER_CHUNK = 48  # cached features cost more by the chunk than by the second
STORED_EMBEDDINGS_TARGET = "chimpbench.networks.StoredEmbeddings"
TYPICAL_SAMPLE_RATE = 16_000  # for the size of the cache, before a pretrained model is loaded
FRAMES_PER_STRIDE = 8
MAX_FPS = 25
KEYS_BY_MODALITY = {
    "audio": ("model.audio", "model.transforms.waveform", "model.transforms.spectrogram"),
    "visual": ("model.visual", "model.transforms.video"),
}


class EncoderConfig(Schema):
    """The keys that `model.audio` and `model.visual` share."""

    init_checkpoint: Text | None = Field(validation_alias="init")
    window_seconds: float | None = Field(ge=0.01, le=3600, validation_alias="window")


class AudioConfig(EncoderConfig):
    """The `model.audio` node."""

    sample_rate: int | None = Field(ge=1000, le=MAX_SAMPLE_RATE)
    frozen: bool | None = None


class ChannelConfig(Schema):
    """The key of `model.audio` that selects the audio to measure."""

    channel: Channel = "mix"


class VisualConfig(EncoderConfig):
    """The `model.visual` node."""

    fps: float | None = Field(ge=0.1, le=120)


class BehaviourModelConfig(Schema):
    """The keys of the `model` node from which other values are derived."""

    name: Text
    window_seconds: float | None = Field(ge=0.04, le=600, validation_alias="window")
    stride_seconds: float | None = Field(ge=0.01, le=60, validation_alias="stride")
    chunk_seconds: float | None = Field(ge=0.01, le=3600, validation_alias="chunk")
    scoring: Literal["one_pass", "window"]
    audio: AudioConfig
    visual: VisualConfig


class BehaviourTask(Task):
    """The task of Bain et al.: a score for each behaviour at each point of a scene or a track."""

    levels: ClassVar[tuple[str, ...]] = ("scene", "track")
    model_schema = BehaviourModelConfig

    def select_options(self, get_value: ValueGetter) -> list[GroupOption]:
        return select_behaviour_options(get_value)

    def select_levels(self, config: TrainConfig, study: ValidatedStudy) -> tuple[str, TracksByLevel]:
        """Return the level to train at, and the levels to test at."""
        has_video = "visual" in _list_modalities(config.composed)
        # An audio model is trained on scenes, and is tested at both levels.
        levels = study.get_levels(config.level, both=not has_video)
        return next(iter(levels)) if has_video else "scene", levels

    def get_embeddings_directory(self, config: TrainConfig) -> Path | None:
        values = config.composed.flat_values
        directories = {
            modality: to_absolute_path(values[f"model.{modality}.backbone"])
            for modality in _list_modalities(config.composed)
            if values.get(f"model.{modality}_encoder.backbone._target_") == STORED_EMBEDDINGS_TARGET
        }
        if len(directories) < 2:
            return next(iter(directories.values()), None)
        parent = directories["audio"].parent
        if any(directory != parent / modality for modality, directory in directories.items()):
            raise InputError(
                "Embeddings of both modalities must be in the directories DIR/audio and DIR/visual."
            )
        return parent

    def list_unused_keys(self, config: ComposedConfig) -> tuple[str, ...]:
        keys = ["onset_tolerance"]
        for modality in KEYS_BY_MODALITY.keys() - _list_modalities(config):
            keys += [*KEYS_BY_MODALITY[modality], "model.modality_dropout", "model.fusion"]
        return tuple(keys)

    def resolve_model(
        self, config: TrainConfig, study: ValidatedStudy, split: Split, labels: list[str]
    ) -> ResolvedModel:
        model = config.composed.parse(BehaviourModelConfig, "model")
        modalities = _list_modalities(config.composed)
        level, levels = self.select_levels(config, study)
        self.get_embeddings_directory(config)
        is_frozen = config.composed.flat_values.get("model.preset.name") == "frozen"
        media = [study.validation_report.media[file] for file in split.list_files("train")]
        has_frames = any(info.has_video and (info.duration or level == RECORDING_LEVEL) for info in media)
        if "visual" in modalities and not has_frames:
            raise InputError(
                f"model={model.name} needs video, and no training recording is one. Use model=audio."
            )
        channel = config.composed.parse(ChannelConfig, "model.audio").channel
        settings = AudioSettings(config, study, split, labels, channel)
        derived_values = settings.derive_points(
            model.window_seconds, model.stride_seconds, model.chunk_seconds
        )
        window_seconds = derived_values["model.window"].value
        stride_seconds = derived_values["model.stride"].value
        if "audio" in modalities:
            derived_values |= settings.derive_encoder(
                model.audio.window_seconds or window_seconds, stride_seconds
            )
            caches_audio = not (is_frozen or model.audio.frozen)
            default_rate = derived_values.get("model.audio.sample_rate", DerivedValue(TYPICAL_SAMPLE_RATE))
            sample_rate = model.audio.sample_rate or default_rate.value
            require_audio(config, study, split, sample_rate if caches_audio else 0)
        chunk_point_count = _count_chunk_points(
            model, window_seconds, stride_seconds, _compute_typical_seconds(study, split, level), is_frozen
        )
        return ResolvedModel(
            labels,
            levels,
            network_arguments={
                "class_names": labels,
                "level": level,
                "chunk_point_count": chunk_point_count,
                "window_seconds": window_seconds,
                "stride_seconds": stride_seconds,
            },
            derived_values=derived_values
            | {
                "model.audio.window": DerivedValue(window_seconds),
                "model.visual.window": DerivedValue(window_seconds),
                "model.visual.fps": DerivedValue(min(MAX_FPS, FRAMES_PER_STRIDE / stride_seconds)),
            },
            training_tracks=study.tracks if level == "track" else None,
        )

    def build_network(self, plan: TrainingPlan, pretrained: bool = True) -> tuple[Network, frozenset[str]]:
        from chimpbench.checkpoints.transfer import transfer_encoder

        config = plan.components if pretrained else disable_pretraining(plan.components, "model")
        init_checkpoints = {}
        for modality in _list_modalities(config):
            key = f"model.{modality}.init"
            if path := config.flat_values.get(key):
                init_checkpoints[modality] = plan.load_init_checkpoint(key, path)
                config = disable_pretraining(config, f"model.{modality}")
        network = config.get_component("model.network").instantiate(**plan.model.network_arguments)
        training_digests: frozenset[str] = frozenset()
        for modality, checkpoint in init_checkpoints.items():
            network = transfer_encoder(network, checkpoint.network, modality)
            training_digests |= checkpoint.training_digests
        for modality in _list_modalities(config):
            if config.flat_values.get(f"model.{modality}.frozen") and not getattr(network, modality).frozen:
                encoder_name = type(getattr(network, modality)).__name__
                raise InputError(
                    f"model.{modality}.frozen=true has no effect on this {encoder_name}. Remove it."
                )
        return network, training_digests

    def build_datamodule(
        self, plan: TrainingPlan, network: Network, cache: Cache, executor: DeviceExecutor
    ) -> pl.LightningDataModule:
        from chimpbench.networks.pretrained.stored_embeddings import open_stored_embeddings

        # A network that continues from a checkpoint does not know the directory.
        open_stored_embeddings(network, self.get_embeddings_directory(plan.config))
        return super().build_datamodule(plan, network, cache, executor)

    def build_predictor(
        self, checkpoint: LoadedCheckpoint, config: InferenceConfig, stream: bool = True
    ) -> Predictor:
        from chimpbench.inference.behaviour import BehaviourPredictor

        return BehaviourPredictor.from_checkpoint(checkpoint, config, stream)

    def select_tracks(
        self, checkpoint: LoadedCheckpoint, study: ValidatedStudy, level: str
    ) -> Mapping[str, Tracks] | None:
        network = checkpoint.network
        if "visual" not in network.modalities or network.level == RECORDING_LEVEL:
            return None
        if level == RECORDING_LEVEL:
            level = "auto"
        return study.get_levels(network.level if level == "auto" else level, both=False).get("track")

    def list_test_labels(
        self, config: EvaluationConfig, metadata: Mapping[str, Any], study: Study
    ) -> list[str]:
        return list_test_labels(config, metadata, study, [])

    def can_evaluate(self, config: EvaluationConfig, study: Study, predictions: Predictions) -> bool:
        has_level = select_event_level(config, study, predictions) in ("auto", *self.levels)
        return has_level and not is_recording_evaluation(config, study, predictions)

    def evaluate_predictions(
        self, config: EvaluationConfig, study: ValidatedStudy, predictions: Predictions, files: list[str]
    ) -> EvaluationResult:
        if is_recording_evaluation(config, study.study, predictions):
            return evaluate_recordings(config, study, predictions, files)
        return evaluate_behaviour(config, study, predictions, files)


def _list_modalities(config: ComposedConfig) -> list[str]:
    encoders = select_value(config.values, "model.network.encoders")
    if not isinstance(encoders, dict) or not encoders or not encoders.keys() <= KEYS_BY_MODALITY.keys():
        raise InputError("model.network.encoders needs an encoder for audio, for visual or for both.")
    return list(encoders)


def _compute_typical_seconds(study: ValidatedStudy, split: Split, level: str) -> float:
    """Return the length of the recording or track segment that holds the median second of training data."""
    files = split.list_files("train")
    if level == "track":
        tracks = [segments for file in files for segments in study.tracks.get(file, {}).values()]
        durations = [0.0, *(segment[-1, 0] - segment[0, 0] for segments in tracks for segment in segments)]
    else:
        durations = [study.validation_report.media[file].duration for file in files]
    lengths = np.sort(durations)
    return float(lengths[np.searchsorted(lengths.cumsum(), lengths.sum() / 2)])


def _count_chunk_points(
    model: BehaviourModelConfig, window: float, stride: float, typical_seconds: float, is_frozen: bool
) -> int:
    """Return the number of whole windows in a training chunk."""
    if model.scoring == "window":
        return 1
    stride_count = FROZEN_STRIDES_PER_CHUNK if is_frozen else STRIDES_PER_CHUNK
    default_seconds = min(max(2 * window, stride_count * stride), typical_seconds + stride / 2)
    chunk_seconds = model.chunk_seconds or default_seconds
    return max(1, math.floor((chunk_seconds - window) / stride + 1e-6) + 1)
