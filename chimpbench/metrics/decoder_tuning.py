"""Choosing the parameters of a call decoder on validation recordings."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from chimpbench.metrics.base import (
    Metrics,
)
from chimpbench.metrics.calls import CallEvaluator, ScoredRecording
from chimpbench.metrics.point_store import PointStore
from chimpbench.metrics.precision_recall import DEFAULT_THRESHOLD
from chimpbench.metrics.thresholds import ThresholdEstimate, regularize_thresholds
from chimpbench.postprocessing.calls import CallDecoder
from chimpbench.study.array_spool import ArraySpool
from chimpbench.study.frame_labels import (
    ANY_CALL,
    BACKGROUND,
    FRAME_SECONDS,
)
from chimpbench.study.labels import UNKNOWN

# The values that `tune_decoder` tries. Of equally good ones it takes the first, which changes the least.
# Durations are for frames of FRAME_SECONDS, and are scaled with the frame length.
DECODER_SEARCH_SPACE = {
    "min_length": (0.0, 0.04, 0.06, 0.1, 0.2, 0.4),
    "merge_gap": (0.0, 0.02, 0.04, 0.1, 0.2, 0.5),
    "smoothing": (0.0, 0.06, 0.1, 0.22, 0.5),
    "threshold": (0.5, 0.35, 0.65, 0.8, 0.9, 0.97),
}
TUNING_PASS_COUNT = 2


def evaluate_decoder(
    decoder: CallDecoder,
    recordings: list[ScoredRecording],
    classes: list[str],
    tolerance_seconds: float,
    evaluator_factory: Callable[..., CallEvaluator] = CallEvaluator,
) -> CallEvaluator:
    """Return an evaluator that holds `recordings` and the calls that `decoder` finds in them."""
    evaluator = evaluator_factory(classes, tolerance_seconds)
    evaluator.threshold = decoder.threshold
    evaluator.frames = PointStore(ArraySpool(math.inf))  # `recordings` fit in memory
    for recording in recordings:
        evaluator.update(recording, decoder.decode_calls(recording.scores, recording.frame_seconds))
    return evaluator


def tune_decoder(
    fixed_parameters: Mapping[str, float],
    recordings: list[ScoredRecording],
    classes: list[str],
    tolerance_seconds: float,
    loss_threshold: float = DEFAULT_THRESHOLD,
) -> CallDecoder:
    """Return the best decoder with `fixed_parameters`, by coordinate ascent. Use validation data only.

    The threshold maximizes macro F1 alone, since a high one would improve onsets by shortening every call.
    It is then regularized towards `loss_threshold`. The other parameters maximize the sum of macro F1 and
    event F1.
    """

    @cache
    def compute_metrics(decoder: CallDecoder) -> Metrics:
        return evaluate_decoder(decoder, recordings, classes, tolerance_seconds).compute_decision_metrics()

    def compute_objective(decoder: CallDecoder, parameter: str) -> float:
        names = ["f1_macro"] if parameter == "threshold" else ["f1_macro", "event_f1"]
        return sum(compute_metrics(decoder)[name] or 0.0 for name in names)

    time_scale = recordings[0].frame_seconds / FRAME_SECONDS if recordings else 1.0
    best_decoder = CallDecoder(**fixed_parameters)
    free_parameters = [parameter for parameter in DECODER_SEARCH_SPACE if parameter not in fixed_parameters]
    for _ in range(TUNING_PASS_COUNT):
        for parameter in free_parameters:
            scale = 1.0 if parameter == "threshold" else time_scale
            values = [round(value * scale, 9) for value in DECODER_SEARCH_SPACE[parameter]]
            candidates = [replace(best_decoder, **{parameter: value}) for value in values]
            objectives = [compute_objective(candidate, parameter) for candidate in candidates]
            best_decoder = candidates[np.argmax(objectives)]
            if parameter == "threshold":
                threshold = _regularize_threshold(best_decoder.threshold, recordings, loss_threshold)
                best_decoder = replace(best_decoder, threshold=threshold)
    return best_decoder


def _regularize_threshold(
    threshold: float, recordings: list[ScoredRecording], loss_threshold: float
) -> float:
    """Return the decoder's one threshold, for which the calls of all types are evidence."""
    ratios = [np.empty(0)]
    for recording in recordings:
        scores = recording.scores[recording.targets != UNKNOWN]
        best_scores = scores[:, 1:].max(axis=1)
        ratios.append(best_scores / (best_scores + scores[:, BACKGROUND]))
    call_count = sum(len(recording.ground_truth.start) for recording in recordings)
    estimate = ThresholdEstimate(threshold, np.concatenate(ratios), call_count)
    return regularize_thresholds({ANY_CALL: estimate}, loss_threshold)[ANY_CALL]
