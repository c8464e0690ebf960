"""Detecting animals and their body parts in images and video frames."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from pydantic import AliasPath, Field

from chimpbench.config.composed_config import ComposedConfig
from chimpbench.config.constraints import PositiveInt, Text
from chimpbench.config.derived_values import DerivedValue
from chimpbench.config.schemas import EvaluationConfig, InferenceConfig, Schema, TrainConfig
from chimpbench.derivation.box_sizes import measure_boxes
from chimpbench.derivation.detection import (
    ARCHITECTURE_KEYS,
    CROP_KEY,
    LIMITS_BY_MODEL,
    MAX_BOXES_KEY,
    SIZE_KEY,
    TILING_KEYS,
    DetectorLimits,
    derive_default_architecture,
    derive_detector_settings,
)
from chimpbench.errors import InputError
from chimpbench.media.container import is_still
from chimpbench.metrics.boxes import BOX_LEVEL
from chimpbench.metrics.evaluation_result import EvaluationResult
from chimpbench.postprocessing.tiling import TilingConfig
from chimpbench.study.labels import SOURCES, Labels
from chimpbench.study.predictions import Predictions
from chimpbench.study.splits import Split
from chimpbench.study.tables import Study
from chimpbench.study.validated_study import ValidatedStudy
from chimpbench.tasks.base import ResolvedModel, Task, TrainingPlan
from chimpbench.tasks.box_evaluation import evaluate_boxes, has_comparable_boxes

if TYPE_CHECKING:
    from chimpbench.checkpoints.io import LoadedCheckpoint
    from chimpbench.inference.predictor import Predictor
    from chimpbench.networks import Network

CACHE_BYTES_PER_PIXEL = 0.25  # of the square on an image's longer side; a low estimate


class DetectorModelConfig(Schema):
    """The keys of the `model` node that no constructor takes."""

    name: Text
    init_checkpoint: Text | None = Field(default=None, validation_alias="init")


class _DerivationConfig(Schema):
    """The keys of the `model` node from which others are derived, to check their types first."""

    size: PositiveInt | None = None
    strides: list[PositiveInt] | None = None
    widths: list[PositiveInt] | None = Field(default=None, validation_alias=AliasPath("neck", "widths"))
    frame_gap: float = Field(default=0.4, ge=0.01)
    tiling: dict[str, Any] | None = None


class ObjectDetectionTask(Task):
    """The task of Lee et al.: labelled boxes, which a tracker links."""

    levels = (BOX_LEVEL,)
    model_schema = DetectorModelConfig
    main_metric = "ap50"

    def get_annotations(self, study: Study) -> pd.DataFrame:
        if study.boxes.empty:
            raise InputError(f"{study.root} has no boxes. List them in boxes.csv: file,label,x1,y1,x2,y2.")
        return study.boxes

    def get_labels(
        self, study: ValidatedStudy, labels: list[str], sources: Collection[str] = SOURCES
    ) -> Labels:
        return study.get_box_labels(labels, sources)

    def list_unused_keys(self, config: ComposedConfig) -> tuple[str, ...]:
        return ("collar", "onset_tolerance", "data.jitter", "data.positive_share")

    def resolve_model(
        self, config: TrainConfig, study: ValidatedStudy, split: Split, labels: list[str]
    ) -> ResolvedModel:
        boxes = study.study.select_files(split.list_files("train")).boxes
        mask_labels = sorted(set(boxes.loc[boxes["polygon"].ne(""), "label"]) & set(labels))
        arguments = {"class_names": labels, "mask_class_names": mask_labels}
        derived_values = _derive_settings(config, study.study, split, labels)
        values = config.composed.flat_values | {key: value for key, (value, _) in derived_values.items()}
        TilingConfig.from_settings({key.rpartition(".")[2]: values.get(key) for key in TILING_KEYS})
        if values.get(CROP_KEY):
            _require_cache_space(config, study.study, split, values[SIZE_KEY])
        return ResolvedModel(labels, {BOX_LEVEL: None}, arguments, derived_values)

    def build_network(self, plan: TrainingPlan, pretrained: bool = True) -> tuple[Network, frozenset[str]]:
        from chimpbench.checkpoints.transfer import transfer_detector

        path = plan.components.parse(DetectorModelConfig, "model").init_checkpoint
        if path is None:
            return super().build_network(plan, pretrained)
        checkpoint = plan.load_init_checkpoint("model.init", path)
        model = replace(plan.model, derived_values=_add_placeholder_architecture(plan))
        network, _ = super().build_network(replace(plan, model=model), pretrained=False)
        return transfer_detector(network, checkpoint.network), checkpoint.training_digests

    def build_predictor(
        self, checkpoint: LoadedCheckpoint, config: InferenceConfig, stream: bool = True
    ) -> Predictor:
        from chimpbench.inference.boxes import DetectionPredictor

        return DetectionPredictor.from_checkpoint(checkpoint, config)

    def list_test_labels(
        self, config: EvaluationConfig, metadata: Mapping[str, Any], study: Study
    ) -> list[str]:
        return metadata["classes"]

    def can_evaluate(self, config: EvaluationConfig, study: Study, predictions: Predictions) -> bool:
        return has_comparable_boxes(config, study, predictions)

    def evaluate_predictions(
        self, config: EvaluationConfig, study: ValidatedStudy, predictions: Predictions, files: list[str]
    ) -> EvaluationResult:
        return evaluate_boxes(config, predictions, files)


def _derive_settings(
    config: TrainConfig, study: Study, split: Split, labels: list[str]
) -> dict[str, DerivedValue]:
    composed = config.composed
    model_config = composed.parse(DetectorModelConfig, "model")
    TilingConfig.parse_settings(composed.parse(_DerivationConfig, "model").tiling)
    flat_values = composed.flat_values
    keys = (SIZE_KEY, *ARCHITECTURE_KEYS, *TILING_KEYS, MAX_BOXES_KEY)
    values = {key: flat_values[key] for key in keys if key in flat_values}
    skipped_keys: list[str] = []
    if model_config.init_checkpoint:
        skipped_keys += ARCHITECTURE_KEYS
    if flat_values.get("options.fixed_settings"):
        skipped_keys += [*TILING_KEYS, MAX_BOXES_KEY]
    if not _supports_tiling(composed):
        skipped_keys += TILING_KEYS
    values = {key: value for key, value in values.items() if value is not None or key not in skipped_keys}
    if None not in values.values():
        return {}
    boxes = measure_boxes(study, split.list_files("train"), labels)
    return derive_detector_settings(boxes, values, LIMITS_BY_MODEL.get(model_config.name, DetectorLimits()))


def _supports_tiling(config: ComposedConfig) -> bool:
    """Whether the network is passed `model.tiling`. A plug-in need not take it."""
    network = config.get_component("model.network")
    is_shipped = str(network.node.get("_target_")).startswith("chimpbench.")  # importing it would take long
    return "tiling" in network.node and (is_shipped or "tiling" not in network.list_ignored_keys())


def _add_placeholder_architecture(plan: TrainingPlan) -> dict[str, DerivedValue]:
    """Return the plan's derived values, and any architecture, which the checkpoint's then replaces."""
    values = plan.components.flat_values
    architecture = {key: values[key] for key in ARCHITECTURE_KEYS if key in values}
    return {**plan.model.derived_values, **derive_default_architecture(architecture)}


def _require_cache_space(config: TrainConfig, study: Study, split: Split, image_size: int) -> None:
    """Raise InputError unless the training images fit in the cache. Every crop would decode one again."""
    files = split.list_files("train")
    frame_gap = config.composed.parse(_DerivationConfig, "model").frame_gap
    boxes = study.boxes[study.boxes["file"].isin(files)].dropna(subset="time")
    frame_count = len(set(zip(boxes["file"], boxes["time"] // frame_gap, strict=True)))
    image_count = frame_count + sum(is_still(Path(file)) for file in files)
    required_gb = image_count * image_size**2 * CACHE_BYTES_PER_PIXEL / 1e9
    if required_gb > config.cache.max_gb:
        raise InputError(
            f"At model.size={image_size}, the training images need at least {required_gb:.3g} GB of cache. "
            "Raise cache.max_gb above that, or lower model.size."
        )
