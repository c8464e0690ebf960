"""Tables without times, whose rows label whole recordings."""

import pytest

import chimpbench
from chimpbench.errors import InputError
from chimpbench.formats.recordings.time_columns import is_possible_time_column
from tests.formats.test_table import save_workbook
from tests.helpers.import_harness import count_skipped, count_warnings, get_events, get_reviewed, get_rows

EXPECTED_EVENTS = [("a.wav", 0, 2, "drum"), ("a.wav", 0, 2, "hoot"), ("b.wav", 0, 3, "hoot")]
EXPECTED_REVIEWED = [(name, None, None, "") for name in ("a.wav", "b.wav", "c.wav")]
LONG_TABLE = "clip,behaviour\na.wav,hoot\na.wav,drum\nb.wav,hoot\nc.wav,\n"


@pytest.fixture
def harness(import_harness):
    for seconds, name in enumerate("abcd", start=2):
        import_harness.write_audio(f"site/{name}.wav", seconds)
    return import_harness


@pytest.mark.parametrize(
    ("text", "overrides"),
    [
        (LONG_TABLE, []),
        ("Clips\n\nFile name;Species\nA;hoot\nsite\\a.WAV;drum\na;hoot\nsite/b;hoot\nc;NA\n", []),
        ("file,label\na,hoot\na,drum\nb,hoot\nc,noise\n", ["drop_labels=noise"]),
        ("file,species_1,species_2\na,hoot,drum\nb,,hoot\nc,,\n", []),
        ("file,labels\na,hoot; drum\nb,hoot\nc,\n", ["label_separator=';'"]),
        ("file,hoot,drum,notes\na,1,1,\nb,1,0,faint\nc,0,0,\n", []),
        ("file,hoot,drum\na,x,X\nb,x,\nc,,\nTotal,2,1\n", []),
        ("file,hoot,drum,verified\na,3,1,1\nb,1,0,0\nc,0,0,1\n", ["class_columns=[hoot,drum]"]),
        ("tape,what\na,hoot\na,drum\nb,hoot\nc,\n", ["file_column=tape", "label=what"]),
    ],
)
def test_table_shapes_give_the_same_study(harness, text, overrides):
    harness.write("labels.csv", text)
    study = harness.load_study(*overrides)
    assert get_events(study) == EXPECTED_EVENTS
    assert get_reviewed(study) == EXPECTED_REVIEWED
    assert len(study.recordings) == 4
    assert study.info["label_level"] == "recording"


def test_workbook_sheets_give_the_split(harness):
    header = ["file", "hoot", "drum"]
    sheets = {"train": [header, ["a", True, True], ["c", 0, 0]], "Test": [header, ["b", 1, 0]]}
    save_workbook(harness.annotations / "labels.xlsx", **sheets)
    study = harness.load_study()
    assert get_events(study) == EXPECTED_EVENTS
    assert study.recordings["split"].tolist() == ["train", "test", "train", ""]


def test_constant_columns_are_metadata_and_others_stay_with_events(harness):
    harness.write(
        "t.csv", "file,label,fold,caller,notes\na,hoot,1,Jeje,far\na,drum,1,Jeje,near\nb,hoot,2,,\n"
    )
    study = harness.load_study()
    assert get_rows(study.recordings, "fold caller")[:2] == [("1", "Jeje"), ("2", "")]
    assert get_rows(study.events, "individual notes") == [("Jeje", "near"), ("Jeje", "far"), ("", "")]
    assert "notes" not in study.recordings


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("file,von,bis,label\na,0.5,2,hoot\n", "'von', 'bis' may hold times"),
        ("file,segment id,label\na,1,hoot\na,2,drum\n", "'segment id' may hold times"),
        ("file,call start,species\na,0,hoot\n", "start_column="),
        ("file,project\na,north\nb,south\n", "no column is clearly the label"),
        ("file,hoot,drum,verified\na,1,0,1\n", "class_columns=[hoot,drum]"),
        ("file,hoot,drum,owl\na,1,0,maybe\n", "no column is clearly the label"),
        ("file,hoot,drum\na,1,0\nb,l,1\n", "class_columns=[hoot,drum]"),
        ("file,what,label\na,hoot,\n", "no column is clearly the label"),
        ("file,species,behaviour\na,ape,hoot\n", "label=NAME"),
        ("file,label\na,hoot;drum\nb,hoot\n", "line 2: 'hoot;drum' may be several labels"),
        ("file,label,coder\na,hoot,Ann\na,drum,Bo\n", "annotator=Ann"),
        ("file,label\na,hoot\n,drum\n", "line 3"),
        ("file,label\nz,hoot\n", "missing_media=skip"),
    ],
)
def test_ambiguous_table_is_rejected(harness, text, expected_message):
    assert expected_message in harness.get_error_message(annotations=harness.write("t.csv", text))


@pytest.mark.parametrize("override", ["format=recording_table", "metadata_columns=Tiefe"])
def test_numeric_column_can_be_declared_not_to_be_a_time(harness, override):
    harness.write("t.csv", "file,label,Tiefe\na,hoot,1.5\n")
    assert harness.load_study(override).recordings["Tiefe"][2] == "1.5"


