"""Marker files that record which recordings of a prediction have intact scores."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from chimpbench.files import hash_json, hash_whole_file, read_json_object, write_text
from chimpbench.study.score_files import is_complete_score_file

PROGRESS_DIRECTORY = ".progress"
SCORES_DIRECTORY = "scores"


@dataclass(slots=True)
class Marker:
    """What is known about one scored recording. It holds no absolute path, so the recording can move.

    Attributes:
        scores: The path of the score file, relative to the output directory.
        error: The damaged intervals that were skipped, in words. `damage` has them as rows of `Damage`.
        duration: In seconds.
        modalities: Those that were used, joined by `+`.
        trained_on: The recording is in the model's training or validation data, so its scores are biased.
        file: The recording's name in the input.
        content_key: Its `compute_content_key`.
        checksum: The `compute_checksum` of all its bytes; blank if `content_key` covers them all.
        modified_ns: Its modification time when its contents were last verified.
        tracks_digest: A digest of the tracks that were scored.
        hashes: The hash of each of its score files, by name.
        signatures: The size and modification time of each of those when it was last hashed.
        state: Only in format 1, in place of the five attributes that describe the recording: a digest of its
            real path, size, modification time and tracks.
        name: The stem of the marker's file.
    """

    scores: str
    error: str
    duration: float
    modalities: str
    trained_on: bool
    precision: str
    damage: Sequence[Any] = ()
    file: str = ""
    content_key: str = ""
    checksum: str = ""
    modified_ns: int = 0
    tracks_digest: str = ""
    hashes: dict[str, str] = field(default_factory=dict)
    signatures: dict[str, list[int]] = field(default_factory=dict)
    state: str = ""
    name: str = ""


_MARKER_KEYS = [marker_field.name for marker_field in fields(Marker)]


class ProgressMarkers:
    """One JSON file per recording under `output_directory`, so that several processes can write them.

    A corrupt marker counts as missing.
    """

    def __init__(self, output_directory: Path) -> None:
        self._output_directory = output_directory
        self._directory = output_directory / PROGRESS_DIRECTORY

    def read_markers(self) -> list[Marker]:
        """Return the marker of every recording that has been scored, in any version."""
        names = os.listdir(self._directory) if self._directory.is_dir() else []  # noqa: PTH208 - faster
        stems = sorted(name.removesuffix(".json") for name in names if not name.startswith("."))
        return [marker for marker in map(self.read_marker, stems) if marker]

    def read_marker(self, name: str) -> Marker | None:
        try:
            with open(f"{self._directory}/{name}.json", "rb") as file:  # noqa: PTH123 - faster
                values = json.loads(file.read()) | {"name": name}
            return Marker(**{key: values[key] for key in _MARKER_KEYS if key in values})
        except (FileNotFoundError, TypeError, ValueError):
            return None

    def write_marker(self, marker: Marker) -> None:
        """Write `marker` under the name that its attributes give, and remove the file of any other name."""
        previous_name = marker.name
        marker.name = get_marker_name(marker.file, marker.content_key, marker.checksum)
        self._write_json(marker.name, asdict(marker))
        if previous_name not in ("", marker.name):
            self.remove_marker(previous_name)

    def remove_marker(self, name: str) -> None:
        (self._directory / f"{name}.json").unlink(missing_ok=True)

    def write_error(self, file: str, error: str) -> None:
        """Record why `file` failed, for the process that merges shards."""
        self._write_json(_get_error_name(file), {"error": error})

    def pop_error(self, file: str) -> str | None:
        """Return and delete what `write_error` recorded."""
        name = _get_error_name(file)
        error = read_json_object(self._directory / f"{name}.json").get("error")
        self.remove_marker(name)
        return error

    def record_score_files(self, marker: Marker, score_paths: Sequence[Path]) -> None:
        """Set the `hashes` and `signatures` of `marker`, from those of `score_paths` that exist."""
        paths = [path for path in score_paths if path.is_file()]
        marker.hashes = {path.name: hash_whole_file(path) for path in paths}
        marker.signatures = {path.name: self._read_signature(path.name) for path in paths}

    def has_unchanged_files(self, marker: Marker) -> bool:
        """Return whether every score file has its recorded size and modification time. None is read."""
        signatures = marker.signatures.items()
        return bool(signatures) and all(self._read_signature(name) == value for name, value in signatures)

    def find_damaged_files(self, marker: Marker, score_paths: Sequence[Path]) -> list[Path]:
        """Return the `score_paths` that differ from their hash in `marker`, or have none and are corrupt.

        The first, which holds the final scores, must exist.
        """
        damaged_paths = []
        for path in score_paths:
            if not path.is_file():
                is_intact = path != score_paths[0] and path.name not in marker.hashes
            elif path.name in marker.hashes:
                is_intact = hash_whole_file(path) == marker.hashes[path.name]
            else:
                is_intact = is_complete_score_file(path)
            if not is_intact:
                damaged_paths.append(path)
        return damaged_paths

    def _read_signature(self, name: str) -> list[int]:
        try:
            status = os.stat(f"{self._output_directory}/{SCORES_DIRECTORY}/{name}")  # noqa: PTH116 - faster
        except FileNotFoundError:
            return []
        return [status.st_size, status.st_mtime_ns]

    def _write_json(self, name: str, values: dict[str, Any]) -> None:
        # Unlike `write_json`, this escapes a file name that is not valid Unicode.
        write_text(self._directory / f"{name}.json", json.dumps(values))


def get_marker_name(file: str, content_key: str, checksum: str) -> str:
    """Return a name for one version of a recording. Identical copies get different names."""
    return hash_json([file, content_key, checksum])


def _get_error_name(file: str) -> str:
    return f"failed-{hash_json(file)}"
