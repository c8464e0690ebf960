"""The evaluator of call detectors, which compares frames and decoded calls with annotations."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from operator import itemgetter
from typing import ClassVar

import numpy as np
import pandas as pd

from chimpbench.files import hash_json
from chimpbench.metrics.base import (
    ERROR_EXAMPLE_COLUMNS,
    ERROR_EXAMPLES_PER_KIND,
    FALSE_NEGATIVE,
    FALSE_POSITIVE,
    Evaluator,
    MetricInfo,
    Metrics,
    add_macro_average,
    add_prefix,
    compute_ratio,
)
from chimpbench.metrics.class_predictions import BatchedPredictions, ClassPredictions
from chimpbench.metrics.false_alarms import SECONDS_PER_HOUR
from chimpbench.metrics.formulas import compute_f1, compute_kappa
from chimpbench.metrics.point_store import PointStore
from chimpbench.metrics.precision_recall import build_curve_table
from chimpbench.metrics.sufficient_statistics import MetricStatistics, TestSetStatistics
from chimpbench.postprocessing.calls import CallDecoder
from chimpbench.study.frame_labels import (
    BACKGROUND,
    FRAME_SECONDS,
    Calls,
    FrameLabels,
    compute_frame_ranges,
    rasterise_events,
)
from chimpbench.study.labels import UNKNOWN, Intervals

FRAME_LEVEL = "frame"
TYPICAL_CALL = "example"
EXAMPLE_COUNTS = {
    FALSE_POSITIVE: ERROR_EXAMPLES_PER_KIND,
    FALSE_NEGATIVE: ERROR_EXAMPLES_PER_KIND,
    TYPICAL_CALL: 1,
}

ErrorExample = tuple[str, str, str, str, float, float]  # see ERROR_EXAMPLE_COLUMNS


@dataclass(frozen=True)
class ScoredRecording:
    """One recording's frame scores and annotations.

    Attributes:
        scores: [frames, 1 + call types], background first.
        targets: Int [frames]: a column of `scores`, or UNKNOWN where there is no label or no score.
        ground_truth: The annotated calls whose middle frame is not UNKNOWN.
        unscored_frame_count: The number of reviewed frames that have no score.
        frame_seconds: The length of a frame.
    """

    file: str
    scores: np.ndarray
    targets: np.ndarray
    ground_truth: Intervals
    unscored_frame_count: int
    frame_seconds: float = FRAME_SECONDS

    @classmethod
    def from_scores(cls, labels: FrameLabels, file: str, scores: np.ndarray) -> "ScoredRecording":
        targets = labels.get_targets(file, len(scores))
        calls = labels.get_calls(file)
        unscored_mask = np.isnan(scores[:, 0]) & (targets != UNKNOWN)
        targets[unscored_mask] = UNKNOWN
        ground_truth = calls[_has_labelled_middle(calls, targets, labels.frame_seconds)]
        return cls(file, scores, targets, ground_truth, int(unscored_mask.sum()), labels.frame_seconds)

    @cached_property
    def peak_scores(self) -> np.ndarray:
        """For each annotated call, the highest score of its type in its frames."""
        frame_ranges = compute_frame_ranges(self.ground_truth, frame_seconds=self.frame_seconds)
        calls = zip(*frame_ranges, self.ground_truth.label, strict=True)
        return np.array([np.nanmax(self.scores[start:stop, label + 1]) for start, stop, label in calls])


class CallEvaluator(Evaluator):
    """Computes frame and event metrics for the calls that were decoded from recordings.

    A frame's predicted label is that of those calls, so every metric but AP describes `events.csv`.

    Args:
        classes: The call types.
        tolerance_seconds: The largest difference between the onsets of matching calls.

    Attributes:
        frame_classes: The background, then `classes`.
        threshold: That with which the calls were decoded, if it is known. It is only reported.
        files: The recordings that have been added.
        frames: Their frames that have a label and a score.
    """

    metric_info: ClassVar[Mapping[str, MetricInfo]] = {
        "ap": MetricInfo("AP"),
        "f1_weighted": MetricInfo("weighted F1"),
        "f1_macro": MetricInfo("macro F1"),
        "accuracy": MetricInfo("accuracy"),
        "precision": MetricInfo("precision"),
        "recall": MetricInfo("recall"),
        "event_f1": MetricInfo("event F1"),
        "event_precision": MetricInfo("event precision"),
        "event_recall": MetricInfo("event recall"),
        "kappa": MetricInfo("kappa"),
        "false_alarms_per_hour": MetricInfo("false alarms per hour", higher_is_better=False),
    }
    validation_metrics: ClassVar[tuple[str, ...]] = ("ap", "f1_weighted", "f1_macro", "event_f1")
    # Where calls are rare, weighted F1 alone is nearly all background.
    score_metrics: ClassVar[tuple[str, ...]] = ("f1_weighted", "f1_macro")

    def __init__(self, classes: list[str], tolerance_seconds: float) -> None:
        self.classes = classes
        self.frame_classes = ["(background)" if "background" in classes else "background", *classes]
        self.tolerance_seconds = tolerance_seconds
        self.threshold: float | None = None
        self.files: list[str] = []
        self.frames = PointStore()
        class_count = len(self.frame_classes)
        self._confusion = np.zeros((class_count, class_count), int)
        # For each recording, int [3, frame classes]: its correct, predicted and annotated frames or calls.
        self._frame_counts: list[np.ndarray] = []
        self._event_counts: list[np.ndarray] = []
        self._false_positive_count = 0
        # By frame class, the predicted calls that overlap no annotated call of their type.
        self._false_alarm_counts = np.zeros(class_count, int)
        self._unscored_frame_count = 0
        self._frame_seconds = FRAME_SECONDS
        self._target_hash = hashlib.sha256()
        self._examples: dict[str, list[tuple[float, ErrorExample]]] = {kind: [] for kind in EXAMPLE_COUNTS}

    def update(self, recording: ScoredRecording, predicted: Calls) -> None:
        """Add one recording, with the calls that were decoded from its scores."""
        targets = recording.targets
        ground_truth = recording.ground_truth
        intervals = predicted.intervals
        frame_seconds = recording.frame_seconds
        class_count = len(self.frame_classes)
        labelled_mask = targets != UNKNOWN
        frame_predictions = rasterise_events(intervals, len(targets), frame_seconds=frame_seconds)
        flat_indices = targets[labelled_mask].astype(int) * class_count + frame_predictions[labelled_mask]
        confusion = np.bincount(flat_indices, minlength=class_count**2).reshape(class_count, -1)
        self._confusion += confusion
        self._frame_counts.append(
            np.stack([confusion.diagonal(), confusion.sum(axis=0), confusion.sum(axis=1)])
        )

        matched_mask = np.zeros(len(intervals.start), bool)
        for label in np.unique(ground_truth.label):
            indices = np.flatnonzero(intervals.label == label)
            true_onsets = ground_truth.start[ground_truth.label == label]
            matched_mask[indices] = match_onsets(
                true_onsets, intervals.start[indices], self.tolerance_seconds
            )
        counted_mask = matched_mask | _has_labelled_middle(intervals, targets, frame_seconds)
        call_labels = (intervals.label[matched_mask], intervals.label[counted_mask], ground_truth.label)
        self._event_counts.append(
            np.stack([np.bincount(labels + 1, minlength=class_count) for labels in call_labels])
        )

        cumulative_call_frames = np.r_[0, (targets > BACKGROUND).cumsum()]
        frame_ranges = compute_frame_ranges(intervals, frame_seconds=frame_seconds)
        start_frames, stop_frames = np.clip(frame_ranges, 0, len(targets))
        is_in_background = cumulative_call_frames[stop_frames] == cumulative_call_frames[start_frames]
        is_false_positive = counted_mask & ~matched_mask & is_in_background
        self._false_positive_count += int(is_false_positive.sum())
        self._false_alarm_counts += np.bincount(intervals.label[is_false_positive] + 1, minlength=class_count)
        overlapping_calls = intervals[counted_mask & ~matched_mask & ~is_in_background]
        self._false_alarm_counts += _count_isolated_calls(overlapping_calls, ground_truth, class_count)
        self._record_examples(
            recording, Calls(intervals[is_false_positive], predicted.scores[is_false_positive])
        )

        self.frames.add_subject(
            len(self.files), targets=targets[labelled_mask], scores=recording.scores[labelled_mask, 1:]
        )
        self.files.append(recording.file)
        self._unscored_frame_count += recording.unscored_frame_count
        self._frame_seconds = frame_seconds
        self._target_hash.update(targets.tobytes() + ground_truth.start.tobytes())

    def get_class_predictions(self) -> dict[str, ClassPredictions]:
        """Return, by call type, the frames that have a label and a score. It holds them all in memory."""
        return {
            label: ClassPredictions.from_batches(self._iter_batches(class_index))
            for class_index, label in enumerate(self.classes)
        }

    def compute_decision_metrics(self) -> Metrics:
        """Return the metrics that depend on the decoded calls, and those of always predicting background."""
        metrics: Metrics = {}
        for name, statistics in self._compute_decision_statistics().items():
            *class_values, metrics[name] = statistics.compute_values()
            if name == "f1_macro":
                metrics |= add_prefix("f1", dict(zip(self.frame_classes, class_values, strict=True)))
            elif name == "event_f1":
                metrics |= add_prefix(name, dict(zip(self.classes, class_values[1:], strict=True)))
        confusion = self.compute_confusion().to_numpy()
        frame_count = int(confusion.sum())
        matched_count, predicted_count, true_count = self._stack_counts(self._event_counts).sum(axis=(0, 2))
        background_fraction = float((confusion[BACKGROUND] / max(1, frame_count)).sum())
        background_f1 = float(compute_f1(background_fraction, 1, background_fraction))
        hours = self._compute_labelled_hours()
        return metrics | {
            "event_precision": compute_ratio(matched_count, predicted_count),
            "event_recall": compute_ratio(matched_count, true_count),
            "kappa": compute_kappa(confusion),
            "false_alarms_per_hour": compute_ratio(self._false_positive_count, hours),
            "accuracy_chance": background_fraction,
            "f1_weighted_chance": background_fraction * background_f1,
            "f1_macro_chance": compute_ratio(background_f1, confusion.any(axis=1).sum()),
            "points": frame_count,
            "unscored_points": self._unscored_frame_count,
        }

    def compute(self) -> Metrics:
        """Return the decision metrics, and each call type's AP on the frame scores."""
        aps = {}
        chance_aps = {}
        for label, predictions in self._iter_classes():
            aps[label] = predictions.compute_average_precision()
            chance_aps[label] = predictions.positive_fraction
        metrics = self.compute_decision_metrics() | self._compute_call_type_metrics()
        return metrics | add_macro_average("ap", aps) | add_macro_average("ap_chance", chance_aps)

    def compute_confusion(self) -> pd.DataFrame:
        """Return frame counts, with a row for each true label and a column for each predicted one."""
        return pd.DataFrame(self._confusion.copy(), self.frame_classes, self.frame_classes)

    def compute_curves(self) -> pd.DataFrame:
        return build_curve_table(
            (label, predictions.compute_curve()) for label, predictions in self._iter_classes()
        )

    def compute_statistics(self) -> TestSetStatistics:
        """Return the statistics of the F1 metrics, `accuracy` and `ap` for each recording."""
        files = self.files
        background = BatchedPredictions(list)  # it has no AP
        classes = chain([background], (predictions for _, predictions in self._iter_classes()))
        metric_statistics = self._compute_decision_statistics()
        metric_statistics["ap"] = MetricStatistics.from_batches(len(files), len(self.frame_classes), classes)
        test_set = hash_json(
            [self.frame_classes, files, self.tolerance_seconds, self._target_hash.hexdigest()]
        )
        subjects = pd.DataFrame({"file": files, "track": ""}, dtype=object)
        return TestSetStatistics(test_set, self.frame_classes, subjects, metric_statistics)

    def find_error_examples(self) -> pd.DataFrame:
        """Return the most confident errors, one of each kind per recording, and one typical call."""
        rows = [example for examples in self._examples.values() for _, example in examples]
        return pd.DataFrame(rows, columns=ERROR_EXAMPLE_COLUMNS)

    def _iter_batches(self, class_index: int) -> Iterator[ClassPredictions]:
        for subject_indices, targets, scores in self.frames.iter_batches(
            "targets", "scores", class_index=class_index
        ):
            yield ClassPredictions(subject_indices, targets == class_index + 1, scores)

    def _iter_classes(self) -> Iterator[tuple[str, BatchedPredictions]]:
        for class_index, label in enumerate(self.classes):
            yield label, BatchedPredictions(partial(self._iter_batches, class_index))

    def _record_examples(self, recording: ScoredRecording, false_positives: Calls) -> None:
        """Keep those of this recording's examples that are among the best of their kind so far."""

        def add_example(
            kind: str, cost: float, calls: Intervals, index: int | np.integer, score: float
        ) -> None:
            middle_seconds = round((calls.start[index] + calls.end[index]) / 2, 3)
            example = (kind, self.classes[calls.label[index]], recording.file, "", middle_seconds, score)
            examples = sorted([*self._examples[kind], (cost, example)], key=itemgetter(0))
            self._examples[kind] = examples[: EXAMPLE_COUNTS[kind]]

        if len(false_positives.scores):
            score = false_positives.scores.max()
            add_example(
                FALSE_POSITIVE, -score, false_positives.intervals, false_positives.scores.argmax(), score
            )
        if call_count := len(recording.peak_scores):
            add_example(TYPICAL_CALL, -call_count, recording.ground_truth, call_count // 2, np.nan)
            if (score := recording.peak_scores.min()) < CallDecoder.threshold:
                add_example(
                    FALSE_NEGATIVE, score, recording.ground_truth, recording.peak_scores.argmin(), score
                )

    def _compute_call_type_metrics(self) -> Metrics:
        """Return each call type's threshold, false alarms, and precision and recall of frames and calls."""
        confusion = self.compute_confusion().to_numpy()
        matched_counts, predicted_counts, true_counts = self._stack_counts(self._event_counts).sum(axis=0)
        hours = self._compute_labelled_hours()
        fractions = {
            "precision": (confusion.diagonal(), confusion.sum(axis=0)),
            "recall": (confusion.diagonal(), confusion.sum(axis=1)),
            "event_precision": (matched_counts, predicted_counts),
            "event_recall": (matched_counts, true_counts),
            "false_alarms_per_hour": (self._false_alarm_counts, np.full(len(confusion), hours)),
        }
        metrics: Metrics = {}
        for name, (numerators, denominators) in fractions.items():
            ratios = list(map(compute_ratio, numerators, denominators))
            metrics |= add_prefix(name, dict(zip(self.classes, ratios[1:], strict=True)))
        occurring_labels = [label for label in self.classes if metrics[f"recall/{label}"] is not None]
        for name in ("precision", "recall"):
            values = {label: metrics[f"{name}/{label}"] for label in occurring_labels}
            metrics |= add_macro_average(name, values)
        return metrics | add_prefix("threshold", dict.fromkeys(self.classes, self.threshold))

    def _compute_labelled_hours(self) -> float:
        return int(self._confusion.sum()) * self._frame_seconds / SECONDS_PER_HOUR

    def _compute_decision_statistics(self) -> dict[str, MetricStatistics]:
        frame_counts = self._stack_counts(self._frame_counts).swapaxes(0, 1)
        event_counts = self._stack_counts(self._event_counts).swapaxes(0, 1)
        return {
            "f1_weighted": MetricStatistics.from_decisions("f1", "weighted", *frame_counts),
            "f1_macro": MetricStatistics.from_decisions("f1", "macro", *frame_counts),
            "accuracy": MetricStatistics.from_decisions("recall", "weighted", *frame_counts),
            "event_f1": MetricStatistics.from_decisions("f1", "micro", *event_counts),
        }

    def _stack_counts(self, counts: list[np.ndarray]) -> np.ndarray:
        return np.array(counts, int).reshape(-1, 3, len(self.frame_classes))


def match_onsets(
    true_onsets: np.ndarray, predicted_onsets: np.ndarray, tolerance_seconds: float
) -> np.ndarray:
    """Return bool [predicted]: a maximum one-to-one matching, which in one dimension is the greedy one."""
    matched_mask = np.zeros(len(predicted_onsets), bool)
    unmatched_onsets = sorted(true_onsets.tolist(), reverse=True)
    max_difference = tolerance_seconds + 1e-9
    for index in np.argsort(predicted_onsets, kind="stable").tolist():
        while unmatched_onsets and unmatched_onsets[-1] < predicted_onsets[index] - max_difference:
            unmatched_onsets.pop()
        if unmatched_onsets and unmatched_onsets[-1] <= predicted_onsets[index] + max_difference:
            matched_mask[index] = True
            unmatched_onsets.pop()
    return matched_mask


def _has_labelled_middle(calls: Intervals, targets: np.ndarray, frame_seconds: float) -> np.ndarray:
    """Return bool [calls]: whether the call's middle frame is in `targets` and is not UNKNOWN."""
    start_frames, stop_frames = compute_frame_ranges(calls, frame_seconds=frame_seconds)
    middle_frames = (start_frames + stop_frames - 1) // 2
    return np.r_[targets != UNKNOWN, False][middle_frames.clip(0, len(targets))]


def _count_isolated_calls(calls: Intervals, ground_truth: Intervals, class_count: int) -> np.ndarray:
    """Return int [class_count], background first: the `calls` that overlap no annotated one of their type."""
    counts = np.zeros(class_count, int)
    for label in np.unique(calls.label):
        predicted = calls[calls.label == label]
        annotated = ground_truth[ground_truth.label == label]
        started_counts = np.searchsorted(np.sort(annotated.start), predicted.end, side="right")
        ended_counts = np.searchsorted(np.sort(annotated.end), predicted.start)
        counts[label + 1] = (started_counts == ended_counts).sum()
    return counts
