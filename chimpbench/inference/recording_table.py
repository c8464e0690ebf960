"""The metadata in a prediction's `recordings.csv`: what is read from each recording, and what users add."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from chimpbench.console import log_warning
from chimpbench.errors import InputError, TableError, format_values, summarise_issues
from chimpbench.files import hash_json, hash_whole_file, read_json_object, write_text
from chimpbench.inference.drive_access import is_offline, read_stat_signature
from chimpbench.inference.recording_metadata import MetadataOptions, Row, complete_rows
from chimpbench.inference.user_cells import STATUS_COLUMNS, is_same_value, update_user_cells
from chimpbench.study.csv_io import read_csv_table
from chimpbench.study.table_schemas import SCHEMAS
from chimpbench.study.tables import Study
from chimpbench.study.timestamps import find_timestamp_issues

if TYPE_CHECKING:
    from chimpbench.inference.prediction_runner import PredictionRunner

TABLE_NAME = "recordings.csv"
STATE_FILE = ".recordings.json"


class WrittenRow(NamedTuple):
    """A row of `recordings.csv` as it was written, against which edits are found.

    Attributes:
        file: The recording's name in the input.
        key: A digest of everything that `cells` were derived from.
        cells: Its metadata, without `file` and blank cells.
        status: Its `status` and `error`.
    """

    file: str
    key: str
    cells: Row
    status: list[str]


class RecordingTable:
    """Merges the `recordings.csv` of an earlier run into the input study. Only new files' headers are read.

    Args:
        directory: The prediction's directory.
        options: How metadata is read.
        published_hash: That of the table as the earlier run wrote it, if it had no cells of the user's.

    Attributes:
        table_hash: That of the table as `read_table` last read it.
        moved_paths: After `merge_rows`, the new value of `file` for each one that has changed.
    """

    def __init__(self, directory: Path, options: MetadataOptions, published_hash: str | None) -> None:
        self._path = directory / TABLE_NAME
        self._options = options
        self._published_hash = published_hash
        state = read_json_object(directory / STATE_FILE)
        self._written_rows = {path: WrittenRow(*row) for path, row in state.get("rows", {}).items()}
        # By file. Those of a recording that has left the input stay, in case it returns.
        self._stored_user_cells: dict[str, Row] = state.get("user_cells", {})
        self._written_columns: list[str] = state.get("columns", [])
        self._user_cells: dict[str, Row] = {}
        self._new_rows: dict[str, WrittenRow] = {}
        self._table = pd.DataFrame({"file": [], "scores": []})
        self.table_hash: str | None = None
        self.moved_paths: dict[str, str] = {}

    @property
    def has_user_cells(self) -> bool:
        return bool(self._user_cells)

    def read_table(self) -> bool:
        """Read the table if it has changed since the last call, and return whether it had."""
        if not self._path.is_file() or not self._path.stat().st_size:
            return False
        table_hash = hash_whole_file(self._path)
        if table_hash == self.table_hash:
            return False
        known_columns = [*self._written_columns, *SCHEMAS["recordings"].known, *STATUS_COLUMNS]
        csv_table = read_csv_table(self._path, ["file"], known_columns)
        if csv_table.issues:
            raise TableError(csv_table.issues)
        self._table = csv_table.cells.assign(scores=csv_table.cells.get("scores", ""))
        self.table_hash = table_hash
        return True

    def restore_offline_recordings(
        self, paths: Mapping[str, Path], runner: "PredictionRunner", tree_root: Path | None
    ) -> dict[str, Path]:
        """Have `runner` keep the results of the table's offline recordings, and return their paths.

        Args:
            paths: Those of the input's recordings, by file.
            runner: Has found the scores of the recordings that are present.
            tree_root: The input, if it is a directory tree, whose listing omits offline recordings.
        """
        files_by_path = {path.as_posix(): file for file, path in paths.items()}
        offline_paths = {}
        for path_text, scores_name in zip(self._table["file"], self._table["scores"], strict=True):
            written_row = self._written_rows.get(path_text)
            file = files_by_path.get(path_text) or (written_row.file if written_row else path_text)
            if file in runner.markers or not (file in paths or tree_root):
                continue
            path = paths[file] if file in paths or tree_root is None else tree_root / file
            if is_offline(path) and runner.use_offline_scores(file, scores_name):
                offline_paths[file] = path
        return offline_paths

    def merge_rows(self, study: Study, paths: Mapping[str, Path], scores_names: Mapping[str, str]) -> Study:
        """Return `study` with a row for each of `paths`, which has its metadata and the user's cells.

        Args:
            study: The input. It has no row for an offline recording of a directory tree.
            paths: The path of each recording, by file.
            scores_names: The score file of each recording that has one, by which a moved one is recognised.
        """
        input_rows = {row["file"]: row for row in _list_rows(study.recordings)}
        rows = {file: input_rows.get(file) or {"file": file} for file in paths}
        self._collect_user_cells(rows, paths, scores_names)
        previous_rows = {row.file: row for row in (self._new_rows or self._written_rows).values()}
        keys = {}
        unchanged_rows = {}
        for file, path in paths.items():
            signature = read_stat_signature(path)
            keys[file] = hash_json([path, signature, rows[file], self._user_cells.get(file), self._options])
            if previous_row := previous_rows.get(file):
                if previous_row.key == keys[file]:
                    unchanged_rows[file] = previous_row.cells
                elif signature is None:  # its header cannot be read now
                    rows[file] = previous_row.cells | {
                        name: text for name, text in rows[file].items() if text
                    }
        cells_by_file = complete_rows(rows, paths, self._user_cells, unchanged_rows, self._options)
        self._new_rows = {
            path.as_posix(): WrittenRow(file, keys[file], cells_by_file[file], [])
            for file, path in paths.items()
        }
        recordings = pd.DataFrame([{"file": file} | cells_by_file[file] for file in paths], dtype=object)
        blank_columns = [
            name for name in self._table if name not in STATUS_COLUMNS and self._table[name].eq("").all()
        ]
        columns = dict.fromkeys([*study.recordings, *recordings, *blank_columns])
        return study.replace_tables(recordings=recordings.reindex(columns=list(columns)))

    def log_warnings(self, study: Study) -> None:
        """Warn of the rows that the merged `study` lacks, and of the user's times that cannot be parsed."""
        current_paths = self._new_rows.keys() | self.moved_paths.keys()
        if removed_paths := sorted(set(self._table["file"]) - current_paths):
            log_warning(
                f"{format_values(removed_paths)}: no longer in the input, so removed from the tables. "
                "The score files are kept, and so are any cells that you added."
            )
        files = [
            file for file, cells in self._user_cells.items() if cells.keys() & {"recorded_at", "clock_offset"}
        ]
        recordings = study.recordings.set_axis(range(2, len(study.recordings) + 2))
        typed_rows = Study(self._path.parent, recordings[recordings["file"].isin(files)])
        for line in summarise_issues(find_timestamp_issues(typed_rows)):
            log_warning(line)

    def save_state(self, directory: Path, runner: "PredictionRunner") -> None:
        """Write what the next run needs beside the `recordings.csv` that `runner` wrote in `directory`."""
        rows = {
            path: row._replace(status=list(runner.get_status(row.file)[:2]))
            for path, row in self._new_rows.items()
        }
        columns = list(dict.fromkeys(name for row in rows.values() for name in row.cells))
        state = {"rows": rows, "user_cells": self._user_cells, "columns": columns}
        write_text(directory / STATE_FILE, json.dumps(state))

    def _collect_user_cells(
        self, input_rows: Mapping[str, Row], paths: Mapping[str, Path], scores_names: Mapping[str, str]
    ) -> None:
        files_by_scores = {name: file for file, name in scores_names.items()}
        files_by_path = {path.as_posix(): file for file, path in paths.items()}
        rows = _list_rows(self._table)
        written_rows = [self._written_rows.get(row["file"]) for row in rows]
        listed_files = {row.file for row in written_rows if row}
        self._user_cells = {
            file: cells for file, cells in self._stored_user_cells.items() if file not in listed_files
        }
        self.moved_paths = {}
        lines_by_path: dict[str, int] = {}
        for line, row, written_row in zip(self._table.index, rows, written_rows, strict=True):
            if lines_by_path.setdefault(row["file"], line) != line:
                raise InputError(f"{self._path} line {line}: {row['file']!r} is listed twice. Keep one row.")
            previous_file = written_row.file if written_row else files_by_path.get(row["file"], row["file"])
            file = files_by_scores.get(row["scores"], previous_file)
            if file in paths and paths[file].as_posix() != row["file"]:
                self.moved_paths[row["file"]] = paths[file].as_posix()
            if written_row:
                self._check_status(line, row, written_row)
                cells = update_user_cells(
                    self._stored_user_cells.get(previous_file, {}), written_row.cells, row
                )
            elif self.table_hash != self._published_hash:
                cells = update_user_cells({}, input_rows.get(file, {}), row)
            else:
                continue
            if cells:
                self._user_cells[file] = cells

    def _check_status(self, line: int, row: Row, written_row: WrittenRow) -> None:
        for name, written in zip(STATUS_COLUMNS, written_row.status, strict=False):
            # A message has "?" for each character of a file name that is not valid Unicode.
            if row.get(name) and not is_same_value(written.encode(errors="replace").decode(), row[name]):
                raise InputError(
                    f"{self._path} line {line}: {name} was edited, and would be overwritten. "
                    "Move your text to a new column, which is kept."
                )


def _list_rows(table: pd.DataFrame) -> list[Row]:
    columns = list(table)
    return [dict(zip(columns, cells, strict=True)) for cells in table.to_numpy().tolist()]
