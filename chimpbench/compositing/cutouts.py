"""Instances to paste: each animal that has a polygon, and each such body part of an animal that has none."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from PIL import Image

from chimpbench.box_ops import compute_ioa
from chimpbench.data.image_store import AnnotatedImage
from chimpbench.study.polygons import rasterise_polygon
from chimpbench.tracking.linking import BoxArrays, assign_parts

MAX_UPSCALE = 3.0  # beyond it, a detector could recognise pasted animals by their blur
MAX_REGION_FRACTION = 0.5  # of an ignore region of another label, inside a cut-out


@dataclass(frozen=True)
class Cutout:
    """One instance in an image, with its body parts.

    Attributes:
        box_indices: Into `image.boxes`. The first has the polygon to cut along, and the others are its parts.
        source_digest: The digest of the image's recording.
    """

    image: AnnotatedImage
    box_indices: np.ndarray
    source_digest: str

    @property
    def labels(self) -> np.ndarray:
        """Int [boxes]: the class indices."""
        return self.image.boxes.label[self.box_indices]

    @property
    def has_polygon(self) -> np.ndarray:
        """Bool [boxes]. The mask of a part with no polygon is all of the animal inside its box."""
        return self.image.boxes.polygon[self.box_indices] != ""

    def render_pixels(self, longer_side_pixels: float) -> tuple[np.ndarray, np.ndarray]:
        """Return its pixels, uint8 [height, width, 3], and its masks, bool [boxes, height, width]."""
        boxes = self.image.boxes[self.box_indices]
        image, _ = self.image.read()
        window = boxes.xyxy[0].clip(0, image.size * 2)
        window_size = window[2:] - window[:2]
        scale = min(MAX_UPSCALE, longer_side_pixels / window_size.max())
        size = np.maximum(1, window_size * scale).round().astype(int)
        polygons = [
            polygon or f"{x1} {y1} {x2} {y1} {x2} {y2} {x1} {y2}"
            for polygon, (x1, y1, x2, y2) in zip(boxes.polygon, boxes.xyxy, strict=True)
        ]
        masks = np.stack([rasterise_polygon(polygon, window, size) for polygon in polygons])
        return np.array(image.resize(tuple(size), Image.Resampling.BICUBIC, tuple(window))), masks & masks[0]


def extract_cutouts(
    image: AnnotatedImage, source_digest: str, classes: list[str], parts: Mapping[str, str]
) -> Iterator[Cutout]:
    """Yield every cut-out of `image`. `parts` is the result of `map_parts_to_species`."""
    boxes = image.boxes
    labels = np.array(classes, object)[boxes.label]
    clipped_xyxy = boxes.xyxy.clip(0, np.tile(image.image_store.source_size, 2))
    usable_mask = (boxes.polygon != "") & (clipped_xyxy[:, 2:] - clipped_xyxy[:, :2] >= 1).all(axis=1)
    # A cut-out would bring along an ignored part, such as a difficult head, as background.
    regions = image.ignore_regions
    contains_mask = compute_ioa(regions.corners, boxes.xyxy).T > MAX_REGION_FRACTION
    usable_mask &= ~(contains_mask & (boxes.label[:, None] != regions.label)).any(axis=1)

    part_mask = np.isin(labels, list(parts))
    animal_indices = np.flatnonzero(~part_mask)
    part_indices = np.flatnonzero(part_mask)
    arrays = BoxArrays(np.zeros(len(labels)), labels, boxes.xyxy, np.ones(len(labels)))
    assignments = assign_parts(arrays.select_rows(part_indices), arrays.select_rows(animal_indices), parts)
    parent_indices = np.r_[animal_indices, -1][assignments]
    for index in animal_indices[usable_mask[animal_indices]]:
        yield Cutout(image, np.r_[index, part_indices[parent_indices == index]], source_digest)
    has_usable_parent = np.r_[usable_mask, False][parent_indices]
    for index in part_indices[usable_mask[part_indices] & ~has_usable_parent]:
        yield Cutout(image, np.array([index]), source_digest)
