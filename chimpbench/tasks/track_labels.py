"""Classifying whole tracks by a column of `tracks.csv`, such as `individual`."""

from dataclasses import replace

from chimpbench.config.schemas import EvaluationConfig, TrainConfig
from chimpbench.errors import InputError
from chimpbench.study.predictions import Predictions
from chimpbench.study.splits import Split
from chimpbench.study.tables import Study
from chimpbench.study.tracks import TracksByLevel
from chimpbench.study.validated_study import ValidatedStudy
from chimpbench.tasks.base import ResolvedModel
from chimpbench.tasks.behaviour import BehaviourTask


class TrackLabelTask(BehaviourTask):
    """Each labelled track has exactly one class, at all its points."""

    levels = ("track",)

    def select_levels(self, config: TrainConfig, study: ValidatedStudy) -> tuple[str, TracksByLevel]:
        level, levels = super().select_levels(config, study)
        if level != "track":
            raise InputError(
                f"data.label_column={config.data.label_column} labels tracks, which only video shows. "
                "Use model=visual."
            )
        return level, levels

    def resolve_model(
        self, config: TrainConfig, study: ValidatedStudy, split: Split, labels: list[str]
    ) -> ResolvedModel:
        model = super().resolve_model(config, study, split, labels)
        training_events = study.study.events[study.study.events["file"].isin(split.list_files("train"))]
        arguments = {
            **model.network_arguments,
            "is_exclusive": bool(len(labels) > 1 and training_events["label"].isin(labels).all()),
            "label_column": config.data.label_column,
        }
        if config.composed.flat_values["model.chunk"] is None:
            arguments["chunk_point_count"] = 1  # neighbouring frames teach less than other tracks do
        return replace(model, network_arguments=arguments)

    def can_evaluate(self, config: EvaluationConfig, study: Study, predictions: Predictions) -> bool:
        return False  # `BehaviourTask` evaluates its predictions
