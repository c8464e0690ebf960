"""Typed views of the config keys that several commands, or the layers below them, read.

A command that shares none of its keys declares its schema in its own module. The parameters of components are
declared on their constructors.
"""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationInfo, model_validator

from chimpbench.config.composed_config import ComposedConfig
from chimpbench.config.constraints import (
    VALIDATION_CONFIG,
    Channel,
    Names,
    NonNegativeFloat,
    NonNegativeInt,
    OptionalPath,
    PositiveFloat,
    PositiveInt,
    Seed,
    Text,
    to_absolute_path,
    to_string_list,
)
from chimpbench.config.instantiation import Component
from chimpbench.errors import InputError


def _get_component(value: object, info: ValidationInfo) -> object:
    if info.context is None:
        return value
    return info.context.get_component(info.field_name) if value else None


def _require_sum_of_one(fractions: list[float]) -> list[float]:
    if len(fractions) != 3 or not math.isclose(sum(fractions), 1):
        raise ValueError("use three fractions that add up to 1, as in [0.8,0.1,0.1]")
    return fractions


def _to_distinct_paths(value: object) -> list[Path]:
    return list(dict.fromkeys(map(to_absolute_path, to_string_list(value))))


def _get_first_name(value: object) -> str | None:
    return next(iter(to_string_list(value)), None)


# A top-level node with a `_target_`. An empty or null node is None.
OptionalComponent = Annotated[Component | None, BeforeValidator(_get_component)]
OptionalName = Annotated[str | None, BeforeValidator(_get_first_name)]
StudyRoots = Annotated[list[Path], Field(min_length=1), BeforeValidator(_to_distinct_paths)]
CheckpointNames = Annotated[list[str], Field(min_length=1), BeforeValidator(to_string_list)]
ReviewSources = Annotated[list[Literal["full", "proposal", "model"]], BeforeValidator(to_string_list)]
Modalities = Annotated[list[Literal["audio", "visual"]], BeforeValidator(to_string_list)]
SplitFractions = Annotated[list[Annotated[float, Field(ge=0.001)]], AfterValidator(_require_sum_of_one)]


class Schema(BaseModel):
    """An immutable, validated config node. A field's `validation_alias` is its key, where the two differ."""

    model_config = VALIDATION_CONFIG | {"frozen": True, "validate_by_name": True}


def list_schema_keys(schema: type[BaseModel], prefix: str) -> list[str]:
    """Return the dotted config keys that `schema` reads from the node `prefix`."""
    keys = []
    for name, field in schema.model_fields.items():
        key = f"{prefix}.{field.validation_alias or name}"
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            keys += list_schema_keys(field.annotation, key)
        else:
            keys.append(key)
    return keys


class CommandConfig(Schema):
    """The base of each command's schema. `composed` is the config that it was parsed from."""

    composed: Annotated[ComposedConfig, Field(repr=False)]
    media_root: OptionalPath = None


class OutputConfig(CommandConfig):
    """The config of a command with an `out` key."""

    output_directory: OptionalPath = Field(default=None, validation_alias="out")


class CacheConfig(Schema):
    """The `cache` node."""

    directory: Text | None = Field(default=None, validation_alias="dir")
    max_gb: PositiveFloat = 50


class SplitConfig(Schema):
    """The `split` node: which groups of recordings are held out. An empty `test` is no test set."""

    by: OptionalName = None
    test: Names | None = None
    val: Names = []
    folds: Annotated[int, Field(ge=2)] | None = None
    fractions: SplitFractions | None = Field(default=None, validation_alias="shares")
    seed: Seed = 0


class DataConfig(Schema):
    """The keys of the `data` node that select annotations."""

    roots: StudyRoots = Field(validation_alias="root")
    classes: Names = []
    label_column: Text | None = None
    test_sources: ReviewSources = ["full"]

    @property
    def root(self) -> Path:
        """The study of a command that takes only one."""
        if len(self.roots) > 1:
            raise InputError("data.root: this command takes one study, not a list.")
        return self.roots[0]


