"""Finding the cells that a user has typed into a prediction's `recordings.csv`."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime

from chimpbench.study.value_parsing import BOOLEAN_VALUES, parse_number

# The columns that a prediction adds. `Marker` describes most; `status` is `ok` or `failed`.
STATUS_COLUMNS = ("status", "error", "duration", "modalities", "scores", "trained_on")
SPREADSHEET_TOLERANCE = 1e-9  # relative; a spreadsheet saves about ten digits


def update_user_cells(
    user_cells: Mapping[str, str], written_row: Mapping[str, str], row: Mapping[str, str]
) -> dict[str, str]:
    """Return a recording's `user_cells`, with every change from `written_row` to `row`.

    A cell that was cleared, or whose column was deleted, is no longer the user's.
    """
    updated = {name: text for name, text in user_cells.items() if row.get(name)}
    for name, text in row.items():
        is_metadata = name != "file" and name not in STATUS_COLUMNS
        if is_metadata and text and not is_same_value(written_row.get(name, ""), text):
            updated[name] = text
    return updated


def is_same_value(written: str, saved: str) -> bool:
    """Return whether `saved` is `written`, or how a spreadsheet or R would save it again."""
    if saved == written.strip() or (not written and saved == "NA"):
        return True
    if written.casefold() in ("true", "false"):
        return BOOLEAN_VALUES[written.casefold()] == BOOLEAN_VALUES.get(saved.casefold())
    with suppress(ValueError):
        saved_number = parse_number(saved.replace(",", "."))
        return math.isclose(float(written), saved_number, rel_tol=SPREADSHEET_TOLERANCE)
    with suppress(ValueError):
        return _is_same_time(datetime.fromisoformat(written), saved)
    return False


def _is_same_time(time: datetime, text: str) -> bool:
    """Return whether `text` shows `time` in a local date format, with or without its seconds."""
    if time.tzinfo:  # a spreadsheet leaves it as text
        return False
    numbers = [int(digits) for digits in re.findall(r"[0-9]+", text)]
    dates = [[time.year, time.month, time.day]]
    for year in (time.year, time.year % 100):
        dates += [[time.day, time.month, year], [time.month, time.day, year]]
    hour = time.hour
    if meridiem := re.search(r"[AP]M", text.upper()):
        hour = (time.hour % 12 or 12) if meridiem[0] == ("AM" if time.hour < 12 else "PM") else -1
    clocks = [[hour, time.minute], [hour, time.minute, time.second]]
    if time.time() == datetime.min.time():
        clocks.append([])
    return numbers[:3] in dates and numbers[3:] in clocks
