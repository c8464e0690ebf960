import os
import shutil
import subprocess
import sys
import wave

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.signal import resample_poly

import chimpbench
from chimpbench.errors import InputError
from chimpbench.study.tables import Study
from tests.helpers.audio import SAMPLE_RATE, generate_background_audio, read_scores, write_audio
from tests.helpers.processes import kill_process_when
from tests.helpers.video import make_grey_image, write_flash_and_beep, write_video

HOOT = [(4.0, 5.5, "hoot")]


@pytest.fixture
def predict(audio_run, tmp_path):
    def predict_input(source, out="predictions", **options):
        defaults = {"checkpoint": audio_run.out / "best.ckpt", "precision": "fp32"}
        return chimpbench.predict(input=source, out=tmp_path / out, **defaults | options)

    return predict_input


def test_copied_checkpoint_reproduces_test_scores_offline(
    predict, audio_study, audio_run, tmp_path, monkeypatch
):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    checkpoint_path = shutil.copy(audio_run.out / "best.ckpt", tmp_path / "epoch=9-step=90.ckpt")
    record = torch.load(checkpoint_path, weights_only=True)["chimpbench"]
    assert record["network"]["class_names"] == ["hoot", "knock"]
    assert "2011" not in str(record["network"])
    assert str(audio_study) not in str(record)
    scores = read_scores(predict(audio_study, checkpoint=checkpoint_path).out)
    for file, expected in read_scores(audio_run.out / "predictions").items():
        pd.testing.assert_frame_equal(scores[file], expected, check_exact=True)


def test_parallel_scoring_writes_same_tables(predict, tmp_path, monkeypatch, request):
    monkeypatch.setattr("chimpbench.inference.prediction_runner.SHORT_RECORDING_SECONDS", 10)
    for index, seconds in enumerate([6, 12, 7, 8, 30, 9]):
        write_audio(tmp_path / f"in/{index}.wav", generate_background_audio(index, HOOT, seconds))
    (tmp_path / "in/2b.wav").write_bytes(b"not audio")
    serial = predict(tmp_path / "in", "serial")
    request.getfixturevalue("three_threads")
    parallel = predict(tmp_path / "in", "parallel")
    assert list(parallel.failed) == ["2b.wav"]
    for table in ("events.csv", "recordings.csv", "reviewed.csv"):
        assert (parallel.out / table).read_text() == (serial.out / table).read_text()


def test_events_have_times_scores_and_timestamps(predict, audio_study):
    prediction = Study.load(predict(audio_study).out)
    ground_truth = Study.load(audio_study).events.query("file == '2013/0.wav'")
    events = prediction.events[prediction.events["file"].str.endswith("2013/0.wav")]
    assert events["label"].tolist() == ground_truth["label"].tolist()
    np.testing.assert_allclose(events[["start", "end"]], ground_truth[["start", "end"]], atol=0.8)
    assert events["score"].between(0, 1).all()
    assert events["start_at"].iloc[0] == f"2013-03-01T06:00:{events['start'].iloc[0]:06.3f}"
    assert prediction.recordings["trained_on"].tolist() == ["True"] * 6 + ["False"] * 3
    assert set(prediction.reviewed["source"]) == {"model"}


def test_other_sample_rate_or_container_gives_close_scores(predict, tmp_path):
    samples = generate_background_audio(99, HOOT)
    resampled = resample_poly(samples, 3, 1).astype(np.float32)
    write_audio(tmp_path / "in/low.wav", samples)
    write_audio(tmp_path / "in/high.flac", np.stack([resampled, resampled]), 48_000)
    write_video(tmp_path / "in/video.mkv", [make_grey_image(0, 32, 32)] * 120, rate=10, waveform=resampled)
    prediction = predict(tmp_path / "in")
    scores = read_scores(prediction.out)
    for name in ("in/high.flac", "in/video.mkv"):
        np.testing.assert_allclose(scores[name], scores["in/low.wav"], atol=0.02)
    (event,) = Study.load(prediction.out).events.query("start_frame != ''").itertuples()
    assert (event.start_frame, event.end_frame) == (str(int(event.start * 10)), str(int(event.end * 10)))


def test_selected_channel_is_used_and_recorded(predict, tmp_path):
    path = write_audio(
        tmp_path / "in/a.wav",
        np.stack([generate_background_audio(1, []), generate_background_audio(2, HOOT)]),
    )
    assert Study.load(predict(path, "channel1", channel=1).out).classes == []
    prediction = Study.load(predict(path, "channel2", channel=2).out)
    assert prediction.classes == ["hoot"]
    assert prediction.info["prediction"]["channel"] == 2


