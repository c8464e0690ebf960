"""Per-subject counts from which a metric can be recomputed on any resample or subset of a test set."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array

from chimpbench.files import write_atomically
from chimpbench.metrics.base import MetricInfo
from chimpbench.metrics.class_predictions import BatchedPredictions, ClassPredictions
from chimpbench.metrics.formulas import (
    compute_average_precision,
    compute_f1,
    compute_recall,
    interpolate_precision,
)
from chimpbench.metrics.step_counts import count_exact_steps, count_merged_steps
from chimpbench.study.csv_io import read_csv_table, write_csv

# The columns of `MetricStatistics.rows`.
SUBJECT, LABEL, STEP, TRUE_POSITIVES, PREDICTED_POSITIVES = range(5)
MAX_DENSE_ELEMENT_COUNT = 2**12
MAX_EXACT_ROW_COUNT = 3_000_000


@dataclass(frozen=True)
class MetricStatistics:
    """The sufficient statistics of one metric. The field names are stored in `tallies/*.npz`.

    Attributes:
        formula: `ap`, `interpolated_ap`, `f1` or `recall`.
        average: Over classes: `macro`, `weighted` by their positives, or for F1, `micro`.
        positives: Int [subjects, classes].
        rows: Int [rows, 5]: subject, class, step, true positives and predicted positives. Each step lowers
            the threshold to the next score of a positive, and its counts are those that this adds.
        scales: [classes]: the factors that correct AP for merged steps, so that it is exact on the whole test
            set. None if no steps are merged.
    """

    formula: str
    average: str
    positives: np.ndarray
    rows: np.ndarray
    scales: np.ndarray | None = None

    @classmethod
    def from_scores(cls, subject_count: int, classes: Sequence[ClassPredictions]) -> "MetricStatistics":
        """Return the statistics of macro-averaged AP."""
        batched_classes = (BatchedPredictions(partial(iter, [predictions])) for predictions in classes)
        return cls.from_batches(subject_count, len(classes), batched_classes)

    @classmethod
    def from_batches(
        cls,
        subject_count: int,
        class_count: int,
        classes: Iterable[BatchedPredictions],
        formula: str = "ap",
        positives: np.ndarray | None = None,
    ) -> "MetricStatistics":
        """Return the statistics of macro-averaged AP, reading `classes` one at a time.

        Once there are `MAX_EXACT_ROW_COUNT` rows, a class that exceeds its share of that has merged steps.
        `positives` is for those that include positives with no score.
        """
        all_positives = np.zeros((subject_count, class_count), int) if positives is None else positives
        scales = np.ones(class_count)
        class_row_count = MAX_EXACT_ROW_COUNT // class_count
        tables: list[np.ndarray] = []
        for class_index, predictions in enumerate(classes):
            free_row_count = MAX_EXACT_ROW_COUNT - sum(map(len, tables))
            rows = count_exact_steps(predictions, max(class_row_count, free_row_count))
            is_exact = rows is not None
            if rows is None:
                rows = count_merged_steps(predictions, subject_count, class_row_count)
            rows = np.insert(rows, LABEL, class_index, axis=1)
            tables.append(rows)
            if positives is None:
                all_positives[:, class_index] = np.bincount(
                    rows[:, SUBJECT], rows[:, TRUE_POSITIVES], subject_count
                )
            if not is_exact:
                scales[class_index] = _compute_scale(predictions, rows, formula)
        return cls(
            formula, "macro", all_positives, np.vstack(tables), scales if (scales != 1).any() else None
        )

    @classmethod
    def from_decisions(
        cls,
        formula: str,
        average: str,
        true_positives: np.ndarray,
        predicted_positives: np.ndarray,
        positives: np.ndarray,
    ) -> "MetricStatistics":
        """Return the statistics of `f1` or `recall`, from counts that are each int [subjects, classes]."""
        indices = np.nonzero(predicted_positives)
        steps = np.zeros_like(indices[0])
        rows = np.column_stack([*indices, steps, true_positives[indices], predicted_positives[indices]])
        return cls(formula, average, positives, rows.astype(np.int32))

    @classmethod
    def from_proportions(cls, numerators: np.ndarray, denominators: np.ndarray) -> "MetricStatistics":
        """Return the statistics of a macro-averaged ratio from 0 to 1, from int [subjects, classes]."""
        return cls.from_decisions("recall", "macro", numerators, numerators, denominators)

    def compute_metric(
        self, cluster_indices: np.ndarray, weights: np.ndarray, max_step_count: int | None = None
    ) -> np.ndarray:
        """Return float [samples, classes + 1]: each class's value, or NaN if it is absent, then the average.

        Args:
            cluster_indices: Int [subjects]: the row of `weights` for each, or -1 to exclude it.
            weights: [clusters, samples]: how many times each cluster counts.
            max_step_count: Merge neighbouring steps, which is faster and shifts all samples nearly equally.
        """
        rows = self.rows
        if (cluster_indices < 0).any():
            rows = rows[cluster_indices[rows[:, SUBJECT]] >= 0]
        positives = weights.T @ self.count_positives(cluster_indices, len(weights)).astype(weights.dtype)
        values = np.zeros_like(positives)
        micro_weights = positives.copy()
        row_labels = np.ascontiguousarray(rows[:, LABEL])
        for class_index in np.flatnonzero(np.bincount(row_labels)):
            class_rows = rows[row_labels == class_index]
            steps = class_rows[:, STEP].astype(np.int64)
            step_count = int(steps.max()) + 1
            if max_step_count and step_count > max_step_count:
                steps = steps * max_step_count // step_count
                step_count = max_step_count
            indices = (steps, cluster_indices[class_rows[:, SUBJECT]])
            true_positives = _sum_by_step(class_rows[:, TRUE_POSITIVES], indices, step_count, weights)
            predicted = _sum_by_step(class_rows[:, PREDICTED_POSITIVES], indices, step_count, weights)
            values[:, class_index] = self._apply_formula(true_positives, predicted, positives[:, class_index])
            micro_weights[:, class_index] += predicted[0]
        if self.scales is not None:
            values = np.minimum(values * self.scales, 1)
        class_weights = {"macro": positives > 0, "weighted": positives, "micro": micro_weights}[self.average]
        with np.errstate(invalid="ignore"):
            average = (values * class_weights).sum(axis=1) / class_weights.sum(axis=1)
        return np.column_stack([np.where(positives > 0, values, np.nan), average])

    def compute_values(self) -> list[float | None]:
        """Return each class's value on the whole test set, or None if it is absent, then the average."""
        values = self.compute_metric(np.zeros(len(self.positives), int), np.ones((1, 1)))[0]
        return [None if np.isnan(value) else float(value) for value in values]

    def count_positives(self, cluster_indices: np.ndarray, cluster_count: int) -> np.ndarray:
        """Return the number of positives [clusters, classes]. See `compute_metric`."""
        return np.column_stack(
            [np.bincount(cluster_indices + 1, counts, cluster_count + 1)[1:] for counts in self.positives.T]
        )

    def _apply_formula(
        self, true_positives: np.ndarray, predicted_positives: np.ndarray, positives: np.ndarray
    ) -> np.ndarray:
        """Return [samples], from the counts [steps, samples] and the `positives` [samples] of one class."""
        if self.formula == "f1":
            return compute_f1(true_positives[0], predicted_positives[0], positives)
        if self.formula == "recall":
            return compute_recall(true_positives[0], positives)
        precision = true_positives.cumsum(axis=0) / np.maximum(predicted_positives.cumsum(axis=0), 1)
        if self.formula == "interpolated_ap":
            precision = interpolate_precision(precision)
        return compute_average_precision(true_positives, precision, positives)


