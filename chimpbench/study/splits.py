"""Splitting a study into training, validation and test sets by whole groups of recordings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from chimpbench.errors import InputError, format_values
from chimpbench.study.csv_io import read_csv_table
from chimpbench.study.group_sampling import (
    assign_folds,
    sample_test_files,
    sample_validation_files,
    sort_naturally,
)
from chimpbench.study.labels import Labels
from chimpbench.study.leakage import describe_separated_copies, find_redundant_validation_files
from chimpbench.study.tables import Study
from chimpbench.study.validation import find_near_duplicates

SPLIT_NAMES = ("train", "val", "test")
UNUSED = "unused"  # a training recording outside the subset that is trained on
SPLIT_NAME_ALIASES = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLIT_NAME_ALIASES |= dict.fromkeys(["val", "valid", "validation", "dev"], "val")
DEFAULT_TEST_FRACTION = 0.2
DEFAULT_VAL_FRACTION = 0.15
NO_TEST_DESCRIPTION = "Training with no test set"


@dataclass
class Split:
    """The assignment of recordings to the training, validation and test splits.

    Attributes:
        assignments: `train`, `val`, `test` or `UNUSED`, indexed by file, sorted.
        description: A message for the user that says how the splits were selected.
        held_out: The name of the test split, such as `year 2013`; `none` if there is none.
        warnings: Messages about classes that are missing from a split, and about excluded recordings.
    """

    assignments: pd.Series
    description: str
    held_out: str
    warnings: list[str] = field(default_factory=list)

    def list_files(self, split_name: str) -> list[str]:
        return self.assignments.index[self.assignments == split_name].tolist()


def split_study(
    study: Study,
    labels: Labels,
    copies: Sequence[Sequence[str]] = (),
    by: str | None = None,
    test: Sequence[str] | None = None,
    val: Sequence[str] = (),
    seed: int = 0,
    folds: int | None = None,
    shares: Sequence[float] | None = None,
    digests: Mapping[str, str] | None = None,
) -> Split:
    """Split the reviewed recordings. The result depends on neither row order nor the model's seed.

    Args:
        study: The study, whose `recordings` define the groups.
        labels: The reviewed recordings and their classes, by which random splits are stratified.
        copies: Sets of recordings with the same contents.
        by: The grouping column. By default `split`, else `year`, else recordings are sampled at random.
        test: The test groups. By default the group named `test`, else the last group. Empty for none.
        val: The validation groups. By default the group named `val`, else a random sample.
        seed: The seed for random sampling.
        folds: Assign the groups (by default, recordings) to this many folds. `test` and `val` are then fold
            numbers, from 1.
        shares: The train, val and test fractions. Whole groups (by default, recordings) are then sampled.
        digests: Each file's `compute_content_digest`, to distinguish re-encoded copies from identical ones.
    """
    files = labels.files
    has_test = test is None or len(test) > 0
    split_names = SPLIT_NAMES if has_test else ("train", "val")
    if len(files) < len(split_names):
        purposes = "Training, validation and testing" if has_test else "Training and validation"
        raise InputError(
            f"Only {len(files)} recordings were reviewed for these classes. {purposes} "
            "each need at least one, so add recordings or split long ones into separate files."
        )
    if shares and (folds or test is not None or val):
        raise InputError(
            "split.shares samples the splits at random. To use split.test, split.val or split.folds, "
            "set split.shares=null."
        )
    if not (by or folds or shares):
        by = find_default_column(study, files, bool(test or val))
    groups = get_group_values(study, by, files) if by else pd.Series(files, index=files)
    class_presence = labels.class_presence
    # With clip-level labels, each split also needs clips with no events, so these form an extra stratum.
    has_no_event = ~class_presence.any(axis=1)
    strata = pd.concat([class_presence, has_no_event], axis=1, ignore_index=True)
    # An event outside the reviewed time is never evaluated, so it does not count towards class coverage.
    reviewed_strata = pd.concat([labels.reviewed_class_presence, has_no_event], axis=1, ignore_index=True)
    rng = np.random.default_rng(seed)
    assignments = pd.Series("train", index=files, dtype=object)
    if folds:
        fold_numbers = assign_folds(groups, strata, copies, folds, rng)
        assignments, description = _assign_named_groups(fold_numbers, "fold", test, val)
        description += f" (of {folds}, by {by or 'recording'})"
    elif shares:
        test_files = sample_test_files(groups, strata, reviewed_strata, copies, shares[2], rng)
        assignments[test_files] = "test"
        description = f"Testing on {shares[2]:.0%} of the recordings, drawn at random by {by or 'recording'}"
    elif by:
        assignments, description = _assign_named_groups(groups, by, test, val)
    elif not has_test:
        description = NO_TEST_DESCRIPTION
    else:
        test_files = sample_test_files(groups, strata, reviewed_strata, copies, DEFAULT_TEST_FRACTION, rng)
        assignments[test_files] = "test"
        description = (
            "Testing on whole recordings drawn at random (set split.by= to hold out a year or a site)"
        )
    redundant_files = find_redundant_validation_files(assignments, copies, digests) if digests else []
    assignments = assignments.drop(redundant_files)
    if message := describe_separated_copies(assignments, copies):
        raise InputError(message)
    if not assignments.eq("val").any():
        train_files = assignments.index[assignments == "train"]
        fraction = shares[1] / (1 - shares[2]) if shares else DEFAULT_VAL_FRACTION
        sample, validation_description = sample_validation_files(
            groups[train_files],
            strata.loc[train_files],
            reviewed_strata.loc[train_files],
            copies,
            by,
            fraction,
            rng,
        )
        assignments[sample] = "val"
        description += f", validating on {validation_description}"
    test_groups = set((fold_numbers if folds else groups)[assignments.index[assignments == "test"]])
    if not has_test:
        held_out = "none"
    elif shares or not (folds or by):
        held_out = f"draw {seed}"
    else:
        held_out = f"{'fold' if folds else by} {'+'.join(sort_naturally(test_groups))}"
    warnings = _list_warnings(
        groups.drop(redundant_files), class_presence.drop(redundant_files), assignments, split_names
    )
    if redundant_files:
        warnings.append(
            f"{format_values(redundant_files)} are left out of validation, as copies of training recordings."
        )
    split = Split(assignments[assignments.ne("")], description + ".", held_out, warnings)
    if empty_splits := [split_name for split_name in split_names if not split.list_files(split_name)]:
        raise InputError(
            f"This split leaves no recordings for {format_values(empty_splits)}. Hold out fewer groups."
        )
    return split


def read_split_assignments(path: Path, files: Sequence[str], requires_test: bool) -> pd.Series | None:
    """Return the assignments in a run's `split.csv`, or None if it is missing or does not match `files`."""
    if not path.is_file():
        return None
    try:
        table = read_csv_table(path, ["file", "split"]).cells
    except InputError:
        return None
    assignments = pd.Series(table["split"].to_numpy(), index=table["file"].to_numpy(), dtype=object)
    has_valid_files = assignments.index.is_unique and assignments.index.isin(files).all()
    required_names = set(SPLIT_NAMES) if requires_test else {"train", "val"}
    if has_valid_files and required_names <= set(assignments) <= {*SPLIT_NAMES, UNUSED}:
        return assignments.sort_index()
    return None


