"""Scoring many recordings into a prediction study. Each is saved separately, so that a run can resume."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from chimpbench.console import log_warning, track_progress
from chimpbench.errors import MediaError, format_values
from chimpbench.files import translate_read_errors
from chimpbench.inference.drive_access import (
    MISSING_FILE_ERROR,
    get_file_size,
    read_stat_signature,
    require_online,
)
from chimpbench.inference.input_discovery import list_paths
from chimpbench.inference.marker_matching import MarkerMatcher, compute_tracks_digest
from chimpbench.inference.prediction_tables import PredictionTables
from chimpbench.inference.predictor import ModelInfo, Predictor
from chimpbench.inference.progress_markers import Marker, ProgressMarkers
from chimpbench.inference.recording_scorer import RecordingScorer
from chimpbench.inference.track_gallery import GENERATED_COLUMNS, write_identities
from chimpbench.inference.user_cells import STATUS_COLUMNS
from chimpbench.media.catalog import Catalog
from chimpbench.media.container import probe_media
from chimpbench.runtime.execution import get_thread_count, run_parallel
from chimpbench.study.csv_io import write_csv, write_csv_in_chunks
from chimpbench.study.recording_labels import LABEL_LEVEL_KEY
from chimpbench.study.tables import Study, write_info
from chimpbench.study.tracks import Tracks

# A recording up to this long has too few batches to use every core, so several are scored concurrently.
SHORT_RECORDING_SECONDS = 300.0


class PredictionRunner:
    """Writes the predictions of one model for a study's recordings. `run` calls the other methods in order.

    Args:
        model: Describes the model.
        predictor: Runs it.
        tracks: The tracks to score, by file; None to score whole scenes.
        output_directory: Recordings whose contents are already scored there are not scored again.
        catalog: Remembers the recordings' content keys; None to compute each.

    Attributes:
        errors: By file, why a recording failed. A listed file is not scored.
        markers: By file, those of the recordings that have scores.
        class_counts: After `write_tables`, those of `PredictionTables`.
    """

    def __init__(
        self,
        model: ModelInfo,
        predictor: Predictor,
        tracks: Mapping[str, Tracks] | None,
        output_directory: Path,
        catalog: Catalog | None = None,
    ) -> None:
        self.model = model
        self.predictor = predictor
        self.tracks = tracks
        self.output_directory = output_directory
        self.errors: dict[str, str] = {}
        self.markers: dict[str, Marker] = {}
        self.class_counts: dict[str, list[float]] = {}
        self._catalog = catalog
        self._store = ProgressMarkers(output_directory)
        self._scorer = RecordingScorer(predictor, tracks, model.training_digests, output_directory, catalog)
        self._unmatched_markers: dict[str, Marker] = {}
        self._offline_files: set[str] = set()

    def run(self, study: Study, tables_directory: Path | None = None) -> dict[str, str]:
        """Write the prediction study, and return the error of each recording that failed.

        Args:
            study: The recordings.
            tables_directory: Where the tables are written; by default `output_directory`.
        """
        paths = list_paths(study)
        self.find_scores(paths)
        tables = self.create_tables(study)
        self.verify_scores(tables)
        self.score_recordings(paths)
        return self.write_tables(study, paths, tables, tables_directory or self.output_directory)

    def find_scores(self, paths: Mapping[str, Path], previous_roots: Sequence[Path] = ()) -> None:
        """Fill `markers` from earlier runs, and `errors` with the missing files. See `MarkerMatcher`."""
        stored_markers = self._store.read_markers()
        self._unmatched_markers = {marker.scores: marker for marker in stored_markers}
        matcher = MarkerMatcher(stored_markers, self.tracks, self._catalog, previous_roots)
        for file, stored_marker, marker in matcher.iter_matches(paths):
            self._unmatched_markers.pop(marker.scores, None)
            if marker is not stored_marker:
                self._store.write_marker(marker)
            if file in self.errors:
                continue
            if marker.tracks_digest == compute_tracks_digest(self.tracks, file):
                self.markers[file] = marker
            else:
                self._store.remove_marker(marker.name)
        changed_paths = []
        for file in self.list_unscored_files(paths):
            if read_stat_signature(paths[file]) is None:
                self.errors[file] = MISSING_FILE_ERROR
            elif matcher.has_marker(file, paths[file]):
                changed_paths.append(paths[file])
        if changed_paths:
            log_warning(
                f"{format_values(changed_paths)} has changed since it was scored, so it is scored again."
            )

    def use_offline_scores(self, file: str, scores_name: str) -> bool:
        """Use the score file `scores_name` for a recording that cannot be reached, if no other matched it."""
        marker = self._unmatched_markers.pop(scores_name, None)
        if marker is None or marker.tracks_digest not in ("", compute_tracks_digest(self.tracks, file)):
            return False
        self.errors.pop(file, None)
        self.markers[file] = marker
        self._offline_files.add(file)
        return True

    def create_tables(self, study: Study, settings: Mapping[str, object] | None = None) -> PredictionTables:
        """Return the writer of the tables. `settings` are its `decoding_settings`."""
        has_tracks = self.tracks is not None
        return PredictionTables(self.predictor, study, has_tracks, self.output_directory, settings or {})

    def verify_scores(self, tables: PredictionTables | None = None) -> None:
        """Drop the markers of damaged scores. Only files that changed, or will be decoded, are read."""
        suspect_files = [
            file
            for file, marker in self.markers.items()
            if not (tables and tables.has_rows(file, marker) and self._store.has_unchanged_files(marker))
        ]
        for file in track_progress(suspect_files, "Verifying scores"):
            if not self._scorer.verify_scores(self.markers[file]):
                del self.markers[file]
                if file in self._offline_files:
                    self.errors[file] = MISSING_FILE_ERROR

    def list_unscored_files(self, files: Collection[str]) -> list[str]:
        """Return those of `files` that have neither scores nor an error."""
        return [file for file in files if file not in self.markers and file not in self.errors]

    def score_recordings(self, paths: Mapping[str, Path]) -> None:
        """Score recordings without writing tables. Several processes may do so, for disjoint recordings."""
        files = self.list_unscored_files(paths)
        # A CPU is busy with one long recording. A GPU needs several decoders, whatever the length.
        on_cpu = self.predictor.executor.device_type == "cpu"
        if get_thread_count() > 1 and len(files) >= (get_thread_count() if on_cpu else 2):
            max_seconds = SHORT_RECORDING_SECONDS if on_cpu else math.inf
            results = run_parallel(partial(self._try_score_recording, paths, max_seconds), files)
            for _ in track_progress(results, "Scoring short recordings" if on_cpu else "Scoring", len(files)):
                pass
            files = self.list_unscored_files(files)
        sizes = [get_file_size(paths[file]) for file in files]
        for file in track_progress(files, "Scoring", byte_counts=sizes):
            self._try_score_recording(paths, math.inf, file)

    def save_errors(self) -> None:
        """Store `errors` for `collect_shard_results`."""
        for file, error in self.errors.items():
            self._store.write_error(file, error)

    def collect_shard_results(self, paths: Mapping[str, Path]) -> None:
        """Fill `markers` and `errors` for the recordings that other processes were to score."""
        paths = {file: paths[file] for file in self.list_unscored_files(paths)}
        used_names = {marker.name for marker in self.markers.values()}
        new_markers = [marker for marker in self._store.read_markers() if marker.name not in used_names]
        for file, _, marker in MarkerMatcher(new_markers, self.tracks, self._catalog).iter_matches(paths):
            if marker.tracks_digest == compute_tracks_digest(self.tracks, file):
                self.markers[file] = marker
        for file in self.list_unscored_files(paths):
            require_online(paths[file])
            default_error = "it changed, or its job ended early; see any logs in jobs/"
            self._record_error(file, paths[file], self._store.pop_error(file) or default_error)

    def write_tables(
        self, study: Study, paths: Mapping[str, Path], tables: PredictionTables, directory: Path
    ) -> dict[str, str]:
        """Write the prediction study in `directory`, and return the error of each recording that failed."""
        with tables.open_tables(directory):
            for file in track_progress([file for file in paths if file in self.markers], "Writing tables"):
                try:
                    with translate_read_errors(paths[file]):
                        if file not in self._offline_files:
                            paths[file].stat()  # it may have been deleted during a long run
                        tables.add_recording(file, paths[file], self.markers[file])
                except MediaError as error:
                    require_online(paths[file])
                    del self.markers[file]
                    self._record_error(file, paths[file], str(error))
        self.class_counts = tables.class_counts
        absolute_files = {file: path.as_posix() for file, path in paths.items()}
        if self.tracks is not None:
            _copy_track_tables(study, absolute_files, directory)
        if self.predictor.writes_thumbnails:
            write_identities(
                self.output_directory, pd.DataFrame(tables.track_rows, columns=GENERATED_COLUMNS)
            )
        # Predicted events have times, whatever the input study's own events are.
        info = {key: value for key, value in study.info.items() if key != LABEL_LEVEL_KEY}
        write_info(directory, info | {"prediction": self._describe_prediction()})
        recordings = study.recordings.reset_index(drop=True)
        statuses = pd.DataFrame(list(map(self.get_status, study.files)), columns=STATUS_COLUMNS)
        recordings = recordings.assign(file=recordings["file"].map(absolute_files), **statuses)
        write_csv(directory / "recordings.csv", recordings)
        return {file: self.errors[file] for file in study.files if file not in self.markers}

    def get_status(self, file: str) -> tuple[str, str, float | None, str, str, bool]:
        """Return the `STATUS_COLUMNS` of a recording that has been scored or has failed."""
        if marker := self.markers.get(file):
            return "ok", marker.error, marker.duration, marker.modalities, marker.scores, marker.trained_on
        return "failed", self.errors[file], None, "", "", False

    def _describe_prediction(self) -> dict[str, Any]:
        """Return the `prediction` entry of `study.json`."""
        return {
            "level": "scene" if self.tracks is None else "track",
            **self.predictor.metadata,
            "precision": "+".join(sorted({marker.precision for marker in self.markers.values()})),
            "model": self.model.model_name,
            "input_modalities": list(self.model.modalities),
            "validation_thresholds": self.model.thresholds,
        }

    def _try_score_recording(self, paths: Mapping[str, Path], max_duration_seconds: float, file: str) -> None:
        """Score a recording or record its error, unless it is longer than the maximum."""
        path = paths[file]
        try:
            with translate_read_errors(path):
                if probe_media(path).duration <= max_duration_seconds:
                    self.markers[file] = self._scorer.score_recording(file, path)
        except MediaError as error:
            require_online(path)
            self._record_error(file, path, str(error))
        except OSError:
            require_online(path)
            raise

    def _record_error(self, file: str, path: Path, error: str) -> None:
        log_warning(f"{path}: {error}")
        self.errors[file] = error


def _copy_track_tables(study: Study, absolute_files: Mapping[str, str], directory: Path) -> None:
    """Write the input study's `boxes.csv` and `tracks.csv`, with absolute paths."""
    for name, row_count in (("boxes", len(study.summarize_boxes())), ("tracks", len(study.tracks))):
        if row_count:
            batches = (
                rows.assign(file=rows["file"].map(absolute_files)) for rows in study.iter_batches(name)
            )
            write_csv_in_chunks(directory / f"{name}.csv", study.get_columns(name), batches)
