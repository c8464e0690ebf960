"""The interface between the commands and a learning problem."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from chimpbench.checkpoints.paths import find_checkpoint
from chimpbench.checkpoints.targets import import_trusted_class
from chimpbench.config.composed_config import ComposedConfig
from chimpbench.config.derived_values import DerivedValue, to_plain_data
from chimpbench.config.schemas import EvaluationConfig, InferenceConfig, Schema, TrainConfig
from chimpbench.config.task_options import GroupOption, ValueGetter
from chimpbench.errors import InputError
from chimpbench.media.audio_readers import STORAGE_DTYPE
from chimpbench.media.cache import Cache
from chimpbench.metrics.evaluation_result import EvaluationResult
from chimpbench.runs.run_directory import RunDirectory
from chimpbench.study.labels import SOURCES, Labels
from chimpbench.study.leakage import check_test_files, check_validation_files
from chimpbench.study.predictions import Predictions
from chimpbench.study.splits import Split
from chimpbench.study.tables import Study
from chimpbench.study.tracks import Tracks, TracksByLevel
from chimpbench.study.validated_study import ValidatedStudy

if TYPE_CHECKING:
    import pytorch_lightning as pl

    from chimpbench.checkpoints.io import LoadedCheckpoint
    from chimpbench.inference.predictor import Predictor
    from chimpbench.networks import Network
    from chimpbench.runtime.devices import DeviceExecutor


@dataclass(frozen=True)
class ResolvedModel:
    """What a task derives from the training data.

    Attributes:
        labels: The study's labels that the model is trained on.
        levels: The levels to test at, the main one first.
        network_arguments: Offered to the constructors of the network and of the components nested in it.
        derived_values: By dotted key, from the training split only. They apply to keys that are null.
        training_tracks: By file, the tracks that the model is trained on and scores; None for whole scenes.
    """

    labels: list[str]
    levels: TracksByLevel
    network_arguments: Mapping[str, object]
    derived_values: Mapping[str, DerivedValue] = field(default_factory=dict)
    training_tracks: Mapping[str, Tracks] | None = None


@dataclass
class TrainingPlan:
    """One training run, with everything that can be checked without torch.

    Attributes:
        untrained_labels: The requested labels that no training recording has.
    """

    config: TrainConfig
    task: Task
    study: ValidatedStudy
    split: Split
    model: ResolvedModel
    untrained_labels: list[str]
    run_directory: RunDirectory

    @cached_property
    def components(self) -> ComposedConfig:
        """The config with the derived values filled in, from which components are built."""
        values = {key: derived.value for key, derived in self.model.derived_values.items()}
        return self.config.composed.replace_values(values)

    @property
    def trusted_modules(self) -> list[str]:
        """The modules that its checkpoints may name: `trusted_modules`, and those of its own targets."""
        targets = [value for key, value in self.components.flat_values.items() if key.endswith("._target_")]
        modules = {str(target).rpartition(".")[0] for target in targets}
        libraries = ("torch", "pytorch_lightning", "chimpbench")
        plugin_modules = [module for module in modules if module.partition(".")[0] not in libraries]
        return [
            *self.config.trusted_modules,
            *(module.partition(".")[0] for module in sorted(plugin_modules)),
        ]

    def load_init_checkpoint(self, key: str, path: str) -> LoadedCheckpoint:
        """Load the checkpoint that the config `key` names. Raises InputError if it has seen held-out data."""
        from chimpbench.checkpoints.io import load_checkpoint

        checkpoint_path = find_checkpoint(path)
        checkpoint = load_checkpoint(checkpoint_path, self.trusted_modules)
        digests = checkpoint.training_digests
        subject = f"{key}: that run"
        check_test_files(self.study.contents, self.split.list_files("test"), digests, subject)
        if not any(self.run_directory.path.glob("*.ckpt")):  # a run that has started must remain resumable
            validation_files = self.split.list_files("val")
            check_validation_files(self.study.contents, validation_files, digests, subject, checkpoint_path)
        return checkpoint


class Task(ABC):
    """A learning problem: its annotations, its levels, and how its components are built and evaluated.

    Attributes:
        levels: The values of `level=` that it accepts, besides `auto`.
        model_schema: The keys of the `model` node that it reads itself.
        main_metric: The metric that is reported for every class.
    """

    levels: ClassVar[tuple[str, ...]]
    model_schema: ClassVar[type[Schema]]
    main_metric: ClassVar[str] = "ap"

    def select_options(self, get_value: ValueGetter) -> list[GroupOption]:
        """Return the config group options that suit the backbone, the level and the study.

        The config is then composed again with them, except for the groups that the user has chosen.
        """
        return []

    def get_annotations(self, study: Study) -> pd.DataFrame:
        """Return the table that it learns from, with `file` and `label` columns."""
        if study.events.empty:
            raise InputError(f"{study.root} has no events. List them in events.csv: file,start,end,label.")
        return study.events

    def get_labels(
        self, study: ValidatedStudy, labels: list[str], sources: Collection[str] = SOURCES
    ) -> Labels:
        """Return the annotations with these `labels`, in time that was reviewed with one of `sources`."""
        return Labels(study.study, labels, sources)

    def get_embeddings_directory(self, config: TrainConfig) -> Path | None:
        """Return the value of `embeddings=` for predicting with the model, if it takes stored embeddings."""
        return None

    def list_unused_keys(self, config: ComposedConfig) -> tuple[str, ...]:
        """Return the keys and nodes that this model accepts but ignores. Its identity omits them."""
        return ()

    @abstractmethod
    def resolve_model(
        self, config: TrainConfig, study: ValidatedStudy, split: Split, labels: list[str]
    ) -> ResolvedModel:
        """Derive the model's automatic values. Raise InputError if the study cannot train this model."""

    def build_network(self, plan: TrainingPlan, pretrained: bool = True) -> tuple[Network, frozenset[str]]:
        """Return the untrained network, and the `training_digests` of any checkpoint that it starts from.

        Args:
            plan: The run.
            pretrained: False loads no pretrained weights, for checking the config.
        """
        config = plan.components if pretrained else disable_pretraining(plan.components, "model")
        return config.get_component("model.network").instantiate(**plan.model.network_arguments), frozenset()

    def build_datamodule(
        self, plan: TrainingPlan, network: Network, cache: Cache, executor: DeviceExecutor
    ) -> pl.LightningDataModule:
        """Instantiate `data.module`. No media is decoded until Lightning sets it up."""
        return plan.components.get_component("data.module").instantiate(
            study=plan.study,
            split=plan.split,
            network=network,
            levels=plan.model.levels,
            cache=cache,
            executor=executor,
        )

    def build_module(
        self, plan: TrainingPlan, network: Network, training_digests: Collection[str]
    ) -> pl.LightningModule:
        """Instantiate `model.module`."""
        values = plan.components.flat_values
        return plan.components.get_component("model.module").instantiate(
            network=network,
            training_digests=sorted(training_digests),
            model_name=str(values["model.name"]),
            task_target=values["task._target_"],
            derived_values=to_plain_data(plan.model.derived_values),
        )

    @abstractmethod
    def build_predictor(
        self, checkpoint: LoadedCheckpoint, config: InferenceConfig, stream: bool = True
    ) -> Predictor:
        """Return what scores recordings with `checkpoint`. With `stream`, audio is not cached."""

    def select_tracks(
        self, checkpoint: LoadedCheckpoint, study: ValidatedStudy, level: str
    ) -> Mapping[str, Tracks] | None:
        """Return the annotated tracks that `evaluate` scores at `level`, or None for whole recordings."""
        return None

    @abstractmethod
    def list_test_labels(
        self, config: EvaluationConfig, metadata: Mapping[str, Any], study: Study
    ) -> list[str]:
        """Return the study's labels to evaluate a predictor on, given its `Predictor.metadata`."""

    @abstractmethod
    def can_evaluate(self, config: EvaluationConfig, study: Study, predictions: Predictions) -> bool:
        """Whether `evaluate predictions=` should use this task. It uses every task that says so."""

    @abstractmethod
    def evaluate_predictions(
        self, config: EvaluationConfig, study: ValidatedStudy, predictions: Predictions, files: list[str]
    ) -> EvaluationResult:
        """Compare the predictions for `files` with the study's annotations."""

    def get_test_labels(
        self, study: ValidatedStudy, labels: list[str], files: list[str], sources: Collection[str]
    ) -> tuple[Labels, list[str]]:
        """Return the annotations that count in a test, and those of `files` that have any."""
        annotations = self.get_labels(study, labels, sources)
        return annotations, study.select_test_files(annotations, files, sources)


