"""Tables in CSV files and workbooks, located by their headers."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import chain, islice, repeat
from typing import Any

from chimpbench.errors import InputError, format_values
from chimpbench.formats.document import FIRST_LINE_COUNT, Document
from chimpbench.formats.r_tables import normalize_r_text
from chimpbench.formats.records import UnknownInterval
from chimpbench.formats.source import Source
from chimpbench.formats.workbook import WORKBOOK_SUFFIXES
from chimpbench.study.csv_io import (
    MAX_HEADER_SEARCH_LINES,
    CsvTable,
    Row,
    build_csv_table,
    find_separator,
    split_rows,
)
from chimpbench.study.value_parsing import parse_number, read_numbers

TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".txt"}) | WORKBOOK_SUFFIXES

TOTALS_ROW = re.compile(r"(grand )?totals?:?|sum|mean|average", re.IGNORECASE)

HeaderPredicate = Callable[[Sequence[str]], bool]


@lru_cache(maxsize=2**12)
def normalize_name(name: str) -> str:
    """Return `name` in lower case without spaces or punctuation, which R and Excel change."""
    return re.sub(r"[\W_]+", "", name.casefold())


def make_header_predicate(*names: str) -> HeaderPredicate:
    """Return a predicate that is true for a header row with all the columns in `names`."""
    return lambda cells: set(map(normalize_name, names)) <= set(map(normalize_name, cells))


def parse_decimal(text: str) -> float:
    """Parse a machine-written number: either decimal separator, and no thousands separator."""
    text = text.strip()
    try:
        return parse_number(text, "," if "," in text else ".")
    except ValueError as error:
        raise ValueError(f"{text[:40]!r} is {error}") from None


@dataclass
class AnnotationTable:
    """The table of one CSV file or worksheet.

    Attributes:
        sheet: The cells, indexed by line number, and the issues of parsing them.
        header_line: The header's line number.
        preamble: The rows above the header.
        name: The worksheet's name, if the workbook has several.
        unterminated_row: The last row's line number and cell count, if no line break ends it.
        overlong_rows: The cells of each row that has more cells than the header, by line number.
    """

    sheet: CsvTable
    header_line: int
    preamble: list[Sequence[str]]
    name: str = ""
    unterminated_row: tuple[int, int] | None = None
    overlong_rows: dict[int, Sequence[str]] = field(default_factory=dict)

    @cached_property
    def texts(self) -> dict[str, list[str]]:
        """The cells, by column."""
        return dict(zip(self.sheet.cells.columns, self.sheet.cells.to_numpy().T.tolist(), strict=True))

    @cached_property
    def _columns_by_key(self) -> dict[str, str]:
        return {normalize_name(column): column for column in self.texts}

    @property
    def columns(self) -> list[str]:
        return list(self.texts)

    @property
    def location(self) -> str:
        sheet_label = f" sheet {self.name!r}" if self.name else ""
        return f"{self.sheet.path}{sheet_label} line {self.header_line}"

    def __len__(self) -> int:
        return len(self.sheet.cells)

    def find_column(self, *names: str) -> str | None:
        """Return the column that matches the first of `names` present, preferring an exact match."""
        for name in names:
            if name in self.texts:
                return name
            if (key := normalize_name(name)) in self._columns_by_key:
                return self._columns_by_key[key]
        return None

    def require_column(self, name: str) -> str:
        if (column := self.find_column(name)) is None:
            raise InputError(
                f"{self.location}: no column named {name!r}. It has {format_all_names(self.columns)}."
            )
        return column

    def iter_values(
        self, numbers: Iterable[str | None] = (), times: Iterable[str | None] = ()
    ) -> Iterator[dict[Any, Any]]:
        """Yield each row as a dictionary by column, with the columns `numbers` and `times` as floats.

        None is ignored in both, and `row[None]` is "", so that a result of `find_column` needs no check.
        """
        time_columns = [column for column in times if column]
        numeric_columns = list(dict.fromkeys([*time_columns, *filter(None, numbers)]))
        columns: dict[str | None, Iterable[Any]] = {None: repeat("", len(self))}
        columns.update(self.texts.items())
        if numeric_columns:
            parsed_table = read_numbers(self.sheet, numeric_columns, time_columns)
            columns.update(zip(numeric_columns, parsed_table.to_numpy().T.tolist(), strict=True))
        return (dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True))

    def iter_rows(
        self, source: Source, numbers: Iterable[str | None] = (), times: Iterable[str | None] = ()
    ) -> Iterator[dict[Any, Any]]:
        """Yield the rows of `iter_values`, setting `source.location` and reporting invalid rows to it."""
        rows = self.iter_values(numbers, times)
        source.sheet = self.name
        self._report_invalid_rows(source)
        for source.location, row in zip(self.sheet.cells.index.tolist(), rows, strict=True):
            yield row
        # A row that could not be split may hold an annotation of any recording that it names.
        for cells in self.overlong_rows.values():
            for cell in cells:
                if recording := source.get_resolved_recording(cell.strip()):
                    source.mark_unknown(recording, UnknownInterval())

    def _report_invalid_rows(self, source: Source) -> None:
        errors = {issue.line: (issue.kind, issue.message) for issue in self.sheet.issues if issue.line}
        if self.unterminated_row and len(self) and self.unterminated_row[0] == self.sheet.cells.index[-1]:
            line, cell_count = self.unterminated_row
            source.location = line
            columns = list(self.texts.values())
            # The row is truncated if it lacks a cell that every other row has.
            if any(column[:-1] and all(column[:-1]) for column in columns[cell_count:]):
                errors[line] = "cut-off row", "the file stops part way through this row."
            elif cell_count < len(columns):
                source.add_warning("the last row is short, and no line break ends it. Is the file cut off?")
            elif cell_count == len(columns):
                warn_if_truncated(source, columns[-1])
        for line, (kind, message) in sorted(errors.items()):
            source.location = line
            # An unparsed row is never read, so its recording is known only if the file has just one.
            recording = None if line in self.sheet.cells.index else source.sole_recording
            source.report_invalid_row(kind, message, recording)
        source.invalid_locations = set(errors)


def warn_if_truncated(source: Source, column: Sequence[str]) -> None:
    """Warn if the last cell of a file without a final line break is a prefix of another cell in `column`."""
    *previous_cells, last_cell = column
    if (
        last_cell
        and last_cell not in previous_cells
        and any(cell.startswith(last_cell) for cell in previous_cells)
    ):
        source.add_warning(f"the file stops at {last_cell[:40]!r}, with no line break. Is it cut off?")


def format_all_names(names: Iterable[str]) -> str:
    """Return up to 100 quoted `names`: more than `format_values`, because the user must choose one."""
    return ", ".join(repr(name[:60]) for name in islice(names, 100))


def iter_sheets(
    document: Document, expected_columns: Collection[str]
) -> Iterator[tuple[str, str, Iterator[Row]]]:
    """Yield each sheet's name, separator and rows. `expected_columns` guide separator detection."""
    if workbook := document.workbook:
        yield from ((name, ",", workbook.iter_rows(name)) for name in workbook.sheet_names)
    else:
        separator = find_separator(
            document.text, _add_header_variants(expected_columns, document.first_lines)
        )
        yield "", separator, split_rows(document.path, normalize_r_text(document.text, separator), separator)


