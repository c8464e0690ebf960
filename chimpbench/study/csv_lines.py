"""Formatting rows as the bytes that `write_csv` would write, at a low cost for each call."""

import csv
import io
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from chimpbench.study.csv_io import escape_formula


def format_csv_line(cells: Iterable[object]) -> bytes:
    """Return one line, with its line feed."""
    return _format_lines([map(_format_cell, cells)])


def format_csv_rows(table: pd.DataFrame, columns: Sequence[str]) -> bytes:
    """Return a line for each row of `table`. A column that it lacks is blank."""
    cells = [_format_column(table[name]) if name in table else [""] * len(table) for name in columns]
    return _format_lines(zip(*cells, strict=True))


def _format_lines(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode(errors="replace")  # a file name may not be valid Unicode


def _format_column(column: pd.Series) -> list[object]:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind == "f":
        values = column.to_numpy()
        # Converting a float32 to a Python float would add digits.
        cells = values.astype(object) if values.dtype == np.float64 else values.astype(str).astype(object)
        cells[np.isnan(values)] = ""
        return cells.tolist()
    originals = column.tolist()
    formatted = {cell: _format_cell(cell) for cell in set(originals)}
    return [formatted[cell] for cell in originals]


def _format_cell(cell: object) -> object:
    if isinstance(cell, str):
        return escape_formula(cell)
    return "" if pd.isna(cell) else cell
