"""Reading CSV files in any common dialect as tables of text, and writing them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import TextIO

import pandas as pd

from chimpbench.errors import InputError, ValidationIssue, format_values
from chimpbench.files import read_text, write_atomically

SEPARATORS = ",;\t|"
MAX_HEADER_SEARCH_LINES = 50
SEPARATOR_SEARCH_CHARACTERS = 2**16
MAX_CELL_CHARACTERS = 2**22
MAX_COLUMN_COUNT = 10_000

# A spreadsheet evaluates a cell that starts with one of these, unless it is escaped with an apostrophe.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_ESCAPED_FORMULA = re.compile(r"'+[=+\-@\t\r]")
_SIGNED_NUMBER = re.compile(r"[+-]\d+(\.\d+)?")

Row = tuple[int, Sequence[str]]

# Once pyarrow is installed, pandas stores text in Arrow, which rejects file names that are not valid Unicode.
pd.set_option("mode.string_storage", "python")


class UnclosedQuoteError(InputError):
    """The text ends inside a quoted cell."""


@dataclass
class CsvTable:
    """A table of stripped strings, indexed by line number, with its validation issues."""

    path: Path
    cells: pd.DataFrame
    separator: str = ","
    issues: list[ValidationIssue] = field(default_factory=list)
    invalid_lines: set[int] = field(default_factory=set)

    def add_issue(self, line: int, kind: str, message: str) -> None:
        self.invalid_lines.add(line)
        self.issues.append(ValidationIssue(str(self.path), kind, message, line=int(line)))


@lru_cache(4096)  # a prediction has the same header in each of its score files
def normalize_column_name(name: str) -> str:
    """Return `name` in lower case, without whitespace or underscores."""
    return "".join(name.casefold().replace("_", " ").split())


def read_csv_table(
    path: Path, required: Collection[str], optional: Collection[str] = (), encoding: str = "utf-8"
) -> CsvTable:
    """Read a CSV file whose header is the first line that has all `required` columns.

    Headers that match a required or optional name, in any case or spacing, are renamed to it.
    """
    text = read_text(path, encoding)
    separator = find_separator(text, required)
    csv_table = build_csv_table(path, split_rows(path, text, separator), required, optional)
    csv_table.separator = separator
    return csv_table


def build_csv_table(
    path: Path, rows: Iterable[Row], required: Collection[str], optional: Collection[str] = ()
) -> CsvTable:
    """Build a table from (line number, cells) rows, skipping titles, empty rows and repeated headers."""
    rows = iter(rows)
    header_row = find_header(path, rows, required)
    header = parse_header(path, header_row, required, optional)
    csv_table = CsvTable(path, pd.DataFrame())
    width = len(header)
    named_width = max(index for index, name in enumerate(header) if name) + 1 if any(header) else 0
    repeated_header = [name.strip() for name in header_row[1]]
    line_numbers = []
    data_rows = []
    for line, raw_cells in rows:
        cells = [unescape_formula(cell.strip()) for cell in raw_cells]
        if any(cells[width:]):
            hint = "Quote any cell that contains the separator, such as a decimal comma."
            csv_table.add_issue(line, "extra cells", f"{len(cells)} cells under {width} headers. {hint}")
        elif any(cells) and cells != repeated_header:
            # Excel can pad every row to 16,384 cells.
            if not any(cells[named_width:]):
                del cells[named_width:]
            line_numbers.append(line)
            data_rows.append(cells)
    width = max(named_width, max(map(len, data_rows), default=0))
    for cells in data_rows:
        cells += [""] * (width - len(cells))
    table = pd.DataFrame(data_rows, index=line_numbers, columns=range(width), dtype=object)
    # An unnamed first column is R's row names. Other unnamed columns are kept unless they are empty.
    names = {
        i: get_column_name(name, i) for i, name in enumerate(header[:width]) if name or (i and table[i].any())
    }
    csv_table.cells = table[list(names)].rename(columns=names)
    return csv_table


def parse_header(path: Path, row: Row, required: Collection[str], optional: Collection[str]) -> list[str]:
    """Return the name in each cell of the header `row`, which is blank for an unnamed column."""
    header_line, raw_header = row
    canonical_names = {normalize_column_name(name): name for name in (*required, *optional)}
    header = [
        canonical_names.get(normalize_column_name(name), unescape_formula(name.strip()))
        for name in raw_header
    ]
    key_counts = Counter(normalize_column_name(name) for name in header if name)
    if len(key_counts) > MAX_COLUMN_COUNT:
        raise InputError(
            f"{path} line {header_line}: {len(key_counts):,} columns, above the limit of "
            f"{MAX_COLUMN_COUNT:,}. Delete the unused columns, and put each record on a separate line."
        )
    duplicates = sorted(key for key, count in key_counts.items() if count > 1)
    if duplicates:
        raise InputError(
            f"{path} line {header_line}: more than one column is named {format_values(duplicates)}."
        )
    return header


def get_column_name(header_name: str, index: int) -> str:
    """Return the name of the column at the zero-based `index`, whose `header_name` may be blank."""
    return header_name or f"column {index + 1}"


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Write `table` to `path` atomically, with text escaped so that no cell is evaluated as a formula."""
    write_csv_in_chunks(path, list(table.columns), [table])


