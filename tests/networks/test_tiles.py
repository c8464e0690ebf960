from functools import partial

import numpy as np
import pytest
import torch
from scipy import ndimage

from chimpbench.box_ops import compute_iou
from chimpbench.metrics.boxes import BoxEvaluator
from chimpbench.models.detection import _to_boxes
from chimpbench.networks import AnchorFreeHead, MaskRcnn, PanNeck, Yolo
from chimpbench.networks.detector import Detector
from chimpbench.postprocessing.nms import DetectionPostprocessor
from chimpbench.study.detection_annotations import FrameBoxPair
from chimpbench.study.ignore_regions import NO_REGIONS


class BlobDetector(Detector):
    """Detects each white region of its input with full confidence, even one that a tile's edge cuts."""

    def extract_feature_maps(self, images):
        return []

    def decode_boxes(self, images, feature_maps):
        regions = ndimage.find_objects(ndimage.label(images[0, :, :, 0].numpy() > 127)[0])
        boxes = torch.tensor([[x.start, y.start, x.stop, y.stop] for y, x in regions]).reshape(1, -1, 1, 4)
        return boxes.float(), torch.ones(1, len(regions), 1)


def detect_boxes(network, boxes, size):
    images = torch.zeros(1, size[1], size[0], 3, dtype=torch.uint8)
    for x1, y1, x2, y2 in boxes:
        images[0, y1:y2, x1:x2] = 255
    postprocessor = DetectionPostprocessor.from_settings(network.postprocessing, ["ape"], None)
    return postprocessor(network(images)[0].numpy(), np.ones(2), size)


def test_a_box_of_any_size_and_position_is_detected_once():
    network = BlobDetector(["ape"], 640, tiling={"tile": 192, "overlap": 64, "levels": 3})
    rng = np.random.default_rng(0)
    for _ in range(100):
        sides = (np.exp(rng.uniform(np.log(6), np.log(400))) * rng.uniform(0.7, 1, 2)).astype(int)
        origin = rng.integers((640, 448) - sides, endpoint=True)
        box = np.r_[origin, origin + sides][None]
        ious = compute_iou(detect_boxes(network, box, (640, 448))[:, :4], box)
        assert ious.shape == (1, 1), box
        assert ious[0, 0] > 0.65, box


def test_every_box_of_a_crowded_image_is_detected_and_evaluated():
    origins = np.stack(np.meshgrid(range(0, 512, 20), range(0, 384, 20)), axis=2).reshape(-1, 2)
    boxes = np.hstack([origins, (origins + 12).clip(max=(512, 384))])
    network = BlobDetector(["ape"], 512, postprocessing={"max_boxes": 600}, tiling={"tile": 256})
    rows = detect_boxes(network, boxes, (512, 384))
    assert len(rows) == len(boxes) == 520
    evaluator = BoxEvaluator(["ape"])
    ground_truth = _to_boxes(np.column_stack([boxes, np.ones(len(boxes)), np.zeros(len(boxes))]))
    evaluator.update("a.png", [FrameBoxPair(ground_truth, _to_boxes(rows), NO_REGIONS)])
    assert evaluator.compute()["ap50_95"] == pytest.approx(1)


@pytest.mark.parametrize(("strides", "side"), [((4, 8, 16), 5), ((4, 8, 16), 10), ((8, 16), 12)])
def test_the_loss_fits_every_small_box_at_any_offset_from_the_grid(strides, side):
    origins = torch.cartesian_prod(torch.arange(4), torch.arange(4)) * 22.3
    boxes = torch.cat([origins, origins + side], dim=1)[None]
    head = AnchorFreeHead([1] * len(strides), strides, 1)
    outputs, grid_points = head([torch.zeros(1, 1, 96 // stride, 96 // stride) for stride in strides])
    outputs = outputs.detach().requires_grad_()
    optimizer = torch.optim.Adam([outputs], 0.2)
    for _ in range(60):
        optimizer.zero_grad()
        head.compute_loss(outputs, grid_points, boxes, torch.zeros(1, 16, dtype=torch.long)).backward()
        optimizer.step()
    predicted, scores = head.decode_boxes(outputs.detach(), grid_points)
    ious = compute_iou(boxes[0].numpy(), predicted[0, scores[0, :, 0] > 0.3].numpy())
    assert ious.max(axis=1).min() > 0.5


@pytest.mark.parametrize("backbone", ["test_resnet", "test_efficientnet", "yolov4_tiny"])
def test_a_backbone_without_stride_32_has_no_unused_parameter(backbone):
    neck = partial(PanNeck, widths=[8, 8])
    network = Yolo(["ape"], backbone, pretrained=False, strides=[8, 16], neck=neck)
    feature_maps = network.extract_feature_maps(torch.zeros(2, 64, 64, 3, dtype=torch.uint8))
    assert [feature_map.shape[-1] for feature_map in feature_maps] == [8, 4]
    sum(feature_map.sum() for feature_map in feature_maps).backward()
    assert all(parameter.grad is not None for parameter in network.trunk.parameters())


@torch.no_grad()
def test_a_mask_is_predicted_from_the_tile_and_the_level_of_its_box():
    tiling = {"crop": 128, "tile": 128, "overlap": 64, "levels": 2}
    network = MaskRcnn(
        ["ape"], backbone="test_resnet", pretrained=False, image_size=256, tiling=tiling
    ).eval()
    small_images = torch.randint(256, (1, 64, 64, 3), dtype=torch.uint8)
    images = small_images.repeat_interleave(4, dim=1).repeat_interleave(4, dim=2)
    boxes = torch.tensor([[200.0, 10, 240, 50], [20, 20, 220, 220]])
    labels = torch.zeros(2, dtype=torch.long)
    logits = network.predict_tiled_masks(images, boxes, labels)
    inputs = [
        (images[:, :128, 128:], boxes[:1] - torch.tensor([128, 0, 128, 0])),
        (small_images, boxes[1:] / 4),
    ]
    for row, (pixels, box) in enumerate(inputs):
        expected = network.predict_masks(pixels, network.extract_feature_maps(pixels), [box], labels[:1])
        torch.testing.assert_close(logits[row], expected[0])
