"""Evaluating any prediction of behaviours by whole recordings."""

import numpy as np

from chimpbench.config.schemas import EvaluationConfig
from chimpbench.console import track_progress
from chimpbench.metrics.evaluation_result import EvaluationResult, summarise_evaluators
from chimpbench.metrics.recordings import RecordingEvaluator
from chimpbench.study.predictions import Predictions
from chimpbench.study.recording_labels import RECORDING_LEVEL, get_recording_targets, has_recording_labels
from chimpbench.study.recording_scores import RECORDING_SCORES_FILE, read_recording_scores
from chimpbench.study.tables import Study
from chimpbench.study.tracks import SCENE
from chimpbench.study.validated_study import ValidatedStudy
from chimpbench.tasks.evaluator_factory import get_evaluator_factory
from chimpbench.tasks.event_evaluation import (
    load_point_scores,
    prepare_test,
    select_event_level,
    select_thresholds,
    uses_stored_scores,
)
from chimpbench.tasks.prediction_metadata import list_scored_files


def is_recording_evaluation(config: EvaluationConfig, study: Study, predictions: Predictions) -> bool:
    """Return whether the level is `recording`: as set, as the model's, or since the labels have no times."""
    level = select_event_level(config, study, predictions)
    lacks_times = has_recording_labels(study) or config.data.label_column is not None
    return level == RECORDING_LEVEL or (config.level == "auto" and lacks_times and level in ("auto", "scene"))


def evaluate_recordings(
    config: EvaluationConfig, study: ValidatedStudy, predictions: Predictions, files: list[str]
) -> EvaluationResult:
    """Evaluate each recording's pooled scores or, if the prediction has none, its highest ones."""
    labels, files = prepare_test(config, study, predictions, files)
    scored_files = list_scored_files(predictions, files)
    evaluator = get_evaluator_factory(config, RecordingEvaluator)(labels.classes)
    evaluator.thresholds = select_thresholds(config, predictions, labels.classes, RECORDING_LEVEL)
    pooled_scores = None
    if uses_stored_scores(config, predictions) and predictions.metadata["level"] == RECORDING_LEVEL:
        table = read_recording_scores(predictions.study.root / RECORDING_SCORES_FILE, labels.classes)
        pooled_scores = dict(zip(table.index, table.to_numpy(), strict=True))

    def find_peaks(file: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the highest score [classes] of any subject, and its time."""
        scores = load_point_scores(
            config, predictions, file, predictions.tracks.get(file, {}), labels.classes
        )
        points = scores.list_points()
        values = scores.get_values(SCENE, points)
        if np.isnan(values).all():
            return np.full(len(labels.classes), np.nan), np.zeros(len(labels.classes))
        return np.nanmax(values, axis=0), points[np.nanargmax(values, axis=0)] * scores.stride

    for file in track_progress(scored_files, "Evaluating"):
        duration = predictions.get_duration(file)
        scores = (
            find_peaks(file)[0] if pooled_scores is None else pooled_scores[predictions.rows[file]["file"]]
        )
        evaluator.update(file, get_recording_targets(labels, file, duration), scores, duration)

    result = summarise_evaluators({RECORDING_LEVEL: evaluator})
    examples = result.error_examples
    examples["time"] = [
        find_peaks(file)[1][labels.classes.index(label)]
        for file, label in zip(examples["file"], examples["label"], strict=True)
    ]
    result.add_recording_counts(len(scored_files), len(files) - len(scored_files))
    return result