def list_groups(study: Study, files: Sequence[str], by: str | None, folds: int | None) -> list[str]:
    """Return the values of `split_study`'s `test` that hold out each group, or each fold, in turn."""
    if folds:
        return [str(fold) for fold in range(1, folds + 1)]
    column = by or find_default_column(study, files, is_required=True) or ""
    groups = set(get_group_values(study, column, files))
    if "train" in groups:
        raise InputError(f"The column {column!r} is a predefined split. Name another column with split.by=.")
    return sort_naturally(groups)


def get_group_values(study: Study, by: str, files: Sequence[str]) -> pd.Series:
    """Return the group of each of `files`. Blank and near-duplicate values, which could leak, are errors."""
    groups = study.get_metadata(by)[list(files)]
    table_path = study.describe_table("recordings")
    blank_files = groups.index[groups.eq("")]
    if len(blank_files):
        raise InputError(
            f"{table_path}: {by} is blank for {format_values(blank_files)}. "
            "Fill it in, or split by another column."
        )
    if by.lower() == "split":
        return groups.map(lambda value: SPLIT_NAME_ALIASES.get(value.lower(), value))
    if by.lower() != "file" and (near_duplicates := find_near_duplicates(groups.unique())):
        raise InputError(
            f"{table_path}: {by} has {format_values(near_duplicates[0])}, which look like one group. "
            "Use one spelling."
        )
    return groups


