"""Evaluating a checkpoint or a prediction study on a study's annotations, through the `Task` interface."""

from __future__ import annotations

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from chimpbench.checkpoints.paths import find_checkpoint
from chimpbench.config.composition import list_shipped_options
from chimpbench.config.constraints import AbsolutePath
from chimpbench.config.schemas import (
    CheckpointNames,
    EvaluationConfig,
    InferenceConfig,
    OptionalComponent,
    OutputConfig,
    SplitConfig,
)
from chimpbench.config.shipped_components import load_shipped_component
from chimpbench.console import log_info
from chimpbench.errors import MEDIA_ROOT_HINT, InputError, format_values
from chimpbench.files import hash_json
from chimpbench.media.cache import Cache
from chimpbench.metrics.evaluation_result import EvaluationResult
from chimpbench.runs.identity import describe_run
from chimpbench.runs.run_directory import RunDirectory
from chimpbench.study.common_coverage import restrict_to_common_coverage
from chimpbench.study.label_column import is_track_column
from chimpbench.study.leakage import StudyContents, TrainingRecordings, exclude_training_files
from chimpbench.study.media_locations import check_media_exists
from chimpbench.study.predictions import Predictions
from chimpbench.study.splits import find_default_column, get_group_values, select_groups
from chimpbench.study.tables import Study
from chimpbench.study.validated_study import ValidatedStudy
from chimpbench.study.validation import ValidationReport, validate_study
from chimpbench.study.value_parsing import BOOLEAN_VALUES
from chimpbench.tasks.base import Task, load_task

IDENTITY_EXCLUDED_KEYS = ("data.root", "checkpoint", "predictions", "batch_size", "chunk", "device")


class EvaluateConfig(EvaluationConfig, InferenceConfig, OutputConfig):
    """The config of `evaluate`."""

    checkpoint: CheckpointNames | None = None
    predictions: AbsolutePath | None = None
    task: OptionalComponent = None
    split: SplitConfig
    include_seen: bool = False


def validate_sources(config: EvaluateConfig) -> None:
    """Raise InputError unless `config` has exactly one source of predictions, and only keys that suit it."""
    if (config.checkpoint is None) == (config.predictions is None):
        raise InputError("evaluate needs either checkpoint=FILE or predictions=DIR.")
    if config.split.test == []:
        raise InputError("split.test=[] leaves nothing to evaluate. Remove it, or name the test groups.")
    if config.checkpoint is None and any(value is not None for value in config.postprocessing.values()):
        raise InputError("post.* applies to a detector's candidate boxes, so it needs checkpoint=.")
    if config.checkpoint is not None and config.task is not None:
        raise InputError("task= is for predictions=, since a checkpoint records its task. Remove it.")


def require_event_task(task: Task, study: ValidatedStudy) -> None:
    """Raise InputError if `study` has a `label_column` and `task` does not learn from its events."""
    if study.label_column is None:
        return
    if not study.study.boxes.empty and task.get_annotations(study.study) is study.study.boxes:
        raise InputError("data.label_column labels whole recordings, so a detector cannot use it. Remove it.")


def run_evaluation(config: EvaluateConfig) -> tuple[Path, EvaluationResult]:
    """Evaluate, and write the result. Return its directory, and the result."""
    reports = [
        validate_study(root, open_media=False, media_root=config.media_root) for root in config.data.roots
    ]
    if config.predictions is None:
        return _evaluate_checkpoint(config, reports, list(map(find_checkpoint, config.checkpoint or ())))
    return _evaluate_prediction_study(config, reports, config.predictions)


def _open_study(
    config: EvaluateConfig, reports: Sequence[ValidationReport], metadata: Mapping[str, Any]
) -> ValidatedStudy:
    """Return the ground truth. `metadata` is the predictor's, with the `label_column` of its training."""
    column = config.data.label_column or metadata.get("label_column")
    if column and config.data.label_column is None:
        studies = [report.study for report in reports]
        studies = [
            study for study in studies if not (study.has_metadata(column) or is_track_column(study, column))
        ]
        if any(not study.events.empty for study in studies):
            log_info(f"recordings.csv lacks the model's label column {column!r}, so events.csv is used.")
            column = None
    return ValidatedStudy(reports, label_column=column)


