"""Matching the recordings of a prediction to those of the ground truth, in linear time."""

import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

from chimpbench.console import log_info, log_warning
from chimpbench.errors import InputError, format_values
from chimpbench.files import split_path
from chimpbench.media.cache import Cache
from chimpbench.media.fingerprint_matching import is_copy
from chimpbench.media.fingerprints import compute_fingerprint
from chimpbench.study.tables import Study

PathParts = tuple[str, ...]


def match_recordings(predicted: Study, ground_truth: Study, cache: Cache | None = None) -> dict[str, str]:
    """Return the ground-truth file name of each predicted recording that has a match.

    Equal resolved paths match. Otherwise, as when a study comes from another computer, one name must be a
    path suffix of the other, and if both files exist, they must be copies. Raises InputError if reused file
    names make a match ambiguous. `cache` stores content keys, and None is the default cache.
    """
    resolve_path = _create_path_resolver()
    files_by_path = {resolve_path(ground_truth.path(file)): file for file in ground_truth.files}
    path_matches = {}
    unmatched_files = []
    for file in predicted.files:
        if match := files_by_path.get(resolve_path(predicted.path(file))):
            path_matches[file] = match
        else:
            unmatched_files.append(file)
    if not unmatched_files:
        return path_matches
    suffix_matches = _match_by_suffix(unmatched_files, ground_truth.files, set(path_matches.values()))
    suffix_matches = _drop_other_recordings(suffix_matches, predicted, ground_truth, cache)
    _require_unique_matches(suffix_matches)
    _require_consistent_directories(suffix_matches.items(), predicted.files)
    _require_consistent_directories(
        [(match, file) for file, match in suffix_matches.items()], ground_truth.files
    )
    matches = path_matches | suffix_matches
    # A MOT file names no video, so its recording has the annotation file's name, with no extension.
    if not matches and all(
        len(study.files) == 1 and not Path(study.files[0]).suffix for study in (predicted, ground_truth)
    ):
        log_info(f"Matching the prediction for {predicted.files[0]!r} to {ground_truth.files[0]!r}.")
        return {predicted.files[0]: ground_truth.files[0]}
    return matches


def _create_path_resolver() -> Callable[[Path], str]:
    """Return a faster `os.path.realpath`, which resolves each directory once."""
    resolve_directory = cache(os.path.realpath)

    def resolve_path(path: Path) -> str:
        if os.path.islink(path):  # noqa: PTH114 - Path.is_symlink raises for an I/O error
            return os.path.realpath(path)
        directory, name = os.path.split(path)
        return os.path.join(resolve_directory(directory), name)  # noqa: PTH118

    return resolve_path


def _match_by_suffix(
    predicted_files: Sequence[str], ground_truth_files: Sequence[str], matched_files: Collection[str]
) -> dict[str, str]:
    """Match each predicted file to the ground-truth file with the longest common path suffix.

    `matched_files` already have a prediction. They still keep a shorter suffix from matching.
    """
    files_by_parts: dict[PathParts, list[str]] = defaultdict(list)
    files_by_suffix: dict[PathParts, list[str]] = defaultdict(list)
    for candidate in ground_truth_files:
        parts = split_path(candidate)
        files_by_parts[parts].append(candidate)
        for start in range(len(parts)):
            files_by_suffix[parts[start:]].append(candidate)
    predicted_names = set(predicted_files)
    matches = {}
    for file in predicted_files:
        parts = split_path(file)
        shorter_files = (files_by_parts.get(parts[start:]) for start in range(1, len(parts)))
        candidates = [
            candidate
            for candidate in files_by_suffix.get(parts) or next(filter(None, shorter_files), [])
            if candidate not in matched_files
        ]
        if file in candidates and predicted_names.issuperset(candidates):
            candidates = [file]
        if len(candidates) > 1:
            raise InputError(
                f"The prediction for {file!r} could be for {format_values(sorted(candidates))}. "
                "Include its directory in the file column."
            )
        if candidates:
            matches[file] = candidates[0]
    return matches


def _drop_other_recordings(
    matches: Mapping[str, str], predicted: Study, ground_truth: Study, cache: Cache | None
) -> dict[str, str]:
    """Return `matches` without the differently named pairs whose files both exist and are not copies."""
    path_pairs = {
        file: paths
        for file, match in matches.items()
        if file != match
        and all(map(os.path.isfile, paths := (predicted.path(file), ground_truth.path(match))))
    }
    catalog = (cache or Cache.from_config()).catalog
    keys = catalog.get_content_keys([path for paths in path_pairs.values() for path in paths])
    other_files = {
        file
        for (file, paths), key, true_key in zip(path_pairs.items(), keys[::2], keys[1::2], strict=True)
        if key != true_key and not is_copy(*map(compute_fingerprint, paths))
    }
    valid_matches = {file: match for file, match in matches.items() if file not in other_files}
    if unmatched := sorted(set(matches.values()) - set(valid_matches.values())):
        log_warning(
            f"The predictions that are named like {format_values(unmatched)} are for files with other "
            "contents, so they are not evaluated. To compare them anyway, give both the same file column."
        )
    return valid_matches


def _require_unique_matches(matches: Mapping[str, str]) -> None:
    for match, count in Counter(matches.values()).items():
        if count > 1:
            files = [file for file in matches if matches[file] == match]
            raise InputError(
                f"The predictions for {format_values(files)} could each be for {match!r}. Keep one."
            )


def _require_consistent_directories(pairs: Iterable[tuple[str, str]], all_files: Sequence[str]) -> None:
    """Raise InputError if two directories of `all_files` reuse a name, and both match one directory.

    Each of `pairs` is one of `all_files` and its match in the other study.
    """
    names_by_directory = defaultdict(set)
    for file in all_files:
        directory, name = posixpath.split(file)
        names_by_directory[directory].add(name)
    directories_by_match = defaultdict(set)
    for file, match in pairs:
        directories_by_match[posixpath.dirname(match)].add(posixpath.dirname(file))
    for match_directory, directories in directories_by_match.items():
        directories_by_name: dict[str, str] = {}
        for directory in sorted(directories):
            for name in names_by_directory[directory]:
                if (other := directories_by_name.setdefault(name, directory)) != directory:
                    raise InputError(
                        f"{other} and {directory} reuse file names such as {name!r}, and both match "
                        f"{match_directory or 'names with no directory'} in the other study. "
                        "Include more directories in the file column."
                    )
