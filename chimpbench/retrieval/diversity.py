"""Ordering windows so that the first ones differ as much as possible, for labelling without a model."""

import numpy as np
import pandas as pd

from chimpbench.retrieval.index import EmbeddingIndex

MIN_SAMPLE_SIZE = 20_000
MAX_SPREAD_COUNT = 1000  # later windows are in random order, since each costs a pass over the sample
TRIAL_COUNT = 4


def sample_distant_windows(index: EmbeddingIndex, count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return a sample of at least `count` windows if there are as many, each far from those before it.

    This is greedy k-means++ seeding. Unlike taking the farthest window, it does not select only outliers.
    """
    sample_size = min(index.row_count, max(MIN_SAMPLE_SIZE, 2 * count))
    rows = rng.choice(index.row_count, sample_size, replace=False)
    vectors = index.read_vectors(rows[:MIN_SAMPLE_SIZE])
    distances = np.full(len(vectors), 2.0)
    selected: list[int] = []
    while len(selected) < min(count, MAX_SPREAD_COUNT) and distances.any():
        trials = rng.choice(len(vectors), TRIAL_COUNT, p=distances / distances.sum())
        trial_distances = np.minimum(distances, 1 - vectors[trials] @ vectors.T).clip(min=0)
        best_index = trial_distances.sum(axis=1).argmin()
        selected.append(trials[best_index])
        distances = trial_distances[best_index]
        distances[selected[-1]] = 0
    return index.read_windows(np.r_[rows[selected], np.delete(rows, selected)])


def shuffle_within_strata(windows: pd.DataFrame, strata: list[str], rng: np.random.Generator) -> pd.DataFrame:
    """Return `windows` in a random order that rotates over each of the nested columns `strata`.

    With `["site", "file"]`, no site has a second window before each has one, nor a file within a site.
    """
    windows = windows.iloc[rng.permutation(len(windows))]
    for depth in range(len(strata), 0, -1):
        ranks = windows.groupby(strata[:depth], sort=False).cumcount()
        windows = windows.iloc[np.argsort(ranks.to_numpy(), kind="stable")]
    return windows
