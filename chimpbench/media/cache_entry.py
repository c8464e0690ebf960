"""The file format of a cache entry, whose every read is verified.

An entry holds the payload, a CRC-32 of each block of the payload, JSON metadata and a footer. Checksums are
per block so that reading a few seconds of a long recording does not cost a pass over all of it. They are
seeded with the entry's file name, so a copy of another entry fails verification.
"""

import io
import json
import math
import struct
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from chimpbench.errors import InputError

BLOCK_BYTES = 2**14
VERIFICATION_BYTES = 2**22

_CHECKSUM = struct.Struct("<I")
_FOOTER = struct.Struct("<QI")  # the payload's size, and the checksum of that size and the metadata


class CorruptEntryError(Exception):
    """A cache entry does not match its checksums."""


def append_checksums(file: BinaryIO, name: str, metadata: Any) -> None:
    """Complete the entry `name`, whose payload is the contents of `file`. `file` must be readable."""
    file.seek(0)
    blocks = iter(lambda: file.read(BLOCK_BYTES), b"")
    checksums = b"".join(_CHECKSUM.pack(_compute_checksum(name, *block)) for block in enumerate(blocks))
    payload_size = file.tell()
    encoded = json.dumps(metadata).encode()
    file.write(checksums + encoded)
    file.write(_FOOTER.pack(payload_size, _compute_checksum(name, payload_size, encoded)))


class EntryFile:
    """An open cache entry. Opening and reading raise `CorruptEntryError` if a checksum does not match.

    Attributes:
        size: The payload's length in bytes.
        metadata: The value that was passed to `append_checksums`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.open("rb")
        try:
            self.size, self.metadata = self._read_trailer()
        except BaseException:
            self.close()
            raise

    def read(self, start: int, stop: int) -> bytes:
        """Return the payload's bytes from offset `start` to `stop`, or to its end."""
        stop = min(stop, self.size)
        if stop <= start:
            return b""
        first_block = start // BLOCK_BYTES
        block_count = math.ceil(stop / BLOCK_BYTES) - first_block
        offset = first_block * BLOCK_BYTES
        data = memoryview(self._read_exactly(offset, min(block_count * BLOCK_BYTES, self.size - offset)))
        checksums = self._read_exactly(self.size + first_block * _CHECKSUM.size, block_count * _CHECKSUM.size)
        name = self.path.name
        for index, (expected,) in enumerate(_CHECKSUM.iter_unpack(checksums)):
            block = data[index * BLOCK_BYTES : (index + 1) * BLOCK_BYTES]
            if _compute_checksum(name, first_block + index, block) != expected:
                raise CorruptEntryError(self.path)
        return bytes(data[start - offset : stop - offset])

    def verify_payload(self) -> None:
        """Verify every block."""
        for start in range(0, self.size, VERIFICATION_BYTES):
            self.read(start, start + VERIFICATION_BYTES)

    def close(self) -> None:
        self._file.close()

    def _read_trailer(self) -> tuple[int, Any]:
        footer_offset = self._file.seek(0, io.SEEK_END) - _FOOTER.size
        payload_size, expected = _FOOTER.unpack(self._read_exactly(footer_offset, _FOOTER.size))
        metadata_offset = payload_size + math.ceil(payload_size / BLOCK_BYTES) * _CHECKSUM.size
        encoded = self._read_exactly(metadata_offset, footer_offset - metadata_offset)
        if _compute_checksum(self.path.name, payload_size, encoded) != expected:
            raise CorruptEntryError(self.path)
        return payload_size, json.loads(encoded)

    def _read_exactly(self, offset: int, byte_count: int) -> bytes:
        if offset < 0 or byte_count < 0:
            raise CorruptEntryError(self.path)
        self._file.seek(offset)
        data = self._file.read(byte_count)
        if len(data) != byte_count:
            raise CorruptEntryError(self.path)
        return data


class EntryReader(io.BufferedIOBase):
    """A read-only file over an entry's payload, which calls `recompute` if it reads a corrupt block."""

    def __init__(self, entry: EntryFile, recompute: Callable[[], EntryFile]) -> None:
        self._entry = entry
        self._recompute = recompute
        self._position = 0

    def read(self, size: int | None = -1) -> bytes:
        stop = self._entry.size if size is None or size < 0 else self._position + int(size)
        try:
            data = self._entry.read(self._position, stop)
        except CorruptEntryError:
            self._replace_entry()
            data = self._entry.read(self._position, stop)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._entry.size}[whence]
        self._position = origin + int(offset)
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._entry.close()
        super().close()

    def _replace_entry(self) -> None:
        previous_size = self._entry.size
        self._entry.close()
        self._entry = self._recompute()
        # The caller may hold offsets that it read from the previous payload.
        if self._entry.size != previous_size:
            raise InputError(f"The cache entry {self._entry.path} was corrupt. Run the command again.")


def _compute_checksum(name: str, position: int, data: bytes | memoryview) -> int:
    return zlib.crc32(data, zlib.crc32(f"{name}:{position}".encode()))