def _compute_scale(predictions: BatchedPredictions, rows: np.ndarray, formula: str) -> float:
    """Return the ratio of the AP of `predictions` to that of their `rows`, whose steps are merged."""
    curve = predictions.compute_step_curve()
    assert curve is not None
    true_positives = np.bincount(rows[:, STEP], rows[:, TRUE_POSITIVES])
    precision = true_positives.cumsum() / np.bincount(rows[:, STEP], rows[:, PREDICTED_POSITIVES]).cumsum()
    exact_value = curve.average_precision
    if formula == "interpolated_ap":
        precision = interpolate_precision(precision)
        exact_value = curve.compute_interpolated_ap()
    return exact_value / float(compute_average_precision(true_positives, precision, curve.positive_count))


def _sum_by_step(
    counts: np.ndarray, indices: tuple[np.ndarray, np.ndarray], step_count: int, weights: np.ndarray
) -> np.ndarray:
    """Return [steps, samples]: the sums of `counts` at the (step, cluster) `indices`, times `weights`."""
    shape = (step_count, len(weights))
    if shape[0] * shape[1] > MAX_DENSE_ELEMENT_COUNT:
        return coo_array((counts, indices), shape).tocsr().astype(weights.dtype) @ weights
    # For a small test set, building a sparse matrix takes longer than the product.
    dense = np.bincount(np.ravel_multi_index(indices, shape), counts, shape[0] * shape[1])
    return dense.reshape(shape).astype(weights.dtype) @ weights


@dataclass(frozen=True)
class TestSetStatistics:
    """One model's sufficient statistics on one test set.

    Attributes:
        test_set: A digest of the points and their targets. Only models that share it can be paired.
        subjects: A row of text for each scene or track: `file`, `track`, and their metadata.
        metric_statistics: By metric, the main one first.
        metric_info: That of the evaluator, so that a report need not import it. Older runs have none.
    """

    test_set: str
    classes: list[str]
    subjects: pd.DataFrame
    metric_statistics: dict[str, MetricStatistics]
    metric_info: Mapping[str, MetricInfo] = field(default_factory=dict)

    def save(self, stem: Path) -> None:
        """Write the subjects to `<stem>.csv` and the rest to `<stem>.npz`."""
        arrays: dict[str, Any] = {
            "test_set": self.test_set,
            "classes": self.classes,
            "metrics": list(self.metric_statistics),
            "metric_info": json.dumps({name: asdict(entry) for name, entry in self.metric_info.items()}),
        }
        for metric, statistics in self.metric_statistics.items():
            fields = vars(statistics).items()
            arrays |= {f"{metric}.{name}": value for name, value in fields if value is not None}
        write_csv(stem.with_suffix(".csv"), self.subjects)
        with write_atomically(stem.with_suffix(".npz")) as partial_path, partial_path.open("wb") as file:
            np.savez_compressed(file, **arrays)

    @classmethod
    def load(cls, stem: Path) -> "TestSetStatistics":
        with np.load(stem.with_suffix(".npz")) as arrays:
            metric_statistics = {
                metric: MetricStatistics(
                    str(arrays[f"{metric}.formula"]),
                    str(arrays[f"{metric}.average"]),
                    arrays[f"{metric}.positives"],
                    arrays[f"{metric}.rows"],
                    arrays.get(f"{metric}.scales"),
                )
                for metric in arrays["metrics"].tolist()
            }
            entries = json.loads(str(arrays.get("metric_info", "{}")))
            metric_info = {name: MetricInfo(**entry) for name, entry in entries.items()}
            subjects = read_csv_table(stem.with_suffix(".csv"), ["file"]).cells.reset_index(drop=True)
            classes = arrays["classes"].tolist()
            return cls(str(arrays["test_set"]), classes, subjects, metric_statistics, metric_info)
