import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from chimpbench.errors import InputError
from chimpbench.study.tables import Study
from tests.helpers.audio import write_tables

RECORDINGS = "file,year\nsite/a.wav,2012\n"
CLEAN_CSV = "file,start,end,label\nsite/a.wav,1.5,62.25,hoot\nsite/a.wav,3723.5,3724,cri aigü\n"
CSV_VARIANTS = {
    "semicolons and decimal commas": CLEAN_CSV.replace(",", ";").replace(".5", ",5").replace(".25", ",25"),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "quoted decimal commas": CLEAN_CSV.replace("1.5", '"1,5"')
    .replace("62.25", '"62,25"')
    .replace("3723.5", '"3723,5"'),
    "byte-order mark": "\ufeff" + CLEAN_CSV,
    "headers": CLEAN_CSV.replace("file,start,end,label", " File , START,End ,Label"),
    "empty rows": CLEAN_CSV.replace("\n", "\n,,,\n\n"),
    "title": "Bossou; calls, 2012\n\n" + CLEAN_CSV,
    "separator line": "sep=;\n" + CLEAN_CSV.replace(",", ";"),
    "clock times": CLEAN_CSV.replace("1.5,62.25", "0:01.500,1:02.250").replace(
        "3723.5,3724", "1:02:03.5,62:04"
    ),
    "backslashes": CLEAN_CSV.replace("site/", ".\\site\\"),
    "windows lines": CLEAN_CSV.replace("\n", "\r\n"),
    "old mac lines": CLEAN_CSV.replace("\n", "\r"),
    "padded cells": CLEAN_CSV.replace(",", " , "),
    "empty columns": CLEAN_CSV.replace("\n", ",,\n"),
    "two files joined": CLEAN_CSV.replace("hoot\n", "hoot\nfile,start,end,label\n"),
    "thousands": CLEAN_CSV.replace("3723.5", '"3,723.5"'),
    "R": '"","file","start","end","label","score"\n"1","site/a.wav",1.5,62.25,"hoot",NA\n'
    '"2","site/a.wav",3.7235e3,3724,"cri aigü",NA\n',
}


def load_study(root, events):
    return Study.load(write_tables(root, recordings=RECORDINGS, events=events))


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_parse_like_the_clean_file(tmp_path, variant):
    study = load_study(tmp_path / "saved", CSV_VARIANTS[variant])
    assert study.events[["file", "start", "end", "label"]].to_numpy().tolist() == [
        ["site/a.wav", 1.5, 62.25, "hoot"],
        ["site/a.wav", 3723.5, 3724.0, "cri aigü"],
    ]
    assert study.compute_fingerprint() == load_study(tmp_path / "clean", CLEAN_CSV).compute_fingerprint()


def test_utf16_is_read_and_cp1252_is_rejected_with_its_line(tmp_path):
    expected = load_study(tmp_path, CLEAN_CSV).compute_fingerprint()
    (tmp_path / "events.csv").write_text(CLEAN_CSV, encoding="utf-16")
    assert Study.load(tmp_path).compute_fingerprint() == expected
    (tmp_path / "events.csv").write_text(CLEAN_CSV, encoding="cp1252")
    with pytest.raises(InputError, match=r"events.csv line 3: .*encoding.*CSV UTF-8"):
        Study.load(tmp_path)


@pytest.mark.parametrize(
    ("events", "message"),
    [
        (CLEAN_CSV.replace("1.5", "1,5"), "line 2: 5 cells under 4 headers"),
        (
            CLEAN_CSV.replace("3724", '"3,724"'),
            "line 3: end is '3,724', which could be thousands or decimals",
        ),
        ("file;start;end;label\na;1,5;1.234;x\n", "line 2: end is '1.234', which could be thousands"),
        (CLEAN_CSV.replace("1.5", "soon"), "line 2: start is 'soon', not a time"),
        (CLEAN_CSV.replace("1.5", "inf"), "line 2: start is 'inf'"),
        (CLEAN_CSV.replace("1.5", "1:75"), "line 2: start is '1:75'"),
        (CLEAN_CSV.replace("hoot", ""), "line 2: label is blank"),
        (CLEAN_CSV.replace("hoot", '"hoot'), "line 2: a quotation mark is never closed"),
        (CLEAN_CSV.replace("start", "begin"), "line 1: no column named 'start'"),
        (CLEAN_CSV.replace("label", "label,Label"), "more than one column is named 'label'"),
        ("", "the file is empty"),
    ],
)
def test_invalid_table_error_names_the_line(tmp_path, events, message):
    with pytest.raises(InputError, match=message):
        load_study(tmp_path, events)


def test_labels_tracks_and_groups_are_read_as_strings(tmp_path):
    events = "file,start,end,label,track\na,0,1,0,01\na,0,1,01,1\na,0,1,NA,NA\n"
    study = Study.load(write_tables(tmp_path, recordings="file,Camera\na,007\n", events=events))
    assert study.classes == ["0", "01", "NA"]
    assert study.events["track"].tolist() == ["01", "1", "NA"]
    assert study.get_metadata("camera").to_dict() == {"a": "007"}


@settings(max_examples=15)
@example("=1+1")
@example("'=1+1")
@example("-1.5")
@example('@a,"b";\nc')
@given(
    st.text(st.characters(exclude_categories=["Cs", "Cc"]) | st.sampled_from("=+-@'\",;\n"), min_size=1)
    .map(str.strip)
    .filter(bool)
)
def test_text_round_trips_and_formulas_are_escaped(tmp_path_factory, text):
    root = tmp_path_factory.mktemp("text")
    events = pd.DataFrame(
        {"file": ["a.wav"], "start": [0.1], "end": [1 / 3], "label": [text], "note": [text]}
    )
    saved = Study(root, pd.DataFrame({"file": ["a.wav"]}), events)
    saved.save()
    loaded = Study.load(root)
    assert loaded.events.to_numpy().tolist()[0][:4] == ["a.wav", 0.1, 1 / 3, text]
    assert loaded.compute_fingerprint() == saved.compute_fingerprint()
    written = pd.read_csv(root / "events.csv", dtype=str, keep_default_na=False)["note"][0]
    assert written[0] not in "=+-@" or written[1:].replace(".", "", 1).isdecimal()


def test_newer_format_version_is_rejected(tmp_path):
    (write_tables(tmp_path, recordings=RECORDINGS) / "study.json").write_text('{"format_version": 2}')
    with pytest.raises(InputError, match="format version 2"):
        Study.load(tmp_path)
