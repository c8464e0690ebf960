"""Typed configs of the commands that run a checkpoint over `input`. This imports no torch."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from chimpbench.checkpoints.paths import resolve_checkpoint_path
from chimpbench.config.constraints import (
    AbsolutePath,
    Names,
    OptionalPath,
    PositiveInt,
    Probability,
    Seed,
    Text,
    to_absolute_path,
    to_string_list,
)
from chimpbench.config.keys import is_under
from chimpbench.config.schemas import InferenceConfig, OutputConfig, Schema
from chimpbench.errors import InputError
from chimpbench.inference.model_names import is_hub_name, is_pretrained_detector, list_model_files
from chimpbench.tracking.tracker import build_tracker


class InputConfig(InferenceConfig, OutputConfig):
    """The config of a command that runs a model over `input`.

    Attributes:
        model_keys: The keys that name a model. An identity has each file's digest in place of its path.
    """

    model_keys: ClassVar[tuple[str, ...]] = ()

    input_path: AbsolutePath = Field(validation_alias="input")

    def list_hub_models(self) -> dict[str, str]:
        """Return the values of the `model_keys` that name no local file."""
        return {}

    def find_model_files(self) -> dict[str, list[Path]]:
        """Return the `model_files` of `RunDirectory`: the files that each other of `model_keys` names."""
        values = self.composed.values
        keys = [key for key in self.model_keys if values.get(key) and key not in self.list_hub_models()]
        return {
            key: [path for name in to_string_list(values[key]) for path in list_model_files(name)]
            for key in keys
        }


class ArchiveConfig(InputConfig):
    """The keys that `predict` and `embed` share."""

    path_pattern: Text | None
    timezone: Text | None
    recorder_timezone: Text | None
    shard_count: int | None = Field(ge=1, le=10_000, validation_alias="shards")


class ModelInputConfig(InputConfig):
    """The keys that `predict`, `propose` and `autolabel` share."""

    model_keys: ClassVar[tuple[str, ...]] = ("checkpoint", "detector", "gate")
    accepts_ensemble: ClassVar[bool] = False

    checkpoint: Names


class PretrainedDetectorConfig(Schema):
    """The `pretrained` node. See `PretrainedDetector`."""

    classes: dict[str, Names]
    person_share: Probability
    image_size: int | None = Field(ge=64, le=2048, validation_alias="size")


class DetectorStageConfig(ModelInputConfig):
    """The config of a command that can run a detector and a tracker as well as `checkpoint`."""

    detector: Text | None
    detector_fps: float = Field(ge=1, le=1000)
    pretrained: PretrainedDetectorConfig

    @property
    def has_pretrained_detector(self) -> bool:
        return self.detector is not None and is_pretrained_detector(self.detector)

    @model_validator(mode="after")
    def _require_pretrained_detector(self) -> Self:
        keys = [key for key in self.composed.overrides if is_under(key, ["pretrained"])]
        if keys and not self.has_pretrained_detector:
            raise InputError(f"{keys[0]} applies only if detector= is a pretrained model. Remove it.")
        return self

    def list_hub_models(self) -> dict[str, str]:
        return {"detector": self.detector} if self.detector and is_hub_name(self.detector) else {}

    def validate_tracker(self) -> None:
        """Raise InputError for an invalid `tracker` key or value, even if no stage will use the tracker."""
        if self.tracker is not None:
            build_tracker(self.tracker)


class PredictConfig(DetectorStageConfig, ArchiveConfig):
    """The config of `predict`."""

    accepts_ensemble = True

    gate: Text | None
    gate_threshold: Probability | None
    gate_margin_seconds: float | None = Field(ge=0, le=3600, validation_alias="gate_margin")
    level: str
    identifier: Text | None
    engine: Literal["auto", "torch"]
    calibration_path: OptionalPath = Field(validation_alias="calibration")

    @model_validator(mode="after")
    def _require_model(self) -> Self:
        if not (self.checkpoint or self.detector or self.identifier):
            raise InputError("predict needs checkpoint=... or detector=... See `chimpbench predict --help`.")
        if not self.checkpoint and (self.gate or self.level != "auto"):
            raise InputError(
                f"{'gate' if self.gate else 'level'}= applies only with a checkpoint=. Remove it."
            )
        return self

    def find_model_files(self) -> dict[str, list[Path]]:
        # Beside another model, the identifier only adds columns, so a rerun may change it.
        if self.identifier and not (self.checkpoint or self.detector):
            return {"identifier": list_model_files(self.identifier)}
        return super().find_model_files()


class EmbedConfig(ArchiveConfig):
    """The config of `embed`."""

    model_keys = ("backbone",)

    backbone: Text
    modality: Literal["auto", "audio", "visual"]
    level: Literal["auto", "scene", "track"]
    window_seconds: float | None = Field(ge=0.04, le=600, validation_alias="window")
    stride_seconds: float | None = Field(ge=0.01, le=60, validation_alias="stride")
    pooling: Literal["none", "mean"]
    layer: int | Annotated[list[int], Field(min_length=1)] | str | None
    sample_rate: PositiveInt | None
    image_size: PositiveInt | None = Field(validation_alias="size")

    def list_hub_models(self) -> dict[str, str]:
        is_timm_name = "/" not in self.backbone and not to_absolute_path(self.backbone).exists()
        return {"backbone": self.backbone} if is_timm_name or is_hub_name(self.backbone) else {}

    def find_backbone_run(self) -> Path | None:
        """Return the checkpoint, if `backbone` names a run."""
        path = resolve_checkpoint_path(self.backbone)
        return path if path.suffix == ".ckpt" and path.is_file() else None


class ProposeConfig(DetectorStageConfig):
    """The config of `propose`."""

    fraction: Probability = Field(validation_alias="share")
    clip_count: PositiveInt | None = Field(validation_alias="count")
    clip_seconds: float = Field(ge=0.5, le=3600, validation_alias="length")
    strategy: Literal["likeliest", "uncertain"] = Field(validation_alias="pick")
    class_names: Names = Field(validation_alias="classes")
    seed: Seed | None
    format_name: Literal["via", "raven"] = Field(validation_alias="format")
