"""A CSV file or workbook without times, whose rows label whole recordings."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from chimpbench.errors import InputError
from chimpbench.formats.column_names import RECORDING_FILE_NAMES
from chimpbench.formats.columns import RowReader, get_column_role, to_metadata_name
from chimpbench.formats.export_context import ExportContext
from chimpbench.formats.recording_index import remove_media_suffix, restore_integer_name
from chimpbench.formats.recordings.label_columns import ClassColumns, NameColumns, select_label_columns
from chimpbench.formats.recordings.labelling import (
    add_recording_label,
    get_split_name,
    mark_recording_reviewed,
)
from chimpbench.formats.recordings.time_columns import is_possible_time_column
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
from chimpbench.study.csv_io import write_csv
from chimpbench.study.table_schemas import SCHEMAS, clean_path

SUFFIXES = TABLE_SUFFIXES
HOLDS = ("events",)
LABELS_RECORDINGS = True

_DIRECTORY_NAMES = ("relative path", "folder", "directory", "subfolder", "subdirectory")


class _Row(NamedTuple):
    line: int | str
    recording: AnnotatedRecording
    cells: Mapping[str, str]


def recognises(source: Source) -> bool:
    """Return whether a header names the recordings, and no option says that the table has times."""
    if source.options.has_time_options:
        return False
    return has_header(source, _list_file_names(source), _make_header_predicate(source))


def read(source: Source) -> None:
    """Read every sheet that has a file column."""
    if source.options.has_time_options:
        raise InputError(f"{source.path}: format=recording_table reads no times. Remove the time options.")
    try:
        tables = read_tables(
            source, _list_file_names(source), _make_header_predicate(source), source.options.sheet
        )
    except InputError as error:
        if "no header" not in str(error):
            raise
        raise InputError(f"{error} Name the column of recordings with file_column=.") from None
    for table in tables:
        if len(table) or table.sheet.issues:
            _read_table(source, table)
    source.warn_about_unread_sheets([table.name for table in tables], "file column")


def write(export_context: ExportContext) -> None:
    """Write `labels.csv`, with a row for each label, and a blank label for each true negative."""
    rows = []
    for recording in export_context.recordings:
        file = export_context.names[recording]
        rows += [{"file": file, "label": event.label} | event.attributes for event in recording.events]
        if not recording.events:
            rows.append({"file": file, "label": ""})
    if rows:
        table = pd.DataFrame(rows).filter(["file", "label", "individual", "track", "score"])
        write_csv(export_context.staging_directory / "labels.csv", table)


def _list_file_names(source: Source) -> Sequence[str]:
    return source.options.columns.get("file") or RECORDING_FILE_NAMES


def _make_header_predicate(source: Source) -> Callable[[Sequence[str]], bool]:
    file_keys = set(map(normalize_name, _list_file_names(source)))
    # A single cell is a title, unless the table is only a list of files.
    min_cell_count = 1 if source.options.default_label else 2
    return lambda cells: (
        sum(map(bool, cells)) >= min_cell_count and any(normalize_name(cell) in file_keys for cell in cells)
    )


def _find_file_columns(source: Source, table: AnnotationTable) -> list[str]:
    """Return the columns whose cells, joined by slashes, name each row's recording."""
    if explicit_names := source.options.columns.get("file"):
        return list(map(table.require_column, explicit_names))
    # Beside `clip`, a column such as `recording` names the longer file that the clips were cut from.
    columns = filter(None, map(table.find_column, RECORDING_FILE_NAMES))
    file_column = max(columns, key=lambda column: len(set(table.texts[column])))
    directory_column = table.find_column(*_DIRECTORY_NAMES)
    if directory_column and not any("/" in clean_path(name) for name in table.texts[file_column]):
        return [directory_column, file_column]
    return [file_column]


def _drop_total_rows(source: Source, table: AnnotationTable, file_column: str) -> AnnotationTable:
    """Return `table` without its rows of totals, whose sums would not look like marks."""
    cells = table.sheet.cells
    total_lines = []
    source.sheet = table.name
    for line, name, first_cell in zip(
        cells.index.tolist(), cells[file_column], cells.iloc[:, 0], strict=True
    ):
        if TOTALS_ROW.fullmatch(name or first_cell) and not source.find_recording(name, still=None):
            source.location = line
            source.skip_annotation("a row of totals")
            total_lines.append(line)
    return replace(table, sheet=replace(table.sheet, cells=cells.drop(index=total_lines)))


def _drop_comment_rows(source: Source, table: AnnotationTable, file_column: str) -> AnnotationTable:
    """Return `table` without lines such as `Exported on Monday`, which would be true negatives.

    Such a row has only a name, which matches no media and is unlike the names of most rows.
    """
    cells = table.sheet.cells
    names = cells.loc[cells[file_column].ne(""), file_column]
    has_suffix = names.map(lambda name: remove_media_suffix(name) != name).astype(bool)
    is_one_word = names.map(lambda name: len(name.split()) == 1).astype(bool)
    if has_suffix.mean() > 0.5:
        unusual_names = names[~has_suffix]
    elif is_one_word.mean() > 0.5:
        unusual_names = names[~is_one_word & ~has_suffix]
    else:
        return table
    is_alone = cells.loc[unusual_names.index].ne("").sum(axis=1).eq(1)
    comment_lines = []
    for line, name in unusual_names[is_alone].items():
        if not source.find_recording(name, still=None):
            source.location = line
            source.skip_annotation("a line of text that names no recording")
            comment_lines.append(line)
    return replace(table, sheet=replace(table.sheet, cells=cells.drop(index=comment_lines)))


