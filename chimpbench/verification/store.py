"""Saving decisions into a study, each as one locked and atomic update of its tables."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from threading import RLock
from typing import Any

import numpy as np
import pandas as pd

from chimpbench.errors import InputError
from chimpbench.formats.recording_index import is_absolute
from chimpbench.runs.record import RECORD_FILE
from chimpbench.study.csv_io import write_csv
from chimpbench.study.csv_lines import format_csv_line, format_csv_rows
from chimpbench.study.decisions import (
    DECISION_COLUMN,
    DECISIONS_FILE,
    Decision,
    match_reviewed_files,
    read_decisions,
    rename_decision_files,
    to_decision_table,
)
from chimpbench.study.detections import get_model_metadata, hash_tracks
from chimpbench.study.table_schemas import SCHEMAS, normalize_table
from chimpbench.study.tables import INFO_FILE, STUDY_FILES, Study, write_info, write_table
from chimpbench.study.transaction import complete_update, read_signature, update_directory

WATCHED_FILES = STUDY_FILES | {DECISIONS_FILE}
LOADED_TABLES = ("events", "reviewed", "tracks")
# The columns that describe a prediction, and not its recordings or animals.
PREDICTION_COLUMNS = (
    *("status", "error", "modalities", "scores", "trained_on", "made_from", "start", "end", "thumbnails"),
    *("predicted_individual", "predicted_individual_score", "similar_group"),
)

Row = dict[str, Any]


class ReviewState:
    """The contents of the study in `root`, which may not exist yet.

    Its methods take the prediction's file names, and change the tables in memory until `write_changes`.

    Attributes:
        study: Without its boxes.
        decisions: `decisions.csv`, with the study's file names.
        prediction_files: The prediction's name for each of the study's recordings that it has.
    """

    def __init__(self, prediction: Study, root: Path) -> None:
        self._prediction = prediction
        self._changed_tables: set[str] = set()
        complete_update(root)
        self.signature = read_signature(root, WATCHED_FILES)
        if self.signature:
            self.study = Study.load(root, LOADED_TABLES)
        else:
            info = {"synthetic": prediction.info["synthetic"]} if "synthetic" in prediction.info else {}
            self.study = Study(root, pd.DataFrame(), info=info)
        if self.study.reviewed is None:  # every recording that is listed so far was reviewed in full
            self.study = self.study.replace_tables(reviewed=self.study.recordings[["file"]])
        self.decisions = read_decisions(root)
        self.prediction_files = match_reviewed_files(prediction, self.study)
        self._study_files = {file: study_file for study_file, file in self.prediction_files.items()}

    def list_decisions(self) -> pd.DataFrame:
        """Return the decisions on the prediction's recordings, with its file names."""
        return rename_decision_files(self.decisions, self.prediction_files)

    def select_rows(self, table_name: str, file: str) -> pd.DataFrame:
        """Return one recording's rows of a table."""
        table = getattr(self.study, table_name)
        return table[table["file"].eq(self._study_files.get(file, ""))]

    def find_track(self, file: str, boxes: pd.DataFrame) -> str | None:
        """Return the study's id for the track that has these `boxes`, if it has that track."""
        return self._tracks.ids.get((self._study_files.get(file, ""), self._hash_boxes(boxes)))

    def add_track(self, file: str, boxes: pd.DataFrame) -> str:
        """Copy a track's `boxes` and metadata, unless the study has them. Return its id in the study."""
        if track := self.find_track(file, boxes):
            return track
        study_file = self._add_recording(file)
        source_track = boxes["track"].iloc[0]
        track = self._tracks.add_track(boxes.assign(file=study_file), self._hash_boxes(boxes))
        self._changed_tables.add("boxes")
        tracks = self._prediction.tracks
        metadata = tracks[tracks["file"].eq(file) & tracks["track"].eq(source_track)]
        if not self.select_rows("tracks", file)["track"].eq(track).any():
            rows = metadata.drop(columns=list(PREDICTION_COLUMNS), errors="ignore").to_dict("records") or [{}]
            self._append_rows("tracks", [{**rows[0], "file": study_file, "track": track}])
        return track

    def set_individual(self, file: str, track: str, individual: str, reviewer: str) -> None:
        """Set the `individual` of a `track` that `add_track` returned."""
        rows = self.select_rows("tracks", file)
        previous_rows = rows[rows["track"].eq(track)]
        row = {
            **(previous_rows.to_dict("records") or [{}])[0],
            "file": self._study_files[file],
            "track": track,
        }
        self.study.tracks = self.study.tracks.drop(index=previous_rows.index)
        self._append_rows("tracks", [row | {"individual": individual, "reviewer": reviewer}])

    def add_decision(self, decision: Decision, events: Sequence[Row], reviewed: Sequence[Row]) -> None:
        """Record `decision`, and add its rows to `events.csv` and `reviewed.csv`."""
        file = self._add_recording(decision.file)
        new_row = to_decision_table([decision]).assign(file=file)
        self.decisions = pd.concat([self.decisions, new_row], ignore_index=True).fillna(
            dict.fromkeys(self.decisions.columns.difference(new_row.columns), "")
        )
        cells = {"file": file, "reviewer": decision.reviewer, DECISION_COLUMN: decision.decision}
        self._append_rows("events", [row | cells for row in events])
        self._append_rows("reviewed", [row | cells | {"source": "proposal"} for row in reviewed])

    def remove_decision(self, decision_id: str) -> None:
        """Delete a decision, with the rows that it added."""
        self.decisions = self.decisions[self.decisions[DECISION_COLUMN].ne(decision_id)]
        for name in ("events", "reviewed"):
            table = getattr(self.study, name)
            if DECISION_COLUMN in table:
                setattr(self.study, name, table[table[DECISION_COLUMN].ne(decision_id)])
                self._changed_tables.add(name)

    def write_changes(self, directory: Path) -> list[str]:
        """Write the changed tables to a staging directory, and return the names of the files."""
        write_csv(directory / DECISIONS_FILE, self.decisions)
        if INFO_FILE not in self.signature:
            write_info(directory, self.study.info)
        # Without reviewed.csv, a new recording would count as reviewed in full.
        for name in {*self._changed_tables, "reviewed"} - {"boxes"}:
            write_table(self.study, name, directory)
        if "boxes" in self._changed_tables:
            (directory / "boxes.csv").write_bytes(self._tracks.contents)
        self._changed_tables.clear()
        # A file keeps its signature when it is moved, and after the move another process may replace it.
        self.signature = self.signature | read_signature(directory, WATCHED_FILES)
        return [path.name for path in directory.iterdir()]

    @cached_property
    def _tracks(self) -> "_TrackTable":
        has_tables = bool(read_signature(self.study.root, ["recordings.csv"]))
        return _TrackTable(Study.load(self.study.root, ["boxes"]) if has_tables else self.study)

    def _hash_boxes(self, boxes: pd.DataFrame) -> str:
        (digest,) = hash_tracks(Study(self.study.root, boxes[["file"]].head(1), boxes=boxes)).values()
        return digest

    def _add_recording(self, file: str) -> str:
        """List a recording of the prediction, unless the study has it. Return its name in the study."""
        if file not in self._study_files:
            # After a move, the prediction's own name is kept, so that one media_root= serves both studies.
            study_file = file if is_absolute(file) else self._prediction.path(file).absolute().as_posix()
            recordings = self._prediction.recordings
            metadata = recordings[recordings["file"].eq(file)].drop(
                columns=list(PREDICTION_COLUMNS), errors="ignore"
            )
            self._append_rows("recordings", [{**metadata.to_dict("records")[0], "file": study_file}])
            self._study_files[file] = study_file
            self.prediction_files[study_file] = file
        return self._study_files[file]

    def _append_rows(self, table_name: str, rows: Sequence[dict[Any, Any]]) -> None:
        new_rows = normalize_table(pd.DataFrame(rows), SCHEMAS[table_name])
        table = pd.concat([getattr(self.study, table_name), new_rows], ignore_index=True)
        setattr(self.study, table_name, normalize_table(table, SCHEMAS[table_name]))
        self._changed_tables.add(table_name)


