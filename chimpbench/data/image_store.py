"""The images and video frames that a detector is trained on, scaled down and cached."""

import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from chimpbench.box_ops import compute_ioa
from chimpbench.media.cache import Cache
from chimpbench.media.track_interpolation import read_frames_at
from chimpbench.media.video import compute_scaled_size
from chimpbench.postprocessing.tiling import LEVEL_FACTOR, PADDING_VALUE, SIZE_MULTIPLE
from chimpbench.study.detection_annotations import Boxes, DetectionAnnotations
from chimpbench.study.ignore_regions import NO_REGIONS, OTHER_CLASS, IgnoreRegions

PADDING_COLOR = (PADDING_VALUE,) * 3
BLOCK_SIZE = 320  # pixels; a multiple of JPEG's 8, so that the blocks leave no seams
# The fraction of a target that an ignore region of another label may hide.
MAX_MASKED_FRACTION = 0.25
OFFSET_DTYPE = np.dtype("<i8")


class CachedImageStore:
    """The frames of one recording in one cache entry, as JPEG blocks, so that a window decodes quickly.

    The entry starts with the recording's width and height, and the byte offset of each block and of the end.
    The blocks are ordered by frame, level, row and column.

    Args:
        path: The recording.
        times: The frames' times, in seconds.
        size: The length of each image's longer edge, in pixels. None keeps the recording's size.
        cache: Stores the entry.
        level_count: The levels of each image's pyramid. Level 0 has `size`.
    """

    def __init__(
        self, path: Path, times: Sequence[float], size: int | None, cache: Cache, level_count: int = 1
    ) -> None:
        self.path = path
        self.times = list(times)
        self.size = size
        self.cache = cache
        self.level_count = level_count
        with self._open_entry() as file:
            self.source_size = _read_integers(file, 2)
            self._offsets = _read_integers(file, self._count_offsets())

    def get_size(self, level: int = 0) -> np.ndarray:
        """Return the width and height of the images of `level`, in pixels."""
        width, height = self.source_size.tolist()
        size = compute_scaled_size((width, height), self.size or max(width, height))
        return np.ceil(np.divide(size, LEVEL_FACTOR**level)).astype(int)

    def get_scale(self, level: int = 0) -> np.ndarray:
        """Return the (x, y) factors from the pixels of the recording to those of `level`."""
        return self.get_size() / self.source_size / LEVEL_FACTOR**level

    def read(self, index: int, level: int = 0, window: np.ndarray | None = None) -> Image.Image:
        """Return the RGB image at `times[index]`, or its int `window` (x1, y1, x2, y2) within `level`."""
        x1, y1, x2, y2 = [0, 0, *self.get_size(level).tolist()] if window is None else window.tolist()
        first_block = index * self._count_blocks(self.level_count) + self._count_blocks(level)
        column_count = math.ceil(self.get_size(level)[0] / BLOCK_SIZE)
        rows = range(y1 // BLOCK_SIZE, math.ceil(y2 / BLOCK_SIZE))
        columns = range(x1 // BLOCK_SIZE, math.ceil(x2 / BLOCK_SIZE))
        image = Image.new("RGB", (x2 - x1, y2 - y1))
        with self._open_entry() as file:
            for row, column in product(rows, columns):
                block_index = first_block + row * column_count + column
                start, stop = self._offsets[block_index : block_index + 2]
                file.seek(start)
                block = Image.open(io.BytesIO(file.read(stop - start)))
                image.paste(block, (column * BLOCK_SIZE - x1, row * BLOCK_SIZE - y1))
        return image

    def _count_blocks(self, level_count: int) -> int:
        """Return the number of blocks in the first `level_count` levels of one frame."""
        return sum(int(np.ceil(self.get_size(level) / BLOCK_SIZE).prod()) for level in range(level_count))

    def _count_offsets(self) -> int:
        return len(self.times) * self._count_blocks(self.level_count) + 1

    def _open_entry(self) -> BinaryIO:
        cache_key = {"kind": "blocks", "times": self.times, "size": self.size, "levels": self.level_count}
        return self.cache.open_entry(self.path, cache_key, self._write_entry)

    def _write_entry(self, file: BinaryIO) -> None:
        offsets: list[int] = []
        for frame in read_frames_at(self.path, self.times):
            if not offsets:
                self.source_size = np.array(frame.size)
                offsets.append(file.seek((2 + self._count_offsets()) * OFFSET_DTYPE.itemsize))
            image = frame.resize_image(self.size or max(frame.size)).convert("RGB")
            for level in range(self.level_count):
                if level:
                    image = image.reduce(LEVEL_FACTOR)
                for block in _encode_blocks(image):
                    offsets.append(offsets[-1] + file.write(block))
        file.seek(0)
        file.write(np.array([*self.source_size, *offsets], OFFSET_DTYPE).tobytes())


def _read_integers(file: BinaryIO, count: int) -> np.ndarray:
    return np.frombuffer(file.read(count * OFFSET_DTYPE.itemsize), OFFSET_DTYPE)


def _encode_blocks(image: Image.Image) -> Iterator[bytes]:
    for y, x in product(range(0, image.height, BLOCK_SIZE), range(0, image.width, BLOCK_SIZE)):
        block = image.crop((x, y, min(x + BLOCK_SIZE, image.width), min(y + BLOCK_SIZE, image.height)))
        buffer = io.BytesIO()
        block.save(buffer, "JPEG", quality=95, subsampling=0)
        yield buffer.getvalue()


@dataclass(frozen=True)
class AnnotatedImage:
    """An image of a store, with its annotated boxes and ignore regions in the pixels of the recording."""

    file: str
    image_store: CachedImageStore
    index: int
    boxes: Boxes
    ignore_regions: IgnoreRegions = NO_REGIONS

    def read(self, level: int = 0, window: np.ndarray | None = None) -> tuple[Image.Image, np.ndarray]:
        """Return the image or its `window`, and all boxes [boxes, 4] as x1, y1, x2, y2 in its pixels."""
        image = self.image_store.read(self.index, level, window)
        return image, self._to_window_pixels(self.boxes.xyxy, level, window)

    def read_masked(self, level: int = 0, window: np.ndarray | None = None) -> tuple[Image.Image, np.ndarray]:
        """Like `read`, with the ignore regions filled with grey, so that no loss takes them as background.

        A target keeps its pixels, unless the region is a small part of it that has another label.
        """
        image, boxes_xyxy = self.read(level, window)
        regions = self.ignore_regions
        if not len(regions):
            return image, boxes_xyxy
        regions_xyxy = self._to_window_pixels(regions.corners, level, window)
        is_protected = self.boxes.label[:, None] == regions.label
        is_protected |= compute_ioa(boxes_xyxy, regions_xyxy) > MAX_MASKED_FRACTION
        pixels = np.array(image)
        for region, protected_rows in zip(regions_xyxy, is_protected.T, strict=True):
            mask = np.zeros(pixels.shape[:2], bool)
            mask[_to_slices(region)] = True
            for box in boxes_xyxy[protected_rows]:
                mask[_to_slices(box)] = False
            pixels[mask] = PADDING_COLOR
        return Image.fromarray(pixels), boxes_xyxy

    def _to_window_pixels(self, boxes_xyxy: np.ndarray, level: int, window: np.ndarray | None) -> np.ndarray:
        scaled = boxes_xyxy * np.tile(self.image_store.get_scale(level), 2)
        return scaled if window is None else scaled - np.tile(window[:2], 2)


def _to_slices(boxes_xyxy: np.ndarray) -> tuple[slice, slice]:
    """Return the rows and columns of the pixels that a box touches."""
    x1, y1, x2, y2 = boxes_xyxy.clip(min=0)
    return slice(math.floor(y1), math.ceil(y2)), slice(math.floor(x1), math.ceil(x2))


def load_reviewed_images(
    annotations: DetectionAnnotations,
    file: str,
    duration_seconds: float,
    min_interval_seconds: float,
    size: int | None,
    cache: Cache,
    level_count: int = 1,
) -> list[AnnotatedImage]:
    """Return the frames of `file` that `annotations.select_training_frames` selects, caching them."""
    boxes_by_time = annotations.select_training_frames(file, duration_seconds, min_interval_seconds)
    if not boxes_by_time:
        return []
    image_store = CachedImageStore(
        annotations.study.path(file), list(boxes_by_time), size, cache, level_count
    )
    regions_by_time = {
        time: regions[regions.label != OTHER_CLASS] for time, regions in annotations.get_regions(file).items()
    }
    return [
        AnnotatedImage(file, image_store, index, boxes, regions_by_time.get(time, NO_REGIONS))
        for index, (time, boxes) in enumerate(boxes_by_time.items())
    ]


def letterbox_image(image: Image.Image) -> np.ndarray:
    """Return uint8 [height, width, 3], padded with grey at the bottom and right to multiples of 32."""
    width, height = image.size
    canvas = np.full(
        (height + -height % SIZE_MULTIPLE, width + -width % SIZE_MULTIPLE, 3), PADDING_VALUE, np.uint8
    )
    canvas[:height, :width] = np.frombuffer(image.tobytes("raw", "RGB"), np.uint8).reshape(height, width, 3)
    return canvas
