"""Compositing one image, with the boxes of the instances that remain visible."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from chimpbench.compositing.backgrounds import BackgroundRegion
from chimpbench.compositing.cutouts import Cutout
from chimpbench.study.polygons import extract_polygon

MAX_OVERHANG_FRACTION = 0.15  # of an animal's width or height, outside the image
LEAVES_PER_OCCLUDER = 12


@dataclass
class _PastedInstance:
    """An animal or a body part, with its visible `mask` [size, size] and its area before any occlusion."""

    class_index: int
    animal_id: int
    has_polygon: bool
    mask: np.ndarray
    full_area: int


class CopyPasteCompositor:
    """Pastes cut-outs onto backgrounds.

    Args:
        cutouts: Each label among them is pasted equally often.
        backgrounds: They also give the texture of the occluding foliage.
        classes: The name of each class index.
        image_size: The width and height of an image, in pixels.
        max_instances: The maximum number of animals in an image.
        scale_range: The range of an animal's longer side, as a fraction of `image_size`.
        occlusion_probability: The probability that foliage partly covers an animal.
        min_visible_fraction: An animal or a body part gets a box if more than this fraction is visible.
        seed: With an image's index, it determines the image.
    """

    def __init__(
        self,
        cutouts: Sequence[Cutout],
        backgrounds: Sequence[BackgroundRegion],
        classes: list[str],
        *,
        image_size: int,
        max_instances: int,
        scale_range: Sequence[float],
        occlusion_probability: float,
        min_visible_fraction: float,
        seed: int,
    ) -> None:
        cutouts_by_class: dict[int, list[Cutout]] = {}
        for cutout in cutouts:
            cutouts_by_class.setdefault(int(cutout.labels[0]), []).append(cutout)
        self.cutout_groups = list(cutouts_by_class.values())
        self.backgrounds = backgrounds
        self.classes = classes
        self.image_size = image_size
        self.max_instances = max_instances
        self.scale_range = scale_range
        self.occlusion_probability = occlusion_probability
        self.min_visible_fraction = min_visible_fraction
        self.seed = seed

    def composite_image(self, image_index: int) -> tuple[Image.Image, list[dict[str, Any]], set[str]]:
        """Return an image, its rows of `boxes.csv`, and the digests of its source recordings."""
        rng = np.random.default_rng([self.seed, image_index])
        background_index, foliage_index = rng.integers(len(self.backgrounds), size=2)
        background = self.backgrounds[background_index]
        foliage = self.backgrounds[foliage_index]
        image = Image.fromarray(background.sample_crop(self.image_size, rng))
        source_digests = {background.source_digest}
        instances: list[_PastedInstance] = []

        def paste_layer(layer: Image.Image, mask: np.ndarray) -> None:
            # Animals and foliage get the same blurred edge, so that it is not a cue for an animal.
            image.paste(layer, mask=Image.fromarray(mask).convert("L").filter(ImageFilter.BoxBlur(0.7)))
            for instance in instances:
                instance.mask &= ~mask

        animal_count = rng.integers(1, self.max_instances, endpoint=True)
        for animal_id in range(1, animal_count + 1):
            cutouts = self.cutout_groups[rng.integers(len(self.cutout_groups))]
            cutout = cutouts[rng.integers(len(cutouts))]
            layer, masks, areas = self._transform_cutout(cutout, rng)
            paste_layer(layer, masks[0])
            for class_index, has_polygon, mask, area in zip(
                cutout.labels, cutout.has_polygon, masks, areas, strict=True
            ):
                instances.append(_PastedInstance(class_index, animal_id, has_polygon, mask, area))
            source_digests.add(cutout.source_digest)
            if masks[0].any() and rng.random() < self.occlusion_probability:
                foliage_layer = Image.fromarray(foliage.sample_crop(self.image_size, rng))
                paste_layer(foliage_layer, self._sample_occluder_mask(masks[0], rng))
                source_digests.add(foliage.source_digest)
        rows = [
            self._build_box_row(instance)
            for instance in instances
            if instance.mask.sum() > self.min_visible_fraction * instance.full_area
        ]
        return image, rows, source_digests

    def _transform_cutout(
        self, cutout: Cutout, rng: np.random.Generator
    ) -> tuple[Image.Image, np.ndarray, list[int]]:
        """Return its pixels and masks at a random scale, flip and position, and the masks' full areas."""
        scale = np.exp(rng.uniform(*np.log(self.scale_range)))
        pixels, masks = cutout.render_pixels(self.image_size * scale)
        if rng.random() < 0.5:
            pixels = pixels[:, ::-1]
            masks = masks[:, :, ::-1]
        cutout_size = np.array(pixels.shape[1::-1])
        min_position = -MAX_OVERHANG_FRACTION * cutout_size
        max_position = self.image_size - (1 - MAX_OVERHANG_FRACTION) * cutout_size
        left, top = rng.uniform(min_position, max_position).astype(int).tolist()
        window = (-left, -top, self.image_size - left, self.image_size - top)
        shifted_masks = np.stack([np.array(Image.fromarray(mask).crop(window)) for mask in masks])
        return Image.fromarray(pixels).crop(window), shifted_masks, masks.sum(axis=(1, 2)).tolist()

    def _sample_occluder_mask(self, animal_mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the mask [size, size] of a cluster of leaves around a random pixel of `animal_mask`."""
        positions = np.argwhere(animal_mask)[:, ::-1]
        centre = positions[rng.integers(len(positions))]
        spread = np.sqrt(len(positions)) * rng.uniform(0.15, 0.35)
        mask = Image.new("1", (self.image_size, self.image_size))
        for _ in range(LEAVES_PER_OCCLUDER):
            leaf_centre = rng.normal(centre, spread)
            radii = spread * rng.uniform(0.2, 0.8, 2)
            ImageDraw.Draw(mask).ellipse([*(leaf_centre - radii), *(leaf_centre + radii)], fill=1)
        return np.array(mask)

    def _build_box_row(self, instance: _PastedInstance) -> dict[str, Any]:
        box = Image.fromarray(instance.mask).getbbox() or (0, 0, 0, 0)
        x1, y1, x2, y2 = box
        polygon = extract_polygon(instance.mask[y1:y2, x1:x2], np.array(box)) if instance.has_polygon else ""
        return {
            "label": self.classes[instance.class_index],
            "x1": x1,
            "y1": y1,
            "x2": x2,
            "y2": y2,
            "polygon": polygon,
            "animal": instance.animal_id,
        }
