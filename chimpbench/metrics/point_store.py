"""The scored points of a test set, stored so that one class can be read at a time, in batches."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from chimpbench.study.array_spool import ArraySpool

BATCH_POINT_COUNT = 2**19
ARRAY_OVERHEAD_BYTES = 200


class _Block(NamedTuple):
    """Consecutive subjects. By field, `loaders` has one loader for each class, or one for all."""

    subject_indices: np.ndarray
    point_counts: np.ndarray
    loaders: dict[str, list[Callable[[], np.ndarray]]]


class PointStore:
    """Named fields of each subject's points, whose memory is bounded by that of `spool`.

    Args:
        spool: Holds the arrays. None is a new one.
        store_count: The number of stores that share `spool`, and so share the buffer for new subjects.
    """

    def __init__(self, spool: ArraySpool | None = None, store_count: int = 1) -> None:
        self._spool = spool or ArraySpool()
        self._max_pending_bytes = self._spool.max_memory_bytes / 4 / store_count
        self._blocks: list[_Block] = []
        self._pending: dict[int, dict[str, np.ndarray]] = {}
        self._pending_bytes = 0

    def add_subject(self, subject_index: int, **fields: np.ndarray) -> None:
        """Add a new subject. Each of `fields` is [points, classes], or [points] if all classes share it."""
        self._pending[subject_index] = fields
        self._pending_bytes += sum(array.nbytes + ARRAY_OVERHEAD_BYTES for array in fields.values())
        if self._pending_bytes > self._max_pending_bytes:
            self._flush_pending()

    def iter_batches(self, *names: str, class_index: int = 0) -> Iterator[list[np.ndarray]]:
        """Yield the subject indices and then the fields `names`, each [points], of whole subjects."""
        self._flush_pending()
        blocks = []
        point_count = 0
        for index, block in enumerate(self._blocks, start=1):
            blocks.append(block)
            point_count += block.point_counts.sum()
            if point_count >= BATCH_POINT_COUNT or index == len(self._blocks):
                arrays = [_load_block(block, names, class_index) for block in blocks]
                yield list(map(np.concatenate, zip(*arrays, strict=True)))
                blocks = []
                point_count = 0

    def _flush_pending(self) -> None:
        if not self._pending:
            return
        subjects = list(self._pending.values())
        loaders = {}
        for name in subjects[0]:
            columns = np.atleast_2d(np.concatenate([fields[name] for fields in subjects]).T)
            loaders[name] = [self._spool.store_array(column.copy()) for column in columns]
        point_counts = np.array([len(next(iter(fields.values()))) for fields in subjects])
        self._blocks.append(_Block(np.array(list(self._pending)), point_counts, loaders))
        self._pending = {}
        self._pending_bytes = 0


def _load_block(block: _Block, names: tuple[str, ...], class_index: int) -> list[np.ndarray]:
    arrays = [np.repeat(block.subject_indices, block.point_counts)]
    for name in names:
        loaders = block.loaders[name]
        arrays.append(loaders[class_index if len(loaders) > 1 else 0]())
    return arrays
