"""Evaluating the boxes and tracks of a prediction study."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from chimpbench.config.schemas import EvaluationConfig
from chimpbench.console import log_warning, track_progress
from chimpbench.errors import InputError, format_values
from chimpbench.metrics.base import add_prefix
from chimpbench.metrics.boxes import BOX_LEVEL, BoxEvaluator
from chimpbench.metrics.evaluation_result import EvaluationResult, summarise_evaluators
from chimpbench.metrics.tracks import TrackingMetrics
from chimpbench.study.animal_labels import merge_species
from chimpbench.study.body_parts import map_parts_to_species
from chimpbench.study.detection_annotations import DetectionAnnotations, FrameBoxPair, load_detections
from chimpbench.study.predictions import Predictions
from chimpbench.study.tables import Study
from chimpbench.tasks.evaluator_factory import get_evaluator_factory
from chimpbench.tasks.prediction_metadata import is_box_prediction, list_scored_files, log_unknown_classes


def has_comparable_boxes(config: EvaluationConfig, study: Study, predictions: Predictions) -> bool:
    """Return whether the boxes of `predictions` are to be evaluated against those of `study`."""
    if config.level == BOX_LEVEL or is_box_prediction(predictions.metadata):
        return True
    # The boxes in a behaviour model's prediction are only the tracks that were its input.
    if config.level != "auto" or predictions.metadata or study.boxes.empty:
        return False
    return study.events.empty or not predictions.study.summarize_boxes().empty


def evaluate_boxes(config: EvaluationConfig, predictions: Predictions, files: list[str]) -> EvaluationResult:
    """Evaluate the boxes for `files`, and their tracks if both studies have any."""
    study = merge_species(predictions.ground_truth, predictions.metadata.get("classes", ()), config.parts)
    box_summary = predictions.study.summarize_boxes()
    metadata = predictions.metadata if is_box_prediction(predictions.metadata) else {}
    annotated_labels = sorted(set(study.boxes["label"]))
    predicted_labels = set(metadata.get("classes", box_summary["label"]))
    classes = _select_classes(config, metadata, study, predicted_labels)
    annotations = DetectionAnnotations(study, classes, config.data.test_sources)
    files = sorted(set(files) & set(annotations.files))
    if not files:
        raise InputError("No test recording was reviewed for boxes. See reviewed.csv, and data.test_sources.")
    scored_files = list_scored_files(predictions, files)

    requested_parts = metadata.get("parts") if config.parts is None else config.parts
    body_parts = map_parts_to_species({*annotated_labels, *predicted_labels}, requested_parts)
    is_animal_mask = np.array([label not in body_parts for label in classes])
    tracked_files = _find_tracked_files(study, box_summary) & set(scored_files)
    low_score_boxes = _group_low_score_boxes(predictions.study)
    evaluator = get_evaluator_factory(config, BoxEvaluator)(classes)
    evaluator.thresholds = _select_thresholds(config, metadata, predictions.study, classes)
    tracking_metrics = TrackingMetrics()
    recordings = zip(scored_files, predictions.iter_boxes(scored_files), strict=True)
    for file, file_boxes in track_progress(recordings, "Evaluating", len(scored_files)):
        predicted_file = predictions.rows[file]["file"]
        frames = list(annotations.iter_frames(file, file_boxes))
        # AP ranks the boxes below the detector's threshold too, so that it does not depend on it.
        if metadata and config.score_source != "events":
            all_boxes = load_detections(predictions.get_scores_path(file), metadata["classes"])
            evaluator.update(file, list(annotations.iter_frames(file, all_boxes)))
        elif predicted_file in low_score_boxes:
            all_boxes = pd.concat([file_boxes, low_score_boxes[predicted_file]])
            evaluator.update(file, list(annotations.iter_frames(file, all_boxes)))
        else:
            evaluator.update(file, frames)
        if file in tracked_files:
            tracking_metrics.update([_select_tracked_boxes(frame, is_animal_mask) for frame in frames])

    result = summarise_evaluators({BOX_LEVEL: evaluator})
    if tracked_files:
        result.metrics |= add_prefix("test", tracking_metrics.compute())
    result.add_recording_counts(len(scored_files), len(files) - len(scored_files))
    return result


def _select_classes(
    config: EvaluationConfig, metadata: Mapping[str, Any], study: Study, predicted_labels: set[str]
) -> list[str]:
    """Return the box labels to evaluate. `metadata` is empty unless chimpbench made the boxes."""
    annotated_labels = sorted(set(study.boxes["label"]))
    if metadata:
        log_unknown_classes(annotated_labels, metadata["classes"])
    # Otherwise `data.classes` selects the labels of events.
    requested_labels = config.data.classes if config.level == BOX_LEVEL or metadata else []
    has_no_common_label = bool(predicted_labels) and predicted_labels.isdisjoint(annotated_labels)
    if not annotated_labels or has_no_common_label or set(requested_labels) - set(annotated_labels):
        raise InputError(
            f"The boxes to evaluate are of {format_values(requested_labels or sorted(predicted_labels))}, "
            f"but {study.root} has {format_values(annotated_labels) or 'none'}. `import` can rename labels."
        )
    if ignored_labels := predicted_labels - set(annotated_labels):
        log_warning(
            f"The study has no box labelled {format_values(sorted(ignored_labels))}, so those are not "
            "evaluated."
        )
    if requested_labels:
        return requested_labels
    return [label for label in annotated_labels if not metadata or label in predicted_labels]


def _select_thresholds(
    config: EvaluationConfig, metadata: Mapping[str, Any], predicted_study: Study, classes: list[str]
) -> Mapping[str, float]:
    """Return the threshold of each of `classes`. `metadata` is empty unless chimpbench made the boxes."""
    if config.threshold is not None:
        return dict.fromkeys(classes, config.threshold)
    if metadata and config.score_source != "events":
        return metadata["thresholds"]
    batches = predicted_study.iter_batches("boxes", ["score"])
    lowest_score = min(
        (float(batch["score"].fillna(1.0).min()) for batch in batches if len(batch)), default=1.0
    )
    return dict.fromkeys(classes, lowest_score)  # each box is a positive decision


def _find_tracked_files(study: Study, box_summary: pd.DataFrame) -> set[str]:
    """Return the videos that have annotated tracks; none if no predicted box has a track."""
    if box_summary["track"].eq("").all():
        return set()
    return set(study.boxes.loc[study.boxes["track"].ne("") & study.boxes["time"].notna(), "file"])


def _group_low_score_boxes(study: Study) -> dict[Hashable, pd.DataFrame]:
    """Return, by file, the detections that `import` stored as ignore regions because of their low score."""
    if study.ignore_regions is None:
        return {}
    boxes = study.ignore_regions.dropna(subset="score").assign(track="", polygon="")
    return dict(iter(boxes.groupby("file")))


def _select_tracked_boxes(frame: FrameBoxPair, is_animal_mask: np.ndarray) -> FrameBoxPair:
    """Return `frame` with only the tracked boxes of the classes in `is_animal_mask`, bool [classes]."""
    ground_truth, predicted = (
        boxes[is_animal_mask[boxes.label] & (boxes.track != "")] for boxes in (frame.true, frame.predicted)
    )
    return FrameBoxPair(ground_truth, predicted, frame.ignore_regions)
