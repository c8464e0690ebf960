"""Embeddings that another program computed, as one NumPy file per recording."""

import zipfile
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from chimpbench.errors import InputError, MediaError
from chimpbench.files import get_file_signature, split_path
from chimpbench.study.tracks import SCENE

SUFFIXES = (".npy", ".npz")
RETAINED_FILE_COUNT = 64
FORMAT_HINT = "Store floats [rows, features] as .npy, or as `embeddings` in an .npz."


class EmbeddingRows(NamedTuple):
    """One file's `embeddings` [rows, features], with each row's `times` and `tracks` if it has them."""

    embeddings: np.ndarray
    times: np.ndarray | None
    tracks: np.ndarray | None


class EmbeddingFiles:
    """A directory tree in which `a/b.wav.npy` or `a/b.npy` belongs to a recording whose path ends in a/b.wav.

    Raises:
        InputError: The directory has no such file.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._paths: dict[tuple[str, ...], Path] = {}
        for path in sorted(directory.rglob("[!.]*")):
            if path.suffix in SUFFIXES:
                key = split_path(path.relative_to(directory).with_suffix("").as_posix())
                if self._paths.setdefault(key, path) != path:
                    raise InputError(f"{self._paths[key]} and {path} are for the same recording. Keep one.")
        if not self._paths:
            raise InputError(f"{directory} has no .npy or .npz files of embeddings.")

    def count_features(self) -> int:
        """Return the size of an embedding, according to the first file."""
        try:
            return _read_rows(next(iter(self._paths.values()))).embeddings.shape[1]
        except MediaError as error:
            raise InputError(str(error)) from None

    def find_file(self, recording: Path) -> Path:
        """Return the file whose name is the longest suffix of the path `recording`. Raises MediaError."""
        with_suffix = split_path(recording.as_posix())
        without_suffix = split_path(recording.with_suffix("").as_posix())
        for start in range(len(with_suffix)):
            for parts in (with_suffix, without_suffix):
                if path := self._paths.get(parts[start:]):
                    return path
        raise MediaError(f"has no embeddings: {self.directory} has no {recording.stem}.npy or .npz")

    def read_embeddings(
        self, recording: Path, track: str, times: np.ndarray, duration_seconds: float, feature_dim: int
    ) -> np.ndarray:
        """Return float32 [times, feature_dim]: the row nearest to each of `times`. Raises MediaError.

        Rows without stored times divide `duration_seconds` evenly, and rows without tracks apply to all.
        """
        path = self.find_file(recording)
        embeddings, row_times, tracks = _read_rows(path)
        if embeddings.shape[1] != feature_dim:
            raise MediaError(f"{path} has {embeddings.shape[1]} features, and the model takes {feature_dim}")
        rows = np.arange(len(embeddings)) if tracks is None else np.flatnonzero(tracks == track)
        if not len(rows):
            subject = "the scene, whose track is blank" if track == SCENE else f"track {track}"
            raise MediaError(f"{path} has no rows for {subject}")
        if row_times is None:
            centres = (np.arange(len(rows)) + 0.5) * duration_seconds / len(rows)
        else:
            rows = rows[np.argsort(row_times[rows], kind="stable")]
            centres = row_times[rows]
            if centres[-1] > 2 * duration_seconds + 10:
                raise MediaError(f"{path} has a time of {centres[-1]:g}, far past the end. Use seconds")
        nearest = np.searchsorted((centres[:-1] + centres[1:]) / 2, times)
        return embeddings[rows[nearest]].astype(np.float32)


def has_embedding_files(directory: Path) -> bool:
    """Return whether the tree `directory` has a file with one of `SUFFIXES`."""
    return any(path.suffix in SUFFIXES for path in directory.rglob("[!.]*"))


def _read_rows(path: Path) -> EmbeddingRows:
    return _read_signed_rows(path, str(get_file_signature(path)))


@lru_cache(RETAINED_FILE_COUNT)
def _read_signed_rows(path: Path, signature: str) -> EmbeddingRows:
    """Read and validate `path`. `signature` only invalidates the cached result when the file changes."""
    try:
        with path.open("rb") as file:
            contents = np.load(file, allow_pickle=False)
            arrays = {"embeddings": contents} if isinstance(contents, np.ndarray) else dict(contents)
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise MediaError(f"{path} is damaged, or holds Python objects. {FORMAT_HINT[:-1]}") from None
    embeddings = np.atleast_2d(arrays.get("embeddings", []))
    if embeddings.ndim != 2 or not embeddings.size or embeddings.dtype.kind not in "fiu":
        raise MediaError(f"{path} has embeddings of shape {list(embeddings.shape)}. {FORMAT_HINT[:-1]}")
    times = arrays.get("times")
    tracks = arrays.get("tracks")
    for name, values in (("times", times), ("tracks", tracks)):
        if values is not None and values.shape != (len(embeddings),):
            raise MediaError(f"{path}: {name} needs one value for each of the {len(embeddings)} rows")
    has_valid_times = times is None or (times.dtype.kind in "fiu" and np.isfinite(times).all())
    if not has_valid_times or not np.isfinite(embeddings).all():
        raise MediaError(f"{path} has embeddings or times that are not finite numbers")
    return EmbeddingRows(embeddings, times, None if tracks is None else tracks.astype(str))
