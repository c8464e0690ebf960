"""Evaluating the events or scores of a prediction study, in the same way for `train` and `evaluate`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from chimpbench.config.schemas import EvaluationConfig
from chimpbench.console import log_info, log_warning, track_progress
from chimpbench.errors import InputError, format_values
from chimpbench.metrics.behaviour import BehaviourEvaluator
from chimpbench.metrics.boxes import BOX_LEVEL
from chimpbench.metrics.calls import FRAME_LEVEL, CallEvaluator, ScoredRecording
from chimpbench.metrics.evaluation_result import EvaluationResult, summarise_evaluators
from chimpbench.metrics.gating import compute_gate_curve
from chimpbench.metrics.track_matching import TrackMatcher, has_same_tracks
from chimpbench.postprocessing.calls import CallDecoder
from chimpbench.study.frame_labels import FRAME_SECONDS, Calls, FrameLabels
from chimpbench.study.labels import Labels, get_reviewed_intervals
from chimpbench.study.predictions import Predictions
from chimpbench.study.score_files import load_array
from chimpbench.study.scores import Scores
from chimpbench.study.tables import Study
from chimpbench.study.tracks import Tracks, TracksByLevel, has_tracked_events
from chimpbench.study.validated_study import ValidatedStudy
from chimpbench.tasks.box_evaluation import has_comparable_boxes
from chimpbench.tasks.evaluator_factory import get_evaluator_factory
from chimpbench.tasks.prediction_metadata import (
    is_box_prediction,
    list_input_modalities,
    list_scored_files,
    log_unknown_classes,
)


def select_event_level(config: EvaluationConfig, study: Study, predictions: Predictions) -> str | None:
    """Return the level at which to evaluate events, which may be `auto`; None to evaluate only boxes."""
    if config.level == BOX_LEVEL or is_box_prediction(predictions.metadata):
        return None
    lacks_events = study.events.empty or predictions.study.events.empty
    if lacks_events and has_comparable_boxes(config, study, predictions):
        return None
    return predictions.metadata.get("level", "auto") if config.level == "auto" else config.level


def list_test_labels(
    config: EvaluationConfig, metadata: Mapping[str, Any], study: Study, predicted_labels: list[str]
) -> list[str]:
    """Return the event labels to evaluate. `metadata` is the predictor's, and empty for another program."""
    annotated_labels = study.classes
    requested_labels = config.data.classes
    if not annotated_labels:
        raise InputError(f"{study.root} has no events to evaluate against.")
    if unknown_labels := set(requested_labels) - set(annotated_labels):
        raise InputError(
            f"data.classes: no event is labelled {format_values(unknown_labels)}. "
            f"The labels are {format_values(annotated_labels)}."
        )
    if _is_binary(config, metadata):
        call_labels = metadata.get("calls", [])
        has_all_call_labels = call_labels and set(call_labels) <= set(annotated_labels)
        return requested_labels or (call_labels if has_all_call_labels else annotated_labels)
    if requested_labels and metadata:
        raise InputError("data.classes: this model's classes are fixed. Remove it, or add binary=true.")
    output_labels = metadata.get("classes") or predicted_labels
    if output_labels and set(output_labels).isdisjoint(annotated_labels):
        message = (
            f"The predictions are of {format_values(output_labels)}, but the study has "
            f"{format_values(annotated_labels)}."
        )
        if metadata.get("level") == FRAME_LEVEL:
            message += " To evaluate calls whatever their label, add binary=true."
        raise InputError(message)
    return metadata.get("classes") or requested_labels or annotated_labels


def evaluate_behaviour(
    config: EvaluationConfig, study: ValidatedStudy, predictions: Predictions, files: list[str]
) -> EvaluationResult:
    """Evaluate the predictions for `files` at evenly spaced points of each scene or track."""
    labels, files = prepare_test(config, study, predictions, files)
    scored_files = list_scored_files(predictions, files)
    levels = _select_levels(config, study, predictions.metadata)
    matcher = None
    if _needs_track_matching(study, predictions, scored_files):
        matcher = TrackMatcher(study.tracks, predictions.tracks, min(0.0, predictions.lowest_score) - 1)
        levels = {level: None if tracks is None else matcher.tracks for level, tracks in levels.items()}

    create_evaluator = get_evaluator_factory(config, BehaviourEvaluator)
    evaluators = {level: create_evaluator(labels, tracks, config.collar) for level, tracks in levels.items()}
    for level, evaluator in evaluators.items():
        evaluator.thresholds = select_thresholds(config, predictions, labels.classes, level)
        if uses_stored_scores(config, predictions):
            evaluator.false_alarm_counter.merge_gap_seconds = predictions.metadata.get("merge_gap", 0.0)
            evaluator.false_alarm_counter.min_length_seconds = predictions.metadata.get("min_length", 0.0)
    for file in track_progress(scored_files, "Evaluating"):
        tracks = (predictions.tracks if matcher else study.tracks).get(file, {})
        scores = load_point_scores(config, predictions, file, tracks, labels.classes)
        if matcher:
            scores = matcher.align_scores(file, scores, predictions.get_duration(file))
        for evaluator in evaluators.values():
            evaluator.update(file, scores)
        if matcher:
            del matcher.tracks[file]  # it has an array for each unmatched point

    # A model that scores scenes cannot tell animals apart, so its track-level errors are uninformative.
    result = summarise_evaluators(evaluators, error_example_level="scene" if "scene" in levels else None)
    if matcher and matcher.true_point_count:
        result.metrics["test/track_coverage"] = matcher.matched_point_count / matcher.true_point_count
    result.gating = _evaluate_gate(config, predictions, labels, scored_files)
    result.add_recording_counts(len(scored_files), len(files) - len(scored_files))
    _warn_of_unknown_lengths(predictions)
    return result


