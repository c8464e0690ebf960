"""A table of a report, and its CSV, Markdown and LaTeX files."""

import math
import re
from dataclasses import dataclass

import pandas as pd

from chimpbench.console import format_cell


@dataclass(frozen=True)
class ValueWithInterval:
    """A metric or a difference, with its 95% interval. Any field may be NaN."""

    value: float
    low: float
    high: float

    @property
    def interval(self) -> str:
        """The bounds as text; empty if there are none."""
        return "" if math.isnan(self.low + self.value) else f"[{self.low:.3f}, {self.high:.3f}]"

    def __str__(self) -> str:
        return f"{format_cell(self.value)} {self.interval}".strip()


@dataclass(frozen=True)
class FormattedValue:
    """A number that is displayed as `text`, and written to CSV at full precision."""

    value: float
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class ReportTable:
    """A table whose cells are text, numbers, `FormattedValue`, `ValueWithInterval` or None.

    Attributes:
        caption: Describes the values, since the table's files may be used without the report.
    """

    caption: str
    header: list[str]
    rows: list[list[object]]

    def drop_blank_columns(self) -> "ReportTable":
        """Return the table without the columns in which every cell is None or empty."""
        indices = [
            index
            for index in range(len(self.header))
            if any(row[index] not in (None, "") for row in self.rows)
        ]
        rows = [[row[index] for index in indices] for row in self.rows]
        return ReportTable(self.caption, [self.header[index] for index in indices], rows)

    def select_group(self, name: object) -> "ReportTable":
        """Return the rows whose first cell is `name`, without that column."""
        rows = [row[1:] for row in self.rows if row[0] == name]
        return ReportTable(f"{name}: {self.caption}", self.header[1:], rows).drop_blank_columns()

    def is_text(self, column_index: int) -> bool:
        return any(isinstance(row[column_index], str) for row in self.rows)

    def export_files(self) -> dict[str, bytes | pd.DataFrame]:
        """Return the contents of the table's files, by suffix."""
        header = [_normalize_whitespace(name) for name in self.header]
        rows = [[_normalize_whitespace(format_cell(cell)) for cell in row] for row in self.rows]
        caption = _normalize_whitespace(self.caption)
        alignments = "".join("l" if self.is_text(index) else "r" for index in range(len(header)))

        lines = [" | ".join(map(_escape_markdown, row)) for row in [header, *rows]]
        lines.insert(1, " | ".join("---" if alignment == "l" else "--:" for alignment in alignments))
        markdown = f"{_escape_markdown(caption)}\n\n" + "".join(f"| {line} |\n" for line in lines)

        latex = pd.DataFrame(rows, columns=header).to_latex(
            index=False, escape=True, column_format=alignments
        )
        # LaTeX would otherwise read a row's leading [ or * as an option of the preceding line break.
        latex = re.sub(r"(?m)^[\[*]", r"{}\g<0>", latex)
        return {
            "csv": self._to_data_frame(),
            "md": markdown.encode(),
            "tex": f"% {caption}\n{latex}".encode(),
        }

    def _to_data_frame(self) -> pd.DataFrame:
        """Return the values at full precision, with the bounds of each interval in two more columns."""
        columns = []
        for index, name in enumerate(self.header):
            cells = [row[index] for row in self.rows]
            columns.append(
                pd.Series([getattr(cell, "value", cell) for cell in cells], name=name, dtype=object)
            )
            if any(isinstance(cell, ValueWithInterval) for cell in cells):
                for bound in ("low", "high"):
                    columns.append(
                        pd.Series([getattr(cell, bound, None) for cell in cells], name=f"{name} {bound}")
                    )
        table = pd.concat(columns, axis=1)
        # Names may repeat, since a class may be called `mean` or `setting`.
        names = list(table.columns)
        table.columns = [name + "'" * names[:index].count(name) for index, name in enumerate(names)]
        return table


def _normalize_whitespace(text: str) -> str:
    return " ".join(text.split())


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*|<>&~$]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]", r"\\\g<0>", text)