def _evaluate_checkpoint(
    config: EvaluateConfig, reports: Sequence[ValidationReport], checkpoint_paths: Sequence[Path]
) -> tuple[Path, EvaluationResult]:
    from chimpbench.inference.ensemble_checkpoint import load_checkpoints
    from chimpbench.inference.input_discovery import compute_model_digest
    from chimpbench.inference.prediction_runner import PredictionRunner
    from chimpbench.tasks.pipeline import build_predictor

    checkpoint = load_checkpoints(checkpoint_paths, config.trusted_modules)
    task = load_task(checkpoint, config.trusted_modules)
    validate_checkpoint_level(config.level, task)
    if config.level == "auto" and "visual" in checkpoint.network.modalities:
        # The resolved level is part of the run's identity.
        config = config.composed.replace_values({"level": checkpoint.network.level}).parse(EvaluateConfig)
    if config.evaluator is not None:
        config.evaluator.import_target()  # fails now, not after every recording has been scored
    predictor = build_predictor(checkpoint, config)
    study = _open_study(config, reports, predictor.metadata)
    require_event_task(task, study)
    labels = task.list_test_labels(config, predictor.metadata, study.study)

    files = _select_test_groups(config.split, study.study, task.get_labels(study, labels).files)
    check_media_exists([study.study.path(file) for file in files])
    existing_files = [file for file in files if study.study.path(file).is_file()]
    contents = StudyContents(study.study, existing_files, Cache.from_config(config.cache.directory))
    training_files = contents.find_training_files(
        existing_files, TrainingRecordings(checkpoint.training_digests)
    )
    files = _exclude_training_files(config, files, training_files)
    _, files = task.get_test_labels(study, labels, files, config.data.test_sources)
    tracks = task.select_tracks(checkpoint, study, config.level)

    fingerprints = {
        "the checkpoint": compute_model_digest(checkpoint_paths),
        "the media": hash_json(contents.digests),
    }
    run_directory = _find_run_directory(config, study.study, fingerprints, {"checkpoint": checkpoint_paths})
    prediction_directory = run_directory.path / "predictions"
    with run_directory.lock_directory():
        with run_directory.write_results(prediction_directory) as staging_directory:
            runner = PredictionRunner(checkpoint, predictor, tracks, prediction_directory)
            runner.run(study.study.select_files(files), staging_directory)
        predictions = Predictions(Study.load(prediction_directory), study.study)
        tasks = [task]
        # Decoded events can be evaluated at another task's level, such as calls by scene.
        if config.score_source == "events" and config.level not in ("auto", *task.levels):
            tasks = _select_tasks(config, study.study, predictions)
        result = _evaluate_tasks(tasks, config, study, predictions, files)
        _save_result(result, run_directory, config, study.study)
    return run_directory.path, result


def _evaluate_prediction_study(
    config: EvaluateConfig, reports: Sequence[ValidationReport], root: Path
) -> tuple[Path, EvaluationResult]:
    predicted_study = _load_prediction_study(root, config.media_root)
    study = _open_study(config, reports, predicted_study.info.get("prediction", {}))
    predictions = _match_predictions(root, predicted_study, study, Cache.from_config(config.cache.directory))
    files = _select_test_groups(config.split, study.study, study.study.files)
    if missing_files := [file for file in files if file not in predictions.rows]:
        if config.split.test:
            raise InputError(f"{root} does not list the test recordings {format_values(missing_files)}.")
        covered_count = len(files) - len(missing_files)
        log_info(f"The predictions cover {covered_count:,} of the study's {len(files):,} recordings.")
    files = [file for file in files if file in predictions.rows]
    training_files = [
        file for file in files if BOOLEAN_VALUES.get(predictions.rows[file].get("trained_on", "").lower())
    ]
    files = _exclude_training_files(config, files, training_files)
    fingerprints = {"the predictions": predictions.study.compute_fingerprint()}
    run_directory = _find_run_directory(config, study.study, fingerprints)
    run_directory.check_contents()

    common_study = copy.copy(study)
    common_study.study = restrict_to_common_coverage(predictions, files, config.score_source, config.binary)
    predictions.ground_truth = common_study.study
    tasks = _select_tasks(config, common_study.study, predictions)
    result = _evaluate_tasks(tasks, config, common_study, predictions, files)
    with run_directory.lock_directory():
        _save_result(result, run_directory, config, study.study)
    return run_directory.path, result


def _load_prediction_study(root: Path, media_root: Path | None) -> Study:
    """Load the prediction study in `root`, or in the run directory `root`."""
    directory = root / "predictions" if (root / "predictions").is_dir() else root
    report = validate_study(directory, open_media=False, media_root=media_root)
    report.issues = [issue for issue in report.failed if issue.kind != "dangling track"]
    report.raise_for_errors()
    return report.study


