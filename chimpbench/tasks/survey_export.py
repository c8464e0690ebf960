"""Exporting a prediction's checked detections: as tables for ecology, or as clips."""

from pathlib import Path
from typing import Literal

import pandas as pd
from pydantic import Field

from chimpbench.analysis.calibration import read_model_description
from chimpbench.analysis.occupancy import OccasionGrid, list_independent_detections
from chimpbench.config.constraints import OptionalPath, PositiveInt, Text
from chimpbench.config.schemas import Schema
from chimpbench.console import log_warning
from chimpbench.errors import InputError
from chimpbench.formats.camtrap_dp_export import CamtrapOptions, CamtrapPackage
from chimpbench.formats.clip_export import export_clips
from chimpbench.formats.diagnostics import Diagnostics
from chimpbench.formats.exporting import ExportResult, reject_media_directory
from chimpbench.formats.name_escaping import escape_file_name
from chimpbench.formats.publishing import create_staging_directory, publish_files
from chimpbench.postprocessing.calibration_file import Calibration
from chimpbench.study.csv_io import write_csv
from chimpbench.study.decisions import CONFIRMING_VERDICTS, UNSURE, ReviewedPrediction
from chimpbench.study.deployments import read_deployments
from chimpbench.study.detections import list_detections
from chimpbench.study.survey import Survey
from chimpbench.study.tables import Study

# The config keys that each format reads, besides those that select the detections.
FORMAT_KEYS = {
    "detection_history": ("by", "deployments", "occasion", "align"),
    "independent_detections": ("by", "min_gap"),
    "camtrap_dp": ("by", "deployments", "camtrap"),
    "clips": ("margin", "count"),
}


class SurveyExportConfig(Schema):
    """The keys of `export` that select detections, and those of `FORMAT_KEYS`."""

    min_score: float | None
    review_directory: OptionalPath = Field(validation_alias="review")
    requires_confirmation: bool = Field(validation_alias="confirmed")
    calibration_path: OptionalPath = Field(validation_alias="calibration")
    site_column: Text = Field(validation_alias="by")
    deployments_path: OptionalPath = Field(validation_alias="deployments")
    occasion_days: int = Field(ge=1, le=36_500, validation_alias="occasion")
    alignment: Literal["survey", "site"] = Field(validation_alias="align")
    min_gap_seconds: float = Field(ge=0, validation_alias="min_gap")
    margin_seconds: float = Field(ge=0, le=300, validation_alias="margin")
    clip_count: PositiveInt | None = Field(validation_alias="count")
    camtrap: CamtrapOptions


def select_detections(study: Study, config: SurveyExportConfig) -> Survey:
    """Apply `review`, then the thresholds. A confirmed detection is kept whatever its score."""
    if config.requires_confirmation and not config.review_directory:
        raise InputError("confirmed=true needs review=, the study in which detections were confirmed.")
    if config.review_directory:
        study = ReviewedPrediction.load(study, config.review_directory).apply_decisions()
        detections = study.events
    else:
        detections = list_detections(study)
    verdicts = detections.reindex(columns=["verdict"])["verdict"]
    is_confirmed = verdicts.isin(CONFIRMING_VERDICTS)
    is_retained = pd.Series(True, detections.index)
    if config.min_score is not None:
        is_retained &= ~(detections["score"] < config.min_score)
    if config.calibration_path:
        calibration = Calibration.load(config.calibration_path, read_model_description(study.root))
        is_retained &= calibration.find_retained(detections)
        for warning in calibration.list_warnings(sorted(set(detections["label"]))):
            log_warning(warning)
    is_unresolved = verdicts.eq(UNSURE) | (is_retained & ~is_confirmed & config.requires_confirmation)
    is_counted = is_confirmed | (is_retained & ~is_unresolved)
    return Survey(study, detections[is_counted], detections[is_unresolved], config.site_column)


def export_survey(
    survey: Survey, format_name: str, config: SurveyExportConfig, output_directory: Path
) -> ExportResult:
    """Export in a format of `FORMAT_KEYS`."""
    study = survey.study
    if format_name == "clips":
        return export_clips(
            study, survey.detections, output_directory, config.margin_seconds, config.clip_count
        )
    reject_media_directory(output_directory, map(study.path, study.files))
    with create_staging_directory(output_directory) as staging_directory:
        if format_name == "detection_history":
            warnings = _write_histories(survey, config, staging_directory)
        elif format_name == "camtrap_dp":
            path = config.deployments_path
            deployments = read_deployments(path, ("latitude", "longitude")) if path else None
            package = CamtrapPackage(survey, config.camtrap, deployments)
            package.write_files(staging_directory, output_directory)
            warnings = package.warnings
        else:
            table = list_independent_detections(survey, config.min_gap_seconds)
            write_csv(staging_directory / "independent_detections.csv", table)
            warnings = survey.list_warnings()
        paths = publish_files(staging_directory, output_directory, (), hint="Choose another out=.")
    for warning in warnings:
        log_warning(warning)
    return ExportResult(paths, Diagnostics())


def _write_histories(survey: Survey, config: SurveyExportConfig, directory: Path) -> list[str]:
    """Write `occasions.csv`, and three matrices for each class. Return the warnings."""
    path = config.deployments_path
    deployments = read_deployments(path, ("start", "end")) if path else None
    grid = OccasionGrid(survey, config.occasion_days, config.alignment, deployments)
    write_csv(directory / "occasions.csv", grid.list_occasion_starts().reset_index())
    has_effort = False
    for history in grid.iter_histories():
        has_effort |= bool(history.effort_hours.notna().any(axis=None))
        matrices = {
            "history": history.counts.clip(upper=1),
            "counts": history.counts,
            "effort": history.effort_hours,
        }
        for name, matrix in matrices.items():
            cells = matrix.map(lambda value: f"{value:.9g}").replace("nan", "NA")
            write_csv(directory / f"{escape_file_name(history.label)}_{name}.csv", cells.reset_index())
    if not has_effort:
        raise InputError(
            f"{survey.study.root} has no effort in any occasion. Images need deployments=. Reviewed "
            "detections need their prediction as input=, with the reviewed study as review=."
        )
    return grid.warnings
