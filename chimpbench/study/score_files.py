"""Score files that are too large for CSV. NumPy ones are written in blocks, and memory-mapped."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from chimpbench.errors import InputError
from chimpbench.files import read_json_object, write_atomically

PARQUET_SUFFIX = ".parquet"


def save_array(path: Path, blocks: Iterable[np.ndarray], column_count: int, dtype: str = "<f4") -> None:
    """Write consecutive [rows, column_count] `blocks` as one `.npy` file, holding one block at a time."""
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:

        def write_header(row_count: int) -> None:
            header = {"descr": dtype, "fortran_order": False, "shape": (row_count, column_count)}
            np.lib.format.write_array_header_1_0(file, header)

        # NumPy pads the header to a fixed length, so it can be overwritten once the row count is known.
        write_header(0)
        byte_count = sum(file.write(block.astype(dtype).tobytes()) for block in blocks)
        file.seek(0)
        write_header(byte_count // (np.dtype(dtype).itemsize * column_count))


def load_array(path: Path, column_count: int) -> np.ndarray:
    """Return a memory-mapped [rows, column_count] array. Raise `InputError` if the file is corrupt."""
    try:
        scores = np.load(path, mmap_mode="r")
        if scores.shape[1:] == (column_count,):
            return scores
    except (ValueError, EOFError):
        pass
    raise InputError(f"{path} is damaged. Delete it, and run predict again.")


def is_complete_score_file(path: Path) -> bool:
    """Return whether a score file that has no recorded hash is well formed."""
    if path.suffix == ".json":
        return bool(read_json_object(path))
    if path.suffix == ".csv":
        contents = path.read_bytes()
        has_header = contents.startswith((b"time,", b"track,time,"))
        return has_header and contents.endswith(b"\n") and b"\0" not in contents
    try:
        if path.suffix == PARQUET_SUFFIX:
            with path.open("rb") as file:
                pq.read_metadata(file)
        else:
            np.load(path, mmap_mode="r")
    except (ValueError, EOFError, pa.ArrowException):
        return False
    return True
