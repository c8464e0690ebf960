"""`predict` after interruptions, damaged files and recordings that disappear."""

import errno
import json

import pytest

import chimpbench
from chimpbench.commands.worker import execute_job
from chimpbench.errors import InputError
from chimpbench.inference.behaviour import BehaviourPredictor
from chimpbench.study.tables import Study
from tests.helpers.audio import generate_background_audio, write_audio
from tests.helpers.video import corrupt_packets, make_grey_image, write_video

CORRUPTIONS = {
    "empty": lambda contents: b"",
    "truncated": lambda contents: contents[: len(contents) // 2].rstrip(b"\n"),
    "garbage": lambda contents: b"\xff\x00\xfe" * 40,
}


@pytest.fixture
def archive_directory(tmp_path):
    for index, name in enumerate("abc"):
        write_audio(
            tmp_path / f"drive/{name}.wav", generate_background_audio(index, [(2.0, 3.5, "hoot")], seconds=5)
        )
    return tmp_path / "drive"


@pytest.fixture
def run_predict(audio_run, archive_directory, tmp_path):
    def predict_archive(*overrides, **options):
        return chimpbench.predict(
            *overrides,
            checkpoint=audio_run.out,
            input=archive_directory,
            out=tmp_path / "predictions",
            **options,
        )

    return predict_archive


def read_tables(directory):
    return {path.name: path.read_text() for path in directory.glob("*.csv")}


def test_edit_after_interrupted_rerun_is_protected(run_predict, monkeypatch):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    events_path = run_predict().out / "events.csv"
    with monkeypatch.context() as patch:
        patch.setattr(BehaviourPredictor, "decode_predictions", raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            run_predict(merge_gap=1)
    events_path.write_text(events_path.read_text().replace("hoot", "drum"))
    with pytest.raises(InputError, match=r"events\.csv was edited"):
        run_predict()
    assert "drum" in events_path.read_text()


@pytest.mark.parametrize("pattern", [".progress/*.json", "scores/*", "run.json"])
def test_corrupt_files_are_recomputed(run_predict, pattern):
    directory = run_predict().out
    expected_tables = read_tables(directory)
    for path, corrupt in zip(sorted(directory.glob(pattern)), CORRUPTIONS.values(), strict=False):
        path.write_bytes(corrupt(path.read_bytes()))
    assert run_predict().failed == {}
    assert read_tables(directory) == expected_tables


def test_scores_that_lost_whole_rows_are_recomputed(run_predict):
    (path,) = run_predict().out.glob("scores/a-*")
    expected_text = path.read_text()
    path.write_text("".join(expected_text.splitlines(keepends=True)[:3]))
    run_predict()
    assert path.read_text() == expected_text


def test_corrupt_scores_with_no_recorded_hash_are_recomputed(run_predict):
    directory = run_predict().out
    expected_tables = read_tables(directory)
    for path in directory.glob(".progress/*.json"):
        marker = json.loads(path.read_text())
        del marker["hashes"]
        path.write_text(json.dumps(marker))
    for path, corrupt in zip(sorted(directory.glob("scores/*")), CORRUPTIONS.values(), strict=True):
        path.write_bytes(corrupt(path.read_bytes()))
    run_predict()
    assert read_tables(directory) == expected_tables


@pytest.mark.parametrize("method", ["score_recording", "decode_predictions"])
@pytest.mark.parametrize("trigger_name", ["a.wav", "b.wav"])
def test_deleted_recording_fails_alone(run_predict, archive_directory, monkeypatch, method, trigger_name):
    original_method = getattr(BehaviourPredictor, method)

    def delete_then_call(predictor, path, *arguments):
        if path.name == trigger_name:
            (archive_directory / "b.wav").unlink()
        return original_method(predictor, path, *arguments)

    monkeypatch.setattr(BehaviourPredictor, method, delete_then_call)
    result = run_predict()
    is_already_read = (method, trigger_name) == ("decode_predictions", "b.wav")
    assert result.failed == ({} if is_already_read else {"b.wav": "no such file"})
    assert Study.load(result.out).recordings["status"].tolist()[::2] == ["ok", "ok"]


def test_recording_deleted_before_its_shard_fails_alone(run_predict, archive_directory, monkeypatch):
    def run_jobs_in_process(jobs, directory):
        (archive_directory / "b.wav").unlink()
        for job in jobs:
            execute_job(job)

    monkeypatch.setattr("chimpbench.commands.archive_job.launch_jobs", run_jobs_in_process)
    assert run_predict("hydra/launcher=joblib", shards=2).failed == {"b.wav": "no such file"}


@pytest.mark.parametrize(("error_number", "is_finished"), [(errno.EIO, True), (errno.ENOSPC, False)])
def test_read_error_fails_one_recording_and_full_disk_stops_run(
    cli, audio_run, archive_directory, tmp_path, monkeypatch, error_number, is_finished
):
    original_score = BehaviourPredictor.score_recording

    def score_or_fail(predictor, path, *arguments):
        if path.name == "b.wav":
            raise OSError(error_number, "device error")
        return original_score(predictor, path, *arguments)

    monkeypatch.setattr(BehaviourPredictor, "score_recording", score_or_fail)
    status, text = cli(
        "predict",
        f"checkpoint={audio_run.out}",
        f"input={archive_directory}",
        f"out={tmp_path / 'predictions'}",
    )
    assert status == 1
    assert "device error" in text
    assert (tmp_path / "predictions/recordings.csv").exists() == is_finished


def test_video_damage_is_reported_and_excluded_from_reviewed_intervals(yolo_run, tmp_path):
    path = write_video(tmp_path / "a.mp4", [make_grey_image(index * 4, 64, 64) for index in range(50)])
    corrupt_packets(path, range(20, 23))
    for _ in range(2):
        result = chimpbench.predict(checkpoint=yolo_run.out, input=path, out=tmp_path / "predictions")
        prediction = Study.load(result.out)
        (row,) = prediction.recordings.itertuples()
        assert result.failed == {}
        assert row.status == "ok"
        assert "damaged video at" in row.error
        assert prediction.reviewed.query("start < 0.85 < end").empty
        assert len(prediction.reviewed.query("start < 0.2 < end"))


def test_damaged_audio_packet_leaves_a_gap_in_reviewed_intervals(audio_run, tmp_path):
    path = write_audio(tmp_path / "a.ac3", generate_background_audio(0, [], seconds=36), 48_000, "ac3")
    contents = bytearray(path.read_bytes())
    middle = len(contents) // 2
    contents[middle : middle + 600] = bytes(600)
    path.write_bytes(contents)
    result = chimpbench.predict(checkpoint=audio_run.out, input=path, out=tmp_path / "predictions")
    prediction = Study.load(result.out)
    assert prediction.recordings["status"].tolist() == ["ok"]
    before, after = prediction.reviewed.itertuples()
    assert before.start < 1 < 4 < before.end < after.start < 8 < 11 < after.end
