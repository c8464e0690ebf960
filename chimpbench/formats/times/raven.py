"""Raven selection tables, which BirdNET writes too."""

import csv
import io
import re
from collections.abc import Iterator
from typing import Any

from chimpbench.errors import InputError
from chimpbench.formats.columns import RowReader
from chimpbench.formats.export_context import ExportContext, format_seconds
from chimpbench.formats.file_sequence import FileSequence
from chimpbench.formats.records import AnnotatedRecording, Attributes, UnknownInterval
from chimpbench.formats.source import Source
from chimpbench.formats.spreadsheet import TABLE_SUFFIXES, AnnotationTable, make_header_predicate, read_tables
from chimpbench.formats.times.raven_sequence import infer_sequence
from chimpbench.media.container import open_media
from chimpbench.study.csv_io import escape_formula

SUFFIXES = TABLE_SUFFIXES
HOLDS = ("events",)

BEGIN_TIME = "Begin Time (s)"
END_TIME = "End Time (s)"
FILE_OFFSET = "File Offset (s)"
LOW_FREQ = "Low Freq (Hz)"
HIGH_FREQ = "High Freq (Hz)"
# Raven rounds the offset more coarsely than the begin time.
OFFSET_TOLERANCE_SECONDS = 1e-3
DEFAULT_HIGH_HZ = 8000.0

# Raven's bookkeeping columns, which are neither labels nor event attributes.
_RESERVED_COLUMNS = (
    "Selection",
    "View",
    "Delta Time (s)",
    "Begin File",
    "Begin Path",
    "End File",
    "End Path",
)
_COLUMN_BY_ATTRIBUTE = {
    "individual": "Individual",
    "track": "Track",
    "offscreen": "Offscreen",
    "score": "Score",
}
_MEASUREMENT = re.compile(
    r".*\((s|hz|db.*|u|bits|samples|frames|hz/ms|%)\)|(begin|end|beg file|peak|pfc|snr|sample)\b.*|.* \d+%.*",
    re.IGNORECASE,
)


def recognises(source: Source) -> bool:
    """Return whether `source` has Raven's file name ending or Raven's header."""
    if source.path.name.lower().endswith(".selections.txt"):
        return True
    return bool(re.search(r"begin.time.?.s\b", source.first_lines)) and "selection" in source.first_lines


def read(source: Source) -> None:
    """Read every selection once, with times relative to the start of its recording."""
    for table in read_tables(
        source, (BEGIN_TIME, END_TIME), make_header_predicate(BEGIN_TIME, END_TIME), source.options.sheet
    ):
        _read_table(source, table)


def _read_table(source: Source, table: AnnotationTable) -> None:
    begin_column = table.require_column(BEGIN_TIME)
    end_column = table.require_column(END_TIME)
    offset_column = table.find_column(FILE_OFFSET)
    if offset_column and not any(table.texts[offset_column]):
        offset_column = None
    time_columns = [begin_column, end_column, offset_column]
    begin_file_column = _find_file_column(table, "Begin")
    end_file_column = _find_file_column(table, "End")
    attribute_columns = {
        "channel": table.find_column("Channel"),
        "low_hz": table.find_column(LOW_FREQ),
        "high_hz": table.find_column(HIGH_FREQ),
    }
    used_columns = [*time_columns, *attribute_columns.values(), *map(table.find_column, _RESERVED_COLUMNS)]
    reader = RowReader(source, table, used_columns, list(filter(_MEASUREMENT.fullmatch, table.columns)))
    file_sequence = None
    if begin_file_column and not offset_column:
        file_sequence = infer_sequence(
            source, table, (begin_column, end_column), (begin_file_column, end_file_column)
        )
    default_recording = None if begin_file_column else source.own_recording()
    reviewed_recordings: dict[AnnotatedRecording, None] = {}
    if default_recording and not (source.options.annotator and len(table)):
        reviewed_recordings[default_recording] = None
    unassigned_labels = set()

    frequency_columns = [attribute_columns["low_hz"], attribute_columns["high_hz"]]
    for row in _iter_selections(source, table, time_columns, frequency_columns):
        if not reader.select_annotator(row):
            continue
        label = reader.read_label(row)
        attributes = reader.read_attributes(row)
        for name, column in attribute_columns.items():
            value = row[column]
            if value != "" and value == value:  # neither blank nor NaN
                attributes[name] = value
        if not (default_recording or row[begin_file_column]):
            source.report_invalid_row("no recording", f"{begin_file_column} is blank.")
            unassigned_labels.add(label)
            continue
        recording = default_recording or source.resolve_recording(row[begin_file_column])
        end_recording = source.resolve_recording(row[end_file_column]) if row[end_file_column] else recording
        reviewed_recordings[recording] = None
        if file_sequence:
            reviewed_recordings[end_recording] = None
        if label == "nocall":
            source.skip_annotation("BirdNET's row for a recording without calls", label)
        elif file_sequence:
            file_sequence.add_event(row[begin_column], row[end_column], label, attributes, named=recording)
        else:
            shift = row[offset_column] - row[begin_column] if offset_column else 0.0
            if abs(shift) < OFFSET_TOLERANCE_SECONDS:
                shift = 0.0
            if default_recording and abs(shift) > 0:
                raise InputError(
                    f"{source}: {offset_column} differs from {begin_column}, so the table covers several "
                    "files, but does not name them. In Raven, add the measurement Begin File and save the "
                    "table again."
                )
            start = row[begin_column] + shift
            end = row[end_column] + shift
            _add_selection(source, recording, end_recording, start, end, label, attributes)
    for recording in reviewed_recordings:
        source.review(recording)
        for label in unassigned_labels:
            source.mark_unknown(recording, UnknownInterval(label))


