"""Assembling what `predict` runs: a model, and the detector and audio gate that may precede it."""

from dataclasses import replace
from typing import cast

from chimpbench.checkpoints.io import LoadedCheckpoint, load_checkpoint
from chimpbench.checkpoints.paths import find_checkpoint
from chimpbench.config.schemas import InferenceConfig
from chimpbench.errors import InputError
from chimpbench.inference import engine
from chimpbench.inference.behaviour import BehaviourPredictor
from chimpbench.inference.boxes import DetectionPredictor
from chimpbench.inference.ensemble import BehaviourEnsemble, combine_predictors
from chimpbench.inference.ensemble_checkpoint import EnsembleCheckpoint
from chimpbench.inference.gate import AudioActivityGate
from chimpbench.inference.pipeline import TrackBehaviourPipeline
from chimpbench.inference.prediction_plan import PredictionPlan
from chimpbench.inference.predictor import Predictor
from chimpbench.inference.schemas import DetectorStageConfig, PredictConfig
from chimpbench.inference.survey import DetectorSurvey
from chimpbench.networks.pretrained.stored_embeddings import find_stored_embeddings
from chimpbench.study.body_parts import map_parts_to_species
from chimpbench.study.lazy_tracks import LazyTracks
from chimpbench.study.tables import Study
from chimpbench.tasks.base import load_task
from chimpbench.tasks.evaluation import validate_checkpoint_level
from chimpbench.tasks.identification import build_identity_predictor
from chimpbench.tasks.pretrained_detectors import load_detector_checkpoint
from chimpbench.tracking.study_tracking import StudyTracker
from chimpbench.tracking.tracker import build_tracker

# Of the gate model's lowest threshold. It favours recall, since no later stage sees what the gate drops.
GATE_THRESHOLD_FACTOR = 0.5


def list_input_tables(checkpoint: LoadedCheckpoint, config: PredictConfig) -> tuple[str, ...]:
    """Return the tables, besides `recordings`, that `build_prediction_plan` needs of an input study."""
    scores_tracks = _is_track_level(checkpoint, config) or not config.checkpoint
    return ("boxes", "tracks") if scores_tracks and not config.detector else ()


def build_prediction_plan(
    checkpoint: LoadedCheckpoint, config: PredictConfig, study: Study, is_shard: bool = False
) -> PredictionPlan:
    """Build the stages that `config` selects. With `is_shard`, `study` may have no tracks."""
    if not config.checkpoint:
        if config.detector:
            return PredictionPlan(checkpoint, build_survey(checkpoint, config), None, study)
        return _build_identification_plan(checkpoint, config, study, is_shard)
    validate_checkpoint_level(config.level, load_task(checkpoint, config.trusted_modules))
    if not _is_track_level(checkpoint, config):
        if config.detector or config.gate:
            key = "detector" if config.detector else "gate"
            raise InputError(f"{key}= requires a visual or audiovisual model that scores tracks.")
        predictor = build_predictor(checkpoint, config)
        if config.identifier and "track" not in predictor.columns:
            raise InputError(
                f"identifier= names tracks, and model={checkpoint.model_name} gives none here. Remove it."
            )
        return PredictionPlan(checkpoint, predictor, None, study)

    training_digests = checkpoint.training_digests
    detector = None
    tracking_errors: dict[str, str] = {}
    if config.detector:
        detector, detector_digests = load_detector(config.detector, config)
        training_digests |= detector_digests
    else:
        study, tracking_errors = _track_untracked_boxes(study, config)
    tracks = LazyTracks(study)
    if not (tracks or detector or tracking_errors or is_shard):
        raise InputError(
            f"This model scores tracks, and {config.input_path} has none. Give a detector=, or a study with "
            "boxes, or add level=scene to score whole frames instead."
        )
    gate = None
    if config.gate:
        gate, gate_digests = _load_gate(config.gate, config)
        training_digests |= gate_digests

    # With a detector, `post` applies to that stage.
    behaviour_config = config.model_copy(update={"postprocessing": {}}) if detector else config
    predictor = build_predictor(checkpoint, behaviour_config)
    if not isinstance(predictor, BehaviourPredictor | BehaviourEnsemble):
        raise InputError(f"model={checkpoint.model_name} cannot score tracks. Add level=scene.")
    pipeline = TrackBehaviourPipeline(
        predictor, detector, config.detector_fps, gate, write_thumbnails=study.tracks.empty
    )
    checkpoint = replace(checkpoint, training_digests=training_digests)
    return PredictionPlan(checkpoint, pipeline, tracks, study, tracking_errors)


