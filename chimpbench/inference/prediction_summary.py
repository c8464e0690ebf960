"""What a prediction found, for each class."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from chimpbench.console import format_duration, print_table


class ClassCounts(NamedTuple):
    """The recordings with one label, and its rows, distinct tracks and total seconds in them."""

    recording_count: float = 0
    row_count: float = 0
    track_count: float = 0
    seconds: float = 0


def count_classes(rows: pd.DataFrame, recording_labels: Sequence[str] | None) -> dict[str, list[float]]:
    """Return one recording's `ClassCounts` by label. The arguments are those of `RecordingPredictions`."""
    if recording_labels is not None:
        return {label: list(ClassCounts(1)) for label in recording_labels}
    if "label" not in rows or not len(rows):
        return {}
    label_indices, labels = pd.factorize(rows["label"].to_numpy())
    tracks = rows["track"].to_numpy() if "track" in rows else np.full(len(rows), "")
    seconds = rows["end"].to_numpy() - rows["start"].to_numpy() if "start" in rows else np.zeros(len(rows))
    counts = {}
    for index, label in enumerate(labels):
        mask = label_indices == index
        track_count = sum(1 for track in set(tracks[mask]) if isinstance(track, str) and track)
        counts[str(label)] = list(ClassCounts(1, int(mask.sum()), track_count, float(seconds[mask].sum())))
    return counts


def add_counts(totals: dict[str, list[float]], counts: Mapping[str, Sequence[float]]) -> None:
    """Add one recording's `counts` to `totals`."""
    for label, values in counts.items():
        totals[label] = [a + b for a, b in zip(totals.get(label, ClassCounts()), values, strict=True)]


def print_class_counts(totals: Mapping[str, Sequence[float]], table_name: str) -> None:
    """Print a row for each class, without the columns that are zero throughout."""
    counts = [ClassCounts(*values) for values in totals.values()]
    if not counts:
        return
    columns = {"class": list(totals), "recordings": [f"{row.recording_count:,}" for row in counts]}
    if any(row.row_count for row in counts):
        columns[table_name.removesuffix(".csv")] = [f"{row.row_count:,}" for row in counts]
    if any(row.track_count for row in counts):
        columns["tracks"] = [f"{row.track_count:,}" for row in counts]
    if any(row.seconds for row in counts):
        columns["duration"] = [format_duration(row.seconds) for row in counts]
    print_table(list(columns), zip(*columns.values(), strict=True))
