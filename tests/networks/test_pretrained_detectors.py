import numpy as np
import pytest
import torch

from chimpbench.errors import InputError
from chimpbench.networks.optimization.prepare import optimize_for_inference
from chimpbench.networks.pretrained.detectors import OnnxDetector, PretrainedDetector, TransformersDetector
from chimpbench.runtime.devices import DeviceExecutor
from tests.helpers.pretrained_detectors import (
    COCO_NAMES,
    draw_squares,
    save_colour_detector,
    save_transformers_detector,
)

CLASSES = {"animal": ["animal", "dog", "Bear"], "person": ["person"]}

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.mark.parametrize("model_type", ["detr", "rt_detr", "d_fine"])
@torch.no_grad()
def test_detections_match_reference_postprocessing(model_type, tmp_path):
    model, processor = save_transformers_detector(tmp_path, model_type)
    image = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    output = model(**processor(images=image, return_tensors="pt"))
    (expected,) = processor.post_process_object_detection(output, threshold=0, target_sizes=[(64, 64)])

    detector = TransformersDetector(str(tmp_path), CLASSES, 0.99, 64)
    optimize_for_inference(detector, DeviceExecutor.from_names("cpu"))
    boxes, probabilities = detector.detect_objects(torch.from_numpy(image)[None])
    assert len(expected["scores"]) == 6
    for box, label, score in zip(expected["boxes"], expected["labels"], expected["scores"], strict=True):
        is_same_box = (boxes[0] - box).abs().amax(dim=1) < 0.05
        assert (probabilities[0, is_same_box, label] - score).abs().min() < 1e-3


@pytest.mark.parametrize("layout", ["v5", "v8", "v10", "rtdetr"])
def test_yolo_layouts_give_the_same_boxes(layout, tmp_path):
    detector = OnnxDetector(save_colour_detector(tmp_path / "md.onnx", layout), CLASSES, 0.99, None)
    image = draw_squares([(0, (255, 0, 0)), (32, (0, 255, 0))])[:, :64]
    candidates = detector(torch.from_numpy(image)[None])[0, :2]
    expected = [[0, 16, 32, 48, 0.9, 0], [32, 16, 64, 48, 0.9, 1]]
    np.testing.assert_allclose(candidates[candidates[:, 5].argsort()], expected, atol=1e-5)


def test_uncertain_person_counts_as_animal_unless_the_model_knows_animals(monkeypatch):
    probabilities = torch.tensor([[[0, 0.6, 0.1, 0.1, 0.2], [0, 0.995, 0.001, 0, 0]]])
    monkeypatch.setattr(
        PretrainedDetector, "detect_objects", lambda *_: (torch.zeros(1, 2, 4), probabilities)
    )
    _, scores = PretrainedDetector(COCO_NAMES, CLASSES, 0.99, 64).decode_boxes(None, [])
    np.testing.assert_allclose(scores[0], [[0.9, 0], [0, 0.996]], atol=1e-6)
    _, scores = PretrainedDetector([*COCO_NAMES[:4], "animal"], CLASSES, 0.99, 64).decode_boxes(None, [])
    np.testing.assert_allclose(scores[0], [[0.3, 0.6], [0.001, 0.995]], atol=1e-6)
    with pytest.raises(InputError, match="names none of the detector's classes: 'monkey'"):
        PretrainedDetector(["monkey"], CLASSES, 0.99, 64)
