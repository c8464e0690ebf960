"""The aggregated and tabular tables that BORIS exports."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

from chimpbench.errors import InputError, format_values
from chimpbench.formats.columns import join_label_fields, select_label_fields
from chimpbench.formats.file_sequence import FileSequence
from chimpbench.formats.recording_index import remove_media_suffix
from chimpbench.formats.records import AnnotatedRecording, UnknownInterval
from chimpbench.formats.source import Source
from chimpbench.formats.spreadsheet import (
    AnnotationTable,
    build_table,
    iter_sheets,
    make_header_predicate,
    normalize_name,
    parse_decimal,
    read_tables,
)
from chimpbench.formats.times.boris_columns import ExportColumns
from chimpbench.formats.times.boris_media import Playlist, check_inferred_order, get_base_name, read_playlist
from chimpbench.formats.times.boris_observations import (
    Observation,
    add_events,
    record_review,
    report_other_players,
    select_observation,
)
from chimpbench.formats.times.boris_states import (
    BorisEventRow,
    build_attributes,
    pair_event_rows,
    to_media_time,
)

HEADER_HINTS = ("Subject", "Behavior", "Start (s)", "Time", "STATE", "POINT")
# The columns of a headerless aggregated export (BORIS 7), from the subject onwards.
HEADERLESS_COLUMNS = (
    "Subject,Behavior,Behavioral category,Modifiers,Behavior type,Start (s),Stop (s),Duration (s),"
    "Comment start,Comment stop"
).split(",")

_HEADERLESS_ROW = re.compile(r".*\d{4}-\d\d-\d\d.*[\t,;]\"?(state|point)\"?[\t,;]\"?\d")


class _ParsedRow(NamedTuple):
    """One table row. `stop` is in seconds of the media, or None if a separate row ends the state."""

    event_row: BorisEventRow
    stop: float | None
    file: str


@dataclass
class _ObservationRows:
    """One observation's rows.

    Attributes:
        first_row: The cells of its first row. Every row repeats the observation-level columns.
        offset: Its time offset in seconds, for the rows that have none.
        rows: Keyed by content, to remove duplicates.
        invalid_labels: The labels of the rows that were skipped as invalid.
    """

    name: str
    first_row: dict[Any, Any]
    line: int | str
    offset: float
    rows: dict[tuple[object, ...], _ParsedRow] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    invalid_labels: set[str] = field(default_factory=set)


def recognises(source: Source) -> bool:
    """Return whether `source` has BORIS's column names, or starts with a row of a headerless export."""
    text = source.first_lines
    has_common_columns = (
        "subject" in text and "behavior" in text and re.search(r"observation.id|media.file", text)
    )
    has_boris_column = re.search(r"behavior.type|status|total.length", text)
    has_boris_times = all(re.search(name, text) for name in (r"observation.id", r"start..s\b", r"stop..s\b"))
    return bool(has_common_columns and (has_boris_column or has_boris_times)) or _is_headerless(source)


def read(source: Source) -> None:
    """Read each observation's rows."""
    if _is_headerless(source):
        tables = [_read_headerless_table(source)]
    else:
        tables = read_tables(source, HEADER_HINTS, _is_header, source.options.sheet)
    for table in tables:
        _read_table(source, table)


def _is_header(cells: Sequence[str]) -> bool:
    """Return whether `cells` is the header, and not a preamble line whose name or value is `Behavior`."""
    return make_header_predicate("Behavior")(cells) and len(list(filter(None, cells))) > 2


def _is_headerless(source: Source) -> bool:
    return bool(_HEADERLESS_ROW.match(source.first_lines.lstrip()[:2000]))


def _read_headerless_table(source: Source) -> AnnotationTable:
    """Return the table with a header inferred from the positions of the media file and the behaviour type."""
    _, separator, rows = next(iter_sheets(source, HEADER_HINTS))
    source.location, cells = next(row for row in rows if any(row[1]))
    type_index = max(index for index, cell in enumerate(cells) if cell.strip() in ("STATE", "POINT"))
    media_index = next(
        (index for index, cell in enumerate(cells[:4]) if remove_media_suffix(cell) != cell), len(cells[:4])
    )
    media_columns = ["Media file", "Total length", "FPS"]
    variable_count = type_index - HEADERLESS_COLUMNS.index("Behavior type") - media_index - len(media_columns)
    source.require_format(
        media_index in (2, 3) and variable_count >= 0, "a BORIS export that can be read without a header"
    )
    header = [
        *["Observation id", "Observation date", "Description"][:media_index],
        *media_columns,
        *(f"variable {index + 1}" for index in range(variable_count)),
        *HEADERLESS_COLUMNS,
    ]
    source.add_warning("there is no header, so the column order of BORIS 7 was assumed")
    return build_table(source, (0, header), chain([(source.location, cells)], rows), separator)


