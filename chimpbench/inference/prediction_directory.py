"""Recognising a prediction's directory: after its input has moved, and when a rerun has nothing to do."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from chimpbench.console import log_info
from chimpbench.errors import InputError
from chimpbench.files import hash_json
from chimpbench.inference.drive_access import read_stat_signature
from chimpbench.inference.marker_matching import MarkerMatcher
from chimpbench.inference.progress_markers import PROGRESS_DIRECTORY, SCORES_DIRECTORY, ProgressMarkers
from chimpbench.media.catalog import Catalog
from chimpbench.runs.record import read_record
from chimpbench.runs.run_directory import RunDirectory
from chimpbench.study.tables import STUDY_FILES
from chimpbench.study.tracks import Tracks
from chimpbench.study.transaction import read_signature

INPUT_KEY = "input"  # in the identity
MIN_MATCHED_FRACTION = 0.5  # of the scored recordings, for an input at another path to be the same archive


def restore_recorded_input(run_directory: RunDirectory) -> RunDirectory:
    """Return `run_directory` with the `input` that its `run.json` has, if it has one."""
    recorded_input = read_record(run_directory.path).get("identity", {}).get(INPUT_KEY)
    if recorded_input is None:
        return run_directory
    return replace(run_directory, identity=run_directory.identity | {INPUT_KEY: recorded_input})


def find_adopted_directory(run_directory: RunDirectory) -> RunDirectory:
    """Return the default directory that has followed its input to this path, or else `run_directory`."""
    return next(
        (other for other in [run_directory, *_list_siblings(run_directory)] if other.record), run_directory
    )


def list_previous_roots(run_directory: RunDirectory) -> list[Path]:
    """Return the `previous_roots` of `MarkerMatcher`. An input was a directory, or a file in one."""
    inputs = map(Path, [*run_directory.record.get("previous_inputs", []), run_directory.identity[INPUT_KEY]])
    return [root for path in inputs for root in (path, path.parent)]


def follow_moved_input(
    run_directory: RunDirectory,
    is_default: bool,
    paths: Mapping[str, Path],
    tracks: Mapping[str, Tracks] | None,
    catalog: Catalog,
) -> RunDirectory:
    """Return the directory to write. If its input was these recordings at another path, record the new path.

    Args:
        run_directory: The one that the config gives.
        is_default: `out` is null. The name then depends on the input's path, so its siblings are searched.
        paths: The path of each recording, by file.
        tracks: The tracks to score, by file; None to score whole scenes.
        catalog: Remembers content keys.

    Raises:
        InputError: If `out` holds the results of other recordings.
    """
    if run_directory.record:
        return run_directory
    input_path = Path(run_directory.identity[INPUT_KEY])
    for candidate in [run_directory, *(_list_siblings(run_directory) if is_default else [])]:
        path = candidate.path
        previous = restore_recorded_input(candidate)
        if not previous.record:
            continue
        previous_input = Path(previous.identity[INPUT_KEY])
        if previous_input == input_path:  # see `find_adopted_directory`
            return previous
        # A part of the earlier input would remove the rest from the tables.
        is_part = input_path.is_relative_to(previous_input)
        if is_part or (is_default and previous_input.is_relative_to(input_path)):
            continue
        markers = ProgressMarkers(path).read_markers()
        matcher = MarkerMatcher(markers, tracks, catalog, list_previous_roots(previous))
        match_count = sum(1 for _ in matcher.iter_matches(paths, verify_checksums=False))
        scored_count = len({marker.file or marker.name for marker in markers})
        if match_count >= MIN_MATCHED_FRACTION * scored_count and (match_count or not is_default):
            log_info(f"The input of {path} has moved from {previous_input}. Keeping its scores.")
            return _record_input(previous, input_path)
        if not is_default:
            raise InputError(
                f"{path} holds results of other settings or data: input was {previous_input}, and "
                f"{input_path} has only {match_count:,} of its {scored_count:,} scored recordings. "
                "Choose another out=."
            )
    return run_directory


def compute_input_digest(input_path: Path, paths: Mapping[str, Path], settings: Mapping[str, object]) -> str:
    """Return a digest that changes with `settings`, a study's tables or any recording. No file is opened."""
    study_directory = input_path.parent if input_path.name.lower() in STUDY_FILES else input_path
    tables = read_signature(study_directory, STUDY_FILES)
    hasher = hashlib.sha256(hash_json([version("chimpbench"), settings, tables]).encode())
    for path in paths.values():
        hasher.update(ascii((str(path), read_stat_signature(path))).encode())
    return hasher.hexdigest()


def compute_output_digest(directory: Path) -> str:
    """Return a digest that changes with any table, score file or marker of a prediction. None is opened."""
    hasher = hashlib.sha256()
    for subdirectory in (directory, directory / SCORES_DIRECTORY, directory / PROGRESS_DIRECTORY):
        names = sorted(os.listdir(subdirectory)) if subdirectory.is_dir() else []  # noqa: PTH208 - faster
        if subdirectory == directory:
            names = [name for name in names if name.endswith((".csv", ".html", "study.json"))]
        for name in names:
            hasher.update(ascii((name, read_stat_signature(f"{subdirectory}/{name}"))).encode())
    return hasher.hexdigest()


def _list_siblings(run_directory: RunDirectory) -> list[RunDirectory]:
    paths = sorted(run_directory.path.parent.glob(f"{run_directory.command}-*"))
    return [replace(run_directory, path=path) for path in paths if path != run_directory.path]


def _record_input(previous: RunDirectory, input_path: Path) -> RunDirectory:
    moved = replace(previous, identity=previous.identity | {INPUT_KEY: str(input_path)})
    with previous.lock_directory():
        previous_inputs = {*previous.record.get("previous_inputs", []), previous.identity[INPUT_KEY]}
        previous.update_record(identity=moved.identity, previous_inputs=sorted(previous_inputs))
    return moved
