"""The rules that derive a detector's input size, tiling and architecture from its training boxes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from chimpbench.config.derived_values import DerivedValue
from chimpbench.derivation.box_sizes import BoxSizes
from chimpbench.postprocessing.tiling import (
    DEFAULT_OVERLAP,
    LEVEL_FACTOR,
    MAX_BOX_COUNT,
    MAX_IMAGE_SIZE,
    MAX_INPUT_SIZE,
    MAX_LEVEL_COUNT,
    SIDE_MARGIN,
    SIZE_MULTIPLE,
    align_size,
)

SIZE_KEY = "model.size"
CROP_KEY = "model.tiling.crop"
TILE_KEY = "model.tiling.tile"
OVERLAP_KEY = "model.tiling.overlap"
LEVELS_KEY = "model.tiling.levels"
MAX_BOXES_KEY = "model.post.max_boxes"
BACKBONE_KEY = "model.backbone"
STRIDES_KEY = "model.strides"
WIDTHS_KEY = "model.neck.widths"
TILING_KEYS = (CROP_KEY, TILE_KEY, OVERLAP_KEY, LEVELS_KEY)
ARCHITECTURE_KEYS = (BACKBONE_KEY, STRIDES_KEY, WIDTHS_KEY)

SMALL_QUANTILE = 0.1
MIN_CLASS_BOX_COUNT = 10  # for a class's own quantile to count
TARGET_BOX_SIZE = 24  # pixels: three cells at stride 8
MAX_UPSCALING = 1.5  # more adds cost and no detail
FINE_STRIDE_BOX_SIZE = 16  # pixels; smaller boxes need stride 4
MAX_CROPPED_BOX_SIZE = 64  # pixels; if even the small boxes are larger, crops would only cut them
MAX_WHOLE_SIZE = 448  # pixels; up to this, a crop saves too little
MAX_UNCROPPED_SIZE = 1024  # the limit of a derived size if crops are disabled
MIN_OVERLAP = 64
MAX_OVERLAP = 160
MIN_CROP_SIZE = 128
BOX_COUNT_STEP = 100
SMALL_BACKBONE = "mobilenetv3_small_100.lamb_in1k"
LARGE_BACKBONE = "mobilenetv3_large_100.ra_in1k"
BACKBONES_WITHOUT_STRIDE_4 = ("yolov4_tiny",)
NECK_WIDTHS = {4: 24, 8: 32, 16: 64, 32: 96}


@dataclass(frozen=True)
class DetectorLimits:
    """What differs between the detectors.

    Attributes:
        min_size: The size of images with large animals, in pixels.
        tile_size: The default side of a tile. None if the network takes only the size that it is trained on.
    """

    min_size: int = 320
    tile_size: int | None = 1024


# Mask R-CNN's proposals are limited per tile.
LIMITS_BY_MODEL = {"ssd": DetectorLimits(300, None), "mask_rcnn": DetectorLimits(tile_size=512)}


@dataclass
class _Settings:
    """The config's values by dotted key. A key that is None is derived, and an absent one is left alone."""

    values: dict[str, Any]
    derived: dict[str, DerivedValue] = field(default_factory=dict)

    def get_value(self, key: str) -> Any:
        """Return the value of `key`, or False if it is absent."""
        return self.values.get(key, False)

    def resolve_value(self, key: str, value: Any, reason: str) -> Any:
        """Set `key` to `value` if it is None, and return the value that it then has."""
        if self.get_value(key) is None:
            self.values[key] = value
            self.derived[key] = DerivedValue(value, reason)
        return self.get_value(key)


def derive_detector_settings(
    boxes: BoxSizes, values: Mapping[str, Any], limits: DetectorLimits
) -> dict[str, DerivedValue]:
    """Return a value for each key of `values` that is None, consistent with the others."""
    settings = _Settings(dict(values))
    size = _derive_size(settings, boxes, limits)
    small_size = _compute_class_quantiles(boxes.sizes, boxes.labels, SMALL_QUANTILE).min() * size
    longer_sides = boxes.longer_sides * size
    _derive_tiling(settings, size, small_size, longer_sides, limits)
    _derive_architecture(settings, small_size)
    box_count = math.ceil(3 * boxes.max_box_count / BOX_COUNT_STEP) * BOX_COUNT_STEP
    reason = f"the most crowded image has {boxes.max_box_count} box{'es' * (boxes.max_box_count != 1)}"
    settings.resolve_value(MAX_BOXES_KEY, min(box_count, MAX_BOX_COUNT), reason)
    return settings.derived


def derive_default_architecture(values: Mapping[str, Any]) -> dict[str, DerivedValue]:
    """Return the architecture for large animals, for the `ARCHITECTURE_KEYS` that are None in `values`."""
    settings = _Settings(dict(values))
    _derive_architecture(settings, math.inf)
    return settings.derived


def _compute_class_quantiles(values: np.ndarray, labels: np.ndarray, quantile: float) -> np.ndarray:
    """Return the `quantile` of all `values`, and of those of each class that has enough boxes."""
    groups = [values[labels == label] for label in set(labels)]
    groups = [values, *(group for group in groups if len(group) >= MIN_CLASS_BOX_COUNT)]
    return np.array([np.quantile(group, quantile) for group in groups])


