"""A user's table of deployments: where each site is, and when its camera or recorder was in operation."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from chimpbench.errors import InputError, TableError, format_values
from chimpbench.study.csv_io import CsvTable, read_csv_table
from chimpbench.study.timestamps import DATE_AND_TIME
from chimpbench.study.value_parsing import BLANKS, read_numbers

COORDINATE_LIMITS = {"latitude": 90, "longitude": 180}
_DATE = re.compile(r"\d{4}([-/.])\d\d?\1\d\d?")


def read_deployments(path: Path, required_columns: tuple[str, ...]) -> pd.DataFrame:
    """Return `site`, `start` and `end` in local clock time, `latitude` and `longitude`. Blanks are NaN.

    An `end` that is only a date is the end of that day. `required_columns` must have no blank cell.
    """
    if not path.is_file():
        raise InputError(f"deployments={path}: no such file.")
    required_columns = ("site", *required_columns)
    csv_table = read_csv_table(path, required_columns, ("start", "end", *COORDINATE_LIMITS))
    csv_table.cells = csv_table.cells.reindex(
        columns=["site", "start", "end", *COORDINATE_LIMITS], fill_value=""
    )
    table = pd.DataFrame({"site": csv_table.cells["site"].astype(object).replace("", np.nan)})
    for name in ("start", "end"):
        table[name] = _read_timestamps(csv_table, name)
    for line in table.index[table["end"] <= table["start"]]:
        csv_table.add_issue(line, "backward times", "end is not after start. Correct one of them.")
    table = table.join(read_coordinates(csv_table))
    for name in required_columns:
        for line in table.index[table[name].isna()].difference(list(csv_table.invalid_lines)):
            csv_table.add_issue(line, "blank cell", f"{name} is blank. Fill it in, or delete the row.")
    if csv_table.issues:
        raise TableError(csv_table.issues)
    return table


def read_coordinates(csv_table: CsvTable) -> pd.DataFrame:
    """Return the `latitude` and `longitude` columns in decimal degrees. An invalid cell adds an issue."""
    coordinates = read_numbers(csv_table, list(COORDINATE_LIMITS))
    for name, limit in COORDINATE_LIMITS.items():
        for line in coordinates.index[coordinates[name].abs() > limit]:
            message = f"{name} must be in decimal degrees, from -{limit} to {limit}."
            csv_table.add_issue(line, "invalid coordinate", message)
    return coordinates


def require_listed_sites(deployments: pd.DataFrame, sites: pd.Series) -> None:
    """Raise InputError if one of the recordings' `sites` has no deployment."""
    if unlisted_sites := sorted(set(sites) - set(deployments["site"])):
        raise InputError(
            f"deployments= has no row for the site {format_values(unlisted_sites)}. Add it, or spell it as "
            "recordings.csv does."
        )


def _read_timestamps(csv_table: CsvTable, name: str) -> pd.Series:
    timestamps = {}
    for line, text in csv_table.cells[name].items():
        if text.casefold() in BLANKS:
            continue
        is_date = bool(_DATE.fullmatch(text))
        try:
            if not (is_date or DATE_AND_TIME.fullmatch(text)):
                raise ValueError(text)
            timestamps[line] = pd.Timestamp(text).tz_localize(None) + pd.Timedelta(
                days=int(is_date and name == "end")
            )
        except (ValueError, OverflowError):
            message = f"{name} is {text[:40]!r}. Write it like 2013-01-31, or 2013-01-31 14:05:00."
            csv_table.add_issue(line, "unreadable date", message)
    return pd.Series(timestamps, csv_table.cells.index, "datetime64[us]")
