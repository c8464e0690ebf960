"""Any CSV file or workbook with a row per event, or a row per call with a start and an end for each phase."""

import math
import re
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

from chimpbench.errors import InputError
from chimpbench.formats.column_names import FILE_NAMES, LABEL_NAMES, split_words
from chimpbench.formats.columns import RowReader, to_metadata_name
from chimpbench.formats.recording_index import remove_media_suffix, restore_integer_name
from chimpbench.formats.records import AnnotatedRecording, UnknownInterval
from chimpbench.formats.source import Source
from chimpbench.formats.spreadsheet import (
    TABLE_SUFFIXES,
    TOTALS_ROW,
    AnnotationTable,
    format_all_names,
    has_header,
    normalize_name,
    read_tables,
)
from chimpbench.formats.time_units import resolve_time_units
from chimpbench.formats.times import elan_text
from chimpbench.formats.times.state_rows import StatePairer, find_status_column
from chimpbench.study.table_schemas import SCHEMAS

SUFFIXES = TABLE_SUFFIXES

_UNIT_SUFFIXES = (
    "",
    *(f" {unit}" for unit in "s sec secs seconds ms msec milliseconds frame frames".split()),
    " mm:ss",
    " hh:mm:ss",
)
_TIME_WORDS = {
    "start": ("start", "begin", "onset", "from"),
    "end": ("end", "stop", "offset", "to"),
    "duration": ("duration",),
}
# The recognised column names of each role, in order of preference.
_TIME_NAMES = {
    role: [f"{word}{infix}{unit}" for unit, word, infix in product(_UNIT_SUFFIXES, words, ("", " time"))]
    for role, words in _TIME_WORDS.items()
}
_POINT_NAMES = [f"time{unit}" for unit in _UNIT_SUFFIXES]
_PHASE_COLUMN = re.compile(
    r"(?P<phase>.+?)[ _.-]+(?:(?P<start>start|begin|onset)|end|stop|offset)s?"
    r"(?:[ _.]time)?(?:[\W_]+m?s(?:ec)?\W*)?",
    re.IGNORECASE,
)
_END_WORDS = frozenset({"end", "ends", "stop", "finish", "duration", "dur", "length"})
_FILE_WORDS = re.compile(r"file|recording|video|clip", re.IGNORECASE)


class _EventColumns(NamedTuple):
    """The columns of one event in each row. With neither end nor duration it is a point."""

    start: str
    end: str | None = None
    duration: str | None = None
    phase: str | None = None

    @property
    def names(self) -> list[str]:
        return [column for column in (self.start, self.end, self.duration) if column]

    def has_value(self, row: dict[Any, Any]) -> bool:
        return not all(math.isnan(row[name]) for name in self.names)


def recognises(source: Source) -> bool:
    """Return whether `source` has a header with time columns, or is ELAN's text export."""
    if elan_text.recognises(source):
        return True
    return has_header(source, _list_header_hints(source), lambda cells: _is_header(source, cells))


def read(source: Source) -> None:
    """Read every sheet that has time columns."""
    if elan_text.recognises(source):
        elan_text.read(source)
        return
    try:
        tables = read_tables(
            source, _list_header_hints(source), lambda cells: _is_header(source, cells), source.options.sheet
        )
    except InputError as error:
        if "no header" not in str(error):
            raise
        raise InputError(f"{error} Name the columns with start_column= and end_column=.") from None
    for table in tables:
        _read_table(source, table)
    source.warn_about_unread_sheets([table.name for table in tables], "time columns")


def _list_header_hints(source: Source) -> list[str]:
    """Return the column names that a header is likely to contain, for separator detection."""
    explicit_names = [name for names in source.options.columns.values() for name in names]
    time_names = [name for names in _TIME_NAMES.values() for name in names]
    return [*explicit_names, "start", "end", *time_names, *FILE_NAMES, *LABEL_NAMES, *_POINT_NAMES]


def _is_header(source: Source, cells: Sequence[str]) -> bool:
    keys = set(map(normalize_name, cells))

    def has_any(names: Sequence[str]) -> bool:
        return not keys.isdisjoint(map(normalize_name, names))

    if start_names := source.options.columns.get("start"):
        return has_any(start_names)
    label_names = [*source.options.label, *LABEL_NAMES]
    if has_any(_TIME_NAMES["start"]):
        return has_any([*_TIME_NAMES["end"], *_TIME_NAMES["duration"], *label_names])
    return bool(_find_phase_columns(cells)) or (has_any(_POINT_NAMES) and has_any(label_names))


