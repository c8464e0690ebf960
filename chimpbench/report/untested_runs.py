"""The tables of the runs that have no test set, as with `split.test=[]`."""

from collections.abc import Mapping, Sequence

from chimpbench.report.glossary import get_summary_definitions, get_threshold_definitions
from chimpbench.report.metric_names import SHIPPED_METRIC_INFO, select_metrics
from chimpbench.report.runs import Run
from chimpbench.report.table_rendering import ReportTable
from chimpbench.report.thresholds import build_threshold_table

VALIDATION_METRICS = (
    "ap",
    "ap_no_collar",
    "ap50",
    "ap50_95",
    "f1",
    "balanced_accuracy",
    "f1_weighted",
    "f1_macro",
    "event_f1",
)


def get_validation_definitions(runs: Sequence[Run], tables: Mapping[str, ReportTable]) -> dict[str, str]:
    """Return the definitions, by term, that the result of `build_validation_tables` needs."""
    untested_runs = [run for run in runs if not run.is_tested]
    metrics = {name for run in untested_runs for name in select_metrics(run.metrics, "val/")}
    definitions = get_summary_definitions(metrics, untested_runs, has_intervals=False)
    if thresholds := tables.get("validation-thresholds"):
        definitions |= get_threshold_definitions(None, thresholds)
    return definitions


def build_validation_tables(variant_names: Mapping[Run, str]) -> dict[str, ReportTable]:
    """Return the tables by the stem of their files; none if every finished run was tested.

    Each run has its own rows, since it is a model to deploy, with its own thresholds.
    """
    runs = [run for run in variant_names if run.metrics and not run.is_tested]
    runs.sort(key=lambda run: -(run.metrics.get("val/score") or 0))
    metrics = {run: select_metrics(run.metrics, "val/") for run in runs}
    rows: list[list[object]] = [
        [run.directory.name, variant_names[run], *map(metrics[run].get, ("score", *VALIDATION_METRICS))]
        for run in runs
    ]
    metric_names = [SHIPPED_METRIC_INFO[name].display_name for name in VALIDATION_METRICS]
    summary = ReportTable("Validation metrics.", ["run", "setting", "validation", *metric_names], rows)
    thresholds = build_threshold_table(
        "Validation metrics at each class's threshold.",
        {run.directory.name: [[metrics[run]]] for run in runs},
        name_column="run",
    )
    tables = {"validation": summary.drop_blank_columns(), "validation-thresholds": thresholds}
    return {name: table for name, table in tables.items() if table.rows}
