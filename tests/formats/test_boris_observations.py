"""BORIS observations: reviewed intervals, double coding, and edited exports."""

import gzip
import json

import pytest

from tests.formats.test_boris import make_project
from tests.helpers.import_harness import count_skipped, count_warnings, get_events, get_reviewed, get_rows

HEADER = "Observation id,Source,Time offset (s),Subject,Behavior,Behavior type,Start (s),Stop (s)\n"
VERSION_7_HEADER = (
    "Observation id,Media file,Total length,FPS,Subject,Behavior,Behavior type,Start (s),Stop (s)\n"
)
TABULAR_HEADER = "Time,Media file path,Total length,Subject,Behavior,Status\n"


def make_export(*coded_events):
    """Return an aggregated export of (observation, subject, behaviour, start, end) on `a.wav`."""
    lines = [
        f"{name},player #1:a.wav,0,{subject},{code},{'POINT' if start == end else 'STATE'},{start},{end}\n"
        for name, subject, code, start, end in coded_events
    ]
    return HEADER + "".join(lines)


@pytest.mark.parametrize("offset", [30, 36000, -5])
def test_interval_is_in_media_time(import_harness, offset):
    observation = {"time offset": offset, "observation time interval": [20, 50]}
    import_harness.write("p.boris", make_project([(offset + 25, "hoot", "")], **observation))
    study = import_harness.load_study()
    assert get_events(study) == [("a.wav", 25, 25, "hoot")]
    assert get_reviewed(study) == [("a.wav", 20, 50, "")]


@pytest.mark.parametrize(
    ("name", "content"),
    [("p.boris", make_project([])), ("e.csv", f"Observation id,o\nPlayer #1,a.wav\n{TABULAR_HEADER}")],
)
def test_observation_without_events_is_unreviewed(import_harness, name, content):
    import_harness.write_audio("a.wav")
    import_harness.write(name, content)
    result = import_harness.run()
    assert get_reviewed(result.study) == []
    assert count_warnings(result, "has no events") == 1
    assert get_reviewed(import_harness.load_study("reviewed=all")) == [("a.wav", None, None, "")]


def test_reviewed_all_excludes_media_that_an_observation_names_but_does_not_review(import_harness):
    for name in "abcd":
        import_harness.write_audio(f"{name}.wav")
    observation = {"file": {"1": ["a.wav", "b.wav"], "2": ["c.wav"]}, "observation time interval": [0, 30]}
    import_harness.write("p.boris", make_project([(1, "hoot", "")], **observation))
    assert get_reviewed(import_harness.load_study("reviewed=all")) == [
        ("a.wav", 0, 30, ""),
        ("d.wav", None, None, ""),
    ]


def test_unknown_behaviour_is_not_a_negative(import_harness):
    import_harness.write("p.boris", make_project([(1, "hoot", ""), (2, "drum", "")]))
    assert get_reviewed(import_harness.load_study("skip_invalid=true")) == [("a.wav", None, None, "hoot")]


def test_export_that_omits_a_played_file_is_rejected(import_harness):
    import_harness.write_audio("a.wav", 10)
    import_harness.write_audio("b.wav")
    import_harness.write("e.csv", f"{VERSION_7_HEADER}o,b.wav,70,0,F1,drum,STATE,25,28\n")
    assert "lasts 70 s" in import_harness.get_error_message()
    study = import_harness.load_study("skip_invalid=true", "reviewed=all")
    assert get_events(study) == []
    assert "b.wav" not in [row[0] for row in get_reviewed(study)]


def test_missing_time_offset_is_reported_and_can_be_set(import_harness):
    import_harness.write_audio("a.wav", 120)
    import_harness.write("e.csv", f"{VERSION_7_HEADER}o,a.wav,120,0,F1,drum,STATE,100,105\n")
    assert count_warnings(import_harness.run(), "time_offset=") == 1
    result = import_harness.run("time_offset=30")
    assert get_events(result.study) == [("a.wav", 70, 75, "drum")]
    assert not result.diagnostics.warnings


def test_stored_time_offset_takes_precedence(import_harness):
    import_harness.write("e.csv", make_export(("o", "F1", "drum", 40, 45)))
    assert get_events(import_harness.load_study("time_offset=30")) == [("a.wav", 40, 45, "drum")]


@pytest.mark.parametrize("override", ["time_offset=3", "observations=o"])
def test_boris_options_are_rejected_for_other_formats(import_harness, override):
    import_harness.write("a.txt", "1→2→hoot\n")
    assert "apply to BORIS files" in import_harness.get_error_message(override)


@pytest.mark.parametrize(
    "content",
    [
        f"Observation id,o\nPlayer #1,old.wav\n{TABULAR_HEADER}2,new.wav,60,F1,hoot,POINT\n",
        f"{HEADER.strip()},Media file name\no,player #1:old.wav,0,F1,hoot,POINT,2,2,new.wav\n",
    ],
)
def test_rows_that_name_unlisted_media_are_rejected(import_harness, content):
    import_harness.write("e.csv", content)
    message = import_harness.get_error_message()
    assert "old.wav" in message
    assert "new.wav" in message


