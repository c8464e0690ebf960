"""`chimpbench export`."""

from pathlib import Path

from pydantic import Field, field_validator

from chimpbench.checkpoints.paths import find_checkpoint
from chimpbench.config.composition import ConfigDir, load_config
from chimpbench.config.constraints import AbsolutePath, ImageSize, Names, to_absolute_path
from chimpbench.config.keys import is_under
from chimpbench.config.overrides import Override
from chimpbench.config.schemas import OutputConfig
from chimpbench.console import print_result
from chimpbench.errors import InputError
from chimpbench.formats import parquet
from chimpbench.formats.diagnostics import Diagnostics
from chimpbench.formats.exporting import ExportResult, export_study
from chimpbench.formats.publishing import create_staging_directory, publish_files
from chimpbench.formats.registry import WRITERS
from chimpbench.media.container import MAX_PIXELS
from chimpbench.study.detections import has_box_detections
from chimpbench.study.tables import Study
from chimpbench.tasks.survey_export import FORMAT_KEYS, SurveyExportConfig, export_survey, select_detections

MODEL_FORMAT = "onnx"
DEFAULT_IMAGE_SIZE = (1280, 720)


class ExportConfig(SurveyExportConfig, OutputConfig):
    """The config of `export`."""

    input_path: AbsolutePath = Field(validation_alias="input")
    format_name: str = Field(validation_alias="format")
    fps: float | None = Field(ge=1e-6)
    image_size: ImageSize | None = Field(validation_alias="size")
    duration_seconds: float = Field(ge=0.5, le=600, validation_alias="seconds")
    trusted_modules: Names

    @field_validator("format_name", mode="before")
    @classmethod
    def _normalize_format_name(cls, value: object) -> str:
        format_names = sorted([*WRITERS, *FORMAT_KEYS, parquet.FORMAT_NAME, MODEL_FORMAT])
        if str(value).lower() not in format_names:
            raise ValueError(f"use one of {', '.join(format_names)}")
        return str(value).lower()


def export(*overrides: Override, config_dir: ConfigDir = None, **keywords: object) -> ExportResult:
    """Write annotations, or a model, for another program. See `chimpbench export --help`."""
    config = load_config("export", ExportConfig, overrides, keywords, config_dir)
    _reject_unused_keys(config)
    output_directory = config.output_directory or to_absolute_path(f"export-{config.format_name}")
    if config.format_name == MODEL_FORMAT:
        result = _export_model(config, output_directory)
    else:
        result = _export_annotations(config, output_directory)
    result.diagnostics.print_summary()
    print_result(f"Files written to {output_directory}: {len(result.files):,}")
    return result


def _reject_unused_keys(config: ExportConfig) -> None:
    format_name = config.format_name
    unused_keys = {key for keys in FORMAT_KEYS.values() for key in keys} - set(
        FORMAT_KEYS.get(format_name, ())
    )
    if format_name == MODEL_FORMAT:
        unused_keys |= {"media_root", "review", "confirmed", "calibration"}
    elif format_name not in WRITERS:
        unused_keys |= {"fps", "size"}
    for key, value in config.composed.overrides.items():
        if is_under(key, unused_keys) and value != "null":
            raise InputError(f"{key}= has no effect with format={format_name}. Remove it.")


def _export_annotations(config: ExportConfig, output_directory: Path) -> ExportResult:
    study = Study.load(config.input_path, media_root=config.media_root)
    if config.format_name in FORMAT_KEYS:
        return export_survey(select_detections(study, config), config.format_name, config, output_directory)
    min_score = config.min_score
    if config.review_directory or config.calibration_path or config.requires_confirmation:
        if has_box_detections(study):
            raise InputError(
                f"review= and calibration= do not change boxes. As format=, use {', '.join(FORMAT_KEYS)}."
            )
        survey = select_detections(study, config)
        study = survey.study.replace_tables(events=survey.detections)
        min_score = None  # it has been applied, except to the confirmed events
    if config.format_name == parquet.FORMAT_NAME:
        return parquet.export_parquet(study, output_directory, min_score)
    return export_study(study, config.format_name, output_directory, min_score, config.fps, config.image_size)


def _export_model(config: ExportConfig, output_directory: Path) -> ExportResult:
    checkpoint_path = find_checkpoint(config.input_path)
    width, height = config.image_size or DEFAULT_IMAGE_SIZE
    if width * height > MAX_PIXELS:
        raise InputError(f"size={width}x{height}: the limit is {MAX_PIXELS:,} pixels.")

    from chimpbench.checkpoints.io import load_checkpoint
    from chimpbench.inference.onnx_export import write_onnx

    checkpoint = load_checkpoint(checkpoint_path, config.trusted_modules)
    with create_staging_directory(output_directory) as staging_directory:
        model_path = staging_directory / "model.onnx"
        write_onnx(checkpoint, model_path, config.duration_seconds, (width, height), config.min_score)
        files = publish_files(staging_directory, output_directory, (), hint="Choose another out=.")
    return ExportResult(files, Diagnostics())
