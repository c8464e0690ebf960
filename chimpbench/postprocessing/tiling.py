"""The geometry of detection on overlapping tiles of an image pyramid.

Each box is the responsibility of one level, by its size, and of one tile, by its centre. Neighbours share a
margin, in which suppression removes the duplicates.
"""

import math
from collections.abc import Mapping
from itertools import pairwise, product
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, Field, ValidationError

from chimpbench.config.error_messages import to_input_error
from chimpbench.config.schemas import Schema
from chimpbench.errors import InputError

PADDING_VALUE = 114  # grey
SIZE_MULTIPLE = 32  # the largest stride of a detector
MAX_IMAGE_SIZE = 8192
MAX_INPUT_SIZE = 2048  # of a crop, a tile, or an image that is trained on whole
MAX_BOX_COUNT = 3000  # per image, over all tiles
LEVEL_FACTOR = 4  # between the sizes of consecutive levels
MAX_LEVEL_COUNT = 4
DEFAULT_OVERLAP = 96
CENTRE_MARGIN = 8  # pixels
EDGE_MARGIN = 2  # pixels; a box that ends this near a tile's edge is cut by it
SIDE_MARGIN = 1.25  # a factor


def align_size(length: float) -> int:
    """Return `length` rounded up to a multiple of `SIZE_MULTIPLE`."""
    return math.ceil(length / SIZE_MULTIPLE) * SIZE_MULTIPLE


def _validate_multiple(length: int) -> int:
    if length % SIZE_MULTIPLE:
        raise ValueError(f"use a multiple of {SIZE_MULTIPLE}")
    return length


InputSize = Annotated[int, Field(ge=64, le=MAX_INPUT_SIZE), AfterValidator(_validate_multiple)]
Overlap = Annotated[int, Field(ge=32, le=MAX_INPUT_SIZE // 2), AfterValidator(_validate_multiple)]


class Tile(NamedTuple):
    """A window of one level. All lengths are in that level's pixels.

    Attributes:
        window: x1, y1, x2, y2.
        centre_bounds: x1, y1, x2, y2 of the region in which the centre of one of its boxes must lie.
        edge_bounds: x1, y1, x2, y2 beyond which a box is cut. They are infinite at the image's border.
        side_bounds: The minimum and the maximum of the longer side of one of its boxes.
        min_cut_side: A cut box that is shorter along the axis of the cut is whole in another tile or level.
    """

    level: int
    window: tuple[int, int, int, int]
    centre_bounds: tuple[float, float, float, float]
    edge_bounds: tuple[float, float, float, float]
    side_bounds: tuple[float, float]
    min_cut_side: float


class TilingConfig(Schema):
    """The `model.tiling` node. `conf/model/shared/detector.yaml` describes its keys."""

    model_config = Schema.model_config | {"extra": "forbid", "validate_by_name": False}

    crop_size: InputSize | None = Field(default=None, alias="crop")
    tile_size: InputSize | None = Field(default=None, alias="tile")
    overlap: Overlap = DEFAULT_OVERLAP
    level_count: int = Field(default=1, ge=1, le=MAX_LEVEL_COUNT, alias="levels")

    @classmethod
    def parse_settings(cls, settings: Mapping[str, object] | None) -> Self:
        """Validate each of `settings` on its own. None or False selects the default. Raises InputError."""
        items = (settings or {}).items()
        values = {key: value for key, value in items if value is not None and value is not False}
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise to_input_error(error, values, lambda name: f"model.tiling.{name}") from None

    @classmethod
    def from_settings(cls, settings: Mapping[str, object] | None) -> Self:
        """Like `parse_settings`, and also raise InputError if the values are inconsistent."""
        config = cls.parse_settings(settings)
        has_overlap = "overlap" in config.model_fields_set
        if has_overlap and not (config.crop_size or config.tile_size or config.level_count > 1):
            raise InputError("model.tiling.overlap has no effect without crops, tiles or levels. Remove it.")
        if config.tile_size and config.tile_size < 2 * config.overlap:
            if not has_overlap:
                return config.model_copy(update={"overlap": SIZE_MULTIPLE})
            raise InputError(
                f"model.tiling.tile={config.tile_size} must be at least twice "
                f"model.tiling.overlap={config.overlap}."
            )
        return config

    def select_level(self, longer_side: float) -> int:
        """Return the level that detects a box whose `longer_side` is that many pixels at level 0."""
        level = 0
        while level < self.level_count - 1 and longer_side > self.overlap * LEVEL_FACTOR**level:
            level += 1
        return level

    def list_tiles(self, level: int, width: int, height: int) -> list[Tile]:
        """Return equally sized tiles that cover a level, whose `width` and `height` are multiples of 32."""
        min_side = self.overlap / LEVEL_FACTOR / SIDE_MARGIN if level else -math.inf
        is_last = level == self.level_count - 1
        max_side = math.inf if is_last else self.overlap * SIDE_MARGIN
        min_cut_side = self.overlap - 2 * EDGE_MARGIN if is_last else math.inf
        tiles = []
        for rows, columns in product(self._split_axis(height), self._split_axis(width)):
            y1, y2, min_y, max_y = rows
            x1, x2, min_x, max_x = columns
            edge_bounds = (
                x1 + EDGE_MARGIN if x1 else -math.inf,
                y1 + EDGE_MARGIN if y1 else -math.inf,
                x2 - EDGE_MARGIN if x2 < width else math.inf,
                y2 - EDGE_MARGIN if y2 < height else math.inf,
            )
            window = (x1, y1, x2, y2)
            centre_bounds = (min_x, min_y, max_x, max_y)
            tiles.append(Tile(level, window, centre_bounds, edge_bounds, (min_side, max_side), min_cut_side))
        return tiles

    def _split_axis(self, length: int) -> list[tuple[int, int, float, float]]:
        """Return each tile's start and stop along one axis, and the bounds of its boxes' centres.

        The bounds are the middles of the overlaps. A box of up to `overlap` pixels is therefore whole in the
        tile that keeps it, and its fragment in the neighbouring tile is discarded.
        """
        if self.tile_size is None or length <= self.tile_size:
            return [(0, length, -math.inf, math.inf)]
        tile_count = math.ceil((length - self.overlap) / (self.tile_size - self.overlap))
        side = align_size((length - self.overlap) / tile_count + self.overlap)
        starts = [*range(0, length - side, side - self.overlap), length - side]
        middles = [(start + side + next_start) / 2 for start, next_start in pairwise(starts)]
        bounds = pairwise([-math.inf, *middles, math.inf])
        return [
            (start, start + side, lower - CENTRE_MARGIN, upper + CENTRE_MARGIN)
            for start, (lower, upper) in zip(starts, bounds, strict=True)
        ]
