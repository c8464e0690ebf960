"""Exporting a study's tables as typed Parquet files, for R and pandas."""

import json
import math
import os
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from chimpbench.console import track_progress
from chimpbench.formats.diagnostics import Diagnostics, SkippedRow
from chimpbench.formats.exporting import ExportResult, reject_media_directory
from chimpbench.formats.publishing import create_staging_directory, publish_files
from chimpbench.study.table_schemas import SCHEMAS
from chimpbench.study.table_store import to_arrow_table
from chimpbench.study.tables import Study
from chimpbench.study.timestamps import DATE_AND_TIME
from chimpbench.study.value_parsing import BLANKS, BOOLEAN_VALUES, parse_number

FORMAT_NAME = "parquet"
METADATA_KEY = "chimpbench"

# An Arrow type, and a function from a cell to its value that raises ValueError for any other text.
ColumnType = tuple[pa.DataType, Callable[[str], object]]


def _parse_float(text: str, clock: bool = False) -> float | None:
    value = parse_number(text, clock=clock)
    return None if math.isnan(value) else value


def _parse_integer(text: str) -> int | None:
    value = _parse_float(text)
    if value is not None and not (value.is_integer() and abs(value) < 2**31):
        raise ValueError(text)
    return None if value is None else int(value)


def _parse_boolean(text: str) -> bool:
    if text.casefold() not in BOOLEAN_VALUES:
        raise ValueError(text)
    return BOOLEAN_VALUES[text.casefold()]


def _parse_timestamp(text: str, has_offset: bool) -> datetime | None:
    if text.casefold() in BLANKS:
        return None
    if not DATE_AND_TIME.fullmatch(text) or bool((timestamp := pd.Timestamp(text)).tzinfo) != has_offset:
        raise ValueError(text)
    return timestamp


_FLOAT: list[ColumnType] = [(pa.float64(), _parse_float)]
_INTEGER: list[ColumnType] = [(pa.int32(), _parse_integer)]  # R has no 64-bit integers
_BOOLEAN: list[ColumnType] = [(pa.bool_(), _parse_boolean)]
_TIMESTAMP: list[ColumnType] = [
    (pa.timestamp("us"), partial(_parse_timestamp, has_offset=False)),
    (pa.timestamp("us", "UTC"), partial(_parse_timestamp, has_offset=True)),
]
# The columns that have a defined meaning although a study holds them as text, with their candidate types.
COLUMN_TYPES: dict[str, dict[str, list[ColumnType]]] = {
    "recordings": {
        "duration": [(pa.float64(), partial(_parse_float, clock=True))],
        "clock_offset": _FLOAT,
        "recorded_at": _TIMESTAMP,
        "trained_on": _BOOLEAN,
        **dict.fromkeys(["year", "width", "height"], _INTEGER),
    },
    "events": {"start_frame": _INTEGER, "end_frame": _INTEGER, "start_at": _TIMESTAMP, "end_at": _TIMESTAMP},
    "boxes": {
        "frame": _INTEGER,
        "filled": _BOOLEAN,
        **dict.fromkeys(["point_x", "point_y", "direction_x", "direction_y"], _FLOAT),
    },
}


def export_parquet(study: Study, output_directory: Path, min_score: float | None) -> ExportResult:
    """Write a file for each table of `study`, without the events and boxes that score below `min_score`."""
    reject_media_directory(
        output_directory, (Path(os.path.normpath(study.path(file))) for file in study.files)
    )
    diagnostics = Diagnostics()
    with create_staging_directory(output_directory) as staging_directory:
        for name in study.table_names:
            column_types = _select_column_types(study, name, diagnostics)
            batches = _iter_filtered_batches(study, name, min_score, diagnostics)
            tables = (_convert_batch(batch, column_types) for batch in batches)
            first_table = next(tables)
            schema = first_table.schema.with_metadata({METADATA_KEY: json.dumps(study.info)})
            with pq.ParquetWriter(staging_directory / f"{name}.parquet", schema) as writer:
                writer.write_table(first_table)
                for table in track_progress(tables, f"Writing {name}.parquet"):
                    writer.write_table(table)
        existing_paths = [output_directory / f"{name}.parquet" for name in SCHEMAS]
        paths = publish_files(staging_directory, output_directory, existing_paths, "Choose another out=.")
    return ExportResult(paths, diagnostics)


def _select_column_types(study: Study, name: str, diagnostics: Diagnostics) -> dict[str, ColumnType]:
    """Return, for each of the table's `COLUMN_TYPES`, the first type that all its cells have."""
    candidates = {
        column: types
        for column, types in COLUMN_TYPES.get(name, {}).items()
        if column in study.get_columns(name)
    }
    for batch in study.iter_batches(name, list(candidates)):
        for column, types in list(candidates.items()):
            cells = batch[column].drop_duplicates()
            invalid_lines = [_find_invalid_line(cells, parse_cell) for _, parse_cell in types]
            candidates[column] = [
                entry for entry, line in zip(types, invalid_lines, strict=True) if line is None
            ]
            if not candidates[column]:
                del candidates[column]
                line = max(line or 0 for line in invalid_lines)
                message = f"{column} is {cells[line][:40]!r}, so the column was written as text"
                diagnostics.add_warning(message, f"{study.root / name}.csv line {line}")
    return {column: types[0] for column, types in candidates.items()}


def _find_invalid_line(cells: pd.Series, parse_cell: Callable[[str], object]) -> int | None:
    for line, text in cells.items():
        try:
            parse_cell(text)
        except ValueError:
            return line
    return None


def _iter_filtered_batches(
    study: Study, name: str, min_score: float | None, diagnostics: Diagnostics
) -> Iterator[pd.DataFrame]:
    for batch in study.iter_batches(name):
        if min_score is None or name not in ("events", "boxes"):
            yield batch
            continue
        is_below = batch["score"] < min_score
        for (file, label), count in batch[is_below].groupby(["file", "label"]).size().items():
            diagnostics.add_skipped_rows(SkippedRow("", file, "its score is below min_score", label), count)
        yield batch[~is_below]


def _convert_batch(batch: pd.DataFrame, column_types: dict[str, ColumnType]) -> pa.Table:
    """Return `batch` with typed columns, and with null for blank text."""
    table = to_arrow_table(batch)
    for index, (column, cells) in enumerate(batch.items()):
        if cells.dtype == object:
            arrow_type, parse_cell = column_types.get(column, (pa.string(), lambda text: text or None))
            encoded = table.column(index).combine_chunks().dictionary_encode()
            values = pa.array(map(parse_cell, encoded.dictionary.to_pylist()), arrow_type)
            table = table.set_column(index, column, values.take(encoded.indices))
    return table
