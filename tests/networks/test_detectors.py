import pytest
import torch
from torchvision.models import get_model

from chimpbench.networks.mask_rcnn import _project_masks
from tests.helpers.detection import TINY_DETECTOR_OVERRIDES, TINY_YOLO_OVERRIDES
from tests.helpers.networks import build_network, rebuild_network

CLASS_NAMES = ["ape", "head"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("experiment", "name"), [("bain_ssd", "ssd300_vgg16"), ("lee_mask_rcnn", "maskrcnn_resnet50_fpn")]
)
def test_torchvision_detector_loads_weights_file_and_is_rebuilt_without_it(tmp_path, experiment, name):
    reference = get_model(name, weights=None, weights_backbone=None)
    path = tmp_path / "coco.pth"
    torch.save(reference.state_dict(), path)
    overrides = [f"experiment={experiment}", f"model.backbone={path}", f"model.architecture={name}"]
    network = build_network(*overrides, class_names=CLASS_NAMES)
    expected = reference.backbone.state_dict()
    assert all(torch.equal(value, expected[key]) for key, value in network.trunk.state_dict().items())
    path.unlink()
    with torch.no_grad():
        candidates = rebuild_network(network)(torch.zeros(1, 32, 64, 3, dtype=torch.uint8))
    assert candidates.shape[::2] == (1, 6)


@pytest.mark.parametrize(
    "overrides", [["model=yolo"], ["model=yolo", "model.head=anchors"], ["model=ssd"], ["model=mask_rcnn"]]
)
def test_image_without_boxes_contributes_to_loss(overrides):
    network = build_network(*overrides, "settings=fixed", *TINY_DETECTOR_OVERRIDES, class_names=CLASS_NAMES)
    images = torch.randint(256, (2, 96, 96, 3))
    targets = {
        "boxes": torch.tensor([[[10.0, 10, 50, 60]], [[0, 0, 0, 0]]]),
        "masks": torch.zeros(2, 1, 56, 56),
    }
    feature_maps = [level.detach().requires_grad_() for level in network.extract_feature_maps(images)]
    assert network.compute_loss(
        images, feature_maps, targets | {"labels": torch.tensor([[-1], [-1]])}
    ).isfinite()
    network.compute_loss(images, feature_maps, targets | {"labels": torch.tensor([[0], [-1]])}).backward()
    assert sum(level.grad[1].abs().sum() for level in feature_maps) > 0


def test_fitted_anchors_are_stored_and_not_fitted_again():
    assert build_network(*TINY_YOLO_OVERRIDES, class_names=CLASS_NAMES).anchor_count == 0
    network = build_network(*TINY_YOLO_OVERRIDES, "model.head=anchors", class_names=CLASS_NAMES)
    assert network.anchor_count == 9
    sizes = [[10.0 + index, 20.0 + index] for index in range(9)]
    network.set_anchors(sizes)
    rebuilt = rebuild_network(network)
    assert rebuilt.head.anchors.tolist() == sizes
    assert rebuilt.anchor_count == 0


def test_project_masks_aligns_target_with_proposal():
    left_half = torch.arange(56).expand(1, 56, 56) < 28
    proposals = torch.tensor([[120.0, 0, 220, 50]])
    boxes = torch.tensor([[100.0, 0, 200, 50]])
    masks = _project_masks(proposals, boxes, left_half, 10)
    assert masks[0, 5].round().tolist() == [1, 1, 1, 0, 0, 0, 0, 0, 0, 0]
