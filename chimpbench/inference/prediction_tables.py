"""Writing the tables of a prediction from its score files, one recording at a time."""

import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd

from chimpbench.files import hash_json, write_atomically
from chimpbench.inference.prediction_summary import ClassCounts, add_counts, count_classes
from chimpbench.inference.predictor import Predictor, RecordingPredictions
from chimpbench.inference.progress_markers import Marker
from chimpbench.inference.table_index import IndexEntry, PreviousRows, TableIndex
from chimpbench.media.container import AUDIO_SUFFIXES, probe_media
from chimpbench.media.damage import Damage, subtract_damage
from chimpbench.media.frame_indices import find_frame_indices
from chimpbench.study.csv_lines import format_csv_line, format_csv_rows
from chimpbench.study.tables import Study
from chimpbench.study.timestamps import format_timestamps, get_start_timestamps

REVIEWED_TABLE = "reviewed.csv"


class PredictionTables:
    """The tables that have rows for each recording. Rows that the previous tables have are copied from them.

    Args:
        predictor: Decodes the scores.
        study: The recordings.
        has_tracks: Whether tracks were scored, and not whole scenes.
        output_directory: Holds the score files and the previous tables.
        decoding_settings: The values that affect decoding, other than `predictor.metadata`.

    Attributes:
        class_counts: By label, the fields of the `ClassCounts` of all the recordings that were added.
        track_rows: The rows of `tracks.csv` for those recordings, with `GENERATED_COLUMNS`.
    """

    def __init__(
        self,
        predictor: Predictor,
        study: Study,
        has_tracks: bool,
        output_directory: Path,
        decoding_settings: Mapping[str, object],
    ) -> None:
        self._predictor = predictor
        self._has_tracks = has_tracks
        self._output_directory = output_directory
        self._start_timestamps = get_start_timestamps(study) if "start" in predictor.columns else {}
        self._columns = self._list_columns(study.files)
        settings = hash_json([version("chimpbench"), self._columns, predictor.metadata, decoding_settings])
        self._previous_index = TableIndex.load(output_directory, settings)
        self._index = TableIndex(settings)
        self._files: dict[str, BinaryIO] = {}
        self.class_counts: dict[str, list[float]] = {
            label: list(ClassCounts()) for label in predictor.metadata.get("classes", [])
        }
        self.track_rows: list[list[object]] = []

    def has_rows(self, file: str, marker: Marker) -> bool:
        """Return whether the previous tables were written with the rows that `marker` would give."""
        entry = self._previous_index.entries.get(marker.scores)
        return entry is not None and entry.key == self._compute_key(file, marker)

    @contextmanager
    def open_tables(self, directory: Path) -> Iterator[None]:
        """Start the tables in `directory`. They appear, with their index, if the block succeeds."""
        with ExitStack() as stack:
            for name, columns in self._columns.items():
                partial_path = stack.enter_context(write_atomically(directory / name))
                self._files[name] = stack.enter_context(partial_path.open("wb"))
                self._files[name].write(format_csv_line(columns))
            self._previous_rows = PreviousRows(self._output_directory, self._columns, stack)
            yield
        self._index.save(directory)

    def add_recording(self, file: str, path: Path, marker: Marker) -> None:
        """Append a recording's rows to every table or, on MediaError or OSError, to none."""
        entry = self._previous_index.entries[marker.scores] if self.has_rows(file, marker) else None
        lines_by_table = self._previous_rows.read_rows(entry, path.as_posix()) if entry else None
        if entry is None or lines_by_table is None:
            entry, lines_by_table = self._decode_recording(file, path, marker)
        ranges = {}
        for name, lines in lines_by_table.items():
            if lines:
                ranges[name] = [self._files[name].tell(), len(lines), zlib.crc32(lines)]
                self._files[name].write(lines)
        self._index.entries[marker.scores] = entry._replace(path=path.as_posix(), ranges=ranges)
        add_counts(self.class_counts, entry.counts)
        self.track_rows += [[path.as_posix(), *row] for row in entry.tracks]

    def _list_columns(self, files: Iterable[str]) -> dict[str, list[str]]:
        """Return the columns of each table. `file` is the first, where `PreviousRows` replaces it."""
        predictor = self._predictor
        columns = list(predictor.columns)
        if "start" in columns:
            if self._has_tracks:
                columns.insert(columns.index("score"), "track")
            if any(_can_be_video(Path(file)) for file in files):
                columns += ["start_frame", "end_frame"]
            if self._start_timestamps:
                columns += ["start_at", "end_at"]
        reviewed_columns = (
            ["start", "end", "track", "source"] if self._has_tracks else ["start", "end", "source"]
        )
        if predictor.reviewed_labels:
            reviewed_columns.append("label")
        tables = {
            predictor.table_name: columns,
            REVIEWED_TABLE: reviewed_columns,
            **predictor.auxiliary_columns,
        }
        return {name: list(dict.fromkeys(["file", *columns])) for name, columns in tables.items()}

    def _compute_key(self, file: str, marker: Marker) -> str:
        return hash_json([marker.hashes, marker.duration, self._start_timestamps.get(file)])

    def _decode_recording(self, file: str, path: Path, marker: Marker) -> tuple[IndexEntry, dict[str, bytes]]:
        scores_path = self._output_directory / marker.scores
        predictions = self._predictor.decode_predictions(path, scores_path, marker.duration)
        if calibration := self._predictor.calibration:
            predictions = replace(
                predictions, rows=predictions.rows[calibration.find_retained(predictions.rows)]
            )
        tables = {self._predictor.table_name: self._add_event_columns(file, path, predictions.rows)}
        lines_by_table = {
            name: format_csv_rows(rows.assign(file=path.as_posix()), self._columns[name])
            for name, rows in {**tables, **predictions.auxiliary_rows}.items()
            if len(rows)
        }
        reviewed_rows = self._iter_reviewed_rows(path, predictions, [Damage(*row) for row in marker.damage])
        lines_by_table[REVIEWED_TABLE] = b"".join(
            format_csv_line([row[column] for column in self._columns[REVIEWED_TABLE]])
            for row in reviewed_rows
        )
        counts = count_classes(predictions.rows, predictions.recording_labels)
        tracks = [list(row) for row in predictions.track_rows]
        return IndexEntry(self._compute_key(file, marker), "", {}, counts, tracks), lines_by_table

    def _add_event_columns(self, file: str, path: Path, rows: pd.DataFrame) -> pd.DataFrame:
        """Return `rows` with the frame indices and timestamps of their events, where those are known."""
        if not len(rows) or "start" not in rows:
            return rows
        columns: dict[str, Any] = {}
        if _can_be_video(path) and probe_media(path).has_video:
            frame_indices = find_frame_indices(path, rows[["start", "end"]].to_numpy())
            columns["start_frame"], columns["end_frame"] = frame_indices.T
        if file in self._start_timestamps:
            columns["start_at"] = format_timestamps(self._start_timestamps[file], rows["start"])
            columns["end_at"] = format_timestamps(self._start_timestamps[file], rows["end"])
        return rows.assign(**columns)

    def _iter_reviewed_rows(
        self, path: Path, predictions: RecordingPredictions, damage: list[Damage]
    ) -> Iterator[dict[str, object]]:
        for track, intervals in predictions.scored_intervals.items():
            for start, end in subtract_damage(intervals, damage).tolist():
                row = {"file": path.as_posix(), "start": start, "end": end, "track": track, "source": "model"}
                for label in self._predictor.reviewed_labels or [""]:
                    yield row | {"label": label}


def _can_be_video(path: Path) -> bool:
    return path.suffix.lower() not in AUDIO_SUFFIXES
