"""Counting the predicted behaviour events that overlap no annotated event of their class."""

from dataclasses import dataclass

import numpy as np

from chimpbench.study.labels import POSITIVE, SubjectLabels
from chimpbench.study.tracks import GRID_TOLERANCE

SECONDS_PER_HOUR = 3600


def find_overlapping_points(
    labels: SubjectLabels, times: np.ndarray, stride: float, targets: np.ndarray
) -> np.ndarray:
    """Return bool [times, classes]: whether a point touches an event. `targets` have no collar."""
    overlap_mask = targets == POSITIVE
    for intervals in (labels.events, labels.unknown_intervals):
        if len(intervals.start):
            overlap_mask |= intervals.compute_coverage(times, labels.class_count, margin=stride / 2)
    return overlap_mask


def compute_reviewed_seconds(times: np.ndarray, stride: float, reviewed_mask: np.ndarray) -> np.ndarray:
    """Return [classes], from `reviewed_mask` [times, classes]: whether a point has a label and a score."""
    # Each point stands for the time since the previous one, if both are reviewed and no point is missing.
    has_previous_point = np.diff(times) < 1.5 * stride
    return stride * (reviewed_mask[1:] & reviewed_mask[:-1])[has_previous_point].sum(axis=0)


@dataclass
class FalseAlarmCounter:
    """Finds the events of `EventDecoder` in the points of many subjects at once.

    Attributes:
        merge_gap_seconds: Events that are at most this far apart are one.
        min_length_seconds: Shorter events are then dropped.
    """

    merge_gap_seconds: float = 0.0
    min_length_seconds: float = 0.0

    def count_false_alarms(
        self,
        subject_indices: np.ndarray,
        points: np.ndarray,
        strides: np.ndarray,
        predicted_mask: np.ndarray,
        overlap_mask: np.ndarray,
        reviewed_mask: np.ndarray,
    ) -> int:
        """Return the number of one class's predicted events that have a reviewed middle and no overlap.

        `strides` is [subjects], in seconds. The other arrays are [points], and `points` are grid indices.
        """
        rows = np.flatnonzero(predicted_mask)
        row_strides = strides[subject_indices[rows]]
        times = points[rows] * row_strides
        starts = np.maximum(times - row_strides / 2, 0)
        ends = times + row_strides / 2
        is_boundary = starts[1:] - ends[:-1] > self.merge_gap_seconds + GRID_TOLERANCE
        is_boundary |= np.diff(subject_indices[rows]) > 0
        is_first = np.r_[True, is_boundary][: len(rows)]
        is_last = np.r_[is_boundary, True][: len(rows)]
        first_rows = rows[is_first]
        last_rows = rows[is_last]
        overlap_counts = np.r_[0, overlap_mask.cumsum()]
        is_false_alarm = ends[is_last] - starts[is_first] >= self.min_length_seconds - GRID_TOLERANCE
        is_false_alarm &= overlap_counts[last_rows + 1] == overlap_counts[first_rows]
        is_false_alarm &= reviewed_mask[(first_rows + last_rows) // 2]
        return int(is_false_alarm.sum())
