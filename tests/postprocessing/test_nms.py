import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import batched_nms

from chimpbench.box_ops import compute_iou
from chimpbench.config.composition import compose_config
from chimpbench.errors import InputError
from chimpbench.postprocessing.nms import DetectionPostprocessor, PostprocessingConfig

CLASSES = ["bear", "bear_head", "gorilla", "gorilla_head"]
BEAR = [0, 0, 100, 100]
HEAD = [0, 0, 20, 20]


def postprocess_rows(rows, **post):
    postprocessor = DetectionPostprocessor.from_settings(post, CLASSES, None)
    return postprocessor(np.array(rows, float), np.ones(2), (500, 500))


def test_defaults_match_shipped_config():
    post = compose_config("train", ["data.root=.", "model=yolo"]).values["model"]["post"]
    assert PostprocessingConfig().model_dump(by_alias=True) == post


@pytest.mark.parametrize(("key", "value"), [("nms_overlap", 2), ("suppression", "hard"), ("sigmas", 1)])
def test_invalid_setting_is_reported_with_its_key(key, value):
    with pytest.raises(InputError, match=rf"model\.post\.{key}={value}"):
        DetectionPostprocessor.from_settings({key: value}, CLASSES, None)


@given(st.integers(0, 1000))
def test_nms_matches_greedy_reference_and_keeps_scores(seed):
    rng = np.random.default_rng(seed)
    corners = rng.integers(0, 60, (40, 2))
    rows = np.column_stack(
        [corners, corners + rng.integers(20, 60, (40, 2)), rng.uniform(0.02, 1, 40), rng.integers(2, size=40)]
    )
    ious = compute_iou(rows[:, :4], rows[:, :4])
    keep_indices = []
    for index in np.argsort(-rows[:, 4]):
        if all(ious[index, other] <= 0.5 or rows[index, 5] != rows[other, 5] for other in keep_indices):
            keep_indices.append(index)
    assert postprocess_rows(rows).tolist() == rows[keep_indices].tolist()


def test_batch_keeps_boxes_of_each_image_separate():
    low_score = [*BEAR, 0.001, 0]
    outside = [600, 0, 700, 50, 0.9, 0]
    batch = [
        [low_score, low_score],
        [outside, [*BEAR, 0.5, 0]],
        [[*BEAR, 0.6, 0], [*HEAD, 0.7, 1]],
        [outside, low_score],
    ]
    detections = DetectionPostprocessor.from_settings({}, CLASSES, None).process_batch(
        np.array(batch), np.ones(2), (500, 500)
    )
    assert [rows[:, 4].tolist() for rows in detections] == [[], [0.5], [0.7, 0.6], []]


def test_soft_nms_decays_box_that_nms_drops():
    rows = [[*BEAR, 0.9, 0], [0, 0, 100, 80, 0.8, 0], [*BEAR, 0.7, 2]]
    assert postprocess_rows(rows)[:, 4].tolist() == [0.9, 0.7]
    assert postprocess_rows(rows, suppression="soft_nms")[:, 4] == pytest.approx(
        [0.9, 0.7, 0.8 * np.exp(-(0.8**2) / 0.5)]
    )


def test_low_score_box_is_boosted_once_by_parts_of_its_species():
    rows = [[*BEAR, 0.3, 0], [*HEAD, 0.9, 1], [60, 60, 80, 80, 0.8, 1], [*BEAR, 0.2, 2]]
    assert postprocess_rows(rows, boost=0.15, boost_measure="smaller")[:, 4] == pytest.approx(
        [0.9, 0.8, 0.45, 0.2]
    )
    assert postprocess_rows(rows, boost=0.15)[:, 4].tolist() == [0.9, 0.8, 0.3, 0.2]  # the IoU is only 0.04
    assert postprocess_rows(rows, boost=0.9, boost_overlap=0.03)[0, 4] == 1


def test_duplicates_boost_each_other_only_with_boost_from_any():
    duplicates = [[*BEAR, 0.3, 0], [1, 1, 100, 100, 0.2, 0]]
    assert postprocess_rows(duplicates, boost=0.1)[:, 4].tolist() == [0.3]
    assert postprocess_rows(duplicates, boost=0.1, boost_from="any")[:, 4] == pytest.approx([0.4])
    assert postprocess_rows(duplicates[:1], boost=0.1, boost_from="any")[:, 4].tolist() == [0.3]


@pytest.mark.parametrize("max_boxes", [7, 1000])
def test_nms_of_a_crowded_image_matches_torchvision(max_boxes):
    rng = np.random.default_rng(0)
    corners = rng.integers(0, 400, (900, 2))
    boxes = np.hstack([corners, corners + rng.integers(40, 80, (900, 2))])
    rows = np.column_stack([boxes, rng.uniform(0.02, 1, 900), rng.integers(2, size=900)])
    keep_indices = batched_nms(*map(torch.from_numpy, (rows[:, :4], rows[:, 4], rows[:, 5])), 0.5)
    postprocess = DetectionPostprocessor.from_settings({"max_boxes": max_boxes}, CLASSES, None)
    assert postprocess(rows, np.ones(2), (500, 500)).tolist() == rows[keep_indices[:max_boxes]].tolist()
