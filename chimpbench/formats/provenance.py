"""The annotation file that each imported row of a study came from, stored as `provenance.json`."""

import base64
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from chimpbench.errors import InputError
from chimpbench.files import read_json, write_text
from chimpbench.formats.import_state import ImportState
from chimpbench.formats.options import ImportOptions
from chimpbench.formats.records import AnnotatedRecording, Box, Event, ReviewedInterval
from chimpbench.study.csv_io import normalize_column_name
from chimpbench.study.table_schemas import SCHEMAS, normalize_table
from chimpbench.study.tables import Study

PROVENANCE_FILE = "provenance.json"
IDENTITY_COLUMNS = {
    "events": ["file", "start", "end", "label", "track", "individual"],
    "boxes": ["file", "time", "x1", "y1", "x2", "y2", "label", "track"],
    "reviewed": ["file", "start", "end", "label", "track", "source"],
    "tracks": ["file", "track"],
    "ignore_regions": ["file", "time", "x1", "y1", "x2", "y2", "label", "kind"],
}
# Options that select part of an annotation file. A different value imports other rows, not corrected ones.
SELECTION_OPTIONS = (
    *("sheet", "tiers", "annotator", "observations", "behaviour_attribute"),
    *("label", "class_columns", "keep_labels", "drop_labels"),
)
# Spreadsheets round numbers when they save a table, which must not count as an edit.
KEY_DECIMALS = 6

_RECORD = np.dtype([("origin", "<u4"), ("file", "<u4"), ("key", "<u8"), ("content", "<u8")])
_NO_RECORDS = pd.DataFrame(np.empty(0, _RECORD)).astype({"origin": np.int64, "file": object})


class FileOrigin(NamedTuple):
    """An annotation file, as one import read it.

    Attributes:
        path: Its absolute path.
        relative_path: Its path from the study, which identifies it after both have been moved.
        selection: The values of the `SELECTION_OPTIONS` that were set.
    """

    path: str
    relative_path: str
    selection: dict[str, Any]


class Provenance(NamedTuple):
    """The origins of a study's rows. A row can have several, and a manually entered row has none.

    Attributes:
        records: By table name, a record for each imported row and origin: `origin` (an index into
            `origins`), `file`, `key` (from `hash_identities`) and `content` (from `hash_contents`).
    """

    origins: list[FileOrigin]
    records: dict[str, pd.DataFrame]


def hash_identities(table: pd.DataFrame, table_name: str) -> np.ndarray:
    """Return uint64 [rows]: a key of each row's `IDENTITY_COLUMNS`. Repeated events or boxes differ."""
    identities = table[IDENTITY_COLUMNS[table_name]].round(KEY_DECIMALS)
    if table_name == "reviewed":
        identities["source"] = identities["source"].mask(identities["source"].eq(""), "full")
    keys = pd.util.hash_pandas_object(identities, index=False).reset_index(drop=True)
    if table_name in ("events", "boxes"):
        return keys.to_numpy() + keys.groupby(keys).cumcount().to_numpy(np.uint64)
    return keys.to_numpy()


def hash_contents(table: pd.DataFrame, table_name: str) -> np.ndarray:
    """Return uint64 [rows]: a hash of each row's other cells, which blank columns do not change."""
    hashes = np.zeros(len(table), np.uint64)
    for column, cells in table.drop(columns=IDENTITY_COLUMNS[table_name]).items():
        is_filled = cells.to_numpy() if cells.dtype == bool else (cells.notna() & cells.ne("")).to_numpy()
        column_hash = pd.util.hash_array(np.array([normalize_column_name(column)], object))
        hashes[is_filled] += pd.util.hash_array(pd.util.hash_array(cells.to_numpy()[is_filled]) ^ column_hash)
    return hashes


def build_provenance(
    import_state: ImportState, recordings: Sequence[AnnotatedRecording], study: Study
) -> Provenance:
    """Return the provenance of `study`, which `to_study` made from `recordings`."""
    paths = sorted({path for rows_by_path in import_state.rows_by_path.values() for path in rows_by_path})
    if import_state.options.annotations.is_file():  # a table with no rows names no recording
        paths = sorted({*paths, import_state.options.annotations})
    origin_indices = {path: index for index, path in enumerate(paths)}
    records = dict.fromkeys(IDENTITY_COLUMNS, _NO_RECORDS)
    for table_name, table in study.get_tables().items():
        if table_name not in IDENTITY_COLUMNS or table.empty:
            continue
        indices_by_file = table.groupby("file").indices
        row_indices: list[int] = []
        row_origins: list[int] = []
        for recording in recordings:
            indices = indices_by_file.get(recording.file, np.empty(0, int))
            rows_by_path = import_state.rows_by_path[recording]
            for path, row_mask in _select_rows_by_origin(recording, rows_by_path, table_name, table, indices):
                selected_indices = indices[row_mask].tolist()
                row_indices += selected_indices
                row_origins += [origin_indices[path]] * len(selected_indices)
        records[table_name] = pd.DataFrame(
            {
                "origin": np.array(row_origins, np.int64),
                "file": table["file"].to_numpy()[row_indices],
                "key": hash_identities(table, table_name)[row_indices],
                "content": hash_contents(table, table_name)[row_indices],
            }
        )
    return Provenance(_describe_origins(paths, import_state.options), records)


