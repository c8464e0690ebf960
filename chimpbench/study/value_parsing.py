"""Parsing of numbers, times and booleans in any common notation."""

import math
import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from chimpbench.study.csv_io import CsvTable

BLANKS = {"", "na", "nan", "n/a", "#n/a"}
SAMPLE_CELL_COUNT = 100
BOOLEAN_VALUES = dict.fromkeys(["true", "t", "yes", "y", "1", "1.0", "x", "wahr", "vrai", "verdadero"], True)
BOOLEAN_VALUES |= dict.fromkeys(
    ["false", "f", "no", "n", "0", "0.0", "falsch", "faux", "falso", *BLANKS], False
)

_PLAIN_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_SEXAGESIMAL_TIME = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:[.,]\d*)?)")
_GROUPED_NUMBER = re.compile(
    r"[+-]?[1-9]\d{0,2}([.,' \u00a0\u202f\u2019])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?"
)
_THOUSANDS_OR_DECIMALS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
# An RE2 pattern for the numbers that Arrow converts as `parse_number` does, if the decimal separator is `.`.
_SIMPLE_NUMBER = r"^-?\d{1,15}(\.\d+)?$"


class DecimalSeparatorEvidence:
    """The decimal separators in a table's numeric cells, which can be added one block at a time."""

    def __init__(self, field_separator: str) -> None:
        self._field_separator = field_separator
        self._unambiguous: set[str] = set()
        self._ambiguous: set[str] = set()

    def add_cells(self, cells: pd.Series) -> None:
        if isinstance(cells.dtype, pd.ArrowDtype):
            self._add_texts(cells.head(SAMPLE_CELL_COUNT).tolist())
            if "." in self._unambiguous:  # only a comma can change the result now
                cells = cells[cells.str.contains(",", regex=False)]
        self._add_texts(cells.unique().tolist())

    def _add_texts(self, texts: list[str]) -> None:
        for text in texts:
            if "," in text or "." in text:
                separators = self._ambiguous if _THOUSANDS_OR_DECIMALS.fullmatch(text) else self._unambiguous
                separators.add("," if text.rfind(",") > text.rfind(".") else ".")

    def infer_separator(self) -> str | None:
        """Return the separator of the unambiguous cells, or None if they use both. The default is `.`."""
        separators = self._unambiguous
        if not separators and self._field_separator == ";":
            # Either is plausible in a semicolon-separated file, so the ambiguous cells decide.
            separators = self._ambiguous
        return None if len(separators) > 1 else next(iter(separators), ".")


def read_numbers(
    csv_table: CsvTable, columns: Sequence[str], time_columns: Collection[str] = ()
) -> pd.DataFrame:
    """Return `columns` as float64, with NaN for blanks. Each invalid cell adds an issue to `csv_table`.

    Columns in `time_columns` also accept `m:ss.mmm` and `h:mm:ss.mmm`. `1,234` is accepted only if the rest
    of the table determines the decimal separator.
    """
    evidence = DecimalSeparatorEvidence(csv_table.separator)
    for name in columns:
        evidence.add_cells(csv_table.cells[name])
    separator = evidence.infer_separator()
    values = {name: read_number_column(csv_table, name, separator, name in time_columns) for name in columns}
    return pd.DataFrame(values, index=csv_table.cells.index)


def read_number_column(
    csv_table: CsvTable, column: str, decimal_separator: str | None, clock: bool
) -> np.ndarray:
    """Return `parse_number` of each cell of `column`. Each invalid cell adds an issue to `csv_table`."""
    cells = csv_table.cells[column]
    numbers = np.full(len(cells), np.nan)
    is_simple = np.zeros(len(cells), bool)
    if decimal_separator == "." and isinstance(cells.dtype, pd.ArrowDtype):
        array = pa.array(cells)
        is_simple = np.asarray(pc.match_substring_regex(array, _SIMPLE_NUMBER))
        numbers[is_simple] = array.filter(is_simple).cast(pa.float64())
        cells = cells[~is_simple]
    codes, texts = pd.factorize(cells)
    values = np.full(len(texts), np.nan)
    errors = {}
    for code, text in enumerate(texts.tolist()):
        try:
            values[code] = parse_number(text, decimal_separator, clock)
        except ValueError as error:
            errors[code] = f"{column} is {text[:40]!r}, {error}."
    for row in np.flatnonzero(np.isin(codes, list(errors))):
        csv_table.add_issue(cells.index[row], "unreadable number", errors[codes[row]])
    numbers[~is_simple] = values[codes]
    return numbers


def parse_number(text: str, decimal_separator: str | None = ".", clock: bool = False) -> float:
    """Return `text` as a number, or NaN for a blank.

    Args:
        text: A stripped cell.
        decimal_separator: The table's decimal separator, which disambiguates `1,234`. None if it has both.
        clock: Whether to accept `m:ss.mmm` and `h:mm:ss.mmm`, which are converted to seconds.

    Raises:
        ValueError: With a reason that is worded to follow the value in a message.
    """
    text = text.replace("\u2212", "-")
    ambiguous_match = _THOUSANDS_OR_DECIMALS.fullmatch(text)
    if ambiguous_match and ambiguous_match[1] != decimal_separator:
        raise ValueError("which could be thousands or decimals. Use one decimal mark, and none for thousands")
    if _PLAIN_NUMBER.fullmatch(text):
        value = float(text.replace(",", "."))
        if math.isinf(value):
            raise ValueError("which is too large")
        return value
    if text.casefold() in BLANKS:
        return math.nan
    if clock and (time_match := _SEXAGESIMAL_TIME.fullmatch(text)):
        hours, minutes, seconds = time_match.groups("0")
        return round(int(hours) * 3600 + int(minutes) * 60 + float(seconds.replace(",", ".")), 9)
    if grouped_match := _GROUPED_NUMBER.fullmatch(text):
        return float(text.replace(grouped_match[1], "").replace(",", "."))
    raise ValueError("not a time. Use seconds, m:ss.mmm or h:mm:ss.mmm" if clock else "not a number")


def read_booleans(csv_table: CsvTable, column: str) -> pd.Series:
    """Return `column` as booleans, with False for blanks. Each invalid cell adds an issue to `csv_table`."""
    values = csv_table.cells[column].map(lambda text: BOOLEAN_VALUES.get(text.casefold()))
    for line, text in csv_table.cells[column][values.isna()].items():
        csv_table.add_issue(line, "unreadable flag", f"{column} is {text[:40]!r}. Use true or false.")
    return values.eq(True)
