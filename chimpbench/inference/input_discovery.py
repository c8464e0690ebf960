"""Finding the checkpoints and recordings that a command's config names."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from chimpbench.checkpoints.paths import find_checkpoint
from chimpbench.errors import InputError
from chimpbench.files import compute_content_digest, find_files
from chimpbench.inference.drive_access import RECONNECT_HINT, read_stat_signature
from chimpbench.inference.schemas import ModelInputConfig
from chimpbench.media.container import AUDIO_SUFFIXES, IMAGE_SUFFIXES, VIDEO_SUFFIXES
from chimpbench.study.media_locations import check_media_exists
from chimpbench.study.tables import Study
from chimpbench.study.transaction import complete_update
from chimpbench.study.validation import drop_annotation_issues, validate_study

if TYPE_CHECKING:
    from chimpbench.checkpoints.io import LoadedCheckpoint


def _find_checkpoints(config: ModelInputConfig) -> list[Path]:
    """Return the files of `config.checkpoint`. Raises InputError if one of them, or `input`, is missing."""
    if len(config.checkpoint) > 1 and not config.accepts_ensemble:
        raise InputError(f"{config.composed.command} takes one checkpoint, not a list.")
    checkpoint_paths = [find_checkpoint(name) for name in config.checkpoint]
    require_input(config.input_path)
    return checkpoint_paths


def require_input(input_path: Path) -> None:
    """Raise InputError if the value of `input` does not exist."""
    if read_stat_signature(input_path) is None:
        raise InputError(f"input={input_path}: no such file or directory. {RECONNECT_HINT}")


def load_checkpoint_for_input(config: ModelInputConfig) -> "LoadedCheckpoint":
    """Load `config.checkpoint`. Both it and `input` are checked first, since importing torch is slow."""
    checkpoint_paths = _find_checkpoints(config)
    from chimpbench.inference.ensemble_checkpoint import load_checkpoints

    return load_checkpoints(checkpoint_paths, config.trusted_modules)


def compute_model_fingerprints(model_files: Mapping[str, Sequence[Path]]) -> dict[str, str]:
    """Return the identity entries of `model_files`, which depend on their contents and not on their paths."""
    return {f"fingerprint.the {key}": compute_model_digest(paths) for key, paths in model_files.items()}


def compute_model_digest(paths: Sequence[Path]) -> str:
    """Return the digest of one checkpoint, or of the members of an ensemble."""
    return "+".join(map(compute_content_digest, paths))


def find_recordings(
    input_path: Path,
    modalities: Sequence[str],
    media_root: Path | None = None,
    known_files: Sequence[str] = (),
    tables: Collection[str] | None = None,
) -> Study:
    """Return the recordings of a file, a directory tree or a study.

    Args:
        input_path: The value of `input`.
        modalities: Those of the network, which select the file types in a directory tree.
        media_root: The directory to which a study's recordings have moved.
        known_files: Files that an earlier call returned, so that the whole tree is not searched again.
        tables: The tables to read from a study, besides `recordings`; by default all.
    """
    if input_path.name.lower() == "recordings.csv":
        input_path = input_path.parent
    if input_path.is_dir():
        complete_update(input_path)
        if not is_directory_tree(input_path):
            study = _load_study(input_path, tables, media_root)
            if not known_files:
                check_media_exists(list(map(study.path, study.files)))
            return study
    if media_root:
        raise InputError(f"media_root= is for a study, and input={input_path} is not one. Remove it.")
    if input_path.is_file():
        return Study(input_path.parent, pd.DataFrame({"file": [input_path.name]}))
    takes_images = "image" in modalities
    suffixes = VIDEO_SUFFIXES | (IMAGE_SUFFIXES if takes_images else AUDIO_SUFFIXES)
    files = list(known_files)
    if not files:
        files = [path.relative_to(input_path).as_posix() for path in find_files(input_path, suffixes)]
    if not files:
        media_type = "image" if takes_images else "audio"
        raise InputError(
            f"{input_path} contains no {media_type} or video files (such as .wav, .flac, .jpg, .mp4 or .mts)."
            + ("" if any(input_path.iterdir()) else f" {RECONNECT_HINT}")
        )
    return Study(input_path, pd.DataFrame({"file": files}))


def has_visual_media(input_path: Path) -> bool:
    """Return whether a file, a directory tree or a study has any image or video."""
    if is_directory_tree(input_path):
        return bool(find_files(input_path, VIDEO_SUFFIXES | IMAGE_SUFFIXES))
    directory = input_path.parent if input_path.name.lower() == "recordings.csv" else input_path
    files = Study.load(directory, tables=()).files if directory.is_dir() else [input_path.name]
    return any(Path(file).suffix.lower() not in AUDIO_SUFFIXES for file in files)


def is_directory_tree(input_path: Path) -> bool:
    """Return whether `input` is a directory that is not a study."""
    if not input_path.is_dir():
        return False
    return "recordings.csv" not in map(str.lower, os.listdir(input_path))  # noqa: PTH208 - faster


def list_paths(study: Study) -> dict[str, Path]:
    """Return the absolute path of each recording, by file."""
    return {file: study.path(file).absolute() for file in study.files}


def _load_study(directory: Path, tables: Collection[str] | None, media_root: Path | None) -> Study:
    """Load and validate a study, ignoring errors in the tables that prediction does not read."""
    report = validate_study(directory, open_media=False, tables=tables, media_root=media_root)
    report.issues = drop_annotation_issues(report.issues)
    report.raise_for_errors()
    return report.study
