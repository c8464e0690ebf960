"""`evaluate predictions=` evaluates only the time that both studies reviewed."""

import pytest

import chimpbench
from chimpbench.errors import InputError
from tests.helpers.audio import write_tables

FILES = [f"{index}.wav" for index in range(12)]
RECORDINGS = "file,duration\n" + "".join(f"{file},20\n" for file in FILES)


def make_table(header, row, files):
    return header + "\n" + "".join(row.format(file) + "\n" for file in files)


def make_events(files, rows="{0},2,4,hoot\n{0},12,14,hoot"):
    return make_table("file,start,end,label", rows, files)


def evaluate_observer(tmp_path, annotations, observer, **options):
    reference = write_tables(tmp_path / "annotations", **{"recordings": RECORDINGS} | annotations)
    predictions = write_tables(tmp_path / "observer", **{"recordings": RECORDINGS} | observer)
    overrides = {"data.root": reference, "predictions": predictions, "out": tmp_path / "out"} | options
    return chimpbench.evaluate(overrides).metrics


@pytest.mark.parametrize("options", [{}, {"level": "frame"}, {"level": "frame", "binary": True}])
def test_recordings_and_time_that_the_observer_did_not_review_are_unknown(tmp_path, options):
    observer = {
        "events": make_events(FILES[:10], "{},2,4,hoot"),
        "reviewed": make_table("file,start,end", "{},0,10", FILES[:10]),
    }
    metrics = evaluate_observer(tmp_path, {"events": make_events(FILES)}, observer, **options)
    assert metrics["test/recordings"] == 10
    assert metrics["test/ap"] == pytest.approx(1)


@pytest.mark.parametrize("options", [{}, {"level": "frame"}])
def test_a_class_that_the_observer_did_not_review_is_not_evaluated(tmp_path, options):
    annotations = {"events": make_events(FILES, "{0},2,4,hoot\n{0},12,14,drum")}
    observer = {
        "events": make_events(FILES, "{0},2,4,hoot\n{0},6,8,hoot"),
        "reviewed": make_table("file,start,end,label", "{},,,hoot", FILES),
    }
    metrics = evaluate_observer(tmp_path, annotations, observer, **options)
    assert metrics["test/ap"] == pytest.approx(0.5, abs=0.01)
    assert metrics.get("test/ap/drum") is None


def test_time_that_a_model_skipped_counts_against_it(tmp_path):
    model = {
        "events": make_events(FILES[:10], "{},2,4,hoot"),
        "reviewed": make_table("file,start,end,source", "{},0,10,model", FILES[:10]),
    }
    metrics = evaluate_observer(tmp_path, {"events": make_events(FILES)}, model)
    assert metrics["test/recordings"] == 12
    assert metrics["test/recall"] == pytest.approx(10 / 24)


@pytest.mark.parametrize(("suffix", "time"), [("jpg", ""), ("mp4", "1.0")])
@pytest.mark.parametrize("label", ["", "chimp"])
def test_boxes_that_the_observer_did_not_review_are_unknown(tmp_path, suffix, time, label):
    files = [f"{index}.{suffix}" for index in range(12)]
    header = "file,label,time,x1,y1,x2,y2"
    row = f"{{}},chimp,{time},0,0,10,10"
    annotations = {"recordings": make_table("file", "{}", files), "boxes": make_table(header, row, files)}
    observer = annotations | {
        "boxes": make_table(header, row, files[:10]),
        "reviewed": make_table("file,start,end,label", "{},,," + label, files[:10]),
    }
    metrics = evaluate_observer(tmp_path, annotations, observer)
    assert metrics["test/recordings"] == 10
    assert metrics["test/ap50"] == pytest.approx(1)


def test_studies_with_no_reviewed_time_in_common_are_rejected(tmp_path):
    annotations = {"events": make_events(FILES), "reviewed": make_table("file,start,end", "{},0,10", FILES)}
    observer = annotations | {"reviewed": make_table("file,start,end", "{},10,20", FILES)}
    with pytest.raises(InputError, match="no time in common"):
        evaluate_observer(tmp_path, annotations, observer)
