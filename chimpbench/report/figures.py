"""The figures of a report. Each plot function returns None if it has nothing to show."""

import math
from collections.abc import Callable
from statistics import median
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from chimpbench.console import format_cell
from chimpbench.metrics.calls import FRAME_LEVEL
from chimpbench.metrics.evaluation_result import get_confusion_unit
from chimpbench.report.comparison import Comparison
from chimpbench.report.figure_rendering import COLOURS
from chimpbench.report.runs import Run
from chimpbench.report.tables import list_scores

PANEL_INCHES = 2.9
MAX_PANEL_COUNT = 30
MAX_RUNS_PER_VARIANT = 15
MAX_HEAT_MAP_ROWS = 30
MAX_LEGEND_CHARACTERS = 70
UNIT_TICKS = (0, 0.5, 1)
# The axis label of each column of history.csv.
LEARNING_CURVE_LABELS = {"train/loss": "training loss", "val/score": "validation score"}
# The axis label of each entry of run.json, and the size of the axis's unit.
COST_AXES = {"speed": ("times real time, on one core or GPU", 1), "parameters": ("million parameters", 1e6)}


def plot_precision_recall(comparison: Comparison) -> Figure | None:
    """Plot a panel for each class, with a curve for each run and the chance level of each test set."""
    classes = comparison.classes
    if comparison.level == FRAME_LEVEL:
        classes = classes[1:]  # the background has no curve
    classes = classes[:MAX_PANEL_COUNT]
    if not classes:
        return None
    figure, panels = _create_panels(comparison, len(classes))
    panels_by_label = dict(zip(classes, panels, strict=True))
    for run, line_style in _list_plotted_runs(comparison):
        curves = run.read_table("curves", ("label",), ("precision", "recall"))
        for label, curve in curves[curves["label"].isin(classes)].groupby("label"):
            recall = [0, *curve["recall"]]
            precision = [curve["precision"].iloc[0], *curve["precision"]]
            panels_by_label[label].plot(recall, precision, drawstyle="steps-pre", **line_style)
    column_count = _count_panel_columns(len(panels))
    for index, (label, panel) in enumerate(panels_by_label.items()):
        chance_key = f"ap_chance/{label}"
        chance_levels = {
            run.get_test_metric(comparison.level, chance_key) for run in comparison.test_sets.values()
        }
        panel.hlines(sorted(filter(None, chance_levels)), 0, 1, color="grey", linestyle=":", lw=1)
        panel.set(title=fill(label, 30 if column_count < 6 else 22), xlim=(0, 1.02), ylim=(0, 1.02))
        # Only the outer panels have ticks, which take most of the time to draw.
        is_bottom = index + column_count >= len(panels)
        is_left = index % column_count == 0
        panel.set(xticks=UNIT_TICKS if is_bottom else [], xlabel="recall" if is_bottom else "")
        panel.set(yticks=UNIT_TICKS if is_left else [], ylabel="precision" if is_left else "")
    return figure if any(panel.lines for panel in panels) else None


def plot_learning_curves(comparison: Comparison) -> Figure | None:
    """Plot each run's training loss and validation score by epoch."""
    figure, panels = _create_panels(comparison, len(LEARNING_CURVE_LABELS))
    for run, line_style in _list_plotted_runs(comparison):
        history = run.read_table("history", (), ("epoch", *LEARNING_CURVE_LABELS))
        for panel, column in zip(panels, LEARNING_CURVE_LABELS, strict=True):
            epochs = history.dropna(subset=column)
            if len(epochs):
                panel.plot(
                    epochs["epoch"], epochs[column], marker="." if len(epochs) < 3 else None, **line_style
                )
    for panel, label in zip(panels, LEARNING_CURVE_LABELS.values(), strict=True):
        panel.set(xlabel="epoch", ylabel=label)
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure if panels[0].lines else None


def plot_heat_map(comparison: Comparison) -> Figure | None:
    """Plot variants by test sets, with a frame around each test set's best variant on validation data."""
    variants = comparison.variants[:MAX_HEAT_MAP_ROWS]
    test_sets = list(comparison.test_sets)
    if len(test_sets) < 2:
        return None
    values = np.full((len(variants), len(test_sets)), np.nan)
    for row, column in np.ndindex(values.shape):
        if test_sets[column] in comparison.runs[variants[row]]:
            values[row, column] = comparison.estimate_score(variants[row], [test_sets[column]]).value[-1]
    labels = [fill(variant, 40) for variant in variants]
    line_count = max(label.count("\n") for label in labels) + 1
    width_inches = 4 + 0.65 * len(test_sets)
    height_inches = 1.3 + len(variants) * (0.25 + 0.15 * line_count)
    figure = Figure((width_inches, height_inches), layout="constrained")
    panel = _plot_matrix(figure, values, labels, test_sets, format_cell)
    for column, test_set in enumerate(test_sets):
        scored_rows = [
            (comparison.compute_validation_score(variant, test_set), row)
            for row, variant in enumerate(variants)
            if test_set in comparison.runs[variant]
        ]
        if len(scored_rows) > 1 and all(score is not None for score, _ in scored_rows):
            _, best_row = max(scored_rows)
            panel.add_patch(Rectangle((column, best_row), 1, 1, fill=False, color=COLOURS[1], lw=2))
    panel.set_title(f"test {comparison.metric_name}")
    return figure