class AppearanceConfig(Schema):
    """The `appearance` node: the network that embeds crops for a tracker."""

    backbone: Text = "resnet18.a1_in1k"
    architecture: Text | None = None
    pretrained: bool = True
    image_size: int = Field(default=128, ge=32, le=1024, validation_alias="size")


class TrackingConfig(Schema):
    """How boxes are linked into tracks. `parts` are the labels of body parts; None keeps the default."""

    tracker: OptionalComponent = None
    appearance: AppearanceConfig = Field(default_factory=AppearanceConfig)
    parts: Names | None = None


class InferenceConfig(TrackingConfig):
    """How a checkpoint is run. A field that is None keeps the value from training."""

    device: str = "auto"
    precision: Text = "auto"
    batch_size: PositiveInt | None = None
    chunk_seconds: float | None = Field(default=None, ge=0.01, le=3600, validation_alias="chunk")
    channel: Channel | None = None
    modalities: Modalities = []
    threshold: float | None = None
    merge_gap: NonNegativeFloat | None = None
    min_length: NonNegativeFloat | None = None
    smoothing: float | None = Field(default=None, ge=0, le=60)
    postprocessing: dict[str, Any] = Field(default={}, validation_alias="post")
    embeddings_directory: OptionalPath = Field(default=None, validation_alias="embeddings")
    cache: CacheConfig = Field(default_factory=CacheConfig)
    trusted_modules: Names = []


class EvaluationConfig(Schema):
    """How predictions are compared with a study's annotations."""

    data: DataConfig
    evaluator: OptionalComponent = None
    level: str = "auto"
    collar: NonNegativeFloat = 0.5
    onset_tolerance: NonNegativeFloat = 0.05
    score_source: Literal["auto", "scores", "events"] = Field(default="auto", validation_alias="use")
    binary: bool = False
    threshold: float | None = None
    stride: float = Field(default=0.5, ge=0.01, le=60)
    gate_margin: float | None = Field(default=None, ge=0, le=3600)
    parts: Names | None = None


class TrainerConfig(Schema):
    """The keys of the `trainer` node that chimpbench reads before it builds Lightning's Trainer."""

    max_epochs: PositiveInt
    accelerator: str
    devices: Literal["auto"] | PositiveInt | Annotated[list[NonNegativeInt], Field(min_length=1)]
    precision: Text
    enable_progress_bar: bool
    strategy: str
    num_nodes: int

    @model_validator(mode="after")
    def _require_one_node(self) -> Self:
        if self.num_nodes != 1:
            raise InputError("trainer.num_nodes: use 1, and hydra/launcher=submitit_slurm for a sweep.")
        if self.strategy not in ("auto", "ddp", "ddp_spawn"):
            raise InputError(
                f"trainer.strategy={self.strategy} is not supported. For several GPUs, use trainer=ddp."
            )
        return self


class TrainingDataConfig(DataConfig):
    """The `data` node of `train`. Its other keys are parameters of the datamodule."""

    batch_size: PositiveInt
    train_fraction: Annotated[float, Field(gt=0, le=1)] | None = None
    examples_per_class: PositiveInt | None = None

    @model_validator(mode="after")
    def _require_one_subset(self) -> Self:
        if self.train_fraction is not None and self.examples_per_class is not None:
            raise InputError("Set either data.train_fraction or data.examples_per_class, not both.")
        return self


class TrainConfig(OutputConfig):
    """The config of `train`. The task parses the `model` node."""

    data: TrainingDataConfig
    split: SplitConfig
    trainer: TrainerConfig
    cache: CacheConfig
    evaluator: OptionalComponent = None
    level: str
    collar: NonNegativeFloat
    onset_tolerance: NonNegativeFloat
    monitor: str
    weight_averaging: bool | None = None
    seed: Seed
    trusted_modules: Names = []
