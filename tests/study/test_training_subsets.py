from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from chimpbench.study.labels import Labels
from chimpbench.study.splits import split_study
from chimpbench.study.tables import Study
from chimpbench.study.training_subsets import subsample_training_split


def make_split(class_sets):
    """Return the labels and the split of a training recording for each of `class_sets`, and two others."""
    names = ["val", "test", *["train"] * len(class_sets)]
    files = [f"{index}.wav" for index in range(len(names))]
    rows = [
        (file, 0.0, 1.0, label)
        for file, labels in zip(files, ["a", "a", *class_sets], strict=True)
        for label in labels
    ]
    events = pd.DataFrame(rows, columns=["file", "start", "end", "label"])
    study = Study(Path("study"), pd.DataFrame({"file": files, "split": names}), events)
    labels = Labels(study, study.classes)
    return labels, split_study(study, labels)


def count_classes(labels, split):
    presence = labels.class_presence.loc[split.list_files("train")]
    return presence.sum().to_dict() | {"": (~presence.any(axis=1)).sum()}


def test_examples_per_class_takes_that_many_of_each_class_and_of_the_background():
    labels, split = make_split(["a"] * 30 + ["b"] * 3 + [""] * 20)
    subset = subsample_training_split(split, labels, 0, None, 5)
    assert count_classes(labels, subset) == {"a": 5, "b": 3, "": 5}
    assert len(subset.list_files("unused")) == 40
    assert "13 of 53" in subset.description


def test_a_fraction_is_stratified():
    labels, split = make_split(["a"] * 60 + ["b"] * 20 + [""] * 20)
    subset = subsample_training_split(split, labels, 0, 0.25, None)
    assert count_classes(labels, subset) == {"a": 15, "b": 5, "": 5}
    assert subset.warnings == split.warnings


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "sizes", [[(0.01, None), (0.2, None), (0.5, None), (1, None)], [(None, 1), (None, 3), (None, 100)]]
)
def test_subsets_are_nested_keep_every_class_and_leave_held_out_data_unchanged(seed, sizes):
    has_class = np.random.default_rng(seed).random((60, 4)) < [0.5, 0.2, 0.1, 0.05]
    labels, split = make_split([np.array(list("abcd"))[row] for row in has_class])
    subsets = [subsample_training_split(split, labels, seed, *size) for size in sizes]
    for smaller, larger in pairwise(subsets):
        assert set(smaller.list_files("train")) < set(larger.list_files("train"))
    assert min(count_classes(labels, subsets[0]).values()) >= 1
    assert subsets[-1].assignments.equals(split.assignments)
    assert all(subsets[0].list_files(name) == split.list_files(name) for name in ("val", "test"))
    other_draw = subsample_training_split(split, labels, seed + 1, *sizes[1])
    assert other_draw.list_files("train") != subsets[1].list_files("train")


def test_a_fraction_that_few_recordings_cannot_give_is_reported():
    labels, split = make_split(["ab"] * 3)
    subset = subsample_training_split(split, labels, 0, 0.1, None)
    assert len(subset.list_files("train")) == 1
    assert "data.train_fraction=0.1 keeps 33%" in subset.warnings[-1]
