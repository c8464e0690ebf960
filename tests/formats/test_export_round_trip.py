"""Importing an export restores the reviewed intervals, their sources and their recordings."""

import math
import shutil

import numpy as np
import pytest

from chimpbench.study.labels import NEGATIVE, Labels
from tests.formats.test_export import export_and_import, export_study, save_study
from tests.helpers.import_harness import get_events, get_reviewed, get_rows

EVENT_FORMATS = ["raven", "audacity", "textgrid", "elan", "boris", "via"]
HOOT = {"file": "a.wav", "start": 11, "end": 12, "label": "hoot"}
BOX = {"label": "ape", "x1": 1, "y1": 2, "x2": 30, "y2": 40}
UNSAFE_STEMS = ["10:00:00", "10_00_00", 'a<b>"c|d?e*', "tab\tbell\x07", "x:1/same", "x:2/same"]


@pytest.mark.parametrize("format_name", EVENT_FORMATS)
def test_reviewed_intervals_labels_and_sources_are_restored(import_harness, format_name):
    import_harness.write_audio("a.wav")
    import_harness.write_audio("b.wav")
    intervals = {
        "file": "a.wav",
        "start": [10, 30, 50],
        "end": [20, 40, math.nan],
        "label": ["", "pant hoot", ""],
        "source": ["full", "full", "proposal"],
    }
    study = save_study(
        import_harness.media, ["a.wav", "b.wav"], events=[HOOT, HOOT | {"file": "b.wav"}], reviewed=intervals
    )
    restored = export_and_import(study, format_name, import_harness.media)
    assert get_events(restored) == get_events(study)
    assert sorted(get_reviewed(restored, "source")) == get_reviewed(study, "source")


@pytest.mark.parametrize("format_name", EVENT_FORMATS)
def test_predictions_are_restored_as_model_output(import_harness, format_name):
    files = ["a.wav", "empty.wav"]
    for file in files:
        import_harness.write_audio(file)
    study = save_study(
        import_harness.media,
        files,
        events=[HOOT | {"score": 0.9}],
        reviewed={"file": files, "source": "model"},
    )
    paths = export_study(study, format_name).files
    expected = [(file, None, None, "", "model") for file in files]
    assert get_reviewed(import_harness.load_study(annotations=paths[0].parent), "source") == expected
    assert set(import_harness.load_study(annotations=paths[0]).reviewed["source"]) == {"model"}


def test_reviewed_source_overrides_the_manifest_but_not_its_intervals(import_harness):
    import_harness.write("a.txt", "1→2→hoot\n")
    limit = {"start": 0, "end": 5, "label": "", "source": "model"}
    import_harness.write("export-audacity.manifest", {"reviewed": {"a.wav": [limit]}})
    assert get_reviewed(import_harness.load_study("reviewed_source=proposal"), "source") == [
        ("a", 0, 5, "", "proposal")
    ]


def test_boris_project_alone_stores_its_interval(import_harness):
    import_harness.write_audio("a.wav")
    study = save_study(
        import_harness.media, ["a.wav"], events=[HOOT], reviewed={"file": ["a.wav"], "start": 10, "end": 20}
    )
    (path,) = export_study(study, "boris").files
    assert '"observation time interval": [10.0, 20.0]' in path.read_text()
    import_harness.write("copy.boris", path.read_bytes())
    assert get_reviewed(import_harness.load_study()) == [("a.wav", 10, 20, "")]


@pytest.mark.parametrize("format_name", ["mot", "coco", "via", "megadetector"])
def test_unreviewed_frames_do_not_become_negatives(import_harness, format_name):
    import_harness.write_video("v.mp4")
    boxes = [BOX | {"file": "v.mp4", "time": time} for time in (0.2, 1.6)]
    intervals = {"file": ["v.mp4"], "start": 0, "end": 0.5, "label": "ape"}
    restored = export_and_import(
        save_study(import_harness.media, ["v.mp4"], boxes=boxes, reviewed=intervals),
        format_name,
        import_harness.media,
    )
    targets = (
        Labels(restored, ["ape"])
        .get_subject_labels(restored.files[0])
        .get_targets(np.array([0.2, 1.0, 1.6]), reach=0)
    )
    assert list(targets[:, 0] == NEGATIVE) == [True, False, False]


@pytest.mark.parametrize("format_name", ["coco", "labelme", "via", "megadetector"])
def test_unreviewed_image_stays_unreviewed(import_harness, format_name):
    files = ["10:00.jpg", "10:01.jpg"]
    for file in files:
        import_harness.write_image(file)
    study = save_study(
        import_harness.media,
        files,
        boxes=[BOX | {"file": file} for file in files],
        reviewed={"file": files[:1]},
    )
    restored = export_and_import(study, format_name, import_harness.media)
    assert get_rows(restored.boxes, "file") == [(file,) for file in files]
    assert get_rows(restored.reviewed, "file") == [(files[0],)]


def test_damaged_manifest_is_rejected(import_harness):
    import_harness.write("a.txt", "1→2→hoot\n")
    import_harness.write("export-audacity.manifest", {"reviewed": {"a.wav": [{"start": 0}]}})
    assert "export-audacity.manifest: the manifest is damaged" in import_harness.get_error_message()


@pytest.mark.parametrize("format_name", EVENT_FORMATS)
def test_names_with_unsafe_characters_are_matched_again(import_harness, format_name):
    files = [f"{stem}.wav" for stem in UNSAFE_STEMS]
    for file in files:
        import_harness.write_audio(file, 20)
    study = save_study(
        import_harness.media,
        files,
        events=[HOOT | {"file": file, "start": index} for index, file in enumerate(files)],
    )
    restored = export_and_import(study, format_name, import_harness.media)
    assert sorted(restored.events[["file", "start"]].values.tolist()) == sorted(
        study.events[["file", "start"]].values.tolist()
    )
    directory = study.root.parent / format_name
    assert not any(set(path.name) & set('<>:"|?*\t') for path in directory.rglob("*"))


def test_video_name_with_unsafe_characters_is_matched_again(import_harness):
    shutil.move(import_harness.write_video("v.mp4"), import_harness.media / "10:00.mp4")
    study = save_study(import_harness.media, ["10:00.mp4"], boxes=[BOX | {"file": "10:00.mp4", "time": 0.2}])
    assert get_rows(export_and_import(study, "mot", import_harness.media).boxes, "file") == [("10:00.mp4",)]


def test_underscored_names_of_older_exports_are_matched(import_harness):
    import_harness.write_audio("10:00:00.wav")
    import_harness.write("10_00_00.txt", "1→2→hoot\n")
    assert get_events(import_harness.load_study()) == [("10:00:00.wav", 1, 2, "hoot")]
