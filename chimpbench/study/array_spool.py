"""Arrays that are held in memory up to a limit, and in a temporary file beyond it."""

import tempfile
import weakref
from collections.abc import Callable
from functools import cached_property, partial
from typing import BinaryIO

import numpy as np

from chimpbench.files import DISK_FULL_ERRNOS

MAX_MEMORY_BYTES = 2**27


class ArraySpool:
    """Stores numeric arrays. The file is created on demand, and the system deletes it even after a kill.

    Args:
        max_memory_bytes: The total size of the arrays that stay in memory. None is `MAX_MEMORY_BYTES`.
    """

    def __init__(self, max_memory_bytes: float | None = None) -> None:
        self.max_memory_bytes = MAX_MEMORY_BYTES if max_memory_bytes is None else max_memory_bytes
        self._memory_bytes = 0

    def store_array(self, array: np.ndarray) -> Callable[[], np.ndarray]:
        """Store `array`, and return a function that loads it. The result must not be modified."""
        array = np.ascontiguousarray(array)
        if self._memory_bytes + array.nbytes <= self.max_memory_bytes:
            self._memory_bytes += array.nbytes
            return array.view
        offset = self._file.seek(0, 2)
        try:
            self._file.write(array.reshape(-1).view(np.uint8).data)
            self._file.flush()
        except OSError as error:
            if error.errno not in DISK_FULL_ERRNOS:
                raise
            message = f"{error.strerror}. Set TMPDIR to a directory with more space than"
            raise OSError(error.errno, message, tempfile.gettempdir()) from None
        return partial(self._read_array, offset, array.shape, array.dtype)

    @cached_property
    def _file(self) -> BinaryIO:
        file = tempfile.TemporaryFile(prefix="chimpbench-")  # noqa: SIM115 - it is closed with this object
        weakref.finalize(self, file.close)
        return file

    def _read_array(self, offset: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        self._file.seek(offset)
        return np.frombuffer(self._file.read(int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape)
