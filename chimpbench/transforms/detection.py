"""Random augmentation of images with boxes, in the data loader."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, ClassVar, Protocol

import numpy as np
from PIL import Image, ImageEnhance
from pydantic import Field

from chimpbench.box_ops import compute_areas
from chimpbench.config.constraints import Probability, validate_arguments
from chimpbench.study.polygons import rasterise_polygon
from chimpbench.transforms.occlusion import occlude_targets

MIN_VISIBLE_FRACTION = 0.2
MASK_SIZE = (56, 56)
MOSAIC_TILE_COUNT = 4


@dataclass(frozen=True)
class DetectionSample:
    """An image with its targets.

    Attributes:
        image: RGB.
        boxes: Float [boxes, 4]: x1, y1, x2, y2 in the pixels of `image`.
        labels: Int [boxes].
        polygons: Str [boxes], in the pixels of the recording. None if the network predicts no masks.
        source_window: Float [4]: the region that `image` shows, in the pixels of the recording.
    """

    image: Image.Image
    boxes: np.ndarray
    labels: np.ndarray
    polygons: np.ndarray | None
    source_window: np.ndarray

    def make_targets(
        self, keep_mask: np.ndarray, boxes: np.ndarray, windows: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return the `boxes`, `labels` and, with polygons, `masks` [boxes, 56, 56] of the kept rows.

        Args:
            keep_mask: Bool [boxes].
            boxes: Float [boxes, 4], in the pixels of the network's input.
            windows: Float [boxes, 4]: the region that each mask covers, as fractions of the image's size.
        """
        targets = {
            "boxes": boxes[keep_mask].astype(np.float32),
            "labels": self.labels[keep_mask].astype(np.int64),
        }
        if self.polygons is not None:
            origin, end = np.split(self.source_window, 2)
            source_windows = np.tile(origin, 2) + windows[keep_mask] * np.tile(end - origin, 2)
            masks = [
                rasterise_polygon(polygon, window, MASK_SIZE)
                for polygon, window in zip(self.polygons[keep_mask], source_windows, strict=True)
            ]
            targets["masks"] = np.array(masks, bool).reshape(-1, *MASK_SIZE)
        return targets


class SampleSource(Protocol):
    """A training image that is read once the augmentation knows how much of it is needed.

    Attributes:
        mosaic_scale: The factor by which it is scaled in a mosaic.
    """

    mosaic_scale: ClassVar[float]

    def read_sample(self, extent: np.ndarray, rng: np.random.Generator) -> DetectionSample:
        """Return the whole image, or a window whose width and height in pixels are at most `extent`."""


# Returns that many random training images.
ImageSampler = Callable[[int, np.random.Generator], list[SampleSource]]


