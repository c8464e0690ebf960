"""A key that identifies a file by its contents, without reading all of a large one."""

import hashlib
import os
from typing import BinaryIO

MAX_FULLY_HASHED_BYTES = 2**22
SEGMENT_COUNT = 32
SAMPLE_BYTES = 2**13
PATTERN_BYTES = 64
READ_BYTES = 2**20


def compute_content_key(path: str | os.PathLike[str]) -> str:
    """Return `size-hash`, which is independent of the file's path and modification time.

    A file of up to 4 MB is hashed whole. A larger one is divided into equal segments, and the hash covers the
    first 8 kB of each and the last 8 kB of the file. Noise makes any such sample unique to its recording.
    Digital silence does not, so a segment whose sample is repetitive is hashed whole.

    An edit that preserves the size and lies entirely between two samples leaves the key unchanged.
    """
    hasher = hashlib.sha256()
    with open(path, "rb") as file:  # noqa: PTH123 - `path` may be a string
        size = file.seek(0, os.SEEK_END)
        if size <= MAX_FULLY_HASHED_BYTES:
            hasher.update(_read_range(file, 0, size))
        else:
            for index in range(SEGMENT_COUNT):
                start = index * size // SEGMENT_COUNT
                stop = (index + 1) * size // SEGMENT_COUNT
                sample = _read_range(file, start, start + SAMPLE_BYTES)
                hasher.update(sample)
                if _is_repetitive(sample):
                    for offset in range(start + SAMPLE_BYTES, stop, READ_BYTES):
                        hasher.update(_read_range(file, offset, min(offset + READ_BYTES, stop)))
            hasher.update(_read_range(file, size - SAMPLE_BYTES, size))
    return f"{size}-{hasher.hexdigest()[:24]}"


def _read_range(file: BinaryIO, start: int, stop: int) -> bytes:
    file.seek(start)
    return file.read(stop - start)


def _is_repetitive(sample: bytes) -> bool:
    """Return whether the last bytes of `sample` also occur earlier, as in silence or a test tone."""
    return sample[-PATTERN_BYTES:] in sample[:-1]