def select_groups(groups: pd.Series, requested: Sequence[str], config_key: str) -> pd.Series:
    """Return, by file, whether its group is in `requested`. `config_key` is used in error messages."""
    available = set(groups)
    requested = [
        value if value in available else SPLIT_NAME_ALIASES.get(value.lower(), value) for value in requested
    ]
    unknown = [value for value in requested if value not in available]
    if unknown:
        hint = ""
        if unknown[0] == "each":
            hint = " To hold out each in turn, use `train -m`."
        elif "," in unknown[0]:
            hint = " For several, write [a,b]; to sweep over them, add -m."
        raise InputError(
            f"{config_key}: no reviewed recording has {groups.name} {format_values(unknown)}. "
            f"There are {format_values(sort_naturally(available))}.{hint}"
        )
    return groups.isin(requested)


def find_default_column(study: Study, files: Sequence[str], is_required: bool) -> str | None:
    """Return the default grouping column. If there is none, raise if `is_required`, else return None."""
    if "split" in study.recordings:
        return "split"
    if "year" in study.recordings and (is_required or study.get_metadata("year")[list(files)].nunique() > 1):
        return "year"
    if is_required:
        raise InputError(f"split.by is required. Set it to one of {format_values(study.recordings)}.")
    return None


def _assign_named_groups(
    groups: pd.Series, by: str, test: Sequence[str] | None, val: Sequence[str]
) -> tuple[pd.Series, str]:
    """Return each file's split, which is "" for an excluded file, and a description for the user."""
    available = set(groups)
    is_predefined = "train" in available
    assignments = pd.Series("train", index=groups.index, dtype=object)
    has_test = test is None or len(test) > 0
    if is_predefined:
        assignments[~groups.isin(["train"] if has_test else SPLIT_NAMES)] = ""
    if test is None:
        test = ["test"] if is_predefined else sort_naturally(available - set(val))[-1:]
    if not val and is_predefined and "val" in available - set(test):
        val = ["val"]
    is_test = select_groups(groups, test, "split.test")
    is_val = select_groups(groups, val, "split.val")
    if (is_test & is_val).any():
        raise InputError(
            f"{format_values(groups[is_test & is_val].unique())} is in both split.test and split.val."
        )
    assignments[is_test] = "test"
    assignments[is_val] = "val"
    description = f"Testing on {by} {format_values(test)}" if has_test else NO_TEST_DESCRIPTION
    if val:
        description += f", validating on {format_values(val)}"
    return assignments, description


def _list_warnings(
    groups: pd.Series, class_presence: pd.DataFrame, assignments: pd.Series, split_names: Sequence[str]
) -> list[str]:
    consequences = {
        "train": "so it is not learned",
        "val": "so its threshold is 0.5",
        "test": "so its test scores are undefined",
    }
    warnings = [
        f"No {split_name} recording has the class {label!r}, {consequences[split_name]}."
        for split_name in split_names
        for label in class_presence.columns[~class_presence[assignments == split_name].any()]
    ]
    excluded = groups[assignments.eq("")]
    if len(excluded):
        warnings.append(
            f"{len(excluded)} recordings with {groups.name} {format_values(excluded.unique())} are left out."
        )
    return warnings