def _add_selection(
    source: Source,
    begin_recording: AnnotatedRecording,
    end_recording: AnnotatedRecording,
    start: float,
    end: float,
    label: str,
    attributes: Attributes,
) -> None:
    """Add an event, split if it crosses files. `start` and `end` are seconds from the start of the first."""
    if begin_recording is end_recording:
        source.event(begin_recording, start, end, label, attributes)
    else:
        FileSequence(source, [begin_recording, end_recording]).add_event(
            start, end, label, attributes, named=begin_recording
        )


def _find_file_column(table: AnnotationTable, prefix: str) -> str | None:
    """Return the non-empty `Path` or `File` column that starts with `prefix`, or None."""
    columns = (table.find_column(f"{prefix} {kind}") for kind in ("Path", "File"))
    return next((column for column in columns if column and any(table.texts[column])), None)


def _iter_selections(
    source: Source, table: AnnotationTable, time_columns: list[str | None], numeric_columns: list[str | None]
) -> Iterator[dict[Any, Any]]:
    """Yield one row per selection, merging the rows that repeat it for another view."""
    rows = table.iter_rows(source, numeric_columns, time_columns)
    view_column = table.find_column("View")
    if not view_column or len(set(table.texts[view_column])) < 2:
        yield from rows
        return
    key_columns = [
        table.find_column("Selection"),
        table.find_column("Channel"),
        _find_file_column(table, "Begin"),
        *time_columns[:2],
    ]
    selections: list[tuple[int | str, dict[Any, Any]]] = []
    first_rows: dict[tuple[Any, ...], dict[Any, Any]] = {}
    for row in rows:
        first_row = first_rows.setdefault(tuple(row[column] for column in key_columns), row)
        if first_row[view_column] == row[view_column]:
            selections.append((source.location, row))
        else:
            source.skip_annotation("the same selection in another view")
            first_row.update({name: cell for name, cell in row.items() if first_row[name] == ""})
    for source.location, row in selections:
        yield row


def write(export_context: ExportContext) -> None:
    """Write one selection table per recording."""
    has_scores = any(
        "score" in event.attributes for recording in export_context.recordings for event in recording.events
    )
    for recording in export_context.recordings:
        attribute_names = [
            name
            for name in _COLUMN_BY_ATTRIBUTE
            if any(name in event.attributes for event in recording.events)
        ]
        if has_scores and not recording.events:
            attribute_names = ["score"]  # marks the empty table as model output too
        text = io.StringIO()
        writer = csv.writer(text, delimiter="\t", lineterminator="\n")
        header = [
            "Selection",
            "View",
            "Channel",
            BEGIN_TIME,
            END_TIME,
            LOW_FREQ,
            HIGH_FREQ,
            "Begin Path",
            FILE_OFFSET,
            "Annotation",
        ]
        writer.writerow([*header, *(_COLUMN_BY_ATTRIBUTE[name] for name in attribute_names)])
        nyquist_hz = _get_nyquist_frequency(recording)
        for selection_id, (start, end, label, attributes) in enumerate(recording.events, start=1):
            channel = attributes["channel"] if attributes.get("channel", "").isdecimal() else 1
            times = format_seconds(start), format_seconds(end)
            low_hz = _parse_frequency(attributes.get("low_hz"), 0.0)
            high_hz = _parse_frequency(attributes.get("high_hz"), nyquist_hz)
            cells = [export_context.get_media_location(recording), format_seconds(start), label]
            cells += [str(attributes.get(name, "")) for name in attribute_names]
            escaped_cells = [escape_formula(export_context.to_single_line(recording, cell)) for cell in cells]
            writer.writerow([selection_id, "Spectrogram 1", channel, *times, low_hz, high_hz, *escaped_cells])
        export_context.write(
            f"{export_context.get_file_stem(recording)}.Table.1.selections.txt", text.getvalue()
        )


def _parse_frequency(text: str | None, default: float) -> float:
    return float(text) if text and re.fullmatch(r"\d+\.?\d*", text) else default


def _get_nyquist_frequency(recording: AnnotatedRecording) -> float:
    """Return half the sample rate in Hz, or `DEFAULT_HIGH_HZ` if there is no audio stream or no event."""
    media_properties = recording.media_properties
    if not (
        recording.events
        and media_properties.path
        and media_properties.media_info
        and media_properties.media_info.channels
    ):
        return DEFAULT_HIGH_HZ
    with open_media(media_properties.path) as container:
        return container.streams.audio[0].codec_context.sample_rate / 2