def write_csv_in_chunks(path: Path, columns: Sequence[str], chunks: Iterable[pd.DataFrame]) -> None:
    """Write the rows of `chunks` as `write_csv` does, without holding them all in memory."""
    with open_csv(path, columns) as file:
        for chunk in filter(len, chunks):
            table = chunk.reindex(columns=columns).set_axis(range(len(columns)), axis=1)
            for index, dtype in enumerate(table.dtypes):
                # Few columns need escaping, and replacing one is slow compared with a short chunk.
                if dtype.kind not in "biuf" and any(
                    escape_formula(cell) is not cell for cell in table[index]
                ):
                    table[index] = table[index].map(escape_formula)
            table.to_csv(file, header=False, index=False, lineterminator="\n")


@contextmanager
def open_csv(path: Path, columns: Sequence[str]) -> Iterator[TextIO]:
    """Yield a file that has the header `columns`, and that replaces `path` once the block succeeds."""
    # Old file systems can contain file names that are not valid Unicode.
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        csv.writer(file, lineterminator="\n").writerow(map(escape_formula, columns))
        yield file


def escape_formula(cell: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate. `read_csv_table` removes it."""
    if isinstance(cell, str) and _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


def unescape_formula(cell: str) -> str:
    """Reverse `escape_formula`."""
    return cell[1:] if cell[:1] == "'" and _ESCAPED_FORMULA.match(cell) else cell


def split_rows(path: Path, text: str, separator: str, first_line: int = 1) -> Iterator[Row]:
    """Yield (first line number, cells) for each row of `text`. `path` is used in error messages."""
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    # The appended blank line is parsed as an empty row, unless a quotation mark is unclosed.
    reader = csv.reader(io.StringIO(text + "\n\n", newline=""), delimiter=separator, skipinitialspace=True)
    line = first_line
    previous_line = first_line
    cells: list[str] = []
    try:
        for cells in reader:
            yield line, cells
            previous_line = line
            line = reader.line_num + first_line
    except csv.Error as error:
        raise InputError(f"{path} line {line}: {error}. Check for an unclosed quotation mark.") from None
    if cells:
        raise UnclosedQuoteError(f"{path} line {previous_line}: a quotation mark is never closed.")


def _count_matching_columns(cells: Sequence[str], required: Collection[str]) -> int:
    required_names = {normalize_column_name(name) for name in required}
    return len(required_names & {normalize_column_name(cell) for cell in cells})


def find_separator(text: str, required: Collection[str]) -> str:
    """Return the separator that splits an initial line into the most `required` columns, then cells."""
    first_lines = text[:SEPARATOR_SEARCH_CHARACTERS].splitlines()[:MAX_HEADER_SEARCH_LINES]

    def score_separator(separator: str) -> tuple[int, int]:
        best_score = (0, 0)
        for line in first_lines:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            match_count = _count_matching_columns(cells, required)
            if match_count or not required:
                best_score = max(best_score, (match_count, len(cells)))
        return best_score

    return max(SEPARATORS, key=score_separator)


def find_header(path: Path, rows: Iterator[Row], required: Collection[str]) -> Row:
    """Consume `rows` up to the first that has all `required` columns, and return it."""
    best_row: Row = (1, [])
    for line, cells in islice(rows, MAX_HEADER_SEARCH_LINES):
        match_count = _count_matching_columns(cells, required)
        if match_count == len(required) and any(cells):
            return line, cells
        if not any(best_row[1]) or match_count > _count_matching_columns(best_row[1], required):
            best_row = line, cells
    line, cells = best_row
    if not any(cells):
        raise InputError(f"{path}: the file is empty. It needs a header with {format_values(required)}.")
    missing = [name for name in required if not _count_matching_columns(cells, [name])]
    raise InputError(
        f"{path} line {line}: no column named {format_values(missing)}. "
        f"The header has {format_values(cell[:40] for cell in cells)}."
    )
