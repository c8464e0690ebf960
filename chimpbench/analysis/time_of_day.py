"""The circular distribution of each behaviour over the day, corrected for recording effort."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d

from chimpbench.analysis.bouts import get_start_hours
from chimpbench.analysis.budgets import UNBIASED_SOURCES, intersect_intervals, select_class_intervals
from chimpbench.study.labels import Labels, compute_overlap_seconds
from chimpbench.study.tables import Study

BIN_COUNT = 24 * 12
BIN_SECONDS = 24 * 3600 / BIN_COUNT
MIN_RELATIVE_EFFORT = 0.1  # of the mean over the bins with any effort; a rate from less is mostly noise


def compute_time_of_day_table(
    study: Study, classes: list[str], durations: Mapping[str, float], bandwidth_hours: float
) -> pd.DataFrame:
    """Return a row for each `label` and `hour`, smoothed with a wrapped normal kernel of `bandwidth_hours`.

    `density` is the fraction of bout starts per hour of the day, and `effort` that of reviewed time. `rate`
    is bouts per reviewed hour.
    """
    counts_by_class, hours_by_class = _compute_histograms(study, classes, durations)
    tables = []
    for label, counts, hours in zip(classes, counts_by_class, hours_by_class, strict=True):
        if not counts.any():
            continue
        sigma_bins = bandwidth_hours * BIN_COUNT / 24
        smoothed_counts, smoothed_hours = gaussian_filter1d([counts, hours], sigma_bins, mode="wrap")
        min_hours = MIN_RELATIVE_EFFORT * smoothed_hours[hours > 0].mean()
        columns = {
            "label": label,
            "hour": (np.arange(BIN_COUNT) + 0.5) * 24 / BIN_COUNT,
            "density": smoothed_counts / counts.sum() * BIN_COUNT / 24,
            "effort": smoothed_hours / hours.sum() * BIN_COUNT / 24,
            "rate": smoothed_counts / np.where(smoothed_hours >= min_hours, smoothed_hours, np.nan),
        }
        tables.append(pd.DataFrame(columns))
    if not tables:
        return pd.DataFrame(columns=["label", "hour", "density", "effort", "rate"])
    return pd.concat(tables)


def _compute_histograms(
    study: Study, classes: list[str], durations: Mapping[str, float]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the count of bout starts and the reviewed hours, each [classes, BIN_COUNT]."""
    labels = Labels(study, classes, UNBIASED_SOURCES)
    start_counts = np.zeros((len(classes), BIN_COUNT))
    reviewed_hours = np.zeros((len(classes), BIN_COUNT))
    for file, start_hour in get_start_hours(study).items():
        scene_labels = labels.get_subject_labels(file)
        offset_seconds = start_hour * 3600
        duration = durations.get(file, 0.0)
        last_bin = (offset_seconds + duration) // BIN_SECONDS
        bins = np.arange(offset_seconds // BIN_SECONDS, last_bin + 1).astype(int)
        bin_starts = bins * BIN_SECONDS - offset_seconds
        bin_ends = (bins + 1) * BIN_SECONDS - offset_seconds
        for class_index in range(len(classes)):
            reviewed = select_class_intervals(scene_labels.followed, class_index)
            reviewed = intersect_intervals(reviewed, np.array([[0.0, duration]]))
            reviewed_seconds = compute_overlap_seconds(bin_starts, bin_ends, reviewed)
            np.add.at(reviewed_hours[class_index], bins % BIN_COUNT, reviewed_seconds / 3600)
            times = scene_labels.events.start[scene_labels.events.label == class_index]
            times = times[compute_overlap_seconds(times - 1e-6, times + 1e-6, reviewed) > 0]
            start_bins = ((offset_seconds + times) // BIN_SECONDS).astype(int)
            np.add.at(start_counts[class_index], start_bins % BIN_COUNT, 1)
    return start_counts, reviewed_hours