def _match_predictions(
    root: Path, predicted_study: Study, study: ValidatedStudy, cache: Cache
) -> Predictions:
    """Match the recordings of the two studies, and extend the events of a `label_column` to their ends."""
    predictions = Predictions(predicted_study, study.study, cache)
    if not predictions.rows:
        raise InputError(
            f"{root} and {study.study.name} share no recordings. One lists "
            f"{format_values(predicted_study.files[:2])} and the other "
            f"{format_values(study.study.files[:2])}. {MEDIA_ROOT_HINT}"
        )
    if study.label_column is not None and not is_track_column(study.study, study.label_column):
        # Without the media, only the predictions or a `duration` column have the durations.
        durations = {file: predictions.get_duration(file) for file in predictions.rows}
        events = study.study.events
        study.study = replace(
            study.study, events=events.assign(end=events["file"].map(durations).fillna(0.0))
        )
        predictions.ground_truth = study.study
    return predictions


def validate_checkpoint_level(level: str, task: Task) -> None:
    """Raise InputError unless `level` is one of a checkpoint's `task`, or of a shipped task."""
    if level not in ("auto", *task.levels):
        _validate_level(level, [task, *_load_shipped_tasks()])


def _load_shipped_tasks() -> list[Task]:
    return [load_shipped_component("task", option).instantiate() for option in list_shipped_options("task")]


def _validate_level(level: str, tasks: Sequence[Task]) -> None:
    levels = dict.fromkeys(["auto", *(name for task in tasks for name in task.levels)])
    if level not in levels:
        raise InputError(f"level={level}: use one of {', '.join(levels)}.")


def _select_tasks(config: EvaluateConfig, study: Study, predictions: Predictions) -> list[Task]:
    """Return the task that `task=` names, or else every shipped task that can evaluate `predictions`."""
    tasks = _load_shipped_tasks() if config.task is None else [config.task.instantiate()]
    _validate_level(config.level, tasks)
    if config.task is not None:
        return tasks
    tasks = [task for task in tasks if task.can_evaluate(config, study, predictions)]
    if not tasks:
        raise InputError(f"No shipped task can evaluate {predictions.study.root}. Name its task with task=.")
    return tasks


def _evaluate_tasks(
    tasks: Sequence[Task],
    config: EvaluateConfig,
    study: ValidatedStudy,
    predictions: Predictions,
    files: list[str],
) -> EvaluationResult:
    """Return the result of the first of `tasks`, with those metrics of the others that it lacks."""
    result = tasks[0].evaluate_predictions(config, study, predictions, files)
    for task in tasks[1:]:
        result.metrics = task.evaluate_predictions(config, study, predictions, files).metrics | result.metrics
    return result


def _select_test_groups(split: SplitConfig, study: Study, files: list[str]) -> list[str]:
    """Return the `files` in the groups of `split.test`; by default all, or a `split` column's test."""
    if not split.test and split.by is None and "split" not in study.recordings:
        return files
    groups = get_group_values(study, split.by or find_default_column(study, files, True) or "", files)
    if not split.test and "test" not in set(groups):
        if split.by:
            raise InputError(
                f"split.by={split.by} needs split.test= to be one of {format_values(groups.unique())}."
            )
        return files
    return groups.index[select_groups(groups, split.test or ["test"], "split.test")].tolist()


def _exclude_training_files(
    config: EvaluateConfig, files: list[str], training_files: Collection[str]
) -> list[str]:
    return exclude_training_files(files, training_files, config.include_seen, bool(config.split.test))


def _find_run_directory(
    config: EvaluateConfig,
    study: Study,
    digests: Mapping[str, str],
    model_files: Mapping[str, Sequence[Path]] | None = None,
) -> RunDirectory:
    digests = {**digests, "the study": study.compute_fingerprint()}
    fingerprints = {f"fingerprint.{name}": digest for name, digest in digests.items()}
    return RunDirectory.from_config(config, IDENTITY_EXCLUDED_KEYS, fingerprints, study.roots, model_files)


def _save_result(
    result: EvaluationResult, run_directory: RunDirectory, config: EvaluateConfig, study: Study
) -> None:
    result.save(run_directory.path, study)
    if result.gating is not None:
        from chimpbench.report.gating import save_gate_curve

        save_gate_curve(result.gating, run_directory.path, bool(study.info.get("synthetic")))
    description = describe_run(config.composed, study, "+".join(config.split.test or [study.name]))
    run_directory.update_record(status="finished", levels=list(result.statistics), **description)