def plot_confusion_matrix(comparison: Comparison) -> Figure | None:
    """Plot the row-normalized confusion matrix of the best variant's first run."""
    run = comparison.get_runs(comparison.variants[0])[0]
    unit = get_confusion_unit(comparison.level)
    table = run.read_table("confusion", ("true", "predicted"), (unit,))
    labels = comparison.classes
    if table.empty or len(labels) > MAX_HEAT_MAP_ROWS:
        return None
    counts = table[unit].to_numpy().reshape(len(labels), len(labels))
    percentages = 100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    figure = Figure((2.2 + 0.4 * len(labels), 1.7 + 0.32 * len(labels)), layout="constrained")
    panel = _plot_matrix(figure, percentages, labels, labels, _format_percentage)
    panel.set(xlabel="predicted", ylabel="annotated", title=f"% of each label's {unit}")
    return figure


def plot_cost(comparison: Comparison) -> Figure | None:
    """Plot each variant's test metric against its speed and against its parameter count."""
    figure, panels = _create_panels(comparison, len(COST_AXES))
    for rank, variant in enumerate(filter(comparison.is_complete, comparison.variants)):
        score = list_scores(comparison.estimate_score(variant, list(comparison.test_sets)))[-1]
        if math.isnan(score.value):
            continue
        colour = COLOURS[rank] if rank < len(COLOURS) else "lightgrey"
        error_bar = np.nan_to_num([[score.value - score.low], [score.high - score.value]]).clip(0)
        for panel, (key, (_, unit)) in zip(panels, COST_AXES.items(), strict=True):
            if costs := [run.record[key] for run in comparison.get_runs(variant) if key in run.record]:
                cost = median(costs) / unit
                panel.errorbar(cost, score.value, error_bar, fmt="o", color=colour, zorder=1000 - rank)
    if not all(panel.lines for panel in panels):
        return None
    for panel, (label, _) in zip(panels, COST_AXES.values(), strict=True):
        panel.set(xscale="log", xlabel=label, ylabel=f"test {comparison.metric_name}")
        minimum, maximum = panel.get_xlim()
        panel.set_xlim(minimum / 1.5, maximum * 1.5)
        panel.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_locator=NullLocator())
        panel.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    return figure


def _format_percentage(percentage: float) -> str:
    return f"{percentage:.0f}" if percentage >= 0.5 else ""


def _plot_matrix(
    figure: Figure,
    values: np.ndarray,
    row_labels: list[str],
    column_labels: list[str],
    format_value: Callable[[float], str],
) -> Axes:
    """Add a panel of shaded cells to `figure`, each labelled with its value, and return it."""
    panel = figure.add_subplot()
    panel.pcolormesh(values, cmap="Blues", edgecolors="white")
    dark_threshold = np.nanmin(values) + 0.6 * (np.nanmax(values) - np.nanmin(values))
    for (row, column), value in np.ndenumerate(values):
        colour = "white" if value > dark_threshold else "black"
        if text := format_value(value):
            panel.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=colour, in_layout=False)
    panel.set_xticks(
        np.arange(len(column_labels)) + 0.5, column_labels, rotation=40, ha="right", rotation_mode="anchor"
    )
    panel.set_yticks(np.arange(len(row_labels)) + 0.5, row_labels)
    panel.set(ylim=(len(row_labels), 0), frame_on=False)
    return panel


def _count_panel_columns(panel_count: int) -> int:
    if panel_count <= 8:
        return min(panel_count, 4)
    return 5 if panel_count <= 20 else 6


def _create_panels(comparison: Comparison, panel_count: int) -> tuple[Figure, list[Axes]]:
    """Return a figure with a grid of panels above a legend of the best variants, and those panels."""
    column_count = _count_panel_columns(panel_count)
    row_count = math.ceil(panel_count / column_count)
    width_inches = min(12.0, max(column_count * PANEL_INCHES, 6.0))
    panel_inches = min(PANEL_INCHES, width_inches / column_count)

    labels = [fill(variant, MAX_LEGEND_CHARACTERS) for variant in comparison.variants[: len(COLOURS)]]
    label_inches = 0.7 + 0.07 * min(MAX_LEGEND_CHARACTERS, max(map(len, labels)))
    legend_column_count = max(1, min(len(labels), int(width_inches / label_inches)))
    line_count = sum(label.count("\n") + 1 for label in labels)
    legend_inches = 0.2 * math.ceil(line_count / legend_column_count) + 0.2

    figure = Figure((width_inches, row_count * panel_inches + legend_inches), layout="constrained")
    handles = [Line2D([], [], color=colour) for colour in COLOURS[: len(labels)]]
    figure.legend(handles, labels, loc="outside lower center", ncols=legend_column_count, frameon=False)
    return figure, [figure.add_subplot(row_count, column_count, index + 1) for index in range(panel_count)]


def _list_plotted_runs(comparison: Comparison) -> list[tuple[Run, dict[str, Any]]]:
    """Return the runs of the best variants with their line styles, in the order in which to draw them."""
    plotted_runs = []
    for variant, colour in zip(comparison.variants, COLOURS, strict=False):
        runs = comparison.get_runs(variant)[:MAX_RUNS_PER_VARIANT]
        line_style: dict[str, Any] = {"color": colour}
        if len(runs) > 1:
            line_style |= {"lw": 0.9, "alpha": 0.7}
        plotted_runs += [(run, line_style) for run in runs]
    return plotted_runs[::-1]  # so that the best is on top