@pytest.mark.parametrize(
    ("column", "cells", "expected"),
    [
        ("Zeitpunkt", ["12"], True),
        ("when", ["0:12-0:15", "1m30s", "all"], True),
        ("t0", ["0", "1"], True),
        ("start date", ["2020-01-31 14:05:00"], True),
        ("DateTime", ["2020-01-31 14:05:00"], False),
        ("duration (s)", ["1.5"], False),
        ("time of day", ["dawn"], False),
        ("recorder", ["12"], False),
        ("plot", ["S10", "S11"], False),
    ],
)
def test_time_column_detection(column, cells, expected):
    assert is_possible_time_column(column, cells, is_constant_per_recording=True) is expected


def test_unknown_marks_and_absent_class_columns_are_not_negatives(harness):
    harness.write("one.csv", "file,hoot,drum\na,1,\nb,0,1\n")
    harness.write("two.csv", "file,hoot,owl\nb,0,0\nc,?,1\n")
    reviewed = get_rows(harness.load_study().reviewed, "file label")
    assert reviewed == [("a.wav", "hoot"), ("b.wav", ""), ("c.wav", "owl")]


def test_unknown_labels_leave_recordings_unreviewed(harness):
    harness.write("t.csv", LONG_TABLE)
    study = harness.load_study("default_label=unknown", "unknown_labels=unknown")
    assert get_events(study) == EXPECTED_EVENTS
    assert get_reviewed(study) == EXPECTED_REVIEWED[:2]


def test_scores_are_model_output(harness):
    harness.write("t.csv", "file,label,confidence\na,hoot,0.9\nb,,\n")
    study = harness.load_study()
    assert study.events["score"].tolist() == [0.9]
    assert study.reviewed["source"].tolist() == ["model", "model"]


def test_duration_without_media(import_harness):
    table_path = import_harness.write("t.csv", "file,label\nclips/a.wav,hoot\n")
    assert "media=" in import_harness.get_error_message()
    assert get_events(import_harness.load_study("duration=4")) == [("a.wav", 0, 4, "hoot")]
    import_harness.write_audio("clips/a.wav", 2)
    table_path = table_path.rename(import_harness.media / "t.csv")
    study = import_harness.load_study(annotations=table_path, media=None)
    assert get_events(study) == [("a.wav", 0, 2, "hoot")]


def test_check_accepts_audio_video_and_images(import_harness):
    import_harness.write_audio("x/a.wav", 2)
    import_harness.write_video("x/b.mp4", frames=5)
    import_harness.write_image("x/c.jpg")
    import_harness.write_image("y/c.jpg", (20, 10))
    import_harness.write("t.csv", "folder,file,ape,owl\nx,a,1,0\nx,b,0,1\nx,c,1,\ny,c,0,1\n")
    study = import_harness.load_study()
    assert study.events["end"].tolist() == pytest.approx([2, 0.2, 0, 0])
    assert study.reviewed["label"].tolist() == ["", "", "ape", ""]
    assert chimpbench.check(f"data.root={study.root}").issues == []


def test_time_of_day_of_an_image_is_not_an_event_time(import_harness):
    import_harness.write_image("a.jpg")
    import_harness.write("t.csv", "file,time,label\na.jpg,14:05:00,ape\n")
    assert "format=recording_table" in import_harness.get_error_message()
    assert get_events(import_harness.load_study("format=recording_table")) == [("a.jpg", 0, 0, "ape")]


def test_table_beside_timed_annotations_is_not_read(harness):
    harness.write("a.txt", "1→2→hoot\n")
    harness.write("species.csv", LONG_TABLE)
    result = harness.run()
    assert get_events(result.study) == [("a.wav", 1, 2, "hoot")]
    assert count_warnings(result, "not read") == 1
    assert "label_level" not in result.study.info
    assert "applies only to format=" in harness.get_error_message("unknown_labels=hoot")


def test_add_rejects_the_other_label_level(harness):
    timed_path = harness.write("a.txt", "1→2→hoot\n")
    table_path = harness.write("t.csv", LONG_TABLE)
    for first_path, second_path in ((timed_path, table_path), (table_path, timed_path)):
        root = harness.load_study(annotations=first_path).root
        assert "another out=" in harness.get_error_message("add=true", annotations=second_path, out=root)


def test_add_replaces_the_rows_of_a_corrected_table(harness):
    harness.write("t.csv", LONG_TABLE.replace("b.wav,hoot", "b.wav,drum"))
    root = harness.load_study().root
    harness.write("t.csv", LONG_TABLE)
    study = harness.load_study("add=true", out=root)
    assert get_events(study) == EXPECTED_EVENTS
    assert study.info["label_level"] == "recording"


def test_export_round_trip(harness):
    harness.write_image("e.jpg")
    harness.write_image("f.jpg")
    harness.write("t.csv", "file,hoot,drum\na,1,1\nb,1,\nc,0,0\ne,1,0\nf,0,0\n")
    study = harness.load_study()
    output_directory = harness.root / "exported"
    chimpbench.export(input=study.root, format="recording_table", out=output_directory)
    imported = harness.load_study(annotations=output_directory)
    assert get_events(imported) == get_events(study)
    assert get_reviewed(imported) == get_reviewed(study)
    assert imported.info == study.info

    result = chimpbench.export(input=study.root, format="raven", out=harness.root / "raven")
    assert len(result.files) == 3
    assert count_skipped(result, "format=recording_table") == 1
    assert count_warnings(result, "timed event") == 1


def test_timed_events_are_not_exported_without_their_times(harness):
    harness.write("a.txt", "1→2→hoot\n")
    with pytest.raises(InputError, match="stores no times"):
        chimpbench.export(input=harness.load_study().root, format="recording_table", out=harness.root / "out")
