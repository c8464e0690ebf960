"""`analysis.html`, with its tables and figures as files."""

from functools import partial
from pathlib import Path

import pandas as pd

from chimpbench.analysis.results import Analysis
from chimpbench.files import write_text
from chimpbench.report import analysis_figures
from chimpbench.report.figure_rendering import render_figure, save_files
from chimpbench.report.table_rendering import ReportTable, ValueWithInterval
from chimpbench.report.templates import render_template

# By the name of the figure's files.
PLOT_FUNCTIONS = {
    "timeline": analysis_figures.plot_timeline,
    "shares": analysis_figures.plot_time_budgets,
    "rates": analysis_figures.plot_rates,
    "efficiency": analysis_figures.plot_efficiency,
    "time_of_day": analysis_figures.plot_time_of_day,
    "beats": analysis_figures.plot_beats,
    "durations": analysis_figures.plot_durations,
}
ESTIMATE_UNITS = {
    "shares": "fraction of time",
    "rates": "events per hour",
    "efficiency": "seconds",
    "durations": "seconds",
}
MAX_TABLE_ROWS = 200


def save_analysis(analysis: Analysis, directory: Path) -> None:
    """Write the page, the CSV tables and the figures to `directory`."""
    is_synthetic = bool(analysis.study.info.get("synthetic"))
    files: dict[str, bytes | pd.DataFrame] = {f"{name}.csv": table for name, table in analysis.tables.items()}
    figures = {}
    for name, plot_function in PLOT_FUNCTIONS.items():
        if figure := render_figure(partial(plot_function, analysis), is_synthetic):
            figures[name] = figure
            files |= {f"figures/{name}.{suffix}": data for suffix, data in figure.export_files().items()}
    save_files(directory, files)
    tables = {
        name: _build_report_table(analysis.tables[name], unit, name)
        for name, unit in ESTIMATE_UNITS.items()
        if name in figures
    }
    if "corrected_rates" in analysis.tables:
        estimates = analysis.tables["corrected_rates"]
        tables["corrected_rates"] = _build_report_table(estimates, ESTIMATE_UNITS["rates"], "corrected_rates")
    page = render_template(
        "analysis.html", analysis=analysis, figures=figures, tables=tables, is_synthetic=is_synthetic
    )
    write_text(directory / "analysis.html", page)


def _build_report_table(estimates: pd.DataFrame, unit: str, name: str) -> ReportTable:
    rows = [
        [*keys, ValueWithInterval(value, low, high), cluster_count]
        for *keys, value, low, high, cluster_count in estimates.head(MAX_TABLE_ROWS).itertuples(index=False)
    ]
    header = [*estimates.columns[:-4], unit, "clusters"]
    return ReportTable(f"From {name}.csv, with 95% intervals.", header, rows)
