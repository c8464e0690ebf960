"""Calibrating a prediction from the decisions on its stratified sample."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from chimpbench.errors import InputError
from chimpbench.postprocessing.calibration import (
    ClassCalibration,
    assign_strata,
    compute_stratum_edges,
    select_sample,
)
from chimpbench.postprocessing.calibration_file import Calibration, describe_model
from chimpbench.runs.record import read_record
from chimpbench.study.decisions import ACCEPTED, UNSURE, ReviewedPrediction

STRATUM_COLUMNS = [
    *("label", "min_score", "detections", "reviewed", "correct", "unsure"),
    *("precision", "low", "high", "precision_above", "low_above", "high_above"),
]
THRESHOLD_COLUMNS = ["label", "threshold", "precision", "low", "high", "detections", "retained_fraction"]


@dataclass(frozen=True)
class CalibrationReport:
    """A calibration with its tables.

    Attributes:
        strata: `STRATUM_COLUMNS`. Those that end in `_above` are of all the detections from `min_score` up.
        thresholds: `THRESHOLD_COLUMNS`. `retained_fraction` is of the class's correct detections.
    """

    calibration: Calibration
    strata: pd.DataFrame
    thresholds: pd.DataFrame
    warnings: list[str]


def read_model_description(prediction_directory: Path) -> dict[str, Any]:
    """Return `describe_model` of a prediction. It is empty for another program's."""
    record = read_record(prediction_directory)
    return describe_model(record.get("identity", {}), record.get("events", {}))


def calibrate_prediction(
    reviewed: ReviewedPrediction, min_precision: float, uses_lower_bound: bool
) -> CalibrationReport:
    """Estimate each class's precision, and the threshold at which it reaches `min_precision`."""
    detections = reviewed.detections
    if detections["score"].isna().any():
        raise InputError(
            f"{reviewed.prediction.root} has detections with no score, so it cannot be calibrated."
        )
    decisions = reviewed.decisions.reindex(detections.index)
    strata = assign_strata(detections)
    is_decided = decisions["verdict"].notna().to_numpy()
    is_in_sample = select_sample(strata, is_decided, decisions["sampled"].eq(True).to_numpy())
    verdicts = decisions["verdict"].where(is_in_sample)
    flags = strata.assign(
        detections=1,
        reviewed=verdicts.notna() & verdicts.ne(UNSURE),
        correct=verdicts.eq(ACCEPTED),
        unsure=verdicts.eq(UNSURE),
    )
    all_counts = flags.groupby(["label", "stratum"])[["detections", "reviewed", "correct", "unsure"]].sum()

    classes = {}
    stratum_rows = []
    threshold_rows = []
    warnings = []
    for key, scores in detections.groupby("label")["score"]:
        label = str(key)
        counts = all_counts.loc[[label]]
        if empty_count := counts["reviewed"].eq(0).sum():
            warnings.append(f"{label!r} is not calibrated: {empty_count} of its strata have no decision.")
            continue
        edges = compute_stratum_edges(scores.to_numpy()).tolist()
        calibration = ClassCalibration(edges, *(counts[name].tolist() for name in counts.columns[:3]))
        classes[label] = calibration
        for stratum, stratum_counts in enumerate(counts.to_numpy().tolist()):
            within = calibration.estimate_stratum_precision(stratum)
            above = calibration.estimate_precision_from(stratum)
            stratum_rows.append((label, edges[stratum], *stratum_counts, *within, *above))
        first_stratum = calibration.find_threshold_stratum(min_precision, uses_lower_bound)
        if first_stratum is None:
            warnings.append(f"No threshold gives {label!r} a precision of {min_precision:g}.")
        else:
            threshold_rows.append((label, *_describe_threshold(calibration, first_stratum)))
    if not classes:
        raise InputError(
            f"{reviewed.review.root} has no stratified sample of {reviewed.prediction.root}. Run `chimpbench "
            "review` with order=stratified, and with no filter by site or date."
        )
    thresholds = pd.DataFrame(threshold_rows, columns=THRESHOLD_COLUMNS)
    result = Calibration(
        model=read_model_description(reviewed.prediction.root),
        min_precision=min_precision,
        classes=classes,
        thresholds=dict(zip(thresholds["label"], thresholds["threshold"], strict=True)),
    )
    return CalibrationReport(
        result, pd.DataFrame(stratum_rows, columns=STRATUM_COLUMNS), thresholds, warnings
    )


def _describe_threshold(calibration: ClassCalibration, stratum: int) -> tuple[float, ...]:
    """Return the `THRESHOLD_COLUMNS` after `label`."""
    probabilities = calibration.estimate_probabilities(np.array(calibration.edges))
    correct_counts = probabilities * calibration.detection_counts
    return (
        calibration.edges[stratum],
        *calibration.estimate_precision_from(stratum),
        sum(calibration.detection_counts[stratum:]),
        correct_counts[stratum:].sum() / correct_counts.sum(),
    )
