"""Carrying out a training plan: fitting, testing, and writing the run's files."""

from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING

import pandas as pd

from chimpbench.checkpoints.integrity import is_damaged
from chimpbench.config.derived_values import (
    DERIVED_KEY,
    describe_derived_values,
    format_derived_section,
    to_plain_data,
)
from chimpbench.config.schemas import EvaluationConfig, InferenceConfig
from chimpbench.config.shipped_components import load_shipped_component
from chimpbench.console import log_info, log_warning
from chimpbench.files import read_json, write_text
from chimpbench.metrics.base import CURVE_COLUMNS, Metrics
from chimpbench.metrics.evaluation_result import EvaluationResult, add_prefix
from chimpbench.report.runs import read_metrics
from chimpbench.runs.identity import describe_run
from chimpbench.study.csv_io import write_csv
from chimpbench.study.labels import Labels
from chimpbench.study.leakage import check_test_files
from chimpbench.study.predictions import Predictions
from chimpbench.study.tables import Study
from chimpbench.tasks import TrainingPlan
from chimpbench.training.stored_settings import predates_derived_settings

if TYPE_CHECKING:
    from chimpbench.checkpoints.io import LoadedCheckpoint


@dataclass(frozen=True)
class RunResult:
    """What `train` and `evaluate` return.

    Attributes:
        out: The directory with the results.
        metrics: The contents of its `metrics.json`.
    """

    out: Path
    metrics: Metrics

    @property
    def failed(self) -> int:
        """The number of test recordings that could not be scored."""
        return int(self.metrics.get("test/failed_recordings") or 0)


def write_run_record(plan: TrainingPlan, **entries: object) -> None:
    """Describe the run in `run.json`, with `entries`. Its directory must be locked."""
    description = describe_run(plan.config.composed, plan.study.study, plan.split.held_out)
    levels = list(plan.model.levels) if plan.split.list_files("test") else []
    if not predates_derived_settings(plan.run_directory.record):
        description[DERIVED_KEY] = to_plain_data(plan.model.derived_values)
    plan.run_directory.update_record(**description, split=plan.split.description, levels=levels, **entries)


def has_finished(plan: TrainingPlan) -> bool:
    """Whether nothing is left to do. Test recordings that failed are left to try again."""
    directory = plan.run_directory
    if directory.record.get("status") != "finished" or is_damaged(directory.path / "best.ckpt"):
        return False
    metrics = read_metrics(directory.path)
    return bool(metrics) and not metrics.get("test/failed_recordings")


def run_plan(plan: TrainingPlan) -> RunResult:
    """Train and test, or do what is left of that."""
    run_directory = plan.run_directory
    path = run_directory.path
    with run_directory.lock_directory():
        if has_finished(plan):
            log_info(f"{path} has already finished.")
            return RunResult(path, read_json(path / "metrics.json"))
        write_run_record(
            plan, status="started", error=None, attempts=run_directory.record.get("attempts", 0) + 1
        )
        log_info(plan.split.description)
        for warning in plan.split.warnings:
            log_warning(warning)
        derived_values = plan.model.derived_values
        if lines := describe_derived_values(derived_values):
            log_info("\n  ".join(["Derived from the training data. Set a key to override it:", *lines]))
        write_text(path / "config.yaml", plan.components.to_yaml() + format_derived_section(derived_values))
        write_csv(path / "split.csv", plan.split.assignments.rename_axis("file").reset_index(name="split"))

        from chimpbench.training.fit import fit_model
        from chimpbench.training.loggers import log_results, open_loggers

        with open_loggers(plan) as loggers:
            history = pd.DataFrame(fit_model(plan, loggers))
            write_csv(path / "history.csv", history)
            start_time = perf_counter()
            result = _evaluate_best_checkpoint(plan)
            log_results(loggers, result)
        result.save(path, plan.study.study)
        (path / "error.txt").unlink(missing_ok=True)
        seconds = {"train": float(history["seconds"].sum()), "test": perf_counter() - start_time}
        run_directory.update_record(status="finished", seconds=seconds)
    return RunResult(path, result.metrics)


