"""Conversion between the recordings' ignore regions and `ignore_regions.csv`."""

import math
from collections.abc import Iterator, Sequence

import pandas as pd

from chimpbench.formats.records import AnnotatedRecording, Attributes, Box
from chimpbench.study.ignore_regions import CROWD

COLUMNS = ["file", "x1", "y1", "x2", "y2", "label", "time", "kind", "score"]


def to_region_table(recordings: Sequence[AnnotatedRecording]) -> pd.DataFrame | None:
    """Return a row for each distinct region, or None if there are no regions."""
    rows = [
        (recording.file, *box.xyxy, box.label, box.time, box.attributes["kind"], box.attributes.get("score"))
        for recording in recordings
        for box in recording.ignore_regions
    ]
    return pd.DataFrame(list(dict.fromkeys(rows)), columns=COLUMNS, dtype=object) if rows else None


def read_region_table(table: pd.DataFrame | None) -> Iterator[tuple[int, str, Box]]:
    """Yield the line number, the `file` and the region of each row."""
    if table is None:
        return
    for line, file, x1, y1, x2, y2, label, time, kind, score in table[COLUMNS].itertuples():
        attributes: Attributes = {"kind": kind.lower() or CROWD}
        if not math.isnan(score):
            attributes["score"] = score
        yield line, file, Box(None if math.isnan(time) else time, (x1, y1, x2, y2), label, attributes)
