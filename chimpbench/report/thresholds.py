"""The table of precision, recall and false alarms at each class's threshold."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

from chimpbench.metrics.base import Metrics
from chimpbench.report.metric_names import SHIPPED_METRIC_INFO, list_classes
from chimpbench.report.table_rendering import FormattedValue, ReportTable

ALL_CLASSES = "all classes"
FRACTION_METRICS = ("precision", "recall", "event_precision", "event_recall", "box_precision", "box_recall")
FALSE_ALARM_METRICS = ("false_alarms_per_hour", "false_alarms_per_image")

# For each test set, the metrics of each seed, without the prefix of their split and level.
VariantMetrics = Sequence[Sequence[Metrics]]


def build_threshold_table(
    caption: str, metrics_by_variant: Mapping[str, VariantMetrics], name_column: str = "setting"
) -> ReportTable:
    """Return a row for each variant and class. Metrics that no run has are omitted, as for older runs."""
    rows: list[list[object]] = []
    for variant, test_sets in metrics_by_variant.items():
        runs = [metrics for seeds in test_sets for metrics in seeds]
        classes = [
            label for metrics in runs for name in FRACTION_METRICS for label in list_classes(metrics, name)
        ]
        suffixes = [(label, f"/{label}") for label in dict.fromkeys(classes)]
        if len(suffixes) != 1:
            suffixes.append((ALL_CLASSES, ""))
        for label, suffix in suffixes:
            cells = [
                _format_threshold(_compute_mean(test_sets, f"threshold{suffix}") if suffix else None),
                *(_compute_mean(test_sets, name + suffix) for name in FRACTION_METRICS),
                *(_format_rate(_compute_mean(test_sets, name + suffix)) for name in FALSE_ALARM_METRICS),
            ]
            if any(cell is not None for cell in cells):
                rows.append([variant, label, *cells])
    names = [SHIPPED_METRIC_INFO[name].display_name for name in (*FRACTION_METRICS, *FALSE_ALARM_METRICS)]
    return ReportTable(caption, [name_column, "class", "threshold", *names], rows).drop_blank_columns()


def _compute_mean(test_sets: VariantMetrics, key: str) -> float | None:
    """Return the mean over seeds and then test sets, where `key` is defined; None if a run lacks `key`."""
    means = []
    for seeds in test_sets:
        if any(key not in metrics for metrics in seeds):
            return None
        if values := [value for metrics in seeds if (value := metrics[key]) is not None]:
            means.append(fmean(values))
    return fmean(means) if means else None


def _format_threshold(threshold: float | None) -> FormattedValue | None:
    """Add decimals near 0 and 1, where the thresholds of a confident model would round to either."""
    if threshold is None:
        return None
    distance = min(abs(threshold), abs(1 - threshold)) or 1
    decimal_count = max(3, 1 - math.floor(math.log10(distance)))
    return FormattedValue(threshold, f"{threshold:.{decimal_count}f}")


def _format_rate(rate: float | None) -> FormattedValue | None:
    if rate is None:
        return None
    return FormattedValue(rate, f"{rate:.3f}" if 0 < rate < 1 else f"{rate:.1f}")
