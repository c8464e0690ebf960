"""Conversion between `AnnotatedRecording` records and the tables of a study."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from chimpbench.errors import InputError
from chimpbench.formats.coverage import iter_reviewed_rows
from chimpbench.formats.media_properties import MediaProperties
from chimpbench.formats.options import ImportOptions, Size
from chimpbench.formats.records import AnnotatedRecording, Attributes, Box, Event
from chimpbench.formats.region_table import read_region_table, to_region_table
from chimpbench.study.csv_io import normalize_column_name
from chimpbench.study.polygons import POLYGON_FORMAT_MESSAGE, format_polygon, parse_polygon
from chimpbench.study.recording_labels import LABEL_LEVEL_KEY, RECORDING_LEVEL
from chimpbench.study.tables import Study

XYXY_COLUMNS = ["x1", "y1", "x2", "y2"]


def to_study(
    recordings: Sequence[AnnotatedRecording], options: ImportOptions, has_recording_labels: bool
) -> Study:
    """Convert `recordings` to a study. Sorts each recording's events and boxes by time, in place."""
    for recording in recordings:
        recording.events.sort(key=lambda event: event[:3])
        recording.boxes.sort(key=lambda box: box.time or 0.0)
    events = [event for recording in recordings for event in recording.events]
    boxes = [box for recording in recordings for box in recording.boxes]
    event_columns: dict[str, list[Any]] = {
        "file": [recording.file for recording in recordings for _ in recording.events],
        "start": [event.start for event in events],
        "end": [event.end for event in events],
        "label": [event.label for event in events],
    }
    box_columns: dict[str, list[Any]] = {
        "file": [recording.file for recording in recordings for _ in recording.boxes],
        "label": [box.label for box in boxes],
        **{name: [box.xyxy[index] for box in boxes] for index, name in enumerate(XYXY_COLUMNS)},
        "time": [box.time for box in boxes],
        "polygon": [format_polygon(box.polygon) for box in boxes],
    }
    tracks = [
        (recording.file, track, individual)
        for recording in recordings
        for track, individual in sorted(recording.individuals.items())
    ]
    return Study(
        options.output_directory,
        _build_table(
            {"file": [recording.file for recording in recordings]},
            [recording.metadata for recording in recordings],
        ),
        _build_table(event_columns, [event.attributes for event in events]),
        _build_table(box_columns, [box.attributes for box in boxes]),
        pd.DataFrame(
            iter_reviewed_rows(recordings, options, has_recording_labels),
            columns=["file", "start", "end", "label", "source"],
        ),
        pd.DataFrame(tracks, columns=["file", "track", "individual"]),
        info={LABEL_LEVEL_KEY: RECORDING_LEVEL} if has_recording_labels else {},
        ignore_regions=to_region_table(recordings),
    )


def _build_table(columns: Mapping[str, Sequence[Any]], rows: Sequence[Attributes]) -> pd.DataFrame:
    """Return a table of `columns` and each non-empty attribute of `rows`. `Notes` and `notes` are merged."""
    canonical_names: dict[str, str] = {}
    attribute_columns: dict[str, list[Any]] = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        cells = [row.get(name) for row in rows]
        column = canonical_names.setdefault(normalize_column_name(name), name)
        if column in attribute_columns:
            cell_pairs = zip(cells, attribute_columns[column], strict=True)
            cells = [previous if cell is None else cell for cell, previous in cell_pairs]
        attribute_columns[column] = cells
    all_columns = dict(columns)
    for column, cells in attribute_columns.items():
        if any(cell not in (None, "") for cell in cells):
            all_columns[column] = cells
    return pd.DataFrame(all_columns, dtype=object)


def to_recordings(study: Study, fps: float | None, size: Size | None) -> list[AnnotatedRecording]:
    """Return the recordings of `study`, with their events sorted by time. See `to_boxes` for the boxes."""
    recordings = {}
    for _, (file,), metadata in _iter_rows(study.recordings, ["file"]):
        path = Path(os.path.normpath(study.path(file)))
        size_cells = (metadata.get("width", ""), metadata.get("height", ""))
        media_properties = MediaProperties(file, path if path.is_file() else None, fps, declared_size=size)
        if not size and all(text.isdecimal() and int(text) for text in size_cells):
            media_properties.declared_size = int(size_cells[0]), int(size_cells[1])
        with suppress(ValueError):
            media_properties.declared_duration = float(metadata.get("duration", ""))
        recordings[file] = AnnotatedRecording(file, media_properties, metadata=metadata)

    def get_recording(table_name: str, line: int, file: str) -> AnnotatedRecording:
        if file not in recordings:
            raise InputError(
                f"{study.root / table_name}.csv line {line}: {file!r} is not in recordings.csv. Add it."
            )
        return recordings[file]

    event_rows = _iter_rows(study.events, ["file", "start", "end", "label"], "start")
    for line, (file, start, end, label), attributes in event_rows:
        if end < start:
            raise InputError(
                f"{study.root / 'events.csv'} line {line}: it ends before it starts. Correct it."
            )
        get_recording("events", line, file).events.append(Event(start, end, label, attributes))
    for line, file in study.summarize_boxes()["file"].items():
        get_recording("boxes", line, file)
    for line, file, region in read_region_table(study.ignore_regions):
        get_recording("ignore_regions", line, file).ignore_regions.append(region)
    return list(recordings.values())


def to_boxes(table: pd.DataFrame, root: Path) -> dict[str, list[Box]]:
    """Return rows of the `boxes.csv` in `root` by file, sorted by time."""
    boxes_by_file = defaultdict(list)
    for line, (file, label, *xyxy), attributes in _iter_rows(table, ["file", "label", *XYXY_COLUMNS], "time"):
        try:
            polygon = parse_polygon(attributes.pop("polygon")) if "polygon" in attributes else []
        except ValueError:
            raise InputError(f"{root / 'boxes.csv'} line {line}: {POLYGON_FORMAT_MESSAGE}") from None
        frame = attributes.pop("frame", "")
        time = attributes.pop("time", None)
        if frame.isdecimal():
            attributes["frame"] = int(frame)
        boxes_by_file[file].append(Box(time, tuple(xyxy), label, attributes, polygon))
    return boxes_by_file


def _iter_rows(
    table: pd.DataFrame, required_columns: list[str], sort_column: str | None = None
) -> Iterator[tuple[int, list[Any], Attributes]]:
    """Yield each row's line number, its cells in `required_columns`, and its other non-empty cells."""
    if sort_column:
        table = table.sort_values(sort_column, kind="stable")
    attribute_columns = [name for name in table.columns if name not in required_columns]
    columns = [table[name].tolist() for name in (*required_columns, *attribute_columns)]
    required_count = len(required_columns)
    for line, *cells in zip(table.index, *columns, strict=True):
        attributes = {
            name: cell
            for name, cell in zip(attribute_columns, cells[required_count:], strict=True)
            if cell == cell and cell != "" and cell is not False  # NaN is not equal to itself
        }
        yield line, cells[:required_count], attributes