def _find_phase_columns(columns: Sequence[str]) -> list[_EventColumns]:
    """Return the pairs of columns such as `Climax starts` and `Climax ends`."""
    candidates = (_PHASE_COLUMN.fullmatch(column.strip()) for column in columns if len(column) < 100)
    matches = list(filter(None, candidates))
    end_columns = {match["phase"].casefold(): match[0] for match in matches if not match["start"]}
    return [
        _EventColumns(match[0], end_columns[match["phase"].casefold()], phase=match["phase"])
        for match in matches
        if match["start"] and match["phase"].casefold() in end_columns
    ]


def _get_phase_name(column: str) -> str:
    match = _PHASE_COLUMN.fullmatch(column)
    return match["phase"] if match else column


def _find_event_columns(source: Source, table: AnnotationTable) -> list[_EventColumns]:
    """Return the time columns of each event in a row: one set per phase, or a single set."""
    explicit = {
        role: list(map(table.require_column, source.options.columns.get(role, []))) for role in _TIME_NAMES
    }
    phases = source.options.phases
    if len(explicit["start"]) > 1 or (phases and explicit["start"]):
        names = phases or list(map(_get_phase_name, explicit["start"]))
        if not len(explicit["start"]) == len(explicit["end"]) == len(names):
            raise InputError("start_column=, end_column= and phases= must list the same number of names.")
        return [
            _EventColumns(start, end, phase=name)
            for start, end, name in zip(explicit["start"], explicit["end"], names, strict=True)
        ]

    def find_role_column(role: str) -> str | None:
        return next(iter(explicit[role]), None) or table.find_column(*_TIME_NAMES[role])

    start = find_role_column("start")
    end = find_role_column("end")
    duration = find_role_column("duration")
    if start is None and (phase_columns := _find_phase_columns(table.columns)):
        if not phases:
            has_label = source.options.label or table.find_column(*LABEL_NAMES)
            if len(phase_columns) == 1 and has_label:
                return [phase_columns[0]._replace(phase=None)]
            return phase_columns
        if len(phases) != len(phase_columns):
            start_names = format_all_names(columns.start for columns in phase_columns)
            raise InputError(f"{table.location}: phases= must name each of {start_names}.")
        return [columns._replace(phase=name) for columns, name in zip(phase_columns, phases, strict=True)]
    if end is None and duration is None:
        _reject_unrecognised_end(table, start)
    start = start or table.find_column(*_POINT_NAMES) or table.require_column("start")
    if end and not explicit["duration"]:
        return [_EventColumns(start, end=end)]
    return [_EventColumns(start, duration=duration)]


def _reject_unrecognised_end(table: AnnotationTable, start: str | None) -> None:
    """Raise if a table that would be read as points has a column that is named like an end or a duration."""
    candidates = [
        column for column in table.columns if column != start and _END_WORDS.intersection(split_words(column))
    ]
    if candidates:
        raise InputError(
            f"{table.location}: {format_all_names(candidates)} may be the end or duration. Select it with "
            "end_column= or duration_column=. If each row is a point, give the start column as end_column=."
        )


def _find_file_column(source: Source, table: AnnotationTable) -> str | None:
    """Return the column that names each row's recording, or None if the table is about one recording."""
    if explicit_names := source.options.columns.get("file"):
        return table.require_column(explicit_names[0])
    column = table.find_column(*FILE_NAMES)
    if column is None and (candidates := list(filter(_FILE_WORDS.search, table.columns))):
        raise InputError(
            f"{table.location}: {format_all_names(candidates)} may name the recording. Select it with "
            "file_column=."
        )
    if column is None and not (source.options.media or table.name):
        message = "no column names the recording, so it is named after the table. See file_column="
        source.diagnostics.add_warning(message, table.location)
    return column


