"""The metrics of trackers: MOTA, IDF1 and HOTA, as MOTChallenge defines them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from chimpbench.box_ops import compute_ioa, compute_iou, solve_assignment
from chimpbench.metrics.base import MetricInfo, Metrics
from chimpbench.metrics.formulas import compute_f1
from chimpbench.study.detection_annotations import Boxes, FrameBoxPair
from chimpbench.study.ignore_regions import CROWD, DIFFICULT, ZERO_MARKED

MIN_IOU = 0.5
HOTA_IOUS = np.arange(1, 20) / 20
EPSILON = 1e-9
CONTINUATION_BONUS = 1000  # outweighs any IoU
TRACKING_METRIC_INFO = {
    "mota": MetricInfo("MOTA"),
    "idf1": MetricInfo("IDF1"),
    "hota": MetricInfo("HOTA"),
    "id_switches": MetricInfo("identity switches", higher_is_better=False),
    "false_boxes": MetricInfo("false positive boxes", higher_is_better=False),
    "missed_boxes": MetricInfo("false negative boxes", higher_is_better=False),
}


class FrameIous(NamedTuple):
    """The track indices of one frame's boxes, and their `ious` [ground truth, predicted]."""

    true_ids: np.ndarray
    predicted_ids: np.ndarray
    ious: np.ndarray


class TrackingMetrics:
    """Accumulates the counts of the tracking metrics. A box matches only a box with the same label."""

    def __init__(self) -> None:
        self._true_count = 0
        self._predicted_count = 0
        self._match_count = 0
        self._switch_count = 0
        self._identity_match_count = 0
        self._hota_match_counts = np.zeros(len(HOTA_IOUS))
        self._hota_association_sums = np.zeros(len(HOTA_IOUS))

    def update(self, frames: Sequence[FrameBoxPair]) -> None:
        """Add one recording's frames, in order of time. Every box must have a track."""
        if not frames:
            return
        true_boxes = [frame.true for frame in frames]
        predicted_boxes = [_drop_ignored_boxes(frame) for frame in frames]
        true_ids, true_lengths = _index_tracks(true_boxes)
        predicted_ids, predicted_lengths = _index_tracks(predicted_boxes)
        frame_ious = []
        for index, (ground_truth, predicted) in enumerate(zip(true_boxes, predicted_boxes, strict=True)):
            if len(ground_truth) and len(predicted):
                has_same_label = ground_truth.label[:, None] == predicted.label
                ious = np.where(has_same_label, compute_iou(ground_truth.xyxy, predicted.xyxy), 0.0)
                frame_ious.append(FrameIous(true_ids[index], predicted_ids[index], ious))
        self._true_count += int(true_lengths.sum())
        self._predicted_count += int(predicted_lengths.sum())
        self._count_switches(frame_ious, len(true_lengths))
        self._count_identity_matches(frame_ious, (len(true_lengths), len(predicted_lengths)))
        self._count_associations(frame_ious, true_lengths[:, None] + predicted_lengths)

    def compute(self) -> Metrics:
        """Return the metrics. MOTA is negative when there are more errors than ground-truth boxes."""
        false_positive_count = self._predicted_count - self._match_count
        metrics: Metrics = dict.fromkeys(["mota", "idf1", "hota"])
        if self._true_count:
            match_counts = self._hota_match_counts
            detection_accuracy = match_counts / (self._true_count + self._predicted_count - match_counts)
            association_accuracy = self._hota_association_sums / np.maximum(1, match_counts)
            metrics = {
                "mota": (self._match_count - false_positive_count - self._switch_count) / self._true_count,
                "idf1": float(
                    compute_f1(self._identity_match_count, self._predicted_count, self._true_count)
                ),
                "hota": float(np.sqrt(detection_accuracy * association_accuracy).mean()),
            }
        return metrics | {
            "id_switches": self._switch_count,
            "false_boxes": false_positive_count,
            "missed_boxes": self._true_count - self._match_count,
        }

    def _count_switches(self, frame_ious: list[FrameIous], true_track_count: int) -> None:
        """Count MOTA's matches. A match from the previous frame continues while its IoU is high enough."""
        latest_matches = np.full(true_track_count, -1)
        previous_frame_matches = np.full(true_track_count, -1)
        for true_ids, predicted_ids, ious in frame_ious:
            is_continuation = previous_frame_matches[true_ids, None] == predicted_ids
            affinity = np.where(is_continuation, ious + CONTINUATION_BONUS, ious)
            rows, columns = solve_assignment(np.where(ious >= MIN_IOU - EPSILON, affinity, 0.0))
            matched_true_ids = true_ids[rows]
            matched_predicted_ids = predicted_ids[columns]
            latest_ids = latest_matches[matched_true_ids]
            self._match_count += len(rows)
            self._switch_count += int(((latest_ids >= 0) & (latest_ids != matched_predicted_ids)).sum())
            latest_matches[matched_true_ids] = matched_predicted_ids
            previous_frame_matches[:] = -1
            previous_frame_matches[matched_true_ids] = matched_predicted_ids

    def _count_identity_matches(self, frame_ious: list[FrameIous], track_counts: tuple[int, int]) -> None:
        """Count IDF1's true positives, under the best one-to-one assignment of whole tracks."""
        match_counts = np.zeros(track_counts)
        for true_ids, predicted_ids, ious in frame_ious:
            match_counts[np.ix_(true_ids, predicted_ids)] += ious >= MIN_IOU - EPSILON
        self._identity_match_count += int(match_counts[solve_assignment(match_counts)].sum())

    def _count_associations(self, frame_ious: list[FrameIous], length_sums: np.ndarray) -> None:
        """Count HOTA's matches. `length_sums` [ground truth, predicted] counts the boxes of both tracks."""
        similarity_sums = np.zeros(length_sums.shape)
        for true_ids, predicted_ids, ious in frame_ious:
            similarity_denominator = ious.sum(axis=0) + ious.sum(axis=1, keepdims=True) - ious
            similarities = ious / np.maximum(similarity_denominator, EPSILON)
            similarity_sums[np.ix_(true_ids, predicted_ids)] += similarities
        alignment = similarity_sums / (length_sums - similarity_sums)
        matches = [np.empty((3, 0))]
        for true_ids, predicted_ids, ious in frame_ious:
            rows, columns = solve_assignment(alignment[np.ix_(true_ids, predicted_ids)] * ious)
            matches.append(np.stack([true_ids[rows], predicted_ids[columns], ious[rows, columns]]))
        true_ids, predicted_ids, ious = np.hstack(matches)
        flat_indices = (true_ids * length_sums.shape[1] + predicted_ids).astype(int)
        for index, min_iou in enumerate(HOTA_IOUS):
            pair_indices, match_counts = np.unique(
                flat_indices[ious >= min_iou - EPSILON], return_counts=True
            )
            union_counts = length_sums.flat[pair_indices] - match_counts
            self._hota_match_counts[index] += match_counts.sum()
            self._hota_association_sums[index] += (match_counts**2 / union_counts).sum()


