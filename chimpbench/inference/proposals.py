"""Ranking the windows of an archive for labelling."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import logit

from chimpbench.study.labels import compute_overlap_seconds

CANDIDATE_COLUMNS = ["time", "label", "score", "priority"]
WINDOW_COLUMNS = ["start", "end", "label", "score", "priority"]


def prioritize_points(
    times: np.ndarray, scores: np.ndarray, thresholds: Mapping[str, float], prefer_uncertain: bool
) -> pd.DataFrame:
    """Return the `CANDIDATE_COLUMNS` of each point that has scores, for the class with its highest priority.

    Args:
        times: [points], in seconds.
        scores: [points, classes], in the order of `thresholds`.
        thresholds: Priority is the logit margin over these, to compare classes.
        prefer_uncertain: Rank by closeness to a threshold, instead of by the margin above it.
    """
    rows = np.flatnonzero(~np.isnan(scores).any(axis=1))
    margins = _to_logits(scores[rows]) - _to_logits(list(thresholds.values()))
    priorities = -np.abs(margins) if prefer_uncertain else margins
    columns = priorities.argmax(axis=1)
    values = (
        times[rows],
        np.array(list(thresholds), object)[columns],
        scores[rows, columns],
        priorities.max(axis=1),
    )
    return pd.DataFrame(dict(zip(CANDIDATE_COLUMNS, values, strict=True)))


def select_windows(
    candidates: pd.DataFrame, duration_seconds: float, window_seconds: float, excluded_intervals: np.ndarray
) -> pd.DataFrame:
    """Return one recording's non-overlapping windows, with `WINDOW_COLUMNS`, by descending priority.

    Args:
        candidates: The `CANDIDATE_COLUMNS` of the times on which a window may be centred.
        duration_seconds: The recording's duration.
        window_seconds: A window's duration, if the recording is at least that long.
        excluded_intervals: [intervals, 2] in seconds, which no window may overlap.
    """
    candidates = candidates.sort_values("time", kind="stable")
    window_seconds = min(window_seconds, duration_seconds)
    starts = (candidates["time"].to_numpy(float) - window_seconds / 2).clip(
        0, duration_seconds - window_seconds
    )
    starts = starts.round(3)
    is_available = compute_overlap_seconds(starts, starts + window_seconds, excluded_intervals) < 1e-3
    indices = []
    for index in np.argsort(-candidates["priority"].to_numpy(), kind="stable").tolist():
        if is_available[index]:
            indices.append(index)
            margin = window_seconds - 1e-6
            start_index, stop_index = starts.searchsorted([starts[index] - margin, starts[index] + margin])
            is_available[start_index:stop_index] = False
    windows = candidates.iloc[indices].assign(
        start=starts[indices], end=(starts[indices] + window_seconds).round(3)
    )
    return windows[WINDOW_COLUMNS]


def select_top_windows(windows: pd.DataFrame, count: int | None, total_seconds: float) -> pd.DataFrame:
    """Return the top `count` of `windows` or, if `count` is None, about `total_seconds` of them.

    Windows with a positive priority are selected round-robin by class, so that rare classes are included.
    """
    ranked = windows.sort_values("priority", ascending=False, kind="stable")
    class_ranks = ranked.groupby("label").cumcount().where(ranked["priority"] > 0, len(ranked))
    ranked = ranked.iloc[np.argsort(class_ranks.to_numpy(), kind="stable")]
    if count is None:
        durations = ranked["end"] - ranked["start"]
        count = max(1, int((durations.cumsum() - durations / 2 <= total_seconds).sum()))
    return ranked.head(count)


def _to_logits(probabilities: ArrayLike) -> np.ndarray:
    return logit(np.asarray(probabilities, np.float64).clip(1e-7, 1 - 1e-7))
