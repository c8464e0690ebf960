"""`chimpbench analyze`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import pandas as pd
from pydantic import BeforeValidator, Field

from chimpbench.analysis.beats import BeatDetector
from chimpbench.analysis.calibration import read_model_description
from chimpbench.analysis.results import Analysis
from chimpbench.config.composition import ConfigDir, load_config
from chimpbench.config.constraints import AbsolutePath, Channel, Names, OptionalPath, to_string_list
from chimpbench.config.overrides import Override
from chimpbench.config.schemas import OptionalName, OutputConfig, Schema
from chimpbench.console import log_info, log_warning, print_result
from chimpbench.errors import InputError
from chimpbench.files import hash_json
from chimpbench.postprocessing.calibration_file import Calibration
from chimpbench.report.analysis_page import save_analysis
from chimpbench.runs.run_directory import RunDirectory
from chimpbench.study.decisions import ReviewedPrediction
from chimpbench.study.validation import validate_study

IDENTITY_EXCLUDED_KEYS = ("input", "review", "calibration")


def _to_single_name(value: object) -> str:
    names = to_string_list(value)
    if len(names) != 1:
        raise ValueError("use one behaviour's name")
    return names[0]


BehaviourName = Annotated[str, BeforeValidator(_to_single_name)]


class BeatInputConfig(Schema):
    """The keys of the `beats` node that select the bouts and the audio. `BeatDetector` has the others."""

    classes: Names
    count_column: OptionalName = Field(validation_alias="counts")
    channel: Channel


class AnalyzeConfig(OutputConfig):
    """The config of `analyze`. `Analysis` explains the fields."""

    study_directory: AbsolutePath = Field(validation_alias="input")
    review_directory: OptionalPath = Field(validation_alias="review")
    calibration_path: OptionalPath = Field(validation_alias="calibration")
    group_columns: Names = Field(validation_alias="by")
    duration_group_columns: Names = Field(validation_alias="duration_by")
    effort_label: BehaviourName = Field(validation_alias="effort")
    reward_label: BehaviourName = Field(validation_alias="reward")
    bandwidth_hours: float = Field(ge=0.05, le=6, validation_alias="bandwidth")
    beats: BeatInputConfig
    beat_detector: BeatDetector = Field(validation_alias="beats")


@dataclass(frozen=True)
class AnalysisResult:
    """The result of `analyze`.

    Attributes:
        tables: By file name, without `.csv`.
        missing: What was omitted, each with the data to add.
    """

    out: Path
    tables: dict[str, pd.DataFrame]
    missing: list[str]


def analyze(*overrides: Override, config_dir: ConfigDir = None, **keywords: object) -> AnalysisResult:
    """Turn predictions or annotations into time budgets and figures. See `chimpbench analyze --help`."""
    config = load_config("analyze", AnalyzeConfig, overrides, keywords, config_dir)
    report = validate_study(config.study_directory, open_media=False, media_root=config.media_root)
    report.raise_for_errors()
    study = report.study
    calibration = None
    if config.calibration_path:
        calibration = Calibration.load(config.calibration_path, read_model_description(study.root))
    if config.review_directory:
        study = ReviewedPrediction.load(study, config.review_directory).apply_decisions()
    if study.events.empty:
        raise InputError(f"{study.root} has no events to analyse.")
    fingerprints = {"fingerprint.the study": study.compute_fingerprint()}
    if calibration:
        fingerprints["fingerprint.the calibration"] = hash_json(calibration.model_dump())
    run_directory = RunDirectory.from_config(config, IDENTITY_EXCLUDED_KEYS, fingerprints, study.root)
    run_directory.check_contents()

    analysis = Analysis(
        study,
        group_columns=config.group_columns,
        duration_group_columns=config.duration_group_columns,
        effort_label=config.effort_label,
        reward_label=config.reward_label,
        bandwidth_hours=config.bandwidth_hours,
        beat_detector=config.beat_detector,
        beat_classes=config.beats.classes,
        beat_count_column=config.beats.count_column,
        channel=config.beats.channel,
        calibration=calibration,
    )
    beat_parameters = analysis.beats.detector.model_dump(by_alias=True) if analysis.beats else None
    with run_directory.write_results() as staging_directory:
        save_analysis(analysis, staging_directory)
        run_directory.update_record(beats=beat_parameters)
    if beat_parameters and config.beats.count_column is not None:
        log_info("Fitted: " + " ".join(f"beats.{key}={value:g}" for key, value in beat_parameters.items()))
    for warning in analysis.warnings:
        log_warning(warning)
    print_result(f"The analysis is {run_directory.path / 'analysis.html'}")
    return AnalysisResult(run_directory.path, analysis.tables, analysis.warnings)
