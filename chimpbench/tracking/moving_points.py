"""The tracker of Lee et al.: a point that follows each animal, with the direction in which it moves."""

from collections import deque
from dataclasses import dataclass, field

import numpy as np

from chimpbench.box_ops import cluster_points, compute_centres, solve_assignment
from chimpbench.config.constraints import NonNegativeFloat, Probability, validate_arguments
from chimpbench.tracking.tracker import (
    UNTRACKED,
    Detections,
    DurationSeconds,
    MissedFrameCount,
    Tracker,
    get_reference_interval,
)

MIN_DISPLACEMENT_PIXELS = 1e-6
SMOOTHING_EPSILON = 1e-9  # keeps the smoothing factor inside (0, 1), where the geometric series is defined


@dataclass
class MovingPoint:
    """The state of one track.

    Attributes:
        position: [2], in pixels.
        cluster_centre: [2]: the centre that it followed at `last_update_time`.
        direction: A unit vector [2] with y down, or zero if the animal is not moving.
    """

    track_id: int
    last_update_time: float
    position: np.ndarray
    cluster_centre: np.ndarray
    direction: np.ndarray = field(default_factory=lambda: np.zeros(2))


class MovingPointTracker(Tracker):
    """Clusters the centres of all boxes, one cluster for each whole animal, and lets a point follow each.

    Args:
        high_score_threshold: See `Tracker`. Detections below it are ignored.
        radius_pixels: The distance within which a point follows a cluster, and within which previous clusters
            give its direction.
        smoothing_factor: The fraction by which a point and its direction approach their targets in one frame
            at 25 to 30 frames/s.
        lookback_seconds: The most recent part of the history, which is left out of a direction.
        history_seconds: How long cluster centres are kept.
        max_missed_frames: How many of the detector's frames a point survives without a cluster.
        min_length_seconds: See `Tracker`.
    """

    columns = ("point_x", "point_y", "direction_x", "direction_y")

    @validate_arguments
    def __init__(
        self,
        high_score_threshold: float | None = None,
        radius_pixels: NonNegativeFloat = 150.0,
        smoothing_factor: Probability = 0.1,
        lookback_seconds: DurationSeconds = 1.0,
        history_seconds: DurationSeconds = 2.0,
        max_missed_frames: MissedFrameCount = 0,
        min_length_seconds: NonNegativeFloat = 0.0,
    ) -> None:
        super().__init__(high_score_threshold=high_score_threshold, min_length_seconds=min_length_seconds)
        self.radius_pixels = radius_pixels
        self.smoothing_factor = min(max(smoothing_factor, SMOOTHING_EPSILON), 1 - SMOOTHING_EPSILON)
        self.lookback_seconds = lookback_seconds
        self.history_seconds = history_seconds
        self.max_missed_frames = max_missed_frames
        self._points: list[MovingPoint] = []
        self._history: deque[tuple[float, np.ndarray]] = deque()

    def assign_track_ids(self, detections: Detections) -> np.ndarray:
        box_indices = np.flatnonzero(detections.high_confidence_mask)
        animal_centres = compute_centres(detections.boxes[box_indices])
        all_centres = np.vstack([animal_centres, compute_centres(detections.part_boxes)])
        cluster_centres = cluster_points(animal_centres, all_centres)
        points_by_cluster = self._match_points(cluster_centres, detections)
        previous_centres = self._update_history(cluster_centres, detections.time)

        track_ids = np.full(len(detections.boxes), UNTRACKED)
        for cluster_index, centre in enumerate(cluster_centres):
            point = points_by_cluster.get(cluster_index)
            if point is None:
                start_time = detections.time - get_reference_interval(detections.frame_interval_seconds)
                point = MovingPoint(self.create_track_id(), start_time, centre, centre)
                self._points.append(point)
            self._move_point(point, centre, previous_centres, detections)
            track_ids[box_indices[cluster_index]] = point.track_id
        return track_ids

    def get_column_values(self, track_ids: np.ndarray) -> np.ndarray:
        values = super().get_column_values(track_ids)
        for point in self._points:
            values[track_ids == point.track_id] = np.r_[point.position, point.direction]
        return values

    def _match_points(self, cluster_centres: np.ndarray, detections: Detections) -> dict[int, MovingPoint]:
        """Drop the expired points, and return the point that follows each cluster, by cluster index."""
        max_age = (self.max_missed_frames + 1.5) * detections.frame_interval_seconds
        self._points = [
            point for point in self._points if detections.time - point.last_update_time <= max_age
        ]
        distances = np.zeros((len(self._points), len(cluster_centres)))
        for row, point in enumerate(self._points):
            offsets = self._compute_offsets(point, cluster_centres, _count_frames(point, detections))
            distances[row] = np.linalg.norm(offsets, axis=1)
        rows, columns = solve_assignment(self.radius_pixels - distances)
        return {column: self._points[row] for row, column in zip(rows, columns, strict=True)}

    def _update_history(self, cluster_centres: np.ndarray, time: float) -> np.ndarray:
        """Record `cluster_centres`, and return the centres [n, 2] that are `lookback_seconds` old or more."""
        while self._history and self._history[0][0] < time - self.history_seconds:
            self._history.popleft()
        latest_time = time - self.lookback_seconds + 1e-6
        previous_centres = [centres for frame_time, centres in self._history if frame_time <= latest_time]
        self._history.append((time, cluster_centres))
        return np.vstack([np.empty((0, 2)), *previous_centres])

    def _move_point(
        self, point: MovingPoint, centre: np.ndarray, previous_centres: np.ndarray, detections: Detections
    ) -> None:
        frame_count = _count_frames(point, detections)
        offset = self._compute_offsets(point, centre, frame_count)
        point.position = centre - (1 - self.smoothing_factor) * offset
        point.cluster_centre = centre
        point.last_update_time = detections.time

        displacements = centre - previous_centres
        distances = np.linalg.norm(displacements, axis=1)
        nearby_mask = (distances > MIN_DISPLACEMENT_PIXELS) & (distances <= self.radius_pixels)
        if not nearby_mask.any():
            point.direction = np.zeros(2)
            return
        heading = (displacements[nearby_mask] / distances[nearby_mask, None]).mean(axis=0)
        retention = (1 - self.smoothing_factor) ** frame_count
        direction = retention * point.direction + (1 - retention) * heading
        point.direction = direction / max(np.linalg.norm(direction), 1e-9)

    def _compute_offsets(self, point: MovingPoint, centres: np.ndarray, frame_count: float) -> np.ndarray:
        """Return the vectors [..., 2] from `point` to `centres` [..., 2], before its move in this frame.

        The point is assumed to have followed each centre along a straight line for `frame_count` frames at
        the reference rate, so its lag does not depend on how many of those frames the detector examined.
        """
        retention = 1 - self.smoothing_factor
        velocities = (centres - point.cluster_centre) / frame_count
        remaining_lag = (point.cluster_centre - point.position) * retention ** (frame_count - 1)
        return remaining_lag + velocities * (1 - retention**frame_count) / self.smoothing_factor


def _count_frames(point: MovingPoint, detections: Detections) -> float:
    """Return the time since `point` last moved, in frames at the reference rate."""
    elapsed_seconds = detections.time - point.last_update_time
    return elapsed_seconds / get_reference_interval(detections.frame_interval_seconds)
