"""Ignore regions: parts of an image that are neither a detector's target nor its background."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from chimpbench.study.labels import EVERY_CLASS

XYXY_COLUMNS = ["x1", "y1", "x2", "y2"]
OTHER_CLASS = -2

# Any number of objects, as COCO's `iscrowd`. A detection inside it is not scored. This is the default.
CROWD = "crowd"
# One object that need not be found, as VOC's `difficult` or a MOTChallenge distractor.
DIFFICULT = "difficult"
# MOTChallenge's flag 0. It is `DIFFICULT` for AP, but TrackEval counts a tracker's box on it as false.
ZERO_MARKED = "zero_marked"

KINDS = (CROWD, DIFFICULT, ZERO_MARKED)


@dataclass(frozen=True)
class IgnoreRegions:
    """One frame's regions.

    Attributes:
        corners: Float [n, 4], in pixels.
        label: Int [n]: a class index, `EVERY_CLASS`, or `OTHER_CLASS` for a label that is not a class.
        kind: Str [n], each one of `KINDS`.
    """

    corners: np.ndarray
    label: np.ndarray
    kind: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "IgnoreRegions":
        return IgnoreRegions(self.corners[rows], self.label[rows], self.kind[rows])

    def __len__(self) -> int:
        return len(self.label)

    def match_labels(self, labels: np.ndarray) -> np.ndarray:
        """Return bool [labels, regions]: which regions apply to each class index."""
        return (labels[:, None] == self.label) | (self.label == EVERY_CLASS)


NO_REGIONS = IgnoreRegions(np.empty((0, 4)), np.empty(0, int), np.empty(0, object))


class RegionIndex:
    """The rows of `ignore_regions.csv`, which may be None, with their labels as indices into `classes`."""

    def __init__(self, table: pd.DataFrame | None, classes: Sequence[str]) -> None:
        self._regions = NO_REGIONS
        self._rows: dict[Hashable, dict[float, np.ndarray]] = {}
        if table is None:
            return
        indices = {label: index for index, label in enumerate(classes)} | {"": EVERY_CLASS}
        table = table.fillna({"time": 0.0}).sort_values([*XYXY_COLUMNS, "label", "kind"])
        self._regions = IgnoreRegions(
            table[XYXY_COLUMNS].to_numpy(),
            table["label"].map(indices).fillna(OTHER_CLASS).to_numpy(int),
            np.array([kind.lower() or CROWD for kind in table["kind"]], object),
        )
        for (file, time), rows in table.groupby(["file", "time"]).indices.items():
            self._rows.setdefault(file, {})[float(time)] = rows

    def get_by_time(self, file: str) -> dict[float, IgnoreRegions]:
        """Return the regions of each frame of `file` that has any, by time in seconds."""
        return {time: self._regions[rows] for time, rows in self._rows.get(file, {}).items()}
