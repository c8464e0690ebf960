"""Seeded subsets of the training recordings. For one seed, a smaller subset is part of every larger one.

`strata` is bool [recordings, classes + 1], in a random order: the classes that each recording has in reviewed
time, and then whether it has none.
"""

from dataclasses import replace

import numpy as np

from chimpbench.study.labels import Labels
from chimpbench.study.splits import UNUSED, Split

# A subset that exceeds the requested size by more than this factor gets a warning.
MAX_SIZE_RATIO = 1.25


def subsample_training_split(
    split: Split, labels: Labels, seed: int, fraction: float | None, examples_per_class: int | None
) -> Split:
    """Return `split` with the training recordings outside the subset assigned to `UNUSED`.

    Args:
        split: Its validation and test recordings are kept.
        labels: The classes by which the subset is stratified.
        seed: Determines the draw.
        fraction: The fraction of the recordings to keep. Every class, and a recording with none, is kept.
        examples_per_class: Without `fraction`: the number of recordings of each class, and with none.
    """
    if fraction is None and examples_per_class is None:
        return split
    files = np.random.default_rng(seed).permutation(np.array(split.list_files("train"), object))
    class_presence = labels.reviewed_class_presence.loc[files].to_numpy()
    strata = np.column_stack([class_presence, ~class_presence.any(axis=1)])
    warnings = list(split.warnings)
    if fraction is None:
        is_selected = (strata & (strata.cumsum(axis=0) <= examples_per_class)).any(axis=1)
    else:
        is_selected = _select_fraction(strata, fraction)
        if is_selected.mean() > MAX_SIZE_RATIO * fraction:
            warnings.append(
                f"data.train_fraction={fraction:g} keeps {is_selected.mean():.0%} of the training "
                "recordings, since they are kept whole and every class is kept. For a smaller subset, split "
                "long recordings into separate files."
            )
    assignments = split.assignments.copy()
    assignments[files[~is_selected]] = UNUSED
    description = (
        f"{split.description} Training on {is_selected.sum():,} of {len(files):,} training recordings."
    )
    return replace(split, assignments=assignments, description=description, warnings=warnings)


def _select_fraction(strata: np.ndarray, fraction: float) -> np.ndarray:
    """Return bool [recordings]: a prefix of an order that interleaves the strata by their sizes."""
    strata = strata[:, strata.any(axis=0)]
    strata = strata[:, np.argsort(strata.sum(axis=0), kind="stable")]
    rarest_strata = strata.argmax(axis=1)
    quantiles = np.empty(len(strata))
    is_required = np.zeros(len(strata), bool)
    for index, is_in_stratum in enumerate(strata.T):
        rows = np.flatnonzero(rarest_strata == index)
        quantiles[rows] = (np.arange(len(rows)) + 0.5) / max(1, len(rows))
        if not is_in_stratum[is_required].any():
            is_required[is_in_stratum.argmax()] = True
    order = np.lexsort((quantiles, ~is_required))
    is_selected = is_required.copy()
    is_selected[order[: round(fraction * len(strata))]] = True
    return is_selected
