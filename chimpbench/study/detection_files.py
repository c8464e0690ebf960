"""The file in which a prediction stores one recording's unthresholded detections.

An image's few rows are a NumPy file. A video's are a Parquet file of about a tenth of that size. It keeps
the precision that a detector's output is rounded to: 0.1 pixel, six decimals of the score, and a microsecond.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from chimpbench.errors import InputError
from chimpbench.files import write_atomically
from chimpbench.study.score_files import PARQUET_SUFFIX, load_array, save_array

DETECTION_COLUMNS = ("x1", "y1", "x2", "y2", "score", "label", "time", "frame")
SCORE, LABEL, TIME, FRAME = range(4, 8)
UNITS_PER_VALUE = np.array([10, 10, 10, 10, 1e6, 1, 1e6, 1])
MIN_GROUP_ROWS = 2**16
CELL_SIZE = 64  # in the stored tenths of a pixel
ZSTD_LEVEL = 9
# The names show that the values are encoded, in the way that `_encode_rows` describes.
SCHEMA = pa.schema([pa.field(f"{name}_delta", pa.int64(), nullable=False) for name in DETECTION_COLUMNS])


def save_detections(path: Path, blocks: Iterable[np.ndarray]) -> None:
    """Write `blocks`, which are [rows, `DETECTION_COLUMNS`] of consecutive whole frames, one at a time."""
    if path.suffix != PARQUET_SUFFIX:
        save_array(path, blocks, len(DETECTION_COLUMNS), "<f8")
        return
    with (
        write_atomically(path) as partial_path,
        partial_path.open("wb") as file,
        pq.ParquetWriter(
            file,
            SCHEMA,
            use_dictionary=False,
            column_encoding="BYTE_STREAM_SPLIT",
            compression="zstd",
            compression_level=ZSTD_LEVEL,
            write_statistics=False,
            store_schema=False,
            write_page_checksum=True,
        ) as writer,
    ):
        for rows in _merge_blocks(blocks):
            writer.write_table(pa.table(list(_encode_rows(rows).T), schema=SCHEMA), row_group_size=len(rows))


def read_detections(path: Path, min_score: float = 0.0) -> np.ndarray:
    """Return float64 [rows, `DETECTION_COLUMNS`] that reach `min_score`, by frame, then by descending score.

    Raises InputError if the file is corrupt.
    """
    if path.suffix != PARQUET_SUFFIX:
        rows = load_array(path, len(DETECTION_COLUMNS))
        return rows[rows[:, SCORE] >= min_score]
    groups = [np.empty((0, len(DETECTION_COLUMNS)))]
    with path.open("rb") as file:
        try:
            reader = pq.ParquetFile(file, page_checksum_verification=True)
            for index in range(reader.num_row_groups):
                table = reader.read_row_group(index, use_threads=False)
                rows = _decode_rows(np.column_stack([table[name].to_numpy() for name in SCHEMA.names]))
                rows = rows[rows[:, SCORE] >= min_score]
                groups.append(rows[np.lexsort((-rows[:, SCORE], rows[:, FRAME]))])
        except (pa.ArrowException, OSError, KeyError):
            raise InputError(f"{path} is damaged. Delete it, and run predict again.") from None
    return np.concatenate(groups)


def _merge_blocks(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    pending_blocks = []
    row_count = 0
    for block in filter(len, blocks):
        pending_blocks.append(block)
        row_count += len(block)
        if row_count >= MIN_GROUP_ROWS:
            yield np.concatenate(pending_blocks)
            pending_blocks = []
            row_count = 0
    if pending_blocks:
        yield np.concatenate(pending_blocks)


def _encode_rows(rows: np.ndarray) -> np.ndarray:
    """Return int64 [rows, columns]: the zigzag-coded difference of each integer from the one above it.

    A detector finds nearly the same boxes in many frames, so rows are sorted by class, size and position,
    which makes the differences small. The `time` column holds that of each distinct frame once, in order.
    """
    values = np.rint(rows * UNITS_PER_VALUE).astype(np.int64)
    first_rows = np.unique(values[:, FRAME], return_index=True)[1]
    frame_times = values[first_rows, TIME]
    cells = (values[:, :2] + values[:, 2:4]) // (2 * CELL_SIZE)
    size_classes = np.log2((values[:, 2:4] - values[:, :2]).prod(axis=1).clip(min=1)).astype(int)
    values = values[np.lexsort((values[:, FRAME], _to_morton_code(cells), size_classes, values[:, LABEL]))]
    values[:, TIME] = np.pad(frame_times, (0, len(values) - len(frame_times)), mode="edge")
    differences = np.diff(values, axis=0, prepend=0)
    return (differences << 1) ^ (differences >> 63)


def _decode_rows(codes: np.ndarray) -> np.ndarray:
    values = ((codes >> 1) ^ -(codes & 1)).cumsum(axis=0)
    values[:, TIME] = values[np.unique(values[:, FRAME], return_inverse=True)[1], TIME]
    return values / UNITS_PER_VALUE


def _to_morton_code(cells: np.ndarray) -> np.ndarray:
    """Interleave the bits of int [n, 2] `cells`, so that neighbours have close codes."""
    bits = np.arange(16)
    shifts = 2 * bits + np.arange(2)[:, None]
    return (((cells[:, :, None] >> bits) & 1) << shifts).sum(axis=(1, 2))
