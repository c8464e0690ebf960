"""Inference of a time column's unit from its header and cells."""

import re
from collections.abc import Iterable

from chimpbench.errors import InputError
from chimpbench.formats.column_names import split_words
from chimpbench.formats.spreadsheet import AnnotationTable
from chimpbench.study.value_parsing import BLANKS

SUPPORTED_UNITS = ("s", "ms", "frames")

# Largest unit first.
_UNIT_WORDS = {
    "hours": {"h", "hh", "hr", "hrs", "hour", "hours", "hms", "hhmmss", "hhmm"},
    "minutes": {"m", "mm", "min", "mins", "minute", "minutes", "mmss"},
    "s": {"s", "ss", "sec", "secs", "second", "seconds", "hms", "hhmmss", "mmss"},
    "ms": {"ms", "msec", "msecs", "milli", "millis", "millisec", "millisecond", "milliseconds"},
    "microseconds": {"us", "\u00b5s", "\u03bcs", "usec", "micro", "microsecond", "microseconds"},
    "nanoseconds": {"ns", "nsec", "nano", "nanosecond", "nanoseconds"},
    "frames": {"frame", "frames"},
    "samples": {"samp", "sample", "samples"},
}
# For headers without word boundaries, such as `starttimems`.
_ROLE_PREFIX = re.compile(r"(?:start|begin|onset|end|stop|offset|duration|time)(?:time)?(?=..)")
_ZERO = re.compile(r"0+([.,]0*)?")


def infer_time_unit(column: str) -> str | None:
    """Return the largest unit that the header names, or None. In `ss.msec`, `msec` is only the fraction."""
    return next(iter(_find_units(column)), None)


def resolve_time_units(
    table: AnnotationTable, columns: Iterable[str], time_unit: str | None
) -> dict[str, str]:
    """Return one of `SUPPORTED_UNITS` for each column, or raise if its unit is ambiguous.

    Args:
        table: The table.
        columns: Its time columns.
        time_unit: The value of time_unit=, which overrides the headers.
    """
    units = {column: _resolve_time_unit(table, column, time_unit) for column in columns}
    unitless_column = next((column for column, unit in units.items() if unit is None), None)
    scaled_column = next((column for column, unit in units.items() if unit in ("ms", "frames")), None)
    if unitless_column and scaled_column:
        raise InputError(
            f"{table.location}: {scaled_column!r} is in {units[scaled_column]}, but {unitless_column!r} "
            "has no unit. Add the unit to its header, or give time_unit=."
        )
    return {column: unit or "s" for column, unit in units.items()}


def _find_units(column: str) -> list[str]:
    words = set(split_words(column))
    words |= {word[prefix.end() :] for word in words if (prefix := _ROLE_PREFIX.match(word))}
    if words & {"milli", "micro", "nano"}:
        words -= _UNIT_WORDS["s"]
    return [unit for unit, unit_words in _UNIT_WORDS.items() if words & unit_words]


def _resolve_time_unit(table: AnnotationTable, column: str, time_unit: str | None) -> str | None:
    header_units = _find_units(column)
    unit = time_unit or infer_time_unit(column)
    cells = [cell for cell in dict.fromkeys(table.texts[column]) if cell.casefold() not in BLANKS]
    clock_cells = [cell for cell in cells if ":" in cell]
    if unit in ("hours", "minutes"):
        # Under `hh:mm`, 1:30 is not 90 s. Under `mm:ss`, 1.30 is not 1.3 s.
        colon_count = 2 if unit == "hours" and "s" not in header_units else 1
        ambiguous_cells = [
            cell for cell in cells if cell.count(":") < colon_count and not _ZERO.fullmatch(cell)
        ]
        if not ambiguous_cells:
            return "s"
        raise InputError(
            f"{table.location}: {column!r} names {unit}, but {ambiguous_cells[0][:40]!r} is not "
            "h:mm:ss or m:ss. Convert the column to seconds, and rename it or give time_unit=s."
        )
    if unit is None:
        return "s" if clock_cells else None
    if unit not in SUPPORTED_UNITS:
        raise InputError(
            f"{table.location}: {column!r} is not in s, ms or frames. If it is, give time_unit=."
        )
    if unit != "s" and clock_cells:
        raise InputError(
            f"{table.location}: {column!r} is in {unit}, but holds {clock_cells[0][:40]!r}. "
            "If that is m:ss or h:mm:ss, give time_unit=s."
        )
    return unit