def evaluate_calls(
    config: EvaluationConfig, study: ValidatedStudy, predictions: Predictions, files: list[str]
) -> EvaluationResult:
    """Evaluate the predictions for `files` frame by frame, and as calls matched by onset."""
    if config.level == "auto":
        config = config.model_copy(update={"level": FRAME_LEVEL})
    metadata = predictions.metadata
    labels, files = prepare_test(config, study, predictions, files)
    scored_files = list_scored_files(predictions, files)
    frame_seconds = metadata["stride"] if metadata.get("level") == FRAME_LEVEL else FRAME_SECONDS
    is_touched = metadata.get("labels") == "touched"
    frame_labels = FrameLabels(labels, _is_binary(config, metadata), is_touched, frame_seconds)
    if frame_labels.binary and labels.classes != metadata.get("calls"):
        log_info(f"Counting {format_values(labels.classes)} as calls. To choose others, set data.classes=.")

    evaluator = get_evaluator_factory(config, CallEvaluator)(frame_labels.classes, config.onset_tolerance)
    evaluator.threshold = _select_call_threshold(config, predictions)
    for file in track_progress(scored_files, "Evaluating"):
        scores, calls = _load_calls(config, predictions, file, frame_labels)
        evaluator.update(ScoredRecording.from_scores(frame_labels, file, scores), calls)

    result = summarise_evaluators({FRAME_LEVEL: evaluator})
    result.add_recording_counts(len(scored_files), len(files) - len(scored_files))
    _warn_of_unknown_lengths(predictions)
    return result


def prepare_test(
    config: EvaluationConfig, study: ValidatedStudy, predictions: Predictions, files: list[str]
) -> tuple[Labels, list[str]]:
    """Check that `config` suits `predictions`. Return the test's annotations, and the `files` with any."""
    metadata = predictions.metadata
    if config.score_source == "scores" and not metadata:
        raise InputError("use=scores needs a prediction that chimpbench made. Set use=events.")
    classes = list_test_labels(config, metadata, study.study, predictions.study.classes)
    if not _is_binary(config, metadata):
        if ignored_labels := set(predictions.study.classes) - set(classes):
            log_warning(
                f"The study has no class {format_values(sorted(ignored_labels))}, so those predictions are "
                "not evaluated."
            )
        if metadata:
            log_unknown_classes(study.study.classes, classes)
        else:
            classes = _select_reviewed_classes(study.study, classes)
    labels = Labels(study.study, classes, config.data.test_sources)
    files = study.select_test_files(labels, files, config.data.test_sources)
    has_frame_scores = metadata.get("level") == FRAME_LEVEL
    if uses_stored_scores(config, predictions) and has_frame_scores != (config.level == FRAME_LEVEL):
        raise InputError(f"This model's scores cannot be evaluated at level={config.level}. Add use=events.")
    return labels, files


def uses_stored_scores(config: EvaluationConfig, predictions: Predictions) -> bool:
    """Return whether the scores that chimpbench stored are evaluated, and not the events."""
    return bool(predictions.metadata) and config.score_source != "events"


def _is_binary(config: EvaluationConfig, metadata: Mapping[str, Any]) -> bool:
    if config.binary and FRAME_LEVEL not in (config.level, metadata.get("level")):
        raise InputError("binary=true is for calls. For another program's predictions, add level=frame.")
    return bool(config.binary or metadata.get("binary"))


def _select_reviewed_classes(study: Study, classes: list[str]) -> list[str]:
    """Return `classes`, without those for which another observer's study leaves no reviewed time."""
    reviewed_labels = set(get_reviewed_intervals(study)["label"])
    reviewed_classes = [label for label in classes if reviewed_labels & {label, ""}]
    if not reviewed_classes or reviewed_classes == classes:
        return classes
    unreviewed_classes = [label for label in classes if label not in reviewed_classes]
    log_info(
        f"No time was reviewed for {format_values(unreviewed_classes)} in both studies, so they are not "
        "evaluated."
    )
    return reviewed_classes