def _read_table(source: Source, table: AnnotationTable) -> None:
    file_columns = _find_file_columns(source, table)
    table = _drop_total_rows(source, table, file_columns[-1])
    table = _drop_comment_rows(source, table, file_columns[-1])
    declared_columns = [
        *filter(None, map(table.find_column, SCHEMAS["recordings"].known[:4])),
        *map(table.require_column, source.options.metadata_columns),
    ]
    candidates = [column for column in table.columns if column not in (*file_columns, *declared_columns)]
    label_columns = select_label_columns(source, table, candidates)
    extra_columns = [column for column in candidates if column not in label_columns.columns]
    rows, unassigned_labels = _resolve_rows(source, table, file_columns, label_columns)
    constant_columns = [column for column in extra_columns if _is_constant_per_recording(rows, column)]
    roles = {column: _get_role(source, column) for column in extra_columns}
    if not source.options.format and not all(row.recording.media_properties.is_still for row in rows):
        _reject_time_columns(table, [name for name in extra_columns if not roles[name]], constant_columns)

    metadata_columns = [*declared_columns, *(name for name in constant_columns if roles[name] != "score")]
    # An event keeps the columns that have a role, such as its individual, even if they are metadata too.
    used_columns = {*file_columns, *label_columns.columns}
    used_columns.update(column for column in metadata_columns if not roles.get(column))
    reader = RowReader(source, table, used_columns, preferred_names=None)
    labels_by_annotator: dict[AnnotatedRecording, dict[str, set[str]]] = defaultdict(dict)
    # `test.csv` is a split beside `train.csv`. By itself, it is any table.
    has_split_name = (table.name or source.options.annotations.is_dir()) and not table.find_column("split")
    table_metadata = {"split": get_split_name(table.name or source.path.stem)} if has_split_name else {}
    for source.location, recording, cells in rows:
        if not reader.select_annotator(cells):
            continue
        metadata = {to_metadata_name(column): cells[column] for column in metadata_columns}
        source.add_metadata(recording, metadata | table_metadata)
        labels, reviewed_labels = label_columns.read_labels(cells)
        for label in labels:
            add_recording_label(source, recording, label, reader.read_attributes(cells))
        if source.location in source.invalid_locations:
            source.mark_unknown(recording, UnknownInterval())
        mark_recording_reviewed(source, recording, reviewed_labels)
        resolved_labels = filter(None, map(source.options.resolve_label, labels))
        labels_by_annotator[recording].setdefault(source.annotator, set()).update(resolved_labels)
    for recording, annotator_labels in labels_by_annotator.items():
        _reject_disagreement(table, recording, annotator_labels)
        for label in unassigned_labels:
            source.mark_unknown(recording, UnknownInterval(label))


def _resolve_rows(
    source: Source,
    table: AnnotationTable,
    file_columns: Sequence[str],
    label_columns: NameColumns | ClassColumns,
) -> tuple[list[_Row], set[str]]:
    """Return the rows that name a recording, and the labels of the rows that name none."""
    rows = []
    unassigned_labels = set()
    for cells in table.iter_rows(source):
        file_name = cells[file_columns[-1]]
        if file_name:
            directories = filter(None, (cells[column] for column in file_columns[:-1]))
            name = "/".join([*directories, restore_integer_name(file_name)])
            rows.append(_Row(source.location, _resolve_recording(source, name), cells))
        elif any(cells[column] for column in label_columns.columns):
            source.report_invalid_row("no recording", f"{file_columns[-1]} is blank.")
            unassigned_labels.update(label_columns.read_labels(cells).labels)
        else:
            source.skip_annotation("the row has no recording and no label")
    return rows, unassigned_labels


def _resolve_recording(source: Source, name: str) -> AnnotatedRecording:
    """Return the recording of `name`. Without media=, a path relative to the table gives its duration."""
    if not source.options.media:
        path = Path(clean_path(str(source.path.parent / clean_path(name))))
        if path.is_file():
            return source.resolve_path(name, path)
    return source.resolve_recording(name, still=None)


def _get_role(source: Source, column: str) -> str | None:
    for role, names in source.options.columns.items():
        if normalize_name(column) in map(normalize_name, names):
            return role
    return get_column_role(column)


def _is_constant_per_recording(rows: Sequence[_Row], column: str) -> bool:
    values: dict[AnnotatedRecording, str] = {}
    cells = ((row.recording, row.cells[column]) for row in rows if row.cells[column])
    return all(values.setdefault(recording, cell) == cell for recording, cell in cells)


def _reject_time_columns(
    table: AnnotationTable, columns: Sequence[str], constant_columns: Sequence[str]
) -> None:
    time_columns = [
        name for name in columns if is_possible_time_column(name, table.texts[name], name in constant_columns)
    ]
    if time_columns:
        raise InputError(
            f"{table.location}: {format_all_names(time_columns)} may hold times. If so, name the columns "
            "with start_column= and end_column=. If each row labels a whole recording, give "
            "format=recording_table."
        )


def _reject_disagreement(
    table: AnnotationTable, recording: AnnotatedRecording, labels_by_annotator: Mapping[str, set[str]]
) -> None:
    """Raise if two annotators gave `recording` different labels, whose union would be neither's."""
    annotators = list(filter(None, labels_by_annotator))
    if any(labels_by_annotator[annotator] != labels_by_annotator[annotators[0]] for annotator in annotators):
        raise InputError(
            f"{table.location}: the annotators {format_all_names(annotators)} disagree about "
            f"{recording.file}. Select one with annotator={annotators[0]}."
        )
