import pytest

import chimpbench
from chimpbench.cli import main
from chimpbench.errors import InputError
from chimpbench.formats.registry import READERS
from chimpbench.study.tables import Study
from tests.formats.test_audio_formats import ELAN, make_textgrid
from tests.formats.test_boris import make_project
from tests.helpers.import_harness import (
    RAVEN,
    count_skipped,
    count_warnings,
    get_events,
    get_reviewed,
    read_directory,
)

VALID_FILES = {
    "a.TextGrid": make_textgrid((0, 1, "hoot"), (1, 2, "bark")),
    "a.eaf": ELAN,
    "a.boris": make_project([(1, "hoot", "")]),
    "a.json": {"images": [{"id": 1, "file_name": "a.jpg"}], "categories": [], "annotations": []},
    "a.selections.txt": f"{RAVEN}→Species\n1→S→1→1→2→hoot\n2→S→1→3→44.5→hoot\n",
    "a.csv": "file,start,end,label\na,1,2,hoot\na,3,44.5,hoot\n",
    "a.txt": "1→2→hoot\n3→44.5→hoot\n",
    "mot.txt": "1,1,10,20,30,40,1,-1,-1,-1\n2,1,10,20,30,40,1,-1,-1,-1\n",
}


@pytest.fixture
def study_directory(import_harness):
    """Return the directory of a study with one hoot in a.wav, and with b.wav unreviewed."""
    import_harness.write_audio("a.wav")
    import_harness.write_audio("b.wav")
    return import_harness.load_study(annotations=import_harness.write("first/a.txt", "1→2→hoot\n")).root


@pytest.mark.parametrize("name", VALID_FILES)
def test_truncated_file_is_rejected_with_its_line_and_study_is_unchanged(
    import_harness, study_directory, name, capsys
):
    path = import_harness.write(name, VALID_FILES[name])
    original_files = read_directory(study_directory)
    path.write_bytes(path.read_bytes()[:-8])
    assert main(["import", f"annotations={path}", f"out={study_directory}", "add=true", "fps=25"]) == 2
    assert f"{name} line " in capsys.readouterr().err
    assert read_directory(study_directory) == original_files


def test_table_truncated_in_its_header_is_rejected(import_harness):
    import_harness.write("a.txt", f"{RAVEN}→Low Fr")
    assert "a.txt line 1: the file stops in its header" in import_harness.get_error_message()


def test_file_truncated_in_its_last_label_raises_a_warning(import_harness):
    import_harness.write("a.csv", VALID_FILES["a.csv"][:-3])
    assert count_warnings(import_harness.run(), "cut off") == 1


@pytest.mark.parametrize("name", READERS)
def test_file_of_another_format_is_rejected(import_harness, name):
    other_name = "a.boris" if name != "boris" else "a.eaf"
    assert f"{other_name} line" in import_harness.get_error_message(
        annotations=import_harness.write(other_name, VALID_FILES[other_name]), format=name
    )


@pytest.mark.parametrize(
    ("name", "text", "expected_message"),
    [
        ("a.eaf", '<!DOCTYPE a [<!ENTITY b "c">]><ANNOTATION_DOCUMENT>&b;</ANNOTATION_DOCUMENT>', "entities"),
        ("a.xml", "<a>" * 5000, "nested"),
        ("a.json", "[" * 100_000, "nested"),
        ("a.xlsx", "file,start,end\n", "not a workbook"),
        ("a.txt", "RIFF\0\0", "not text"),
    ],
    ids=range(5),
)
def test_malformed_or_deeply_nested_file_is_rejected(import_harness, name, text, expected_message):
    import_harness.write(name, text)
    assert expected_message in import_harness.get_error_message()


def test_identical_rerun_succeeds_and_different_output_requires_overwrite(import_harness, study_directory):
    keywords = {"annotations": import_harness.annotations / "first", "out": study_directory}
    original_files = read_directory(study_directory)
    import_harness.run(**keywords)
    assert "overwrite=true" in import_harness.get_error_message("rename_labels=[hoot=bark]", **keywords)
    assert read_directory(study_directory) == original_files
    study = import_harness.load_study("rename_labels=[hoot=bark]", "overwrite=true", **keywords)
    assert study.classes == ["bark"]


