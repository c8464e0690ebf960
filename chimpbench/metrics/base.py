"""The base class of evaluators, and the flat dictionaries of metrics that they return."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

if TYPE_CHECKING:
    from chimpbench.metrics.sufficient_statistics import TestSetStatistics

# By `<name>` or `<name>/<class>`. None is a metric that is undefined, as for a class with no positives.
Metrics = dict[str, float | None]

CURVE_COLUMNS = ["label", "threshold", "precision", "recall"]
ERROR_EXAMPLE_COLUMNS = ["kind", "label", "file", "track", "time", "score"]
# The values of `kind`, as they are stored in mistakes.csv.
FALSE_POSITIVE = "false alarm"
FALSE_NEGATIVE = "miss"
ERROR_EXAMPLES_PER_KIND = 3


@dataclass(frozen=True)
class MetricInfo:
    """How a metric is named in a report, and which direction `monitor` and a verdict prefer."""

    display_name: str
    higher_is_better: bool = True


class Evaluator(ABC):
    """Accumulates the predictions for recordings, then computes each metric once over all of them.

    To add a metric, subclass an evaluator, declare the metric in `metric_info` and extend `compute`.

    Attributes:
        metric_info: By name, the metrics of `compute`. A subclass declares its own, and inherits the rest.
        validation_metrics: Those that training logs as `val/<name>`. Unless a subclass sets this, it is
            that of its base class plus the metrics that the subclass declares.
        score_metrics: Those whose mean is `val/score`.
    """

    metric_info: ClassVar[Mapping[str, MetricInfo]] = {}
    validation_metrics: ClassVar[tuple[str, ...]] = ()
    score_metrics: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        bases = [base for base in cls.__bases__ if issubclass(base, Evaluator)]
        inherited_info = {name: info for base in bases for name, info in base.metric_info.items()}
        cls.metric_info = {**inherited_info, **vars(cls).get("metric_info", {})}
        if "validation_metrics" not in vars(cls):
            names = [name for base in bases for name in base.validation_metrics]
            names += [name for name in cls.metric_info if name not in inherited_info]
            cls.validation_metrics = tuple(dict.fromkeys(names))

    @abstractmethod
    def update(self, *args: Any, **kwargs: Any) -> None:
        """Add one recording's predictions. Each task has its own parameters."""

    @abstractmethod
    def compute(self) -> Metrics:
        """Return the metrics of all the recordings that were added."""

    @abstractmethod
    def compute_statistics(self) -> "TestSetStatistics":
        """Return the test set's digest, and the sufficient statistics of each metric that has an interval."""

    def compute_curves(self) -> pd.DataFrame:
        """Return the precision-recall curve of each class, with `CURVE_COLUMNS`."""
        return pd.DataFrame(columns=CURVE_COLUMNS)

    def compute_confusion(self) -> pd.DataFrame | None:
        """Return counts with a row per true label and a column per predicted one, if labels are exclusive."""
        return None

    def find_error_examples(self) -> pd.DataFrame:
        """Return the most confident errors, with `ERROR_EXAMPLE_COLUMNS`."""
        return pd.DataFrame(columns=ERROR_EXAMPLE_COLUMNS)

    @classmethod
    def compute_validation_score(cls, metrics: Metrics) -> float:
        """Return `val/score` for the result of `compute`. An undefined metric counts as 0."""
        return fmean(metrics[name] or 0.0 for name in cls.score_metrics or cls.validation_metrics[:1])


def add_macro_average(name: str, values_by_class: Mapping[str, float | None]) -> Metrics:
    """Return each value as `<name>/<class>`, and the mean of those that are not None as `<name>`."""
    values_by_class = normalize_metrics(values_by_class)
    defined_values = [value for value in values_by_class.values() if value is not None]
    metrics: Metrics = {name: fmean(defined_values) if defined_values else None}
    return metrics | add_prefix(name, values_by_class)


def average_over_occurring_classes(metrics_by_class: Mapping[str, Metrics]) -> Metrics:
    """Return each metric as `<name>/<class>`, and as `<name>` its mean over the classes that have an `ap`."""
    occurring_labels = [label for label, values in metrics_by_class.items() if values["ap"] is not None]
    metrics: Metrics = {}
    for name in next(iter(metrics_by_class.values())):
        values = {label: class_metrics[name] for label, class_metrics in metrics_by_class.items()}
        metrics[name] = add_macro_average(name, {label: values[label] for label in occurring_labels})[name]
        metrics |= add_prefix(name, values)
    return metrics


def add_total(name: str, values_by_class: Mapping[str, float | None]) -> Metrics:
    """Return each value as `<name>/<class>`, and the sum of those that are not None as `<name>`."""
    defined_values = [value for value in values_by_class.values() if value is not None]
    metrics: Metrics = {name: sum(defined_values) if defined_values else None}
    return metrics | add_prefix(name, values_by_class)


def add_prefix(prefix: str, metrics: Mapping[str, float | None]) -> Metrics:
    """Return `metrics` with each name as `<prefix>/<name>`."""
    return {f"{prefix}/{name}": value for name, value in metrics.items()}


def normalize_metrics(metrics: Mapping[str, float | None]) -> Metrics:
    """Return `metrics` as JSON and checkpoints can store them: no NumPy scalars, and None for NaN."""
    normalized: Metrics = {}
    for name, value in metrics.items():
        if value is None or not math.isfinite(value):
            normalized[name] = None
        else:
            normalized[name] = value if isinstance(value, int) else float(value)
    return normalized


def compute_ratio(numerator: float, denominator: float) -> float | None:
    """Return `numerator / denominator`, or None if `denominator` is 0."""
    return float(numerator / denominator) if denominator else None
