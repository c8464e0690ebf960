"""ELAN's tab-delimited text export: a row per annotation without a header, or a column per tier with one."""

import math
import re
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Any
from urllib.parse import unquote

from chimpbench.errors import InputError, format_values
from chimpbench.formats.column_names import is_label_name, is_measurement, is_metadata_name
from chimpbench.formats.columns import RowReader, get_column_role, join_label_fields, select_label_fields
from chimpbench.formats.document import FIRST_LINE_COUNT
from chimpbench.formats.recording_index import remove_media_suffix
from chimpbench.formats.records import AnnotatedRecording, Attributes
from chimpbench.formats.source import Source
from chimpbench.formats.spreadsheet import (
    TOTALS_ROW,
    AnnotationTable,
    build_table,
    iter_sheets,
    normalize_name,
)
from chimpbench.formats.tiers import TierReader
from chimpbench.formats.time_units import resolve_time_units
from chimpbench.study.csv_io import Row, find_separator, split_rows

TIME_ROLES = ("Begin Time", "End Time", "Duration")
TIMECODE_RATES = {"PAL": 25.0, "PAL50": 50.0, "NTSC": 29.97}
# In order of preference: a spreadsheet rounds hh:mm:ss.ms, and a timecode is rounded to a frame.
NOTATIONS = ("ss.msec", "msec", "hh:mm:ss.ms", *TIMECODE_RATES)
# Integer times without a header are milliseconds only if the median duration is implausible in seconds.
MIN_MEDIAN_MILLISECONDS = 50

_TIME_COLUMNS = [f"{role} - {notation}" for role in TIME_ROLES for notation in NOTATIONS]
_TIME_KEYS = frozenset(map(normalize_name, _TIME_COLUMNS))
_TIMECODE = re.compile(r"(\d+):(\d\d):(\d\d):(\d\d)")
_CELL_NOTATIONS = {
    "hh:mm:ss.ms": re.compile(r"(\d+:)?\d+:\d\d([.,]\d+)?"),
    "msec": re.compile(r"\d+"),
    "ss.msec": re.compile(r"\d+([.,]\d+)?([eE][-+]?\d+)?"),
    "timecode": _TIMECODE,
}
_MEDIA_COMMENT = re.compile(r"#(?P<url>.+?) -- offset: (?P<offset>-?\d+)")
_ANNOTATION_ID = re.compile(r" +\[a\d+\]$")
# The column that this reader adds, for the recording that a comment line names.
_COMMENT_FILE_COLUMN = "file in comment"
_FILE_COLUMNS = ("File Path", "File", _COMMENT_FILE_COLUMN)


@dataclass
class _Annotation:
    """One tier's value in a table row. Times are in seconds, and `row_values` has every tier's cell."""

    line: int | str
    start: float
    end: float
    value: str
    attributes: Attributes
    row_values: list[str]


def recognises(source: Source) -> bool:
    """Return whether `source` has ELAN's time column names or, without a header, ELAN's row layout."""
    _, rows = _split_rows(source)
    first_rows = [cells for _, cells in islice(rows, FIRST_LINE_COUNT) if _is_data(cells)]
    if any(map(_is_header, first_rows)):
        return not source.options.phases
    return not source.options.columns.get("start") and _infer_header(first_rows) is not None


def read(source: Source) -> None:
    """Read every tier, or the columns that label= names."""
    table, has_tier_columns = _read_table(source)
    time_columns = _find_time_columns(table)
    explicit_file_columns = source.options.columns.get("file")
    file_column = (
        table.require_column(explicit_file_columns[0])
        if explicit_file_columns
        else table.find_column(*_FILE_COLUMNS)
    )
    used_columns = {file_column, *map(table.find_column, (*_TIME_COLUMNS, *_FILE_COLUMNS))}
    rows = _read_rows(source, table, time_columns, file_column)
    if has_tier_columns:
        _read_tier_columns(source, table, rows, used_columns)
    else:
        _read_tier_rows(source, table, rows)
    recordings = source.recordings
    if not (recordings or explicit_file_columns):
        recordings = [source.own_recording()]
    for recording in recordings:
        source.review(recording)


def _split_rows(source: Source) -> tuple[str, Iterator[Row]]:
    """Return the separator and the rows."""
    if source.workbook or re.search(r"begin\W*_*time", source.first_lines):
        _, separator, rows = next(iter_sheets(source, _TIME_COLUMNS))
        return separator, rows
    separator = "\t" if "\t" in source.first_lines else find_separator(source.first_lines, ())
    return separator, split_rows(source.path, source.text, separator)


