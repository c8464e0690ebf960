"""The tables of a report. Their headings are the columns of the files in `report/`."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

from chimpbench.errors import InputError, format_values
from chimpbench.metrics.confidence_intervals import BootstrapSamples, MetricEstimate, estimate_metric
from chimpbench.report.caveats import Interval, describe_intervals
from chimpbench.report.comparison import Comparison, get_subject_column
from chimpbench.report.runs import Run
from chimpbench.report.table_rendering import ReportTable, ValueWithInterval
from chimpbench.report.thresholds import build_threshold_table
from chimpbench.study.group_sampling import sort_naturally

# What a metric is for one class, where that has another name than its average.
CLASS_METRIC_NAMES = {
    "f1_weighted": "F1",
    "f1_macro": "F1",
    "accuracy": "Recall",
    "balanced_accuracy": "Recall",
    "event_f1": "Event F1",
}
CHANCE = "chance"
MAX_GROUP_COUNT = 200
MAX_VARIANT_COLUMNS = 6


def build_results_table(config_differences: Mapping[Run, Mapping[str, str]]) -> pd.DataFrame:
    """Return a row for each run: its directory, overrides, status and every metric."""
    override_keys = dict.fromkeys(key for run in config_differences for key in run.record["typed"])
    rows = []
    for run, differences in config_differences.items():
        row: dict[str, object] = {"run": run.directory.name, **differences}
        for key in override_keys:
            if key not in differences and not key.startswith(("out", "hydra")):
                row[key] = run.record["typed"].get(key, "")
        row |= {"status": run.status, "error": run.record.get("error"), "synthetic": run.is_synthetic}
        rows.append(row | run.metrics)
    return pd.DataFrame(rows)


def list_scores(estimate: MetricEstimate) -> list[ValueWithInterval]:
    """Return the value and interval of each class, then of their average."""
    return _attach_intervals(estimate.value, *estimate.compute_bounded_interval())


def build_summary_table(comparison: Comparison) -> ReportTable:
    """Return a row for each variant, under a row for chance."""
    test_sets = list(comparison.test_sets)
    metrics = [comparison.metric, *comparison.other_metrics]
    metric_names = [comparison.get_metric_info(metric).display_name for metric in metrics]
    header = ["setting", "validation", *metric_names, "SD of seeds", "SD of test sets", "runs"]
    rows: list[list[object]] = []
    chance_levels = _compute_chance_levels(comparison, [f"{metric}_chance" for metric in metrics])
    if any(chance_levels):
        rows.append([CHANCE, None, *chance_levels, None, None, None])
    for variant in comparison.variants:
        run_count = len(comparison.get_runs(variant))
        if comparison.is_complete(variant):
            rows.append(
                [
                    variant,
                    comparison.compute_validation_score(variant),
                    list_scores(comparison.estimate_score(variant, test_sets))[-1],
                    *(comparison.compute_mean(variant, metric) for metric in comparison.other_metrics),
                    *comparison.compute_standard_deviations(variant),
                    run_count,
                ]
            )
        else:
            name = f"{variant} (on {len(comparison.runs[variant])} of {len(test_sets)} test sets)"
            rows.append([name, *[None] * (len(header) - 2), run_count])
    scope = test_sets[0] if len(test_sets) == 1 else f"each of {len(test_sets)} test sets, then averaged"
    return ReportTable(format_caption(comparison, f"Tested on {scope}"), header, rows).drop_blank_columns()


def list_caveats(comparison: Comparison) -> list[str]:
    """Return sentences about the variants that are omitted, have no interval, or are not above chance."""
    caveats = []
    if comparison.omitted_variants:
        caveats.append(
            f"Omitted, since their evaluator does not compute {comparison.metric}: "
            f"{format_values(comparison.omitted_variants)}."
        )
    if not comparison.has_intervals:
        caveats.append(
            f"{comparison.metric_name} has no interval, since the evaluator stores no per-recording "
            "statistics for it."
        )
        return caveats
    intervals: dict[str, Interval] = {}
    for rank, variant in enumerate(comparison.variants):
        *class_scores, mean = list_scores(comparison.estimate_score(variant, list(comparison.runs[variant])))
        scores = [(variant, "", mean)]
        if len(class_scores) > 1 and rank < MAX_VARIANT_COLUMNS:  # the report shows no others by class
            for label, score in zip(comparison.classes, class_scores, strict=True):
                scores.append((f"{variant} on {label!r}", f"/{label}", score))
        for subject, suffix, score in scores:
            chance = comparison.compute_mean(variant, f"{comparison.metric}_chance{suffix}")
            if not math.isnan(score.value):
                intervals[subject] = (score.low, score.high, chance)
    cluster_name = f"{_describe_clusters(comparison)} of a test set"
    return caveats + describe_intervals(comparison.metric_name, intervals, cluster_name)


def build_classes_table(comparison: Comparison) -> ReportTable:
    """Return the best variants on each class, as in Table 1 of Bain et al. It is empty for one class."""
    classes = comparison.classes
    variants = list(filter(comparison.is_complete, comparison.variants))[:MAX_VARIANT_COLUMNS]
    chance_levels = _compute_chance_levels(
        comparison, [f"{comparison.metric}_chance/{label}" for label in classes]
    )
    columns = [
        list_scores(comparison.estimate_score(variant, list(comparison.test_sets)))[:-1]
        for variant in variants
    ]
    rows: list[list[object]] = []
    if len(classes) > 1 and any(not math.isnan(score.value) for column in columns for score in column):
        rows = [list(row) for row in zip(classes, chance_levels, *columns, strict=True)]
    metric_name = comparison.metric_name
    if comparison.has_intervals:
        metric_name = CLASS_METRIC_NAMES.get(comparison.metric, metric_name)
    subject = f"{metric_name} of each class"
    if len(variants) == MAX_VARIANT_COLUMNS < len(comparison.variants):
        subject += f", for the {len(variants)} best variants on validation data"
    caption = format_caption(comparison, subject)
    return ReportTable(caption, ["class", CHANCE, *variants], rows).drop_blank_columns()


def build_test_threshold_table(comparison: Comparison) -> ReportTable:
    """Return precision, recall and false alarms, for each class and each variant that has every test set."""
    metrics_by_variant = {
        variant: [
            [run.get_test_metrics(comparison.level) for run in seeds]
            for seeds in comparison.runs[variant].values()
        ]
        for variant in filter(comparison.is_complete, comparison.variants)
    }
    caption = f"Test metrics at each class's threshold, at {comparison.level} level."
    if len(comparison.all_runs) > len(comparison.runs):
        caption += " Each run has its own thresholds, and each value is a mean over runs."
    return build_threshold_table(caption + _describe_data(comparison), metrics_by_variant)


def build_held_out_table(comparison: Comparison) -> ReportTable:
    """Return a row for each variant and a column for each test set."""
    rows: list[list[object]] = []
    chance_key = f"{comparison.metric}_chance"
    chance_levels = [
        run.get_test_metric(comparison.level, chance_key) for run in comparison.test_sets.values()
    ]
    if any(chance_levels):
        rows.append([CHANCE, *chance_levels])
    for variant in comparison.variants:
        scores = {
            test_set: list_scores(comparison.estimate_score(variant, [test_set]))[-1]
            for test_set in comparison.runs[variant]
        }
        rows.append([variant, *map(scores.get, comparison.test_sets)])
    caption = format_caption(comparison, f"Test {comparison.metric_name} on each test set")
    return ReportTable(caption, ["setting", *comparison.test_sets], rows)


def build_difference_tables(comparison: Comparison, baseline: str | None) -> tuple[ReportTable, ReportTable]:
    """Return the paired differences overall, and those for each class and each test set."""
    overall_rows: list[list[object]] = []
    detailed_rows: list[list[object]] = []
    for variant, other_variant, test_sets in comparison.iter_pairs(baseline):
        pair = [variant, other_variant]
        scope = "all" if len(test_sets) == len(comparison.test_sets) > 1 else " + ".join(test_sets)
        *class_differences, mean = _compare_variants(comparison, variant, other_variant, test_sets)
        overall_rows.append([*pair, scope, *mean])
        if len(class_differences) > 1:
            for label, difference in zip(comparison.classes, class_differences, strict=True):
                detailed_rows.append([*pair, scope, label, *difference])
        if len(test_sets) > 1:
            for test_set in test_sets:
                mean = _compare_variants(comparison, variant, other_variant, [test_set])[-1]
                detailed_rows.append([*pair, test_set, "mean", *mean])
    caption = format_caption(comparison, f"Paired differences in {comparison.metric_name}")
    return (
        ReportTable(caption, ["setting", "minus", "test set", "difference", "verdict"], overall_rows),
        ReportTable(
            caption, ["setting", "minus", "test set", "class", "difference", "verdict"], detailed_rows
        ),
    )


def build_breakdown_table(comparison: Comparison, column: str) -> ReportTable:
    """Return the best variants on each group of the metadata `column`, within each test set."""
    if not comparison.has_intervals:
        raise InputError(
            f"by={column} needs per-recording statistics, which the evaluator does not store for "
            f"metric={comparison.metric}. Choose another metric, or remove by=."
        )
    variants = comparison.variants[:MAX_VARIANT_COLUMNS]
    rows: list[list[object]] = []
    for test_set, example_run in comparison.test_sets.items():
        statistics = comparison.get_statistics(example_run)
        clusters = comparison.get_clusters(test_set)
        groups = get_subject_column(statistics, column)
        if groups.nunique() > MAX_GROUP_COUNT:
            raise InputError(f"by={column}: it has more than the limit of {MAX_GROUP_COUNT} values.")
        for group in sort_naturally(set(groups)):
            group_mask = groups == group
            group_clusters = clusters.where(group_mask, np.nan)
            scores = [_estimate_subset(comparison, variant, test_set, group_clusters) for variant in variants]
            recording_count = statistics.subjects["file"][group_mask].nunique()
            rows.append([test_set, group or "(blank)", recording_count, *scores])
    caption = format_caption(comparison, f"Test {comparison.metric_name} by {column}")
    return ReportTable(caption, ["test set", column, "recordings", *variants], rows)


def _attach_intervals(values: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> list[ValueWithInterval]:
    return [ValueWithInterval(*map(float, row)) for row in zip(values, lows, highs, strict=True)]


def _estimate_subset(
    comparison: Comparison, variant: str, test_set: str, clusters: pd.Series
) -> ValueWithInterval | None:
    """Return the mean over classes on the subjects whose `clusters` are not NaN; None without a run."""
    samples = []
    for run in comparison.runs[variant].get(test_set, []):
        statistics = comparison.get_statistics(run).metric_statistics[comparison.metric]
        samples.append(BootstrapSamples.from_statistics(statistics, clusters))
    return list_scores(estimate_metric(samples))[-1] if samples else None


def _compute_chance_levels(comparison: Comparison, keys: list[str]) -> list[float | None]:
    best_variant = comparison.variants[0]
    if not comparison.is_complete(best_variant):
        return [None for _ in keys]
    return [comparison.compute_mean(best_variant, key) for key in keys]


def _compare_variants(
    comparison: Comparison, variant: str, baseline: str, test_sets: list[str]
) -> list[tuple[ValueWithInterval, str]]:
    """Return `variant` minus `baseline`, and its significance, for each class and then for their average."""
    estimate = comparison.estimate_score(variant, test_sets, baseline)
    differences = _attach_intervals(estimate.value, *estimate.compute_interval())
    if not comparison.has_intervals:
        return [(difference, "no verdict without an interval") for difference in differences]
    seed_counts = [
        len(comparison.runs[name][test_set]) for name in (variant, baseline) for test_set in test_sets
    ]
    if min(seed_counts) < 2:
        return [(difference, "no verdict from one seed") for difference in differences]
    higher_is_better = comparison.get_metric_info(comparison.metric).higher_is_better
    return [
        (difference, _describe_significance(difference, variant, baseline, higher_is_better))
        for difference in differences
    ]


def _describe_significance(
    difference: ValueWithInterval, variant: str, baseline: str, higher_is_better: bool
) -> str:
    if math.isnan(difference.low):
        return "no verdict: too few groups hold the behaviour"
    if difference.low <= 0 <= difference.high:
        return "cannot tell them apart"
    is_higher = difference.low > 0
    return f"{variant if is_higher == higher_is_better else baseline} is better"


def _describe_clusters(comparison: Comparison) -> str:
    return "recordings" if comparison.cluster_column == "file" else f"groups of {comparison.cluster_column}"


def _describe_data(comparison: Comparison) -> str:
    return " The data is synthetic." if any(run.is_synthetic for run in comparison.all_runs) else ""


def format_caption(comparison: Comparison, subject: str) -> str:
    """Return `subject`, followed by the level and by what the intervals allow for."""
    intervals = "without intervals"
    if comparison.has_intervals:
        intervals = f"with 95% intervals over {_describe_clusters(comparison)}"
        if any(len(seeds) > 1 for test_sets in comparison.runs.values() for seeds in test_sets.values()):
            intervals += " and seeds"
    return f"{subject}, at {comparison.level} level, {intervals}.{_describe_data(comparison)}"
