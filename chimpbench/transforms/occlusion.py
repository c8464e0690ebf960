"""Occlusion augmentation: random shapes in front of animals, and in front of the background."""

import numpy as np
from PIL import Image, ImageDraw

from chimpbench.box_ops import compute_areas, compute_ioa

MIN_COVERAGE = 0.1
MAX_COVERAGE = 0.65
# A smaller animal is covered proportionally less, since too few of its pixels would be left.
FULL_COVERAGE_SIDE = 96
MIN_OCCLUDED_SIDE = 16
MAX_SHAPE_COUNT = 24  # per animal
MAX_REGION_COUNT = 6  # per image
PART_MIN_IOA = 0.8  # a box with this fraction inside a larger one is occluded with it
MAX_HIDDEN_FRACTION = 0.9  # of a box that remains a target
TEXTURE_SIDE = 12  # pixels; too few to show an animal


def occlude_targets(
    canvas: Image.Image, targets: dict[str, np.ndarray], probability: float, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Draw occluders on `canvas`, over each animal with `probability`, and return the remaining targets.

    A box keeps its full extent, and a mask loses its hidden pixels.
    """
    boxes = targets["boxes"]
    occluded_mask = Image.new("L", canvas.size)
    for region in _sample_regions(boxes, canvas.width, probability, rng):
        _draw_occluders(canvas, occluded_mask, region, rng)
    if occluded_mask.getbbox() is None:
        return targets
    if "masks" in targets:
        mask_size = targets["masks"].shape[1:]
        for box, mask in zip(boxes, targets["masks"], strict=True):
            mask &= np.asarray(occluded_mask.resize(mask_size, box=tuple(box.tolist()))) < 128
    keep_mask = np.array(
        [_measure_coverage(occluded_mask, box) <= MAX_HIDDEN_FRACTION for box in boxes], bool
    )
    return {key: values[keep_mask] for key, values in targets.items()}


def _sample_regions(
    boxes: np.ndarray, canvas_size: int, probability: float, rng: np.random.Generator
) -> np.ndarray:
    """Return the boxes to occlude: those of some animals, and some at random positions."""
    areas = compute_areas(boxes)
    is_part = ((compute_ioa(boxes, boxes) > PART_MIN_IOA) & (areas[:, None] < areas)).any(axis=1)
    animals = rng.permutation(boxes[~is_part & (areas >= MIN_OCCLUDED_SIDE**2)])
    regions = animals[rng.random(len(animals)) < probability][:MAX_REGION_COUNT]
    if rng.random() >= probability:
        return regions
    # If only animals were occluded, a detector would learn to detect the occluders.
    size = animals[0, 2:] - animals[0, :2] if len(animals) else canvas_size * rng.uniform(0.15, 0.6, 2)
    centre = canvas_size * rng.random(2)
    decoy = np.r_[centre - size / 2, centre + size / 2].clip(0, canvas_size)[None]
    if compute_ioa(decoy, boxes).max(initial=0) > 0.5:
        return regions
    return np.vstack([regions, decoy])


def _draw_occluders(
    canvas: Image.Image, occluded_mask: Image.Image, region: np.ndarray, rng: np.random.Generator
) -> None:
    """Draw shapes on `canvas` and on `occluded_mask`, until they cover a random fraction of `region`."""
    size = region[2:] - region[:2]
    side = float(np.sqrt(size.prod()))
    coverage = rng.uniform(MIN_COVERAGE, MAX_COVERAGE) * min(1, side / FULL_COVERAGE_SIDE)
    radius = side * rng.uniform(0.08, 0.25)
    base_color = rng.uniform(0, 255, 3)
    texture = _sample_texture(canvas, rng) if rng.random() < 0.5 else None
    for _ in range(MAX_SHAPE_COUNT):
        if _measure_coverage(occluded_mask, region) >= coverage:
            break
        vertices = (region[:2] + size * rng.random(2) + radius * _sample_shape(rng)).ravel().tolist()
        ImageDraw.Draw(occluded_mask).polygon(vertices, fill=255)
        if texture is None:
            color = (base_color + rng.normal(0, 25, 3)).clip(0, 255).astype(int)
            ImageDraw.Draw(canvas).polygon(vertices, fill=tuple(color.tolist()))
        else:
            shape_mask = Image.new("1", canvas.size)
            ImageDraw.Draw(shape_mask).polygon(vertices, fill=1)
            canvas.paste(texture, mask=shape_mask)


def _sample_shape(rng: np.random.Generator) -> np.ndarray:
    """Return the vertices [n, 2] of a polygon of radius about 1: angular or round, compact or elongated."""
    vertex_count = rng.choice([3, 4, 5, 8, 16])
    angles = 2 * np.pi * (np.arange(vertex_count) + rng.random()) / vertex_count
    elongation = np.exp(min(rng.exponential(0.4), 1.5)) if rng.random() < 0.6 else 1.0
    points = np.cos(angles) * elongation + 1j * np.sin(angles) / elongation
    points *= rng.uniform(0.7, 1.3) * np.exp(2j * np.pi * rng.random())
    return np.column_stack([points.real, points.imag])


def _sample_texture(canvas: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Return a patch of `canvas` enlarged to its size, like something near the lens and out of focus."""
    x, y = rng.integers(0, canvas.width - TEXTURE_SIDE, 2).tolist()
    patch = canvas.crop((x, y, x + TEXTURE_SIDE, y + TEXTURE_SIDE))
    return patch.resize(canvas.size, Image.Resampling.BILINEAR)


def _measure_coverage(occluded_mask: Image.Image, box: np.ndarray) -> float:
    """Return the fraction of `box` that is set in `occluded_mask`."""
    pixels = np.asarray(occluded_mask.crop(tuple(box.tolist())))
    return np.count_nonzero(pixels) / max(1, pixels.size)
