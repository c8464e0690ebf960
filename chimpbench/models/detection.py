"""The detectors' LightningModule."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Unpack

import numpy as np
import torch
from pydantic.alias_generators import to_snake
from torch import Tensor

from chimpbench.config.constraints import validate_arguments
from chimpbench.data.detection import PADDING_LABEL, DetectionDataModule
from chimpbench.metrics.base import Metrics
from chimpbench.metrics.boxes import BOX_LEVEL, BoxEvaluator
from chimpbench.models.base import BaseModule, ModuleArguments
from chimpbench.models.lr_schedulers import TwoStageSchedule, is_first_stage
from chimpbench.networks.behaviour import Batch
from chimpbench.networks.detector import Detector
from chimpbench.postprocessing.nms import LABEL, SCORE, DetectionPostprocessor
from chimpbench.study.detection_annotations import Boxes, FrameBoxPair

TARGET_KEYS = ("boxes", "labels", "masks")


class ObjectDetectionModule(BaseModule):
    """Trains a `Detector` with its own loss, and selects each class's threshold on the validation data.

    With a `TwoStageSchedule`, the backbone is frozen in the first stage. See `BaseModule` for the arguments.
    """

    default_evaluator = BoxEvaluator
    default_task_target = "chimpbench.tasks.ObjectDetectionTask"
    default_weight_decay = 0.05

    net: Detector
    datamodule: DetectionDataModule

    @validate_arguments
    def __init__(self, network: Detector, **kwargs: Unpack[ModuleArguments]) -> None:
        super().__init__(network, **kwargs)
        self.postprocessor = DetectionPostprocessor.from_settings(
            network.postprocessing, network.class_names, network.parts
        )

    def get_default_model_name(self) -> str:
        return to_snake(type(self.net).__name__)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit" and self.net.anchor_count:
            self.net.set_anchors(self.datamodule.fit_anchors(self.net.anchor_count))

    def forward(self, images: Tensor) -> Tensor:
        return self.net(images)

    def compute_loss(self, batch: Batch, feature_maps: list[Tensor]) -> Tensor:
        """Return the detector's loss, in float32, for the feature maps of `batch["images"]`."""
        max_box_count = max(1, int((batch["labels"] != PADDING_LABEL).sum(dim=1).max()))
        targets = {key: batch[key][:, :max_box_count] for key in TARGET_KEYS if key in batch}
        with torch.autocast(self.device.type, enabled=False):
            return self.net.compute_loss(batch["images"], feature_maps, targets)

    def on_train_batch_start(self, batch: Batch, batch_index: int) -> None:
        if isinstance(self.lr_schedulers(), TwoStageSchedule):
            is_trainable = not is_first_stage(self.global_step, self.total_steps)
            self.net.backbone.train(is_trainable).requires_grad_(is_trainable)

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        batch = self.transforms["batch"](batch)
        loss = self.compute_loss(batch, self.net.extract_feature_maps(batch["images"]))
        self.log_training_loss(loss, len(batch["images"]))
        return loss

    def validation_step(self, batch: Batch, batch_index: int) -> None:
        images = batch["images"]
        loss_batch = {**batch, "images": batch.get("crops", images)}
        feature_maps = self.net.extract_feature_maps(loss_batch["images"])
        if self.net.is_tiled or "crops" in batch:
            candidates = self.net(images).cpu().numpy()
        else:  # the same result, without computing the feature maps twice
            candidates = self.net.select_candidates(images, feature_maps).cpu().numpy()
        detections = []
        for index, size, rows in zip(
            batch["index"].tolist(), batch["size"].tolist(), candidates, strict=True
        ):
            source_size = self.datamodule.val_dataset.images[index].image_store.source_size
            detections.append(self.postprocessor(rows, source_size / size, source_size))
        # Mask R-CNN's loss samples regions, which must not change the draws of training.
        devices = [] if self.device.type == "cpu" else [self.device]
        with torch.random.fork_rng(devices, device_type=self.device.type):
            loss = self.compute_loss(loss_batch, feature_maps)
        self.record_validation_batch(batch["index"], detections, loss, len(detections))

    def evaluate_outputs(self, outputs: Mapping[int, np.ndarray]) -> Metrics:
        frames_by_file = defaultdict(list)
        for index, rows in outputs.items():
            image = self.datamodule.val_dataset.images[index]
            frames_by_file[image.file].append(
                FrameBoxPair(image.boxes, _to_boxes(rows), image.ignore_regions)
            )
        evaluator = self.evaluator_factory(self.net.class_names)
        for file, frames in frames_by_file.items():
            evaluator.update(file, frames)
        evaluator.thresholds = evaluator.select_thresholds()
        self.thresholds[BOX_LEVEL] = evaluator.thresholds
        self.validation_metrics[BOX_LEVEL] = self.compute_metrics(evaluator)
        return self.validation_metrics[BOX_LEVEL]


def _to_boxes(rows: np.ndarray) -> Boxes:
    """Return the postprocessor's [boxes, 6] as `Boxes` without tracks or polygons."""
    empty_strings = np.full(len(rows), "")
    labels = rows[:, LABEL].astype(int)
    return Boxes(rows[:, :4], labels, rows[:, SCORE], empty_strings, np.zeros(len(rows)), empty_strings)