def _read_table(source: Source, table: AnnotationTable) -> None:
    # BORIS writes no thousands separator, so `8,125` has a decimal comma, as in a semicolon-separated file.
    table.sheet.separator = ";"
    columns = ExportColumns(source, table)
    observations = _read_rows(source, table, columns)
    for observation in observations:
        source.location = observation.line
        _read_observation(source, table, columns, observation)
    if not observations and (files := read_playlist(table).files):
        name = _get_preamble_value(table, "Observation id")
        if select_observation(source, name, files, []):
            file_sequence = FileSequence(source, [source.resolve_recording(file) for file in files])
            record_review(source, Observation(name, _read_preamble_variables(table), False), file_sequence)
    if source.invalid_locations.difference(table.sheet.cells.index):
        # A row that could not be split into cells may belong to any observation.
        for recording in source.recordings:
            source.mark_unknown(recording, UnknownInterval())


def _read_rows(source: Source, table: AnnotationTable, columns: ExportColumns) -> list[_ObservationRows]:
    """Return the parsed rows of `table`, grouped by observation."""
    label_fields = select_label_fields(
        source, table.location, [*table.columns, "Modifiers"], [columns.behaviour]
    )
    default_name = _get_preamble_value(table, "Observation id")
    # Without observation ids, only the media distinguishes observations.
    media_column = table.find_column("Source")
    if not (media_column or table.find_column("Total length")):
        media_column = columns.file
    observations: dict[str, _ObservationRows] = {}
    for row in table.iter_rows(source, times=columns.time_columns):
        name = row[columns.observation] or default_name
        key = name or row[media_column]
        if key not in observations:
            offset = _get_time_offset(source, table, columns, row)
            observations[key] = _ObservationRows(name, row, source.location, offset)
        observation = observations[key]
        for column in columns.variables:
            value = columns.get_text(row, column)
            if value and observation.variables.setdefault(column, value) != value:
                raise InputError(
                    f"{source}: {column!r} changes within the observation {name!r}, so it cannot be among "
                    "metadata_columns=. Give it for each recording with metadata=FILE."
                )
        modifiers = [row[column] for column in columns.modifiers if row[column] not in ("", "None", "NA")]
        row["Modifiers"] = "|".join(modifiers)
        parsed_row = _parse_row(source, columns, observation, row, join_label_fields(row, label_fields))
        event_row = parsed_row.event_row
        content = (
            parsed_row.file,
            event_row.time,
            parsed_row.stop,
            event_row.kind,
            event_row.subject,
            event_row.behaviour,
            event_row.modifiers,
        )
        if not (columns.stop or columns.duration or event_row.kind in ("START", "STOP", "POINT")):
            message = f"{columns.kind} is {row[columns.kind][:40]!r}, not START, STOP or POINT."
            source.report_invalid_row("unknown status", message, label=event_row.label)
            observation.invalid_labels.add(event_row.label)
        elif content in observation.rows:
            source.skip_annotation(
                "the row repeats a previous one, which BORIS does not allow", event_row.label
            )
        else:
            observation.rows[content] = parsed_row
    return list(observations.values())


def _parse_row(
    source: Source, columns: ExportColumns, observation: _ObservationRows, row: dict[Any, Any], label: str
) -> _ParsedRow:
    subject = columns.get_text(row, columns.subject)
    comment = columns.get_text(row, columns.comment)
    attributes = columns.attribute_reader.read_attributes(row)
    attributes |= build_attributes(observation.name, subject, row["Modifiers"], comment)
    offset = observation.offset
    if columns.offset and not math.isnan(row[columns.offset]):
        offset = columns.get_seconds(row, columns.offset)
    start = to_media_time(source, columns.get_seconds(row, columns.start), offset)
    kind = row[columns.kind].upper()
    if not (columns.stop or columns.duration):
        stop = None
    elif kind == "POINT":
        stop = start
    elif columns.stop:
        stop = columns.get_seconds(row, columns.stop) - offset
    else:
        duration = columns.get_seconds(row, columns.duration)
        stop = start if math.isnan(duration) and not kind else start + duration
    event_row = BorisEventRow(
        source.location, start, kind, subject, row[columns.behaviour], row["Modifiers"], label, attributes
    )
    return _ParsedRow(event_row, stop, "" if row[columns.file] == "NA" else row[columns.file])


def _get_time_offset(
    source: Source, table: AnnotationTable, columns: ExportColumns, row: dict[Any, Any]
) -> float:
    """Return the seconds that BORIS added to the observation's times."""
    if columns.offset and not math.isnan(row[columns.offset]):
        offset = columns.get_seconds(row, columns.offset)
    elif text := _get_preamble_value(table, "Time offset (s)"):
        offset = parse_decimal(text)
    elif source.options.time_offset is not None:
        return source.options.time_offset
    else:
        source.add_warning(
            "the export does not store the observation's time offset (BORIS added it in 8.23), so 0 s was "
            "assumed. If the observation has an offset, give time_offset=SECONDS or import the project"
        )
        return 0.0
    if source.options.time_offset not in (None, offset):
        source.add_warning(
            "time_offset= does not apply, since the export stores the observation's time offset"
        )
    return offset


