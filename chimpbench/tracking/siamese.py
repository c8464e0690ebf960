"""The tracker of Bain et al."""

from typing import NamedTuple

import numpy as np

from chimpbench.box_ops import compute_iou, solve_assignment
from chimpbench.config.constraints import NonNegativeFloat, Probability, validate_arguments
from chimpbench.tracking.tracker import (
    UNTRACKED,
    Detections,
    MissedFrameCount,
    Tracker,
    get_reference_interval,
)


class _Observation(NamedTuple):
    time: float
    box: np.ndarray
    embedding: np.ndarray


class SiameseTracker(Tracker):
    """Links a box, one to one, to a track whose last box overlaps it and has a similar embedding.

    Args:
        high_score_threshold: See `Tracker`. Detections below it are ignored.
        iou_threshold: The IoU must exceed this after one frame at 25 to 30 frames/s, and its nth power after
            the duration of n such frames.
        similarity_threshold: The cosine similarity of the two embeddings must exceed this.
        max_missed_frames: How many of the detector's frames a track survives without a detection.
        min_length_seconds: See `Tracker`.
    """

    uses_appearance = True

    @validate_arguments
    def __init__(
        self,
        high_score_threshold: float | None = None,
        iou_threshold: Probability = 0.5,
        similarity_threshold: Probability = 0.5,
        max_missed_frames: MissedFrameCount = 0,
        min_length_seconds: NonNegativeFloat = 0.0,
    ) -> None:
        super().__init__(high_score_threshold=high_score_threshold, min_length_seconds=min_length_seconds)
        self.iou_threshold = iou_threshold
        self.similarity_threshold = similarity_threshold
        self.max_missed_frames = max_missed_frames
        self._last_observations: dict[int, _Observation] = {}

    def assign_track_ids(self, detections: Detections) -> np.ndarray:
        assert detections.embeddings is not None
        max_age = (self.max_missed_frames + 1.5) * detections.frame_interval_seconds
        self._last_observations = {
            track_id: observation
            for track_id, observation in self._last_observations.items()
            if detections.time - observation.time <= max_age
        }
        track_ids = np.full(len(detections.boxes), UNTRACKED)
        if self._last_observations:
            track_indices, box_indices = solve_assignment(self._compute_affinities(detections))
            track_ids[box_indices] = np.array(list(self._last_observations))[track_indices]
        for index in np.flatnonzero(detections.high_confidence_mask):
            if track_ids[index] == UNTRACKED:
                track_ids[index] = self.create_track_id()
            self._last_observations[track_ids[index]] = _Observation(
                detections.time, detections.boxes[index], detections.embeddings[index]
            )
        return track_ids

    def _compute_affinities(self, detections: Detections) -> np.ndarray:
        """Return [tracks, boxes]: the cosine similarity of each pair that can match, otherwise 0."""
        assert detections.embeddings is not None
        times, boxes, embeddings = map(np.array, zip(*self._last_observations.values(), strict=True))
        similarities = embeddings @ detections.embeddings.T
        reference_interval = get_reference_interval(detections.frame_interval_seconds)
        # At least 1, because the detector's jitter does not shrink at higher frame rates.
        frame_counts = np.maximum(1.0, (detections.time - times) / reference_interval)
        overlap_mask = compute_iou(boxes, detections.boxes) > self.iou_threshold ** frame_counts[:, None]
        similar_mask = similarities > self.similarity_threshold
        return np.where(detections.high_confidence_mask & overlap_mask & similar_mask, similarities, 0.0)
