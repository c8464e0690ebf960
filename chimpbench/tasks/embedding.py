"""The encoder of `embed`: a backbone, frozen, or the network of a behaviour model's run."""

import io
from pathlib import Path

import torch

from chimpbench.checkpoints.io import (
    NETWORK_PREFIX,
    RECORD_KEY,
    LoadedCheckpoint,
    load_checkpoint,
    make_record,
)
from chimpbench.config.composition import compose_config
from chimpbench.config.overrides import to_hydra_overrides
from chimpbench.config.schemas import InferenceConfig
from chimpbench.errors import InputError
from chimpbench.inference.behaviour import BehaviourPredictor
from chimpbench.inference.embeddings import EmbeddingPredictor
from chimpbench.inference.input_discovery import has_visual_media
from chimpbench.inference.prediction_plan import PredictionPlan
from chimpbench.inference.schemas import EmbedConfig
from chimpbench.networks import BehaviourNetwork
from chimpbench.retrieval.embedding_store import ENCODER_FILE
from chimpbench.runtime.backbone_formats import (
    AUDIO_TYPES,
    EMBEDDINGS,
    GRAPH_FORMATS,
    VIDEO_TYPES,
    detect_backbone_format,
)
from chimpbench.study.lazy_tracks import LazyTracks
from chimpbench.study.tables import Study
from chimpbench.tasks.behaviour import FRAMES_PER_STRIDE, MAX_FPS

TASK_TARGET = "chimpbench.tasks.BehaviourTask"
DEFAULT_WINDOW_SECONDS = 3.0
DEFAULT_IMAGE_SIZE = 224
IMAGE_FRAMES_PER_STRIDE = 2  # frames that are embedded separately differ little from their neighbours
CHUNK_POINT_COUNT = 48

# The keys that a run's own network has fixed, or that apply to only one modality.
UNUSED_KEYS = {
    "a run": ("modality", "window", "stride", "layer", "sample_rate", "size"),
    "audio": ("size", "level"),
    "visual": ("sample_rate", "channel"),
}


def build_encoder(config: EmbedConfig) -> LoadedCheckpoint:
    """Return the network of `config.backbone`, as a checkpoint that has seen no recording."""
    if run_path := config.find_backbone_run():
        _reject_unused_keys(config, "a run")
        checkpoint = load_checkpoint(run_path, config.trusted_modules)
        network = checkpoint.network
        if not isinstance(network, BehaviourNetwork):
            raise InputError(f"backbone= takes a run of a behaviour model, not of {checkpoint.model_name}.")
    else:
        network = _build_frozen_network(config).eval()
    thresholds = {network.level: dict.fromkeys(network.class_names, 1.0)}
    return LoadedCheckpoint(network, Path(config.backbone).name, TASK_TARGET, thresholds, {}, frozenset())


def serialize_encoder(encoder: LoadedCheckpoint) -> bytes:
    """Return the contents of `ENCODER_FILE`."""
    record = make_record(encoder.network, encoder.model_name, TASK_TARGET, encoder.thresholds, {}, ())
    buffer = io.BytesIO()
    torch.save({RECORD_KEY: record, "state_dict": encoder.network.state_dict(prefix=NETWORK_PREFIX)}, buffer)
    return buffer.getvalue()


def build_embedding_plan(
    encoder: LoadedCheckpoint, config: EmbedConfig, study: Study, is_shard: bool
) -> PredictionPlan:
    """Return the plan that embeds the tracks of `study` if the encoder takes video, and else its scenes."""
    inference = BehaviourPredictor.from_checkpoint(encoder, config).inference
    tracks = LazyTracks(study) if "visual" in encoder.modalities and config.level != "scene" else None
    if config.level == "track" and not (tracks or is_shard):
        raise InputError(f"level=track: {config.input_path} has no tracks. Give the output of a detector.")
    predictor = EmbeddingPredictor(inference, is_pooled=config.pooling == "mean")
    return PredictionPlan(encoder, predictor, tracks if tracks or config.level == "track" else None, study)


def load_embedding_predictor(directory: Path, config: InferenceConfig) -> EmbeddingPredictor:
    """Return the predictor of the encoder that made the embeddings in `directory`."""
    encoder = load_checkpoint(directory / ENCODER_FILE, config.trusted_modules)
    return EmbeddingPredictor(BehaviourPredictor.from_checkpoint(encoder, config).inference)


def _build_frozen_network(config: EmbedConfig) -> BehaviourNetwork:
    backbone_format = detect_backbone_format(config.backbone)
    if backbone_format == EMBEDDINGS:
        raise InputError(f"backbone={config.backbone} holds embeddings. Give the model that computes them.")
    modality = _select_modality(config, backbone_format)
    _reject_unused_keys(config, modality)
    window_seconds = config.window_seconds or DEFAULT_WINDOW_SECONDS
    stride_seconds = config.stride_seconds or window_seconds / 2
    values = {"backbone": config.backbone, "frozen": True, "layer": config.layer, "window": window_seconds}
    overrides = [f"model={modality}", "level=scene", "model.pooling=mean"]
    if modality == "audio":
        values["sample_rate"] = config.sample_rate
        if backbone_format not in (*AUDIO_TYPES, *GRAPH_FORMATS):
            overrides.append("settings=fixed")  # there are no annotations to derive a spectrogram from
    elif backbone_format in VIDEO_TYPES:
        values |= {"size": config.image_size, "fps": min(MAX_FPS, FRAMES_PER_STRIDE / stride_seconds)}
    else:
        overrides.append("model/visual_encoder=image")
        values["size"] = config.image_size or DEFAULT_IMAGE_SIZE
        values["fps"] = min(MAX_FPS, IMAGE_FRAMES_PER_STRIDE / stride_seconds)
    keywords = {f"model.{modality}.{name}": value for name, value in values.items() if value is not None}
    keywords |= {
        "model.window": window_seconds,
        "model.stride": stride_seconds,
        "data.root": config.input_path,
    }
    component = compose_config("train", to_hydra_overrides([*overrides, keywords])).get_component(
        "model.network"
    )
    return component.instantiate(class_names=["embedding"], chunk_point_count=CHUNK_POINT_COUNT)


def _select_modality(config: EmbedConfig, backbone_format: str | None) -> str:
    if config.modality != "auto":
        return config.modality
    if backbone_format in (*AUDIO_TYPES, *GRAPH_FORMATS):
        return "audio"
    return "visual" if backbone_format in VIDEO_TYPES or has_visual_media(config.input_path) else "audio"


def _reject_unused_keys(config: EmbedConfig, kind: str) -> None:
    for key in UNUSED_KEYS[kind]:
        if config.composed.values[key] not in (None, "auto"):
            raise InputError(f"{key}= has no effect on this backbone ({kind}). Remove it.")