def _is_data(cells: Sequence[str]) -> bool:
    return any(cells) and not cells[0].startswith("#")


def _is_header(cells: Sequence[str]) -> bool:
    return not _TIME_KEYS.isdisjoint(map(normalize_name, cells))


def _infer_header(rows: Sequence[Sequence[str]]) -> list[str] | None:
    """Return a header for rows of tier, optional participant, times and value, or None for other layouts."""
    if not rows or any(remove_media_suffix(row[0]) != row[0] for row in rows):
        return None
    column_count = max(map(len, rows))
    columns = [
        [row[index].strip() if index < len(row) else "" for row in rows] for index in range(column_count)
    ]
    notations = [_infer_notation(cells) for cells in columns]
    if column_count < 4 or notations[0]:
        return None
    leading_names = ["Tier"] if notations[1] else ["Tier", "Participant"]
    time_notations = list(takewhile(bool, notations[len(leading_names) : -1]))
    # Begin, end and duration each repeat the same notations.
    unique_notations = list(dict.fromkeys(time_notations))
    role_count = min(len(time_notations) // max(len(unique_notations), 1), len(TIME_ROLES))
    if (
        role_count < 2
        or time_notations[: role_count * len(unique_notations)] != unique_notations * role_count
    ):
        return None
    header = [
        *leading_names,
        *(f"{role} - {notation}" for role in TIME_ROLES[:role_count] for notation in unique_notations),
    ]
    if unique_notations in (["msec"], ["ss.msec"]) and not _has_elan_times(
        columns, len(leading_names), role_count, unique_notations[0]
    ):
        return None
    trailing_names = ["Value"]
    for cells in columns[len(header) + 1 :]:
        if all(cell.lower().endswith(".eaf") for cell in cells):
            trailing_names.append("File Path" if "File" in trailing_names else "File")
        else:
            trailing_names.append("")
    return header + trailing_names


def _infer_notation(cells: Sequence[str]) -> str:
    return next((name for name, regex in _CELL_NOTATIONS.items() if all(map(regex.fullmatch, cells))), "")


def _has_elan_times(
    columns: Sequence[Sequence[str]], begin_index: int, role_count: int, notation: str
) -> bool:
    """Return whether `role_count` columns from `begin_index` are a plausible begin, end and duration."""
    time_columns = columns[begin_index : begin_index + role_count]
    times = [[float(cell.replace(",", ".")) for cell in cells] for cells in time_columns]
    durations = [end - start for start, end in zip(times[0], times[1], strict=True)]
    if notation == "msec" and statistics.median(durations) < MIN_MEDIAN_MILLISECONDS:
        return False
    if role_count == 2:
        return begin_index == 2 and min(durations) >= 0
    return all(
        abs(computed - declared) < 0.002 for computed, declared in zip(durations, times[2], strict=True)
    )


def _read_table(source: Source) -> tuple[AnnotationTable, bool]:
    """Return the rows as a table with timecodes in seconds, and whether the file has a column per tier."""
    separator, row_iterator = _split_rows(source)
    rows = list(row_iterator)
    data_rows = [row for row in rows if _is_data(row[1])]
    header_row = next((row for row in data_rows[:FIRST_LINE_COUNT] if _is_header(row[1])), None)
    has_header = header_row is not None
    if header_row is None:
        header = _infer_header([cells for _, cells in data_rows[:FIRST_LINE_COUNT]])
        source.require_format(header is not None, "ELAN's tab-delimited text")
        header_row = 0, header or []
    header_line, header_cells = header_row
    body = list(_add_comment_files(source, rows, header_row))
    if any(cells[0] for _, cells in body):
        header_cells = [_COMMENT_FILE_COLUMN, *header_cells]
    else:
        body = [(line, cells[1:]) for line, cells in body]
    table = build_table(source, (header_line, header_cells), body, separator)
    # ELAN writes no thousands separator, so `12,480` has a decimal comma, as in a semicolon-separated file.
    table.sheet.separator = ";"
    _convert_timecodes(source, table)
    return table, has_header


def _add_comment_files(source: Source, rows: Sequence[Row], header: Row) -> Iterator[Row]:
    """Yield the rows below the header, each prefixed with the file that the preceding comments name."""
    file = ""
    comments: list[str] = []
    for line, cells in rows:
        if cells and cells[0].startswith("#"):
            source.location = line
            comments.append(cells[0])
        elif cells and TOTALS_ROW.fullmatch(cells[0]) and not cells[-1]:
            source.location = line
            source.skip_annotation("a row of totals")
        elif any(cells) and line > header[0] and cells != header[1]:
            if comments:
                file = _choose_comment_file(source, comments)
                comments = []
            yield line, [file, *cells]


def _choose_comment_file(source: Source, comments: Sequence[str]) -> str:
    """Return the first linked file that is among the media, else the first one, else the `.eaf` file."""
    eaf_indices = [index for index, text in enumerate(comments) if text.lower().endswith(".eaf")]
    # Comments before the last .eaf name belong to files without annotations.
    comments = comments[eaf_indices[-1] :] if eaf_indices else comments
    links = [match for text in comments if (match := _MEDIA_COMMENT.match(text))]
    if not links:
        return comments[0][1:] if eaf_indices else ""
    link = next((link for link in links if source.find_recording(to_media_path(link["url"]))), links[0])
    if int(link["offset"]):
        raise InputError(
            f"{source}: the media has an offset of {link['offset']} ms, and the export does not record "
            "whether its times include it. Import the .eaf file."
        )
    return to_media_path(link["url"])


def to_media_path(url: str) -> str:
    """Convert one of ELAN's media URLs to a path."""
    return re.sub(r"^file:/*(?=[./]|[a-zA-Z]:)", "", unquote(url))


def _convert_timecodes(source: Source, table: AnnotationTable) -> None:
    """Add ss.msec columns to a table that has only timecodes."""
    cells = table.sheet.cells
    columns_by_key = {normalize_name(column): column for column in cells.columns}
    for role in TIME_ROLES:
        candidates = (*NOTATIONS, "timecode")
        notation = next(
            (name for name in candidates if normalize_name(f"{role} {name}") in columns_by_key), None
        )
        if notation in (*TIMECODE_RATES, "timecode"):
            if (frame_rate := TIMECODE_RATES.get(notation) or source.options.fps) is None:
                raise InputError(
                    f"{source.path}: the timecodes have no frame rate. Give fps=25, 50 or 29.97."
                )
            timecodes = cells[columns_by_key[normalize_name(f"{role} {notation}")]]
            cells[f"{role} - ss.msec"] = [_to_seconds_text(text, frame_rate) for text in timecodes]


def _to_seconds_text(timecode: str, frame_rate: float) -> str:
    """Convert an hh:mm:ss:ff `timecode` to seconds, as text. Return any other text unchanged."""
    if (match := _TIMECODE.fullmatch(timecode)) is None:
        return timecode
    hours, minutes, seconds, frame_count = map(int, match.groups())
    minutes += 60 * hours
    frame_count += (60 * minutes + seconds) * round(frame_rate)
    if math.isclose(frame_rate, TIMECODE_RATES["NTSC"], abs_tol=0.005):
        # Drop-frame timecode skips two frame numbers in nine minutes out of ten.
        frame_count -= 2 * (minutes - minutes // 10)
    return f"{frame_count / frame_rate:.6f}"


def _find_time_columns(table: AnnotationTable) -> list[str | None]:
    """Return the begin, end and duration columns. One of the three is None."""
    begin, end, duration = (
        table.find_column(*(f"{role} - {notation}" for notation in NOTATIONS)) for role in TIME_ROLES
    )
    if begin is None or not (end or duration):
        raise InputError(
            f"{table.location}: a time column is missing. Export Begin Time and End Time from ELAN."
        )
    return [begin, end, None if end else duration]


def _read_rows(
    source: Source, table: AnnotationTable, time_columns: Sequence[str | None], file_column: str | None
) -> Iterator[tuple[AnnotatedRecording, float, float, dict[Any, Any]]]:
    """Yield each row's recording, start and end in seconds, and cells."""
    begin_column, end_column, duration_column = time_columns
    units = resolve_time_units(table, filter(None, time_columns), None)
    default_recording = None if file_column else source.own_recording()
    for row in table.iter_rows(source, times=time_columns):
        for column, unit in units.items():
            if unit == "ms":
                row[column] /= 1000
        if not (default_recording or row[file_column]):
            source.report_invalid_row("no recording", f"{file_column} is blank.")
            continue
        recording = default_recording or source.resolve_recording(re.sub(r"(?i)\.eaf$", "", row[file_column]))
        end_seconds = row[end_column] if end_column else row[begin_column] + row[duration_column]
        yield recording, row[begin_column], end_seconds, row


def _read_tier_rows(
    source: Source,
    table: AnnotationTable,
    rows: Iterator[tuple[AnnotatedRecording, float, float, dict[Any, Any]]],
) -> None:
    """Add the events of an export with one row per annotation."""
    reader = TierReader(source, dict.fromkeys(table.texts["Tier"]))
    for recording, start, end, row in rows:
        if annotation := reader.read(row["Tier"], _ANNOTATION_ID.sub("", row["Value"])):
            label, attributes = annotation
            if participant := row.get("Participant"):
                attributes["individual"] = participant
            source.event(recording, start, end, label, attributes)


def _read_tier_columns(
    source: Source,
    table: AnnotationTable,
    rows: Iterator[tuple[AnnotatedRecording, float, float, dict[Any, Any]]],
    used_columns: set[str | None],
) -> None:
    """Add the events of an export with one column per tier."""
    label_columns = []
    if not {*map(normalize_name, source.options.label)} <= {"tier", "value", "text"}:
        label_columns = select_label_fields(source, table.location, table.columns, [])
    tiers = (
        {" ".join(label_columns): label_columns}
        if label_columns
        else _find_tiers(source, table, used_columns)
    )
    tier_reader = None if label_columns else TierReader(source, tiers)
    tier_columns = {column for columns in tiers.values() for column in columns}
    row_reader = RowReader(source, table, used_columns | tier_columns, preferred_names=None)
    annotations: dict[tuple[AnnotatedRecording, str], list[_Annotation]] = {}
    for recording, start, end, row in rows:
        values = [join_label_fields(row, columns) for columns in tiers.values()]
        if not any(values):
            source.skip_annotation("the row has no value in a tier that is read")
        row_values = [row[column] for column in table.texts if column not in used_columns]
        for tier, value in zip(tiers, values, strict=True):
            if value:
                annotation = _Annotation(
                    source.location, start, end, value, row_reader.read_attributes(row), row_values
                )
                annotations.setdefault((recording, tier), []).append(annotation)
    for (recording, tier), tier_annotations in annotations.items():
        for annotation in _merge_repeated_values(tier_annotations):
            source.location = annotation.line
            value = _ANNOTATION_ID.sub("", annotation.value)
            parsed = tier_reader.read(tier, value) if tier_reader else (value, {"tier": tier})
            if parsed:
                label, attributes = parsed
                source.event(
                    recording, annotation.start, annotation.end, label, annotation.attributes | attributes
                )


def _find_tiers(
    source: Source, table: AnnotationTable, used_columns: set[str | None]
) -> dict[str, list[str]]:
    """Return the label columns, each as a separate tier. The other columns become event attributes."""
    explicit_columns = {table.require_column(names[0]) for names in source.options.columns.values() if names}
    columns = [
        column for column in table.columns if column not in used_columns and column not in explicit_columns
    ]
    tiers = [
        column
        for column in columns
        if column in source.options.tiers
        or is_label_name(column)
        or not (get_column_role(column) or is_metadata_name(column) or is_measurement(table.texts[column]))
    ]
    if not tiers and any(any(table.texts[column]) for column in columns):
        raise InputError(
            f"{table.location}: no column is a label. Choose from {format_values(columns)} with label=."
        )
    return {tier: [tier] for tier in tiers}


def _merge_repeated_values(annotations: Sequence[_Annotation]) -> list[_Annotation]:
    """Join the rows on which ELAN repeats one annotation's value, because it spans those of other tiers."""
    merged: list[_Annotation] = []
    for annotation in sorted(annotations, key=lambda item: (item.start, -item.end)):
        previous = merged[-1] if merged else None
        if previous and _is_continuation(previous, annotation):
            previous.end = max(previous.end, annotation.end)
            previous.row_values = annotation.row_values
        else:
            merged.append(annotation)
    return merged


def _is_continuation(previous: _Annotation, annotation: _Annotation) -> bool:
    """Return whether `annotation` is a further row of `previous`.

    Annotations of one tier never overlap, and ELAN splits one into rows only where another tier changes.
    """
    is_split = annotation.row_values != previous.row_values or _ANNOTATION_ID.search(annotation.value)
    is_contiguous = annotation.start <= previous.end and annotation.start <= annotation.end
    return bool(annotation.value == previous.value and is_contiguous and is_split)