def test_file_discovery_ignores_case_and_keeps_equal_names_distinct(predict, tmp_path):
    archive_directory = tmp_path / "Lautchandé (2012)"
    audio_files = ["a.WAV", "b.wav", "site1/x.WAV", "site2/x.WAV", "=1+1, 100%d.wav"]
    video_files = ["c.MP4", "d.AVI", "e.MTS"]
    for seed, name in enumerate(audio_files):
        write_audio(archive_directory / name, generate_background_audio(seed, [], seconds=1 + seed))
    for name in video_files:
        write_flash_and_beep(archive_directory / name)
    for name in ("._a.WAV", "._a.txt", "notes.txt"):
        (archive_directory / name).write_bytes(b"\0\5\26\7")
    original_paths = sorted(archive_directory.rglob("*"))
    prediction = predict(archive_directory)
    rows = Study.load(prediction.out).recordings
    assert sorted(rows["file"]) == sorted(
        (archive_directory / name).as_posix() for name in audio_files + video_files
    )
    assert prediction.failed == {}
    assert rows["scores"].nunique() == 8
    assert sorted(archive_directory.rglob("*")) == original_paths
    (tmp_path / "bare").mkdir()
    with pytest.raises(InputError, match="contains no audio or video"):
        predict(tmp_path / "bare", "other")


def test_unreadable_recording_gets_failed_row_and_is_retried(cli, audio_run, tmp_path):
    archive_directory = tmp_path / "drive"
    wav_bytes = write_audio(archive_directory / "a.wav", generate_background_audio(0, HOOT)).read_bytes()
    (archive_directory / "b-broken.mp4").write_bytes(
        write_flash_and_beep(tmp_path / "base.mp4").read_bytes()[:3000]
    )
    (archive_directory / "c-empty.wav").write_bytes(wav_bytes[:44])
    write_flash_and_beep(archive_directory / "d-mute.mp4", audio=False)
    write_audio(archive_directory / "e-5ms.wav", np.ones(80) / 9)
    (archive_directory / "f-half.wav").write_bytes(wav_bytes[:64044])
    command = [
        "predict",
        f"checkpoint={audio_run.out / 'best.ckpt'}",
        f"input={archive_directory}",
        f"out={tmp_path / 'predictions'}",
    ]
    assert cli(*command)[0] == 1
    rows = Study.load(tmp_path / "predictions").recordings
    assert rows["status"].tolist() == ["ok", "failed", "failed", "failed", "ok", "ok"]
    assert rows["duration"].tolist() == ["12.0", "", "", "", "0.005", "2.0"]
    for error, reason in zip(rows["error"][1:4], ["cannot be read", "empty", "no sound track"], strict=True):
        assert reason in error
    assert len(list((tmp_path / "predictions/scores").iterdir())) == 3
    (archive_directory / "c-empty.wav").write_bytes(wav_bytes)
    cli(*command)
    assert Study.load(tmp_path / "predictions").recordings["status"].tolist()[2] == "ok"


@pytest.mark.slow
def test_killed_run_resumes_without_rescoring(cli, audio_run, tmp_path):
    for index in range(16):
        write_audio(tmp_path / f"drive/{index}.wav", generate_background_audio(index, HOOT))
    command = ["predict", f"checkpoint={audio_run.out / 'best.ckpt'}", f"input={tmp_path / 'drive'}"]
    resumed_directory = tmp_path / "resumed"
    reference_directory = tmp_path / "reference"
    kill_process_when(
        lambda: len(list(resumed_directory.glob("scores/[!.]*"))) >= 3, *command, f"out={resumed_directory}"
    )
    assert not (resumed_directory / "recordings.csv").exists()
    modification_times = {path: path.stat().st_mtime_ns for path in resumed_directory.glob("scores/0-*")}
    assert cli(*command, f"out={resumed_directory}")[0] == 0
    assert cli(*command, f"out={reference_directory}")[0] == 0
    assert modification_times == {
        path: path.stat().st_mtime_ns for path in resumed_directory.glob("scores/0-*")
    }
    for name in ("events.csv", "recordings.csv", "reviewed.csv"):
        assert (resumed_directory / name).read_text() == (reference_directory / name).read_text()
    assert not list(resumed_directory.rglob("*.partial"))


