"""The wall-clock timestamp at which each recording starts."""

import re
from collections.abc import Iterable

import pandas as pd

from chimpbench.errors import ValidationIssue
from chimpbench.study.tables import Study
from chimpbench.study.value_parsing import parse_number

# Year first, with a time of day. In any other order the day and the month could be swapped.
DATE_AND_TIME = re.compile(r"\d{4}[-/.]?\d\d?[-/.]?\d\d?[T ]\d.*")


def get_start_timestamps(study: Study) -> dict[str, pd.Timestamp]:
    """Return `recorded_at` plus `clock_offset` by file, where both can be parsed."""
    return parse_start_timestamps(study.recordings)


def parse_start_timestamps(recordings: pd.DataFrame) -> dict[str, pd.Timestamp]:
    """Return `get_start_timestamps` for some rows of `recordings.csv`."""
    return _parse_timestamps(recordings, "recordings.csv")[0]


def format_timestamps(start: pd.Timestamp, offsets_seconds: Iterable[float]) -> list[str]:
    """Return the ISO 8601 clock time of each offset from `start`."""
    timestamps = (start + pd.Timedelta(seconds=seconds) for seconds in offsets_seconds)
    return [timestamp.isoformat(timespec="milliseconds") for timestamp in timestamps]


def find_timestamp_issues(study: Study) -> list[ValidationIssue]:
    """Return a non-fatal issue for each recording whose start timestamp cannot be parsed."""
    return _parse_timestamps(study.recordings, str(study.root / "recordings.csv"))[1]


def _parse_timestamps(
    recordings: pd.DataFrame, location: str
) -> tuple[dict[str, pd.Timestamp], list[ValidationIssue]]:
    timestamps = {}
    issues = []
    rows = recordings.reindex(columns=["file", "recorded_at", "clock_offset"], fill_value="")
    for line, file, recorded_at, offset in rows[~rows["recorded_at"].isin(["", "NA"])].itertuples():
        try:
            if not DATE_AND_TIME.fullmatch(recorded_at):
                raise ValueError(recorded_at)
            offset_seconds = parse_number(offset)
            if pd.isna(offset_seconds):
                offset_seconds = 0
            timestamps[file] = pd.Timestamp(recorded_at) + pd.Timedelta(seconds=offset_seconds)
        except (ValueError, OverflowError):
            message = (
                f"recorded_at {recorded_at!r} with clock_offset {offset!r} is not a valid timestamp. "
                "Write recorded_at like 2013-01-31 14:05:00, and clock_offset in seconds."
            )
            issues.append(ValidationIssue(location, "clock time", message, is_fatal=False, line=line))
    return timestamps, issues