def _derive_size(settings: _Settings, boxes: BoxSizes, limits: DetectorLimits) -> int:
    """Scale the images so that the small boxes of every class have `TARGET_BOX_SIZE` pixels."""
    required_sizes = np.minimum(TARGET_BOX_SIZE / boxes.sizes, MAX_UPSCALING * boxes.image_sides)
    required_size = _compute_class_quantiles(required_sizes, boxes.labels, 1 - SMALL_QUANTILE).max()
    max_size = MAX_IMAGE_SIZE
    if settings.get_value(TILE_KEY) is False:
        max_size = MAX_INPUT_SIZE
    if settings.get_value(CROP_KEY) is False:
        max_size = MAX_UNCROPPED_SIZE
    size = limits.min_size if required_size <= limits.min_size else min(align_size(required_size), max_size)
    source_sizes = boxes.sizes * boxes.image_sides
    small_size = _compute_class_quantiles(source_sizes, boxes.labels, SMALL_QUANTILE).min()
    reason = (
        f"the median box is {np.median(source_sizes):.0f} px and small ones are {small_size:.0f} px, "
        f"in images of {np.median(boxes.image_sides):.0f} px"
    )
    return settings.resolve_value(SIZE_KEY, size, reason)


def _derive_tiling(
    settings: _Settings, size: int, small_size: float, longer_sides: np.ndarray, limits: DetectorLimits
) -> None:
    """Crop and tile large images with small boxes. `small_size` and `longer_sides` are pixels at `size`."""
    crop_size, tile_size = map(settings.get_value, (CROP_KEY, TILE_KEY))
    needs_crops = size > MAX_INPUT_SIZE or (size > MAX_WHOLE_SIZE and small_size <= MAX_CROPPED_BOX_SIZE)
    if settings.get_value(OVERLAP_KEY) or (settings.get_value(LEVELS_KEY) or 1) > 1:
        needs_crops = True
    if limits.tile_size is None:  # its crops and its tiles have one size
        needs_crops = bool(tile_size) or (needs_crops and tile_size is None)
    is_cropped = needs_crops if crop_size is None else bool(crop_size)
    if not is_cropped and not tile_size:
        reason = f"whole images, in which small boxes are {small_size:.0f} px"
        settings.resolve_value(CROP_KEY, False, reason)
        settings.resolve_value(TILE_KEY, False, reason)
        return

    large_side = np.quantile(longer_sides, 1 - SMALL_QUANTILE)
    reason = f"at that size, 90% of the boxes are at most {large_side:.0f} px long"
    largest_side = longer_sides.max()
    # The smallest boxes of a coarse level are a quarter of the overlap, which must therefore be larger.
    min_overlap = MIN_OVERLAP if largest_side <= MIN_OVERLAP * SIDE_MARGIN else DEFAULT_OVERLAP
    overlap = min(max(align_size(large_side), min_overlap), MAX_OVERLAP)
    if limits.tile_size is None:
        overlap = min(overlap, align_size(limits.min_size / 3))
    for side in filter(None, (crop_size, tile_size)):
        overlap = min(overlap, side // 2 // SIZE_MULTIPLE * SIZE_MULTIPLE)
    overlap = settings.resolve_value(OVERLAP_KEY, overlap, reason)
    if limits.tile_size is None:
        side = crop_size or tile_size or max(2 * overlap, align_size(limits.min_size))
        settings.resolve_value(CROP_KEY, side, reason)
        settings.resolve_value(TILE_KEY, side, reason)
    else:
        settings.resolve_value(CROP_KEY, is_cropped and max(2 * overlap, MIN_CROP_SIZE), reason)
        settings.resolve_value(TILE_KEY, max(limits.tile_size, 2 * overlap), reason)

    level_count = 1 + math.ceil(math.log(max(1, largest_side / overlap / SIDE_MARGIN), LEVEL_FACTOR))
    reason = f"the largest box is {largest_side:.0f} px long"
    settings.resolve_value(LEVELS_KEY, min(level_count, MAX_LEVEL_COUNT), reason)


def _derive_architecture(settings: _Settings, small_size: float) -> None:
    """Choose YOLO's backbone, strides and neck widths."""
    is_cropped = bool(settings.get_value(CROP_KEY))
    if is_cropped:
        backbone = settings.resolve_value(BACKBONE_KEY, LARGE_BACKBONE, "small animals need finer features")
    else:
        backbone = settings.resolve_value(BACKBONE_KEY, SMALL_BACKBONE, "whole images need only the fast one")

    strides = [8, 16]
    reason = f"small boxes are {small_size:.0f} px"
    if small_size < FINE_STRIDE_BOX_SIZE and backbone not in BACKBONES_WITHOUT_STRIDE_4:
        strides.insert(0, 4)
    if is_cropped and (settings.get_value(OVERLAP_KEY) or DEFAULT_OVERLAP) <= DEFAULT_OVERLAP:
        reason += ", and no level has large ones"
    else:
        strides.append(32)
    widths = settings.get_value(WIDTHS_KEY)
    if widths and len(widths) != len(strides):
        reason = f"{WIDTHS_KEY} has {len(widths)} widths"
        strides = [8, 16] if len(widths) == 2 and is_cropped else list(NECK_WIDTHS)[-max(2, len(widths)) :]
    if settings.get_value(STRIDES_KEY):
        reason = "one for each stride"
    strides = settings.resolve_value(STRIDES_KEY, strides, reason) or []
    # The network reports strides that it does not support.
    settings.resolve_value(
        WIDTHS_KEY, [NECK_WIDTHS.get(stride, NECK_WIDTHS[32]) for stride in strides], reason
    )
