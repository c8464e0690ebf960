"""Helpers for text formats that have one annotation per line and no header."""

import io
from collections.abc import Iterator

from chimpbench.formats.source import Source


def lines_of(source: Source) -> Iterator[str]:
    """Yield the non-blank lines, and set `source.location` to the number of each."""
    for line_number, line in enumerate(io.StringIO(source.text, newline=None), start=1):
        source.location = line_number
        if line.strip(" \t\n,;"):
            yield line.removesuffix("\n")


def first_line(source: Source) -> str:
    """Return the first non-blank line, in lower case."""
    return next((line for line in source.first_lines.splitlines() if line.strip(" \t,;")), "")
