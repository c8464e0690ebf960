"""Conversion of polygons between the text format of `boxes.csv`, coordinates and binary masks."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from PIL import Image, ImageDraw

# A sequence of rings, each a flat sequence x y x y ...
Polygon = Sequence[Sequence[float]]

PIXEL_DECIMALS = 4  # rounding removes the floating-point error of sums such as x + width
POLYGON_FORMAT_MESSAGE = "a polygon is x y x y ..., with | between rings."
TARGET_VERTEX_COUNT = 100


def format_polygon(polygon: Polygon) -> str:
    """Return `polygon` in the format of `boxes.csv`."""
    return "|".join(_format_ring(ring) for ring in polygon)


def _format_ring(ring: Sequence[float]) -> str:
    return " ".join(f"{round(value, PIXEL_DECIMALS):.10g}" for value in ring)


def parse_polygon(text: str) -> Polygon:
    """Parse the output of `format_polygon`. Raise ValueError if `text` is malformed."""
    rings = [list(map(float, ring.split())) for ring in text.split("|") if ring.strip()]
    if any(len(ring) < 4 or len(ring) % 2 for ring in rings) or not np.isfinite([*chain(*rings)]).all():
        raise ValueError(POLYGON_FORMAT_MESSAGE)
    return rings


def rasterise_polygon(text: str, window: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Return a bool mask of the polygon `text` over `window` (x1, y1, x2, y2), at `size` (width, height)."""
    mask = Image.new("1", (int(size[0]), int(size[1])))
    for ring in parse_polygon(text):
        points = (np.reshape(ring, (-1, 2)) - window[:2]) * size / (window[2:] - window[:2])
        ImageDraw.Draw(mask).polygon(points.clip(-1e5, 1e5).ravel().tolist(), fill=1)
    return np.array(mask)


def extract_polygon(mask: np.ndarray, window: np.ndarray) -> str:
    """Return the outer contours at 0.5 of a [height, width] `mask` that covers `window`, as polygon text."""
    from contourpy import contour_generator

    contours = contour_generator(z=np.pad(mask.astype(float), 1), fill_type="OuterOffset").filled(0.5, 2)
    scale = (window[2:] - window[:2]) / mask.shape[::-1]
    rings = []
    for points, offsets in zip(*contours, strict=True):
        step = max(1, len(points) // TARGET_VERTEX_COUNT)
        outer_ring = np.asarray(points)[: np.asarray(offsets)[1] - 1 : step]
        if len(outer_ring) > 2:
            rings.append(((outer_ring - 0.5) * scale + window[:2]).round(1).ravel().tolist())
    return format_polygon(rings)