def test_input_directory_is_rejected_as_output_directory(import_harness, study_directory, monkeypatch):
    assert "never written to" in import_harness.get_error_message(out=import_harness.media)
    assert "never written to" in import_harness.get_error_message(out=import_harness.annotations)
    monkeypatch.chdir(import_harness.media)
    assert "never written to" in import_harness.get_error_message(out=None)
    with pytest.raises(InputError, match="never written to"):
        chimpbench.export(input=study_directory, format="raven", out=import_harness.media)


def test_add_preserves_reviewed_intervals_and_is_idempotent(import_harness, study_directory):
    keywords = {
        "annotations": import_harness.write("second/b.txt", "3→4→hoot\n"),
        "out": study_directory,
        "reviewed_source": "proposal",
    }
    study = import_harness.load_study("add=true", **keywords)
    assert get_reviewed(study, "source") == [
        ("a.wav", None, None, "", "full"),
        ("b.wav", None, None, "", "proposal"),
    ]
    original_files = read_directory(study_directory)
    assert count_skipped(import_harness.run("add=true", **keywords), "already has it") == 1
    assert read_directory(study_directory) == original_files


def test_adding_a_new_label_creates_no_false_negatives(import_harness, study_directory):
    study = import_harness.load_study(
        "add=true", annotations=import_harness.write("second/b.txt", "3→4→drum\n"), out=study_directory
    )
    assert get_reviewed(study) == [("a.wav", None, None, "hoot"), ("b.wav", None, None, "drum")]


def test_add_keeps_recordings_reviewed_in_a_study_without_reviewed_table(import_harness):
    import_harness.write_audio("old.wav")
    import_harness.write_audio("new.wav")
    import_harness.write_audio("unreviewed.wav")
    root = import_harness.root / "manual study"
    root.mkdir()
    (root / "recordings.csv").write_text("file,site\n../media/old.wav,Bossou\n")
    import_harness.write("new.txt", "1→2→hoot\n")
    study = import_harness.load_study("add=true", out=root)
    assert study.files[0] == "../media/old.wav"
    assert list(study.recordings["site"]) == ["Bossou", "", ""]
    assert [row[0] for row in get_reviewed(study)] == ["old.wav", "new.wav"]


def test_unreadable_recording_does_not_fail_the_others(import_harness, capsys):
    import_harness.write_audio("a.wav")
    import_harness.write_audio("b.wav").write_bytes(b"not audio")
    import_harness.write("a.txt", "1→2→=1+1\n")
    import_harness.write("b.txt", "1→2→hoot\n")
    inputs = [f"annotations={import_harness.annotations}", f"media={import_harness.media}"]
    assert main(["import", *inputs, f"out={import_harness.root}/s"]) == 1
    study = Study.load(import_harness.root / "s")
    assert list(study.recordings["status"]) == ["", "failed"]
    assert get_events(study)[0] == ("a.wav", 1, 2, "=1+1")
    assert ",=1+1" not in (import_harness.root / "s" / "events.csv").read_text()
    assert "b.wav" in capsys.readouterr().err


@pytest.mark.parametrize(
    "override",
    ["format=ravn", "fps=0", "size=big", "overwrite=no", "encoding=x", "timezone=Mars", "rename_labels=[a]"],
)
def test_invalid_override_is_named_in_the_error(import_harness, override):
    import_harness.write("a.txt", "1→2→hoot\n")
    assert import_harness.get_error_message(override).startswith(override.partition("=")[0])


def test_study_inside_the_annotation_directory_is_not_imported(import_harness):
    import_harness.write("a.txt", "1→2→hoot\n")
    import_harness.run(out=import_harness.annotations / "previous")
    result = import_harness.run()
    assert list(result.formats) == ["audacity"]
    assert count_warnings(result, "a study already") == 1