def load_task(checkpoint: LoadedCheckpoint, trusted_modules: Collection[str] = ()) -> Task:
    """Return the task that trained `checkpoint`. Raises InputError unless it is shipped or trusted."""
    return import_trusted_class(checkpoint.task_target, Task, trusted_modules)()  # type: ignore[type-abstract]


def disable_pretraining(config: ComposedConfig, node: str) -> ComposedConfig:
    """Return `config` with every `pretrained` key under `node` set to false."""
    keys = [
        key for key in config.flat_templates if key.startswith(f"{node}.") and key.endswith(".pretrained")
    ]
    return config.replace_values({key: False for key in keys if config.flat_templates[key] is True})


def require_audio(
    config: TrainConfig, study: ValidatedStudy, split: Split, sample_rate: int, feature_count: float = 0
) -> None:
    """Raise InputError unless the training split has audio that fits in the cache, with its features.

    Otherwise it would be decoded again for nearly every chunk.
    """
    media = [study.validation_report.media[file] for file in split.list_files("train")]
    if not any(media_info.channels for media_info in media):
        name = config.composed.flat_values["model.name"]
        raise InputError(f"model={name} needs audio, and no training recording has any. Use model=visual.")
    sample_count = sum(media_info.duration for media_info in media) * sample_rate
    required_gb = (sample_count + feature_count) * STORAGE_DTYPE.itemsize / 1e9
    if required_gb > config.cache.max_gb:
        raise InputError(
            f"The training audio needs {required_gb:.3g} GB of cache. Raise cache.max_gb above that."
        )
