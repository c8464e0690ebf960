"""`level=recording`: labels of whole clips and images."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import average_precision_score, balanced_accuracy_score

import chimpbench
from chimpbench.study.tables import Study
from tests.helpers.audio import FAST_OVERRIDES, generate_background_audio, read_scores, write_audio

COLOURS = {"Ama": (200, 40, 40), "Bo": (40, 200, 40), "=Cy": (40, 40, 200)}
TINY_IMAGE_MODEL = ("model=visual", "model.visual.backbone=test_resnet", "model.visual.pretrained=false")


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """Clips of 4 to 8 s, imported from a directory per class, and the time of the 1 s sound in each."""
    root = tmp_path_factory.mktemp("clips")
    rng = np.random.default_rng(0)
    times = {}
    for split, count in {"train": 4, "val": 2, "test": 3}.items():
        for label in ("hoot", "knock", "noise"):
            for _ in range(count):
                seconds = rng.uniform(4, 8)
                start = rng.uniform(0, seconds - 1)
                name = f"{label}/{len(times)}.wav"
                times[name] = start + 0.5
                events = [] if label == "noise" else [(start, start + 1, label)]
                write_audio(
                    root / "media" / split / name, generate_background_audio(len(times), events, seconds)
                )
    chimpbench.import_annotations(annotations=root / "media", drop_labels=["noise"], out=root / "study")
    return root / "study", times


@pytest.fixture(scope="module")
def clip_run(clips, tmp_path_factory):
    schedule = {"trainer.max_epochs": 3, "data.steps_per_epoch": 15, "data.batch_size": 6}
    overrides = {
        "data.root": clips[0],
        "model.window": 1,
        "model.audio.mels": 32,
        "model.optimizer.lr": 0.003,
    }
    return chimpbench.train(*FAST_OVERRIDES, schedule, overrides, out=tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="module")
def faces(tmp_path_factory):
    root = tmp_path_factory.mktemp("faces")
    rng = np.random.default_rng(0)
    rows = []
    for split, count in {"train": 5, "val": 2, "test": 3}.items():
        for name, colour in COLOURS.items():
            for _ in range(count):
                rows.append({"file": f"{len(rows)}.png", "individual": name, "split": split})
                pixels = np.clip(colour + rng.normal(0, 40, (8, 6, 3)), 0, 255).astype(np.uint8)
                Image.fromarray(pixels).resize((30, 40)).save(root / rows[-1]["file"])
    rows[0]["individual"] = ""
    Study(root, pd.DataFrame(rows)).save()
    return root


def test_clip_labels_are_learned_and_evaluated_per_recording(clip_run):
    table = pd.read_csv(clip_run.out / "predictions" / "recording_scores.csv").fillna("")
    assert len(table) == clip_run.metrics["test/recordings"] == 9
    for label in ("hoot", "knock"):
        targets = table["file"].str.contains(f"/{label}/")
        expected = average_precision_score(targets, table[f"score/{label}"])
        assert clip_run.metrics[f"test/ap/{label}"] == pytest.approx(expected)
        is_listed = table[f"score/{label}"] >= clip_run.metrics[f"test/threshold/{label}"]
        assert table["label"].str.contains(label).equals(is_listed)
    assert clip_run.metrics["test/ap"] > 0.65
    assert clip_run.metrics["test/ap_chance"] == pytest.approx(1 / 3)
    assert "test/balanced_accuracy" not in clip_run.metrics


def test_clip_labels_give_scores_that_locate_the_event(clip_run, clips):
    errors = []
    for name, scores in read_scores(clip_run.out / "predictions").items():
        if (column := f"score/{name.partition('/')[0]}") in scores:
            errors.append(abs(scores["time"][scores[column].idxmax()] - clips[1][name]))
    assert np.median(errors) < 1


def test_evaluate_repeats_the_test_of_the_run(clip_run, clips, tmp_path):
    for name in ("checkpoint", "predictions"):
        result = chimpbench.evaluate({"data.root": clips[0], name: clip_run.out}, out=tmp_path / name)
        for metric in ("test/ap", "test/f1", "test/false_alarms_per_hour"):
            assert result.metrics[metric] == pytest.approx(clip_run.metrics[metric])


def test_clip_model_is_evaluated_on_timed_events_at_its_scene_thresholds(clip_run, audio_study, tmp_path):
    result = chimpbench.evaluate(
        {"data.root": audio_study}, checkpoint=clip_run.out, level="scene", out=tmp_path
    )
    thresholds = Study.load(tmp_path / "predictions").info["prediction"]["validation_thresholds"]
    assert (
        result.metrics["test/threshold/hoot"]
        == thresholds["scene"]["hoot"]
        != thresholds["recording"]["hoot"]
    )
    assert result.metrics["test/ap_no_collar"] > 2 * result.metrics["test/ap_no_collar_chance"]


def test_frozen_head_starts_at_the_class_priors(clips, tmp_path):
    for file in Study.load(clips[0]).files:
        np.save(tmp_path / f"{Path(file).stem}.npy", np.ones(2))
    overrides = {"data.root": clips[0], "model.audio.backbone": tmp_path, "data.steps_per_epoch": 1}
    run = chimpbench.train(overrides, out=tmp_path.with_name("prior_run"))
    table = pd.read_csv(run.out / "predictions" / "recording_scores.csv")
    # Half of the examples are drawn from the two classes, and half from all three kinds of clip.
    assert np.allclose(table[["score/hoot", "score/knock"]], (1 / 2 + 1 / 3) / 2, atol=0.005)


def test_ensemble_of_one_model_twice_gives_its_scores(clip_run, clips, tmp_path):
    copy = shutil.copy(clip_run.out / "best.ckpt", tmp_path / "copy.ckpt")
    result = chimpbench.evaluate(
        {"data.root": clips[0]}, checkpoint=[clip_run.out, copy], out=tmp_path / "out"
    )
    tables = [pd.read_csv(out / "predictions" / "recording_scores.csv") for out in (result.out, clip_run.out)]
    pd.testing.assert_frame_equal(*tables, atol=1e-5)


def test_model_of_timed_events_is_evaluated_by_its_highest_score(audio_run, clips, tmp_path):
    result = chimpbench.evaluate({"data.root": clips[0]}, checkpoint=audio_run.out, out=tmp_path)
    maxima = {
        name: table["score/hoot"].max() for name, table in read_scores(tmp_path / "predictions").items()
    }
    expected = average_precision_score([name.startswith("hoot") for name in maxima], list(maxima.values()))
    assert result.metrics["test/ap/hoot"] == pytest.approx(expected)
    assert "test/ap_no_collar" not in result.metrics


@pytest.mark.slow
@pytest.mark.parametrize("frozen", [False, True])
def test_images_are_classified_by_a_column(faces, tmp_path, frozen):
    overrides = {"data.root": faces, "data.label_column": "individual", "model.visual.frozen": frozen}
    schedule = {
        "trainer.max_epochs": 2,
        "data.steps_per_epoch": 15,
        "data.batch_size": 8,
        "model.optimizer.lr": 0.01,
    }
    run = chimpbench.train(
        *TINY_IMAGE_MODEL, "model.visual.size=32", overrides, schedule, out=tmp_path / "run"
    )
    assert run.metrics["test/balanced_accuracy"] > 0.8
    assert run.metrics["train/recordings"] == 14

    images = tmp_path / "images"
    images.mkdir()
    for index, colour in enumerate(COLOURS.values()):
        Image.new("RGB", (50, 50), colour).save(images / f"{index}.jpg")
    output_directory = chimpbench.predict(checkpoint=run.out, input=images, out=tmp_path / "out").out
    scores = pd.read_csv(output_directory / "recording_scores.csv").filter(like="score/")
    np.testing.assert_allclose(scores.sum(axis=1), 1, atol=1e-4)
    predicted = scores.idxmax(axis=1).str.removeprefix("score/")
    assert balanced_accuracy_score(list(COLOURS), predicted) == 1
    result = chimpbench.evaluate({"data.root": faces}, predictions=run.out, out=tmp_path / "evaluation")
    assert result.metrics["test/balanced_accuracy"] == run.metrics["test/balanced_accuracy"]


def test_videos_are_classified_from_both_modalities(video_study, tmp_path):
    study = Study.load(video_study).resolve_paths()
    Study(tmp_path / "study", study.recordings.assign(side=["left", "right"] * 4)).save()
    overrides = (
        "model=audiovisual",
        "model.visual.backbone=test_resnet",
        "model.visual.fps=4",
        "model.chunk=4",
    )
    overrides += ("data.label_column=side", "model/transforms/batch=mixup", f"data.root={tmp_path / 'study'}")
    run = chimpbench.train(*FAST_OVERRIDES, *overrides, out=tmp_path / "run")
    assert run.metrics["test/recordings"] == 2
    assert np.isfinite(pd.read_csv(run.out / "history.csv")[["train/loss", "val/loss"]]).all(axis=None)
