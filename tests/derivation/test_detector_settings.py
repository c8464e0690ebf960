import numpy as np
import pandas as pd
import pytest
from PIL import Image

from chimpbench.derivation.box_sizes import BoxSizes
from chimpbench.derivation.detection import (
    ARCHITECTURE_KEYS,
    LARGE_BACKBONE,
    LIMITS_BY_MODEL,
    MAX_BOXES_KEY,
    SIZE_KEY,
    SMALL_BACKBONE,
    TILING_KEYS,
    DetectorLimits,
    derive_detector_settings,
)
from chimpbench.errors import InputError
from chimpbench.networks.yolo import SUPPORTED_STRIDES
from chimpbench.postprocessing.tiling import TilingConfig
from chimpbench.study.tables import Study
from chimpbench.training.plan import plan_run
from tests.helpers.networks import compose_train_config

NULL_VALUES = dict.fromkeys((SIZE_KEY, *TILING_KEYS, *ARCHITECTURE_KEYS, MAX_BOXES_KEY))


def derive_values(sides, image_side, explicit=None, labels="ape", limits=None, max_box_count=9):
    """Return every key's value for square boxes of `sides` pixels, by the last word of the key."""
    sizes = np.array(sides) / image_side
    labels, image_sides = np.broadcast_to(labels, len(sizes)), np.broadcast_to(image_side, len(sizes))
    values = NULL_VALUES | (explicit or {})
    boxes = BoxSizes(labels, sizes, sizes, image_sides, max_box_count)
    derived = derive_detector_settings(boxes, values, limits or DetectorLimits())
    assert not derived.keys() & (explicit or {}).keys()
    values |= {key: value for key, (value, _) in derived.items()}
    return {key.rpartition(".")[2]: value for key, value in values.items()}


def test_large_animals_use_small_whole_images():
    values = derive_values([4, *range(1000, 3000, 20)], 5000)  # one stray click changes nothing
    assert (values["size"], values["crop"], values["tile"]) == (320, False, False)
    assert (values["backbone"], values["strides"]) == (SMALL_BACKBONE, [8, 16, 32])


@pytest.mark.parametrize(("side", "image_side", "expected_size"), [(16, 640, 960), (96, 5120, 1280)])
def test_small_animals_are_scaled_to_the_target_size(side, image_side, expected_size):
    values = derive_values([side] * 20, image_side)
    assert (values["size"], values["levels"], values["backbone"]) == (expected_size, 1, LARGE_BACKBONE)
    assert values["strides"] == [8, 16]


def test_tiny_animals_limit_upscaling_and_add_stride_4():
    values = derive_values([6] * 20, 640)
    assert (values["size"], values["strides"], len(values["widths"])) == (960, [4, 8, 16], 3)


def test_near_animals_add_levels():
    values = derive_values([30] * 50 + [2000] * 3, 3840)
    largest_side = 2000 * values["size"] / 3840
    assert 24 <= largest_side / 4 ** (values["levels"] - 1) <= 1.25 * values["overlap"]


def test_a_rare_class_of_small_parts_sets_the_size():
    assert derive_values([600] * 200 + [48] * 10, 1920, labels=["ape"] * 200 + ["hand"] * 10)["size"] == 960


def test_crowded_images_raise_the_box_limit():
    assert derive_values([30] * 20, 640, max_box_count=250)["max_boxes"] == 800


def test_values_are_valid_for_any_boxes_and_explicit_keys():
    rng = np.random.default_rng(0)
    choices = {
        SIZE_KEY: [320, 640, 2048],
        "model.tiling.crop": [False, 64, 96, 512],
        "model.tiling.tile": [False, 64, 256, 2048],
        "model.tiling.overlap": [32, 256],
        "model.backbone": ["yolov4_tiny"],
        "model.strides": [[16, 32], [4, 8, 16, 32]],
        "model.neck.widths": [[8, 8], [8, 8, 8], [8, 8, 8, 8]],
    }
    for _ in range(300):
        key = str(rng.choice(list(choices)))
        image_side = int(rng.choice([300, 640, 3840, 6000]))
        sides = np.exp(rng.uniform(*np.sort(rng.uniform(1, np.log(image_side), 2)), 30))
        is_ssd = rng.random() < 0.3
        explicit = {key: choices[key][rng.integers(len(choices[key]))]}
        values = derive_values(sides, image_side, explicit, limits=LIMITS_BY_MODEL["ssd"] if is_ssd else None)
        tiling = TilingConfig.from_settings({name: values[name] for name in ("crop", "tile", "overlap")})
        assert values["size"] <= 2048 or (tiling.crop_size and tiling.tile_size)
        assert values["strides"] in SUPPORTED_STRIDES
        assert len(values["widths"]) == len(values["strides"])
        assert values["backbone"] != "yolov4_tiny" or 4 not in values["strides"]
        assert not is_ssd or values["crop"] == values["tile"]


@pytest.fixture(scope="module")
def study_root(tmp_path_factory):
    """The training boxes are a 40th of their images, which differ in size. The other boxes are 2 px."""
    root = tmp_path_factory.mktemp("study")
    files = [f"{index}.png" for index in range(4)]
    for index, size in enumerate([(800, 50), (50, 1600), (3000, 50), (3000, 50)]):
        pixels = np.random.default_rng(index).integers(256, size=(8, 8), dtype=np.uint8)
        Image.fromarray(pixels).resize(size).save(root / files[index])
    sides = [20, 40, 2, 2]
    boxes = pd.DataFrame({"file": files, "label": "ape", "x1": 0, "y1": 0, "x2": sides, "y2": sides})
    Study(root, pd.DataFrame({"file": files, "split": ["train", "train", "val", "test"]}), boxes=boxes).save()
    return root


def plan_derived_values(root, *overrides):
    plan = plan_run(compose_train_config(f"data.root={root}", *overrides), {})
    return {key: value for key, (value, _) in plan.model.derived_values.items()}


def test_only_training_boxes_are_measured_relative_to_their_images(study_root):
    assert plan_derived_values(study_root, "model=yolo")[SIZE_KEY] == 960


@pytest.mark.parametrize("recipe", ["lee_tiny", "lee_yolov4", "lee_mask_rcnn", "bain_ssd"])
def test_recipes_derive_nothing(study_root, recipe):
    assert plan_derived_values(study_root, f"experiment={recipe}") == {}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model.size=big"], "model.size=big"),
        (["model.tiling.crop=100"], "model.tiling.crop=100: use a multiple of 32"),
        (["model.tiling.tile=128", "model.tiling.overlap=96"], "at least twice"),
        (["model.tiling.crop=false", "model.tiling.overlap=64"], "has no effect"),
        (["cache.max_gb=0.0001"], "Raise cache.max_gb"),
    ],
)
def test_invalid_settings_are_reported(study_root, overrides, message):
    with pytest.raises(InputError, match=message):
        plan_derived_values(study_root, "model=yolo", *overrides)
