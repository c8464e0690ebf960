import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import chimpbench
from chimpbench.checkpoints.io import load_checkpoint
from chimpbench.errors import InputError
from chimpbench.files import compute_content_digest
from chimpbench.study.polygons import rasterise_polygon
from chimpbench.study.tables import Study
from tests.helpers.detection import TINY_DETECTOR_OVERRIDES, XYXY_COLUMNS, draw_blob_image, write_blob_study
from tests.helpers.video import write_video

SMALL_OVERRIDES = "pictures=25", "size=96", "scale=[0.3,0.5]"
STABLE_TRAINING_OVERRIDES = (
    "model.optimizer.lr=0.004",
    "model.augment.grey=0",
    "model.augment.mosaic=0",
    "data.batch_size=4",
)


@pytest.fixture(scope="module")
def detection_study(tmp_path_factory):
    return Study.load(write_blob_study(tmp_path_factory.mktemp("detection_study"), outlined=True))


@pytest.fixture(scope="module")
def mask_rcnn_run(detection_study, tmp_path_factory):
    overrides = {"data.root": detection_study.root, "trainer.max_epochs": 4, "data.steps_per_epoch": 20}
    return chimpbench.train(
        "model=mask_rcnn",
        "trainer=cpu",
        *TINY_DETECTOR_OVERRIDES,
        *STABLE_TRAINING_OVERRIDES,
        overrides,
        out=tmp_path_factory.mktemp("masks"),
    )


def select_composites(study):
    return study.select_files(study.recordings.query("made_from != ''")["file"])


def list_source_digests(study):
    return set(" ".join(study.recordings["made_from"]).split())


def compute_split_digests(study, *split_names):
    return {
        compute_content_digest(study.path(file))
        for file, split_name in study.get_metadata("split").items()
        if split_name in split_names
    }


def test_boxes_enclose_the_visible_pixels(detection_study, tmp_path):
    chimpbench.compose(
        *SMALL_OVERRIDES, "occlusion=1", "animals=1", {"data.root": detection_study.root}, out=tmp_path
    )
    composites = select_composites(Study.load(tmp_path))
    occluded_count = 0
    for row in composites.boxes.query("label == 'ape'").itertuples():
        coloured_mask = np.ptp(Image.open(composites.path(row.file)), axis=2) > 90
        polygon_mask = rasterise_polygon(row.polygon, np.array([0, 0, 96, 96]), (96, 96))
        assert (coloured_mask & polygon_mask).sum() > 0.9 * coloured_mask.sum()
        assert not np.pad(coloured_mask, 3)[: int(row.y1) + 1].any()
        if coloured_mask.sum() < 0.6 * (row.x2 - row.x1) * (row.y2 - row.y1):
            occluded_count += 1
    heads = composites.boxes.query("label == 'head'")
    for row in heads.itertuples():
        head_pixels = np.array(Image.open(composites.path(row.file)).crop((row.x1, row.y1, row.x2, row.y2)))
        assert (head_pixels[..., 2] > 150).mean() > 0.1
    assert occluded_count > 5
    assert len(heads) > 10
    assert set(heads["polygon"]) == {""}


@pytest.mark.slow
def test_held_out_images_are_not_sources_and_a_leaking_split_is_rejected(detection_study, tmp_path):
    cutout_directory = shutil.copytree(detection_study.root, tmp_path / "copy")  # has the test images too
    pd.DataFrame({"file": detection_study.files}).to_csv(cutout_directory / "recordings.csv", index=False)
    background_directory = tmp_path / "scenes"
    background_directory.mkdir()
    for name in ("0.png", "35.png"):
        shutil.copy(detection_study.path(name), background_directory / f"scene-{name}")
    overrides = {
        "data.root": detection_study.root,
        "cutouts": cutout_directory,
        "backgrounds": background_directory,
    }
    study = Study.load(
        chimpbench.compose(*SMALL_OVERRIDES, "originals=false", overrides, out=tmp_path / "composed").out
    )
    assert list_source_digests(study) <= compute_split_digests(detection_study, "train")
    assert study.recordings["split"].value_counts().to_dict() == {"train": 25, "val": 7, "test": 7}

    train_overrides = "model=yolo", *TINY_DETECTOR_OVERRIDES, "debug=quick", {"data.root": study.root}
    run = chimpbench.train(*train_overrides, out=tmp_path / "run")
    assert run.metrics["test/frames"] == 7
    assert list_source_digests(study) <= load_checkpoint(run.out / "best.ckpt").training_digests
    with pytest.raises(InputError, match="were composed or were used to compose"):
        chimpbench.train(*train_overrides, "split.shares=[0.6,0.2,0.2]", out=tmp_path / "leak")


