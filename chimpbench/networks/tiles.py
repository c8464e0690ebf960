"""Cutting images into the tiles of a pyramid, and mapping boxes between a tile and its image."""

from collections.abc import Callable, Iterator
from itertools import product

import torch
from torch import Tensor
from torch.nn.functional import pad

from chimpbench.postprocessing.nms import SCORE
from chimpbench.postprocessing.tiling import LEVEL_FACTOR, PADDING_VALUE, SIZE_MULTIPLE, Tile, TilingConfig


def detect_in_tiles(
    images: Tensor, tiling: TilingConfig, candidate_count: int, detect: Callable[[Tensor], Tensor]
) -> Tensor:
    """Return the best candidates [batch, candidates, 6] that `detect` finds in the tiles of `images`."""
    tile_candidates = []
    for tile, pixels in iter_tiles(images, tiling):
        boxes, scores, labels = detect(pixels).split([4, 1, 1], dim=2)
        scores = scores * compute_tile_mask(boxes, tile)[..., None]
        tile_candidates.append(torch.cat([to_image_boxes(boxes, tile), scores, labels], dim=2))
    candidates = torch.cat(tile_candidates, dim=1)
    indices = candidates[..., SCORE].topk(min(candidate_count, candidates.shape[1])).indices
    return candidates.take_along_dim(indices[..., None], dim=1)


def iter_tiles(images: Tensor, tiling: TilingConfig) -> Iterator[tuple[Tile, Tensor]]:
    """Yield each tile of `images` [batch, height, width, 3] with its pixels, the finest level first."""
    for level in range(tiling.level_count):
        if level:
            images = _downscale_images(images)
        for tile in tiling.list_tiles(level, images.shape[2], images.shape[1]):
            x1, y1, x2, y2 = tile.window
            yield tile, images[:, y1:y2, x1:x2]


def to_image_boxes(boxes: Tensor, tile: Tile) -> Tensor:
    """Convert `boxes` [..., 4] from the pixels of `tile` to those of level 0."""
    return (boxes + boxes.new_tensor(tile.window[:2] * 2)) * LEVEL_FACTOR**tile.level


def to_tile_boxes(boxes: Tensor, tile: Tile) -> Tensor:
    """Convert `boxes` [..., 4] from the pixels of level 0 to those of `tile`."""
    return boxes / LEVEL_FACTOR**tile.level - boxes.new_tensor(tile.window[:2] * 2)


def compute_centre_mask(boxes: Tensor, tile: Tile) -> Tensor:
    """Return whether each of `boxes` [..., 4], in the pixels of `tile`, is within its `centre_bounds`."""
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2 + boxes.new_tensor(tile.window[:2])
    bounds = boxes.new_tensor(tile.centre_bounds)
    return ((centres >= bounds[:2]) & (centres <= bounds[2:])).all(dim=-1)


def compute_tile_mask(boxes: Tensor, tile: Tile) -> Tensor:
    """Return whether `tile` is responsible for each of `boxes` [..., 4], which are in its pixels."""
    sides = boxes[..., 2:] - boxes[..., :2]
    edges = boxes.new_tensor(tile.edge_bounds) - boxes.new_tensor(tile.window[:2] * 2)
    is_cut = (boxes[..., :2] < edges[:2]) | (boxes[..., 2:] > edges[2:])
    is_fragment = (is_cut & (sides < tile.min_cut_side)).any(dim=-1)
    min_side, max_side = tile.side_bounds
    longer_sides = sides.amax(dim=-1)
    is_at_level = (longer_sides >= min_side) & (longer_sides <= max_side)
    return compute_centre_mask(boxes, tile) & is_at_level & ~is_fragment


def _downscale_images(images: Tensor) -> Tensor:
    """Return the next level: the means of square blocks of pixels, padded to multiples of 32."""
    # Pooling would need a float copy of the whole image.
    offsets = product(range(LEVEL_FACTOR), repeat=2)
    samples = [images[:, row::LEVEL_FACTOR, column::LEVEL_FACTOR] for row, column in offsets]
    total = torch.zeros_like(samples[0], dtype=torch.float32)
    for sample in samples:
        total = total + sample
    means = (total / len(samples)).round().to(images.dtype)
    height, width = means.shape[1:3]
    return pad(means, (0, 0, 0, -width % SIZE_MULTIPLE, 0, -height % SIZE_MULTIPLE), value=PADDING_VALUE)
