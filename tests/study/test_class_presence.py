from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from chimpbench.study.labels import Labels
from chimpbench.study.tables import Study


@pytest.mark.parametrize("event_count", [0, 5, 60])
def test_table_of_reviewed_classes_equals_that_of_each_recording(event_count):
    rng = np.random.default_rng(0)
    files = [f"{index}.wav" for index in range(20)]

    def make_intervals(count, labels):
        starts = rng.integers(10, size=count)
        columns = {
            "start": starts,
            "end": starts + rng.integers(3, size=count),
            "label": rng.choice(labels, count),
        }
        return pd.DataFrame({"file": rng.choice(files, count), **columns})

    events = make_intervals(event_count, ["a", "b", "other"])
    study = Study(Path(), pd.DataFrame({"file": files}), events, reviewed=make_intervals(50, ["a", "b", ""]))
    labels = Labels(study, ["a", "b"])
    expected = [labels.find_reviewed_classes(file) for file in labels.files]
    np.testing.assert_array_equal(labels.reviewed_class_presence, expected)
    pairs = set(zip(events["file"], events["label"], strict=True))
    expected = [[(file, label) in pairs for label in "ab"] for file in labels.files]
    np.testing.assert_array_equal(labels.class_presence, expected)
    middles = events.assign(start=(events["start"] + events["end"]) / 2).query("label != 'other'")
    expected = [
        (row.file, row.start)
        for row in middles.itertuples()
        if labels.get_subject_labels(row.file).followed.compute_coverage(np.array([row.start]), 2)[
            0, "ab".index(row.label)
        ]
    ]
    actual = labels.list_reviewed_events()
    assert list(zip(actual["file"], (actual["start"] + actual["end"]) / 2, strict=True)) == sorted(expected)
