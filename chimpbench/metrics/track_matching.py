"""Transferring scores from predicted tracks to annotated ones, so that detection errors count too."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from chimpbench.box_ops import compute_iou, solve_assignment
from chimpbench.study.scores import Scores
from chimpbench.study.tracks import SCENE, Tracks, list_points_between, list_track_points

MIN_IOU = 0.3  # low, since the match only decides which animal a box belongs to


class TrackMatcher:
    """Matches predicted tracks to annotated tracks at each scored point.

    Args:
        true_tracks: By file.
        predicted_tracks: By the same file names.
        missing_score: The score of an animal that was not detected or not scored. It must rank last.

    Attributes:
        tracks: By file, those to evaluate: the annotated ones, and the predicted points that match none.
        true_point_count: The number of points on annotated tracks so far.
        matched_point_count: How many of those have a score.
    """

    def __init__(
        self, true_tracks: Mapping[str, Tracks], predicted_tracks: Mapping[str, Tracks], missing_score: float
    ) -> None:
        self.true_tracks = true_tracks
        self.predicted_tracks = predicted_tracks
        self.missing_score = missing_score
        self.tracks: dict[str, Tracks] = {}
        self.true_point_count = 0
        self.matched_point_count = 0

    def align_scores(self, file: str, scores: Scores, duration_seconds: float) -> Scores:
        """Return one recording's `scores` by the ids of `tracks`, with their maximum as the scene's."""
        stride = scores.stride
        true_tracks = self.true_tracks.get(file, {})
        true_boxes_by_point = _interpolate_boxes(true_tracks, stride)
        predicted_boxes_by_point = _interpolate_boxes(self.predicted_tracks.get(file, {}), stride)
        subjects = {}
        for track, segments in true_tracks.items():
            points = list_track_points(segments, stride)
            subjects[track] = (points, self._create_missing_values(points, scores))
            self.true_point_count += len(points)
        scene_points = np.array(list_points_between(0, duration_seconds, stride))
        scene_values = self._create_missing_values(scene_points, scores)
        unmatched_observations = defaultdict(list)
        for point, predicted_boxes in sorted(predicted_boxes_by_point.items()):
            values = {track: scores.get_values(track, np.array([point]))[0] for track in predicted_boxes}
            scored_boxes = {
                track: box for track, box in predicted_boxes.items() if not np.isnan(values[track]).any()
            }
            matches = _match_tracks(scored_boxes, true_boxes_by_point[point])
            self.matched_point_count += len(matches)
            for track, box in scored_boxes.items():
                if track in matches:
                    points, track_values = subjects[matches[track]]
                    track_values[np.searchsorted(points, point)] = values[track]
                else:
                    unmatched_observations[f"predicted {track}"].append((point, values[track], box))
                scene_row = scene_values[point : point + 1]
                scene_row[:] = np.maximum(scene_row, values[track])
        self.tracks[file] = dict(true_tracks)
        for track, observations in unmatched_observations.items():
            points, track_values, boxes = map(np.array, zip(*observations, strict=True))
            subjects[track] = (points, track_values)
            self.tracks[file][track] = list(np.c_[points * stride, boxes][:, None])  # one segment per point
        return Scores(stride, scores.classes, subjects | {SCENE: (scene_points, scene_values)})

    def _create_missing_values(self, points: np.ndarray, scores: Scores) -> np.ndarray:
        return np.full((len(points), len(scores.classes)), self.missing_score, np.float32)


def has_same_tracks(tracks_a: Tracks, tracks_b: Tracks) -> bool:
    """Return whether they have the same ids and boxes."""
    if tracks_a.keys() != tracks_b.keys():
        return False
    pairs = [(np.vstack(tracks_a[track]), np.vstack(tracks_b[track])) for track in tracks_a]
    return all(
        boxes_a.shape == boxes_b.shape and np.allclose(boxes_a, boxes_b, atol=0.01)
        for boxes_a, boxes_b in pairs
    )


def _match_tracks(
    predicted_boxes: Mapping[str, np.ndarray], true_boxes: Mapping[str, np.ndarray]
) -> dict[str, str]:
    """Return the annotated track of each predicted track that has one, from their boxes at one point."""
    ious = compute_iou(_stack_boxes(list(predicted_boxes.values())), _stack_boxes(list(true_boxes.values())))
    rows, columns = solve_assignment(np.where(ious >= MIN_IOU, ious, 0.0))
    predicted_ids = list(predicted_boxes)
    true_ids = list(true_boxes)
    return {predicted_ids[row]: true_ids[column] for row, column in zip(rows, columns, strict=True)}


def _stack_boxes(boxes: Sequence[np.ndarray]) -> np.ndarray:
    return np.reshape(boxes, (-1, 4))


def _interpolate_boxes(tracks: Tracks, stride_seconds: float) -> dict[int, dict[str, np.ndarray]]:
    """Return, by point and track, the box of each track that is visible at that point."""
    boxes_by_point: dict[int, dict[str, np.ndarray]] = defaultdict(dict)
    for track, segments in tracks.items():
        for segment in segments:
            points = list_track_points([segment], stride_seconds)
            times = points * stride_seconds
            boxes = np.column_stack([np.interp(times, segment[:, 0], column) for column in segment[:, 1:].T])
            for point, box in zip(points.tolist(), boxes, strict=True):
                boxes_by_point[point][track] = box
    return boxes_by_point