class DetectionAugmentation:
    """Mosaic, zoom, horizontal flip, colour jitter, grayscale, occlusion and rotation.

    Args:
        mosaic_probability: The probability that an image is tiled with three others.
        max_zoom: The largest factor by which an image is scaled down. 1 disables scaling.
        flip_probability: The probability of mirroring left and right.
        color_jitter: Saturation, contrast and brightness are scaled by factors within this of 1.
        grayscale_probability: The probability of removing the colour.
        occlusion_probability: The probability that shapes are drawn over an animal. None is 0.
        rotation_probability: The probability of a rotation by 90, 180 or 270 degrees. None is 0.
    """

    @validate_arguments
    def __init__(
        self,
        mosaic_probability: Probability = 0.3,
        max_zoom: Annotated[float, Field(ge=1, le=4)] = 1.5,
        flip_probability: Probability = 0.5,
        color_jitter: Probability = 0.3,
        grayscale_probability: Probability = 0.1,
        occlusion_probability: Probability | None = None,
        rotation_probability: Probability | None = None,
    ) -> None:
        self.mosaic_probability = mosaic_probability
        self.max_zoom = max_zoom
        self.flip_probability = flip_probability
        self.color_jitter = color_jitter
        self.grayscale_probability = grayscale_probability
        self.occlusion_probability = occlusion_probability
        self.rotation_probability = rotation_probability

    def __call__(
        self,
        canvas: Image.Image,
        source: SampleSource,
        sample_images: ImageSampler,
        rng: np.random.Generator,
    ) -> dict[str, np.ndarray]:
        """Draw `source` on the blank square `canvas`, and return the visible targets; see `make_targets`."""
        if rng.random() < self.mosaic_probability:
            targets = self._paste_mosaic(canvas, source, sample_images, rng)
        else:
            targets = self._paste_sample(canvas, source, np.array([0, 0, *canvas.size]), 1.0, rng)
        if self.occlusion_probability:
            targets = occlude_targets(canvas, targets, self.occlusion_probability, rng)
        if self.rotation_probability and rng.random() < self.rotation_probability:
            targets = _rotate_example(canvas, targets, int(rng.integers(1, 4)))
        return targets

    def augment_colors(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        """Return the RGB `image` with random colours. Override this to add a change that moves no pixel."""
        if self.color_jitter:
            for enhancer in (ImageEnhance.Color, ImageEnhance.Contrast, ImageEnhance.Brightness):
                image = enhancer(image).enhance(1 + self.color_jitter * rng.uniform(-1, 1))
        if rng.random() < self.grayscale_probability:
            image = image.convert("L").convert("RGB")
        return image

    def _paste_mosaic(
        self, canvas: Image.Image, source: SampleSource, sample_images: ImageSampler, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        size = canvas.width
        x, y = (size * rng.uniform(0.3, 0.7, 2)).astype(int)
        tiles = rng.permutation([(0, 0, x, y), (x, 0, size, y), (0, y, x, size), (x, y, size, size)])
        sources = [source, *sample_images(MOSAIC_TILE_COUNT - 1, rng)]
        tile_targets = [
            self._paste_sample(canvas, tile_source, tile, tile_source.mosaic_scale, rng)
            for tile_source, tile in zip(sources, tiles, strict=True)
        ]
        return {key: np.concatenate([targets[key] for targets in tile_targets]) for key in tile_targets[0]}

    def _paste_sample(
        self,
        canvas: Image.Image,
        source: SampleSource,
        tile: np.ndarray,
        base_scale: float,
        rng: np.random.Generator,
    ) -> dict[str, np.ndarray]:
        """Draw the augmented `source` in `tile` (x1, y1, x2, y2), and return its visible targets."""
        scale = base_scale * self.max_zoom ** rng.uniform(-1, 0.6)
        axis_scales = scale * self.max_zoom ** rng.uniform(-0.2, 0.2, 2)
        tile_size = tile[2:] - tile[:2]
        sample = source.read_sample(tile_size / axis_scales, rng)
        scaled_size = np.maximum(1, sample.image.size * axis_scales).round().astype(int)
        boxes = sample.boxes * np.tile(scaled_size / sample.image.size, 2)
        image = sample.image.resize(tuple(scaled_size), Image.Resampling.BILINEAR)
        is_flipped = rng.random() < self.flip_probability
        if is_flipped:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            boxes[:, [0, 2]] = image.width - boxes[:, [2, 0]]
        image = self.augment_colors(image, rng)

        shift = ((tile_size - scaled_size) * rng.random(2)).round().astype(int)
        if self.max_zoom == 1 and base_scale == 1:
            shift = np.zeros(2, int)
        tile_image = canvas.crop(tuple(tile.tolist()))
        tile_image.paste(image, tuple(shift))
        canvas.paste(tile_image, tuple(tile[:2]))

        visible_boxes = (boxes + np.tile(shift, 2)).clip(0, np.tile(tile_size, 2))
        keep_mask = compute_areas(visible_boxes) > MIN_VISIBLE_FRACTION * compute_areas(boxes)
        windows = (visible_boxes - np.tile(shift, 2)) / np.tile(scaled_size, 2)
        if is_flipped:  # x1 > x2 mirrors the mask
            windows[:, ::2] = 1 - windows[:, ::2]
        return sample.make_targets(keep_mask, visible_boxes + np.tile(tile[:2], 2), windows)


def _rotate_example(
    canvas: Image.Image, targets: dict[str, np.ndarray], turn_count: int
) -> dict[str, np.ndarray]:
    """Rotate the square `canvas` anticlockwise by `turn_count` times 90 degrees, and return its targets."""
    canvas.paste(canvas.rotate(90 * turn_count))
    rotated = dict(targets)
    for _ in range(turn_count):
        x1, y1, x2, y2 = rotated["boxes"].T
        rotated["boxes"] = np.column_stack([y1, canvas.width - x2, y2, canvas.width - x1])
    if "masks" in targets:
        rotated["masks"] = np.rot90(targets["masks"], turn_count, axes=(1, 2))
    return rotated
