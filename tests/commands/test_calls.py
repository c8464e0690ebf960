import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

import chimpbench
from chimpbench.checkpoints.io import read_checkpoint
from chimpbench.errors import InputError
from chimpbench.models import CallDetectionModule
from chimpbench.networks import Wav2Vec2FrontEnd
from chimpbench.study.tables import Study
from tests.helpers.audio import generate_background_audio, write_audio
from tests.helpers.networks import save_tiny_speech_model

TINY_MODEL_OVERRIDES = ("model=calls", "model.sequence.width=16", "model.chunk=2", "trainer.precision=fp32")
SHORT_RUN_OVERRIDES = (*TINY_MODEL_OVERRIDES, "debug=quick")
LEARNING_OVERRIDES = (
    *TINY_MODEL_OVERRIDES,
    "model.features=log_mel",
    "model.optimizer.lr=0.02",
    "trainer.max_epochs=3",
)


@pytest.fixture(scope="module")
def run(audio_study, tmp_path_factory):
    return chimpbench.train(
        *LEARNING_OVERRIDES, {"data.root": audio_study}, out=tmp_path_factory.mktemp("calls")
    )


def read_frame_scores(prediction_directory):
    paths = Study.load(prediction_directory).recordings["scores"]
    return [np.load(prediction_directory / path) for path in paths]


def test_run_learns_and_is_reported(run):
    assert run.metrics["test/f1_weighted"] > 0.95
    assert run.metrics["test/f1_weighted_chance"] < 0.7
    for name in ("accuracy", "f1_macro", "ap", "event_f1", "kappa"):
        assert run.metrics[f"test/{name}"] > 0.8, name
    assert pd.read_csv(run.out / "confusion.csv")["frames"].sum() == run.metrics["test/points"] == 1800
    chimpbench.make_report(input=run.out)
    page = (run.out / "report.html").read_text()
    for text in ("weighted F1", "Confusion matrix", "Example: ", "data:image/jpeg"):
        assert text in page


def test_predict_and_evaluate_reproduce_test_results(run, audio_study, tmp_path):
    prediction = chimpbench.predict(
        checkpoint=run.out, input=audio_study / "2013", batch_size=1, out=tmp_path / "predictions"
    )
    expected_scores = read_frame_scores(run.out / "predictions")
    for actual, expected in zip(read_frame_scores(prediction.out), expected_scores, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)
    overrides = {"data.root": audio_study}
    metrics = chimpbench.evaluate(overrides, checkpoint=run.out, out=tmp_path / "checkpoint").metrics
    assert metrics == pytest.approx({key: run.metrics[key] for key in metrics}, abs=1e-4)
    (prediction.out / "study.json").unlink()  # as if another program had written the predictions
    evaluation = chimpbench.evaluate(
        overrides, predictions=prediction.out, level="frame", out=tmp_path / "events"
    )
    for name in ("f1_weighted", "event_f1", "kappa"):
        assert evaluation.metrics[f"test/{name}"] == pytest.approx(run.metrics[f"test/{name}"])


def test_validation_metrics_equal_those_of_prediction(run, audio_study, tmp_path):
    files = pd.read_csv(run.out / "split.csv").query("split == 'val'")["file"].tolist()
    overrides = {"data.root": audio_study, "split.by": "file", "split.test": files}
    metrics = chimpbench.evaluate(overrides, checkpoint=run.out, include_seen=True, out=tmp_path).metrics
    for name in ("f1_weighted", "event_f1", "ap", "points"):
        assert metrics[f"test/{name}"] == pytest.approx(run.metrics[f"val/{name}"], abs=1e-4)


def test_call_times_are_correct_across_chunks_and_very_short_files_are_scored(run, tmp_path):
    starts = [0.0, 9.3, 19.9, 58.4, 121.5]
    calls = [(start, start + 1.5, "hoot") for start in starts]
    input_directory = tmp_path / "in"
    write_audio(input_directory / "long.wav", generate_background_audio(5, calls, 123.005))
    write_audio(input_directory / "tiny.wav", generate_background_audio(5, [], 0.005))
    (input_directory / "broken.wav").write_bytes(b"RIFF")
    overrides = {"checkpoint": run.out, "input": input_directory, "min_length": 0.5, "out": tmp_path / "out"}
    prediction = chimpbench.predict(overrides)
    events = Study.load(prediction.out).events
    assert list(prediction.failed) == ["broken.wav"]
    assert set(events["label"]) == {"hoot"}
    assert events["start"].tolist() == pytest.approx(starts, abs=0.061)
    assert events["end"].max() <= 123.005
    assert sorted(len(np.load(path)) for path in prediction.out.glob("scores/*")) == [1, 6151]
    chimpbench.predict(overrides, merge_gap=15)
    assert len(Study.load(prediction.out).events.query("label == 'hoot'")) == 3


