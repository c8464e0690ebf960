"""Import of generic CSV files and workbooks."""

import datetime as dt
import zipfile

import pytest
from openpyxl import Workbook

from chimpbench.formats import workbook
from tests.helpers.import_harness import RAVEN, count_skipped, get_events, get_reviewed, get_rows

EXPECTED = [("a.wav", 1.5, 2.25, "grûnt"), ("a.wav", 61.125, 62, "NA")]
TABLES = {
    "table": "file→start→end→label\na.wav→1.5→2.25→grûnt\na.wav→61.125→62→NA\n",
    "raven": f"{RAVEN}→Begin File→Species\n1→S→1→1.5→2.25→a.wav→grûnt\n2→S→1→61.125→62→a.wav→NA\n",
    "boris": "Observation id→Media file→Subject→Behavior→Behavior type→Start (s)→Stop (s)\n"
    "o→a.wav→F1→grûnt→STATE→1.5→2.25\no→a.wav→F1→NA→STATE→61.125→62\n",
}
DIALECT_ENCODERS = {
    "commas": lambda text: text.replace("→", ",").encode(),
    "decimal commas": lambda text: text.replace("→", ";").replace(".", ",").replace(",wav", ".wav").encode(),
    "windows": lambda text: text.replace("→", "\t").replace("\n", "\r\n").encode("utf-16"),
    "old mac": lambda text: text.replace("→", "\t").replace("\n", "\r").encode("utf-8-sig"),
    "title and gaps": lambda text: (
        ("Calls, 2012\n\n" + text.replace("\n", "\n→→\n")).replace("→", ";").encode()
    ),
}


def save_workbook(path, **sheets):
    book = Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    path.parent.mkdir(exist_ok=True)
    book.save(path)
    return path


@pytest.mark.parametrize("dialect", DIALECT_ENCODERS)
@pytest.mark.parametrize("format_name", TABLES)
def test_csv_dialects_give_the_same_study(import_harness, format_name, dialect):
    import_harness.write("t.csv", DIALECT_ENCODERS[dialect](TABLES[format_name]))
    result = import_harness.run()
    assert (get_events(result.study), list(result.formats)) == (EXPECTED, [format_name])


def test_non_utf8_file_requires_encoding_option(import_harness):
    import_harness.write("t.csv", TABLES["table"], "cp1252")
    message = import_harness.get_error_message()
    assert "t.csv line 2" in message
    assert "encoding=windows-1252" in message
    assert get_events(import_harness.load_study("encoding=windows-1252")) == EXPECTED


def test_explicit_columns_are_read_verbatim(import_harness):
    import_harness.write(
        "t.csv", "Tape,From (s),Length,Call (main),Who,Day\n007,1:02.5,0:00.25,hoot,F1,31.01.2012\n"
    )
    assert "start_column=" in import_harness.get_error_message(
        annotations=import_harness.annotations / "t.csv"
    )
    study = import_harness.load_study(
        "file_column=Tape",
        "start_column=From (s)",
        "duration_column=Length",
        "label=Call (main)",
        "individual_column=Who",
        "metadata_columns=[Day]",
    )
    assert get_events(study, "individual") == [("007", 62.5, 62.75, "hoot", "F1")]
    assert get_rows(study.recordings, "file Day") == [("007", "31.01.2012")]


def test_phase_column_pairs_become_events(import_harness):
    header = ["File Name", "Intro starts (s)", "Intro ends (s)", "Let-down starts", "Let-down ends"]
    save_workbook(
        import_harness.annotations / "t.xlsx",
        notes=[["Read me"]],
        data=[header, ["a", 0, 5.37, 8.1, 8.65], ["b", 1, 2], ["c"]],
    )
    result = import_harness.run()
    assert get_events(result.study) == [
        ("a", 0, 5.37, "Intro"),
        ("a", 8.1, 8.65, "Let-down"),
        ("b", 1, 2, "Intro"),
    ]
    assert [row[0] for row in get_reviewed(result.study)] == ["a", "b"]
    assert count_skipped(result, "no times") == 1
    study = import_harness.load_study(
        "start_column=[Let-down starts]", "end_column=[Let-down ends]", "phases=[fade]"
    )
    assert get_events(study) == [("a", 8.1, 8.65, "fade")]


def test_workbook_cells_are_read_as_displayed(import_harness):
    rows = [
        ["file", "start", "end", "label"],
        [563, dt.time(0, 1, 2, 500_000), dt.timedelta(seconds=64), 1, None, "a note"],
    ]
    save_workbook(import_harness.annotations / "t.xlsx", only=rows)
    assert get_events(import_harness.load_study()) == [("563", 62.5, 64, "1")]


def test_milliseconds_and_frames_are_converted_to_seconds(import_harness):
    import_harness.write("t.csv", "file,start (ms),end (ms),label\na,1500,2000,hoot\n")
    assert get_events(import_harness.load_study()) == [("a", 1.5, 2, "hoot")]
    import_harness.write("t.csv", "file,start frame,end frame,label\na,25,50,hoot\n")
    assert "fps=" in import_harness.get_error_message()
    assert get_events(import_harness.load_study("fps=25")) == [("a", 1, 2, "hoot")]


def test_row_with_only_a_file_is_a_true_negative(import_harness):
    import_harness.write("t.csv", "file,start,end,label\na,1,2,hoot\nb,,,\n")
    assert [row[0] for row in get_reviewed(import_harness.load_study())] == ["a", "b"]


@pytest.mark.parametrize(
    "row", ["a,3,soon,hoot", "a,4,3,hoot", "a,3,,hoot", "a,3,5,4,5,hoot", ",3,4,hoot", "a,inf,inf,hoot"]
)
def test_invalid_row_is_rejected_or_skipped(import_harness, row):
    import_harness.write("t.csv", f"file,start,end,label\nb,1,2,bark\n{row}\n")
    assert "t.csv line 3" in import_harness.get_error_message()
    result = import_harness.run("skip_invalid=true")
    assert (get_events(result.study), count_skipped(result, "invalid")) == ([("b", 1, 2, "bark")], 1)
    assert ("a", None, None, "") not in get_reviewed(result.study)


def test_workbook_above_unpacked_size_limit_is_rejected(import_harness, monkeypatch):
    path = save_workbook(import_harness.annotations / "t.xlsx", only=[["start", "end"]])
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("padding", bytes(2**21))
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 2**20)
    assert "limit of 1 MB" in import_harness.get_error_message()


def test_totals_row_is_skipped_and_numeric_file_name_loses_decimal_suffix(import_harness):
    import_harness.write("t.csv", "file,start,end,label\n563.0,1,2,hoot\nTotal,1,2,\n")
    result = import_harness.run()
    assert (get_events(result.study), count_skipped(result, "totals")) == ([("563", 1, 2, "hoot")], 1)
