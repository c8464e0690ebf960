import json
import shutil

import numpy as np
import pandas as pd
import pytest

import chimpbench
from chimpbench.box_ops import compute_iou
from chimpbench.checkpoints.io import read_checkpoint
from chimpbench.errors import InputError
from chimpbench.study.tables import Study
from tests.helpers.detection import (
    FLIP_ONLY_OVERRIDES,
    LEARNING_YOLO_OVERRIDES,
    TINY_DETECTOR_OVERRIDES,
    TINY_YOLO_OVERRIDES,
    XYXY_COLUMNS,
    draw_blob_image,
    write_blob_study,
)
from tests.helpers.video import write_video


def count_detections(run_directory):
    return sum(len(np.load(path)) for path in run_directory.glob("predictions/scores/*"))


@pytest.mark.slow
def test_yolo_detects_animals_and_assigns_their_parts(yolo_run, tmp_path):
    assert min(yolo_run.metrics["test/ap50/ape"], yolo_run.metrics["test/ap50/head"]) > 0.8
    assert yolo_run.metrics["test/frames"] == 7
    assert yolo_run.metrics["test/boxes"] == 12
    predictions = Study.load(yolo_run.out / "predictions")
    assert 10 <= len(predictions.boxes) <= 14
    assert predictions.boxes["time"].isna().all()
    assert predictions.boxes["animal"].mode()[0] == "1"
    assert set(predictions.reviewed["label"]) == {"ape", "head"}
    run_directory = shutil.copytree(yolo_run.out, tmp_path / "run")
    chimpbench.make_report(input=run_directory)
    assert "AP at IoU 0.5" in (run_directory / "report.html").read_text()


@pytest.mark.slow
def test_anchor_head_learns_with_fitted_anchors(tmp_path_factory, tmp_path):
    # The coarsest feature map has six locations, so learning to localize needs many blob positions.
    root = write_blob_study(tmp_path_factory.mktemp("detection_study"), split_sizes=(120, 10, 20))
    overrides = (*LEARNING_YOLO_OVERRIDES, *FLIP_ONLY_OVERRIDES, "model.head=anchors")
    run = chimpbench.train(*overrides, {"data.root": root}, out=tmp_path)
    assert run.metrics["test/ap50"] > 0.8
    anchors = read_checkpoint(tmp_path / "best.ckpt")["chimpbench"]["network"]["anchors"]
    assert len(anchors) == 9
    assert 5 < np.min(anchors) < np.max(anchors) < 37


def test_ssd_learns_and_rejects_yolo_init_checkpoint(yolo_run, ssd_run, detection_study, tmp_path):
    assert ssd_run.metrics["test/ap50"] > 0.8
    overrides = {"data.root": detection_study, "model.init": yolo_run.out}
    with pytest.raises(InputError, match="network is Yolo, not Ssd"):
        chimpbench.train("model=ssd", *TINY_DETECTOR_OVERRIDES, overrides, out=tmp_path)


@pytest.mark.slow
def test_evaluate_reproduces_metrics_and_sweeps_postprocessing(yolo_run, detection_study, tmp_path):
    overrides = {"data.root": detection_study, "precision": "fp32"}
    for source in ("checkpoint", "predictions"):
        metrics = chimpbench.evaluate(overrides, {source: yolo_run.out}, out=tmp_path / source).metrics
        assert metrics == pytest.approx({key: yolo_run.metrics[key] for key in metrics})
    sweep_overrides = ("post.suppression=nms,soft_nms", "post.boost=0,0.2")
    sweep = chimpbench.evaluate_each(
        overrides, *sweep_overrides, checkpoint=yolo_run.out, out=tmp_path / "sweep"
    )
    assert sweep.results[["post.suppression", "post.boost"]].drop_duplicates().shape == (4, 2)
    assert len(pd.read_csv(sweep.out / "report/differences.csv")) == 6
    assert len({count_detections(sweep.out / run_name) for run_name in sweep.results["run"]}) > 1


