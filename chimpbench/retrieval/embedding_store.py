"""One recording's embeddings: a float16 `.npy` array, and a `.json` file with the window of each row."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from chimpbench.files import read_json, write_json
from chimpbench.study.score_files import save_array

ENCODER_FILE = "encoder.ckpt"  # beside the embeddings, so that a query is embedded in the same way
EMBEDDINGS_SUFFIX = ".npy"
WINDOWS_SUFFIX = ".json"
FLOAT16_MAX = float(np.finfo(np.float16).max)


class EmbeddedWindows(NamedTuple):
    """Windows of one recording.

    Attributes:
        tracks: Object [windows]: each one's track id, or `SCENE`.
        starts: Float64 [windows], in seconds.
        ends: The same for their ends.
        embeddings: [windows, embedding_dim].
    """

    tracks: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    embeddings: np.ndarray


def save_embeddings(path: Path, blocks: Iterable[EmbeddedWindows], embedding_dim: int) -> None:
    """Write the `blocks` of one recording, holding the embeddings of only one at a time."""
    windows: dict[str, list[object]] = {"track": [], "start": [], "end": []}

    def iter_arrays() -> Iterator[np.ndarray]:
        for block in blocks:
            for column, values in zip(windows.values(), block[:3], strict=True):
                column += values.tolist()
            yield block.embeddings.clip(-FLOAT16_MAX, FLOAT16_MAX)
        write_json(path.with_suffix(WINDOWS_SUFFIX), windows)

    save_array(path, iter_arrays(), embedding_dim, "<f2")


def load_embeddings(path: Path) -> EmbeddedWindows:
    """Return what `save_embeddings` wrote. The embeddings are memory-mapped."""
    windows = read_json(path.with_suffix(WINDOWS_SUFFIX))
    starts, ends = np.array([windows["start"], windows["end"]], float)
    return EmbeddedWindows(np.array(windows["track"], object), starts, ends, np.load(path, mmap_mode="r"))
