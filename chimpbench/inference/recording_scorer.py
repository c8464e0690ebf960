"""Scoring one recording, and verifying the score files of one that was scored before."""

from collections.abc import Collection, Mapping
from pathlib import Path

from chimpbench.console import log_info
from chimpbench.errors import MediaError
from chimpbench.files import get_file_signature, hash_json, sanitize_stem
from chimpbench.inference.marker_matching import compute_checksum, compute_tracks_digest
from chimpbench.inference.predictor import Predictor
from chimpbench.inference.progress_markers import SCORES_DIRECTORY, Marker, ProgressMarkers, get_marker_name
from chimpbench.media.catalog import Catalog
from chimpbench.media.content_key import compute_content_key
from chimpbench.media.damage import describe_damage, record_damage
from chimpbench.study.leakage import TrainingRecordings
from chimpbench.study.score_files import is_complete_score_file
from chimpbench.study.tracks import Tracks


class RecordingScorer:
    """Writes a recording's score files, then its marker. Several threads and processes may share a directory.

    Args:
        predictor: Runs the model.
        tracks: The tracks to score, by file; None to score whole scenes.
        training_digests: Those of the recordings that the model was trained or validated on.
        output_directory: The prediction's directory.
        catalog: Remembers content keys; None to compute each.
    """

    def __init__(
        self,
        predictor: Predictor,
        tracks: Mapping[str, Tracks] | None,
        training_digests: Collection[str],
        output_directory: Path,
        catalog: Catalog | None,
    ) -> None:
        self._predictor = predictor
        self._tracks = tracks
        self._training_recordings = TrainingRecordings(training_digests)
        self._output_directory = output_directory
        self._get_content_key = catalog.get_content_key if catalog else compute_content_key
        self._markers = ProgressMarkers(output_directory)

    def score_recording(self, file: str, path: Path) -> Marker:
        """Return the marker of the recording's scores. Raises MediaError or OSError."""
        signature = get_file_signature(path)
        content_key = self._get_content_key(path)
        checksum = compute_checksum(path)
        tracks_digest = compute_tracks_digest(self._tracks, file)
        marker_name = get_marker_name(file, content_key, checksum)
        # A job that a cluster restarts finds the markers of its first attempt.
        marker = self._markers.read_marker(marker_name)
        if marker and marker.tracks_digest == tracks_digest and self.verify_scores(marker):
            return marker

        stem = f"{sanitize_stem(path)}-{hash_json([marker_name, tracks_digest])[:12]}"
        scores_name = f"{SCORES_DIRECTORY}/{stem}{self._predictor.get_scores_suffix(path)}"
        score_paths = self._list_score_paths(scores_name)
        if not all(map(is_complete_score_file, filter(Path.exists, score_paths[1:]))):
            _remove_files(score_paths)  # a power failure interrupted one of the predictor's stages
        tracks = None if self._tracks is None else self._tracks.get(file, {})
        try:
            with record_damage(path) as damage_log:
                duration_seconds, modalities = self._predictor.score_recording(path, tracks, score_paths[0])
            if get_file_signature(path) != signature:
                raise MediaError("it changed while it was being scored")
        except (MediaError, OSError):
            # To a decoder, a drive that is unplugged can look like the end of the recording.
            _remove_files(score_paths)
            raise
        marker = Marker(
            scores=scores_name,
            error=describe_damage(damage_log.intervals),
            duration=round(duration_seconds, 6),
            modalities="+".join(modalities),
            trained_on=self._training_recordings.has_file(path),
            precision=self._predictor.executor.precision,
            damage=damage_log.intervals,
            file=file,
            content_key=content_key,
            checksum=checksum,
            modified_ns=signature[2],
            tracks_digest=tracks_digest,
        )
        self._markers.record_score_files(marker, score_paths)
        self._markers.write_marker(marker)
        return marker

    def verify_scores(self, marker: Marker) -> bool:
        """Return whether the score files have their hashes. If not, delete the marker and the stale files."""
        score_paths = self._list_score_paths(marker.scores)
        if damaged_paths := self._markers.find_damaged_files(marker, score_paths):
            log_info(f"{damaged_paths[0]} is damaged or missing, so it is computed again.")
            # The auxiliary files depend on each other, but not on the final scores.
            _remove_files(damaged_paths if damaged_paths == score_paths[:1] else score_paths)
            self._markers.remove_marker(marker.name)
            return False
        if marker.content_key and not self._markers.has_unchanged_files(marker):
            self._markers.record_score_files(marker, score_paths)
            self._markers.write_marker(marker)
        return True

    def _list_score_paths(self, scores_name: str) -> list[Path]:
        """Return the score file `scores_name`, then the files that the predictor may write beside it."""
        path = self._output_directory / scores_name
        return [path, *(path.with_suffix(suffix) for suffix in self._predictor.auxiliary_suffixes)]


def _remove_files(paths: Collection[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)
