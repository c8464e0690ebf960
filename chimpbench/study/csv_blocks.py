"""Reading a CSV file of any size in blocks of rows, with the result that `read_csv_table` would give."""

import codecs
import io
from collections.abc import Collection, Generator, Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from chimpbench.errors import InputError
from chimpbench.study.csv_io import (
    MAX_CELL_CHARACTERS,
    SEPARATOR_SEARCH_CHARACTERS,
    CsvTable,
    Row,
    UnclosedQuoteError,
    build_csv_table,
    find_header,
    find_separator,
    get_column_name,
    parse_header,
    split_rows,
)

BLOCK_CHARACTERS = 2**23
MAX_LINE_CHARACTERS = 2**27
# Below this size, Arrow's set-up takes longer than the `csv` module does.
MIN_ARROW_CHARACTERS = 2**14


class CsvBlockReader:
    """A CSV file whose header is the first line that has all `required` columns.

    Attributes:
        columns: A name for every cell of the header. A block omits the unnamed columns that are blank in it.
    """

    def __init__(self, path: Path, required: Collection[str], optional: Collection[str] = ()) -> None:
        self.path = path
        self._required = required
        self._optional = optional
        with closing(_iter_text_blocks(path, SEPARATOR_SEARCH_CHARACTERS)) as texts:
            first_text = next(texts, "")
            self.separator = find_separator(first_text, required)
            self._header = find_header(path, self._iter_rows(chain([first_text], texts)), required)
        self._names = parse_header(path, self._header, required, optional)
        self.columns = [get_column_name(name, index) for index, name in enumerate(self._names)]

    def iter_blocks(self, arrow_columns: Collection[str] = ()) -> Iterator[CsvTable]:
        """Yield at least one block. `arrow_columns` may hold Arrow strings, which are faster to convert."""
        header_line, header_cells = self._header
        line = header_line + _count_line_breaks(",".join(header_cells)) + 1
        with closing(_iter_text_blocks(self.path, BLOCK_CHARACTERS, line)) as texts:
            for text in chain([next(texts, "")], texts):
                if (cells := self._split_plain_text(text, line, arrow_columns)) is not None:
                    block = CsvTable(self.path, cells)
                    line += len(cells)
                else:
                    rows, line = self._split_text(text, texts, line)
                    block = build_csv_table(self.path, [self._header, *rows], self._required, self._optional)
                block.separator = self.separator
                yield block

    def _iter_rows(self, texts: Iterator[str]) -> Iterator[Row]:
        line = 1
        for text in texts:
            rows, line = self._split_text(text, texts, line)
            yield from (row for row in rows if row[1] or row[0] < line)

    def _split_text(self, text: str, next_texts: Iterator[str], line: int) -> tuple[list[Row], int]:
        """Return the rows of `text`, which starts at `line`, and the number of the line after them.

        If `text` ends inside a quoted cell, it is extended from `next_texts`.
        """
        while True:
            try:
                rows = list(split_rows(self.path, text, self.separator, line))
            except UnclosedQuoteError:
                if not (next_text := next(next_texts, "")):
                    raise
                text += next_text
            else:
                return rows, line + _count_line_breaks(text)

    def _split_plain_text(self, text: str, line: int, arrow_columns: Collection[str]) -> pd.DataFrame | None:
        """Return the cells of `text`, or None unless each line is a row that needs no clean-up.

        The rules for everything else are in `build_csv_table`.
        """
        if len(text) < MIN_ARROW_CHARACTERS or not all(self._names[1:]):
            return None
        data = text.encode()
        if not pc.match_substring_regex(pa.scalar(text), _make_plain_pattern(self.separator)).as_py():
            return None
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    column_names=self.columns, use_threads=False, block_size=len(data) + 1
                ),
                pyarrow.csv.ParseOptions(delimiter=self.separator, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(self.columns, pa.string())),
            )
        except pa.ArrowInvalid:  # a row has too few or too many cells
            return None
        blank_or_header = pa.array(["", self._header[1][0].strip()])
        if pc.any(pc.is_in(table.column(0), blank_or_header)).as_py():
            return None
        if any(pc.max(pc.binary_length(column)).as_py() > MAX_CELL_CHARACTERS for column in table.columns):
            return None
        index = pd.RangeIndex(line, line + len(table))
        return pd.DataFrame(
            {
                name: pd.Series(pd.arrays.ArrowExtensionArray(column), index)
                if name in arrow_columns
                else to_object_series(column, index)
                for name, column in zip(self._names, table.columns, strict=True)
                if name
            }
        )


def to_object_series(column: pa.ChunkedArray, index: pd.Index) -> pd.Series:
    """Return Arrow strings as `str` objects. Equal values share one object."""
    encoded = column.combine_chunks().dictionary_encode()
    values = encoded.dictionary.to_numpy(zero_copy_only=False)[encoded.indices.to_numpy()]
    return pd.Series(values, index, dtype=object, copy=False)


def _make_plain_pattern(separator: str) -> str:
    """Return an RE2 pattern for lines whose cells have no padding, escape, line break or stray quote."""
    separator = rf"\x{ord(separator):02x}"
    edge = r'"\p{Z}\x00-\x20\x85\x{feff}'  # a superset of what `str.strip` removes
    unquoted = rf"[^{edge}'{separator}](?:[^\"\r\n{separator}]*[^{edge}{separator}])?"
    quoted = rf"\"(?:[^{edge}'](?:[^\"\r\n]*[^{edge}])?)?\""
    cell = f"(?:{unquoted}|{quoted})?"
    return rf"\A(?:{cell}(?:{separator}{cell})*\r?\n)*\z"


def _count_line_breaks(text: str) -> int:
    return text.count("\n") + text.count("\r") - text.count("\r\n")


def _iter_text_blocks(path: Path, character_count: int, first_line: int = 1) -> Generator[str, None, None]:
    """Yield the text from `first_line` on, in blocks of at least `character_count` that end with a line."""
    character_count = min(character_count, path.stat().st_size + 1)  # `read` allocates this many bytes
    with path.open("rb") as binary_file:
        is_utf16 = binary_file.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        file = io.TextIOWrapper(binary_file, "utf-16" if is_utf16 else "utf-8-sig", newline="")
        try:
            for _ in islice(file, first_line - 1):
                pass
            while text := file.read(character_count):
                line_end = file.readline(MAX_LINE_CHARACTERS)
                if len(line_end) == MAX_LINE_CHARACTERS:
                    raise InputError(
                        f"{path}: a line is longer than the limit of {MAX_LINE_CHARACTERS:,} characters. "
                        "Put each record on a separate line."
                    )
                yield text + line_end
        except UnicodeDecodeError as error:
            raise InputError(
                f"{path} line {_find_undecodable_line(path, file.encoding)}: the text's encoding is not "
                f"{error.encoding.upper()}. Save it as UTF-8 (in Excel, 'CSV UTF-8')."
            ) from None


def _find_undecodable_line(path: Path, encoding: str) -> int:
    decoder = codecs.getincrementaldecoder(encoding)()
    line = 1
    with path.open("rb") as file:
        try:
            while data := file.read(BLOCK_CHARACTERS):
                line += decoder.decode(data).count("\n")
        except UnicodeDecodeError as error:
            line += error.object.count(b"\n", 0, error.start)
    return line
