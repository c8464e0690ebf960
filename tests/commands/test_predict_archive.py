"""`predict` on an archive that grows, moves and is unplugged, and whose `recordings.csv` users extend."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import chimpbench
from chimpbench.commands.worker import execute_job
from chimpbench.errors import InputError
from chimpbench.files import get_file_signature, hash_json
from chimpbench.inference.behaviour import BehaviourPredictor
from chimpbench.media.content_key import compute_content_key
from chimpbench.study.tables import Study
from tests.helpers.audio import generate_background_audio, write_audio
from tests.helpers.video import write_video

FILES = ["north/20210510_180000.wav", "north/b.wav", "south/20210510_180000.wav", "south/b.wav"]


def write_recording(path, seed, label="hoot"):
    return write_audio(path, generate_background_audio(seed, [(2.0, 3.5, label)], seconds=5))


def read_tables(directory, drive="drive"):
    return {path.name: path.read_text().replace(f"/{drive}/", "/") for path in directory.glob("*.csv")}


def read_recordings(directory):
    return pd.read_csv(directory / "recordings.csv", dtype=str, keep_default_na=False)


@pytest.fixture
def drive(tmp_path):
    for seed, file in enumerate(FILES):
        write_recording(tmp_path / "drive" / file, seed, "knock" if seed == 2 else "hoot")
    return tmp_path / "drive"


@pytest.fixture
def calls(monkeypatch):
    """The names of the recordings that the last `predict` scored, and that it decoded."""
    names = {"score_recording": [], "decode_predictions": []}
    for method in names:

        def record_call(predictor, path, *arguments, method=method, call=getattr(BehaviourPredictor, method)):  # noqa: B008
            names[method].append(f"{path.parent.name}/{path.name}")
            return call(predictor, path, *arguments)

        monkeypatch.setattr(BehaviourPredictor, method, record_call)
    return names


@pytest.fixture
def predict(audio_run, drive, tmp_path, calls):
    def predict_drive(*overrides, **options):
        for names in calls.values():
            names.clear()
        defaults = {"checkpoint": audio_run.out, "input": drive, "out": tmp_path / "found"}
        return chimpbench.predict(*overrides, **defaults | options)

    return predict_drive


def test_rerun_with_nothing_new_reports_the_same_without_torch(predict, audio_run, drive, capsys):
    out = predict().out
    summary = capsys.readouterr().out
    rows = [line.split()[:3] for line in summary.splitlines()]
    assert ["hoot", "3", "3"] in rows
    assert ["knock", "1", "1"] in rows
    script = "import sys, chimpbench; chimpbench.predict(*sys.argv[1:]); assert 'torch' not in sys.modules"
    command = [sys.executable, "-c", script, f"checkpoint={audio_run.out}", f"input={drive}", f"out={out}"]
    assert subprocess.run(command, check=True, capture_output=True, text=True).stdout == summary


def test_new_file_alone_is_scored_and_decoded(predict, drive, calls, tmp_path):
    (drive / "north/broken.wav").write_bytes(b"RIFF")
    out = predict("path_pattern={site}/2021*").out
    written_time = (out / "events.csv").stat().st_mtime_ns
    assert list(predict("path_pattern={site}/2021*").failed) == ["north/broken.wav"]
    assert (out / "events.csv").stat().st_mtime_ns == written_time
    write_recording(drive / "north/c.wav", 9)
    predict("path_pattern={site}/2021*")
    assert calls == {"score_recording": ["north/c.wav"], "decode_predictions": ["north/c.wav"]}
    assert read_tables(out) == read_tables(predict("path_pattern={site}/2021*", out=tmp_path / "fresh").out)
    expected_tables = read_tables(out)
    (out / "events.csv").unlink()
    assert read_tables(predict("path_pattern={site}/2021*").out) == expected_tables


def test_remounted_drive_and_moved_prediction_continue(predict, drive, calls, tmp_path):
    expected_tables = read_tables(predict().out)
    out = (tmp_path / "found").rename(tmp_path / "sent")
    predict(input=drive.rename(tmp_path / "drive, 2"), out=out)
    assert calls == {"score_recording": [], "decode_predictions": []}
    assert all(Path(file).is_file() for file in Study.load(out).events["file"])
    predict(input=(tmp_path / "drive, 2").rename(drive), out=out)
    assert calls["score_recording"] == []
    assert read_tables(out) == expected_tables


def test_default_directory_follows_remounted_drive(predict, drive, calls, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    out = predict(out=None).out
    assert predict(input=drive / "north", out=None).out != out
    drive.rename(tmp_path / "drive1")
    for _ in range(2):
        assert predict(input=tmp_path / "drive1", out=None).out == out
        assert calls["score_recording"] == []


def test_copy_with_new_modification_times_rescores_only_changed_content(predict, drive, calls, tmp_path):
    predict()
    copy = shutil.copytree(drive, tmp_path / "copy", copy_function=shutil.copyfile)
    write_recording(copy / FILES[1], 9, "knock")
    out = shutil.copytree(tmp_path / "found", tmp_path / "sent", copy_function=shutil.copyfile)
    predict(input=copy, out=out)
    assert calls["score_recording"] == [FILES[1]]
    assert Study.load(out).events["label"].tolist() == ["hoot", "knock", "knock", "hoot"]


def test_recordings_with_equal_names_sizes_and_times_are_not_confused(predict, drive, calls, tmp_path):
    def set_equal_times(directory):
        for path in directory.rglob("*.wav"):
            os.utime(path, (10**9, 10**9))

    set_equal_times(drive)
    out = predict().out
    (drive / "north").rename(drive / "west")
    (drive / "south").rename(drive / "north")
    assert Study.load(predict().out).events["label"].tolist() == ["knock", "hoot", "hoot", "hoot"]
    assert calls["score_recording"] == []
    write_recording(drive / FILES[1], 9, "knock")
    set_equal_times(drive)
    predict()
    assert calls["score_recording"] == [FILES[1]]

    expected_tables = read_tables(out)
    for seed, file in enumerate(FILES, start=20):
        write_recording(tmp_path / "other" / file, seed)
    set_equal_times(tmp_path / "other")
    for other_input, message in ((tmp_path / "other", "has only 0 of its 4"), (drive / "west", "input was")):
        with pytest.raises(InputError, match=message):
            predict(input=other_input)
    assert read_tables(out) == expected_tables


def test_edit_between_the_samples_of_a_large_recording_is_scored_again(predict, drive, calls):
    path = drive / FILES[0]
    with path.open("ab") as file:
        file.write(b"junk" + (5 << 20).to_bytes(4, "little") + os.urandom(5 << 20))
    predict()
    os.utime(path, (0, 0))
    predict()
    assert calls["score_recording"] == []
    content_key = compute_content_key(path)
    with path.open("r+b") as file:
        file.seek(20_000)
        file.write(bytes(1000))
    assert compute_content_key(path) == content_key
    predict()
    assert calls["score_recording"] == [FILES[0]]


@pytest.mark.parametrize("input_type", ["tree", "study"])
def test_drive_unplugged_before_a_run_loses_nothing(predict, drive, calls, tmp_path, capsys, input_type):
    input_path = drive
    if input_type == "study":
        input_path = tmp_path / "study"
        Study(input_path, pd.DataFrame({"file": [str(drive / file) for file in FILES]})).save()
    out = predict(input=input_path).out
    expected_tables = read_tables(out)
    drive.rename(tmp_path / "unplugged")
    for _ in ("missing", "an empty mount point"):
        with pytest.raises(InputError, match=r"(?i)connect (it|its drive)"):
            predict(input=input_path)
        drive.mkdir(exist_ok=True)
    (tmp_path / "unplugged/south").rename(drive / "south")
    assert predict(input=input_path).failed == {}
    assert "2 of them cannot be reached" in capsys.readouterr().err
    assert read_tables(out) == expected_tables
    (tmp_path / "unplugged/north").rename(drive / "north")
    predict(input=input_path)
    assert calls["score_recording"] == []
    assert read_tables(out) == expected_tables


def test_deleted_recordings_leave_the_tables(predict, drive):
    out = predict().out
    (drive / FILES[3]).unlink()
    shutil.rmtree(drive / "north")
    assert len(Study.load(predict().out).events) == 3
    read_recordings(out).tail(1).to_csv(out / "recordings.csv", index=False)
    assert Study.load(predict().out).classes == ["knock"]


@pytest.mark.parametrize("uses_shards", [False, True])
def test_drive_unplugged_during_a_run_stops_it(predict, drive, calls, tmp_path, monkeypatch, uses_shards):
    def run_jobs_in_process(jobs, directory):
        for job in jobs:
            with pytest.raises(InputError):
                execute_job(job)

    def score_then_unplug(predictor, path, *arguments, score=BehaviourPredictor.score_recording):
        result = score(predictor, path, *arguments)
        if path.name == "2.wav":
            drive.rename(tmp_path / "unplugged")
        return result

    out = predict().out
    expected_tables = read_tables(out)
    for index in range(1, 4):
        write_recording(drive / f"west/{index}.wav", 10 + index)
    with monkeypatch.context() as patch:
        patch.setattr(BehaviourPredictor, "score_recording", score_then_unplug)
        patch.setattr("chimpbench.commands.archive_job.launch_jobs", run_jobs_in_process)
        with pytest.raises(InputError, match=r"west cannot be reached\. If its drive was unplugged"):
            predict(*(["hydra/launcher=joblib", "shards=1"] if uses_shards else []))
    assert calls["score_recording"] == ["west/1.wav", "west/2.wav"]
    assert read_tables(out) == expected_tables
    (tmp_path / "unplugged").rename(drive)
    assert predict().failed == {}
    assert calls["score_recording"] == ["west/2.wav", "west/3.wav"]


def test_added_columns_survive_excel_new_files_and_a_move(predict, drive, calls, tmp_path):
    for name in ("north", "south"):
        (drive / name).rename(drive / f"0{len(name) + (name == 'south')}")
    out = predict("path_pattern={site}/*").out
    rows = read_recordings(out).assign(Observer=["Jiré", "007", "", "=A1"], weather="")
    rows.loc[1, "recorded_at"] = "2012-01-31 06:00:00"
    rows.loc[0, "recorded_at"] = "10/05/2021 18:00"
    rows = rows.assign(site=rows["site"].str.lstrip("0"), duration="5", trained_on="FALSCH")
    rows[::-1].to_csv(
        out / "recordings.csv", sep=";", index=False, encoding="utf-8-sig", lineterminator="\r\n"
    )

    write_recording(drive / "07/new.wav", 9)
    predict("path_pattern={site}/*")
    predict("path_pattern={site}/*", input=drive.rename(tmp_path / "moved"), merge_gap=1)
    prediction = Study.load(out)
    assert prediction.recordings["Observer"].tolist() == ["Jiré", "007", "", "=A1", ""]
    assert prediction.recordings["site"].tolist() == ["05", "05", "06", "06", "07"]
    assert "weather" in prediction.recordings
    assert prediction.events["start_at"].str[:13].tolist()[:2] == ["2021-05-10T18", "2012-01-31T06"]

    (tmp_path / "moved/05/b.wav").rename(tmp_path / "b.wav")
    predict(input=tmp_path / "moved", timezone="Africa/Kampala")
    (tmp_path / "b.wav").rename(tmp_path / "moved/05/b.wav")
    rows = Study.load(predict(input=tmp_path / "moved", timezone="Africa/Kampala").out).recordings
    assert rows[["Observer", "recorded_at"]].iloc[1].tolist() == ["007", "2012-01-31T06:00:00+03:00"]
    assert "site" not in rows


def test_cells_added_during_a_run_are_kept_and_an_edited_status_is_not_lost(predict, drive, monkeypatch):
    out = predict().out

    def edit_then_score(predictor, *arguments, score=BehaviourPredictor.score_recording):
        read_recordings(out).assign(notes="rain").to_csv(out / "recordings.csv", index=False)
        return score(predictor, *arguments)

    monkeypatch.setattr(BehaviourPredictor, "score_recording", edit_then_score)
    write_recording(drive / "west/a.wav", 9)
    assert read_recordings(predict().out)["notes"].tolist() == ["rain"] * 4 + [""]
    read_recordings(out).assign(error="wind noise").to_csv(out / "recordings.csv", index=False)
    with pytest.raises(InputError, match=r"recordings\.csv line 2: error was edited"):
        predict()


def test_format1_markers_continue_on_a_remounted_drive(predict, drive, calls, tmp_path):
    out = predict().out
    expected_tables = read_tables(out)
    for path in list(out.glob(".progress/*")):
        marker = json.loads(path.read_text())
        path.unlink()
        recording = drive / marker["file"]
        values = {key: marker[key] for key in "error duration modalities scores trained_on precision".split()}
        values |= {"status": "ok", "state": hash_json([get_file_signature(recording), None])}
        path.with_stem(hash_json(str(recording))).write_text(json.dumps(values))
    for name in (".tables.json", ".recordings.json"):
        (out / name).unlink()
    read_recordings(out).assign(notes="rain").to_csv(out / "recordings.csv", index=False)
    predict(input=drive.rename(tmp_path / "drive1"))
    assert calls["score_recording"] == []
    assert read_tables(out, "drive1")["events.csv"] == expected_tables["events.csv"]
    assert set(read_recordings(out)["notes"]) == {"rain"}
    os.utime(tmp_path / "drive1" / FILES[0], (0, 0))
    predict(input=tmp_path / "drive1")
    assert calls["score_recording"] == []


def test_named_tracks_of_a_detector_follow_a_moved_video(yolo_run, detection_study, tmp_path):
    study = Study.load(detection_study)
    image = np.array(Image.open(study.path(study.boxes["file"].iloc[0])).convert("RGB"))
    (tmp_path / "drive").mkdir()
    write_video(tmp_path / "drive/a.mp4", [image[: len(image) // 2 * 2, : image.shape[1] // 2 * 2]] * 12)
    out = chimpbench.predict(checkpoint=yolo_run.out, input=tmp_path / "drive", out=tmp_path / "found").out
    tracks = Study.load(out).boxes.query("track != ''")[["file", "track"]].head(1).assign(individual="Foaf")
    tracks.to_csv(out / "tracks.csv", index=False)
    chimpbench.predict(
        checkpoint=yolo_run.out, input=(tmp_path / "drive").rename(tmp_path / "drive1"), out=out
    )
    prediction = Study.load(out)
    assert prediction.recordings["scores"].str.endswith(".parquet").all()
    assert prediction.tracks["file"].tolist() == prediction.files == [str(tmp_path / "drive1/a.mp4")]
