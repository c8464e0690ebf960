"""Totals of a study's recordings and events, by group and by class."""

import pandas as pd

from chimpbench.study.labels import get_reviewed_intervals, merge_intervals
from chimpbench.study.validation import ValidationReport

MAX_GROUP_COUNT = 20
NON_GROUPING_COLUMNS = {"file", "recorded_at", "clock_offset", "duration", "error", "scores"}


def find_grouping_columns(report: ValidationReport) -> list[str]:
    """Return the metadata columns that have at most `MAX_GROUP_COUNT` distinct values."""
    recordings = report.study.recordings
    return [
        column
        for column in recordings
        if column not in NON_GROUPING_COLUMNS and recordings[column].nunique() <= MAX_GROUP_COUNT
    ]


def compute_recording_totals(report: ValidationReport) -> pd.DataFrame:
    """Return, by file: `recordings` (always 1), `hours`, `reviewed hours`, `events` and `boxes`."""
    study = report.study
    files = pd.Index(study.recordings["file"].unique())
    seconds = pd.Series({file: media_info.duration for file, media_info in report.media.items()}, dtype=float)
    reviewed = get_reviewed_intervals(study)
    starts = reviewed["start"].to_numpy()
    ends = reviewed["end"].clip(upper=reviewed["file"].map(seconds).fillna(0.0)).to_numpy()
    reviewed_durations = {}
    for file, rows in reviewed.groupby("file").indices.items():
        intervals = merge_intervals(starts[rows], ends[rows])
        reviewed_durations[file] = (intervals[:, 1] - intervals[:, 0]).sum()
    reviewed_seconds = pd.Series(reviewed_durations, dtype=float)
    return pd.DataFrame(
        {
            "recordings": 1,
            "hours": seconds.reindex(files, fill_value=0.0) / 3600,
            "reviewed hours": reviewed_seconds.reindex(files, fill_value=0.0) / 3600,
            "events": study.events["file"].value_counts().reindex(files, fill_value=0),
            "boxes": study.summarize_boxes().groupby("file")["count"].sum().reindex(files, fill_value=0),
        }
    )


def compute_class_totals(report: ValidationReport) -> pd.DataFrame:
    """Return, by class: the count of `events`, their `hours`, `median seconds` and `recordings`."""
    events = report.study.events
    by_label = events.assign(seconds=events["end"] - events["start"]).groupby("label")
    return pd.DataFrame(
        {
            "events": by_label.size(),
            "hours": by_label["seconds"].sum() / 3600,
            "median seconds": by_label["seconds"].median(),
            "recordings": by_label["file"].nunique(),
        }
    )


def get_groups(report: ValidationReport, column: str) -> pd.Series:
    """Return the metadata `column` by file, with `(blank)` for empty values."""
    groups = report.study.get_metadata(column)
    return groups[~groups.index.duplicated()].replace("", "(blank)")


def count_events_by_group(report: ValidationReport, column: str) -> pd.DataFrame:
    """Return event counts, with a row for each class and a column for each value of `column`."""
    events = report.study.events
    groups = get_groups(report, column)
    counts = pd.crosstab(events["label"], events["file"].map(groups))
    return counts.reindex(columns=sorted(set(groups)), fill_value=0)
