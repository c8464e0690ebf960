import shutil

import pytest

import chimpbench
from chimpbench.errors import InputError
from tests.helpers.audio import write_tables

SCORES = [0.1, 0.2, 0.9, 0.8, 0.7, 0.6, 0.3, 0.65, 0.1]
DEFAULT_ANNOTATIONS = {
    "recordings": "file\nsite/a.wav\n",
    "events": "file,start,end,label\nsite/a.wav,1.5,2.5,x\n",
}


@pytest.fixture
def evaluate_tables(tmp_path):
    """A function that evaluates another program's tables against one event, with no media files."""

    def run_evaluation(*overrides, recordings="file,duration\nsite/a.wav,4\n", annotations=None, **tables):
        studies = {
            "data.root": write_tables(tmp_path / "annotations", **DEFAULT_ANNOTATIONS | (annotations or {})),
            "predictions": write_tables(tmp_path / "predictions", recordings=recordings, **tables),
        }
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        return chimpbench.evaluate(*overrides, studies, out=tmp_path / "out")

    return run_evaluation


def format_point_events(file="site/a.wav", score_offset=0.0):
    """Return an events.csv with each of `SCORES` at one instant, 0.5 s apart."""
    rows = [
        f"{file},{index / 2},{index / 2},x,{score + score_offset}\n" for index, score in enumerate(SCORES)
    ]
    return "file,start,end,label,score\n" + "".join(rows)


@pytest.mark.slow
def test_checkpoint_and_its_predictions_give_the_metrics_of_the_run(audio_study, audio_run, tmp_path):
    expected = {key: value for key, value in audio_run.metrics.items() if key.startswith("test/")}
    prediction = chimpbench.predict(
        checkpoint=audio_run.out, input=audio_study, out=tmp_path / "all", precision="fp32"
    )
    sources = [
        {"checkpoint": audio_run.out / "best.ckpt"},
        {"predictions": audio_run.out},
        {"predictions": prediction.out},
    ]
    for index, source in enumerate(sources):
        overrides = {"data.root": audio_study, "precision": "fp32", "out": tmp_path / str(index)}
        assert chimpbench.evaluate(overrides, source).metrics == expected


def test_events_of_a_checkpoint_can_be_evaluated_at_the_level_of_another_task(
    audio_study, audio_run, tmp_path
):
    overrides = {"data.root": audio_study, "checkpoint": audio_run.out, "level": "frame"}
    with pytest.raises(InputError, match=r"level=frame\. Add use=events"):
        chimpbench.evaluate(overrides, out=tmp_path / "scores")
    metrics = chimpbench.evaluate(overrides, use="events", out=tmp_path / "events").metrics
    assert metrics["test/f1_macro"] > metrics["test/f1_macro_chance"]


def test_renamed_training_recordings_are_rejected_unless_included(audio_study, audio_run, tmp_path):
    study = shutil.copytree(audio_study, tmp_path / "study")
    (study / "2011").rename(study / "1999")
    for table in study.glob("*.csv"):
        table.write_text(table.read_text().replace("2011", "1999"))
    overrides = {"data.root": study, "checkpoint": audio_run.out, "out": tmp_path / "out"}
    overrides |= {"split.by": "year", "split.test": 1999}
    with pytest.raises(InputError, match=r"trained or validated on '1999/0.wav'"):
        chimpbench.evaluate(overrides)
    assert chimpbench.evaluate(overrides, include_seen=True).metrics["test/recordings"] == 3


def test_corrupt_test_recording_is_counted_and_exit_status_is_1(cli, audio_study, audio_run, tmp_path):
    study = shutil.copytree(audio_study, tmp_path / "study")
    (study / "2013/1.wav").write_bytes(b"corrupt")
    status, output = cli(
        "evaluate", f"data.root={study}", f"checkpoint={audio_run.out}", f"out={tmp_path}/out"
    )
    assert status == 1
    assert "50 points in 2 recordings" in output
    assert "1 test recordings could not" in output


@pytest.mark.parametrize(
    ("file", "score_offset"), [("site/a.wav", 0), ("D:\\field\\site\\a.wav", 0), ("a.wav", -5)]
)
def test_external_events_are_evaluated_without_media(evaluate_tables, file, score_offset):
    events = format_point_events(file, score_offset)
    metrics = evaluate_tables(recordings=f"file,duration\n{file},4\n", events=events).metrics
    assert metrics["test/ap_no_collar"] == pytest.approx(0.589, abs=5e-4)
    assert metrics["test/ap"] == pytest.approx(0.917, abs=5e-4)


def test_events_without_scores_are_decisions_and_no_events_give_chance(evaluate_tables):
    perfect = evaluate_tables(events=DEFAULT_ANNOTATIONS["events"]).metrics
    empty = evaluate_tables(events="file,start,end,label\n").metrics
    assert (perfect["test/ap_no_collar"], perfect["test/f1"]) == (1, 1)
    assert (empty["test/ap"], empty["test/f1"]) == (empty["test/ap_chance"], 0)
    thresholded = evaluate_tables("threshold=0.68", events=format_point_events()).metrics
    assert thresholded["test/f1"] == pytest.approx(0.8)


def test_failed_recording_is_excluded_and_counted(evaluate_tables):
    annotations = {
        "recordings": "file\nsite/a.wav\nb.wav\n",
        "events": "file,start,end,label\nsite/a.wav,1.5,2.5,x\nb.wav,0,9,x\n",
    }
    recordings = "file,duration,status\nsite/a.wav,4,ok\nb.wav,,failed\n"
    result = evaluate_tables(annotations=annotations, recordings=recordings, events=format_point_events())
    assert result.metrics["test/ap"] == pytest.approx(0.917, abs=5e-4)
    assert result.failed == 1


def test_predictions_that_do_not_match_the_study_are_rejected(evaluate_tables):
    with pytest.raises(InputError, match="share no recordings"):
        evaluate_tables(recordings="file\nelsewhere/a.wav\n", events=format_point_events("elsewhere/a.wav"))
    with pytest.raises(InputError, match="are of 'y', but the study has 'x'"):
        evaluate_tables(events=format_point_events().replace(",x,", ",y,"))
    with pytest.raises(InputError, match="could be for"):
        evaluate_tables(
            annotations={"recordings": "file\nsite/a.wav\nother/a.wav\n"},
            recordings="file\na.wav\n",
            events=format_point_events("a.wav"),
        )
