"""The result of evaluating a prediction study, as `train` and `evaluate` write it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from chimpbench.files import write_json
from chimpbench.metrics.base import Evaluator, Metrics, add_prefix, normalize_metrics
from chimpbench.metrics.confidence_intervals import BootstrapSamples, estimate_metric
from chimpbench.metrics.sufficient_statistics import TestSetStatistics
from chimpbench.study.csv_io import normalize_column_name, write_csv
from chimpbench.study.recording_labels import RECORDING_LEVEL
from chimpbench.study.tables import Study
from chimpbench.study.timestamps import get_start_timestamps

STATISTICS_DIRECTORY = "tallies"


@dataclass
class EvaluationResult:
    """The metrics of a test, and what a report needs besides.

    Attributes:
        metrics: The contents of `metrics.json`.
        statistics: By level, the main one first.
        curves: The precision-recall curves at the main level.
        gating: The result of `compute_gate_curve`, if it was requested.
    """

    metrics: Metrics
    statistics: dict[str, TestSetStatistics]
    curves: pd.DataFrame
    error_examples: pd.DataFrame
    confusion: pd.DataFrame | None = None
    gating: pd.DataFrame | None = None

    def add_recording_counts(self, scored_count: int, failed_count: int) -> None:
        """Record how many test recordings were evaluated, and how many could not be scored."""
        self.metrics |= {"test/recordings": scored_count, "test/failed_recordings": failed_count}

    def save(self, directory: Path, study: Study) -> None:
        """Write the result's files, and `metrics.json` last. `study` has the test subjects' metadata."""
        for level, statistics in self.statistics.items():
            subjects = _add_metadata(statistics.subjects, study)
            replace(statistics, subjects=subjects).save(directory / STATISTICS_DIRECTORY / level)
        write_csv(directory / "curves.csv", self.curves)
        if self.confusion is not None:
            unit = get_confusion_unit(next(iter(self.statistics)))
            counts = self.confusion.stack().rename_axis(["true", "predicted"])
            write_csv(directory / "confusion.csv", counts.reset_index(name=unit))
        write_json(directory / "metrics.json", self.metrics)


def get_confusion_unit(level: str) -> str:
    """Return what a confusion matrix counts at `level`, which names the last column of `confusion.csv`."""
    return "recordings" if level == RECORDING_LEVEL else "frames"


def summarise_evaluators(
    evaluators: Mapping[str, Evaluator], error_example_level: str | None = None
) -> EvaluationResult:
    """Return the metrics and intervals of `evaluators`, which are by level with the main one first.

    The main level's keys are `test/...`, and those of another are `test/<level>/...`.

    Args:
        evaluators: Each holds all the test recordings.
        error_example_level: The level from which to take error examples; by default the main one.
    """
    main_level = next(iter(evaluators))
    metrics: Metrics = {}
    statistics = {}
    for level, evaluator in evaluators.items():
        statistics[level] = replace(evaluator.compute_statistics(), metric_info=evaluator.metric_info)
        level_metrics = normalize_metrics(evaluator.compute())
        level_metrics |= _compute_interval_bounds(statistics[level], level_metrics)
        metrics |= add_prefix("test" if level == main_level else f"test/{level}", level_metrics)
    return EvaluationResult(
        metrics,
        statistics,
        evaluators[main_level].compute_curves(),
        evaluators[error_example_level or main_level].find_error_examples(),
        evaluators[main_level].compute_confusion(),
    )


def _compute_interval_bounds(statistics: TestSetStatistics, metrics: Metrics) -> Metrics:
    """Return `<name>_low` and `<name>_high`, over recordings, for each of `metrics` that has statistics."""
    bounds: Metrics = {}
    suffixes = [*(f"/{label}" for label in statistics.classes), ""]
    for name, metric_statistics in statistics.metric_statistics.items():
        samples = BootstrapSamples.from_statistics(metric_statistics, statistics.subjects["file"])
        interval = estimate_metric([samples]).compute_bounded_interval()
        for bound, values in zip(("low", "high"), interval, strict=True):
            for suffix, value in zip(suffixes, values.tolist(), strict=True):
                if name + suffix in metrics:  # weighted F1, for example, has no value for one class
                    bounds[f"{name}_{bound}{suffix}"] = None if math.isnan(value) else round(value, 6)
    return bounds


def _add_metadata(subjects: pd.DataFrame, study: Study) -> pd.DataFrame:
    """Add each subject's columns of `recordings.csv` and `tracks.csv`, and the `day` of its `recorded_at`."""
    days = [(file, start.date().isoformat()) for file, start in get_start_timestamps(study).items()]
    tables = [
        (study.recordings, ["file"]),
        (study.tracks, ["file", "track"]),
        (pd.DataFrame(days, columns=["file", "day"], dtype=object), ["file"]),
    ]
    for table, keys in tables:
        existing_names = set(map(normalize_column_name, subjects))
        new_columns = [column for column in table if normalize_column_name(column) not in existing_names]
        new_columns = [column for column in new_columns if table[column].any()]
        subjects = subjects.merge(table[keys + new_columns].drop_duplicates(keys), how="left", on=keys)
    return subjects.fillna("")
