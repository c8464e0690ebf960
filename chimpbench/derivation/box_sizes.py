"""Measuring the training boxes relative to their images."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from chimpbench.box_ops import XYXY_COLUMNS
from chimpbench.files import get_file_signature
from chimpbench.media.batch_loading import open_recordings
from chimpbench.media.container import is_still, open_image
from chimpbench.media.video import read_frames
from chimpbench.study.tables import Study

MAX_MEASURED_FILES = 2000


@dataclass(frozen=True)
class BoxSizes:
    """Parallel arrays [boxes]. A box's size is the square root of its area.

    Attributes:
        labels: Str.
        sizes: As fractions of the longer side of each box's image.
        longer_sides: In the same unit.
        image_sides: The longer side of each box's image, in pixels.
        max_box_count: The number of boxes in the most crowded image or frame.
    """

    labels: np.ndarray
    sizes: np.ndarray
    longer_sides: np.ndarray
    image_sides: np.ndarray
    max_box_count: int


def measure_boxes(study: Study, files: Sequence[str], labels: Collection[str]) -> BoxSizes:
    """Measure the boxes with `labels` in up to `MAX_MEASURED_FILES` evenly spaced `files`."""
    boxes = study.boxes[study.boxes["file"].isin(files) & study.boxes["label"].isin(labels)]
    max_box_count = int(boxes.groupby(["file", "time"], dropna=False).size().max())
    box_files = sorted(set(boxes["file"]))
    side_by_file = open_recordings(
        box_files[:: math.ceil(len(box_files) / MAX_MEASURED_FILES)],
        lambda file: _read_longer_side(study.path(file), get_file_signature(study.path(file))),
        description="Measuring",
    )
    boxes = boxes[boxes["file"].isin(side_by_file)]
    image_sides = boxes["file"].map(side_by_file).to_numpy(float)
    corners = boxes[XYXY_COLUMNS].to_numpy(float)
    sides = (corners[:, 2:] - corners[:, :2]).clip(1, image_sides[:, None]) / image_sides[:, None]
    sizes = np.sqrt(sides.prod(axis=1))
    return BoxSizes(boxes["label"].to_numpy(), sizes, sides.max(axis=1), image_sides, max_box_count)


@lru_cache(8 * MAX_MEASURED_FILES)
def _read_longer_side(path: Path, signature: tuple[str, int, int]) -> int:
    """Return the longer side in pixels. Every run of a sweep asks, and `signature` detects a change."""
    if not is_still(path):
        return max(next(read_frames(path)).size)
    with open_image(path) as image:
        return max(image.size)
