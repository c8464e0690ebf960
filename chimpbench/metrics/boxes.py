"""The evaluator of detectors: average precision of boxes, as Pascal VOC and as COCO define it."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from operator import itemgetter
from typing import ClassVar

import numpy as np
import pandas as pd

from chimpbench.box_ops import compute_ioa, compute_iou
from chimpbench.files import hash_json
from chimpbench.metrics.base import (
    ERROR_EXAMPLES_PER_KIND,
    FALSE_NEGATIVE,
    FALSE_POSITIVE,
    Evaluator,
    MetricInfo,
    Metrics,
    add_macro_average,
    add_prefix,
    add_total,
    compute_ratio,
)
from chimpbench.metrics.class_predictions import BatchedPredictions, ClassPredictions
from chimpbench.metrics.point_store import PointStore
from chimpbench.metrics.precision_recall import DEFAULT_THRESHOLD, PrecisionRecallCurve, build_curve_table
from chimpbench.metrics.sufficient_statistics import MetricStatistics, TestSetStatistics
from chimpbench.metrics.thresholds import ThresholdEstimate, regularize_thresholds
from chimpbench.study.array_spool import ArraySpool
from chimpbench.study.detection_annotations import Boxes, FrameBoxPair
from chimpbench.study.ignore_regions import CROWD, IgnoreRegions

BOX_LEVEL = "box"
VOC_IOUS = np.array([0.45, 0.5])
COCO_IOUS = np.linspace(0.5, 0.95, 10)
COCO_MAX_BOX_COUNT = 100  # of one class in one image, unless it has more ground-truth boxes than that
IOU_THRESHOLDS = np.r_[VOC_IOUS, COCO_IOUS] - 1e-9
VOC_45, VOC_50, COCO_50 = range(3)  # indices into IOU_THRESHOLDS
IS_COCO = np.arange(len(IOU_THRESHOLDS)) >= COCO_50
IOU_BITS = (1 << np.arange(len(IOU_THRESHOLDS))).astype(np.uint16)
# By metric: the indices of its IoU thresholds, and the number of recalls at which it samples precision.
AP_DEFINITIONS: dict[str, tuple[list[int], int | None]] = {
    "ap50": ([VOC_50], None),
    "ap45": ([VOC_45], None),
    "ap50_voc07": ([VOC_50], 11),
    "ap50_coco": ([COCO_50], 101),
    "ap50_95": (list(range(COCO_50, len(IOU_THRESHOLDS))), 101),
}


class BoxEvaluator(Evaluator):
    """Computes each class's AP over the frames of all recordings.

    Attributes:
        thresholds: By class, the score from which a box is a detection. Set it before `compute`.
        files: The recordings that have been added.
        frame_count: The number of their images and annotated frames.
    """

    metric_info: ClassVar[Mapping[str, MetricInfo]] = {
        "ap50": MetricInfo("AP at IoU 0.5"),
        "ap45": MetricInfo("AP at IoU 0.45"),
        "ap50_voc07": MetricInfo("VOC 2007 AP at IoU 0.5"),
        "ap50_coco": MetricInfo("COCO AP at IoU 0.5"),
        "ap50_95": MetricInfo("COCO 0.5:0.95"),
        "box_precision": MetricInfo("box precision"),
        "box_recall": MetricInfo("box recall"),
        "false_alarms_per_image": MetricInfo("false alarms per image", higher_is_better=False),
    }
    validation_metrics: ClassVar[tuple[str, ...]] = ("ap50", "ap45", "ap50_95")
    # On a small set, AP at IoU 0.5 saturates while the boxes are still improving.
    score_metrics: ClassVar[tuple[str, ...]] = ("ap50", "ap50_95")

    def __init__(self, classes: list[str]) -> None:
        self.classes = classes
        self.thresholds: Mapping[str, float] = {}
        self.files: list[str] = []
        self.frame_count = 0
        self._positives: list[np.ndarray] = []
        self._errors: list[tuple[str, str, str, float, float]] = []
        self._target_hash = hashlib.sha256()
        spool = ArraySpool()
        # By class. Bit i of `matched` and `ignored` is for `IOU_THRESHOLDS[i]`.
        self._detections = [PointStore(spool, len(classes)) for _ in classes]

    def update(self, file: str, frames: list[FrameBoxPair]) -> None:
        """Add one recording. Each frame's predicted boxes are in descending order of score."""
        positives = np.zeros(len(self.classes), int)
        detections_by_class = defaultdict(list)
        errors: list[tuple[str, str, str, float, float]] = []
        for ground_truth, predicted, regions in frames:
            positives += np.bincount(ground_truth.label, minlength=len(positives))
            self._target_hash.update(ground_truth.xyxy.tobytes() + ground_truth.label.tobytes())
            if len(regions):
                self._target_hash.update(regions.corners.tobytes() + regions.label.tobytes())
                self._target_hash.update(" ".join(regions.kind).encode())
            errors += self._iter_errors(file, ground_truth, predicted, regions)
            for label in np.unique(predicted.label):
                boxes = predicted[predicted.label == label]
                ious = compute_iou(boxes.xyxy, ground_truth.xyxy[ground_truth.label == label])
                region_overlaps = _compute_region_overlaps(boxes, regions)
                true_positive_mask, ignored_mask = _match_boxes(ious, region_overlaps, regions.kind == CROWD)
                if ious.shape[1] <= COCO_MAX_BOX_COUNT:
                    ignored_mask[COCO_MAX_BOX_COUNT:] |= IS_COCO
                detections_by_class[label].append((boxes.score, true_positive_mask, ignored_mask))
        for label, detections in detections_by_class.items():
            scores, true_positive_mask, ignored_mask = map(np.concatenate, zip(*detections, strict=True))
            self._detections[label].add_subject(
                len(self.files),
                scores=scores.astype(float),
                matched=true_positive_mask @ IOU_BITS,
                ignored=ignored_mask @ IOU_BITS,
            )
        for kind, select_worst in ((FALSE_NEGATIVE, min), (FALSE_POSITIVE, max)):
            if kind_errors := [error for error in errors if error[0] == kind]:
                self._errors.append(select_worst(kind_errors, key=itemgetter(-1)))
        self.frame_count += len(frames)
        self.files.append(file)
        self._positives.append(positives)

    def get_class_predictions(self, iou_index: int = VOC_50) -> dict[str, ClassPredictions]:
        """Return, by class, the predicted boxes that count at `IOU_THRESHOLDS[iou_index]`, all in memory.

        A box's target is whether it matches a ground-truth box.
        """
        return {
            label: ClassPredictions.from_batches(self._iter_batches(class_index, iou_index))
            for class_index, label in enumerate(self.classes)
        }

    def count_positives(self) -> np.ndarray:
        """Return the number of ground-truth boxes, int [recordings, classes]."""
        return np.array(self._positives, int).reshape(-1, len(self.classes))

    def compute(self) -> Metrics:
        """Return each metric as `<name>/<class>`, and as `<name>` its mean over the classes that occur."""
        positive_counts = self.count_positives().sum(axis=0)
        metrics: Metrics = {"boxes": int(positive_counts.sum()), "frames": self.frame_count}
        values: dict[str, Metrics] = {name: dict.fromkeys(self.classes) for name in AP_DEFINITIONS}
        for class_index in np.flatnonzero(positive_counts).tolist():
            aps = defaultdict(list)
            for iou_index in range(len(IOU_THRESHOLDS)):
                curve = self._open_class(class_index, iou_index).compute_step_curve(
                    positive_counts[class_index]
                )
                for name, (iou_indices, recall_count) in AP_DEFINITIONS.items():
                    if iou_index in iou_indices:
                        aps[name].append(curve.compute_interpolated_ap(recall_count) if curve else 0.0)
            for name in AP_DEFINITIONS:
                values[name][self.classes[class_index]] = float(np.mean(aps[name]))
        for name in AP_DEFINITIONS:
            metrics |= add_macro_average(name, values[name])
        return metrics | self.compute_decision_metrics()

    def compute_decision_metrics(self) -> Metrics:
        """Return the metrics at `thresholds` and IoU 0.5. False alarms are summed over all classes."""
        thresholds = {label: self.thresholds.get(label, DEFAULT_THRESHOLD) for label in self.classes}
        positive_counts = dict(zip(self.classes, self.count_positives().sum(axis=0), strict=True))
        precisions = {}
        recalls = {}
        false_alarm_rates = {}
        for class_index, label in enumerate(self.classes):
            counts = self._open_class(class_index).count_decisions(thresholds[label], len(self.files))
            match_count, detection_count, _ = counts.sum(axis=1)
            precisions[label] = compute_ratio(match_count, detection_count)
            recalls[label] = compute_ratio(match_count, positive_counts[label])
            false_alarm_rates[label] = compute_ratio(detection_count - match_count, self.frame_count)
        occurring_precisions = {label: precisions[label] for label in self.classes if positive_counts[label]}
        return {
            **add_macro_average("box_precision", occurring_precisions),
            **add_prefix("box_precision", precisions),
            **add_macro_average("box_recall", recalls),
            **add_total("false_alarms_per_image", false_alarm_rates),
            **add_prefix("threshold", thresholds),
        }

    def select_thresholds(self) -> dict[str, float]:
        """Return the regularized thresholds with the best F1 at IoU 0.5. Use validation data only."""
        curves = dict(self._iter_curves())
        # The boxes of one recording are correlated, so the evidence is counted in recordings.
        recording_counts = (self.count_positives() > 0).sum(axis=0)
        estimates = {}
        for (label, boxes), count in zip(self.get_class_predictions().items(), recording_counts, strict=True):
            if curve := curves.get(label):
                estimates[label] = ThresholdEstimate(curve.best_threshold, boxes.scores, int(count))
            else:
                estimates[label] = ThresholdEstimate(DEFAULT_THRESHOLD, boxes.scores, 0)
        return regularize_thresholds(estimates)

    def find_error_examples(self) -> pd.DataFrame:
        """Return the most confident false positives and false negatives, one of each per recording."""
        errors = pd.DataFrame(self._errors, columns=["kind", "label", "file", "time", "score"]).assign(
            track=""
        )
        correctness = errors["score"].where(errors["kind"] == FALSE_NEGATIVE, 1 - errors["score"])
        errors = errors.loc[correctness[correctness < 1 - DEFAULT_THRESHOLD].sort_values(kind="stable").index]
        return errors.drop_duplicates(["kind", "file"]).groupby("kind").head(ERROR_EXAMPLES_PER_KIND)

    def compute_curves(self) -> pd.DataFrame:
        """Return the precision-recall curves at IoU 0.5."""
        return build_curve_table(self._iter_curves())

    def compute_statistics(self) -> TestSetStatistics:
        """Return the statistics of `ap50` and `ap45` for each recording."""
        metric_statistics = {}
        for name, iou_index in (("ap50", VOC_50), ("ap45", VOC_45)):
            classes = (self._open_class(index, iou_index) for index in range(len(self.classes)))
            metric_statistics[name] = MetricStatistics.from_batches(
                len(self.files), len(self.classes), classes, "interpolated_ap", self.count_positives()
            )
        test_set = hash_json([self.classes, self.files, self._target_hash.hexdigest()])
        subjects = pd.DataFrame({"file": self.files, "track": ""}, dtype=object)
        return TestSetStatistics(test_set, self.classes, subjects, metric_statistics)

    def _iter_errors(
        self, file: str, ground_truth: Boxes, predicted: Boxes, regions: IgnoreRegions
    ) -> Iterator[tuple[str, str, str, float, float]]:
        """Yield one frame's most confident false negative and false positive."""
        match_mask = compute_iou(predicted.xyxy, ground_truth.xyxy) >= 0.5
        match_mask &= predicted.label[:, None] == ground_truth.label
        best_scores = np.where(match_mask, predicted.score[:, None], 0.0).max(axis=0, initial=0.0)
        if len(best_scores) and best_scores.min() < DEFAULT_THRESHOLD:
            row = best_scores.argmin()
            label = self.classes[ground_truth.label[row]]
            yield FALSE_NEGATIVE, label, file, ground_truth.time[row], best_scores[row]
        ignored_mask = (_compute_region_overlaps(predicted, regions) >= 0.5).any(axis=1)
        false_positive_mask = ~match_mask.any(axis=1) & ~ignored_mask & (predicted.score > DEFAULT_THRESHOLD)
        if false_positive_mask.any():
            row = false_positive_mask.argmax()
            label = self.classes[predicted.label[row]]
            yield FALSE_POSITIVE, label, file, predicted.time[row], predicted.score[row]

    def _iter_curves(self) -> Iterator[tuple[str, PrecisionRecallCurve | None]]:
        """Yield the curve at IoU 0.5 of each class with ground-truth boxes; None if none is matched."""
        for class_index, positive_count in enumerate(self.count_positives().sum(axis=0)):
            if positive_count:
                yield self.classes[class_index], self._open_class(class_index).compute_curve(positive_count)

    def _open_class(self, class_index: int, iou_index: int = VOC_50) -> BatchedPredictions:
        return BatchedPredictions(partial(self._iter_batches, class_index, iou_index))

    def _iter_batches(self, class_index: int, iou_index: int) -> Iterator[ClassPredictions]:
        batches = self._detections[class_index].iter_batches("scores", "matched", "ignored")
        for file_indices, scores, matched_bits, ignored_bits in batches:
            rows = ignored_bits & IOU_BITS[iou_index] == 0
            yield ClassPredictions(
                file_indices[rows], matched_bits[rows] & IOU_BITS[iou_index] > 0, scores[rows]
            )


