"""Conversion of decoded frames and image files to upright RGB."""

from collections import defaultdict
from pathlib import Path
from threading import get_ident
from typing import Any

import av
import numpy as np
from av.filter import Graph
from av.video.reformatter import VideoReformatter
from PIL import Image, ImageOps

from chimpbench.errors import MediaError
from chimpbench.media.container import open_image

# Keyed by the signs of a display matrix's (a, b, c, d), which maps the stored (x, y) to (ax + cy, bx + dy).
_TRANSPOSITIONS: dict[tuple[int, ...], Image.Transpose] = {
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}
_AXIS_SWAPPING_TRANSPOSITIONS = [transposition for (a, *_), transposition in _TRANSPOSITIONS.items() if not a]


class FrameConverter:
    """Converts one video's frames to upright images with the size and orientation of its first frame."""

    def __init__(self, first_frame: av.VideoFrame) -> None:
        self._transposition = _get_transposition(first_frame)
        self._swaps_axes = self._transposition in _AXIS_SWAPPING_TRANSPOSITIONS
        stored_size = (first_frame.width, first_frame.height)
        self.size = stored_size[::-1] if self._swaps_axes else stored_size
        self._reformatters: defaultdict[int, VideoReformatter] = defaultdict(VideoReformatter)  # by thread

    def __call__(self, frame: av.VideoFrame | av.Packet, size: tuple[int, int]) -> Image.Image:
        """Return `frame` at the upright `size` (width, height), in mode RGBX, which needs no copy."""
        stored_size = size[::-1] if self._swaps_axes else size
        plane = self._reformat_frame(
            frame, stored_size, "rgb0", "BILINEAR" if size == self.size else "AREA"
        ).planes[0]
        image = Image.frombuffer("RGBX", stored_size, np.asarray(plane), "raw", "RGBX", plane.line_size, 1)
        return image if self._transposition is None else image.transpose(self._transposition)

    def to_encoder_frame(self, frame: av.VideoFrame | av.Packet, size: tuple[int, int]) -> av.VideoFrame:
        """Return `frame` at the upright `size` for an encoder. It becomes RGB only if it is rotated."""
        if self._transposition is None:
            return self._reformat_frame(frame, size, "yuv420p", "FAST_BILINEAR", dst_color_range="MPEG")
        return av.VideoFrame.from_image(self(frame, size).convert("RGB"))

    def _reformat_frame(
        self,
        frame: av.VideoFrame | av.Packet,
        size: tuple[int, int],
        pixel_format: str,
        interpolation: str,
        **options: Any,
    ) -> av.VideoFrame:
        if isinstance(frame, av.Packet):
            raise MediaError("its timestamps are too irregular to locate a frame")
        try:
            if frame.interlaced_frame:
                frame = _extract_top_field(frame)
            return self._reformatters[get_ident()].reformat(
                frame,
                *size,
                format=pixel_format,
                interpolation=interpolation,
                src_color_range=frame.color_range,
                threads=1,
                **options,
            )
        except av.FFmpegError as error:
            raise MediaError(f"a frame cannot be converted to RGB ({error.strerror})") from None


def read_image(path: Path) -> Image.Image:
    """Return an image file in mode RGB, with its EXIF orientation applied."""
    with open_image(path) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I;16"):  # Pillow would clip these to white instead of scaling them
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return image.convert("RGB")


def _get_transposition(frame: av.VideoFrame) -> Image.Transpose | None:
    """Return the transposition nearest to the display matrix. `frame.rotation` would omit mirroring."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return None
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    nearest = (a, 0, 0, d) if abs(a) >= abs(b) else (0, b, c, 0)
    return _TRANSPOSITIONS.get(tuple(np.sign(nearest).tolist()))


def _extract_top_field(frame: av.VideoFrame) -> av.VideoFrame:
    """Return the top field. The bottom field has another capture time, which causes combing artefacts."""
    graph = Graph()
    graph.threads = 1
    source = graph.add_buffer(
        width=frame.width, height=frame.height, format=frame.format, time_base=frame.time_base
    )
    graph.link_nodes(source, graph.add("field", "top"), graph.add("buffersink")).configure()
    graph.vpush(frame)
    return graph.vpull()
