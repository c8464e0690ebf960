"""Image regions with no animal."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from chimpbench.data.image_store import AnnotatedImage

MIN_REGION_PIXELS = 48
BOX_MARGIN_PIXELS = 4  # boxes are often drawn a little tight
MAX_UPSCALE = 2.0


@dataclass(frozen=True)
class BackgroundRegion:
    """The `window` (x1, y1, x2, y2) of an `image`, whose recording has the digest `source_digest`."""

    image: AnnotatedImage
    window: np.ndarray
    source_digest: str

    def sample_crop(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Return a random crop, uint8 [size, size, 3]. A region that is too small is padded by reflection."""
        window_size = self.window[2:] - self.window[:2]
        scale = min(MAX_UPSCALE, size / window_size.min()) * rng.uniform(1, 1.3)
        target_size = (window_size * scale).round().astype(int)
        image = self.image.read()[0].resize(tuple(target_size), Image.Resampling.BILINEAR, tuple(self.window))
        right_padding, bottom_padding = np.maximum(0, size - target_size)
        pixels = np.pad(np.asarray(image), ((0, bottom_padding), (0, right_padding), (0, 0)), "symmetric")
        top, left = rng.integers(np.subtract(pixels.shape[:2], size) + 1)
        return pixels[top : top + size, left : left + size].copy()


def find_background_region(image: AnnotatedImage, source_digest: str) -> BackgroundRegion | None:
    """Return the whole image, or its largest strip beside the boxes and ignore regions, if wide enough."""
    width, height = image.image_store.source_size
    boxes_xyxy = np.vstack([image.boxes.xyxy, image.ignore_regions.corners])
    strips = np.array([[0, 0, width, height]] * 4, float)  # left of, above, right of and below the boxes
    if len(boxes_xyxy):
        strips[[0, 1], [2, 3]] = boxes_xyxy[:, :2].min(axis=0) - BOX_MARGIN_PIXELS
        strips[[2, 3], [0, 1]] = boxes_xyxy[:, 2:].max(axis=0) + BOX_MARGIN_PIXELS
    strips = strips.clip(0, [width, height, width, height])
    sizes = strips[:, 2:] - strips[:, :2]
    areas = np.where(sizes.min(axis=1) >= MIN_REGION_PIXELS, sizes.prod(axis=1), 0)
    return BackgroundRegion(image, strips[areas.argmax()], source_digest) if areas.any() else None
