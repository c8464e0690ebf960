"""A temporary store of the encoded images of boxes."""

import os
import struct
from typing import BinaryIO

from chimpbench.media.crops import BoxEncoder
from chimpbench.media.track_interpolation import Box, clip_to_image
from chimpbench.media.video import Frame

# A frame's index and a box. Pillow also takes boxes as float32.
_KEY = struct.Struct("<q4f")
_LENGTH = struct.Struct("<i")


class BoxSpool:
    """Remembers the results of `encode` in `file`, so that they can be read without the frame's pixels.

    Attributes:
        missed_times: The time, in seconds, of each frame in which `probe_box` did not find a box.
    """

    def __init__(self, encode: BoxEncoder, file: BinaryIO) -> None:
        self.missed_times: list[float] = []
        self._encode = encode
        self._file = file
        self._offsets: dict[bytes, int] = {}

    def store_box(self, frame: Frame, box: Box) -> bytes | None:
        """Encode the box, and return its JPEG."""
        jpeg = self._encode(frame, box)
        self._offsets[_KEY.pack(frame.index, *box)] = self._file.seek(0, os.SEEK_END)
        self._file.writelines([_LENGTH.pack(len(jpeg or b"")), jpeg or b""])
        return jpeg

    def probe_box(self, frame: Frame, box: Box) -> bytes | None:
        """Stand in for `read_box`, to fill `missed_times`. Its JPEGs are empty."""
        if clip_to_image(box, *frame.size) is None:
            return None
        if _KEY.pack(frame.index, *box) not in self._offsets:
            self.missed_times.append(frame.time)
        return b""

    def read_box(self, frame: Frame, box: Box) -> bytes | None:
        """Return the stored JPEG or, if there is none, encode it."""
        offset = self._offsets.get(_KEY.pack(frame.index, *box))
        if offset is None:
            return self._encode(frame, box)
        self._file.seek(offset)
        (length,) = _LENGTH.unpack(self._file.read(_LENGTH.size))
        return self._file.read(length) or None
