"""The figures of an analysis: figures 4 and 5 of Bain et al., for any behaviours.

Each function returns None if the analysis has no data for its figure.
"""

import math
from itertools import cycle
from textwrap import fill, shorten

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from chimpbench.analysis.beats import CONTEXT_SECONDS, SAMPLE_RATE
from chimpbench.analysis.groups import get_clusters
from chimpbench.analysis.results import Analysis
from chimpbench.media.thumbnails import draw_spectrogram
from chimpbench.report.figure_rendering import COLOURS

MAX_PANELS = 12
MAX_TIME_OF_DAY_PANELS = 4
MAX_GROUPS = 25
MAX_SUBJECTS = 30
MAX_POINTS = 300
VISIBLE_COLOUR = "#ebebeb"


def plot_timeline(analysis: Analysis) -> Figure | None:
    """Plot a row of events for each of the subjects with the most events."""
    labels = _rank_labels(analysis.tables["bouts"])[: len(COLOURS)]
    subjects = analysis.budgets.find_busiest_subjects(MAX_SUBJECTS)
    subjects = [
        subject for subject in subjects if len(subject.events.start) and len(subject.visible_intervals)
    ]
    if not subjects:
        return None
    subjects.sort(key=lambda subject: (subject.file, subject.track))
    individuals = analysis.tables["budgets"].groupby(["file", "track"])["individual"].first()
    figure = Figure((9, 1.2 + 0.25 * len(subjects)), layout="constrained")
    axes = figure.add_subplot()
    tick_labels = []
    for row, subject in enumerate(subjects):
        visible_bars = [(start, end - start) for start, end in subject.visible_intervals]
        axes.broken_barh(visible_bars, (row - 0.4, 0.8), color=VISIBLE_COLOUR)
        for label, colour in zip(labels, COLOURS, strict=False):
            events = subject.events[subject.events.label == analysis.classes.index(label)]
            event_bars = list(zip(events.start, events.end - events.start, strict=True))
            axes.broken_barh(event_bars, (row - 0.3, 0.6), facecolor=colour, edgecolor=colour, lw=0.8)
        name = individuals.get((subject.file, subject.track)) or subject.track
        tick_labels.append(f"{subject.file.rpartition('/')[2][-40:]}  {name[-30:]}")
    axes.set_yticks(range(len(subjects)), tick_labels, fontsize=7)
    axes.set(xlabel="seconds", ylim=(len(subjects) - 0.4, -0.6), xlim=(0, None))
    handles = [Patch(color=colour) for colour in (*COLOURS[: len(labels)], VISIBLE_COLOUR)]
    figure.legend(handles, [*labels, "in view"], loc="outside lower center", ncols=4, frameon=False)
    return figure


def plot_time_budgets(analysis: Analysis) -> Figure | None:
    """Plot the fraction of observed time that each group spends on each behaviour."""
    columns = analysis.group_columns
    points = _compute_cluster_ratios(analysis.subjects, columns, "seconds", "watched_seconds")
    return _plot_estimates(analysis.tables["shares"], points, columns, "% of observed time", scale=100)


def plot_rates(analysis: Analysis) -> Figure | None:
    """Plot each group's events per hour for each behaviour, point events included."""
    points = _compute_cluster_ratios(analysis.subjects, analysis.group_columns, "count", "hours")
    return _plot_estimates(analysis.tables["rates"], points, analysis.group_columns, "events per hour")


def plot_efficiency(analysis: Analysis) -> Figure | None:
    """Plot the time that each group spends for each success."""
    if analysis.efforts is None:
        return None
    points = _compute_cluster_ratios(analysis.efforts, analysis.group_columns, "seconds", "rewards")
    unit = f"seconds for each event of {analysis.reward_label}"
    return _plot_estimates(analysis.tables["efficiency"], points, analysis.group_columns, unit)


def plot_durations(analysis: Analysis) -> Figure | None:
    """Plot the durations of each group's bouts, and their mean."""
    columns = analysis.duration_group_columns
    points = analysis.timed_bouts[["label", *columns]].assign(value=analysis.timed_bouts["seconds"])
    return _plot_estimates(analysis.tables["durations"], points, columns, "seconds in a bout")


def plot_time_of_day(analysis: Analysis) -> Figure | None:
    """Plot the density of each behaviour's bouts and of the recording effort, and their ratio below."""
    table = analysis.tables["time_of_day"]
    labels = [label for label in _rank_labels(analysis.tables["bouts"]) if table["label"].eq(label).any()]
    labels = labels[:MAX_TIME_OF_DAY_PANELS]
    if not labels:
        return None
    figure = Figure((max(5, 2.9 * len(labels)), 4.6), layout="constrained")
    axes_grid = figure.subplots(2, len(labels), sharex=True, squeeze=False)
    for (density_axes, rate_axes), label in zip(axes_grid.T, labels, strict=True):
        rows = table[table["label"] == label]
        handles = [
            density_axes.fill_between(rows["hour"], rows["effort"], color="#dddddd"),
            *density_axes.plot(rows["hour"], rows["density"], color=COLOURS[0]),
        ]
        rate_axes.plot(rows["hour"], rows["rate"], color=COLOURS[0])
        density_axes.set(title=fill(label, 30), ylabel="density", ylim=(0, None))
        rate_axes.set(
            xlabel="hour of day", ylabel="bouts per recorded hour", xlim=(0, 24), xticks=range(0, 25, 6)
        )
        rate_axes.set_ylim(0, 1.1 * rows["rate"].max() or 1)
    figure.legend(handles, ["recorded time", "bouts"], loc="outside lower center", ncols=2, frameon=False)
    return figure


