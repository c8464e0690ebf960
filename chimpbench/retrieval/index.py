"""All the embeddings of an archive as one matrix of 8-bit unit vectors, which a query scans in blocks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from chimpbench.console import track_progress
from chimpbench.errors import InputError
from chimpbench.files import hash_json, read_json_object, write_json
from chimpbench.retrieval.embedding_store import load_embeddings
from chimpbench.study.score_files import load_array, save_array

INDEX_DIRECTORY = "index"
HEADER_FILE = "index.json"
VECTORS_FILE = "vectors.npy"
WINDOWS_FILE = "windows.npy"
# `scale` converts a row of integers to a unit vector. `recording` and `track` are indices of names.
WINDOW_COLUMNS = ("recording", "track", "start", "end", "scale")
SCALE_COLUMN = WINDOW_COLUMNS.index("scale")
BLOCK_ROWS = 4096
PRODUCT_BYTES = 2**19  # the float32 copy of so few rows stays in the processor's cache
# Of the median. A feature that is almost constant must not be amplified.
MIN_STD_FRACTION = 0.1
# With fewer windows, the mean is mostly that of the examples being searched for.
MIN_STANDARDIZED_ROWS = 20


class EmbeddingIndex:
    """The index in an `embed` output directory. Raises InputError if there is none, or it is damaged.

    Attributes:
        files: The recordings. Their rows are consecutive and in this order.
        tracks: The track ids.
        row_count: The number of windows.
        digest: Changes whenever the embeddings do.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory / INDEX_DIRECTORY
        header = read_json_object(self._directory / HEADER_FILE)
        if not header:
            raise InputError(
                f"{directory} has no complete index of embeddings. Run `chimpbench embed` to its end."
            )
        self.files: list[str] = header["files"]
        self.tracks: list[str] = header["tracks"]
        self.digest: str = header["digest"]
        self._row_offsets = np.array(header["row_offsets"])
        self.row_count = int(self._row_offsets[-1])
        self._mean, self._std = np.array([header["mean"], header["std"]], np.float32)
        self._open_arrays()

    @classmethod
    def update(cls, directory: Path, paths: Mapping[str, Path], embedding_dim: int) -> Self:
        """Return the index of the embedding files `paths`, by recording. It is rebuilt if they changed."""
        header_path = directory / INDEX_DIRECTORY / HEADER_FILE
        digest = hash_json([[file, path.name] for file, path in paths.items()])
        if read_json_object(header_path).get("digest") == digest:
            try:
                return cls(directory)
            except InputError:
                pass
        header_path.unlink(missing_ok=True)
        header = _write_arrays(header_path.parent, list(paths.values()), embedding_dim)
        write_json(header_path, header | {"files": list(paths), "digest": digest})
        return cls(directory)

    @property
    def has_tracks(self) -> bool:
        """Whether the windows are of tracks, and not of whole scenes."""
        return any(self.tracks)

    def normalize_embeddings(self, embeddings: np.ndarray) -> np.ndarray:
        """Return float32 [rows, embedding_dim] in the index's units: standardized, and of length 1."""
        return _normalize_embeddings(embeddings, self._mean, self._std)

    def get_row_range(self, recording_index: int) -> range:
        """Return the rows of `files[recording_index]`."""
        return range(*self._row_offsets[recording_index : recording_index + 2])

    def read_windows(self, rows: Sequence[int] | np.ndarray) -> pd.DataFrame:
        """Return the `file`, `track`, `start` and `end` of `rows`."""
        recordings, tracks, starts, ends, _ = self._open_arrays()[1][np.asarray(rows, int)].T
        columns = {
            "file": [self.files[index] for index in recordings.astype(int)],
            "track": [self.tracks[index] for index in tracks.astype(int)],
        }
        return pd.DataFrame(columns, dtype=object).assign(start=starts, end=ends)

    def read_vectors(self, rows: np.ndarray) -> np.ndarray:
        """Return the unit vectors of `rows`, as float32 [rows, embedding_dim]."""
        vectors, windows = self._open_arrays()
        return vectors[rows] * windows[rows, SCALE_COLUMN, None].astype(np.float32)

    def iter_similarities(self, queries: np.ndarray, thread_count: int) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each block's first row, and the products [rows, queries] of its vectors with `queries`."""
        starts = range(0, self.row_count, BLOCK_ROWS)
        compute_products = self._make_product_function(np.asarray(queries, np.float32).T)
        with ThreadPoolExecutor(thread_count) as pool:
            yield from zip(starts, pool.map(compute_products, starts), strict=True)

    def _make_product_function(self, weights: np.ndarray) -> Callable[[int], np.ndarray]:
        step = max(1, PRODUCT_BYTES // weights[:, 0].nbytes)

        def compute_products(start: int) -> np.ndarray:
            # Each block has a mapping of its own, so that the pages that were read do not stay resident.
            vectors, windows = (
                np.asarray(array[start : start + BLOCK_ROWS]) for array in self._open_arrays()
            )
            products = [
                vectors[index : index + step].astype(np.float32) @ weights
                for index in range(0, len(vectors), step)
            ]
            return np.concatenate(products) * windows[:, SCALE_COLUMN, None].astype(np.float32)

        return compute_products

    def _open_arrays(self) -> tuple[np.ndarray, np.ndarray]:
        try:
            vectors = load_array(self._directory / VECTORS_FILE, len(self._mean))
            return vectors, load_array(self._directory / WINDOWS_FILE, len(WINDOW_COLUMNS))
        except (InputError, FileNotFoundError):
            raise InputError(f"{self._directory} is damaged. Run its `embed` command again.") from None


def _write_arrays(directory: Path, paths: Sequence[Path], embedding_dim: int) -> dict[str, object]:
    """Write the vectors and the windows of `paths`. Return the entries of the header that describe them."""
    mean, std = _compute_statistics(paths, embedding_dim)
    track_indices: dict[str, int] = {}
    row_offsets = [0]
    window_blocks = []

    def iter_vectors() -> Iterator[np.ndarray]:
        for recording_index, path in enumerate(track_progress(paths, "Indexing")):
            tracks, starts, ends, embeddings = load_embeddings(path)
            row_offsets.append(row_offsets[-1] + len(tracks))
            windows = np.empty((len(tracks), len(WINDOW_COLUMNS)))
            windows[:, 0] = recording_index
            windows[:, 1] = [track_indices.setdefault(track, len(track_indices)) for track in tracks]
            windows[:, 2] = starts
            windows[:, 3] = ends
            window_blocks.append(windows)
            for start in range(0, len(tracks), BLOCK_ROWS):
                vectors = _normalize_embeddings(embeddings[start : start + BLOCK_ROWS], mean, std)
                scales = np.abs(vectors).max(axis=1).clip(min=1e-12) / np.iinfo(np.int8).max
                windows[start : start + BLOCK_ROWS, SCALE_COLUMN] = scales
                yield np.rint(vectors / scales[:, None])

    save_array(directory / VECTORS_FILE, iter_vectors(), embedding_dim, "|i1")
    save_array(directory / WINDOWS_FILE, window_blocks, len(WINDOW_COLUMNS), "<f8")
    return {
        "mean": mean.tolist(),
        "std": std.tolist(),
        "tracks": list(track_indices),
        "row_offsets": row_offsets,
    }


def _compute_statistics(paths: Sequence[Path], embedding_dim: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the standard deviation of each feature, as float32 [embedding_dim]."""
    sums, square_sums = np.zeros((2, embedding_dim))
    row_count = 0
    for path in track_progress(paths, "Standardizing"):
        embeddings = np.load(path, mmap_mode="r")
        row_count += len(embeddings)
        for start in range(0, len(embeddings), BLOCK_ROWS):
            block = embeddings[start : start + BLOCK_ROWS].astype(np.float64)
            sums += block.sum(axis=0)
            square_sums += np.square(block).sum(axis=0)
    if row_count < MIN_STANDARDIZED_ROWS:
        return np.zeros(embedding_dim, np.float32), np.ones(embedding_dim, np.float32)
    mean = sums / row_count
    std = np.sqrt((square_sums / row_count - np.square(mean)).clip(min=0))
    std = std.clip(min=MIN_STD_FRACTION * np.median(std) + 1e-6)
    return mean.astype(np.float32), std.astype(np.float32)


def _normalize_embeddings(embeddings: np.ndarray, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    return to_unit_vectors((np.asarray(embeddings, np.float32) - mean) / std)


def to_unit_vectors(vectors: np.ndarray) -> np.ndarray:
    """Return `vectors` [..., embedding_dim] scaled to length 1. A zero vector stays zero."""
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12)