def get_table(study: Study, table_name: str) -> pd.DataFrame:
    """Return a table of `study`, with no rows if the study lacks it."""
    table = getattr(study, table_name)
    if table is None:
        return normalize_table(pd.DataFrame(), SCHEMAS[table_name])
    return table


def read_provenance(root: Path) -> Provenance:
    """Read the provenance of the study in `root`. Without the file, no row has an origin."""
    path = root / PROVENANCE_FILE
    try:
        stored = read_json(path) if path.exists() else {"origins": [], "files": [], "records": {}}
        origins = [FileOrigin(*origin) for origin in stored["origins"]]
        files = np.array(stored["files"], object)
        records = {}
        for table_name in IDENTITY_COLUMNS:
            array = np.frombuffer(
                base64.b64decode(stored["records"].get(table_name, ""), validate=True), _RECORD
            )
            origin_indices = np.arange(len(origins))[array["origin"]]
            records[table_name] = pd.DataFrame(array).assign(origin=origin_indices, file=files[array["file"]])
    except (InputError, AttributeError, LookupError, TypeError, ValueError):
        raise InputError(
            f"{path} is damaged. Restore it, or delete it so that add=true keeps every row of the study."
        ) from None
    return Provenance(origins, records)


def write_provenance(directory: Path, provenance: Provenance) -> None:
    """Write `provenance` in a canonical order, without the origins that have no rows."""
    combined = pd.concat(provenance.records.values())
    origin_json = {int(index): json.dumps(provenance.origins[index]) for index in combined["origin"].unique()}
    origins = pd.Index(sorted(set(origin_json.values())))
    files = pd.Index(sorted(combined["file"].unique()))
    encoded = {}
    for table_name, records in provenance.records.items():
        array = np.empty(len(records), _RECORD)
        array["origin"] = origins.get_indexer(records["origin"].map(origin_json))
        array["file"] = files.get_indexer(records["file"])
        array["key"] = records["key"]
        array["content"] = records["content"]
        array = array[np.lexsort((array["key"], array["origin"]))]
        encoded[table_name] = base64.b64encode(array.tobytes()).decode()
    stored = {"origins": [json.loads(origin) for origin in origins], "files": list(files), "records": encoded}
    write_text(directory / PROVENANCE_FILE, json.dumps(stored) + "\n")


def _describe_origins(paths: Sequence[Path], options: ImportOptions) -> list[FileOrigin]:
    option_values = {key: getattr(options, key) for key in SELECTION_OPTIONS}
    option_values["start_column"] = options.columns.get("start")
    selection = {key: value for key, value in option_values.items() if value}
    origins = []
    for path in paths:
        relative_path = path
        with suppress(ValueError):  # on another Windows drive
            relative_path = Path(os.path.relpath(path, options.output_directory))
        origins.append(FileOrigin(path.as_posix(), relative_path.as_posix(), selection))
    return origins


def _select_rows_by_origin(
    recording: AnnotatedRecording,
    rows_by_path: Mapping[Path, Sequence[Event | Box | ReviewedInterval]],
    table_name: str,
    table: pd.DataFrame,
    indices: np.ndarray,
) -> Iterator[tuple[Path, np.ndarray | slice]]:
    """Yield each annotation file of `recording`, with a mask of its rows among `indices` of `table`."""
    for path, rows in rows_by_path.items():
        if len(rows_by_path) == 1 or not len(indices):
            yield path, slice(None)
        elif table_name in ("events", "boxes"):
            identities = {row.identity for row in rows if not isinstance(row, ReviewedInterval)}
            yield path, np.array([row.identity in identities for row in getattr(recording, table_name)], bool)
        elif table_name == "reviewed":
            yield path, _find_reviewed_rows(table.iloc[indices], rows)
        elif table_name == "ignore_regions":
            regions = {(row.xyxy, row.time) for row in rows if isinstance(row, Box)}
            cells = table.iloc[indices][["x1", "y1", "x2", "y2", "time"]].to_numpy().tolist()
            keys = [(tuple(xyxy), None if np.isnan(time) else time) for *xyxy, time in cells]
            yield path, np.array([key in regions for key in keys], bool)
        else:
            tracks = {row.attributes.get("track") for row in rows if not isinstance(row, ReviewedInterval)}
            yield path, table["track"].iloc[indices].isin(tracks).to_numpy()


def _find_reviewed_rows(reviewed: pd.DataFrame, rows: Sequence[Event | Box | ReviewedInterval]) -> np.ndarray:
    """Return a mask of the `reviewed` rows that lie inside an interval of `rows` or start at a box's time."""
    starts = reviewed["start"].fillna(0.0).to_numpy()
    ends = reviewed["end"].fillna(np.inf).to_numpy()
    bounds = sorted((row.start, row.end) for row in rows if isinstance(row, ReviewedInterval))
    intervals = np.array(bounds).reshape(-1, 2)
    max_ends = np.r_[-np.inf, np.maximum.accumulate(intervals[:, 1])]
    is_inside = max_ends[np.searchsorted(intervals[:, 0], starts, side="right")] >= ends
    box_times = [row.time for row in rows if isinstance(row, Box) and row.time is not None]
    return is_inside | (np.isin(starts, box_times) & np.isfinite(ends))
