"""Metadata chunks of WAV files, and detection of unexpanded AudioMoth trigger recordings."""

import mmap
import re
from collections.abc import Iterator
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from chimpbench.errors import MediaError
from chimpbench.files import get_file_signature

MAX_CHUNK_COUNT = 64
MAX_METADATA_BYTES = 2**16
UNEXPANDED_ERROR = (
    "an unexpanded AudioMoth trigger recording (T.WAV) omits its quiet intervals, so its times are wrong; "
    "expand it with the AudioMoth Configuration App and use the expanded files"
)

_TAG_NAMES = {b"ICMT": "comment", b"IART": "artist", b"guan": "guano", b"wamd": "wamd"}
_TRIGGER_STEM = re.compile(r"(?:^|_)\d{6}T(?![A-Za-z0-9])")
_TRIGGER_COMMENT = re.compile(r"AudioMoth.*(?:threshold|trigger)", re.IGNORECASE | re.DOTALL)
# A quiet interval is stored as 32 int16 samples of 1 or -1 (the bits of its length, lowest first), then 224
# zeros. The 8 highest bits are never set, which gives a constant suffix to search for.
_LOW_BITS = re.compile(rb"(?:\x01\x00|\xff\xff){24}")
_LOW_BITS_BYTES = 48
_BLOCK_SUFFIX = b"\xff\xff" * 8 + b"\x00\x00" * 224


def read_wav_tags(path: Path) -> dict[str, str]:
    """Return the `comment`, `artist`, `guano` and `wamd` chunks of a WAV file as text, where present."""
    with path.open("rb") as file:
        if file.read(12)[8:] != b"WAVE":
            return {}
        chunks = dict(_read_chunks(file))
    if list_chunk := chunks.pop(b"LIST", None):
        chunks |= _read_chunks(BytesIO(list_chunk.removeprefix(b"INFO")))
    return {
        name: chunks[chunk_id].decode("latin-1").rstrip("\0")
        for chunk_id, name in _TAG_NAMES.items()
        if chunk_id in chunks
    }


def has_trigger_name(path: Path) -> bool:
    """Return whether `path` is named like `20210510_180000T.WAV`. Expansion removes the `T`."""
    return bool(_TRIGGER_STEM.search(path.stem))


def reject_unexpanded_recording(path: Path) -> None:
    """Raise `MediaError` if the existing file `path` omits its quiet intervals."""
    if path.suffix.lower() != ".wav":
        is_unexpanded = has_trigger_name(path)  # transcoding can destroy the blocks
    else:
        is_candidate = has_trigger_name(path) or _TRIGGER_COMMENT.search(
            read_wav_tags(path).get("comment", "")
        )
        is_unexpanded = (
            bool(is_candidate) and path.stat().st_size > 0 and _has_encoded_block(get_file_signature(path))
        )
    if is_unexpanded:
        raise MediaError(UNEXPANDED_ERROR)


def _read_chunks(file: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    """Yield the id and contents of each metadata chunk, seeking past the audio data."""
    for _ in range(MAX_CHUNK_COUNT):
        header = file.read(8)
        if len(header) < 8:
            return
        chunk_id = header[:4]
        size = int.from_bytes(header[4:], "little")
        end = file.tell() + size
        if chunk_id in _TAG_NAMES or chunk_id == b"LIST":
            contents = file.read(min(size, MAX_METADATA_BYTES))
            if chunk_id != b"LIST" or contents.startswith(b"INFO"):
                yield chunk_id, contents
        file.seek(end)
        # Some recorders omit the padding byte after a chunk of odd size.
        if size % 2 and file.read(1) != b"\0":
            file.seek(end)


@lru_cache(maxsize=1024)
def _has_encoded_block(signature: tuple[str, int, int]) -> bool:
    """Search the file with this `signature` at every offset, because editors change the header's size."""
    with Path(signature[0]).open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        offset = data.find(_BLOCK_SUFFIX, _LOW_BITS_BYTES)
        while offset >= 0:
            low_bits = data[offset - _LOW_BITS_BYTES : offset]
            if b"\x01" in low_bits and _LOW_BITS.fullmatch(low_bits):
                return True
            offset = data.find(_BLOCK_SUFFIX, offset + 1)
    return False