def _index_tracks(frames: Sequence[Boxes]) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the track index of each box of each frame, and the number of boxes in each track."""
    track_indices = pd.factorize(np.concatenate([boxes.track for boxes in frames]))[0]
    frame_ends = np.cumsum([len(boxes) for boxes in frames])
    return np.split(track_indices, frame_ends[:-1]), np.bincount(track_indices)


def _drop_ignored_boxes(frame: FrameBoxPair) -> Boxes:
    """Return the predicted boxes that are scored, after TrackEval's preprocessing.

    They are matched to the ground-truth boxes and the single-object regions together. As in MOTChallenge, a
    box that matches a distractor is dropped, and one that matches a zero-marked object is not. As in KITTI,
    an unmatched box that is mostly inside a crowd is dropped.
    """
    ground_truth, predicted, regions = frame
    if not (len(regions) and len(predicted)):
        return predicted
    crowds = regions[regions.kind == CROWD]
    objects = regions[regions.kind != CROWD]
    can_match = np.hstack(
        [
            predicted.label[:, None] == ground_truth.label,
            objects.match_labels(predicted.label) | (objects.kind == ZERO_MARKED),
        ]
    )
    ious = compute_iou(predicted.xyxy, np.vstack([ground_truth.xyxy, objects.corners]))
    rows, columns = solve_assignment(np.where(can_match & (ious >= MIN_IOU - EPSILON), ious, 0.0))
    is_inside = compute_ioa(predicted.xyxy, crowds.corners) > MIN_IOU + EPSILON
    is_ignored = (is_inside & crowds.match_labels(predicted.label)).any(axis=1)
    is_ignored[rows] = np.r_[np.zeros(len(ground_truth), bool), objects.kind == DIFFICULT][columns]
    return predicted[~is_ignored]
