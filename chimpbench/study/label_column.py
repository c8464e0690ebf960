"""`data.label_column`: an event over each recording or track, from a column of its table."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pandas as pd

from chimpbench.errors import InputError, MediaError, format_values
from chimpbench.media.container import probe_media
from chimpbench.study.csv_io import normalize_column_name
from chimpbench.study.tables import Study
from chimpbench.study.tracks import iter_tracks
from chimpbench.study.validation import ValidationReport, drop_annotation_issues, find_near_duplicates

TRACK_MARGIN_SECONDS = 1.0  # a track's first and last points may lie just outside its boxes


def is_track_column(study: Study, column: str) -> bool:
    """Return whether `column` is taken from `tracks.csv`, which it is only if `recordings.csv` lacks it."""
    return not study.has_metadata(column) and _find_track_column(study, column) is not None


def apply_label_column(report: ValidationReport, column: str) -> ValidationReport:
    """Return `report` with an event for each non-blank cell of `column`, whose text is one label.

    Only those recordings or tracks are reviewed. The study's own events and reviewed intervals are dropped.
    """
    study = report.study
    is_of_tracks = is_track_column(study, column)
    if is_of_tracks:
        cells = study.tracks.set_index(["file", "track"])[_find_track_column(study, column)]
    else:
        cells = study.get_metadata(column)
    labels = cells[cells.ne("")]
    location = study.describe_table("tracks" if is_of_tracks else "recordings")
    if labels.empty:
        raise InputError(f"{location}: {column} is blank in every row. Choose another data.label_column.")
    if near_duplicates := find_near_duplicates(labels.unique()):
        examples = [f"{label!r} for {labels.index[labels == label][0]}" for label in near_duplicates[0]]
        raise InputError(
            f"{location}: {column} has {' and '.join(examples)}. "
            f"Use one spelling of the labels {format_values(near_duplicates[0])}."
        )
    if is_of_tracks:
        events = _build_track_events(study, labels.to_dict())
        reviewed = events[["file", "track"]]
    else:
        files = labels.index.tolist()
        durations = [_get_duration(report, file) for file in files]
        events = pd.DataFrame({"file": files, "start": 0.0, "end": durations, "label": labels.to_numpy()})
        reviewed = events[["file"]]
    study = study.replace_tables(events=events, reviewed=reviewed)
    return ValidationReport(study, report.media, drop_annotation_issues(report.issues))


def _find_track_column(study: Study, column: str) -> str | None:
    names = (name for name in study.tracks if normalize_column_name(name) == normalize_column_name(column))
    return next(names, None) if len(study.tracks) else None


def _build_track_events(study: Study, labels: Mapping[Any, str]) -> pd.DataFrame:
    """Return an event over the whole of each track that `labels` has, by (file, track)."""
    rows = []
    for file, tracks in iter_tracks(study):
        for track, segments in tracks.items():
            if (file, track) in labels:
                start = max(0.0, segments[0][0, 0] - TRACK_MARGIN_SECONDS)
                rows.append(
                    (file, start, segments[-1][-1, 0] + TRACK_MARGIN_SECONDS, labels[file, track], track)
                )
    return pd.DataFrame(rows, columns=["file", "start", "end", "label", "track"])


def _get_duration(report: ValidationReport, file: str) -> float:
    if file in report.media:
        return report.media[file].duration
    with suppress(MediaError, OSError):
        return probe_media(report.study.path(file)).duration
    return 0.0  # validation or scoring reports an unreadable file