def _compute_region_overlaps(predicted: Boxes, regions: IgnoreRegions) -> np.ndarray:
    """Return [predicted, regions]: the box's fraction inside a crowd, or else IoU; 0 for another class."""
    if not len(regions):
        return np.empty((len(predicted), 0))
    overlaps = np.where(
        regions.kind == CROWD,
        compute_ioa(predicted.xyxy, regions.corners),
        compute_iou(predicted.xyxy, regions.corners),
    )
    return np.where(regions.match_labels(predicted.label), overlaps, 0.0)


def _match_boxes(
    ious: np.ndarray, region_overlaps: np.ndarray, is_crowd: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the masks of the true positives and of the ignored boxes, each [predicted, IoU thresholds].

    In VOC, a box is a false positive if its best match is already matched, and is ignored if its best match
    is a difficult object. In COCO, a box may use its next best match, and matches a region only if no
    ground-truth box is left. In both, a crowd matches any number of boxes that are not true positives.

    Args:
        ious: [predicted, ground truth], with the predicted boxes in descending order of score.
        region_overlaps: [predicted, regions], from `_compute_region_overlaps`.
        is_crowd: Bool [regions].
    """
    if not len(is_crowd):
        true_positive_mask = _match_greedily(ious)
        return true_positive_mask, np.zeros_like(true_positive_mask)
    difficult_iou = region_overlaps[:, ~is_crowd].max(axis=1, initial=0.0)[:, None]
    is_best_match = difficult_iou > ious.max(axis=1, initial=0.0)[:, None]
    ignored_mask = is_best_match & (difficult_iou >= IOU_THRESHOLDS) & ~IS_COCO
    true_positive_mask = _match_greedily(ious, ignored_mask)
    matched_mask = np.zeros((len(IOU_THRESHOLDS), len(is_crowd)), bool)
    # VOC's difficult objects are handled above, so only crowds are left for it.
    matched_mask[~IS_COCO] = ~is_crowd
    iou_indices = np.arange(len(IOU_THRESHOLDS))
    for row in np.flatnonzero((region_overlaps >= IOU_THRESHOLDS[0]).any(axis=1)):
        available_overlaps = np.where(matched_mask, -1.0, region_overlaps[row])
        best_indices = available_overlaps.argmax(axis=1)
        is_matched = available_overlaps[iou_indices, best_indices] >= IOU_THRESHOLDS
        is_matched &= ~true_positive_mask[row]
        ignored_mask[row] |= is_matched
        matched_mask[iou_indices, best_indices] |= is_matched & ~is_crowd[best_indices]
    return true_positive_mask, ignored_mask


def _match_greedily(ious: np.ndarray, excluded_mask: np.ndarray | None = None) -> np.ndarray:
    """Return the true positives, bool [predicted, IoU thresholds]. None is in `excluded_mask`."""
    true_positive_mask = np.zeros((len(ious), len(IOU_THRESHOLDS)), bool)
    matched_mask = np.zeros((len(IOU_THRESHOLDS), ious.shape[1]), bool)
    iou_indices = np.arange(len(IOU_THRESHOLDS))
    for row in np.flatnonzero((ious >= IOU_THRESHOLDS[0]).any(axis=1)):
        best_indices = np.where(matched_mask & IS_COCO[:, None], -1.0, ious[row]).argmax(axis=1)
        is_matched = (ious[row, best_indices] >= IOU_THRESHOLDS) & ~matched_mask[iou_indices, best_indices]
        if excluded_mask is not None:
            is_matched &= ~excluded_mask[row]
        true_positive_mask[row] = is_matched
        matched_mask[iou_indices, best_indices] |= is_matched
    return true_positive_mask
