"""Parsing one CSV table of a study into typed blocks of rows."""

import unicodedata
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd

from chimpbench.errors import InputError, ValidationIssue
from chimpbench.study.csv_blocks import CsvBlockReader
from chimpbench.study.csv_io import CsvTable
from chimpbench.study.limits import MAX_TIME_SECONDS, TIME_LIMIT_MESSAGE
from chimpbench.study.table_schemas import (
    BOOLEAN_COLUMNS,
    NUMERIC_COLUMNS,
    SCHEMAS,
    TIME_COLUMNS,
    clean_path,
    get_header_columns,
    is_blank,
    normalize_table,
)
from chimpbench.study.value_parsing import (
    DecimalSeparatorEvidence,
    parse_number,
    read_booleans,
    read_number_column,
)

MAX_ISSUE_COUNT = 1_000_000

ResultT = TypeVar("ResultT")


def read_table(
    path: Path, name: str, files: Collection[str], consume: Callable[[Iterator[pd.DataFrame]], ResultT]
) -> tuple[ResultT, list[ValidationIssue]]:
    """Return the result of `consume` for the valid rows in `path`, and an issue for each invalid row.

    Args:
        path: A CSV file of any size.
        name: A key of `SCHEMAS`.
        files: The study's recordings. A `file` that differs from one only in Unicode form is changed to it.
        consume: Receives at least one block of normalized rows, indexed by line number. It is called again
            if a late row changes how earlier ones are read.
    """
    reader = _TableReader(path, name, files)
    result = consume(reader.iter_blocks())
    if not reader.is_consistent:
        result = consume(reader.iter_blocks())
    return result, reader.issues


class _TableReader:
    """Reads a table in blocks, although its decimal separator and unnamed columns depend on every row.

    Attributes:
        is_consistent: Whether the last pass gave all blocks the same separator and columns. A second does.
    """

    def __init__(self, path: Path, name: str, files: Collection[str]) -> None:
        self._name = name
        self._schema = SCHEMAS[name]
        self._csv = CsvBlockReader(path, get_header_columns(name), self._schema.optional + self._schema.known)
        self._schema_columns = [
            column for column in self._schema.required + self._schema.optional if column in self._csv.columns
        ]
        self._numeric_columns = [column for column in self._schema_columns if column in NUMERIC_COLUMNS]
        self._listed_files = {unicodedata.normalize("NFC", file): file for file in files}
        self._evidence = DecimalSeparatorEvidence(self._csv.separator)
        self._used_columns: set[str] = set()
        self.issues: list[ValidationIssue] = []
        self.is_consistent = True

    def iter_blocks(self) -> Iterator[pd.DataFrame]:
        self.issues = []
        first_layout = None
        self.is_consistent = True
        for csv_table in self._csv.iter_blocks(self._numeric_columns):
            for column in self._numeric_columns:
                self._evidence.add_cells(csv_table.cells[column])
            self._used_columns.update(csv_table.cells)
            columns = [column for column in dict.fromkeys(self._csv.columns) if column in self._used_columns]
            layout = (self._evidence.infer_separator(), columns)
            first_layout = first_layout or layout
            self.is_consistent &= layout == first_layout
            table = self._parse_block(csv_table, *first_layout)
            self.issues += csv_table.issues
            if len(self.issues) > MAX_ISSUE_COUNT:
                raise InputError(
                    f"{self._csv.path} line {self.issues[0].line}: {self.issues[0].message} "
                    f"The table has over {MAX_ISSUE_COUNT:,} more errors."
                )
            yield table

    def _parse_block(
        self, csv_table: CsvTable, decimal_separator: str | None, columns: list[str]
    ) -> pd.DataFrame:
        if len(duplicates := csv_table.cells.columns[csv_table.cells.columns.duplicated()]):
            raise InputError(f"{csv_table.path}: the column {duplicates[0]!r} has no header. Give it one.")
        table = csv_table.cells.reindex(columns=columns, fill_value="")
        for column in self._numeric_columns:
            table[column] = read_number_column(csv_table, column, decimal_separator, column in TIME_COLUMNS)
        _check_time_limit(csv_table, table, self._name)
        for column in set(self._schema_columns) & set(BOOLEAN_COLUMNS):
            table[column] = read_booleans(csv_table, column)
        table["file"] = _map_distinct(table["file"], self._get_listed_file)
        if self._name == "reviewed" and "source" in table:
            table["source"] = _map_distinct(table["source"], str.lower)
        return normalize_table(_drop_invalid_rows(csv_table, table, self._schema.required), self._schema)

    def _get_listed_file(self, text: str) -> str:
        file = clean_path(text)
        return self._listed_files.setdefault(unicodedata.normalize("NFC", file), file)


def _map_distinct(cells: pd.Series, convert: Callable[[str], str]) -> pd.Series:
    codes, texts = pd.factorize(cells)
    return pd.Series(np.array(list(map(convert, texts.tolist())), object)[codes], cells.index, dtype=object)


def _check_time_limit(csv_table: CsvTable, table: pd.DataFrame, name: str) -> None:
    """Report each time or duration above `MAX_TIME_SECONDS`, before a command allocates arrays for it."""
    times = table.select_dtypes("number").filter(TIME_COLUMNS)
    if name == "reviewed":
        times = times.drop(columns="end")  # it is clipped to the recording's duration
    if name == "recordings" and "duration" in table:
        times = table[["duration"]].map(_parse_duration)
    for column, seconds in times.items():
        for line, value in seconds[seconds > MAX_TIME_SECONDS].items():
            message = f"{column} is {value:g} s, {TIME_LIMIT_MESSAGE}."
            csv_table.issues.append(
                ValidationIssue(str(csv_table.path), "time above the limit", message, line=line)
            )
            if name != "recordings":  # other tables refer to its rows
                csv_table.invalid_lines.add(line)


def _parse_duration(text: str) -> float:
    with suppress(ValueError):
        return parse_number(text, clock=True)
    return np.nan


def _drop_invalid_rows(csv_table: CsvTable, table: pd.DataFrame, required: tuple[str, ...]) -> pd.DataFrame:
    for column in required:
        for line in table.index[is_blank(table[column])].difference(list(csv_table.invalid_lines)):
            csv_table.add_issue(line, "blank cell", f"{column} is blank. Fill it in, or delete the row.")
    return table.drop(index=list(csv_table.invalid_lines), errors="ignore")
