"""Decoding frame scores into calls."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d

from chimpbench.study.frame_labels import BACKGROUND, FRAME_SECONDS, Calls
from chimpbench.study.labels import Intervals

BLOCK_FRAMES = 2**15


@dataclass(frozen=True)
class CallDecoder:
    """Decodes frame scores into calls. By default, consecutive frames of one argmax type are one call.

    The field names are config keys, and are stored in checkpoints and in `study.json`.

    Attributes:
        smoothing: The length in seconds of a moving average that is applied first.
        threshold: A frame is part of a call if `best / (best + background)` is at least this, where `best`
            is the highest score of a call type.
        merge_gap: Calls of one type that are at most this many seconds apart are merged.
        min_length: Calls shorter than this many seconds are then dropped.
    """

    smoothing: float = 0.0
    threshold: float = 0.5
    merge_gap: float = 0.0
    min_length: float = 0.0

    def decode_calls(self, scores: np.ndarray, frame_seconds: float = FRAME_SECONDS) -> Calls:
        """Return the calls, each with the mean score of its frames.

        Args:
            scores: [frames, 1 + types], with background in column 0, and NaN where there is no audio.
            frame_seconds: The length of a frame.
        """
        radius = round(self.smoothing / frame_seconds) // 2
        block_starts = range(0, max(1, len(scores)), BLOCK_FRAMES)
        blocks = [self._find_segments(scores, block_start, radius) for block_start in block_starts]
        columns = [np.concatenate(column) for column in zip(*blocks, strict=True)]
        order = np.lexsort((columns[0], columns[2]))  # by label, then by start frame
        start_frames, stop_frames, labels, score_sums = (column[order] for column in columns)

        gap_seconds = (start_frames[1:] - stop_frames[:-1]) * frame_seconds
        is_boundary = (labels[1:] != labels[:-1]) | (gap_seconds > self.merge_gap + 1e-9)
        is_first_segment = np.r_[True, is_boundary][: len(labels)]
        is_last_segment = np.r_[is_boundary, True][: len(labels)]
        call_indices = is_first_segment.cumsum() - 1
        frame_counts = np.bincount(call_indices, stop_frames - start_frames)
        mean_scores = np.bincount(call_indices, score_sums) / frame_counts

        starts = (start_frames[is_first_segment] * frame_seconds).round(6)
        ends = (stop_frames[is_last_segment] * frame_seconds).round(6)
        intervals = Intervals(starts, ends, labels[is_first_segment] - 1)
        keep_indices = np.flatnonzero(ends - starts >= self.min_length - 1e-9)
        keep_indices = keep_indices[np.argsort(starts[keep_indices], kind="stable")]
        return Calls(intervals[keep_indices], mean_scores[keep_indices])

    def _find_segments(self, scores: np.ndarray, block_start: int, radius: int) -> tuple[np.ndarray, ...]:
        """Return the start frame, stop frame, label and score sum of each call segment in one block."""
        block_stop = block_start + BLOCK_FRAMES
        left_context = min(block_start, radius)
        block = np.nan_to_num(scores[block_start - left_context : block_stop + radius])
        if radius and len(block):
            block = uniform_filter1d(block, 2 * radius + 1, axis=0, mode="nearest")
        block = block[left_context : left_context + BLOCK_FRAMES]

        best_scores = block[:, 1:].max(axis=1)
        has_audio = ~np.isnan(scores[block_start:block_stop, 0])
        is_call = has_audio & (best_scores >= self.threshold * (best_scores + block[:, BACKGROUND]))
        labels = np.where(is_call, block[:, 1:].argmax(axis=1) + 1, BACKGROUND)

        starts = np.flatnonzero(np.diff(labels, prepend=-1))
        stops = np.r_[starts[1:], len(labels)][: len(starts)]
        keep_mask = labels[starts] != BACKGROUND
        starts = starts[keep_mask]
        stops = stops[keep_mask]
        cumulative_scores = np.r_[0, best_scores.cumsum(dtype=np.float64)]
        score_sums = cumulative_scores[stops] - cumulative_scores[starts]
        return block_start + starts, block_start + stops, labels[starts], score_sums


def get_scored_intervals(scores: np.ndarray, frame_seconds: float = FRAME_SECONDS) -> np.ndarray:
    """Return the intervals in which frame `scores` are not NaN: float64 [intervals, 2], in seconds."""
    block_starts = range(0, len(scores), BLOCK_FRAMES)
    block_masks = [~np.isnan(scores[start : start + BLOCK_FRAMES, 0]) for start in block_starts]
    has_audio = np.concatenate([[False], *block_masks, [False]])
    return (np.flatnonzero(np.diff(has_audio)).reshape(-1, 2) * frame_seconds).round(6)
