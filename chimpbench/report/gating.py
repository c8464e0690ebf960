"""The figure from which to choose an audio gate's threshold."""

from itertools import cycle
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from chimpbench.report.figure_rendering import COLOURS, render_figure, save_files

TICK_THRESHOLDS = (0.01, 0.1, 0.5, 0.9)
MIN_TICK_SPACING = 0.05


def save_gate_curve(curve: pd.DataFrame, directory: Path, synthetic: bool) -> None:
    """Write the result of `compute_gate_curve` as `gate.csv`, `gate.svg` and `gate.pdf`."""
    files: dict[str, bytes | pd.DataFrame] = {"gate.csv": curve}
    if figure := render_figure(lambda: _plot_gate_curve(curve), synthetic):
        files |= {f"gate.{suffix}": contents for suffix, contents in figure.export_files().items()}
    save_files(directory, files)


def _plot_gate_curve(curve: pd.DataFrame) -> Figure | None:
    if curve.empty:
        return None
    figure = Figure((6, 4), layout="constrained")
    axes = figure.add_subplot()
    class_curves = dict(iter(curve.groupby("label")))
    lines = []
    for class_curve, colour in zip(class_curves.values(), cycle(COLOURS)):
        lines += axes.plot(class_curve["skipped"], class_curve["recall"], ".-", color=colour)
    lines += axes.plot([0, 1], [1, 0], ":", color="grey")
    axes.legend(lines, [*class_curves, "skipping at random"], frameon=False)
    ticks = curve[curve["threshold"].isin(TICK_THRESHOLDS)].drop_duplicates("threshold")
    ticks = ticks[ticks["skipped"].diff().fillna(1) > MIN_TICK_SPACING]
    top_axis = axes.secondary_xaxis("top")
    top_axis.set_xticks(ticks["skipped"], [f"{threshold:g}" for threshold in ticks["threshold"]])
    top_axis.set_xlabel("gate_threshold")
    axes.set(xlabel="fraction of time skipped by the video stages", ylabel="fraction of events that pass")
    axes.set(xlim=(-0.01, 1), ylim=(0, 1.02))
    return figure
