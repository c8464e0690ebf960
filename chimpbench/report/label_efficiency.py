"""The table and the figure of the test metric against the amount of training labels."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from textwrap import fill

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from chimpbench.report.comparison import Comparison
from chimpbench.report.config_diff import LABEL_AMOUNT_KEYS, ConfigValues, get_variant_names
from chimpbench.report.figure_rendering import COLOURS
from chimpbench.report.runs import Run
from chimpbench.report.table_rendering import FormattedValue, ReportTable, ValueWithInterval
from chimpbench.report.tables import CHANCE, format_caption, list_scores

TRAIN_FRACTION_KEY, EXAMPLES_PER_CLASS_KEY = LABEL_AMOUNT_KEYS
AXIS_LABELS = {
    TRAIN_FRACTION_KEY: "fraction of the training data",
    EXAMPLES_PER_CLASS_KEY: "examples per class",
}
# All the examples are not one number per class, so they are drawn at this multiple of the largest number.
ALL_EXAMPLES_FACTOR = 4
MARKERS = "os^"
MAX_SERIES_COUNT = len(COLOURS) * len(MARKERS)
MAX_LEGEND_CHARACTERS = 45
# The distance between the error bars of neighbouring series, as a fraction of the axis.
SERIES_OFFSET = 0.008


@dataclass(frozen=True)
class AmountScore:
    """One variant's score, as a point of the figure.

    Attributes:
        series: The variant's name without `key`.
        key: The config key that sets the amount.
        amount: The value of `key`; None for all labels.
        recording_count: The mean number of training recordings, if the runs record it. Likewise `hours`.
    """

    series: str
    key: str
    amount: float | None
    recording_count: float | None
    hours: float | None
    score: ValueWithInterval
    chance: float | None
    run_count: int


def list_amount_scores(
    comparison: Comparison, config_differences: Mapping[Run, ConfigValues]
) -> list[AmountScore]:
    """Return a point for each key that varies and each variant, by series in order of validation score."""
    variants = list(filter(comparison.is_complete, comparison.variants))
    identities = {variant: comparison.get_runs(variant)[0].record["identity"] for variant in variants}
    keys = [
        key for key in LABEL_AMOUNT_KEYS if len({identity.get(key) for identity in identities.values()}) > 1
    ]
    points = []
    for key in keys:
        series_names = get_variant_names(config_differences, omitted_keys=[key])
        series_points: dict[str, list[AmountScore]] = {}
        for variant, identity in identities.items():
            if key not in identity and any(other_key in identity for other_key in keys):
                continue  # it belongs to the other key's panel
            runs = comparison.get_runs(variant)
            point = AmountScore(
                series=series_names[runs[0]],
                key=key,
                amount=identity.get(key),
                recording_count=_compute_mean(runs, "train/recordings"),
                hours=_compute_mean(runs, "train/hours"),
                score=list_scores(comparison.estimate_score(variant, list(comparison.test_sets)))[-1],
                chance=comparison.compute_mean(variant, f"{comparison.metric}_chance"),
                run_count=len(runs),
            )
            series_points.setdefault(point.series, []).append(point)
        for series in series_points.values():
            points += sorted(series, key=lambda point: point.amount or math.inf)
    return points


def build_label_efficiency_table(comparison: Comparison, points: list[AmountScore]) -> ReportTable:
    """Return a row for each of `points`."""
    header = ["setting", "key", "amount", "training recordings", "training hours"]
    header += [comparison.metric_name, CHANCE, "runs"]
    rows: list[list[object]] = []
    for point in points:
        recording_count = point.recording_count and FormattedValue(
            point.recording_count, f"{point.recording_count:.0f}"
        )
        amount = [point.key, _format_amount(point.amount), recording_count, point.hours]
        rows.append([point.series, *amount, point.score, point.chance, point.run_count])
    caption = format_caption(comparison, f"Test {comparison.metric_name} by amount of labels")
    return ReportTable(caption, header, rows).drop_blank_columns()


def plot_label_efficiency(comparison: Comparison, points: list[AmountScore]) -> Figure | None:
    """Plot a panel for each key of `points`, with a line for each of the best series."""
    keys = list(dict.fromkeys(point.key for point in points))
    if not keys:
        return None
    series_names = list(dict.fromkeys(point.series for point in points))[:MAX_SERIES_COUNT]
    styles = {
        name: {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index // len(COLOURS)]}
        for index, name in enumerate(series_names)
    }
    labels = [fill(name, MAX_LEGEND_CHARACTERS) for name in series_names]
    handles = [Line2D([], [], color=style["color"], marker=style["marker"]) for style in styles.values()]
    if any(point.chance for point in points):
        labels.append(CHANCE)
        handles.append(Line2D([], [], color="grey", linestyle=":", lw=1))
    legend_lines = [line for label in labels for line in label.split("\n")]
    width_inches = 5 * len(keys) + 0.7 + 0.07 * max(map(len, legend_lines))
    figure = Figure((width_inches, max(4, 0.5 + 0.21 * len(legend_lines))), layout="constrained")
    figure.legend(handles, labels, loc="outside right center", frameon=False)
    for panel, key in zip(figure.subplots(1, len(keys), sharey=True, squeeze=False)[0], keys, strict=True):
        _plot_panel(panel, [point for point in points if point.key == key and point.series in styles], styles)
        panel.set(xlabel=AXIS_LABELS[key], ylabel=f"test {comparison.metric_name}")
    return figure


def _plot_panel(panel: Axes, points: list[AmountScore], styles: Mapping[str, Mapping[str, str]]) -> None:
    """Plot `points`, which share a key. `styles` has the colour and marker of each series."""
    if not points:
        return
    has_separate_position = points[0].key == EXAMPLES_PER_CLASS_KEY
    all_labels_position = 1.0
    if has_separate_position:
        all_labels_position = ALL_EXAMPLES_FACTOR * max(point.amount or 1 for point in points)
    ticks = {point.amount or all_labels_position: _format_amount(point.amount) for point in points}
    axis_ratio = max(2, max(ticks) / min(ticks))
    for index, (name, style) in enumerate(styles.items()):
        series = [point for point in points if point.series == name]
        if not series:
            continue
        offset = axis_ratio ** (SERIES_OFFSET * (index - (len(styles) - 1) / 2))
        positions = np.array([point.amount or all_labels_position for point in series]) * offset
        values, lows, highs = np.array(
            [(point.score.value, point.score.low, point.score.high) for point in series]
        ).T
        colour = style["color"]
        solid_count = len(series) - (has_separate_position and series[-1].amount is None)
        panel.vlines(positions, lows, highs, color=colour, lw=1, alpha=0.6)
        panel.plot(positions[:solid_count], values[:solid_count], color=colour, lw=1.3)
        panel.plot(
            positions, values, color=colour, marker=style["marker"], markersize=4, lw=1, linestyle="--"
        )
    if chance_levels := [point.chance for point in points if point.chance]:
        panel.axhline(fmean(chance_levels), color="grey", linestyle=":", lw=1)
    panel.set_xscale("log")
    panel.set_xticks(list(ticks), list(ticks.values()))
    panel.minorticks_off()


def _compute_mean(runs: list[Run], key: str) -> float | None:
    values = [run.metrics[key] for run in runs if run.metrics.get(key) is not None]
    return fmean(values) if values else None


def _format_amount(amount: float | None) -> str:
    return "all" if amount is None else f"{amount:g}"
