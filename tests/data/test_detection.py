import pickle

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from chimpbench.data import DetectionDataModule
from chimpbench.networks import MaskRcnn, Yolo
from chimpbench.study.detection_annotations import DetectionAnnotations
from chimpbench.study.splits import Split
from chimpbench.study.tables import Study
from chimpbench.study.validated_study import ValidatedStudy
from chimpbench.transforms import DetectionAugmentation
from tests.helpers.detection import make_moving_track, write_blob_study

GEOMETRIC_AUGMENTATION = DetectionAugmentation(
    mosaic_probability=0.5, color_jitter=0, grayscale_probability=0
)


def build_datamodule(root, network_class):
    study = ValidatedStudy(root)
    split = Split(study.study.get_metadata("split"), "", "")
    network = network_class(["ape", "head"], backbone="test_resnet", pretrained=False, image_size=128)
    datamodule = DetectionDataModule(study, split, network, augmentation=GEOMETRIC_AUGMENTATION)
    datamodule.prepare_data()
    datamodule.setup()
    return datamodule


def test_boxes_match_pixels_after_augmentation(detection_study):
    dataset = build_datamodule(detection_study, Yolo).train_dataset
    assert sum(not len(image.boxes) for image in dataset.images) == 6
    head_count = 0
    for example in map(pickle.loads(pickle.dumps(dataset)).__getitem__, range(60)):
        for x1, y1, x2, y2 in example["boxes"][example["labels"] == 1].round().astype(int):
            interior = example["images"][y1 + 2 : y2 - 2, x1 + 2 : x2 - 2]
            head_count += bool(interior.size)
            assert (interior[..., 2] > 150).all()
    assert head_count > 40


def test_masks_match_pixels_in_training_and_validation(tmp_path):
    datamodule = build_datamodule(write_blob_study(tmp_path, True), MaskRcnn)
    examples = [datamodule.train_dataset[index] for index in range(30)]
    examples += [datamodule.val_dataset[index] for index in range(len(datamodule.val_dataset))]
    agreements = []
    for example in examples:
        is_ape = example["labels"] == 0
        assert not example["masks"][~is_ape].any()
        for box, mask in zip(example["boxes"][is_ape], example["masks"][is_ape], strict=True):
            crop = Image.fromarray(example["images"]).resize(mask.shape, box=tuple(box))
            agreements.append(np.mean((np.ptp(crop, axis=2) > 90) == mask))
    assert len(agreements) > 35
    assert min(agreements) > 0.85


def test_reviewed_empty_frames_are_negatives_and_consecutive_frames_are_subsampled(tmp_path):
    reviewed = pd.DataFrame({"file": "v.mp4", "start": [0, 0], "end": [3, 10], "label": ["ape", ""]})
    boxes = make_moving_track("", range(25), 0)
    study = Study(tmp_path, pd.DataFrame({"file": ["v.mp4"]}), boxes=boxes, reviewed=reviewed)
    boxes_by_time = DetectionAnnotations(study, ["ape"], ["full"]).select_training_frames("v.mp4", 10, 0.4)
    assert list(boxes_by_time) == pytest.approx([0, 0.4, 0.8, 1.6, 2, 2.4, 2.8])
    assert list(map(len, boxes_by_time.values())) == [1, 1, 1, 0, 0, 0, 0]
