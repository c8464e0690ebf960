import shutil
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from chimpbench.formats import importing
from chimpbench.formats.options import ImportOptions
from chimpbench.study.tables import Study
from tests.helpers.import_harness import (
    count_skipped,
    count_warnings,
    get_boxes,
    get_events,
    get_reviewed,
    get_rows,
    read_directory,
)

HEADER = "file,start,end,label\n"


@pytest.fixture
def add_file(import_harness):
    """Return a function that writes an annotation file and adds it to `import_harness.root / "study"`."""
    import_harness.write_audio("a.wav", 20)
    import_harness.write_audio("b.wav", 20)

    def write_and_import(name: str, text: str, *overrides: str):
        path = import_harness.write(name, text)
        return import_harness.run("add=true", *overrides, annotations=path, out=import_harness.root / "study")

    return write_and_import


def test_corrected_file_replaces_only_rows_of_its_origin(import_harness, add_file):
    import_harness.write("first/a.txt", "1→2→hoot\n3→4→hoot\n7→8→hoot\n")
    import_harness.write("second/a.txt", "7→8→hoot\n9→10→hoot\n")
    study_directory = import_harness.load_study(out=import_harness.root / "study").root
    with (study_directory / "events.csv").open("a") as file:
        file.write(f"{(import_harness.media / 'a.wav').as_posix()},15,16,hoot\n")
    study = add_file("first/a.txt", "1→2→hoot\n3.5→4→hoot\n").study
    assert sorted(study.events["start"]) == [1, 3.5, 7, 9, 15]
    assert get_reviewed(study) == [("a.wav", None, None, "")]
    assert ",3.0,4.0,hoot" in (study_directory / "replaced-events.csv").read_text()
    original_files = read_directory(study_directory)
    add_file("first/a.txt", "1→2→hoot\n3.5→4→hoot\n")
    assert read_directory(study_directory) == original_files
    assert sorted(add_file("second/a.txt", "").study.events["start"]) == [1, 3.5, 15]


def test_user_edits_are_preserved_by_reimport(add_file):
    study_directory = add_file("a.txt", "1→2→hoot\n3→4→hoot\n5→6→hoot\n").study.root
    study = Study.load(study_directory)
    study.events = study.events.iloc[:2].assign(start=[1.25, 3], n_beats=["", "7"])
    study.reviewed["end"] = 10.0
    study.save()
    result = add_file("a.txt", "1→2→hoot\n3→4→hoot\n5→6→hoot\n8→9→hoot\n")
    assert get_rows(result.study.events, "start n_beats") == [(1.25, ""), (3, "7"), (8, "")]
    assert get_reviewed(result.study) == [("a.wav", None, 10, "")]
    assert count_skipped(result, "edited or deleted") == 2


def test_corrected_cells_and_removed_recordings_are_applied(add_file):
    add_file("t.csv", "file,start,end,label,context\na,1,2,hoot,feed\na,3,4,hoot,rest\nb,1,2,hoot,feed\n")
    study = add_file("t.csv", "file,start,end,label,context\na,1,2,hoot,travel\na,3,4,hoot,rest\n").study
    assert get_events(study, "context") == [
        ("a.wav", 1, 2, "hoot", "travel"),
        ("a.wav", 3, 4, "hoot", "rest"),
    ]
    assert get_reviewed(study) == [("a.wav", None, None, "")]


def test_corrected_file_keeps_the_labels_it_was_reviewed_for(add_file):
    add_file("a.txt", "1→2→hoot\n3→4→bark\n")
    add_file("b.txt", "1→2→drum\n3→4→bark\n")
    study = add_file("a.txt", "1→2→hoot\n5→6→grunt\n").study
    assert sorted(get_rows(study.reviewed, "file label")) == [
        *(("a.wav", label) for label in ("bark", "grunt", "hoot")),
        *(("b.wav", label) for label in ("bark", "drum")),
    ]


def test_other_batches_and_selections_of_a_file_are_added(add_file):
    add_file("t.csv", f"{HEADER}a,1,2,hoot\n")
    add_file("t.csv", f"{HEADER}b,1,2,hoot\nb,3,4,drum\n", "keep_labels=hoot")
    study = add_file("t.csv", f"{HEADER}b,1,2,hoot\nb,3,4,drum\n", "keep_labels=drum").study
    assert get_events(study) == [("a.wav", 1, 2, "hoot"), ("b.wav", 1, 2, "hoot"), ("b.wav", 3, 4, "drum")]


def test_corrected_track_replaces_its_boxes_after_the_project_is_moved(import_harness):
    text = "1,1,10,20,30,40,1,-1,-1,-1\n2,1,{},20,30,40,1,-1,-1,-1\n"
    import_harness.write("v.txt", text.format(10))
    study_directory = import_harness.load_study("format=mot", "fps=25").root
    moved_directory = shutil.copytree(study_directory, import_harness.root / "moved/study")
    path = import_harness.root / "moved/annotations/v.txt"
    path.parent.mkdir()
    path.write_text(text.format(50))
    first_box, second_box = get_boxes(
        import_harness.load_study("format=mot", "fps=25", "add=true", annotations=path, out=moved_directory)
    )
    assert second_box[1] - first_box[1] == 40


def test_overlap_with_a_row_of_unknown_origin_is_reported(add_file):
    study_directory = add_file("a.txt", "1→2→hoot\n").study.root
    (study_directory / "provenance.json").unlink()
    result = add_file("a.txt", "1.5→2→hoot\n")
    assert len(result.study.events) == 2
    assert count_warnings(result, "Both were kept") == 1


def test_damaged_provenance_is_rejected(import_harness, add_file):
    study_directory = add_file("a.txt", "1→2→hoot\n").study.root
    (study_directory / "provenance.json").write_text("")
    assert "provenance.json is damaged" in import_harness.get_error_message("add=true", out=study_directory)


@pytest.mark.parametrize("study_exists", [True, False])
def test_concurrent_imports_preserve_all_events(import_harness, add_file, monkeypatch, study_exists):
    if study_exists:
        add_file("empty/a.txt", "")
    barrier = Barrier(2, timeout=60)
    read_annotations = importing.read_annotations

    def read_after_both_have_loaded(import_state):
        barrier.wait()
        read_annotations(import_state)

    monkeypatch.setattr(importing, "read_annotations", read_after_both_have_loaded)
    paths = [import_harness.write("a.txt", "1→2→hoot\n"), import_harness.write("b.txt", "3→4→hoot\n")]
    options = [
        ImportOptions(path, import_harness.root / "study", import_harness.media, add=True) for path in paths
    ]
    with ThreadPoolExecutor(2) as executor:
        list(executor.map(importing.import_study, options))
    assert sorted(get_events(Study.load(import_harness.root / "study"))) == [
        ("a.wav", 1, 2, "hoot"),
        ("b.wav", 3, 4, "hoot"),
    ]


def test_ignore_regions_are_added_and_replaced(import_harness):
    def write_crowd(name: str, x: int):
        import_harness.write_image(f"{name}.jpg")
        crowd = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [x, 0, 10, 10], "iscrowd": 1}
        images = [{"id": 1, "file_name": f"{name}.jpg"}]
        categories = [{"id": 1, "name": "ape"}]
        return import_harness.write(
            f"{name}.json", {"images": images, "categories": categories, "annotations": [crowd]}
        )

    for name, x in (("a", 10), ("b", 20), ("a", 30)):
        study = import_harness.load_study(
            "add=true", annotations=write_crowd(name, x), out=import_harness.root / "study"
        )
    assert get_rows(study.ignore_regions, "file x1") == [("b.jpg", 20), ("a.jpg", 30)]