def build_predictor(checkpoint: LoadedCheckpoint, config: InferenceConfig) -> Predictor:
    """Return the predictor of the task that trained `checkpoint`, or the ensemble of its members'."""
    if isinstance(checkpoint, EnsembleCheckpoint):
        configs = [config] * len(checkpoint.members)
        takes_embeddings = [bool(find_stored_embeddings(member.network)) for member in checkpoint.members]
        if any(takes_embeddings):
            plain_config = config.model_copy(update={"embeddings_directory": None})
            configs = [config if is_stored else plain_config for is_stored in takes_embeddings]
        return combine_predictors(list(map(build_predictor, checkpoint.members, configs)))
    return load_task(checkpoint, config.trusted_modules).build_predictor(checkpoint, config)


def build_survey(checkpoint: LoadedCheckpoint, config: DetectorStageConfig) -> DetectorSurvey:
    """Return the predictor of a detector that is used alone."""
    return DetectorSurvey(cast(DetectionPredictor, build_predictor(checkpoint, config)), config.detector_fps)


def load_detector(name: str, config: DetectorStageConfig) -> tuple[DetectionPredictor, frozenset[str]]:
    """Return the predictor that `detector=` names, for another stage, and its `training_digests`."""
    if config.tracker is None:
        raise InputError("detector= needs a tracker. Remove tracker=none.")
    checkpoint = torch_checkpoint = load_detector_checkpoint(name, config)
    if isinstance(config, PredictConfig) and not config.has_pretrained_detector:
        exported = engine.load_exported_checkpoint(find_checkpoint(name), config, lambda: torch_checkpoint)
        checkpoint = exported or torch_checkpoint
    detector_config = _create_stage_config(config, "tracker", "appearance", "parts", "postprocessing")
    return cast(DetectionPredictor, build_predictor(checkpoint, detector_config)), checkpoint.training_digests


def _build_gate_predictor(checkpoint: LoadedCheckpoint, config: InferenceConfig) -> BehaviourPredictor:
    """Return the predictor of the checkpoint that `gate=` names, which must be an audio behaviour model."""
    if tuple(checkpoint.network.modalities) == ("audio",):
        predictor = build_predictor(checkpoint, _create_stage_config(config, "channel"))
        if isinstance(predictor, BehaviourPredictor):
            return predictor
    raise InputError(f"gate= takes a run of model=audio, not {checkpoint.model_name}.")


def _build_identification_plan(
    checkpoint: LoadedCheckpoint, config: PredictConfig, study: Study, is_shard: bool
) -> PredictionPlan:
    study, tracking_errors = _track_untracked_boxes(study, config)
    tracks = LazyTracks(study)
    if not (tracks or tracking_errors or is_shard):
        raise InputError(
            f"identifier= names tracks, and {config.input_path} has none. Add a detector=, or give a study "
            "with boxes. For images of one animal each, use checkpoint=."
        )
    return PredictionPlan(
        checkpoint, build_identity_predictor(checkpoint, config), tracks, study, tracking_errors
    )


def _is_track_level(checkpoint: LoadedCheckpoint, config: PredictConfig) -> bool:
    level = checkpoint.network.level if config.level == "auto" else config.level
    return level == "track" and "visual" in checkpoint.modalities


def _create_stage_config(config: InferenceConfig, *field_names: str) -> InferenceConfig:
    """Return the default config, with the device, the cache and the `field_names` of `config`."""
    names = ("device", "precision", "cache", "trusted_modules", *field_names)
    return InferenceConfig(**{name: getattr(config, name) for name in names})


def _load_gate(path: str, config: PredictConfig) -> tuple[AudioActivityGate, frozenset[str]]:
    checkpoint = load_checkpoint(find_checkpoint(path), config.trusted_modules)
    predictor = _build_gate_predictor(checkpoint, config)
    threshold = config.gate_threshold
    if threshold is None:
        threshold = GATE_THRESHOLD_FACTOR * min(predictor.decoder.thresholds.values())
    gate = AudioActivityGate(predictor.inference, threshold, config.gate_margin_seconds or 0.0)
    return gate, checkpoint.training_digests


def _track_untracked_boxes(study: Study, config: PredictConfig) -> tuple[Study, dict[str, str]]:
    """Link boxes that have no tracks, such as MegaDetector's. Also return the error of each failed file."""
    boxes = study.summarize_boxes()
    if boxes["track"].ne("").any() or not boxes["timed_count"].any() or config.tracker is None:
        return study, {}
    species_by_part = map_parts_to_species(set(boxes["label"]), config.parts)
    tracker = build_tracker(config.tracker)
    study_tracker = StudyTracker(study, tracker, config.appearance, species_by_part, fill=True)
    return study_tracker.track_videos(), study_tracker.failed
