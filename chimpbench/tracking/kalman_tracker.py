"""The default tracker, which matches detections to the predictions of a Kalman filter.

It computes with Python floats, since NumPy's overhead on the few boxes of a frame is most of the time.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from chimpbench.box_ops import solve_assignment
from chimpbench.config.constraints import NonNegativeFloat, Probability, validate_arguments
from chimpbench.tracking.tracker import (
    UNTRACKED,
    Detections,
    DurationSeconds,
    Tracker,
    get_reference_interval,
)


class MotionModel(NamedTuple):
    """The filter's standard deviations for one coordinate, in box sizes and seconds.

    The two noise terms are the drift after one second.
    """

    initial_velocity_std: float
    velocity_noise_std: float
    position_noise_std: float


CENTRE_MODEL = MotionModel(1.0, 0.5, 0.0)
SIZE_MODEL = MotionModel(0.1, 0.1, 0.3)  # animals change posture
MEASUREMENT_VARIANCE = 0.05**2

MAX_MARGIN = 0.5  # box sizes
EMBEDDING_MOMENTUM = 0.9  # per frame at 25 to 30 frames/s
LOW_CONFIDENCE_MIN_IOU = 0.5  # a low-confidence detection is more often false, so it must match better
PADDED_IOU_WEIGHT = 0.1


# x1, y1, x2, y2 in pixels.
Corners = Sequence[float]


class PlanarFilter:
    """A constant-velocity Kalman filter for two coordinates, which have the same covariance."""

    def __init__(self, x: float, y: float, model: MotionModel) -> None:
        self.x = x
        self.y = y
        self.x_velocity = 0.0
        self.y_velocity = 0.0
        self._covariance = (MEASUREMENT_VARIANCE, 0.0, model.initial_velocity_std**2)
        self._velocity_noise = model.velocity_noise_std**2
        self._position_noise = model.position_noise_std**2

    def predict_covariance(self, dt: float) -> tuple[float, float, float]:
        """Return the position's variance, its covariance with the velocity, and the velocity's variance."""
        position, cross, velocity = self._covariance
        noise = self._velocity_noise
        position = (
            position + 2 * dt * cross + dt**2 * velocity + noise * dt**3 / 3 + self._position_noise * dt
        )
        return position, cross + dt * velocity + noise * dt**2 / 2, velocity + noise * dt

    def update(self, dt: float, x: float, y: float) -> None:
        """Correct the filter with a measurement that is `dt` seconds after the previous one."""
        position, cross, velocity = self.predict_covariance(dt)
        innovation_variance = position + MEASUREMENT_VARIANCE
        position_gain = position / innovation_variance
        velocity_gain = cross / innovation_variance
        self.x += self.x_velocity * dt
        self.y += self.y_velocity * dt
        x_innovation = x - self.x
        y_innovation = y - self.y
        self.x += position_gain * x_innovation
        self.y += position_gain * y_innovation
        self.x_velocity += velocity_gain * x_innovation
        self.y_velocity += velocity_gain * y_innovation
        self._covariance = (
            position * MEASUREMENT_VARIANCE / innovation_variance,
            cross * MEASUREMENT_VARIANCE / innovation_variance,
            velocity - cross * cross / innovation_variance,
        )


class KalmanTrack:
    """One animal, with a filter for its box's centre and another for its size."""

    def __init__(self, track_id: int, time: float, box: Corners, embedding: np.ndarray | None) -> None:
        self.track_id = track_id
        self.last_update_time = time
        self.embedding = embedding
        x1, y1, x2, y2 = box
        self._centre = PlanarFilter((x1 + x2) / 2, (y1 + y2) / 2, CENTRE_MODEL)
        self._size = PlanarFilter(x2 - x1, y2 - y1, SIZE_MODEL)

    def predict_box(self, time: float) -> Corners:
        """Return the predicted box at `time`."""
        elapsed_seconds = time - self.last_update_time
        x = self._centre.x + self._centre.x_velocity * elapsed_seconds
        y = self._centre.y + self._centre.y_velocity * elapsed_seconds
        half_width = self._size.x / 2
        half_height = self._size.y / 2
        return x - half_width, y - half_height, x + half_width, y + half_height

    def compute_margin(self, time: float) -> float:
        """Return the standard deviation of the predicted centre, in box sizes, up to `MAX_MARGIN`."""
        return min(MAX_MARGIN, self._centre.predict_covariance(time - self.last_update_time)[0] ** 0.5)

    def update(self, time: float, box: Corners, embedding: np.ndarray | None) -> None:
        """Correct the filters with the `box` that was detected at `time`."""
        elapsed_seconds = time - self.last_update_time
        x1, y1, x2, y2 = box
        self._centre.update(elapsed_seconds, (x1 + x2) / 2, (y1 + y2) / 2)
        self._size.update(elapsed_seconds, x2 - x1, y2 - y1)
        if embedding is not None and self.embedding is not None:
            momentum = EMBEDDING_MOMENTUM ** (elapsed_seconds / get_reference_interval(elapsed_seconds))
            average = momentum * self.embedding + (1 - momentum) * embedding
            self.embedding = average / max(np.linalg.norm(average), 1e-9)
        self.last_update_time = time


