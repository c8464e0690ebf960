"""Unthresholded behaviour scores, of which a prediction stores one table per recording."""

import csv
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path

import numpy as np

from chimpbench.errors import InputError
from chimpbench.files import read_text
from chimpbench.study.csv_io import (
    escape_formula,
    find_header,
    find_separator,
    open_csv,
    parse_header,
    split_rows,
    unescape_formula,
)
from chimpbench.study.tracks import SCENE

TIME_DECIMALS = 6


@dataclass
class Scores:
    """One recording's scores, on a grid of points k * `stride` seconds.

    Attributes:
        subjects: By track id, or `SCENE`: sorted int k [points], and float32 scores [points, classes] that
            are NaN where the model had no input.
    """

    stride: float
    classes: list[str]
    subjects: dict[str, tuple[np.ndarray, np.ndarray]]

    @classmethod
    def from_chunks(
        cls, stride: float, classes: Sequence[str], chunks: Iterable[tuple[str, np.ndarray, np.ndarray]]
    ) -> "Scores":
        """Concatenate (track, points, scores) `chunks`, which are in time order within each track."""
        chunks_by_track: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {}
        for track, points, values in chunks:
            chunks_by_track.setdefault(track, []).append((points, values))
        subjects = {}
        for track, track_chunks in chunks_by_track.items():
            point_chunks, value_chunks = zip(*track_chunks, strict=True)
            subjects[track] = (np.concatenate(point_chunks), np.concatenate(value_chunks))
        return cls(stride, list(classes), subjects)

    def list_points(self) -> np.ndarray:
        """Return the sorted grid indices k at which any subject has scores."""
        return np.unique(
            np.concatenate([np.empty(0, int), *(points for points, _ in self.subjects.values())])
        )

    def get_values(self, track: str, points: np.ndarray) -> np.ndarray:
        """Return the float32 [points, classes] scores of `track`, with NaN where there are none.

        A track with no scores falls back to the scene's, and the scene to the maximum over all tracks.
        """
        if track in self.subjects:
            sources = [track]
        elif track == SCENE:
            sources = list(self.subjects)
        else:
            sources = [SCENE] if SCENE in self.subjects else []
        result = np.full((len(points), len(self.classes)), np.nan, np.float32)
        for source in sources:
            scored_points, values = self.subjects[source]
            _, rows, source_rows = np.intersect1d(
                points, scored_points, assume_unique=True, return_indices=True
            )
            result[rows] = np.fmax(result[rows], values[source_rows])
        return result

    def save(self, path: Path) -> None:
        """Write `track` (if any), `time` and a `score/<class>` column for each class."""
        has_tracks = SCENE not in self.subjects
        with open_csv(path, _list_columns(self.classes, has_tracks)) as file:
            writer = csv.writer(file, lineterminator="\n")
            for track, (points, values) in self.subjects.items():
                track_cells = [escape_formula(track)] if has_tracks else []
                times = (points * self.stride).round(TIME_DECIMALS).tolist()
                rows = np.where(np.isnan(values), "", values.astype(str)).tolist()
                writer.writerows([*track_cells, time, *row] for time, row in zip(times, rows, strict=True))

    @classmethod
    def load(cls, path: Path, stride: float, classes: Sequence[str]) -> "Scores":
        """Read a table that `save` wrote. Raises InputError for a cell that is not a finite number."""
        tracks, numbers = _read_table(path, classes)
        track_names, track_indices = np.unique(tracks, return_inverse=True)
        numbers = numbers[np.lexsort((numbers[:, 0], track_indices))]
        row_groups = np.split(numbers, np.bincount(track_indices).cumsum())
        subjects = {
            track: ((rows[:, 0] / stride).round().astype(int), rows[:, 1:].astype(np.float32))
            for track, rows in zip(track_names.tolist(), row_groups, strict=False)
        }
        return cls(stride, list(classes), subjects)


def _list_columns(classes: Sequence[str], has_tracks: bool) -> list[str]:
    columns = ["time", *(f"score/{label}" for label in classes)]
    return ["track", *columns] if has_tracks else columns


def _read_table(path: Path, classes: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the tracks [rows], and float64 [rows, 1 + classes] times and scores.

    It accepts any separator and order of columns, and avoids the fixed cost of a data frame for each clip.
    """
    columns = _list_columns(classes, has_tracks=False)
    text = read_text(path)
    rows = split_rows(path, text, find_separator(text.partition("\n")[0], columns))
    header = parse_header(path, find_header(path, rows, columns), columns, ["track"])
    select_numbers = itemgetter(*map(header.index, columns))
    track_index = header.index("track") if "track" in header else None
    tracks = []
    numbers = []
    for line, cells in rows:
        if not any(cells):
            continue
        try:
            texts = select_numbers(cells)
            if "" in texts or "," in "".join(texts):  # rare, and slower than the parsing itself
                texts = [text.replace(",", ".") or "nan" for text in texts]
            values = list(map(float, texts))
            if math.isnan(values[0]) or math.inf in values or -math.inf in values:
                raise ValueError(values)
            tracks.append(SCENE if track_index is None else unescape_formula(cells[track_index]))
        except (IndexError, ValueError):
            raise InputError(
                f"{path} line {line}: expected a finite time, and a finite or blank score for each class. "
                "Delete the file, and run predict again."
            ) from None
        numbers.append(values)
    return np.array(tracks, str), np.reshape(numbers, (len(numbers), len(columns)))
