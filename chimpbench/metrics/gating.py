"""The intervals that pass an audio gate, and the time saved and the recall lost at each threshold."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from chimpbench.study.labels import Labels, compute_overlap_seconds, merge_intervals
from chimpbench.study.scores import Scores
from chimpbench.study.tracks import SCENE

THRESHOLDS = np.r_[0, 0.001, 0.003, 0.01, 0.02, 0.03, np.arange(1, 20) / 20, 0.98, 0.99].round(3)
EVENT_PADDING_SECONDS = 1e-3  # gives a point event a duration


def compute_gate_intervals(
    scores: Scores, threshold: float, margin_seconds: float, duration_seconds: float
) -> np.ndarray:
    """Return float64 [intervals, 2]: the seconds near any score that reaches `threshold` or is missing."""
    if SCENE not in scores.subjects:
        return np.array([[0.0, duration_seconds]])
    points, values = scores.subjects[SCENE]
    times = points[~(values.max(axis=1) < threshold)] * scores.stride
    radius_seconds = margin_seconds + scores.stride
    return merge_intervals(times - radius_seconds, times + radius_seconds).clip(0, duration_seconds).round(6)


def compute_gate_curve(
    labels: Labels, recordings: Iterable[tuple[str, Scores, float]], margin_seconds: float
) -> pd.DataFrame:
    """Return, for each `threshold` and `label`, the fraction of time `skipped` and the `recall` of events.

    An event is recalled if half of it passes the gate. Each of `recordings` is (file, scores, seconds).
    """
    class_count = len(labels.classes)
    total_seconds = 0.0
    passed_seconds = np.zeros(len(THRESHOLDS))
    event_counts = np.zeros(class_count)
    recalled_counts = np.zeros((len(THRESHOLDS), class_count))
    for file, scores, duration_seconds in recordings:
        events = labels.get_subject_labels(file).events
        starts = events.start - EVENT_PADDING_SECONDS
        ends = events.end + EVENT_PADDING_SECONDS
        for row, threshold in enumerate(THRESHOLDS):
            intervals = compute_gate_intervals(scores, threshold, margin_seconds, duration_seconds)
            passed_seconds[row] += np.diff(intervals).sum()
            recalled_mask = compute_overlap_seconds(starts, ends, intervals) >= (ends - starts) / 2 - 1e-9
            recalled_counts[row] += np.bincount(events.label[recalled_mask], minlength=class_count)
        total_seconds += duration_seconds
        event_counts += np.bincount(events.label, minlength=class_count)
    rows = []
    for row, threshold in enumerate(THRESHOLDS):
        for column in np.flatnonzero(event_counts):
            recall = recalled_counts[row, column] / event_counts[column]
            rows.append((threshold, labels.classes[column], 1 - passed_seconds[row] / total_seconds, recall))
    return pd.DataFrame(rows, columns=["threshold", "label", "skipped", "recall"])
