"""A directory of media for each class."""

import pytest

import chimpbench
from tests.helpers.import_harness import count_warnings, get_events, get_rows


@pytest.fixture
def harness(import_harness):
    import_harness.annotations = import_harness.media
    return import_harness


def write_clips(harness, *names):
    """Write audio files that last 1 s, 2 s and so on, so that none is a copy of another."""
    for seconds, name in enumerate(names, start=1):
        harness.write_audio(name, seconds)


@pytest.mark.parametrize("has_media_option", [False, True])
def test_directories_are_labels(harness, has_media_option):
    names = "hoot/a.wav", "drum/day1/a.wav", "noise/c.wav", "todo/d.wav", "e.wav"
    write_clips(harness, *names, "hoot/._a.wav", ".git/f.wav")
    harness.write("README.txt", "Clips by class\n")
    harness.write("notes.txt", "")
    media = harness.media if has_media_option else None
    result = harness.run("drop_labels=noise", "unknown_labels=todo", media=media)
    study = result.study
    assert get_events(study) == [("a.wav", 0, 2, "drum"), ("a.wav", 0, 1, "hoot")]
    assert get_rows(study.reviewed, "file label") == [("a.wav", ""), ("a.wav", ""), ("c.wav", "")]
    assert list(study.recordings.columns) == ["file"]
    assert len(study.recordings) == 5
    assert study.info["label_level"] == "recording"
    assert count_warnings(result, "class_depth=2") == 1
    assert {path.name for path in result.diagnostics.other_files} == {"README.txt", "notes.txt"}
    assert chimpbench.check(f"data.root={study.root}").failed == []


@pytest.mark.parametrize("template", ["{split}/{label}", "{label}/{split}"])
def test_split_directories_give_the_split(harness, template):
    cases = ("train", "drum"), ("Validation", "hoot"), ("test", "hoot")
    directories = [template.format(split=split, label=label) for split, label in cases]
    write_clips(harness, *(f"{directory}/{index}.wav" for index, directory in enumerate(directories)))
    study = harness.load_study()
    rows = get_rows(study.events.merge(study.recordings), "file label split")
    assert sorted(rows) == [("0.wav", "drum", "train"), ("1.wav", "hoot", "val"), ("2.wav", "hoot", "test")]


def test_class_may_be_named_train(harness):
    write_clips(harness, "car/a.wav", "train/b.wav")
    assert harness.load_study().classes == ["car", "train"]


def test_class_depth_selects_the_level(harness):
    write_clips(harness, "north/drum/a.wav", "south/hoot/b.wav")
    study = harness.load_study("class_depth=2", path_pattern="{site}/*/*")
    assert study.classes == ["drum", "hoot"]
    assert study.recordings["site"].tolist() == ["north", "south"]


def test_copies_and_links_are_one_recording_with_every_label(harness):
    original_path = harness.write_audio("drum/a.wav", 1)
    harness.write_audio("hoot/renamed.wav", 1)
    harness.write_audio("scream/a.wav", 2)
    (harness.media / "scream/link.wav").symlink_to(original_path)
    study = harness.load_study("reviewed=all")
    expected_events = [("a.wav", 0, 1, label) for label in ("drum", "hoot", "scream")]
    assert get_events(study) == [*expected_events, ("a.wav", 0, 2, "scream")]
    assert len(study.recordings) == 2


def test_copy_in_another_split_is_rejected(harness):
    write_clips(harness, "train/drum/a.wav", "test/hoot/b.wav")
    harness.write_audio("test/drum/a.wav", 1)
    assert "two splits" in harness.get_error_message()
    study = harness.load_study("skip_invalid=true")
    assert get_rows(study.recordings, "file split") == [("b.wav", "test"), ("a.wav", "train")]


@pytest.mark.parametrize(
    ("names", "other_file", "expected_message"),
    [
        (["north/a.wav", "south/b.wav"], "north/a.lab", "a.lab may hold annotations"),
        (["north/a.wav", "south/b.wav"], "labels.csv", "labels.csv may hold annotations"),
        (["audio/drum/a.wav", "audio/hoot/b.wav"], "README.md", "only one directory"),
        (["train/drum/a.wav", "extra/hoot/b.wav"], "README.md", "class_depth=2"),
        (["train/a.wav", "test/b.wav"], "README.md", "no media file is in a class directory"),
    ],
)
def test_ambiguous_layout_is_rejected(harness, names, other_file, expected_message):
    write_clips(harness, *names)
    harness.write(other_file, "some text\n")
    assert expected_message in harness.get_error_message()


@pytest.mark.parametrize(
    ("name", "text", "expected_classes"),
    [("north/a.txt", "", []), ("labels.csv", "file,label\nnorth/a.wav,hoot\n", ["hoot"])],
)
def test_annotation_files_take_precedence(harness, name, text, expected_classes):
    write_clips(harness, "north/a.wav", "south/b.wav")
    harness.write(name, text)
    assert harness.load_study().classes == expected_classes
    assert harness.load_study("format=class_directories").classes == ["north", "south"]


def test_add_imports_only_new_images(harness):
    harness.write_image("ape/a.jpg")
    harness.write_image("owl/b.jpg", (20, 10))
    root = harness.load_study(media=None).root
    harness.write_image("owl/c.jpg", (30, 10))
    study = harness.load_study("add=true", media=None, out=root)
    assert get_events(study) == [("a.jpg", 0, 0, "ape"), ("b.jpg", 0, 0, "owl"), ("c.jpg", 0, 0, "owl")]
    assert chimpbench.check(f"data.root={root}").failed == []
