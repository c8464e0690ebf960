"""Commands give the same results when `boxes.csv` stays on disk, in any order of its rows."""

from contextlib import contextmanager

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import chimpbench
from chimpbench.errors import InputError
from chimpbench.formats import diagnostics
from chimpbench.report import analysis_page
from chimpbench.study.tables import Study
from chimpbench.tracking import KalmanTracker
from tests.helpers.detection import make_moving_track, simulate_detections, write_box_study
from tests.helpers.import_harness import read_directory
from tests.helpers.streaming import use_small_blocks
from tests.helpers.video import make_grey_image, write_video

FILES = ["a.mp4", "b.mp4", "c.mp4"]


@contextmanager
def stream_boxes():
    """Read boxes in small batches, and fail if a command loads those of more than one recording."""
    load_attribute = Study.__getattr__

    def load_one_recording(study, name):
        assert name != "boxes" or len(study.files) == 1, "boxes.csv was loaded"
        return load_attribute(study, name)

    with use_small_blocks(), pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(Study, "__getattr__", load_one_recording)
        yield


@pytest.fixture(scope="module")
def study_root(tmp_path_factory):
    """Three videos of two animals, with the rows of `boxes.csv` sorted by score."""
    root = tmp_path_factory.mktemp("streamed")
    tracks = [
        make_moving_track(track, range(20), x, 1, size=40, file=file, label=label)
        for file in FILES
        for track, x, label in (("01", 5, "ape"), ("2", 90, "7"))
    ]
    boxes = simulate_detections(pd.concat(tracks), np.random.default_rng(0), false=0)
    boxes = boxes.rename(columns={"true_track": "track"}).sort_values("score")
    boxes["frame"] = (boxes["time"] * 25).round().astype(int)
    events = pd.DataFrame({"file": FILES[::-1], "start": 0.3, "end": 0.5, "label": "eat", "track": "01"})
    identities = pd.DataFrame({"file": FILES, "track": "01", "individual": "007"})
    for file in FILES:
        write_video(root / file, [make_grey_image(0)] * 20)
    return write_box_study(root, boxes, FILES, events=events, tracks=identities)


def read_tables(directory):
    return {path.name: path.read_text() for path in directory.glob("*.csv")}


def test_analyze(study_root, tmp_path, monkeypatch):
    monkeypatch.setattr(analysis_page, "PLOT_FUNCTIONS", {})
    expected = chimpbench.analyze(input=study_root, out=tmp_path / "loaded")
    with stream_boxes():
        chimpbench.analyze(input=study_root, out=tmp_path / "streamed")
    assert len(expected.tables["budgets"]) == 6
    assert read_tables(tmp_path / "streamed") == read_tables(expected.out)


def test_check(study_root, capsys):
    chimpbench.check({"data.root": study_root})
    expected = capsys.readouterr().out
    with stream_boxes():
        report = chimpbench.check({"data.root": study_root})
    assert capsys.readouterr().out == expected
    assert f"{len(report.study.boxes)} boxes" in expected


def test_render(study_root, tmp_path):
    expected = chimpbench.render(input=study_root, files=["b.mp4"], out=tmp_path / "loaded")
    with stream_boxes():
        result = chimpbench.render(input=study_root, files=["b.mp4"], out=tmp_path / "streamed")
    assert result.files["b.mp4"].read_bytes() == expected.files["b.mp4"].read_bytes()


@pytest.mark.parametrize("format_name", ["coco", "megadetector", "mot", "raven", "via"])
def test_export(study_root, tmp_path, monkeypatch, format_name):
    arguments = {"input": study_root, "format": format_name, "min_score": 0.5, "out": tmp_path}
    expected = chimpbench.export(**arguments)
    expected_contents = read_directory(tmp_path)
    monkeypatch.setattr(diagnostics, "MAX_LISTED_SKIPPED_ROWS", 5)
    with stream_boxes():
        result = chimpbench.export(**arguments)  # it raises if any file would differ
    assert result.files == expected.files
    assert read_directory(tmp_path) == expected_contents
    assert result.diagnostics.count_skipped_by_reason() == expected.diagnostics.count_skipped_by_reason()


def test_track_resumes_after_the_last_finished_video(study_root, tmp_path, monkeypatch):
    expected = chimpbench.track(input=study_root, out=tmp_path / "loaded")
    assign_track_ids = KalmanTracker.assign_track_ids
    trackers = []

    def interrupt_third_video(tracker, detections):
        if tracker not in trackers:
            trackers.append(tracker)  # one for each of a video's two species
            if len(trackers) == 5:
                raise KeyboardInterrupt
        return assign_track_ids(tracker, detections)

    monkeypatch.setattr(KalmanTracker, "assign_track_ids", interrupt_third_video)
    output_directory = tmp_path / "streamed"
    with stream_boxes():
        with pytest.raises(KeyboardInterrupt):
            chimpbench.track(input=study_root, out=output_directory)
        damaged_path, _ = output_directory.glob(".links/*")
        damaged_path.write_bytes(damaged_path.read_bytes()[:100])
        chimpbench.track(input=study_root, out=output_directory)
    assert len(trackers) == 5 + 2 * 2
    assert read_tables(output_directory) == read_tables(expected.out)
    assert not (output_directory / ".links").exists()


def test_parquet_has_every_row_with_its_type(study_root, tmp_path):
    with stream_boxes():
        result = chimpbench.export(input=study_root, format="parquet", min_score=0.5, out=tmp_path)
    all_boxes = Study.load(study_root).boxes
    expected = all_boxes[all_boxes["score"] >= 0.5].sort_values("file", kind="stable")
    boxes = pd.read_parquet(tmp_path / "boxes.parquet")
    for column in ("file", "label", "track", "x1", "time", "score"):
        assert boxes[column].tolist() == expected[column].tolist()
    assert boxes["frame"].tolist() == expected["frame"].astype(int).tolist()
    assert boxes["polygon"].isna().all()
    assert pd.read_parquet(tmp_path / "tracks.parquet")["individual"].tolist() == ["007"] * 3
    assert result.diagnostics.count_skipped_by_reason().total() == len(all_boxes) - len(expected)
    with pytest.raises(InputError, match=r"boxes\.parquet exists"):
        chimpbench.export(input=study_root, format="parquet", out=tmp_path)


@pytest.mark.parametrize(
    ("offsets", "expected_type"),
    [(("", ""), "timestamp[us]"), (("+01:00", "Z"), "timestamp[us, tz=UTC]"), (("+01:00", ""), "string")],
)
def test_parquet_types_only_columns_with_a_defined_meaning(tmp_path, offsets, expected_type):
    (tmp_path / "recordings.csv").write_text(
        "file,recorded_at,duration,trained_on,year,camera\n"
        f"a.wav,2013-01-31 14:05:00{offsets[0]},1:30,True,2013,01\n"
        f"b.wav,2013-01-31 15:05:00{offsets[1]},,False,2013/14,\n"
    )
    result = chimpbench.export(input=tmp_path, format="parquet", out=tmp_path / "out")
    table = pq.read_table(tmp_path / "out/recordings.parquet")
    assert str(table["recorded_at"].type) == expected_type
    assert table.drop_columns(["file", "recorded_at"]).to_pydict() == {
        "duration": [90.0, None],
        "trained_on": [True, False],
        "year": ["2013", "2013/14"],
        "camera": ["01", None],
    }
    assert "year is '2013/14', so the column was written as text" in result.diagnostics.warnings
    assert str(pq.read_schema(tmp_path / "out/events.parquet").field("start").type) == "double"
