"""What a detector's augmentation reads: a whole training image, or a window of one."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from chimpbench.data.image_store import AnnotatedImage
from chimpbench.transforms.detection import DetectionSample

# At a coarse level, a smaller box is not a target. A finer level detects it.
MIN_COARSE_SIDE = 8


@dataclass(frozen=True)
class WholeImageSource:
    """An image at the network's input size. With `has_masks`, its sample has polygons."""

    mosaic_scale: ClassVar[float] = 0.75

    image: AnnotatedImage
    has_masks: bool

    def read_sample(self, extent: np.ndarray, rng: np.random.Generator) -> DetectionSample:
        return to_sample(self.image, self.has_masks, is_masked=True)


@dataclass(frozen=True)
class CropSource:
    """A random window of one level of an image. It contains the box `box_index`, unless that is None."""

    mosaic_scale: ClassVar[float] = 1.0

    image: AnnotatedImage
    has_masks: bool
    level: int
    box_index: int | None

    def read_sample(self, extent: np.ndarray, rng: np.random.Generator) -> DetectionSample:
        store = self.image.image_store
        level_size = store.get_size(self.level)
        scale = np.tile(store.get_scale(self.level), 2)
        size = np.minimum(np.ceil(extent), level_size).astype(int)
        if self.box_index is None:
            # Windows that overhang are moved inside below, or the image's border would rarely be sampled.
            origin = rng.random(2) * level_size - size / 2
        else:
            box = self.image.boxes.xyxy[self.box_index] * scale
            origin = box[:2] - rng.random(2) * (size - (box[2:] - box[:2]))
        origin = origin.round().clip(0, level_size - size).astype(int)
        window = np.r_[origin, origin + size]
        pixels, boxes = self.image.read_masked(self.level, window)
        keep_mask = ((boxes[:, 2:] > 0) & (boxes[:, :2] < size)).all(axis=1)
        if self.level:
            keep_mask &= (boxes[:, 2:] - boxes[:, :2]).max(axis=1) >= MIN_COARSE_SIDE
        visible_boxes = self.image.boxes[keep_mask]
        polygons = visible_boxes.polygon if self.has_masks else None
        return DetectionSample(pixels, boxes[keep_mask], visible_boxes.label, polygons, window / scale)


def to_sample(image: AnnotatedImage, has_masks: bool, is_masked: bool) -> DetectionSample:
    """Read the whole `image`. With `is_masked`, its ignore regions are filled with grey."""
    pixels, boxes = image.read_masked() if is_masked else image.read()
    polygons = image.boxes.polygon if has_masks else None
    return DetectionSample(
        pixels, boxes, image.boxes.label, polygons, np.r_[0, 0, image.image_store.source_size]
    )