class KalmanTracker(Tracker):
    """Matches high-confidence detections first. The others can then continue a track, but not start one.

    Args:
        high_score_threshold: See `Tracker`.
        low_score_threshold: Detections below this score are ignored.
        iou_threshold: The minimum IoU with a track's predicted box, after both boxes are padded by the
            uncertainty of the prediction.
        timeout_seconds: How long a track survives without a detection. It is at least two frames.
        appearance_weight: The weight of the embeddings' cosine similarity, which is added to the IoU.
        min_length_seconds: See `Tracker`.
    """

    @validate_arguments
    def __init__(
        self,
        high_score_threshold: float | None = None,
        low_score_threshold: float = 0.1,
        iou_threshold: Probability = 0.3,
        timeout_seconds: DurationSeconds = 1.0,
        appearance_weight: NonNegativeFloat = 0.0,
        min_length_seconds: NonNegativeFloat = 0.1,
    ) -> None:
        super().__init__(high_score_threshold=high_score_threshold, min_length_seconds=min_length_seconds)
        self.low_score_threshold = low_score_threshold
        self.iou_threshold = iou_threshold
        self.timeout_seconds = timeout_seconds
        self.appearance_weight = appearance_weight
        self.uses_appearance = appearance_weight > 0
        self._tracks: list[KalmanTrack] = []

    def assign_track_ids(self, detections: Detections) -> np.ndarray:
        time = float(detections.time)
        frame_interval = detections.frame_interval_seconds
        max_age = max(self.timeout_seconds, 2 * frame_interval) + frame_interval / 2
        self._tracks = [track for track in self._tracks if time - track.last_update_time <= max_age]

        boxes = detections.boxes.tolist()
        scores = detections.scores.tolist()
        embeddings = [None] * len(boxes) if detections.embeddings is None else detections.embeddings
        high_confidence_boxes = {}
        low_confidence_boxes = {}
        for index, is_high_confidence in enumerate(detections.high_confidence_mask.tolist()):
            if is_high_confidence:
                high_confidence_boxes[index] = boxes[index]
            elif scores[index] >= self.low_score_threshold:
                low_confidence_boxes[index] = boxes[index]

        track_ids = [UNTRACKED] * len(boxes)
        for candidates, min_iou in (
            (high_confidence_boxes, self.iou_threshold),
            (low_confidence_boxes, max(self.iou_threshold, LOW_CONFIDENCE_MIN_IOU)),
        ):
            if not candidates:
                continue
            tracks = [track for track in self._tracks if track.last_update_time < time]
            affinities = [
                self._compute_affinities(track, time, candidates, detections.embeddings, min_iou)
                for track in tracks
            ]
            for row, index in _match_pairs(affinities, list(candidates)):
                tracks[row].update(time, boxes[index], embeddings[index])
                track_ids[index] = tracks[row].track_id
        for index, box in high_confidence_boxes.items():
            if track_ids[index] == UNTRACKED:
                track_ids[index] = self.create_track_id()
                self._tracks.append(KalmanTrack(track_ids[index], time, box, embeddings[index]))
        return np.array(track_ids, int)

    def _compute_affinities(
        self,
        track: KalmanTrack,
        time: float,
        boxes: dict[int, Corners],
        embeddings: np.ndarray | None,
        min_iou: float,
    ) -> dict[int, float]:
        """Return the positive affinity of `track` with each of `boxes` that it can match, by index."""
        predicted_box = track.predict_box(time)
        margin = track.compute_margin(time)
        left, _, right, _ = padded_prediction = _pad_box(predicted_box, margin)
        affinities = {}
        for index, box in boxes.items():
            x_padding = margin * (box[2] - box[0])
            if min_iou > 0 and (box[0] - x_padding >= right or box[2] + x_padding <= left):
                continue  # a shortcut for most pairs, whose padded IoU is 0
            padded_iou = _compute_pair_iou(padded_prediction, _pad_box(box, margin))
            if padded_iou < min_iou:
                continue
            # The plain IoU dominates, or a lost track's wide margin would outrank a track just updated.
            affinity = _compute_pair_iou(predicted_box, box) + PADDED_IOU_WEIGHT * padded_iou
            if embeddings is not None:
                affinity += float(self.appearance_weight * max(0, embeddings[index] @ track.embedding))
            if affinity > 0:
                affinities[index] = affinity
        return affinities


def _match_pairs(affinities: list[dict[int, float]], box_indices: list[int]) -> list[tuple[int, int]]:
    """Return the one-to-one (row, box index) pairs with the highest total of `affinities`."""
    pairs = [(row, index) for row, row_affinities in enumerate(affinities) for index in row_affinities]
    if len(pairs) == len(dict(pairs)) == len({index for _, index in pairs}):
        return pairs
    matrix = [[row_affinities.get(index, 0.0) for index in box_indices] for row_affinities in affinities]
    rows, columns = solve_assignment(np.array(matrix))
    return [(row, box_indices[column]) for row, column in zip(rows.tolist(), columns.tolist(), strict=True)]


def _pad_box(box: Corners, margin: float) -> Corners:
    x1, y1, x2, y2 = box
    x_padding = margin * (x2 - x1)
    y_padding = margin * (y2 - y1)
    return x1 - x_padding, y1 - y_padding, x2 + x_padding, y2 + y_padding


def _compute_pair_iou(box_a: Corners, box_b: Corners) -> float:
    """Return `compute_iou` for one pair of boxes."""
    ax1, ay1, ax2, ay2 = box_a
    bx1, by1, bx2, by2 = box_b
    width = min(ax2, bx2) - max(ax1, bx1)
    height = min(ay2, by2) - max(ay1, by1)
    if width <= 0 or height <= 0:
        return 0.0
    intersection = width * height
    return intersection / max((ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - intersection, 1e-12)