def test_changes_between_runs_are_rejected_or_logged(predict, tmp_path, capsys):
    path = write_audio(tmp_path / "drive/a.wav", generate_background_audio(0, HOOT))
    out = predict(path.parent).out
    with pytest.raises(InputError, match="channel was None, not 1"):
        predict(path.parent, channel=1)
    assert Study.load(predict(path.parent, threshold=1.1).out).events.empty
    assert "Keeping the scores" in capsys.readouterr().err
    write_audio(path, generate_background_audio(0, [(4, 5.5, "knock")], seconds=9))
    assert Study.load(predict(path.parent).out).classes == ["knock"]
    assert "has changed since it was scored" in capsys.readouterr().err
    corrected = (out / "events.csv").read_text().replace("knock", "drum")
    (out / "events.csv").write_text(corrected)
    with pytest.raises(InputError, match=r"events.csv was edited"):
        predict(path.parent)
    assert (out / "events.csv").read_text() == corrected


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("tracker.overlap=2", "tracker.overlap=2"),
        ("+tracker.patients=2", "has no parameter patients"),
        ("post.boost=0.1", "post.boost=0.1 applies only to a detector"),
        ("smoothing=1", "applies only to calls"),
        ("detector_fps=0", "detector_fps=0"),
        ("gate_threshold=2", "gate_threshold=2"),
    ],
)
def test_invalid_or_inapplicable_setting_is_rejected_before_writing(
    cli, audio_study, audio_run, tmp_path, override, message
):
    output_directory = tmp_path / "predictions"
    status, text = cli(
        "predict", f"checkpoint={audio_run.out}", f"input={audio_study}", f"out={output_directory}", override
    )
    assert status == 2
    assert message in text
    assert not output_directory.exists()


def get_audio_encoder(checkpoint):
    return checkpoint["chimpbench"]["network"]["encoders"]["audio"]


class MaliciousPickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda saved, side_effect_path: saved.update(extra=MaliciousPickle(side_effect_path)),
            "not a chimpbench checkpoint",
        ),
        (lambda saved, _: saved.pop("chimpbench"), "not a chimpbench checkpoint"),
        (lambda saved, _: saved["chimpbench"].update(format_version=99), "Upgrade chimpbench"),
        (lambda saved, _: get_audio_encoder(saved).pop("architecture_config"), "is damaged"),
        (
            lambda saved, _: get_audio_encoder(saved)["architecture_config"]["backbone"].update(
                architecture="local-dir:."
            ),
            "no backbone",
        ),
        (lambda saved, _: saved["state_dict"].popitem(), "is damaged"),
    ],
)
def test_foreign_or_damaged_checkpoint_is_rejected_without_executing_code(
    predict, audio_study, audio_run, tmp_path, change, message
):
    saved = torch.load(audio_run.out / "best.ckpt", weights_only=True)
    change(saved, tmp_path / "trap")
    torch.save(saved, tmp_path / "odd.ckpt")
    with pytest.raises(InputError, match=message):
        predict(audio_study, checkpoint=tmp_path / "odd.ckpt")
    assert not (tmp_path / "trap").exists()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")
def test_memory_is_constant_and_times_are_exact_over_three_hours(audio_run, tmp_path):
    quiet = np.int16(generate_background_audio(0, [], 60) * 32767)[::2]
    ending = np.int16(generate_background_audio(0, [(55, 56.5, "knock")], 60) * 32767)[::2]
    for name, minutes in (("short", 10), ("long", 180)):
        with wave.open(str(tmp_path / f"{name}.wav"), "w") as file:
            file.setparams((1, 2, SAMPLE_RATE // 2, 0, "NONE", ""))
            for block in [quiet] * (minutes - 1) + [ending, quiet[: SAMPLE_RATE // 10]]:
                file.writeframesraw(block.tobytes())
    script = (
        "import sys, re, chimpbench\n"
        "for name in ('short', 'long'):\n"
        "    chimpbench.predict(checkpoint=sys.argv[1], input=name + '.wav', out=name)\n"
        "    print('peak', re.search(r'VmHWM:\\s+(\\d+)', open('/proc/self/status').read())[1])"
    )
    command = [sys.executable, "-c", script, audio_run.out / "best.ckpt"]
    lines = subprocess.run(
        command, cwd=tmp_path, check=True, capture_output=True, text=True
    ).stdout.splitlines()
    short_peak, long_peak = (int(line.split()[1]) for line in lines if line.startswith("peak"))
    # In kB. The allocator's spare blocks vary by 100,000, and the extra audio is 326,000 even in 16 bits.
    assert long_peak - short_peak < 200_000
    (scores,) = read_scores(tmp_path / "long").values()
    assert scores["time"].iloc[-1] == 10_800.0
    assert 10_795 <= scores["time"][scores["score/knock"].idxmax()] <= 10_796.5