@pytest.mark.slow
def test_study_with_other_call_types_is_evaluated_as_binary(run, audio_study, tmp_path):
    root = tmp_path / "other_species"
    write_audio(root / "a.wav", generate_background_audio(99, [(2, 3, "hoot"), (6, 8, "hoot")]))
    rows = [("a.wav", 2, 3, "peep"), ("a.wav", 6, 7, "bark"), ("a.wav", 7, 8, "yelp")]
    events = pd.DataFrame(rows, columns=["file", "start", "end", "label"])
    Study(root, pd.DataFrame({"file": ["a.wav"]}), events).save()
    with pytest.raises(InputError, match="binary=true"):
        chimpbench.evaluate({"data.root": root}, checkpoint=run.out, out=tmp_path / "rejected")
    binary_run = chimpbench.train(
        *LEARNING_OVERRIDES, "model.binary=true", {"data.root": audio_study}, out=tmp_path / "binary"
    )
    assert set(Study.load(binary_run.out / "predictions").events["label"]) == {"call"}
    for index, overrides in enumerate(
        [{"checkpoint": binary_run.out}, {"checkpoint": run.out, "binary": True}]
    ):
        metrics = chimpbench.evaluate({"data.root": root}, overrides, out=tmp_path / str(index)).metrics
        assert metrics["test/ap_chance"] == 0.25
        assert metrics["test/event_recall"] == 1
        assert metrics["test/f1/call"] > 0.9


@pytest.mark.slow
def test_events_in_unreviewed_audio_affect_neither_weights_nor_metrics(audio_study, tmp_path):
    unreviewed_rows = "2011/0.wav,11.2,11.8,hoot\n2013/0.wav,11.2,11.8,knock\n"
    runs = []
    for name, extra_rows in (("original", ""), ("extended", unreviewed_rows)):
        study = Study.load(shutil.copytree(audio_study, tmp_path / name))
        study.recordings[["file"]].assign(start=0, end=11).to_csv(study.root / "reviewed.csv", index=False)
        with (study.root / "events.csv").open("a") as events:
            events.write(extra_rows)
        overrides = (*SHORT_RUN_OVERRIDES, "model/features=waveform", {"data.root": study.root})
        runs.append(chimpbench.train(*overrides, out=tmp_path / f"{name}-run"))
    expected, actual = (read_checkpoint(run.out / "best.ckpt")["state_dict"] for run in runs)
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)
    assert runs[0].metrics == runs[1].metrics
    assert runs[0].metrics["test/points"] == 3 * 550


@pytest.mark.slow
def test_sweep_computes_features_once_and_checkpoints_include_backbone(audio_study, tmp_path, monkeypatch):
    waveform_lengths = []
    original_forward = Wav2Vec2FrontEnd.forward

    def record_forward(front_end, waveform):
        waveform_lengths.append(len(waveform))
        return original_forward(front_end, waveform)

    monkeypatch.setattr(Wav2Vec2FrontEnd, "forward", record_forward)
    backbone_directory = save_tiny_speech_model(tmp_path / "speech")
    overrides = {
        "data.root": audio_study,
        "model.backbone": backbone_directory,
        "cache.dir": tmp_path / "cache",
    }
    sweep = chimpbench.sweep(
        *SHORT_RUN_OVERRIDES, overrides, "model/sequence=lstm,transformer,ar_bilstm", out=tmp_path / "sweep"
    )
    assert sweep.results["model/sequence"].tolist() == ["lstm", "transformer", "ar_bilstm"]
    assert not sweep.failed
    assert len(waveform_lengths) == 9
    shutil.rmtree(backbone_directory)
    run_directory = sweep.out / "sequence-lstm"
    prediction = chimpbench.predict(
        checkpoint=run_directory,
        input=audio_study / "2013/0.wav",
        precision="fp32",
        out=tmp_path / "predictions",
    )
    expected = read_frame_scores(run_directory / "predictions")[0]
    np.testing.assert_allclose(read_frame_scores(prediction.out)[0], expected, atol=1e-5)


@pytest.mark.slow
def test_jiang_recipe_sweeps_three_splits_with_fixed_decoder(audio_study, tmp_path):
    overrides = {
        "data.root": audio_study,
        "model.backbone": save_tiny_speech_model(tmp_path / "speech"),
        "model.sequence.width": 8,
        "trainer.max_epochs": 1,
    }
    sweep = chimpbench.sweep("experiment=jiang_chimpanzee", overrides, out=tmp_path / "sweep")
    assert sweep.results["split.seed"].tolist() == ["0", "42", "3407"]
    for run_name in sweep.results["run"]:
        assert pd.read_csv(sweep.out / run_name / "split.csv")["split"].value_counts().tolist() == [7, 1, 1]
        metadata = json.loads((sweep.out / run_name / "predictions/study.json").read_text())["prediction"]
        assert metadata["rule"] == {"smoothing": 0, "threshold": 0.5, "merge_gap": 0, "min_length": 0}


@pytest.mark.slow
def test_interrupted_run_resumes_to_same_metrics(cli, run, audio_study, tmp_path, monkeypatch):
    def raise_in_second_epoch(module):
        if module.current_epoch == 1:
            raise KeyboardInterrupt

    command = ["train", *LEARNING_OVERRIDES, f"data.root={audio_study}", f"out={tmp_path}"]
    with monkeypatch.context() as patch:
        patch.setattr(CallDetectionModule, "on_train_epoch_start", raise_in_second_epoch)
        assert cli(*command)[0] == 130
    assert cli(*command)[0] == 0
    assert json.loads((tmp_path / "metrics.json").read_text()) == run.metrics
