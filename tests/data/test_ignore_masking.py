"""Training and `compose` never show an ignore region as background."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import chimpbench
from chimpbench.compositing.cutouts import extract_cutouts
from chimpbench.data.detection import DetectionTrainingDataset
from chimpbench.data.image_store import PADDING_COLOR, load_reviewed_images
from chimpbench.media.cache import Cache
from chimpbench.study.detection_annotations import DetectionAnnotations
from chimpbench.study.tables import Study
from chimpbench.transforms import DetectionAugmentation

CLASSES = ["ape", "head"]
APE = {"label": "ape", "x1": 10, "y1": 10, "x2": 50, "y2": 50, "polygon": "10 10 50 10 50 50 10 50"}
CROWD = {"label": "ape", "x1": 40, "y1": 0, "x2": 120, "y2": 64}
RED = (220, 30, 30)
GREEN = (30, 220, 30)


def write_study(root, region=CROWD):
    """Write a study of three images, each with a red ape that overlaps a green crowd."""
    files = [f"{index}.png" for index in range(3)]
    for index, file in enumerate(files):
        pixels = np.full((64, 192, 3), 10 * index, np.uint8)
        pixels[:, 44:116] = GREEN
        pixels[10:50, 10:50] = RED
        Image.fromarray(pixels).save(root / file)
    study = Study(
        root,
        pd.DataFrame({"file": files, "split": ["train", "val", "test"]}),
        boxes=pd.DataFrame({"file": files} | APE),
        ignore_regions=pd.DataFrame({"file": files} | region),
    )
    study.save()
    return study


def load_samples(study):
    return load_reviewed_images(
        DetectionAnnotations(study, CLASSES, ["full"]), "0.png", 0, 1, None, Cache(study.root / "cache")
    )


def count_pixels(image, colour):
    return int((np.abs(np.asarray(image, int) - colour).max(axis=2) < 40).sum())


def test_training_hides_region_but_not_the_target_in_it(tmp_path):
    (sample,) = load_samples(write_study(tmp_path))
    assert count_pixels(sample.read_masked()[0], RED) == count_pixels(sample.read()[0], RED) > 1500
    augmentation = DetectionAugmentation(mosaic_probability=0.5, color_jitter=0, grayscale_probability=0)
    dataset = DetectionTrainingDataset([sample], 192, augmentation)
    assert count_pixels(sample.read()[0], GREEN) > 4000
    assert not any(count_pixels(dataset[index]["images"], GREEN) for index in range(10))


@pytest.mark.parametrize(("label", "is_ignored"), [("head", True), ("", True), ("bear", False)])
def test_ignored_part_is_hidden_and_its_animal_is_not_cut_out(tmp_path, label, is_ignored):
    region = {"label": label, "x1": 15, "y1": 15, "x2": 25, "y2": 25}
    (sample,) = load_samples(write_study(tmp_path, region))
    assert count_pixels(sample.read_masked()[0], PADDING_COLOR) == (100 if is_ignored else 0)
    assert len(list(extract_cutouts(sample, "digest", CLASSES, {}))) == (0 if is_ignored else 1)


def test_compose_takes_no_background_from_region_and_keeps_the_table(tmp_path):
    root = tmp_path / "study"
    root.mkdir()
    write_study(root)
    output_directory = tmp_path / "composed"
    chimpbench.compose({"data.root": root}, pictures=6, size=96, out=output_directory)
    composed = [Image.open(path) for path in output_directory.glob("pictures/*.jpg")]
    assert [count_pixels(image, GREEN) for image in composed] == [0] * 6
    assert len(Study.load(output_directory).ignore_regions) == 3
