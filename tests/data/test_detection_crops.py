import numpy as np
import pandas as pd
import pytest
from PIL import Image

from chimpbench.data.detection import DetectionCropDataset, DetectionValidationDataset
from chimpbench.data.image_store import load_reviewed_images
from chimpbench.media.cache import Cache
from chimpbench.postprocessing.tiling import TilingConfig
from chimpbench.study.detection_annotations import DetectionAnnotations
from chimpbench.study.tables import Study
from chimpbench.transforms import DetectionAugmentation
from tests.helpers.detection import draw_blob_image

TILING = TilingConfig.from_settings({"crop": 128, "tile": 256, "overlap": 64, "levels": 2})


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """An image with two distant animals and a near one, and an empty image."""
    root = tmp_path_factory.mktemp("study")
    pixels, boxes = draw_blob_image([(5, 5, 40), (410, 400, 48), (600, 100, 280)], (1000, 500), outlined=True)
    Image.fromarray(pixels).save(root / "a.png")
    Image.new("RGB", (90, 160), (90, 150, 90)).save(root / "b.png")
    Study(root, pd.DataFrame({"file": ["a.png", "b.png"]}), boxes=boxes.assign(file="a.png")).save()
    annotations = DetectionAnnotations(Study.load(root), ["ape", "head"], ["full"])
    cache = Cache(root / "cache")
    return [load_reviewed_images(annotations, file, 0, 1, 768, cache, 2)[0] for file in ("a.png", "b.png")]


def test_a_window_equals_that_part_of_the_whole_image(images):
    store = images[0].image_store
    assert store.read(0, 1).size == (192, 96)
    window = np.array([300, 290, 700, 384])
    np.testing.assert_array_equal(store.read(0, 0, window), store.read(0).crop(window.tolist()))


def test_crops_have_matching_boxes_and_masks_at_both_levels_and_include_empty_images(images):
    augmentation = DetectionAugmentation(color_jitter=0, grayscale_probability=0, rotation_probability=0.5)
    dataset = DetectionCropDataset(images, TILING, augmentation, has_masks=True)
    agreements = []
    empty_image_count = 0
    for example in map(dataset.__getitem__, range(80)):
        empty_image_count += (np.abs(example["images"] - np.array([90, 150, 90])) < 9).all()
        is_ape = example["labels"] == 0
        for box, mask in zip(example["boxes"][is_ape], example["masks"][is_ape], strict=True):
            if min(box[2:] - box[:2]) > 20:
                crop = np.asarray(Image.fromarray(example["images"]).resize(mask.shape, box=tuple(box)))
                agreements.append(np.mean((np.ptp(crop, axis=2) > 80) == mask))
    assert len(agreements) > 40
    assert min(agreements) > 0.85
    assert 3 < empty_image_count < 25


def test_validation_is_limited_by_pixels_and_keeps_the_rare_images_with_boxes(images):
    with_boxes, empty = images
    dataset = DetectionValidationDataset([empty] * 990 + [with_boxes] * 10, tiling=TILING)
    assert len(dataset) < 100
    assert sum(len(image.boxes) > 0 for image in dataset.images) == 10
    assert max(map(len, dataset.list_batches(8))) == 1
