"""The labels in a row of a recording table: in columns of names, or in a column of marks for each class."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple, NoReturn

from chimpbench.errors import InputError
from chimpbench.formats.column_names import (
    LABEL_NAMES,
    is_label_name,
    is_measurement,
    is_metadata_name,
    split_words,
)
from chimpbench.formats.columns import get_column_role, join_label_fields, select_label_fields
from chimpbench.formats.source import Source
from chimpbench.formats.spreadsheet import AnnotationTable, format_all_names, normalize_name
from chimpbench.study.value_parsing import BLANKS, BOOLEAN_VALUES

# Whether a class is present, by lower-case cell. None means that it is unknown.
_MARKS: dict[str, bool | None] = {
    **BOOLEAN_VALUES,
    **dict.fromkeys(["present", "+", "\u2713", "\u2714"], True),
    **dict.fromkeys(["absent", "-"], False),
    **dict.fromkeys([*BLANKS, "?"], None),
}
_COUNT = re.compile(r"[1-9]\d*(\.0)?")
# The words of yes-or-no columns that describe a row, and are not classes.
_FLAG_WORDS = frozenset(
    """
    blurry checked complete confirmed corrupt done exclude excluded flag flagged flash include included is
    keep labeled labelled night ok reviewed skip sure test train training uncertain unsure usable use used val
    valid validated validation verified
    """.split()
)
_LABEL_KEYS = frozenset(map(normalize_name, (*LABEL_NAMES, "labels")))
_LIST_SEPARATORS = ";,|+"


class RowLabels(NamedTuple):
    """The labels of one row, and those that it reviews after renaming. None reviews every label."""

    labels: list[str]
    reviewed_labels: set[str] | None


class NameColumns:
    """Columns whose cells are labels. They are joined, unless numbered like `species 1` and `species 2`."""

    def __init__(self, source: Source, table: AnnotationTable, columns: list[str]) -> None:
        self.columns = columns
        self._source = source
        # R writes NA in every empty cell, so NA is a name only in a column that has empty cells too.
        self._missing_values = {column: "" if "" in table.texts[column] else "NA" for column in columns}
        self._column_groups = [[column] for column in columns] if _is_numbered_series(columns) else [columns]
        for column in columns:
            _check_label_cells(source, table, column)

    def read_labels(self, row: Mapping[str, str]) -> RowLabels:
        options = self._source.options
        cells = {name: row[name] for name, missing in self._missing_values.items() if row[name] != missing}
        labels = [join_label_fields(cells, columns) for columns in self._column_groups]
        if options.label_separator:
            labels = [part.strip() for label in labels for part in label.split(options.label_separator)]
        labels = list(filter(None, labels))
        if not labels and options.default_label:
            labels = [options.default_label]
        elif not labels:
            self._source.add_warning(
                "the label is blank, which makes a true negative. If such rows are not labelled yet, give "
                "default_label=unknown unknown_labels=unknown"
            )
        return RowLabels(labels, None)


class ClassColumns:
    """A column for each class, whose cells say whether it is present."""

    def __init__(self, source: Source, table: AnnotationTable, columns: list[str]) -> None:
        self.columns = columns
        self._source = source
        self._resolved_labels = {column: source.options.resolve_label(column) for column in columns}
        cells = {cell.casefold() for column in columns for cell in table.texts[column]}
        # Among 0 and 1, a blank is a missing value. Among x marks, it is the only way to write "absent".
        has_absence_marks = any(_MARKS.get(cell) is False for cell in cells)
        self._marks = _MARKS | {"": None if has_absence_marks else False}
        self._marks |= dict.fromkeys(filter(_COUNT.fullmatch, cells), True)

    def read_labels(self, row: Mapping[str, str]) -> RowLabels:
        marks = {column: self._read_mark(column, row[column]) for column in self.columns}
        unknown_labels = {self._resolved_labels[column] for column, mark in marks.items() if mark is None}
        reviewed_labels = set(filter(None, self._resolved_labels.values())) - unknown_labels
        return RowLabels([column for column, mark in marks.items() if mark], reviewed_labels)

    def _read_mark(self, column: str, cell: str) -> bool | None:
        if cell.casefold() not in self._marks:
            message = f"{column} is {cell[:40]!r}. Use 1, x or a count for present, and 0 for absent."
            self._source.report_invalid_row("unreadable mark", message, label=column)
        return self._marks.get(cell.casefold())


def select_label_columns(
    source: Source, table: AnnotationTable, candidates: Sequence[str]
) -> NameColumns | ClassColumns:
    """Return the columns in class_columns= or label=, or else those of `candidates` that must be labels."""
    options = source.options
    if options.class_columns:
        return ClassColumns(source, table, list(map(table.require_column, options.class_columns)))
    if options.label:
        return NameColumns(source, table, select_label_fields(source, table.location, table.columns, []))
    mark_columns = [column for column in candidates if _has_only_marks(table.texts[column])]
    if name_columns := _find_name_columns(table, candidates, mark_columns):
        return NameColumns(source, table, name_columns)
    if options.default_label:
        return NameColumns(source, table, [])
    class_columns = list(filter(_is_class_name, mark_columns))
    other_columns = [
        column
        for column in candidates
        if column not in class_columns
        and any(table.texts[column])
        and (column in mark_columns or not (is_metadata_name(column) or get_column_role(column)))
    ]
    if len(class_columns) < 2 or other_columns:
        _reject_unclear_label(table, candidates)
    source.diagnostics.add_warning(
        f"the columns {format_all_names(class_columns)} were read as classes. Choose with class_columns=",
        table.location,
    )
    return ClassColumns(source, table, class_columns)


def _find_name_columns(
    table: AnnotationTable, candidates: Sequence[str], mark_columns: Sequence[str]
) -> list[str]:
    """Return the columns named like a label, except marks as under `song` or counts as under `calls`."""
    columns = []
    for column in candidates:
        cells = table.texts[column]
        is_text = column not in mark_columns and not is_measurement(cells)
        if (any(cells) and normalize_name(column) in _LABEL_KEYS) or (is_text and is_label_name(column)):
            columns.append(column)
    if not any(any(table.texts[column]) for column in candidates):  # a table of true negatives
        return list(filter(is_label_name, candidates))[:1]
    if len(columns) < 2 or _is_numbered_series(columns):
        return columns
    if exact_columns := [column for column in columns if normalize_name(column) in ("label", "labels")]:
        return exact_columns[:1]
    raise InputError(
        f"{table.location}: the label could be {format_all_names(columns)}. Choose with label=NAME."
    )


def _is_numbered_series(columns: Sequence[str]) -> bool:
    return len({tuple(split_words(column)) for column in columns}) == 1


def _has_only_marks(cells: Sequence[str]) -> bool:
    values = {cell.casefold() for cell in cells}
    return values <= _MARKS.keys() and any(_MARKS[value] is not None for value in values)


def _is_class_name(column: str) -> bool:
    return not (is_metadata_name(column) or get_column_role(column) or _FLAG_WORDS & {*split_words(column)})


def _reject_unclear_label(table: AnnotationTable, candidates: Sequence[str]) -> NoReturn:
    # One mistyped cell must not drop a class from the suggested list.
    class_columns = [
        column
        for column in filter(_is_class_name, candidates)
        if any(_MARKS.get(cell.casefold()) is not None for cell in table.texts[column])
    ]
    choice = f"Choose from {format_all_names(candidates)} with label=NAME" if candidates else "Add one"
    raise InputError(
        f"{table.location}: no column is clearly the label. {choice}, list a column for each class with "
        f'"class_columns=[{",".join(class_columns) or "A,B"}]", or give every row the same label with '
        "default_label=. A table that only describes the recordings is given as metadata=."
    )


def _check_label_cells(source: Source, table: AnnotationTable, column: str) -> None:
    """Warn if `column` holds marks. Raise if a cell seems to list several labels."""
    cells = dict.fromkeys(table.texts[column])
    if len(cells) > 1 and _has_only_marks(list(cells)):
        source.diagnostics.add_warning(
            f"each value of {column!r} became a label. If they mean present and absent, give class_columns=",
            table.location,
        )
    if source.options.label_separator is not None:
        return
    for separator in _LIST_SEPARATORS:
        for cell in cells:
            parts = [part.strip() for part in cell.split(separator)]
            if len(parts) > 1 and all(parts) and any(part in cells for part in parts):
                line = table.sheet.cells.index[table.texts[column].index(cell)]
                raise InputError(
                    f"{source.path} line {line}: {cell[:60]!r} may be several labels. If so, give "
                    f"\"label_separator='{separator}'\". If it is one, give \"label_separator=''\"."
                )
