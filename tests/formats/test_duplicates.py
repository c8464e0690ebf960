"""An event that was annotated twice is never counted twice."""

import pytest

from tests.formats.test_table import save_workbook
from tests.helpers.import_harness import count_skipped, get_events, get_reviewed

HEADER = "file,start,end,label,individual"


@pytest.mark.parametrize(
    ("first_row", "second_row"),
    [("1,2,hoot,", "1.1,2.2,hoot,"), ("1,1,hoot,F1", "1.1,1.1,hoot,F1"), ("1,2,hoot,F1", "1.5,3,hoot,")],
)
def test_two_files_that_code_the_same_event_are_rejected(import_harness, first_row, second_row):
    import_harness.write("ann.csv", f"{HEADER}\na,{first_row}\n")
    import_harness.write("bo.csv", f"{HEADER}\na,{second_row}\n")
    message = import_harness.get_error_message("skip_invalid=true")
    assert all(substring in message for substring in ("ann.csv", "bo.csv", "annotations="))


@pytest.mark.parametrize("second_row", ["1.1,2.2,hoot,F2", "1.1,2.2,bark,F1", "2,3,hoot,F1"])
def test_other_subjects_labels_and_times_are_merged(import_harness, second_row):
    import_harness.write("ann.csv", f"{HEADER}\na,1,2,hoot,F1\n")
    import_harness.write("bo.csv", f"{HEADER}\na,{second_row}\n")
    assert len(import_harness.load_study().events) == 2


def test_duplicate_without_a_subject_is_skipped(import_harness):
    import_harness.write("a.txt", "1.0004→2→hoot\n")
    import_harness.write("t.csv", f"{HEADER}\na,1,2,hoot,F1\n")
    result = import_harness.run()
    assert get_events(result.study, "individual") == [("a", 1, 2, "hoot", "F1")]
    assert count_skipped(result, "the same") == 1


def test_two_annotators_in_one_table_require_a_selection(import_harness):
    path = import_harness.write(
        "t.csv", "file,start,end,label,Observer\na,1,2,hoot,Ann\na,1.1,2,hoot,Bo\nb,5,6,hoot,Bo\n"
    )
    assert all(
        substring in import_harness.get_error_message() for substring in ("'Ann'", "'Bo'", "annotator=")
    )
    study = import_harness.load_study("annotator=Ann")
    assert get_events(study) == [("a", 1, 2, "hoot")]
    assert get_reviewed(study) == [("a", None, None, "")]
    assert "annotator=An is not among 'Ann', 'Bo'" in import_harness.get_error_message(
        "annotator=An", annotations=path
    )


def test_two_annotators_in_two_sheets_require_a_selection(import_harness):
    header = ["start", "end", "label"]
    save_workbook(
        import_harness.annotations / "a.xlsx", ann=[header, [1, 2, "hoot"]], bo=[header, [1.1, 2, "hoot"]]
    )
    assert "sheet=" in import_harness.get_error_message()
    assert get_events(import_harness.load_study("sheet=ann")) == [("a", 1, 2, "hoot")]
