import numpy as np
import pandas as pd
import pytest

from chimpbench.study.labels import NEGATIVE, POSITIVE, UNKNOWN, Labels
from chimpbench.study.tables import Study


@pytest.fixture
def import_clip(import_harness):
    """Return a function that imports `start,end,label,row` lines for a clip at 10-16 s with two tracks."""
    file = import_harness.write_audio("source.wav").as_posix()
    clips = pd.DataFrame({"file": [file], "start": 10.0, "end": 16.0, "label": "hoot", "clip": "clips/c.mp4"})
    corners = {"x1": 0.0, "y1": 0.0, "x2": 9.0, "y2": 9.0}
    boxes = pd.DataFrame({"file": file, "label": "ape", "time": 10.0, "track": ["c/1", "c/2"], **corners})
    Study(import_harness.root / "proposals", clips[["file"]], clips, boxes, info={"proposals": True}).save()

    def write_and_import(annotations: list[str], *overrides: str, **keywords) -> Study:
        import_harness.write(
            "t.csv", "file,start,end,label,track\n" + "".join(f"c.mp4,{row}\n" for row in annotations)
        )
        return import_harness.load_study(*overrides, proposals=import_harness.root / "proposals", **keywords)

    return write_and_import


def get_targets(study: Study) -> list[list[int]]:
    """Return the targets of both tracks and the scene, inside (11.5 s) and outside (14 s) the event."""
    labels = Labels(study, ["hoot"])
    subjects = (labels.get_subject_labels(study.files[0], track) for track in ("c/1", "c/2", ""))
    return [subject.get_targets(np.array([11.5, 14.0]), 0.0)[:, 0].tolist() for subject in subjects]


@pytest.mark.parametrize(
    ("marked_rows", "expected"),
    [
        ([], [[POSITIVE, NEGATIVE], [NEGATIVE, NEGATIVE], [POSITIVE, NEGATIVE]]),
        (["2"], [[POSITIVE, NEGATIVE], [UNKNOWN, UNKNOWN], [POSITIVE, UNKNOWN]]),
        (["scene"], [[POSITIVE, NEGATIVE], [NEGATIVE, NEGATIVE], [POSITIVE, UNKNOWN]]),
        (["1", "2", "scene"], [[POSITIVE, UNKNOWN], [UNKNOWN, UNKNOWN], [POSITIVE, UNKNOWN]]),
    ],
)
def test_row_with_unchecked_mark_has_no_negatives(import_clip, marked_rows, expected):
    marks = [f"0,6,unchecked,{row}" for row in marked_rows]
    assert get_targets(import_clip(["1,2,hoot,1", *marks])) == expected


@pytest.mark.parametrize("override", ["keep_labels=hoot", "drop_labels=unchecked"])
def test_label_filters_do_not_remove_the_mark(import_clip, override):
    assert get_targets(import_clip(["1,2,hoot,1", "0,6,unchecked,2"], override))[1] == [UNKNOWN, UNKNOWN]


def test_reimport_after_further_labelling_replaces_the_reviewed_rows(import_harness, import_clip):
    keywords = {"add": True, "out": import_harness.root / "labelled"}
    import_clip(["1,3,hoot,1", "0,6,unchecked,2"], **keywords)
    study = import_clip(["1,2,hoot,1"], **keywords)
    assert len(study.events) == 1
    assert len(study.boxes) == 2
    assert list(study.reviewed["track"]) == [""]
