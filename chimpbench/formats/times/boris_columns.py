"""The columns of a BORIS export, which R or a spreadsheet may have renamed, reordered or dropped."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from chimpbench.errors import InputError
from chimpbench.formats.columns import RowReader, get_column_role
from chimpbench.formats.source import Source
from chimpbench.formats.spreadsheet import AnnotationTable, format_all_names, normalize_name
from chimpbench.formats.time_units import resolve_time_units

MEDIA_FILE_NAMES = ("Media file name", "Media file path", "Media file")
SECONDS_PER_UNIT = {"s": 1.0, "ms": 0.001}

_UNIT_SUFFIXES = (" s", " sec", " secs", " seconds", "", " ms")
# Columns that BORIS often leaves blank, so `NA` in one shows that R wrote the table.
_FREE_TEXT_NAMES = ("Comment", "Comment start", "Comment stop", "Description", "Behavioral category")
_STANDARD_NAMES = (
    *MEDIA_FILE_NAMES,
    *_FREE_TEXT_NAMES,
    *"Observation id,Observation date,Observation type,Observation duration".split(","),
    *"Source,Coding duration".split(","),
    *"Total duration,Total length,Media duration (s),FPS,FPS (frame/s),Behavior type,Status".split(","),
    *"Start (s),Stop (s),Duration (s),Observation duration by subject by observation".split(","),
    *"Image index,Image index start,Image index stop,Frame index".split(","),
    *"Image file path,Image file path start,Image file path stop".split(","),
)
# The names that R gives to an unnamed column of row numbers.
_ROW_NUMBER_NAMES = ("X", "...1")


class ExportColumns:
    """The name of the column in each role, or None if the table has no such column.

    Attributes:
        is_tabular: Whether a state has a START row and a STOP row, rather than one row.
        explicit_file: The column that `file_column=` names.
        time_columns: Those of `start`, `stop`, `duration` and `offset` that exist.
        variables: The independent variables, which are constant within an observation.
        attribute_reader: Reads the remaining columns as event attributes.
    """

    def __init__(self, source: Source, table: AnnotationTable) -> None:
        self._source = source
        self._table = table
        self.behaviour = table.require_column("Behavior")
        self.subject = self._find_explicit_column("individual") or table.find_column("Subject")
        self.observation = table.find_column("Observation id")
        self.offset = table.find_column(*_add_unit_suffixes("time offset"))
        self.comment = table.find_column("Comment", "Comment start")
        self.modifiers = [column for column in table.columns if normalize_name(column).startswith("modifier")]
        self.explicit_file = self._find_explicit_column("file")
        self.file = self.explicit_file or table.find_column(*MEDIA_FILE_NAMES)
        if not (self.file or table.find_column("Source")):
            self.file = table.find_column("File", "File name")

        status_candidates = map(table.find_column, ("Status", "Behavior type"))
        status_column = next(filter(self._has_start_or_stop, status_candidates), None)
        self.is_tabular = status_column is not None
        self.kind = status_column or table.find_column("Behavior type", "Status")
        start_names = ("time", "start") if self.is_tabular else ("start", "start time", "time")
        self.start = self._find_explicit_column("start") or table.find_column(
            *_add_unit_suffixes(*start_names)
        )
        if self.start is None:
            raise InputError(
                f"{table.location}: no column named 'Start (s)' or 'Time'. Name the start time with "
                f"start_column=, one of {format_all_names(table.columns)}."
            )
        self.stop, self.duration = (None, None) if self.is_tabular else self._find_end_columns()
        self.time_columns = [
            column for column in (self.start, self.stop, self.duration, self.offset) if column
        ]
        self._seconds_per_unit = self._get_seconds_per_unit()
        free_text_columns = filter(None, map(table.find_column, _FREE_TEXT_NAMES))
        self._has_na_blanks = any("NA" in table.texts[column] for column in free_text_columns)

        used_columns = {
            self.behaviour,
            self.subject,
            self.file,
            *self.time_columns,
            *self.modifiers,
            *map(table.find_column, [*_STANDARD_NAMES, *_add_unit_suffixes("duration")]),
            *_ROW_NUMBER_NAMES,
        }
        self.variables = self._find_variables(
            [column for column in table.columns if column not in used_columns]
        )
        self.attribute_reader = RowReader(
            source, table, {*used_columns, *self.variables}, preferred_names=None
        )

    def get_seconds(self, row: dict[Any, Any], column: str | None) -> float:
        """Return the row's value in one of `time_columns`, in seconds."""
        return row[column] * self._seconds_per_unit[column or ""]

    def get_text(self, row: dict[Any, Any], column: str | None) -> str:
        """Return a text cell, which is blank if R wrote `NA` for a blank."""
        return "" if self._has_na_blanks and row[column] == "NA" else row[column]

    def _find_explicit_column(self, role: str) -> str | None:
        """Return the column that `ROLE_column=` names. It may be absent if a directory is imported."""
        options = self._source.options
        if not (names := options.columns.get(role)):
            return None
        if options.annotations.is_file():
            return self._table.require_column(names[0])
        return self._table.find_column(names[0])

    def _has_start_or_stop(self, column: str | None) -> bool:
        cells = set(self._table.texts[column]) if column else set()
        return any(cell.upper() in ("START", "STOP") for cell in cells)

    def _find_end_columns(self) -> tuple[str | None, str | None]:
        """Return the stop and duration columns, of which at most one is set. Only points need neither."""
        table = self._table
        stop = self._find_explicit_column("end")
        duration = self._find_explicit_column("duration")
        if not (stop or duration) and normalize_name(self.start or "") != "time":
            stop = table.find_column(*_add_unit_suffixes("stop", "stop time", "end", "end time"))
            duration = table.find_column(*_add_unit_suffixes("duration"))
        kinds = {cell.upper() for cell in table.texts[self.kind]} if self.kind else {"STATE"}
        if not (stop or duration) and "STATE" in kinds:
            raise InputError(
                f"{table.location}: no column named 'Stop (s)'. Name the end time with end_column= or "
                f"duration_column=, one of {format_all_names(table.columns)}."
            )
        return stop, None if stop else duration

    def _get_seconds_per_unit(self) -> dict[str, float]:
        """Return each time column's scale. `time_unit=` applies only if `start_column=` names one."""
        time_unit = self._source.options.time_unit if self._find_explicit_column("start") else None
        event_time_columns = [column for column in self.time_columns if column != self.offset]
        units = resolve_time_units(self._table, event_time_columns, time_unit)
        if self.offset:
            units |= resolve_time_units(self._table, [self.offset], None)
        for column, unit in units.items():
            if unit not in SECONDS_PER_UNIT:
                raise InputError(f"{self._table.location}: {column!r} is in {unit}. Convert it to seconds.")
        return {column: SECONDS_PER_UNIT[unit] for column, unit in units.items()}

    def _find_variables(self, candidates: Sequence[str]) -> list[str]:
        """Return `metadata_columns=`, and the candidates that are constant within each observation."""
        table = self._table
        options = self._source.options
        explicit_columns = [table.require_column(name) for name in options.metadata_columns]
        event_columns = {table.find_column(name) for names in options.columns.values() for name in names}
        constant_columns = [
            column
            for column in candidates
            if normalize_name(column)
            and column not in event_columns
            and not get_column_role(column)
            and self._is_constant(column)
        ]
        return list(dict.fromkeys([*explicit_columns, *constant_columns]))

    def _is_constant(self, column: str) -> bool:
        texts = self._table.texts
        observations = texts[self.observation] if self.observation else [""] * len(self._table)
        cells_by_observation = defaultdict(set)
        for observation, cell in zip(observations, texts[column], strict=True):
            cells_by_observation[observation].add(cell)
        return all(len(cells) == 1 for cells in cells_by_observation.values())


def _add_unit_suffixes(*names: str) -> list[str]:
    return [name + suffix for name in names for suffix in _UNIT_SUFFIXES]
