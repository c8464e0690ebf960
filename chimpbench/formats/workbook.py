"""Excel workbooks as rows of text, equal to the rows of a CSV file saved from them."""

import datetime as dt
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from chimpbench.errors import InputError
from chimpbench.study.csv_io import Row

WORKBOOK_SUFFIXES = frozenset({".xlsx", ".xlsm", ".xls", ".ods"})
MAX_UNPACKED_BYTES = 2**29
MAX_ROWS = 2**20
MAX_CELLS = 2**25


class Workbook:
    """An open `.xlsx` file. A formula cell is read as its cached value."""

    def __init__(self, path: Path) -> None:
        import openpyxl  # slow to import, and most annotations are not workbooks

        self.path = path
        if path.suffix.lower() in (".xls", ".ods"):
            raise InputError(f"{path}: this kind of workbook is not read. Save it as .xlsx or CSV.")
        with self._translate_errors():
            with zipfile.ZipFile(path) as archive:
                uncompressed_bytes = sum(member.file_size for member in archive.infolist())
            if uncompressed_bytes > MAX_UNPACKED_BYTES:
                self._raise_limit_error(f"unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 20} MB")
            with warnings.catch_warnings(action="ignore"):  # about unsupported styles and extensions
                self._workbook = openpyxl.load_workbook(
                    path, read_only=True, data_only=True, keep_links=False
                )
        self.sheet_names: list[str] = [sheet.title for sheet in self._workbook.worksheets]

    def iter_rows(self, name: str) -> Iterator[Row]:
        """Yield the one-based row number and the cells of each row in the sheet `name`."""
        sheet = self._workbook[name]
        column_count = 0
        sheet.reset_dimensions()  # some programs declare too small a size, which would hide rows
        with self._translate_errors():
            for line, row in enumerate(sheet.iter_rows(), start=1):
                column_count = max(column_count, len(row))
                if line > MAX_ROWS or line * column_count > MAX_CELLS:
                    self._raise_limit_error(
                        f"has more than the limit of {MAX_ROWS:,} rows or {MAX_CELLS:,} cells"
                    )
                yield line, ["" if cell.value is None else _format_cell(cell) for cell in row]

    def close(self) -> None:
        self._workbook.close()

    def _raise_limit_error(self, reason: str) -> None:
        raise InputError(f"{self.path}: the workbook {reason}. Save it as CSV.")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # openpyxl propagates any exception of its zip and XML parsers
            reason = str(error).partition("\n")[0][:80]
            raise InputError(f"{self.path}: not a workbook, or a cut-off one ({reason}).") from None


def _format_cell(cell: Any) -> str:
    value = cell.value
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else repr(value)
    if isinstance(value, dt.datetime):
        return value.isoformat() if value.time() != dt.time() else value.date().isoformat()
    if isinstance(value, dt.time):
        value = dt.datetime.combine(dt.date.min, value) - dt.datetime.min
    if isinstance(value, dt.timedelta):
        minutes, seconds = divmod(round(value.total_seconds(), 3), 60)
        # Excel stores an entered 1:30 as 1.5 hours but displays 1:30, so return the displayed text.
        seconds_text = "" if "s" not in cell.number_format.lower() and not seconds else f":{seconds:06.3f}"
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}{seconds_text.removesuffix('.000')}"
    return str(value)
