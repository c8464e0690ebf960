"""Ranking an index's windows by their similarity to examples."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from joblib import cpu_count

from chimpbench.retrieval.index import EmbeddingIndex, to_unit_vectors
from chimpbench.study.tracks import GRID_TOLERANCE

MATCH_COLUMNS = ["file", "start", "end", "label", "track", "score"]
# The archive's mean, which is 0, counts as this many negative examples.
PRIOR_NEGATIVE_COUNT = 5
MAX_THREADS = 8


def build_query(positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    """Return the unit vector from the mean of `negatives` to that of `positives`: [rows, embedding_dim]."""
    negative_mean = negatives.sum(axis=0) / (len(negatives) + PRIOR_NEGATIVE_COUNT)
    return to_unit_vectors(positives.mean(axis=0) - negative_mean)


def find_matches(
    index: EmbeddingIndex,
    queries: Mapping[str, np.ndarray],
    match_count: int,
    max_overlap_count: int,
    excluded_rows: Mapping[str, np.ndarray],
) -> pd.DataFrame:
    """Return `MATCH_COLUMNS` of each label's most similar windows that do not overlap, the best first.

    The `score` is (1 + cosine similarity) / 2.

    Args:
        index: The windows.
        queries: By label, the result of `build_query`.
        match_count: The most matches of a label.
        max_overlap_count: The most windows that one window overlaps, including itself.
        excluded_rows: By label, the sorted rows that cannot match.
    """
    candidate_count = match_count * max_overlap_count
    candidates = {label: _TopRows(candidate_count) for label in queries}
    blocks = index.iter_similarities(np.stack(list(queries.values())), min(MAX_THREADS, cpu_count()))
    for start, similarities in blocks:
        for label, values in zip(queries, similarities.T, strict=True):
            rows = excluded_rows.get(label, np.empty(0, int))
            first, last = rows.searchsorted([start, start + len(values)])
            values[rows[first:last] - start] = -np.inf
            candidates[label].add_block(start, values)
    tables = []
    for label, top_rows in candidates.items():
        rows, similarities = top_rows.get_sorted_rows()
        scores = ((1 + similarities.astype(float)) / 2).clip(0, 1).round(6)
        windows = index.read_windows(rows).assign(label=label, score=scores)
        tables.append(drop_overlapping_windows(windows, ["file", "track"]).head(match_count))
    matches = pd.concat(tables).sort_values("score", ascending=False, kind="stable")
    return matches[MATCH_COLUMNS].reset_index(drop=True)


def drop_overlapping_windows(windows: pd.DataFrame, subject_columns: list[str]) -> pd.DataFrame:
    """Return the rows of `windows` that overlap no earlier kept row with the same `subject_columns`."""
    keep_mask = np.zeros(len(windows), bool)
    starts = windows["start"].to_numpy(float)
    ends = windows["end"].to_numpy(float)
    for rows in windows.groupby(subject_columns, sort=False).indices.values():
        while len(rows):
            keep_mask[rows[0]] = True
            is_before = ends[rows[1:]] <= starts[rows[0]] + GRID_TOLERANCE
            is_after = starts[rows[1:]] >= ends[rows[0]] - GRID_TOLERANCE
            rows = rows[1:][is_before | is_after]
    return windows[keep_mask]


class _TopRows:
    """The `capacity` rows with the highest values so far."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._rows = np.empty(0, int)
        self._values = np.empty(0, np.float32)
        self._min_value = -np.inf

    def add_block(self, start: int, values: np.ndarray) -> None:
        indices = np.flatnonzero(values > self._min_value)
        self._rows = np.r_[self._rows, start + indices]
        self._values = np.r_[self._values, values[indices]]
        if len(self._rows) > 2 * self._capacity:
            self._rows, self._values = self.get_sorted_rows()
            self._min_value = self._values[-1]

    def get_sorted_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows and their values, the highest first."""
        order = np.argsort(-self._values, kind="stable")[: self._capacity]
        return self._rows[order], self._values[order]