def _add_header_variants(expected_columns: Collection[str], first_lines: str) -> list[str]:
    """Return `expected_columns` and their variants in `first_lines`, such as R's `Begin.Time..s.`."""
    keys = set(map(normalize_name, expected_columns))
    cells = set(re.split(r'[,;\t|"\n]', first_lines))
    return [*expected_columns, *(cell for cell in cells if normalize_name(cell) in keys)]


def has_header(document: Document, expected_columns: Collection[str], is_header: HeaderPredicate) -> bool:
    """Return whether one of the first rows of any sheet satisfies `is_header`."""
    return any(
        is_header(cells)
        for _, _, rows in iter_sheets(document, expected_columns)
        for _, cells in islice(rows, MAX_HEADER_SEARCH_LINES)
    )


def read_tables(
    document: Document,
    expected_columns: Collection[str],
    is_header: HeaderPredicate,
    sheet_name: str | None = None,
) -> list[AnnotationTable]:
    """Return the table of each sheet that has a row satisfying `is_header`, or only that of `sheet_name`."""
    sheet_names = document.workbook.sheet_names if document.workbook else []
    if sheet_name and sheet_names and sheet_name not in sheet_names:
        raise InputError(
            f"{document.path}: no sheet named {sheet_name!r}. It has {format_values(sheet_names)}."
        )
    tables = []
    widest_line = 1
    widest_cells: list[str] = []
    for name, separator, rows in iter_sheets(document, expected_columns):
        if sheet_name and sheet_names and name != sheet_name:
            continue
        preamble: list[Sequence[str]] = []
        for line, cells in islice(rows, FIRST_LINE_COUNT):
            if is_header(cells):
                table = build_table(document, (line, cells), rows, separator)
                table.preamble = preamble
                table.name = name if len(sheet_names) > 1 else ""
                tables.append(table)
                break
            preamble.append([cell.strip() for cell in cells])
            nonempty_cells = list(filter(None, cells))
            if len(nonempty_cells) > len(widest_cells):
                widest_line = line
                widest_cells = nonempty_cells
    if not tables:
        hint = f"The widest row has {format_all_names(widest_cells)}" if widest_cells else "The file is empty"
        examples = format_values(islice(expected_columns, 2))
        raise InputError(
            f"{document.path} line {widest_line}: no header with columns like {examples}. {hint}."
        )
    return tables


