"""Geometry of boxes and polygons, in pixels."""

import math
import operator
from collections.abc import Iterable

from chimpbench.formats.options import Size
from chimpbench.study.polygons import PIXEL_DECIMALS

Corners = tuple[float, float, float, float]

NO_AREA_REASON = "a point or a line, which has no area"


def get_unsupported_shape_reason(kind: str) -> str:
    """Return the reason for skipping a shape whose type in the annotation program is `kind`."""
    if "point" in kind or "line" in kind:
        return NO_AREA_REASON
    return f"a shape of the kind {kind[:40]!r}, which is not read"


def compute_bounding_box(*coordinate_lists: Iterable[float | str]) -> Corners:
    """Return the bounding box of flat x y x y ... lists, such as polygon rings or two opposite corners."""
    values = [float(value) for coordinates in coordinate_lists for value in coordinates]
    if len(values) < 4 or len(values) % 2:
        raise ValueError("a shape needs at least two points, each with x and y")
    return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])


def from_size(*values: float | str) -> Corners:
    """Convert left, top, width and height to corners."""
    x, y, width, height = map(float, values)
    return x, y, x + width, y + height


def to_size(xyxy: Corners) -> list[float]:
    """Convert corners to [left, top, width, height]."""
    x1, y1, x2, y2 = xyxy
    return [x1, y1, round(x2 - x1, PIXEL_DECIMALS), round(y2 - y1, PIXEL_DECIMALS)]


def from_centre(x: float, y: float, half_width: float, half_height: float) -> Corners:
    """Convert a centre and half-extents to corners."""
    return x - half_width, y - half_height, x + half_width, y + half_height


def rotate_box(xyxy: Corners, radians: float, is_ellipse: bool) -> Corners:
    """Return the axis-aligned bounds of a box, or of its inscribed ellipse, rotated about its centre."""
    x1, y1, x2, y2 = xyxy
    half_width = (x2 - x1) / 2
    half_height = (y2 - y1) / 2
    cos = abs(math.cos(radians))
    sin = abs(math.sin(radians))
    combine = math.hypot if is_ellipse else operator.add
    x_extent = combine(half_width * cos, half_height * sin)
    y_extent = combine(half_width * sin, half_height * cos)
    return from_centre(x1 + half_width, y1 + half_height, x_extent, y_extent)


def scale_points(values: Iterable[float], factors: tuple[float, float]) -> list[float]:
    """Multiply flat x y x y ... `values` by the (x, y) `factors`, such as the image size."""
    return [value * factors[index % 2] for index, value in enumerate(values)]


def clip_box(xyxy: Corners, size: Size) -> Corners:
    """Clip a box to an image of `size`. The result has no area if the box lies outside the image."""
    x1, y1, x2, y2 = xyxy
    return max(x1, 0.0), max(y1, 0.0), min(x2, size[0]), min(y2, size[1])


def has_area(xyxy: Corners) -> bool:
    """Return whether the box has positive width and height. A NaN coordinate gives False."""
    return xyxy[0] < xyxy[2] and xyxy[1] < xyxy[3]


def compute_iou(xyxy_a: Corners, xyxy_b: Corners) -> float:
    """Return the intersection over union of two boxes that have area."""
    width = min(xyxy_a[2], xyxy_b[2]) - max(xyxy_a[0], xyxy_b[0])
    height = min(xyxy_a[3], xyxy_b[3]) - max(xyxy_a[1], xyxy_b[1])
    intersection = max(width, 0.0) * max(height, 0.0)
    total_area = sum((x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in (xyxy_a, xyxy_b))
    return intersection / (total_area - intersection) if intersection else 0.0
