"""`chimpbench calibrate`."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from pydantic import Field

from chimpbench.analysis.calibration import calibrate_prediction
from chimpbench.config.composition import ConfigDir, load_config
from chimpbench.config.constraints import AbsolutePath
from chimpbench.config.overrides import Override
from chimpbench.config.schemas import OutputConfig
from chimpbench.console import log_warning, print_result, print_table
from chimpbench.report.calibration_page import save_calibration
from chimpbench.runs.run_directory import RunDirectory
from chimpbench.study.decisions import ReviewedPrediction
from chimpbench.study.detections import load_detection_tables

# The decisions are not in the identity, so that a rerun takes in those made since.
IDENTITY_EXCLUDED_KEYS = ("input", "review")


class CalibrateConfig(OutputConfig):
    """The config of `calibrate`."""

    input_path: AbsolutePath = Field(validation_alias="input")
    review_directory: AbsolutePath = Field(validation_alias="review")
    min_precision: float = Field(gt=0, le=1)
    uses_lower_bound: bool = Field(validation_alias="conservative")


@dataclass(frozen=True)
class CalibrationResult:
    """The result of `calibrate`.

    Attributes:
        tables: `precision` and `thresholds`.
    """

    out: Path
    tables: dict[str, pd.DataFrame]


def calibrate(*overrides: Override, config_dir: ConfigDir = None, **keywords: object) -> CalibrationResult:
    """Estimate precision against score from a reviewed sample. See `chimpbench calibrate --help`."""
    config = load_config("calibrate", CalibrateConfig, overrides, keywords, config_dir)
    prediction = load_detection_tables(config.input_path, config.media_root)
    reviewed = ReviewedPrediction.load(prediction, config.review_directory)
    report = calibrate_prediction(reviewed, config.min_precision, config.uses_lower_bound)
    fingerprints = {"fingerprint.the prediction": prediction.compute_fingerprint()}
    sources = [prediction.root, config.review_directory]
    run_directory = RunDirectory.from_config(config, IDENTITY_EXCLUDED_KEYS, fingerprints, sources)
    with run_directory.write_results() as staging_directory:
        save_calibration(report, prediction, staging_directory)
    if len(report.thresholds):
        print_table(list(report.thresholds), report.thresholds.itertuples(index=False))
    for warning in report.warnings:
        log_warning(warning)
    print_result(f"The calibration is {run_directory.path / 'calibration.html'}")
    return CalibrationResult(
        run_directory.path, {"precision": report.strata, "thresholds": report.thresholds}
    )