def _read_observation(
    source: Source, table: AnnotationTable, columns: ExportColumns, group: _ObservationRows
) -> None:
    rows = list(group.rows.values())
    playlist = read_playlist(table, group.first_row)

    can_override = columns.explicit_file and len(playlist.files) == 1
    if can_override and not any(playlist.has_file(row.file) for row in rows):
        playlist = Playlist()  # file_column= overrides the listed media
    rows_by_time = sorted(rows, key=lambda row: row.event_row.time)
    row_files = list(dict.fromkeys(row.file for row in rows_by_time if row.file))
    all_files = [*playlist.files, *playlist.other_files, *row_files]
    if not select_observation(source, group.name, all_files, (row.event_row.label for row in rows)):
        return
    file_sequence = None
    observation_type = group.first_row[table.find_column("Observation type")].lower()
    if not observation_type.startswith(("live", "picture", "image")):
        _check_row_files(source, columns, playlist, rows)
        report_other_players(source, playlist.other_files)
        recordings = [source.resolve_recording(name) for name in playlist.files or row_files]
        if not (recordings or columns.file or table.find_column("Source")):
            names = (group.name,) if group.name else source.candidate_names
            recordings = [source.resolve_recording(*names)]
        if (
            recordings
            and not playlist.files
            and not check_inferred_order(source, table, group.first_row, recordings)
        ):
            for row in rows:
                source.location = row.event_row.location
                source.skip_annotation("its observation's file sequence is incomplete", row.event_row.label)
            for recording in recordings:
                source.mark_unknown(recording, UnknownInterval())
            return
        file_sequence = FileSequence(source, recordings, playlist.durations) if recordings else None

    observation = Observation(group.name, _read_preamble_variables(table) | group.variables, is_coded=True)
    if file_sequence:
        record_review(source, observation, file_sequence)
        for label in group.invalid_labels:
            file_sequence.mark_unknown(label)
    intervals = [(row.event_row, row.stop) for row in rows if row.stop is not None]
    intervals += pair_event_rows(source, [row.event_row for row in rows if row.stop is None], file_sequence)
    start_recordings = _locate_rows(source, rows, playlist, file_sequence) if file_sequence else {}
    add_events(source, observation, file_sequence, intervals, start_recordings)


def _check_row_files(
    source: Source, columns: ExportColumns, playlist: Playlist, rows: Sequence[_ParsedRow]
) -> None:
    """Reject an observation whose rows name a file that is not among its listed media."""
    first_locations = {row.file: row.event_row.location for row in reversed(rows) if row.file}
    for file, location in first_locations.items():
        if playlist.files and not playlist.has_file(file):
            source.location = location
            raise InputError(
                f"{source}: {columns.file} is {file!r}, but the observation's media is listed as "
                f"{format_values(playlist.files)}. Correct whichever name is wrong."
            )


def _locate_rows(
    source: Source, rows: Sequence[_ParsedRow], playlist: Playlist, file_sequence: FileSequence
) -> dict[int | str, AnnotatedRecording]:
    """Return the recording that each row names, by line, unless declared durations override the names."""
    if not playlist.durations:
        files = [row.file for row in rows if row.file]
        recordings = {file: source.resolve_recording(file) for file in files if not playlist.files}
        recordings |= dict(zip(playlist.files, file_sequence.parts, strict=False))
        return {row.event_row.location: recordings[row.file] for row in rows if row.file in recordings}
    if len(file_sequence.parts) < 2:
        return {}
    for row in rows:
        if row.file and get_base_name(row.file) != get_base_name(
            file_sequence.get_recording_at(row.event_row.time).file
        ):
            source.location = row.event_row.location
            source.add_warning(
                "by the media durations, the event is not in the file that BORIS names, so it was moved"
            )
    return {}


def _get_preamble_value(table: AnnotationTable, name: str) -> str:
    """Return the value of the line `name` above the header, or an empty string."""
    for row in table.preamble:
        if len(row) > 1 and normalize_name(row[0]) == normalize_name(name):
            return row[1]
    return ""


def _read_preamble_variables(table: AnnotationTable) -> dict[str, str]:
    """Return the independent variables that older tabular exports list above the header."""
    titles = [normalize_name("".join(row[:2])) for row in table.preamble]
    rows = table.preamble[titles.index("variablevalue") + 1 :] if "variablevalue" in titles else []
    return {row[0]: row[1] for row in rows if len(row) > 1 and row[0]}