def _evaluate_best_checkpoint(plan: TrainingPlan) -> EvaluationResult:
    """Return the test results of `best.ckpt`, if there is a test set, with `val/*` and `train/*` metrics."""
    from chimpbench.checkpoints.io import load_checkpoint

    checkpoint = load_checkpoint(plan.run_directory.path / "best.ckpt", plan.trusted_modules)
    parameter_count = sum(weights.numel() for weights in checkpoint.network.parameters())
    plan.run_directory.update_record(parameters=parameter_count)
    if plan.split.list_files("test"):
        result = _evaluate_test_split(plan, checkpoint)
    else:
        result = EvaluationResult({}, {}, pd.DataFrame(columns=CURVE_COLUMNS), pd.DataFrame())
    result.metrics |= add_prefix("val", checkpoint.validation[next(iter(plan.model.levels))])
    result.metrics |= _measure_training_data(plan)
    return result


def _measure_training_data(plan: TrainingPlan) -> Metrics:
    """Return the number of recordings that the model is trained on, and their reviewed hours."""
    labels = Labels(plan.study.study, plan.model.labels)
    media = plan.study.validation_report.media
    files = plan.split.list_files("train")
    seconds = sum(labels.compute_reviewed_seconds(file, media[file].duration) for file in files)
    return {"train/recordings": len(files), "train/hours": round(seconds / 3600, 6)}


def _evaluate_test_split(plan: TrainingPlan, checkpoint: "LoadedCheckpoint") -> EvaluationResult:
    """Score the test recordings with `checkpoint`, exactly as `predict` and `evaluate` would."""
    from chimpbench.inference.error_examples import write_error_examples
    from chimpbench.inference.prediction_runner import PredictionRunner

    config = plan.config
    study = plan.study.study
    run_directory = plan.run_directory
    prediction_directory = run_directory.path / "predictions"
    tracks = plan.model.training_tracks
    test_files = plan.split.list_files("test")
    annotations, files = plan.task.get_test_labels(
        plan.study, plan.model.labels, test_files, config.data.test_sources
    )
    subject = f"{run_directory.path / 'split.csv'} was edited: the model"
    check_test_files(plan.study.contents, files, checkpoint.training_digests, subject)

    # One process tests, however many trained, so that no recording is scored twice.
    predictor = plan.task.build_predictor(checkpoint, _get_inference_config(plan), stream=False)
    with run_directory.write_results(prediction_directory) as staging_directory:
        # No test recording is a copy, as was just checked, so the runner need not decode each to find out.
        runner = PredictionRunner(
            replace(checkpoint, training_digests=frozenset()), predictor, tracks, prediction_directory
        )
        runner.run(study.select_files(files), staging_directory)
    executor = predictor.executor
    if executor.busy_seconds:
        speed = executor.scored_seconds / executor.busy_seconds
        run_directory.update_record(speed=speed, device=f"{executor.device_type}, {executor.precision}")

    predictions = Predictions(Study.load(prediction_directory), study)
    evaluation_config = EvaluationConfig(
        data=config.data.model_copy(update={"classes": []}),
        evaluator=config.evaluator,
        level=config.level,
        collar=config.collar,
        onset_tolerance=config.onset_tolerance,
        score_source="scores",
    )
    result = plan.task.evaluate_predictions(evaluation_config, plan.study, predictions, files)
    if checkpoint.network.class_names == plan.model.labels:
        result.metrics |= {f"test/{plan.task.main_metric}/{label}": None for label in plan.untrained_labels}
    write_error_examples(
        result.error_examples, predictor, annotations, predictions, tracks, run_directory.path
    )
    return result


def _get_inference_config(plan: TrainingPlan) -> InferenceConfig:
    """Return the defaults of `predict`, on the first training device."""
    from chimpbench.training.device_config import DeviceConfig

    device_config = DeviceConfig.from_config(plan.config.trainer)
    return InferenceConfig(
        device=str(device_config.device),
        precision=device_config.precision,
        cache=plan.config.cache,
        embeddings_directory=plan.task.get_embeddings_directory(plan.config),
        tracker=load_shipped_component("tracker", "motion"),
    )
