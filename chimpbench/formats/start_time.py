"""Selection of a recording's start time, and its conversion to the requested time zone."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

from chimpbench.errors import InputError
from chimpbench.formats.diagnostics import Diagnostics
from chimpbench.formats.records import AnnotatedRecording
from chimpbench.formats.timestamps import Timestamp, TimestampReader, parse_time, parse_timezone
from chimpbench.study.csv_io import normalize_column_name

TIMEZONE_COLUMNS = ("utcoffset", "timezone", "tz")  # as `normalize_column_name` returns them
# Tables and patterns often omit the seconds.
CLOCK_TOLERANCE = timedelta(minutes=1)
_DATE_AND_TIME = re.compile(r"\d{4}([-/.]\d\d?){2} \d\d?:\d\d(:\d\d(\.\d+)?)? ?(Z|UTC|GMT)?([+-][\d:]+)?")
_YEAR_OF_DATE = re.compile(
    r"((?:19|20)\d\d)(?:\d{4}|[-/.]\d\d?[-/.]\d\d?\b.*)|\d\d?[-/. ]\w+[-/. ]((?:19|20)\d\d)\b.*"
)


class StartTimeResolver:
    """Sets `recorded_at` and `year` from a recording's metadata, or else from its file's timestamps."""

    def __init__(self, timezone: str | None, recorder_timezone: str | None, diagnostics: Diagnostics) -> None:
        self._zone = parse_timezone_option("timezone", timezone)
        self._recorder_zone = parse_timezone_option("recorder_timezone", recorder_timezone)
        self._diagnostics = diagnostics
        self._reader = TimestampReader()

    def set_start_time(self, recording: AnnotatedRecording) -> None:
        metadata = recording.metadata
        columns = _get_columns(recording)
        if "year" not in metadata and (match := _YEAR_OF_DATE.fullmatch(columns.get("date", ""))):
            metadata["year"] = match[1] or match[2]
        metadata_time = _parse_metadata_time(columns, recording.file)
        timestamps = []
        if not (metadata_time and metadata_time.tzinfo):
            timestamps = self._reader.read_timestamps(recording.media_properties)
        time = metadata_time or self._select_file_time(recording, timestamps)
        if not time:
            return
        time = self._convert_timezone(time, timestamps, columns, recording.file)
        # A naive `recorded_at` from the user is kept verbatim.
        if "recorded_at" not in metadata or time.tzinfo:
            metadata["recorded_at"] = time.isoformat()
        metadata.setdefault("year", str(time.year))

    def _select_file_time(
        self, recording: AnnotatedRecording, timestamps: Sequence[Timestamp]
    ) -> datetime | None:
        if not timestamps:
            return None
        time = timestamps[0].time
        local_time = time.astimezone(self._zone) if self._zone and time.tzinfo else time
        if recording.metadata.get("year") not in (None, str(time.year), str(local_time.year)):
            message = "the year in its name or tags differs from its year column, so they were not used"
            self._diagnostics.add_warning(message, recording.file)
            return None
        if timestamps[0].is_camera_tag:
            self._diagnostics.add_warning(
                "recorded_at is from a tag, which converting a file can reset", recording.file
            )
        return time

    def _convert_timezone(
        self, time: datetime, timestamps: Sequence[Timestamp], columns: dict[str, str], file: str
    ) -> datetime:
        """Attach the UTC offset of the clock that gave `time`, then convert it to `timezone`."""
        column_zone = self._parse_timezone_column(columns, file)
        if not time.tzinfo:
            # A timestamp with the same wall-clock time was read from the same clock.
            same_clock_timestamps = [
                timestamp
                for timestamp in timestamps
                if abs(timestamp.time.replace(tzinfo=None) - time) < CLOCK_TOLERANCE
            ]
            declared_zone = next(
                (timestamp.time.tzinfo for timestamp in same_clock_timestamps if timestamp.time.tzinfo), None
            )
            zone = declared_zone or self._recorder_zone or column_zone
            is_ambiguous = not zone and any(timestamp.needs_offset for timestamp in same_clock_timestamps)
            if is_ambiguous and time.replace(tzinfo=self._zone).utcoffset():
                raise InputError(
                    f"{file}: splitting this AudioMoth recording removed its UTC offset, so {time} could be "
                    f"UTC or local time. Set recorder_timezone=UTC or recorder_timezone={self._zone}."
                )
            time = time.replace(tzinfo=zone or self._zone)
        output_zone = self._zone or column_zone
        return time.astimezone(output_zone) if output_zone else time

    def _parse_timezone_column(self, columns: dict[str, str], file: str) -> tzinfo | None:
        name = next((name for name in TIMEZONE_COLUMNS if columns.get(name, "NA") != "NA"), None)
        try:
            return parse_timezone(columns[name]) if name else None
        except ValueError:
            if not self._zone or self._recorder_zone:  # the column is not needed for a conversion
                return None
            raise InputError(
                f"{file}: its {name} is {columns[name or '']!r}. Write it like +03:00 or Africa/Kampala."
            ) from None


def parse_timezone_option(key: str, name: str | None) -> tzinfo | None:
    """Return the time zone that the config `key` names. Raises InputError."""
    try:
        return ZoneInfo(name) if name else None
    except (KeyError, OSError, ValueError):
        raise InputError(f"{key}={name}: unknown. Name one like Africa/Conakry.") from None


def has_invalid_start_time(recording: AnnotatedRecording) -> bool:
    """Return whether the start time in the recording's metadata cannot be parsed."""
    try:
        _parse_metadata_time(_get_columns(recording), recording.file)
    except InputError:
        return True
    return False


def _get_columns(recording: AnnotatedRecording) -> dict[str, str]:
    return {normalize_column_name(name): text for name, text in recording.metadata.items()}


def _parse_metadata_time(columns: dict[str, str], file: str) -> datetime | None:
    """Return the time in the column `recorded_at`, or in the columns `date` and `time`."""
    if text := columns.get(normalize_column_name("recorded_at")):
        return parse_time(text, file)
    text = f"{columns.get('date')} {columns.get('time')}"
    return parse_time(text, file) if _DATE_AND_TIME.fullmatch(text) else None
