"""`calibration.html`, with its tables and its figure as files."""

import math
from functools import partial
from pathlib import Path
from textwrap import shorten

import pandas as pd
from matplotlib.figure import Figure

from chimpbench.analysis.calibration import CalibrationReport
from chimpbench.files import write_text
from chimpbench.report.figure_rendering import COLOURS, render_figure, save_files
from chimpbench.report.table_rendering import ReportTable, ValueWithInterval
from chimpbench.report.templates import render_template
from chimpbench.study.tables import Study

MAX_PANELS = 12
PANELS_PER_ROW = 3


def save_calibration(report: CalibrationReport, prediction: Study, directory: Path) -> None:
    """Write the page, the CSV tables, the figure and `calibration.json` to `directory`."""
    figure = render_figure(partial(_plot_precision, report), bool(prediction.info.get("synthetic")))
    assert figure is not None
    files: dict[str, bytes | pd.DataFrame] = {
        "precision.csv": report.strata,
        "thresholds.csv": report.thresholds,
    }
    save_files(
        directory, files | {f"precision.{suffix}": data for suffix, data in figure.export_files().items()}
    )
    report.calibration.save(directory)
    thresholds = ReportTable(
        f"From thresholds.csv, for a precision of {report.calibration.min_precision:g}.",
        ["label", "threshold", "precision", "detections kept", "fraction of the correct ones kept"],
        [
            [*row[:2], ValueWithInterval(*row[2:5]), *row[5:]]
            for row in report.thresholds.itertuples(index=False)
        ],
    )
    strata = ReportTable(
        "From precision.csv, with 95% intervals.",
        ["label", "lowest score", "detections", "reviewed", "correct", "unsure", "precision", "from here up"],
        [
            [*row[:6], ValueWithInterval(*row[6:9]), ValueWithInterval(*row[9:])]
            for row in report.strata.itertuples(index=False)
        ],
    )
    page = render_template(
        "calibration.html",
        title=prediction.name,
        warnings=report.warnings,
        figures={"precision": figure},
        thresholds=thresholds,
        strata=strata,
    )
    write_text(directory / "calibration.html", page)


def _plot_precision(report: CalibrationReport) -> Figure:
    labels = report.strata.groupby("label")["detections"].sum().nlargest(MAX_PANELS).index
    column_count = min(PANELS_PER_ROW, len(labels))
    row_count = math.ceil(len(labels) / column_count)
    figure = Figure(figsize=(max(5.0, 3.2 * column_count), 2.6 * row_count + 0.5), layout="constrained")
    for index, label in enumerate(sorted(labels)):
        axes = figure.add_subplot(row_count, column_count, index + 1)
        strata = report.strata[report.strata["label"].eq(label)]
        scores = strata["min_score"]
        axes.fill_between(
            scores, strata["low_above"], strata["high_above"], color=COLOURS[0], alpha=0.2, lw=0
        )
        axes.plot(scores, strata["precision_above"], color=COLOURS[0], label="from this score up")
        axes.plot(scores, strata["precision"], ".", color=COLOURS[1], label="in this stratum")
        axes.axhline(report.calibration.min_precision, color="grey", linestyle=":", label="requested")
        if label in report.calibration.thresholds:
            axes.axvline(report.calibration.thresholds[label], color="grey", linewidth=0.8)
        axes.set(
            title=shorten(label, 40) or label[:40], xlabel="score", ylabel="precision", ylim=(-0.03, 1.03)
        )
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    return figure