class _TrackTable:
    """A study's `boxes.csv` as bytes, so that adding a track formats only that track's rows."""

    def __init__(self, study: Study) -> None:
        self.ids = {(file, digest): track for (file, track), digest in hash_tracks(study).items()}
        self._columns = study.get_columns("boxes")
        self._used_ids = set(study.summarize_boxes()[["file", "track"]].itertuples(index=False))
        self.contents = bytearray(format_csv_line(self._columns))
        for batch in study.iter_batches("boxes"):
            self.contents += format_csv_rows(batch, self._columns)

    def add_track(self, boxes: pd.DataFrame, digest: str) -> str:
        """Append one track, and return its id. That is new if another animal has the same one."""
        file, track = boxes[["file", "track"]].iloc[0]
        if (file, track) in self._used_ids:
            track = f"{track}-{digest[:6]}"
        self._used_ids.add((file, track))
        self.ids[file, digest] = track
        self.contents += format_csv_rows(boxes.assign(track=track), self._columns)
        return track


class ReviewStore:
    """Gives threads, and other processes, one at a time access to the study in `root`."""

    def __init__(self, prediction: Study, root: Path) -> None:
        _check_output_directory(prediction, root)
        self.root = root
        self._load_state = lambda: ReviewState(prediction, root)
        self._state: ReviewState | None = None
        self._lock = RLock()

    @contextmanager
    def read_state(self) -> Iterator[ReviewState]:
        """Yield the study's contents, which are loaded again if anything else has changed its files."""
        with self._lock:
            if self._state is None or self._state.signature != read_signature(self.root, WATCHED_FILES):
                self._state = self._load_state()
            yield self._state

    @contextmanager
    def update_state(self) -> Iterator[ReviewState]:
        """Yield the study's contents, and save what the block changes. After an error, nothing is saved."""
        written_names: list[str] = []
        with self._lock:
            try:
                with update_directory(self.root, written_names) as directory, self.read_state() as state:
                    yield state
                    written_names += state.write_changes(directory)
            except BaseException:
                self._state = None
                raise


def _check_output_directory(prediction: Study, root: Path) -> None:
    if root.is_file():
        raise InputError(f"out={root} is a file. Name a directory.")
    complete_update(root)
    names = {path.name.lower() for path in root.glob("[!.]*")}
    is_study = "recordings.csv" in names
    is_prediction = is_study and (RECORD_FILE in names or get_model_metadata(Study.load(root, ())))
    if root == prediction.root or is_prediction:
        raise InputError(
            f"out={root} is a command's output, which review never changes. Name a new directory, or a study "
            "of annotations."
        )
    if names and not is_study:
        raise InputError(f"out={root} holds files, and is not a study. Name a new directory, or a study.")


def to_json_row(row: dict[Any, Any]) -> Row:
    """Return `row` with None for NaN, which JSON lacks."""
    return {
        key: None if isinstance(value, float) and np.isnan(value) else value for key, value in row.items()
    }
