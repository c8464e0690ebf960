"""Decoding behaviour scores into events."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from chimpbench.study.labels import merge_intervals
from chimpbench.study.scores import TIME_DECIMALS, Scores
from chimpbench.study.tracks import GRID_TOLERANCE


@dataclass(frozen=True)
class EventDecoder:
    """Decodes consecutive points at or above their class's threshold as one event.

    Each point covers one stride. The field names are keys of `study.json`.

    Attributes:
        thresholds: The minimum score of each class.
        merge_gap: Events that are at most this many seconds apart are merged.
        min_length: Events shorter than this many seconds are then dropped.
    """

    thresholds: Mapping[str, float]
    merge_gap: float = 0.0
    min_length: float = 0.0

    def decode_events(self, scores: Scores, duration: float) -> pd.DataFrame:
        """Return the events' `start`, `end`, `label`, `track` and maximum `score`, sorted by time."""
        rows = []
        for track, (points, values) in scores.subjects.items():
            times = points * scores.stride
            for label, class_scores in zip(scores.classes, values.T.astype(np.float64), strict=True):
                positive_times = times[class_scores >= self.thresholds[label]]
                intervals = to_intervals(positive_times, scores.stride, duration, self.merge_gap)
                keep_mask = intervals[:, 1] - intervals[:, 0] >= self.min_length - GRID_TOLERANCE
                for start, end in intervals[keep_mask].tolist():
                    start_index, stop_index = np.searchsorted(times, [start, end + scores.stride / 4])
                    max_score = float(np.nanmax(class_scores[start_index:stop_index]))
                    rows.append((start, end, label, track, round(max_score, 6)))
        return pd.DataFrame(sorted(rows), columns=["start", "end", "label", "track", "score"])


def to_intervals(times: np.ndarray, stride: float, duration: float, merge_gap: float = 0.0) -> np.ndarray:
    """Return the intervals that the points at `times` cover: float64 [intervals, 2], in seconds."""
    tolerance = merge_gap + GRID_TOLERANCE
    intervals = merge_intervals(times - stride / 2, times + stride / 2 + tolerance) - [0.0, tolerance]
    intervals[intervals[:, 1] > duration - stride / 2, 1] = np.inf  # the last point covers the remainder
    return intervals.clip(0.0, max(duration, times.max(initial=0.0))).round(TIME_DECIMALS)
