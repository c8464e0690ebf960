from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from chimpbench.errors import InputError
from chimpbench.study.labels import Labels
from chimpbench.study.splits import split_study
from chimpbench.study.tables import Study

FILES = [f"{site}{index}" for site in "abcd" for index in range(4)]


def make_split(columns=None, row_order=None, rare_files=(), **options):
    recordings = pd.DataFrame({"file": FILES, "site": [file[0] for file in FILES]} | (columns or {}))
    rows = [(file, 0, 1, "hoot") for file in FILES] + [(file, 0, 1, "rare") for file in rare_files]
    events = pd.DataFrame(rows, columns=["file", "start", "end", "label"])
    study = Study(Path("study"), recordings.iloc[row_order] if row_order else recordings, events)
    return split_study(study, Labels(study, study.classes), **options)


def list_sites(result):
    """Return the sorted sites of the train, val and test splits, each joined into one string."""
    split_files = (result.list_files(split_name) for split_name in ("train", "val", "test"))
    return ["".join(sorted({file[0] for file in files})) for files in split_files]


def shuffle_rows(seed):
    return np.random.default_rng(seed).permutation(len(FILES)).tolist()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("by", [None, "site"])
def test_split_is_independent_of_row_order(by, seed):
    expected = make_split(by=by, seed=seed).assignments
    assert make_split(row_order=shuffle_rows(seed), by=by, seed=seed).assignments.equals(expected)


@pytest.mark.parametrize("seed", range(8))
def test_validation_is_a_whole_group_and_training_keeps_every_class(seed):
    result = make_split(by="site", test=["a"], rare_files=["b0"], seed=seed)
    train, val, test = list_sites(result)
    assert (test, len(val), sorted(train + val)) == ("a", 1, ["b", "c", "d"])
    assert "b" in train
    assert [warning.split(",")[0] for warning in result.warnings] == [
        "No val recording has the class 'rare'",
        "No test recording has the class 'rare'",
    ]


def test_with_few_groups_validation_is_whole_recordings():
    result = make_split(by="site", test=["a", "b"])
    assert (list_sites(result)[0], len(result.list_files("val"))) == ("cd", 1)


def test_default_is_the_split_column_then_the_latest_year_then_random():
    years = {"year": [9] * 4 + [10] * 4 + [8] * 8}
    split_column = {"split": ["Train"] * 4 + ["TEST"] * 4 + ["validation"] * 4 + ["spare"] * 4}
    assert list_sites(make_split(years | split_column)) == ["a", "c", "b"]
    assert "4 recordings with split 'spare' are left out." in make_split(split_column).warnings
    assert list_sites(make_split(years))[2] == "b"
    assert "at random" in make_split().description
    assert make_split().assignments.value_counts().to_dict() == {"train": 11, "test": 3, "val": 2}


def test_copies_in_two_named_splits_are_rejected():
    with pytest.raises(InputError, match=r"a0 \(test\) and b1 \(train\)"):
        make_split(by="site", test=["a"], copies=[["a0", "b1"]])


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("options", [{}, {"by": "site", "test": ["a"]}])
def test_random_split_keeps_copies_together(seed, options):
    copies = [[f"b{index}", f"c{index}"] for index in range(4)]
    assignments = make_split(copies=copies, seed=seed, **options).assignments
    assert all(assignments[file_a] == assignments[file_b] for file_a, file_b in copies)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "camera"}, "no column 'camera'. It has 'file', 'site'"),
        ({"by": "site", "test": ["e"]}, "no reviewed recording has site 'e'. There are 'a', 'b'"),
        ({"by": "site", "test": ["a"], "val": ["a"]}, "in both"),
        ({"by": "site", "test": list("abcd")}, "leaves no recordings for 'train', 'val'"),
        ({"by": "year", "columns": {"year": ["1.0", *"111222233334444"]}}, "'1', '1.0', which look like one"),
        ({"test": ["a"]}, "split.by is required"),
        ({"by": "site", "columns": {"site": ["", *"aaabbbbccccdddd"]}}, "site is blank for 'a0'"),
        ({"by": "site", "columns": {"site": [*"Aaaabbbbccccdddd"]}}, "'A', 'a', which look like one group"),
    ],
)
def test_invalid_split_options_raise_input_error(options, message):
    with pytest.raises(InputError, match=message):
        make_split(**options)


@pytest.mark.parametrize("seed", range(6))
def test_folds_keep_groups_and_copies_together_and_stratify_a_rare_class(seed):
    row_order = shuffle_rows(seed)
    options = {"by": "site", "folds": 2, "seed": seed, "rare_files": ["a0", "c0"], "copies": [["b0", "d0"]]}
    first_fold, second_fold = (
        list_sites(make_split(row_order=row_order, test=[fold], **options))[2] for fold in "12"
    )
    assert sorted(first_fold + second_fold) == ["a", "b", "c", "d"]
    assert ("a" in first_fold) != ("c" in first_fold)
    assert ("b" in first_fold) == ("d" in first_fold)
    assert first_fold == list_sites(make_split(test=["1"], **options))[2]