def _read_table(source: Source, table: AnnotationTable) -> None:
    event_columns = _find_event_columns(source, table)
    file_column = _find_file_column(source, table)
    time_columns = [name for columns in event_columns for name in columns.names]
    is_point_table = len(set(time_columns)) == 1
    has_phases = bool(event_columns[0].phase)
    status_column = _resolve_status_column(table, event_columns[0], is_point_table)
    metadata_columns = [
        *filter(None, map(table.find_column, SCHEMAS["recordings"].known[:4])),
        *map(table.require_column, source.options.metadata_columns),
    ]
    used_columns = [file_column, status_column, *time_columns]
    label_names = None if has_phases else LABEL_NAMES
    reader = RowReader(
        source, table, used_columns, non_label_columns=metadata_columns, preferred_names=label_names
    )
    default_recording = None if file_column else _get_sheet_recording(source, table)
    reviewed_recordings: dict[AnnotatedRecording, None] = {}
    if default_recording and not (source.options.annotator and len(table)):
        reviewed_recordings[default_recording] = None
    units = resolve_time_units(table, time_columns, source.options.time_unit)
    state_pairer = StatePairer(source)
    unassigned_intervals: list[UnknownInterval] = []

    for row in table.iter_rows(source, times=time_columns):
        label = reader.read_label(row)
        attributes = reader.read_attributes(row)
        if TOTALS_ROW.fullmatch(str(row[file_column or table.columns[0]])):
            source.skip_annotation("a row of totals")
            continue
        if not reader.select_annotator(row):
            continue
        filled_columns = [columns for columns in event_columns if columns.has_value(row)]
        if not filled_columns and (label not in ("", "NA") or source.location in source.invalid_locations):
            filled_columns = event_columns  # so that the missing times are reported
        if not filled_columns:
            source.skip_annotation("the row has no times")
        if not (default_recording or row[file_column]):
            if filled_columns:
                source.report_invalid_row("no recording", f"{file_column} is blank.", label=label)
            for columns in filled_columns:
                unassigned_intervals.append(
                    _get_unknown_interval(row, columns, units, columns.phase or label)
                )
            continue
        recording = default_recording or source.resolve_recording(restore_integer_name(row[file_column]))
        if metadata_columns:
            source.add_metadata(
                recording, {to_metadata_name(column): row[column] for column in metadata_columns}
            )
        # A call whose phases have no times is still a call, so its recording is not a true negative.
        if filled_columns or not has_phases:
            reviewed_recordings[recording] = None
        for columns in filled_columns:
            start, end = _get_event_times(source, recording, row, columns, units)
            if end > 0 and recording.media_properties.is_still:
                raise InputError(
                    f"{source}: {recording.file} is an image, so {columns.start!r} is not a time in it. "
                    "If each row labels a whole image, give format=recording_table."
                )
            if is_point_table:
                status = row[status_column] if status_column else None
                state_pairer.add_row(recording, start, columns.phase or label, status, attributes)
            else:
                source.event(recording, start, end, columns.phase or label, attributes)
    state_pairer.add_events()
    for recording in reviewed_recordings:
        source.review(recording)
        for interval in unassigned_intervals:
            source.mark_unknown(recording, interval)


def _resolve_status_column(
    table: AnnotationTable, columns: _EventColumns, is_point_table: bool
) -> str | None:
    """Return the column that marks START and STOP rows. Only rows with a single time can be paired."""
    status_column = find_status_column(table)
    if status_column is None or is_point_table:
        return status_column
    if "stop" in map(str.casefold, table.texts[status_column]) and status_column != table.find_column(
        *LABEL_NAMES
    ):
        raise InputError(
            f"{table.location}: {status_column!r} marks START and STOP rows, but the rows have an end "
            f"or duration too. Delete the STOP rows, or give end_column={columns.start} to pair them."
        )
    return None


def _get_sheet_recording(source: Source, table: AnnotationTable) -> AnnotatedRecording:
    """Return the recording of a table without a file column. A sheet can be named after its recording."""
    if table.name and (source.find_recording(table.name) or remove_media_suffix(table.name) != table.name):
        return source.resolve_recording(table.name)
    return source.own_recording()


def _get_unknown_interval(
    row: dict[Any, Any], columns: _EventColumns, units: dict[str, str], label: str
) -> UnknownInterval:
    """Return the interval of a row that names no recording, which may apply to any of them."""
    if (
        columns.end
        and units[columns.start] == units[columns.end] == "s"
        and row[columns.start] < row[columns.end]
    ):
        return UnknownInterval(label, row[columns.start], row[columns.end])
    return UnknownInterval(label)


def _get_event_times(
    source: Source,
    recording: AnnotatedRecording,
    row: dict[Any, Any],
    columns: _EventColumns,
    units: dict[str, str],
) -> tuple[float, float]:
    """Return the start and end of the event in `columns` of `row`, in seconds."""

    def to_seconds(value: float, column: str) -> float:
        if units[column] == "frames" and not math.isnan(value):
            return source.get_frame_time(recording, round(value))
        return value / 1000 if units[column] == "ms" else value

    start = to_seconds(row[columns.start], columns.start)
    if columns.end:
        return start, to_seconds(row[columns.end], columns.end)
    if not columns.duration:
        return start, start
    if units[columns.duration] == units[columns.start]:
        return start, to_seconds(row[columns.start] + row[columns.duration], columns.start)
    if units[columns.duration] == "frames":
        raise InputError(
            f"{source.path}: {columns.duration!r} is in frames, but {columns.start!r} is not. Convert one."
        )
    return start, start + to_seconds(row[columns.duration], columns.duration)
