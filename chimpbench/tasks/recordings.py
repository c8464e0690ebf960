"""Behaviour recognition from labels of whole clips or images."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from chimpbench.config.schemas import EvaluationConfig, InferenceConfig, TrainConfig
from chimpbench.media.container import is_still
from chimpbench.study.predictions import Predictions
from chimpbench.study.recording_labels import RECORDING_LEVEL
from chimpbench.study.recording_scores import RecordingPooling
from chimpbench.study.splits import Split
from chimpbench.study.tables import Study
from chimpbench.study.tracks import TracksByLevel
from chimpbench.study.validated_study import ValidatedStudy
from chimpbench.tasks.base import ResolvedModel
from chimpbench.tasks.behaviour import BehaviourModelConfig, BehaviourTask
from chimpbench.tasks.recording_evaluation import is_recording_evaluation

if TYPE_CHECKING:
    from chimpbench.checkpoints.io import LoadedCheckpoint
    from chimpbench.inference.predictor import Predictor


class RecordingModelConfig(BehaviourModelConfig):
    """The keys of the `model` node that the task reads."""

    recording_pooling: RecordingPooling | None = None


class RecordingTask(BehaviourTask):
    """One target per class for each recording. The network still scores every point, and those are pooled."""

    levels = (RECORDING_LEVEL,)
    model_schema = RecordingModelConfig

    def select_levels(self, config: TrainConfig, study: ValidatedStudy) -> tuple[str, TracksByLevel]:
        return RECORDING_LEVEL, {RECORDING_LEVEL: None}

    def resolve_model(
        self, config: TrainConfig, study: ValidatedStudy, split: Split, labels: list[str]
    ) -> ResolvedModel:
        model = super().resolve_model(config, study, split, labels)
        files = split.list_files("train")
        has_only_images = all(is_still(study.study.path(file)) for file in files)
        events = study.study.events.drop_duplicates(["file", "label"])
        label_counts = events.loc[events["label"].isin(labels), "file"].value_counts().reindex(files)
        # A clip's label may be absent for most of it, so only a column or an image makes classes exclusive.
        is_categorical = has_only_images or config.data.label_column is not None
        arguments = {
            **model.network_arguments,
            "is_exclusive": bool(is_categorical and len(labels) > 1 and label_counts.eq(1).all()),
            "label_column": config.data.label_column,
        }
        if pooling := config.composed.parse(RecordingModelConfig, "model").recording_pooling:
            arguments["recording_pooling"] = pooling
        return replace(model, network_arguments=arguments)

    def build_predictor(
        self, checkpoint: LoadedCheckpoint, config: InferenceConfig, stream: bool = True
    ) -> Predictor:
        from chimpbench.inference.recordings import RecordingPredictor

        return RecordingPredictor.from_checkpoint(checkpoint, config, stream)

    def can_evaluate(self, config: EvaluationConfig, study: Study, predictions: Predictions) -> bool:
        return is_recording_evaluation(config, study, predictions)