@pytest.mark.parametrize("rotation", [0, 90])
def test_video_tracks_are_in_display_coordinates(yolo_run, tmp_path, rotation):
    frames = [draw_blob_image([(20 + 6 * step, 40, 90)], (288, 192)) for step in range(20)]
    input_directory = tmp_path / "in"
    input_directory.mkdir()
    stored_images = [np.rot90(image, -rotation // 90).copy() for image, _ in frames]
    write_video(input_directory / "v.mp4", stored_images, rotation=rotation)
    write_video(input_directory / "empty.mp4", [draw_blob_image([])[0]] * 3)
    (input_directory / "broken.jpg").write_bytes(b"not an image")
    overrides = {"checkpoint": yolo_run.out, "input": input_directory, "out": tmp_path / "out"}
    prediction = chimpbench.predict(overrides, batch_size=3)
    boxes = Study.load(prediction.out).boxes
    track_boxes = boxes[boxes["label"].eq("ape") & boxes["track"].eq("1")]
    assert list(prediction.failed) == ["broken.jpg"]
    assert boxes["file"].nunique() == 1
    assert track_boxes["frame"].tolist() == [str(index) for index in range(20)]
    assert track_boxes["time"].tolist() == pytest.approx(np.arange(20) / 25)
    expected = np.vstack([frame_boxes[XYXY_COLUMNS].to_numpy()[0] for _, frame_boxes in frames])
    assert compute_iou(track_boxes[XYXY_COLUMNS].to_numpy(), expected).diagonal().min() > 0.6
    assert boxes.query("label == 'head'")["track"].mode()[0] == "1"
    chimpbench.predict(overrides, tracker="none")
    assert Study.load(prediction.out).boxes["track"].eq("").all()


@pytest.mark.slow
def test_init_checkpoint_is_loaded_unless_trained_on_test_images(yolo_run, detection_study, tmp_path):
    low_lr_overrides = (
        *TINY_YOLO_OVERRIDES,
        "debug=quick",
        "model.optimizer.lr=1e-9",
        {"data.root": detection_study, "model.init": yolo_run.out},
    )
    run = chimpbench.train(*low_lr_overrides, out=tmp_path / "run")
    assert run.metrics["test/ap50"] > 0.8
    assert str(yolo_run.out).encode() not in (run.out / "best.ckpt").read_bytes()
    with pytest.raises(InputError, match="the test recordings"):
        chimpbench.train(*low_lr_overrides, "split.test=val", out=tmp_path / "leak")


@pytest.mark.slow
def test_only_annotated_video_frames_are_used(video_study, tmp_path):
    study = Study.load(shutil.copytree(video_study, tmp_path / "study"))
    study.boxes = study.boxes[study.boxes["time"].round(2).isin([0.4, 2.0, 2.04])]
    study.save()
    run = chimpbench.train(
        *TINY_YOLO_OVERRIDES, "debug=quick", {"data.root": study.root}, out=tmp_path / "run"
    )
    assert run.metrics["test/frames"] == 6
    assert run.metrics["val/frames"] == 4
    assert {"test/ap50/animal", "test/ap50/arm", "test/ap45", "test/ap50_95"} <= set(run.metrics)


@pytest.mark.slow
@pytest.mark.parametrize(("recipe", "expected_parameter_count"), [("lee_tiny", 5.9e6), ("lee_yolov4", 64e6)])
def test_lee_recipes_train_networks_of_published_size(
    tmp_path_factory, tmp_path, recipe, expected_parameter_count
):
    root = write_blob_study(tmp_path_factory.mktemp("detection_study"), split_sizes=(3, 1, 1))
    overrides = ("debug=quick", "data.steps_per_epoch=1", "model.pretrained=false", "model.size=64")
    run = chimpbench.train(
        f"experiment={recipe}", *overrides, "trainer.precision=fp32", {"data.root": root}, out=tmp_path
    )
    parameter_count = json.loads((run.out / "run.json").read_text())["parameters"]
    assert parameter_count == pytest.approx(expected_parameter_count, rel=0.05)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.size=100", "multiple of 32"),
        ("model.backbone=test_vit", "no feature maps"),
        ("data.classes=bear", "'ape', 'head'"),
        ("model.augment.zoom=9", "model.augment.zoom=9: use"),
        ("model.frame_gap=0", "model.frame_gap=0: use"),
    ],
)
def test_invalid_override_is_reported(cli, detection_study, tmp_path, override, message):
    status, output = cli(
        "train", *TINY_YOLO_OVERRIDES, f"data.root={detection_study}", override, f"out={tmp_path}"
    )
    assert status == 2
    assert message in output