def plot_beats(analysis: Analysis) -> Figure | None:
    """Plot the spectrogram of a bout with many beats, and a histogram of all inter-beat intervals."""
    if not analysis.beats or analysis.beats.table["interval"].isna().all():
        return None
    beats = analysis.beats.table
    bouts = analysis.tables["bouts"].query("beats_found > 1").sort_values(["beats_found", "bout"])
    example = bouts.iloc[len(bouts) * 3 // 4]
    (audio,) = analysis.beats.detector.read_bouts(
        analysis.study.path(example["file"]), np.array([[example["start"], example["end"]]]), analysis.channel
    )
    figure = Figure((9, 3), layout="constrained")
    spectrogram_axes, histogram_axes = figure.subplots(1, 2, width_ratios=(2, 1))

    end_time = audio.start_time + len(audio.samples) / SAMPLE_RATE
    extent = (audio.start_time, end_time, 0, SAMPLE_RATE / 2)
    spectrogram_axes.imshow(draw_spectrogram(audio.samples, 900), aspect="auto", extent=extent)
    times = beats.loc[beats["bout"] == example["bout"], "time"]
    spectrogram_axes.plot(times, np.full(len(times), 1400), "v", color="white", markeredgecolor="black")
    title = example["file"].rpartition("/")[2][-60:]
    spectrogram_axes.set(title=title, xlabel="seconds", ylabel="Hz", ylim=(0, 1500))
    spectrogram_axes.set_xlim(audio.start_time + CONTEXT_SECONDS, end_time - CONTEXT_SECONDS)

    intervals = beats["interval"].dropna()
    histogram_axes.hist(intervals, 30, range=(0, intervals.quantile(0.99) * 1.2), color=COLOURS[0])
    histogram_axes.set(xlabel="seconds between beats", ylabel="intervals")
    return figure


def _rank_labels(rows: pd.DataFrame) -> list[str]:
    """Return the labels by descending frequency, and then by name."""
    counts = rows["label"].value_counts(sort=False).sort_index()
    return counts.sort_values(ascending=False, kind="stable").index.tolist()


def _compute_cluster_ratios(
    rows: pd.DataFrame, group_columns: list[str], numerator: str, denominator: str
) -> pd.DataFrame:
    """Return the ratio of two columns' sums as `value`, for each label, group and cluster."""
    keys = ["label", *group_columns, get_clusters(rows).rename(" cluster")]
    sums = rows.dropna(subset=numerator).groupby(keys)[[numerator, denominator]].sum()
    ratios = sums[numerator] / sums[denominator].where(sums[denominator] > 0)
    return ratios.dropna().rename("value").reset_index()


def _add_group_names(rows: pd.DataFrame, group_columns: list[str]) -> pd.DataFrame:
    return rows.assign(group=[", ".join(values) or "all" for values in rows[group_columns].to_numpy()])


def _plot_estimates(
    estimates: pd.DataFrame, points: pd.DataFrame, group_columns: list[str], unit: str, scale: float = 1
) -> Figure | None:
    """Plot a panel for each label, with a row for each group: its points, estimate and interval."""
    labels = sorted(_rank_labels(points)[:MAX_PANELS])
    if not labels:
        return None
    estimates = _add_group_names(estimates, group_columns)
    points = _add_group_names(points, group_columns)
    groups = sorted(points["group"].value_counts().index[:MAX_GROUPS])
    column_count = min(3, len(labels))
    row_count = math.ceil(len(labels) / column_count)
    width = 2 + 2.6 * column_count + (1 if column_count == 1 else 0)
    figure = Figure((width, row_count * (1.0 + 0.35 * len(groups))), layout="constrained")
    rng = np.random.default_rng(0)
    for index, (label, colour) in enumerate(zip(labels, cycle(COLOURS))):
        axes = figure.add_subplot(row_count, column_count, index + 1)
        label_points = points[points["label"] == label]
        for row, group in enumerate(groups):
            values = rng.permutation(label_points.loc[label_points["group"] == group, "value"].tolist())
            values = values[:MAX_POINTS]
            jitter = rng.uniform(-0.25, 0.25, len(values))
            axes.plot(values * scale, row + jitter, ".", color=colour, alpha=0.5)
        label_estimates = estimates[estimates["label"] == label].set_index("group").reindex(groups)
        intervals = label_estimates[["value", "low", "high"]].to_numpy(float) * scale
        _plot_intervals(axes, intervals, scale * label_points["value"].max())
        is_first_column = index % column_count == 0
        tick_labels = [shorten(group, 40, placeholder="…") if is_first_column else "" for group in groups]
        axes.set_yticks(range(len(groups)), tick_labels)
        axes.set(title=fill(label, 30), xlabel=fill(unit, 40), ylim=(len(groups) - 0.5, -0.5))
    return figure


def _plot_intervals(axes: Axes, intervals: np.ndarray, max_point_value: float) -> None:
    """Plot `intervals` [groups, 3] of estimate, lower bound and upper bound, and set the x limits."""
    values, lower_bounds, upper_bounds = intervals.T
    axes.hlines(range(len(values)), lower_bounds, upper_bounds, color="black", lw=1.2)
    axes.plot(values, range(len(values)), "D", color="black", markersize=4)
    # An interval from two animals can be wide enough to make the rest unreadable.
    max_value = np.nanmax([*values, max_point_value])
    axes.set_xlim(0, 1.05 * np.clip(np.nanmax([*upper_bounds, 0]), max_value, 2 * max_value) or 1)
