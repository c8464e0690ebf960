"""BORIS projects and exports: file sequences, time offsets and state pairing."""

import pytest

from tests.helpers.import_harness import count_skipped, count_warnings, get_events, get_reviewed, get_rows

VERSION_8_HEADER = (
    "Observation id,Observation type,Source,Time offset (s),Media duration (s),FPS,year,"
    "Subject,Behavior,Behavior type"
)
EXPECTED_SPLIT_EVENTS = [("a.wav", 58, 60, "crack"), ("b.wav", 0, 0, "hoot"), ("b.wav", 0, 3, "crack")]


def make_project(rows, files=("a.wav",), **overrides):
    """Return a project with one observation of (time, behaviour, modifier) `rows`. Each file lasts 60 s."""
    ethogram = {
        "0": {"code": "crack", "type": "State event", "category": "tool use"},
        "1": {"code": "hoot", "type": "Point event"},
    }
    paths = [f"C:\\videos\\{name}" for name in files]
    observation = {
        "type": "MEDIA",
        "file": {"1": paths},
        "media_info": {"length": dict.fromkeys(paths, 60)},
        "events": [[time, "F1", code, modifier, ""] for time, code, modifier in rows],
    }
    return {"behaviors_conf": ethogram, "observations": {"first": observation | overrides}}


def make_tabular_export(rows):
    lines = [
        f"o,Media file(s),player #1:a.wav,0,60.000,25,2012,F1,crack,{kind},{time},a.wav\n"
        for kind, time in rows
    ]
    return f"{VERSION_8_HEADER},Time,Media file name\n{''.join(lines)}"


def test_project_times_are_mapped_to_files_without_offset(import_harness):
    rows = [(68, "crack", ""), (70, "hoot", ""), (73, "crack", "")]
    import_harness.write(
        "p.boris",
        make_project(
            rows, ["a.wav", "b.wav"], **{"time offset": 10, "independent_variables": {"Site": "Bossou"}}
        ),
    )
    study = import_harness.load_study()
    assert get_events(study) == EXPECTED_SPLIT_EVENTS
    assert set(study.events["individual"]) == {"F1"}
    assert get_rows(study.recordings, "file site") == [("a.wav", "Bossou"), ("b.wav", "Bossou")]
    assert import_harness.load_study("label=Behavioral category").classes == ["tool use", "unlabelled"]


def test_aggregated_export_durations_override_row_file_name(import_harness):
    common_cells = (
        "o,Media file,player #1:D:/a.wav;D:/b.wav|player #2:D:/c.wav,10,60.000;60.000|99.000,25;25,2012"
    )
    import_harness.write(
        "e.csv",
        f"{VERSION_8_HEADER},Start (s),Stop (s),Media file name\n"
        f"{common_cells},No focal subject,hoot,POINT,70.000,70.000,D:/a.wav\n"
        f"{common_cells},No focal subject,crack,STATE,68.000,73.000,D:/a.wav\n",
    )
    result = import_harness.run()
    assert get_events(result.study) == EXPECTED_SPLIT_EVENTS
    assert set(result.study.events["individual"]) == {""}
    assert set(result.study.recordings["year"]) == {"2012"}
    assert count_warnings(result, "not in the file that BORIS names") == 1


def test_older_exports_use_measured_durations(import_harness):
    import_harness.write_audio("a.wav")
    import_harness.write_audio("b.wav")
    import_harness.write(
        "e.tsv",
        "Observation id→o\n\nPlayer #1→a.wav\nPlayer #1→b.wav\nTime offset (s)→1.5\n\n"
        "Time→Media file path→Total length→Subject→Behavior→Status\n"
        "59.5→a.wav→120→F1→crack→START\n61.5→b.wav→120→F1→hoot→POINT\n64.5→b.wav→120→F1→crack→STOP\n",
    )
    assert get_events(import_harness.load_study()) == EXPECTED_SPLIT_EVENTS
    import_harness.write(
        "e.tsv",
        "o→2013-01-05 10:00:00→b.wav→120→25→F1→hoot→→→POINT→60→60→NA→→\n"
        "o→2013-01-05 10:00:00→a.wav→120→25→F1→crack→→→STATE→58→63→5→→\n",
    )
    assert get_events(import_harness.load_study()) == EXPECTED_SPLIT_EVENTS


def test_late_stop_is_clipped_and_missing_stop_is_rejected_or_unreviewed(import_harness):
    import_harness.write("e.csv", make_tabular_export([("START", 10), ("START", 58), ("STOP", 60.004)]))
    assert "e.csv line 2: 'crack' by 'F1' at 10 s is unpaired" in import_harness.get_error_message()
    result = import_harness.run("skip_invalid=true")
    assert get_events(result.study) == [("a.wav", 58, 60, "crack")]
    assert get_reviewed(result.study) == [("a.wav", 0, 10, "crack"), ("a.wav", 58, None, "crack")]
    assert count_skipped(result, "unpaired") == 1


def test_states_pair_by_modifier_and_unpaired_row_affects_only_its_behaviour(import_harness):
    rows = [
        (1, "crack", "left"),
        (2, "crack", "right"),
        (3, "crack", "left"),
        (4, "crack", "right"),
        (5, "hoot", ""),
    ]
    import_harness.write("p.boris", make_project(rows))
    assert get_events(import_harness.load_study(), "modifiers")[:2] == [
        ("a.wav", 1, 3, "crack", "left"),
        ("a.wav", 2, 4, "crack", "right"),
    ]
    import_harness.write("p.boris", make_project(rows[1:]))
    assert "observation 'first', row 2" in import_harness.get_error_message()
    assert get_reviewed(import_harness.load_study("skip_invalid=true")) == [("a.wav", None, None, "hoot")]
    assert get_events(import_harness.load_study("drop_labels=crack")) == [("a.wav", 5, 5, "hoot")]


def test_observation_interval_is_the_reviewed_interval(import_harness):
    import_harness.write(
        "p.boris",
        make_project([(40, "hoot", "")], ["a.wav", "b.wav"], **{"observation time interval": [30, 70]}),
    )
    assert get_reviewed(import_harness.load_study()) == [("a.wav", 30, None, ""), ("b.wav", 0, 10, "")]


@pytest.mark.parametrize(("time", "expected_text"), [(1.7e9, "is a date"), (90, "outside")])
def test_times_outside_media_time_are_rejected(import_harness, time, expected_text):
    import_harness.write("p.boris", make_project([(time, "hoot", "")]))
    assert expected_text in import_harness.get_error_message()


def test_comma_before_three_digits_is_decimal_separator(import_harness):
    import_harness.write(
        "e.tsv",
        make_tabular_export([("START", "1;500"), ("STOP", "2;250")]).replace(",", "→").replace(";", ","),
    )
    assert get_events(import_harness.load_study()) == [("a.wav", 1.5, 2.25, "crack")]
