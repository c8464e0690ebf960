"""Transferring events, focal follows and identities from a study's previous tracks to its new ones."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import TypeVar

import numpy as np
import pandas as pd

from chimpbench.errors import TableError, ValidationIssue
from chimpbench.study.tables import Study
from chimpbench.tracking.study_tracking import PREVIOUS_TRACK_COLUMN

MIN_MAJORITY_FRACTION = 0.9
HINT = "Correct it, or track a copy of the study without it."

ValueT = TypeVar("ValueT")
# The rows of each (file, previous track id), in order of time.
BoxesByTrack = Mapping[tuple[str, str], pd.DataFrame]


class AnnotationTransfer:
    """Changes the track ids in the `events`, `tracks` and `reviewed` of `study`, batch by batch."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._remaining_files = set(study.files)
        self._tables: dict[str, list[pd.DataFrame]] = defaultdict(list)
        self._issues: list[ValidationIssue] = []

    def add_batch(self, boxes: pd.DataFrame) -> None:
        """Transfer the annotations of the videos in `boxes`. See `StudyTracker.track_videos`."""
        self._transfer_files(set(boxes["file"].unique()), boxes)

    def build_tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables with the new track ids. Raises TableError if one is ambiguous."""
        no_boxes = pd.DataFrame(columns=["file", "track", PREVIOUS_TRACK_COLUMN])
        self._transfer_files(set(self._remaining_files), no_boxes)
        if self._issues:
            raise TableError(self._issues)
        tables = {name: pd.concat(batches) for name, batches in self._tables.items()}
        return {
            name: table if name == "tracks" else table.sort_index(kind="stable")
            for name, table in tables.items()
        }

    def _transfer_files(self, files: set[str], boxes: pd.DataFrame) -> None:
        self._remaining_files -= files
        study = self._study.select_files(files)
        boxes = boxes[boxes[PREVIOUS_TRACK_COLUMN].ne("")]
        boxes_by_track = dict(iter(boxes.groupby(["file", PREVIOUS_TRACK_COLUMN])))
        events, event_issues = _transfer_events(study, boxes_by_track)
        tracks, identity_issues = _transfer_identities(study, boxes)
        self._issues += event_issues + identity_issues
        self._tables["events"].append(events)
        self._tables["tracks"].append(tracks)
        if study.reviewed is not None:
            self._tables["reviewed"].append(_transfer_focal_follows(study.reviewed, boxes_by_track))


def _transfer_events(
    study: Study, boxes_by_track: BoxesByTrack
) -> tuple[pd.DataFrame, list[ValidationIssue]]:
    events = study.events.copy()
    issues = []
    for event in events[events["track"].ne("")].itertuples():
        boxes = boxes_by_track.get((event.file, event.track))
        new_track = None if boxes is None else _find_track_during(boxes, event.start, event.end)
        if new_track:
            events.loc[event.Index, "track"] = new_track
        else:
            location = f"{study.root / 'events.csv'} line {event.Index}"
            message = f"no single new track covers track {event.track!r} during this event. {HINT}"
            issues.append(ValidationIssue(location, "split event", message))
    return events, issues


def _find_track_during(boxes: pd.DataFrame, start_time: float, end_time: float) -> str | None:
    """Return the majority `track` of the boxes in an interval, or of its two neighbours if it has none."""
    start_index = boxes["time"].searchsorted(start_time)
    stop_index = boxes["time"].searchsorted(end_time, "right")
    if stop_index <= start_index:
        start_index = max(0, start_index - 1)
        stop_index += 1
    return _find_majority(boxes["track"].iloc[start_index:stop_index])


def _transfer_identities(study: Study, boxes: pd.DataFrame) -> tuple[pd.DataFrame, list[ValidationIssue]]:
    attributes = study.tracks.set_index(["file", "track"])
    identities = dict(zip(attributes.index, map(tuple, attributes.to_numpy()), strict=True))
    rows = []
    issues = []
    for (file, track), track_rows in boxes[boxes["track"].ne("")].groupby(["file", "track"]):
        previous_tracks = track_rows[PREVIOUS_TRACK_COLUMN]
        identity = _find_majority(identities.get((file, previous), ()) for previous in previous_tracks)
        if identity is None:
            message = f"the new track {track} of {file} would join animals with different rows here. {HINT}"
            issues.append(ValidationIssue(str(study.root / "tracks.csv"), "joined tracks", message))
        elif identity:
            rows.append((file, track, *identity))
    return pd.DataFrame(rows, columns=["file", "track", *attributes.columns]), issues


def _transfer_focal_follows(reviewed: pd.DataFrame, boxes_by_track: BoxesByTrack) -> pd.DataFrame:
    """Split each focal follow into a row for each segment in which its animal has one new track."""
    rows = []
    for line, row in zip(reviewed.index, reviewed.to_dict("records"), strict=True):
        if not row["track"]:
            rows.append((line, row))
            continue
        boxes = boxes_by_track.get((row["file"], row["track"]))
        if boxes is None:
            continue
        segment_ids = boxes["track"].ne(boxes["track"].shift()).cumsum()
        for _, segment in boxes.groupby(segment_ids):
            start_time = np.fmax(row["start"], segment["time"].iloc[0])
            end_time = np.fmin(row["end"], segment["time"].iloc[-1])
            new_track = segment["track"].iloc[0]
            if start_time <= end_time and new_track:
                rows.append((line, row | {"start": start_time, "end": end_time, "track": new_track}))
    return pd.DataFrame([row for _, row in rows], [line for line, _ in rows], reviewed.columns)


def _find_majority(values: Iterable[ValueT]) -> ValueT | None:
    """Return the value that makes up `MIN_MAJORITY_FRACTION` of `values`, or None."""
    counts = Counter(values)
    for value, count in counts.most_common(1):
        if count >= MIN_MAJORITY_FRACTION * counts.total():
            return value
    return None
