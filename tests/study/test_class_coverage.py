from pathlib import Path

import pandas as pd
import pytest

from chimpbench.study.labels import Labels
from chimpbench.study.splits import split_study
from chimpbench.study.tables import Study


def make_split(sites, events, reviewed=None, **options):
    """`sites` maps each site to its recording count. The site `test` is held out."""
    recordings = [(f"{site}{index}", site) for site, count in sites.items() for index in range(count)]
    study = Study(
        Path(),
        pd.DataFrame(recordings, columns=["file", "site"]),
        pd.DataFrame(events, columns=["file", "label"]).assign(start=1.0, end=2.0),
        reviewed=reviewed,
    )
    return split_study(study, Labels(study, study.classes), by="site", test=["test"], **options)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("sites", "events"),
    [
        ({"a": 6}, [("a0", "hoot"), ("a1", "hoot")]),
        ({"a": 2, "b": 2, "c": 2}, [("a0", "hoot"), ("a1", "hoot")]),
        ({"a": 7}, [("a0", "hoot"), ("a1", "hoot"), ("a2", "drum"), ("a3", "drum")]),
    ],
    ids=["mostly empty", "events at one site", "one class per recording"],
)
def test_training_and_validation_both_have_every_class(sites, events, seed):
    assignments = make_split(sites | {"test": 1}, events, seed=seed).assignments
    for split_name in ("train", "val"):
        assert {label for file, label in events if assignments[file] == split_name} == {
            label for _, label in events
        }


@pytest.mark.parametrize("seed", range(4))
def test_an_unreviewed_event_does_not_count_as_coverage(seed):
    files = [*(f"a{index}" for index in range(6)), "test0"]
    reviewed = pd.DataFrame({"file": files, "start": [0.0, 0.0, *[5.0] * 5], "end": 10.0})
    split = make_split({"a": 6, "test": 1}, [(file, "hoot") for file in files], reviewed, seed=seed)
    assert set(split.assignments[["a0", "a1"]]) == {"train", "val"}


def test_a_reencoded_training_recording_is_left_out_of_a_named_validation_group():
    split = make_split(
        {"a": 2, "b": 2, "test": 1},
        [("a0", "hoot"), ("b1", "hoot"), ("test0", "hoot")],
        val=["b"],
        copies=[["a0", "b0"]],
        digests={"a0": "1:a", "b0": "2:b"},
    )
    assert (split.list_files("train"), split.list_files("val")) == (["a0", "a1"], ["b1"])
    assert "'b0'" in split.warnings[0]
