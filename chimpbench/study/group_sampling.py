"""Drawing whole groups of recordings at random, so that each split has every class.

A *unit* is a set of groups that must be in the same split because they share copies of a recording.
"""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from chimpbench.errors import InputError, format_values
from chimpbench.study.class_coverage import count_covered_classes, sample_covering_units

MIN_GROUPS_FOR_VALIDATION = 3
CANDIDATE_COUNT = 200


def sort_naturally(values: set[str]) -> list[str]:
    """Return `values` sorted with runs of digits compared as numbers, so that fold 10 follows fold 9."""
    return sorted(values, key=lambda value: (re.sub(r"\d+", lambda match: match[0].zfill(20), value), value))


def sample_test_files(
    groups: pd.Series,
    strata: pd.DataFrame,
    reviewed_strata: pd.DataFrame,
    copies: Sequence[Sequence[str]],
    fraction: float,
    rng: np.random.Generator,
) -> pd.Index:
    """Return about `fraction` of the files, in whole groups, with the most classes on both sides."""
    sample = _sample_groups(groups, strata, copies, fraction, rng)
    return _optimize_coverage(sample, groups, reviewed_strata, copies, fraction, rng)


def sample_validation_files(
    groups: pd.Series,
    strata: pd.DataFrame,
    reviewed_strata: pd.DataFrame,
    copies: Sequence[Sequence[str]],
    by: str | None,
    fraction: float,
    rng: np.random.Generator,
) -> tuple[pd.Index, str]:
    """Return the validation files and their description.

    Whole groups are sampled, unless there are too few of them or a sample of recordings covers more classes.
    """
    group_sample = groups.index[:0]
    if by and groups.nunique() >= MIN_GROUPS_FOR_VALIDATION:
        sample = _sample_groups(groups, strata, copies, fraction, rng)
        if len(sample) and strata.drop(sample).any().equals(strata.any()):
            group_sample = _optimize_coverage(sample, groups, reviewed_strata, copies, fraction, rng)
    recordings = groups.index.to_series()
    sample = _sample_groups(recordings, strata, copies, fraction, rng)
    sample = _optimize_coverage(sample, recordings, reviewed_strata, copies, fraction, rng)
    covered_count = _count_covered_classes(sample, reviewed_strata)
    if len(group_sample) and _count_covered_classes(group_sample, reviewed_strata) >= covered_count:
        return group_sample, format_values(sort_naturally(set(groups[group_sample])))
    return sample, f"{len(sample)} whole recordings from the training split"


def _optimize_coverage(
    sample: pd.Index,
    groups: pd.Series,
    reviewed_strata: pd.DataFrame,
    copies: Sequence[Sequence[str]],
    fraction: float,
    rng: np.random.Generator,
) -> pd.Index:
    """Return `sample`, unless another sample of whole groups has more classes both in it and outside it."""
    units = _compute_units(groups, copies)
    unit_strata = reviewed_strata.groupby(units).any().to_numpy()
    covered_count = _count_covered_classes(sample, reviewed_strata)
    if covered_count == np.count_nonzero(unit_strata[:, :-1].sum(axis=0) >= 2):
        return sample
    # A child generator leaves the state of `rng`, and therefore later samples, unchanged.
    is_selected = sample_covering_units(unit_strata, np.bincount(units), fraction, rng.spawn(1)[0])
    alternative = groups.index[is_selected[units]]
    return alternative if _count_covered_classes(alternative, reviewed_strata) > covered_count else sample


def _count_covered_classes(sample: pd.Index, reviewed_strata: pd.DataFrame) -> int:
    return count_covered_classes(reviewed_strata.to_numpy(), reviewed_strata.index.isin(sample))


def _sample_groups(
    groups: pd.Series,
    strata: pd.DataFrame,
    copies: Sequence[Sequence[str]],
    fraction: float,
    rng: np.random.Generator,
) -> pd.Index:
    """Return about `fraction` of the files, in whole groups.

    Of `CANDIDATE_COUNT` random samples, the best leaves the most `strata` outside it, then has the most
    inside it, and then has at most half of the files.
    """
    units = _compute_units(groups, copies)
    sizes = np.bincount(units)
    unit_strata = strata.groupby(units).any().to_numpy()
    total_counts = unit_strata.sum(axis=0)
    if len(sizes) < 2:
        return groups.index[:0]

    def sample_units() -> np.ndarray:
        order = rng.permutation(len(sizes))
        unit_count = 1 + np.abs(sizes[order].cumsum()[:-1] - fraction * len(units)).argmin()
        is_selected = np.zeros(len(sizes), bool)
        is_selected[order[:unit_count]] = True
        return is_selected

    def compute_cost(is_selected: np.ndarray) -> tuple[int, int, bool]:
        selected_counts = unit_strata[is_selected].sum(axis=0)
        remaining_count = int((total_counts > selected_counts).sum())
        selected_count = int((selected_counts > 0).sum())
        is_too_large = bool(sizes[is_selected].sum() > len(units) / 2)
        return -remaining_count, -selected_count, is_too_large

    best_sample = min((sample_units() for _ in range(CANDIDATE_COUNT)), key=compute_cost)
    return groups.index[best_sample[units]]


def assign_folds(
    groups: pd.Series,
    strata: pd.DataFrame,
    copies: Sequence[Sequence[str]],
    fold_count: int,
    rng: np.random.Generator,
) -> pd.Series:
    """Return each file's fold number, from 1.

    Of `CANDIDATE_COUNT` random assignments, the best has each stratum in the most folds, and then the most
    equal fold sizes.
    """
    units = _compute_units(groups, copies)
    sizes = np.bincount(units)
    unit_strata = strata.groupby(units).any().to_numpy()
    if len(sizes) < fold_count:
        raise InputError(
            f"split.folds={fold_count}: there are only {len(sizes)} {groups.name or 'recording'} groups."
        )

    def compute_cost(unit_folds: np.ndarray) -> tuple[int, float]:
        covered_count = sum(len(np.unique(unit_folds[is_in_stratum])) for is_in_stratum in unit_strata.T)
        return -covered_count, np.bincount(unit_folds, sizes).var()

    best_folds = min(
        (rng.permutation(len(sizes)) % fold_count for _ in range(CANDIDATE_COUNT)), key=compute_cost
    )
    return pd.Series(best_folds[units] + 1, index=groups.index, name="fold").astype(str)


def _compute_units(groups: pd.Series, copies: Sequence[Sequence[str]]) -> np.ndarray:
    """Return each file's unit index: the connected component of its group, where copies link groups."""
    group_indices = pd.Series(pd.factorize(groups, sort=True)[0], index=groups.index)
    edges = []
    for files in copies:
        linked_groups = [group_indices[file] for file in files if file in group_indices]
        edges += [(linked_groups[0], group_index) for group_index in linked_groups]
    sources, targets = np.array(edges, int).reshape(-1, 2).T
    node_count = max(1, groups.nunique())
    graph = coo_array((np.ones(len(edges)), (sources, targets)), shape=(node_count, node_count))
    _, components = connected_components(graph, directed=False)
    return components[group_indices.to_numpy()]