def _select_levels(
    config: EvaluationConfig, study: ValidatedStudy, metadata: Mapping[str, Any]
) -> TracksByLevel:
    """Return the levels to evaluate, the main one first. A model that takes video has only one."""
    takes_video = "visual" in list_input_modalities(metadata)
    level = config.level
    if takes_video and level == "auto" and "detector" not in metadata:
        level = metadata["level"]
    return study.get_levels(level, not takes_video)


def _needs_track_matching(study: ValidatedStudy, predictions: Predictions, files: list[str]) -> bool:
    """Return whether the predictions were scored on anything but the whole of the annotated tracks."""
    if predictions.metadata.keys() & {"detector", "gate"}:
        return True
    if not study.has_tracked_events:
        return False
    if predictions.metadata.get("level") != "track" and not has_tracked_events(predictions.study):
        return False
    return not all(
        has_same_tracks(predictions.tracks.get(file, {}), study.tracks.get(file, {})) for file in files
    )


def select_thresholds(
    config: EvaluationConfig, predictions: Predictions, classes: list[str], level: str
) -> Mapping[str, float]:
    """Return the threshold of each of `classes` at `level`."""
    if config.threshold is not None:
        return dict.fromkeys(classes, config.threshold)
    if not uses_stored_scores(config, predictions):
        return dict.fromkeys(classes, predictions.lowest_score)  # each event is a positive decision
    thresholds_by_level = predictions.metadata["validation_thresholds"]
    return thresholds_by_level.get(level) or next(iter(thresholds_by_level.values()), {})


def _select_call_threshold(config: EvaluationConfig, predictions: Predictions) -> float:
    """Return the threshold of the calls that `_load_calls` returns."""
    if config.threshold is not None:
        return config.threshold
    if not uses_stored_scores(config, predictions):
        return predictions.lowest_score
    return predictions.metadata["rule"]["threshold"]


def load_point_scores(
    config: EvaluationConfig, predictions: Predictions, file: str, tracks: Tracks, classes: list[str]
) -> Scores:
    """Return the stored scores of `file`, or else those that its events imply."""
    if uses_stored_scores(config, predictions):
        return predictions.load_scores(file)
    metadata = predictions.metadata
    stride_seconds = metadata["stride"] if metadata and metadata["level"] != FRAME_LEVEL else config.stride
    return predictions.get_event_scores(file, tracks, classes, stride_seconds)


def _load_calls(
    config: EvaluationConfig, predictions: Predictions, file: str, labels: FrameLabels
) -> tuple[np.ndarray, Calls]:
    """Return the frame scores [frames, 1 + classes] of `file`, and its predicted calls."""
    if not uses_stored_scores(config, predictions):
        classes = None if labels.binary else labels.classes
        return predictions.get_event_calls(file, classes, config.threshold, labels.frame_seconds)
    metadata = predictions.metadata
    # Copied, since each memory-mapped file would stay open.
    scores = np.array(load_array(predictions.get_scores_path(file), 1 + len(metadata["classes"])))
    if scores.shape[1] > 1 + len(labels.classes):
        scores = np.column_stack([scores[:, 0], scores[:, 1:].sum(axis=1)])
    decoder = replace(CallDecoder(**metadata["rule"]), threshold=_select_call_threshold(config, predictions))
    return scores, decoder.decode_calls(scores, labels.frame_seconds)


def _evaluate_gate(
    config: EvaluationConfig, predictions: Predictions, labels: Labels, files: list[str]
) -> pd.DataFrame | None:
    """Return the result of `compute_gate_curve`, if the prediction had a gate or `gate_margin` is set."""
    metadata = predictions.metadata
    margin_seconds = config.gate_margin
    if margin_seconds is None:
        margin_seconds = metadata.get("gate", {}).get("margin")
    if margin_seconds is None:
        return None
    can_be_gate = list_input_modalities(metadata) == ["audio"] and metadata["level"] != FRAME_LEVEL
    if "gate" not in metadata and not can_be_gate:
        raise InputError("gate_margin= is for an audio behaviour model, or for a prediction that had a gate.")
    recordings = (
        (file, predictions.load_gate_scores(file), predictions.get_duration(file)) for file in files
    )
    return compute_gate_curve(labels, recordings, margin_seconds)


def _warn_of_unknown_lengths(predictions: Predictions) -> None:
    if predictions.estimated_duration_files:
        log_warning(
            f"The length of {format_values(predictions.estimated_duration_files)} is unknown, so "
            "each is evaluated "
            "only up to its last event. Add a duration column to either recordings.csv."
        )
