"""Telling the metrics in `metrics.json` apart from counts, bounds and per-class values."""

from collections.abc import Iterable, Mapping

from chimpbench.metrics import BehaviourEvaluator, BoxEvaluator, CallEvaluator, MetricInfo, Metrics
from chimpbench.metrics.tracks import TRACKING_METRIC_INFO

# Runs of format 1 do not store their evaluator's `metric_info`.
SHIPPED_METRIC_INFO = {
    **BehaviourEvaluator.metric_info,
    **CallEvaluator.metric_info,
    **BoxEvaluator.metric_info,
    **TRACKING_METRIC_INFO,
    "balanced_accuracy": MetricInfo("balanced accuracy"),
    "track_coverage": MetricInfo("track coverage"),
}
# The counts and the threshold, which describe a test and do not measure a model.
NON_METRIC_NAMES = (
    "threshold",
    "points",
    "unscored_points",
    "boxes",
    "frames",
    "recordings",
    "failed_recordings",
    "unscored_recordings",
)
AUXILIARY_SUFFIXES = ("_low", "_high", "_chance")


def list_metric_names(keys: Iterable[str], prefix: str) -> list[str]:
    """Return each `<name>` for which `keys` has the metric `<prefix><name>`."""
    names = [key.removeprefix(prefix) for key in keys if key.startswith(prefix)]
    names = [name for name in names if "/" not in name]
    auxiliary_names = {name + suffix for name in names for suffix in AUXILIARY_SUFFIXES}
    return [name for name in names if name not in NON_METRIC_NAMES and name not in auxiliary_names]


def list_classes(metrics: Metrics, name: str) -> list[str]:
    """Return each `<class>` for which `metrics` has `<name>/<class>`."""
    return list(select_metrics(metrics, f"{name}/"))


def select_metrics(metrics: Mapping[str, float | None], prefix: str) -> Metrics:
    """Return the `metrics` whose keys start with `prefix`, without it."""
    return {key.removeprefix(prefix): value for key, value in metrics.items() if key.startswith(prefix)}


def has_test_metrics(metrics: Metrics) -> bool:
    """Return False for the `metrics.json` of a run with `split.test=[]`."""
    return bool(list_metric_names(metrics, "test/"))
