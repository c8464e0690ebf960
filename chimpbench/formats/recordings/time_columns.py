"""Detection of columns that may hold times, in a table that has no recognised time column."""

import re
from collections.abc import Sequence

from chimpbench.formats.column_names import is_metadata_name, split_words
from chimpbench.study.value_parsing import BLANKS

_BOUNDARY_WORDS = frozenset(
    "start starts begin beginning onset from end ends stop offset finish to until".split()
)
_TIME_WORDS = _BOUNDARY_WORDS | frozenset(
    "time times timestamp timecode t s sec secs second seconds ms msec minute minutes frame frames".split()
)
# These outweigh `_TIME_WORDS`, as in `duration (s)` and `frame rate`.
_QUANTITY_WORDS = frozenset("certainty count duration length quality rate".split())
# With `is_metadata_name`, the words of columns whose numbers are not positions in a recording.
_NON_TIME_WORDS = frozenset(
    """
    altitude datetime deployment elevation fold fps group height id index individuals lat latitude lon
    long longitude n number rating recorded season session size split temp temperature width
    """.split()
)
# A number or a clock time, possibly with units or as a range: `1,5`, `0:12-0:15`, `1m30s`.
_TIME_CELL = re.compile(r"[\[(~+-]?[.,]?\d(?:[\d\s.,:;'\"\u2013)\]hms-]|e[+-]?\d|sec|min|to)*", re.IGNORECASE)
_DATE_CELL = re.compile(r"(?:\d{4}([-/.:])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2\d{4}|\d\d?/\d\d?/\d\d)(?:$|[ T])")


def is_possible_time_column(column: str, cells: Sequence[str], is_constant_per_recording: bool) -> bool:
    """Return whether `column` may say when, in its recording, each label occurs.

    A header can be in any language, so numbers count as times unless their header says otherwise.
    """
    values = [cell for cell in set(cells) if cell.casefold() not in BLANKS]
    words = set(split_words(column))
    if not any(character.isdigit() for value in values for character in value):
        return False
    if all(map(_DATE_CELL.match, values)):
        return bool(words & _BOUNDARY_WORDS) or not is_constant_per_recording
    if words & _BOUNDARY_WORDS:
        return True
    if words & _QUANTITY_WORDS:
        return False
    if words & _TIME_WORDS:
        return True
    # `segment id` is a position if it varies within a recording.
    if is_constant_per_recording and (words & _NON_TIME_WORDS or is_metadata_name(column)):
        return False
    if set(values) <= {"0", "1", "0.0", "1.0"}:
        return False
    return 2 * sum(bool(_TIME_CELL.fullmatch(value)) for value in values) >= len(values)