def build_table(document: Document, header: Row, rows: Iterable[Row], separator: str) -> AnnotationTable:
    """Build a table from a `header` row and the `rows` below it."""
    if document.workbook:
        # A note beside the table is a column without a name. Only in a CSV file is it a malformed row.
        rows = list(rows)
        column_count = max((len(cells) for _, cells in rows), default=0)
        header = header[0], [*header[1], *[""] * (column_count - len(header[1]))]
    elif '"' in document.text:
        rows = _reject_multiline_quotes(document, rows, separator, len(header[1]))
    last_row = header
    overlong_rows: dict[int, Sequence[str]] = {}

    def iter_nonempty_rows() -> Iterator[Row]:
        nonlocal last_row
        for line, cells in rows:
            if len(cells) == len(last_row[1]):
                # Exports repeat long cells on every row, and sharing them saves most of the memory.
                cells = [
                    previous if previous == cell else cell
                    for cell, previous in zip(cells, last_row[1], strict=True)
                ]
            if any(map(str.strip, cells[len(header[1]) :])):
                overlong_rows[line] = cells
            if cells:
                last_row = line, cells
                yield last_row

    csv_table = build_csv_table(document.path, chain([header], iter_nonempty_rows()), required=())
    csv_table.separator = separator
    is_terminated = document.workbook or document.text.endswith(("\n", "\r"))
    if not is_terminated and last_row[0] == header[0]:
        raise InputError(
            f"{document.path} line {header[0]}: the file stops in its header, so it may be cut off. "
            "If it really has no rows, end the header with a line break."
        )
    unterminated_row = None if is_terminated else (last_row[0], len(last_row[1]))
    return AnnotationTable(
        csv_table, header[0], [], unterminated_row=unterminated_row, overlong_rows=overlong_rows
    )


def _reject_multiline_quotes(
    document: Document, rows: Iterable[Row], separator: str, column_count: int
) -> Iterator[Row]:
    """Yield `rows`, and raise at a quoted cell that spans other rows.

    Two unpaired quotation marks, such as ditto marks, would otherwise silently merge the rows between them.
    """
    for line, cells in rows:
        for cell in cells:
            if "\n" in cell and cell.count(separator) >= max(column_count - 1, 3):
                raise InputError(
                    f"{document.path} line {line}: a quotation mark runs on over other rows. Remove it."
                )
        yield line, cells