@pytest.mark.parametrize("second_time", [10, 10.067, 11.5])
def test_two_coders_are_rejected_until_one_is_selected(import_harness, second_time):
    second = "cam_B", "F1", "strike", second_time, second_time
    import_harness.write("e.csv", make_export(("cam_A", "F1", "strike", 10, 10), second))
    message = import_harness.get_error_message("skip_invalid=true")
    assert all(word in message for word in ("'cam_A'", "'cam_B'", "observations="))
    result = import_harness.run("observations=[*_A]")
    assert get_events(result.study) == [("a.wav", 10, 10, "strike")]
    assert count_skipped(result, "observations=") == 1
    assert "matches none" in import_harness.get_error_message("observations=[cam_A,cam_C]")


def test_two_coders_in_separate_projects_are_rejected(import_harness):
    import_harness.write("ann.boris", make_project([(10, "hoot", "")]))
    import_harness.write("bob.boris", make_project([(10.2, "hoot", "")]))
    message = import_harness.get_error_message()
    assert all(word in message for word in ("ann.boris", "bob.boris", "annotations="))


@pytest.mark.parametrize(
    "second", [("two", "F2", "eat", 1, 30), ("two", "F1", "call", 1, 30), ("two", "F1", "eat", 30, 50)]
)
def test_observations_of_other_subjects_behaviours_or_times_merge(import_harness, second):
    import_harness.write("e.csv", make_export(("one", "F1", "eat", 1, 30), second))
    assert len(import_harness.load_study().events) == 2


def test_project_and_its_export_are_imported_once(import_harness):
    import_harness.write_audio("a.wav")
    import_harness.write("p.boris", make_project([(10, "hoot", "")]))
    import_harness.write("e.csv", make_export(("first", "F1", "hoot", 10, 10)))
    assert get_events(import_harness.load_study()) == [("a.wav", 10, 10, "hoot")]


def test_repeated_row_is_imported_once(import_harness):
    import_harness.write("e.csv", make_export(*[("o", "F1", "eat", 1, 2)] * 2))
    result = import_harness.run()
    assert (len(result.study.events), count_skipped(result, "repeats")) == (1, 1)


def test_compressed_project_is_read(import_harness):
    import_harness.write("one.boris", make_project([(1, "hoot", "")]))
    compressed = gzip.compress(json.dumps(make_project([(2, "hoot", "")], ["b.wav"])).encode())
    import_harness.write("two.boris.gz", compressed)
    assert get_events(import_harness.load_study()) == [("a.wav", 1, 1, "hoot"), ("b.wav", 2, 2, "hoot")]
    import_harness.write("two.boris.gz", compressed[:-20])
    assert "two.boris.gz: not a complete gzip" in import_harness.get_error_message()


@pytest.mark.parametrize("overrides", [(), ("metadata_columns=[Site]",)])
def test_added_columns_are_imported_in_any_position(import_harness, overrides):
    import_harness.write(
        "e.csv",
        "Subject,Behavior,Behavior type,Start (s),Stop (s),Observation id,Source,FPS,Site,Hand\n"
        "F1,eat,STATE,2,6,o,player #1:a.wav,25,north,left\n"
        "F1,eat,STATE,7,8,o,player #1:a.wav,25,north,right\n",
    )
    study = import_harness.load_study(*overrides)
    assert get_rows(study.recordings, "file site") == [("a.wav", "north")]
    assert list(study.events["Hand"]) == ["left", "right"]


@pytest.mark.parametrize(
    ("header", "cells", "overrides"),
    [
        ("Behavior_type,Start_sec,Stop_sec,Duration_sec", "STATE,2.5,9,6.5", ()),
        (
            "Behavior.type,t0,t1",
            "STATE,2.5,9",
            ("start_column=t0", "end_column=t1", "file_column=Observation.id"),
        ),
        ("behavior_type,start_ms,stop_ms", "STATE,2500,9000", ()),
        ("Behavior.type,Start..s.,Duration..s.", "STATE,2.5,6.5", ()),
        ("Time.offset..s.,Start..s.,Stop..s.", "10,12.5,19", ()),
    ],
)
def test_export_with_renamed_columns_is_read(import_harness, header, cells, overrides):
    import_harness.write_audio("nestA.wav")
    import_harness.write_audio("nestB.wav")
    import_harness.write(
        "e.csv",
        f'"",Observation.id,Subject,Behavior,Comment.start,{header}\n'
        f"1,nestA,Ada,eat,NA,{cells}\n2,nestB,NA,eat,NA,{cells}\n",
    )
    study = import_harness.load_study(*overrides)
    assert list(study.recordings.columns) == ["file"]
    assert get_events(study, "individual") == [
        ("nestA.wav", 2.5, 9, "eat", "Ada"),
        ("nestB.wav", 2.5, 9, "eat", ""),
    ]


def test_start_and_stop_rows_are_paired_despite_stop_column(import_harness):
    import_harness.write(
        "e.csv",
        "Observation id,Subject,Behavior,Behavior type,Start (s),Stop (s)\n"
        "a,F1,eat,START,2,2\na,F1,eat,STOP,6,6\n",
    )
    assert get_events(import_harness.load_study()) == [("a", 2, 6, "eat")]
