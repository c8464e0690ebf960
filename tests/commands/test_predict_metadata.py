"""Timestamps and path fields in the tables of `predict`."""

import chimpbench
from chimpbench.inference.recording_metadata import MetadataOptions, complete_rows
from chimpbench.study.tables import Study
from tests.helpers.audio import generate_background_audio, write_audio


def test_predict_reads_timestamps_as_import_does(audio_run, tmp_path):
    write_audio(
        tmp_path / "drive/north/20210510_180000.WAV",
        generate_background_audio(0, [(2.0, 3.5, "hoot")], seconds=5),
    )
    options = {"checkpoint": audio_run.out, "input": tmp_path / "drive", "out": tmp_path / "predictions"}
    prediction = Study.load(chimpbench.predict(options).out)
    assert prediction.recordings["recorded_at"].tolist() == ["2021-05-10T18:00:00"]
    start = prediction.events["start"].iloc[0]
    assert prediction.events["start_at"].iloc[0] == f"2021-05-10T18:00:{start:06.3f}"

    (scores_path,) = prediction.root.glob("scores/*")
    modification_time = scores_path.stat().st_mtime_ns
    chimpbench.predict(options, "path_pattern={site}/*", timezone="Asia/Kuching", recorder_timezone="UTC")
    prediction = Study.load(prediction.root)
    assert prediction.recordings["site"].tolist() == ["north"]
    assert prediction.events["start_at"].iloc[0] == f"2021-05-11T02:00:{start:06.3f}+08:00"
    assert scores_path.stat().st_mtime_ns == modification_time


def test_timestamps_in_study_take_precedence(tmp_path):
    times = ["2012-01-31 06:00:00", "", "unknown"]
    rows = {f"2021051{day}_180000.wav": {"recorded_at": time} for day, time in enumerate(times)}
    paths = {file: tmp_path / file for file in rows}
    rows = complete_rows(rows, paths, {}, {}, MetadataOptions(timezone="Africa/Kampala"))
    expected_times = ["2012-01-31T06:00:00+03:00", "2021-05-11T18:00:00+03:00", "unknown"]
    assert [row["recorded_at"] for row in rows.values()] == expected_times