@pytest.mark.slow
def test_same_seed_gives_same_images(detection_study, tmp_path):
    directories = [
        chimpbench.compose(
            "pictures=3", {"data.root": detection_study.root}, seed=seed, out=tmp_path / str(index)
        ).out
        for index, seed in enumerate((1, 1, 2))
    ]
    first, repeated, other = (
        compute_content_digest(directory / "pictures/000003.jpg") for directory in directories
    )
    assert first == repeated != other


@pytest.mark.slow
def test_autolabel_segments_new_images_and_deleted_cutouts_are_excluded(
    mask_rcnn_run, detection_study, tmp_path
):
    assert mask_rcnn_run.metrics["test/ap50/ape"] > 0.8
    directory = tmp_path / "new"
    directory.mkdir()
    for index in range(3):
        pixels, ground_truth = draw_blob_image([(40 + 30 * index, 30, 90)], (288, 192), outlined=True)
        Image.fromarray(pixels).save(directory / f"{index}.png")
    write_video(directory / "v.mp4", [pixels] * 12)
    Image.fromarray(draw_blob_image([])[0]).save(directory / "empty.png")
    (directory / "broken.jpg").write_bytes(b"not an image")
    autolabel_overrides = {
        "checkpoint": mask_rcnn_run.out,
        "input": directory,
        "frame_gap": 0.2,
        "out": tmp_path / "labelled",
    }
    assert list(chimpbench.autolabel(autolabel_overrides).failed) == ["broken.jpg"]
    labelled = Study.load(autolabel_overrides["out"])
    animals = labelled.boxes.query("label == 'ape'").drop_duplicates(["file", "time"])
    assert len(animals) == 6
    assert animals["time"].dropna().tolist() == pytest.approx([0, 0.2, 0.4])
    assert set(labelled.reviewed["source"]) == {"model"}
    assert set(labelled.boxes.query("label == 'head'")["cutout"]) <= {""}
    window = ground_truth[XYXY_COLUMNS].to_numpy()[0]
    predicted_mask = rasterise_polygon(animals["polygon"].iloc[-1], window, (30, 30))
    expected_mask = rasterise_polygon(ground_truth["polygon"][0], window, (30, 30))
    assert (predicted_mask == expected_mask).mean() > 0.8
    assert Image.open(labelled.root / animals["cutout"].iloc[0]).getchannel("A").getextrema() == (0, 255)

    for name in set(labelled.boxes["cutout"]) - {"", animals["cutout"].iloc[1]}:
        (labelled.root / name).unlink()
    chimpbench.autolabel(autolabel_overrides)
    assert len(list(labelled.root.glob("cutouts/*/*"))) == 1
    result = chimpbench.compose(
        *SMALL_OVERRIDES,
        {"data.root": detection_study.root},
        cutouts=labelled.root,
        out=tmp_path / "composed",
    )
    assert list_source_digests(Study.load(result.out)) - compute_split_digests(detection_study, "train") == {
        compute_content_digest(directory / "1.png")
    }
    with pytest.raises(InputError, match="learned from the test recordings"):
        chimpbench.compose(
            "split.test=val",
            {"data.root": detection_study.root},
            cutouts=labelled.root,
            out=tmp_path / "leak",
        )


def test_study_without_polygons_is_rejected(cli, tmp_path):
    root = tmp_path / "boxes"
    root.mkdir()
    for command in (["compose"], ["train", "model=mask_rcnn"]):
        status, printed = cli(*command, f"data.root={write_blob_study(root)}", f"out={tmp_path / 'out'}")
        assert status == 2, printed
        assert "polygon" in printed
