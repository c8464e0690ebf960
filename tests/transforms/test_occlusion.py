import numpy as np
from PIL import Image

from chimpbench.transforms.occlusion import occlude_targets

PIXELS = np.random.default_rng(0).integers(256, size=(192, 192, 3), dtype=np.uint8)


def occlude_boxes(boxes, seed):
    """Return the remaining targets, and the mask of the pixels that changed."""
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    targets = {"boxes": boxes, "labels": np.arange(len(boxes)), "masks": np.ones((len(boxes), 56, 56), bool)}
    canvas = Image.fromarray(PIXELS)
    targets = occlude_targets(canvas, targets, 1.0, np.random.default_rng(seed))
    return targets, (np.asarray(canvas) != PIXELS).any(axis=2)


def test_an_animal_keeps_its_box_and_loses_the_hidden_pixels_of_its_mask_and_hidden_parts():
    coverages = []
    part_count = 0
    for seed in range(40):
        targets, changed_mask = occlude_boxes([[40, 40, 152, 152], [90, 90, 100, 100]], seed)
        assert targets["boxes"][0].tolist() == [40, 40, 152, 152]
        assert np.mean(targets["masks"][0] != changed_mask[40:152:2, 40:152:2]) > 0.9
        assert (len(targets["labels"]) == 2) == (changed_mask[90:100, 90:100].mean() <= 0.9)
        part_count += len(targets["labels"]) - 1
        coverages.append(changed_mask[40:152, 40:152].mean())
    assert 0.1 <= min(coverages) < 0.3 < 0.55 < max(coverages) < 0.85
    assert 10 < part_count < 40


def test_the_background_is_occluded_too():
    targets, changed_mask = occlude_boxes([], 0)
    assert changed_mask.any()
    assert targets["boxes"].shape == (0, 4)
