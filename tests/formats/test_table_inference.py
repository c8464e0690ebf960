"""What is inferred from a table's header and cells: units, the label, states and missing values."""

import time

import pytest

from tests.formats.test_table import save_workbook
from tests.helpers.import_harness import RAVEN, get_events, get_reviewed


def import_times(import_harness, unit, start, end):
    import_harness.write("a.csv", f"Start{unit},End{unit},label\n{start},{end},hoot\n")
    return get_events(import_harness.load_study(f"start_column=Start{unit}", f"end_column=End{unit}"))


@pytest.mark.parametrize(
    ("unit", "start", "end"),
    [
        (" (s.ms)", "61.5", "62"),
        (" (mm:ss.ms)", "1:01.5", "1:02"),
        (" (min:sec)", "1:01.5", "1:02"),
        (" (hh:mm:ss.ms)", "0:01:01.5", "0:01:02"),
        ("Ms", "61500", "62000"),
        ("ms", "61500", "62000"),
        ("_millis", "61500", "62000"),
    ],
)
def test_time_unit_is_inferred_from_header(import_harness, unit, start, end):
    assert import_times(import_harness, unit, start, end) == [("a", 61.5, 62, "hoot")]


@pytest.mark.parametrize(
    ("start_column", "end_column", "cells"),
    [
        ("Start (min.sec)", "End (min.sec)", "1.30,1.45"),
        ("Start (hh:mm)", "End (hh:mm)", "1:30,1:45"),
        ("Start (hours)", "End (hours)", "1,2"),
        ("Start (us)", "End (us)", "1000,2000"),
        ("Start (ms)", "End (ms)", "0:01.5,0:02"),
        ("Start (ms)", "End", "1000,2000"),
    ],
)
def test_ambiguous_time_unit_is_rejected(import_harness, start_column, end_column, cells):
    import_harness.write("a.csv", f"{start_column},{end_column},label\n{cells},hoot\n")
    assert "time_unit=" in import_harness.get_error_message(
        f"start_column={start_column}", f"end_column={end_column}"
    )


def test_unrecognised_end_column_does_not_turn_events_into_points(import_harness):
    import_harness.write("a.csv", "start,call length,label\n1,2,hoot\n")
    assert "'call length'" in import_harness.get_error_message()
    assert get_events(import_harness.load_study("end_column=start")) == [("a", 1, 1, "hoot")]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("Duration,Notes", "2,faint"),
        ("Notes", "faint"),
        ("Observer,Date", "Ann,2012-01-31"),
        ("X,Peak", "1,440.5"),
        ("Call quality", "good"),
        ("Vegetation", "dense"),
        ("Call", "1"),
    ],
)
def test_non_label_column_is_not_inferred_as_label(import_harness, header, cells):
    import_harness.write("a.csv", f"Start,End,{header}\n11,13,{cells}\n")
    import_harness.write("b.txt", f"{RAVEN}→{header}\n1→S→1→11→13→{cells}\n".replace(",", "→"))
    assert get_events(import_harness.load_study("default_label=gibbon")) == [
        ("a", 11, 13, "gibbon"),
        ("b", 11, 13, "gibbon"),
    ]


def test_column_with_unknown_name_requires_label_option(import_harness):
    import_harness.write("a.csv", "start,end,Vegetation\n1,2,dense\n")
    assert "'Vegetation' with label=NAME" in import_harness.get_error_message()
    assert get_events(import_harness.load_study("label=Vegetation")) == [("a", 1, 2, "dense")]


@pytest.mark.parametrize(
    "text",
    [
        "time,behaviour,subject,type\n1,groom,A,start\n2,groom,B,START\n3,bark,A,POINT\n"
        "4,groom,A,stop\n6,groom,B,STOP\n",
        "time,behaviour,subject\n1,groom start,A\n2,groom_start,B\n3,bark,A\n4,groom end,A\n6,stop groom,B\n",
    ],
)
def test_start_and_stop_rows_are_paired(import_harness, text):
    import_harness.write("a.csv", text)
    expected = [("a", 1, 4, "groom", "A"), ("a", 2, 6, "groom", "B"), ("a", 3, 3, "bark", "A")]
    assert get_events(import_harness.load_study(), "individual") == expected
    import_harness.write("a.csv", "".join(text.splitlines(keepends=True)[:-1]))
    assert "a.csv line 3: this 'groom' start has no stop" in import_harness.get_error_message()
    assert get_reviewed(import_harness.load_study("skip_invalid=true")) == [("a", None, None, "bark")]


@pytest.mark.parametrize(
    "text",
    [
        '"","file","start","end","type","subject","x"\n"1","a",1,2,"hoot",NA,NA\n"2","b",NA,NA,NA,NA,NA\n',
        '"file"→"start"→"end"→"type"→"subject"\n"1"→"a"→1→2→"hoot"→NA\n"2"→"b"→NA→NA→NA→NA\n',
        "...1,file,start,end,type,subject,x\n1,a,1,2,hoot,NA,NA\n2,b,NA,NA,NA,NA,NA\n",
    ],
    ids=["write.csv", "write.table", "readr"],
)
def test_table_saved_by_r_is_read(import_harness, text):
    import_harness.write("t.csv", text)
    study = import_harness.load_study()
    assert get_events(study, "individual") == [("a", 1, 2, "hoot", "")]
    assert [row[0] for row in get_reviewed(study)] == ["a", "b"]


def test_start_and_stop_rows_with_end_column_are_rejected(import_harness):
    import_harness.write("a.csv", "start,end,behaviour,type\n1,1,groom,START\n4,4,groom,STOP\n")
    assert "end_column=start" in import_harness.get_error_message()
    assert get_events(import_harness.load_study("end_column=start")) == [("a", 1, 4, "groom")]


@pytest.mark.parametrize("separator", [",", "\t"])
def test_raven_table_saved_by_r_is_read(import_harness, separator):
    text = (
        '"","Selection","View","Channel","Begin.Time..s.","End.Time..s.","Avg.Power..dB.","Species"\n'
        '"1",1,"Spectrogram 1",1,1.5,2,-40.5,"NA"\n"2",2,"Spectrogram 1",1,3,4,-41,NA\n'
    )
    import_harness.write("a.csv", text.replace(",", separator))
    assert get_events(import_harness.load_study()) == [("a", 1.5, 2, "NA"), ("a", 3, 4, "unlabelled")]


def test_sheet_name_selects_recording(import_harness):
    import_harness.write_audio("a.wav")
    import_harness.write_audio("b.wav")
    header = ["start", "end", "label"]
    save_workbook(
        import_harness.annotations / "a.xlsx", a=[header, [1, 2, "hoot"]], b=[header, [3, 4, "hoot"]]
    )
    assert get_events(import_harness.load_study()) == [("a.wav", 1, 2, "hoot"), ("b.wav", 3, 4, "hoot")]


def test_invalid_rows_do_not_become_negatives(import_harness):
    import_harness.write("t.csv", "file,start,end,label\na,1,2,hoot\n,5,6,hoot\nb,1,2,hoot\nb,3,5,4,5,hoot\n")
    assert get_reviewed(import_harness.load_study("skip_invalid=true")) == [
        ("a", 0, 5, "hoot"),
        ("a", 6, None, "hoot"),
    ]


def test_very_wide_table_is_rejected_quickly(import_harness):
    names = [f"feature {index}" for index in range(16_000)]
    import_harness.write("a.csv", f"start,end,label,{','.join(names)}\n1,2,hoot{',' * len(names)}\n")
    start_seconds = time.process_time()
    assert "columns" in import_harness.get_error_message()
    assert time.process_time() - start_seconds < 5
