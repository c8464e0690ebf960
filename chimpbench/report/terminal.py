"""Printing a run's main metrics."""

from collections.abc import Mapping, Sequence

from chimpbench.console import log_warning, print_result, print_table
from chimpbench.metrics.base import Metrics
from chimpbench.metrics.tracks import TRACKING_METRIC_INFO
from chimpbench.report.caveats import VALIDATION_CAVEAT, describe_intervals
from chimpbench.report.metric_names import (
    AUXILIARY_SUFFIXES,
    SHIPPED_METRIC_INFO,
    has_test_metrics,
    list_classes,
    list_metric_names,
    select_metrics,
)
from chimpbench.report.table_rendering import ReportTable
from chimpbench.report.thresholds import build_threshold_table

# The metric under each heading of a table with a row for each class.
BEHAVIOUR_COLUMNS = {
    "AP": "ap",
    "95% from": "ap_low",
    "to": "ap_high",
    "chance": "ap_chance",
    "AP, no collar": "ap_no_collar",
    "F1": "f1",
    "accuracy": "accuracy",
}
CALL_COLUMNS = {"AP": "ap", "chance AP": "ap_chance", "frame F1": "f1", "event F1": "event_f1"}
BOX_COLUMNS = {
    "AP at IoU 0.5": "ap50",
    "95% from": "ap50_low",
    "to": "ap50_high",
    "at 0.45": "ap45",
    "COCO 0.5:0.95": "ap50_95",
}
OVERALL_CALL_METRICS = (
    "accuracy",
    "f1_weighted",
    "f1_macro",
    "event_f1",
    "ap",
    "kappa",
    "false_alarms_per_hour",
)
# The metrics whose intervals are compared with chance, and what each calls its average over classes.
AVERAGE_NAMES = {
    "ap": "the mean",
    "ap50": "the mean",
    "balanced_accuracy": "all classes",
    "accuracy": "all classes",
    "f1_weighted": "all classes",
    "f1_macro": "all classes",
}


def print_metrics(metrics: Metrics) -> None:
    """Print the test metrics of a `metrics.json`, or its validation metrics if there is no test set."""
    if has_test_metrics(metrics):
        _print_split_metrics(select_metrics(metrics, "test/"))
    else:
        print_result(VALIDATION_CAVEAT)
        _print_split_metrics(select_metrics(metrics, "val/"))


def _print_split_metrics(metrics: Metrics) -> None:
    """Print the main metrics for each class, any that a plug-in adds, and what they exclude."""
    if "event_f1" in metrics:
        _print_class_table(metrics, CALL_COLUMNS, has_mean=False)
        _print_overall_table(metrics, OVERALL_CALL_METRICS, "always background")
    elif "ap" in metrics:
        _print_class_table(metrics, BEHAVIOUR_COLUMNS)
    if "balanced_accuracy" in metrics:
        _print_overall_table(metrics, ["balanced_accuracy"], "chance")
    if "ap50" in metrics:
        _print_class_table(metrics, BOX_COLUMNS)
    if "mota" in metrics:
        print_table(list(TRACKING_METRIC_INFO), [[metrics.get(name) for name in TRACKING_METRIC_INFO]])
    thresholds = build_threshold_table("", {"run": [[metrics]]}).select_group("run")
    if thresholds.rows:
        print_table(thresholds.header, thresholds.rows)
    _print_other_metrics(metrics)
    for caveat in _list_interval_caveats(metrics):
        print_result(caveat)
    _print_coverage(metrics)


def _get_value_and_bounds(metrics: Metrics, name: str, class_suffix: str = "") -> list[float | None]:
    """Return a metric's value, its lower and upper bounds, and its chance level."""
    return [metrics.get(name + suffix + class_suffix) for suffix in ("", *AUXILIARY_SUFFIXES)]


def _print_overall_table(metrics: Metrics, names: Sequence[str], chance_heading: str) -> None:
    header = ["all classes", "", "95% from", "to", chance_heading]
    rows: list[list[object]] = [[name, *_get_value_and_bounds(metrics, name)] for name in names]
    table = ReportTable("", header, rows).drop_blank_columns()
    print_table(table.header, table.rows)


def _print_class_table(metrics: Metrics, columns: Mapping[str, str], has_mean: bool = True) -> None:
    # Whole recordings have no collar, and validation metrics have no interval.
    columns = {
        heading: name for heading, name in columns.items() if name in metrics or list_classes(metrics, name)
    }
    names = list(columns.values())
    rows = [
        [label, *(metrics.get(f"{name}/{label}") for name in names)]
        for label in list_classes(metrics, names[0])
    ]
    if has_mean:
        rows.append(["mean", *map(metrics.get, names)])
    print_table(["class", *columns], rows)


def _print_other_metrics(metrics: Metrics) -> None:
    """Print the metrics of a plug-in evaluator, or all of them if no shipped table applies."""
    names = [name for name in list_metric_names(metrics, "") if name != "score"]
    if metrics.keys() & {"ap", "ap50"}:
        names = [name for name in names if name not in SHIPPED_METRIC_INFO]
    rows = []
    for name in names:
        for class_suffix in ["", *(f"/{label}" for label in list_classes(metrics, name))]:
            value, low, high, _ = _get_value_and_bounds(metrics, name, class_suffix)
            rows.append([name + class_suffix, value, low, high])
    if any(f"{name}_low" in metrics for name in names):
        print_table(["metric", "value", "95% from", "to"], rows)
    elif rows:
        print_table(["metric", "value"], [row[:2] for row in rows])


def _list_interval_caveats(metrics: Metrics) -> list[str]:
    """Return a sentence for each main metric that is not clearly above chance, or that has no interval."""
    caveats = []
    names = [name for name in AVERAGE_NAMES if f"{name}_low" in metrics]
    for name in names:
        suffixes = {AVERAGE_NAMES[name]: ""}
        suffixes |= {repr(label): f"/{label}" for label in list_classes(metrics, f"{name}_low")}
        intervals = {}
        for subject, suffix in suffixes.items():
            value, *interval = _get_value_and_bounds(metrics, name, suffix)
            if value is not None:
                intervals[subject] = tuple(interval)
        display_name = SHIPPED_METRIC_INFO[name].display_name
        caveats += describe_intervals(display_name, intervals, "test recordings", name == names[0])
    return caveats


def _print_coverage(metrics: Metrics) -> None:
    unit = "frames" if metrics.keys() & {"event_f1", "frames"} and "ap_no_collar" not in metrics else "points"
    count = metrics.get("points", metrics.get("frames"))
    if "recordings" in metrics:
        points = "" if count is None else f"{count:,} {unit} in "
        print_result(f"Evaluated on {points}{metrics['recordings']:,} recordings.")
    if "track_coverage" in metrics:
        print_result(
            f"{metrics['track_coverage']:.1%} of the points on annotated tracks were detected and scored. "
            "The rest rank last."
        )
    if failed_count := metrics.get("failed_recordings"):
        log_warning(f"{failed_count:,} test recordings could not be scored, and are not in these metrics.")
    if unscored_count := metrics.get("unscored_recordings"):
        log_warning(f"{unscored_count:,} labelled recordings have no score, and are not in these metrics.")
    if unscored_count := metrics.get("unscored_points"):
        log_warning(f"{unscored_count:,} reviewed {unit} have no score, and are not in these metrics.")
