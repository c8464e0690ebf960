"""Sampling a held-out subset such that both it and the remainder contain each class.

A unit is a set of recordings that must be in the same split. `class_presence` is bool [units, classes + 1]:
the classes that each unit contains, and then whether it has a recording with no events.
"""

import numpy as np

ATTEMPT_COUNT = 20


def count_covered_classes(class_presence: np.ndarray, is_selected: np.ndarray) -> int:
    """Return the number of classes that occur both in the selected units and in the others."""
    is_covered = class_presence[is_selected].any(axis=0) & class_presence[~is_selected].any(axis=0)
    return int(is_covered[:-1].sum())


def sample_covering_units(
    class_presence: np.ndarray, sizes: np.ndarray, fraction: float, rng: np.random.Generator
) -> np.ndarray:
    """Return bool [units]: about `fraction` of the total of `sizes`, or up to half if coverage needs it."""
    target_size = fraction * sizes.sum()

    def rank_sample(is_selected: np.ndarray) -> tuple[int, float]:
        size_error = abs(sizes[is_selected].sum() - target_size)
        return -count_covered_classes(class_presence, is_selected), size_error

    candidates = (_sample_greedily(class_presence, sizes, target_size, rng) for _ in range(ATTEMPT_COUNT))
    return min(candidates, key=rank_sample)


def _sample_greedily(
    class_presence: np.ndarray, sizes: np.ndarray, target_size: float, rng: np.random.Generator
) -> np.ndarray:
    """Select one unit for each class, rarest class first, and then random units up to `target_size`."""
    is_selected = np.zeros(len(sizes), bool)
    unit_counts = class_presence.sum(axis=0)
    remaining_counts = unit_counts.copy()
    max_size = max(target_size, sizes.sum() / 2)
    selected_size = 0
    for column in [*np.argsort(unit_counts[:-1], kind="stable"), len(unit_counts) - 1]:
        if remaining_counts[column] < unit_counts[column]:
            continue
        is_last_of_class = class_presence[:, remaining_counts == 1].any(axis=1)
        candidates = np.flatnonzero(
            class_presence[:, column] & ~is_last_of_class & (selected_size + sizes <= max_size)
        )
        if len(candidates):
            unit = rng.choice(candidates)
            is_selected[unit] = True
            remaining_counts -= class_presence[unit]
            selected_size += sizes[unit]
    for unit in rng.permutation(np.flatnonzero(~is_selected)):
        if selected_size >= target_size:
            break
        reduces_size_error = selected_size + sizes[unit] / 2 < target_size
        if reduces_size_error and not class_presence[unit, remaining_counts == 1].any():
            is_selected[unit] = True
            remaining_counts -= class_presence[unit]
            selected_size += sizes[unit]
    return is_selected
