"""Event rates without the false positives that a calibration expects."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from chimpbench.analysis.groups import ESTIMATE_COLUMNS, estimate_ratio, get_clusters
from chimpbench.postprocessing.calibration import ClassCalibration, PrecisionEstimate
from chimpbench.postprocessing.calibration_file import Calibration
from chimpbench.study.decisions import CONFIRMING_VERDICTS

SUBJECT_KEYS = {"scene": ["file"], "track": ["file", "track"], "individual": ["file", "individual"]}


def estimate_corrected_rates(
    subjects: pd.DataFrame, events: pd.DataFrame, unit: str, keys: Sequence[str], calibration: Calibration
) -> pd.DataFrame:
    """Return the correct events per hour in each group, as `keys` and `ESTIMATE_COLUMNS`.

    Args:
        subjects: `Analysis.subjects`.
        events: The detections. One whose `verdict` confirms it counts in full.
        unit: `TimeBudgets.unit`.
        keys: `label`, then the group columns.
        calibration: The classes that it lacks are left out.
    """
    subject_keys = [*SUBJECT_KEYS[unit], "label"]
    subjects = subjects[subjects["label"].isin(list(calibration.classes))].reset_index(drop=True)
    subject_index = pd.MultiIndex.from_frame(subjects[subject_keys])
    events = events.reindex(columns=[*subject_keys, "score", "verdict"])
    events["subject"] = subject_index.get_indexer(pd.MultiIndex.from_frame(events[subject_keys]))
    events = events[events["subject"] >= 0]
    event_rows = events.groupby("subject").indices
    clusters = get_clusters(subjects)
    rows = []
    for key, group in subjects.groupby(list(keys)):
        row_blocks = [event_rows[index] for index in group.index if index in event_rows]
        group_events = events.iloc[np.concatenate([np.empty(0, int), *row_blocks])]
        hours = group["hours"].groupby(clusters[group.index]).sum()
        estimate = estimate_corrected_rate(
            calibration.classes[str(key[0])],
            group_events["score"].to_numpy(),
            group_events["verdict"].isin(CONFIRMING_VERDICTS).to_numpy(),
            hours.index.get_indexer(pd.Index(clusters[group_events["subject"]])),
            hours.to_numpy(),
        )
        rows.append((*key, *estimate, len(hours)))
    return pd.DataFrame(rows, columns=[*keys, *ESTIMATE_COLUMNS])


def estimate_corrected_rate(
    calibration: ClassCalibration,
    scores: np.ndarray,
    is_confirmed: np.ndarray,
    cluster_indices: np.ndarray,
    cluster_hours: np.ndarray,
) -> tuple[float, float, float]:
    """Return the correct events per hour, and the ends of its 95% interval.

    The errors of the clusters' mean and of the calibration are independent, so they add in quadrature.

    Args:
        calibration: That of the detections' class.
        scores: [detections].
        is_confirmed: Bool [detections].
        cluster_indices: [detections], into `cluster_hours`.
        cluster_hours: [clusters]: the observed time.
    """
    probabilities = np.where(is_confirmed, 1.0, calibration.estimate_probabilities(scores))
    counts = np.bincount(cluster_indices, probabilities, len(cluster_hours))
    rate, low, high = estimate_ratio(counts, cluster_hours)
    unconfirmed_counts = calibration.count_scores(scores[~is_confirmed])
    precision = PrecisionEstimate(0.0, 0.0, 0.0)
    if unconfirmed_counts.any():
        precision = calibration.estimate_precision(unconfirmed_counts)
    unconfirmed_rate = unconfirmed_counts.sum() / cluster_hours.sum()
    lower_margin = np.hypot(rate - low, unconfirmed_rate * (precision.value - precision.low))
    upper_margin = np.hypot(high - rate, unconfirmed_rate * (precision.high - precision.value))
    return rate, float(np.maximum(0.0, rate - lower_margin)), float(rate + upper_margin)
