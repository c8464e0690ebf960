import json

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import chimpbench
from chimpbench.checkpoints.io import load_checkpoint
from chimpbench.inference.onnx_export import DetectorOnnxWrapper
from chimpbench.study.tables import Study
from tests.helpers.detection import XYXY_COLUMNS, draw_blob_image

IMAGE_SIZE = (512, 288)


@pytest.fixture(scope="module")
def tiled_run(yolo_run, tmp_path_factory):
    """The weights of `yolo_run`, trained on blobs of 24-36 px, on images that also have one of 128 px."""
    root = tmp_path_factory.mktemp("large_images")
    files = [f"{index}.png" for index in range(4)]
    tables = []
    for index, file in enumerate(files):
        squares = [(20 + 30 * index, 20, 30), (170, 120 + 20 * index, 30), (340 - 20 * index, 90, 128)]
        pixels, boxes = draw_blob_image(squares, IMAGE_SIZE)
        Image.fromarray(pixels).save(root / file)
        tables.append(boxes.assign(file=file))
    recordings = pd.DataFrame({"file": files, "split": ["train", "val", "test", "test"]})
    Study(root, recordings, boxes=pd.concat(tables)).save()
    return chimpbench.train(
        *("model=yolo", "model.size=512", "model.tiling.tile=192", "model.tiling.overlap=64"),
        *(
            "trainer.max_epochs=1",
            "data.steps_per_epoch=1",
            "model.optimizer.lr=1e-9",
            "trainer.precision=fp32",
        ),
        {"data.root": root, "model.init": yolo_run.out},
        out=tmp_path_factory.mktemp("tiled_run"),
    )


def test_near_and_distant_animals_are_detected_with_derived_tiling(tiled_run):
    derived = json.loads((tiled_run.out / "run.json").read_text())["derived"]
    assert (derived["model.tiling.crop"]["value"], derived["model.tiling.levels"]["value"]) == (128, 2)
    assert "model.strides" not in derived  # those of model.init
    assert tiled_run.metrics["test/ap50/ape"] > 0.75


def test_the_exported_module_matches_predict(tiled_run):
    checkpoint = load_checkpoint(tiled_run.out / "best.ckpt")
    predictions = Study.load(tiled_run.out / "predictions")
    expected = predictions.select_files(predictions.files[:1]).boxes.sort_values("score", ascending=False)
    wrapper = DetectorOnnxWrapper(checkpoint.network, IMAGE_SIZE, checkpoint.thresholds["box"]).eval()
    with torch.no_grad():
        boxes = wrapper(torch.from_numpy(np.array(Image.open(predictions.path(predictions.files[0])))))
    assert len(expected) > 1
    np.testing.assert_allclose(boxes[:, :4], expected[XYXY_COLUMNS], atol=0.5)
