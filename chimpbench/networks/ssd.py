"""Torchvision's SSD, the detector of Bain et al., on VGG-16 or on any timm backbone."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.ssd import SSD, SSDClassificationHead
from torchvision.ops import box_iou

from chimpbench.config.constraints import Text, validate_arguments
from chimpbench.errors import InputError
from chimpbench.networks.backbones import ArchitectureConfig, make_offline_arguments
from chimpbench.networks.detector import DEFAULT_POSTPROCESSING, BodyParts, Detector, ImageSize
from chimpbench.networks.pyramid import MultiScaleBackbone, build_conv_block
from chimpbench.networks.torchvision_detectors import build_torchvision_detector, resolve_architecture_name
from chimpbench.postprocessing.tiling import PADDING_VALUE

COCO_SSD = "ssd300_vgg16"
SSD_POSTPROCESSING: Mapping[str, Any] = {**DEFAULT_POSTPROCESSING, "nms_overlap": 0.45}
# The default boxes of SSD300, on each feature map.
ASPECT_RATIOS = [[2], [2, 3], [2, 3], [2, 3], [2], [2]]
SCALES = [0.07, 0.15, 0.33, 0.51, 0.69, 0.87, 1.05]
BACKBONE_STRIDES = (8, 16, 32)
FEATURE_CHANNELS = 128


class Ssd(Detector):
    """Pads each input to the square that it is trained on, to which its default boxes are tied.

    Args:
        class_names: See `Detector`, also for `image_size`, `parts`, `postprocessing` and `tiling`.
        backbone: `ssd300_vgg16` for torchvision's model. Otherwise see `MultiScaleBackbone`, also for
            `architecture`, `pretrained` and `architecture_config`.
    """

    @validate_arguments
    def __init__(
        self,
        class_names: Sequence[str],
        backbone: Text = "mobilenetv3_large_100.ra_in1k",
        architecture: Text | None = None,
        pretrained: bool = True,
        image_size: ImageSize = 300,
        parts: BodyParts = None,
        postprocessing: Mapping[str, Any] = SSD_POSTPROCESSING,
        architecture_config: ArchitectureConfig | None = None,
        tiling: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(class_names, image_size, parts, {**SSD_POSTPROCESSING, **postprocessing}, tiling)
        self.input_size = self.tiling.crop_size or image_size
        if min(self.tiling.tile_size or image_size, image_size) > self.input_size:
            raise InputError(
                f"model=ssd takes only its training size. Use model.tiling.tile={self.input_size}."
            )
        label_count = 1 + len(class_names)
        if resolve_architecture_name(backbone, architecture, architecture_config) == COCO_SSD:
            model, config = build_torchvision_detector(COCO_SSD, backbone, pretrained, architecture_config)
            channels = [layer.in_channels for layer in model.head.regression_head.module_list]
            anchors_per_location = model.anchor_generator.num_anchors_per_location()
            model.head.classification_head = SSDClassificationHead(
                channels, anchors_per_location, label_count
            )
        else:
            pyramid = MultiScaleBackbone(
                BACKBONE_STRIDES, backbone, architecture, pretrained, architecture_config
            )
            anchor_generator = DefaultBoxGenerator(ASPECT_RATIOS, scales=SCALES)
            model = SSD(SsdFeatureExtractor(pyramid), anchor_generator, (self.input_size,) * 2, label_count)
            config = pyramid.architecture_config
        self.architecture_config = config
        feature_extractor = model.backbone
        model.backbone = nn.Identity()
        self.set_layers(feature_extractor, model, config)

    def get_constructor_arguments(self) -> dict[str, Any]:
        return make_offline_arguments(super().get_constructor_arguments(), self.architecture_config)

    def extract_feature_maps(self, images: Tensor) -> list[Tensor]:
        height, width = images.shape[1:3]
        padding = (0, 0, 0, self.input_size - width, 0, self.input_size - height)
        return super().extract_feature_maps(nn.functional.pad(images, padding, value=PADDING_VALUE))

    def decode_boxes(self, images: Tensor, feature_maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        outputs = self.head.head(feature_maps)
        anchors = self._generate_anchors(feature_maps).repeat(len(images), 1)
        boxes = self.head.box_coder.decode_single(outputs["bbox_regression"].flatten(0, 1), anchors)
        return boxes.view(len(images), -1, 1, 4), outputs["cls_logits"].softmax(dim=2)[..., 1:]

    def compute_loss(
        self, images: Tensor, feature_maps: list[Tensor], targets: Mapping[str, Tensor]
    ) -> Tensor:
        anchors = self._generate_anchors(feature_maps)
        boxes = targets["boxes"]
        labels = targets["labels"]
        matches = labels.new_full((len(labels), len(anchors)), -1)
        for index, box_count in enumerate((labels >= 0).sum(dim=1).tolist()):
            if box_count:
                box_indices = self.head.proposal_matcher(box_iou(boxes[index, :box_count], anchors))
                matches[index] = torch.where(
                    box_indices < 0, box_indices, box_indices + index * labels.shape[1]
                )
        # The batch counts as one image, or images with no animal would contribute no hard negatives.
        outputs = {name: output.flatten(0, 1)[None] for name, output in self.head.head(feature_maps).items()}
        batch_targets = {"boxes": boxes.flatten(0, 1), "labels": labels.flatten() + 1}
        losses = self.head.compute_loss(
            [batch_targets], outputs, [anchors.repeat(len(labels), 1)], [matches.flatten()]
        )
        return losses["bbox_regression"] + losses["classification"]

    def _generate_anchors(self, feature_maps: list[Tensor]) -> Tensor:
        size = (self.input_size, self.input_size)
        return self.head.anchor_generator(ImageList(torch.empty(0, *size), [size]), feature_maps)[0]


class SsdFeatureExtractor(nn.Module):
    """Returns a backbone's three feature maps, followed by three coarser ones."""

    def __init__(self, pyramid: MultiScaleBackbone) -> None:
        super().__init__()
        self.pyramid = pyramid
        self.reduce = nn.ModuleList(
            build_conv_block(width, FEATURE_CHANNELS, 1) for width in pyramid.channels
        )
        self.out_channels = [FEATURE_CHANNELS] * len(ASPECT_RATIOS)
        self.extra = nn.ModuleList(
            build_conv_block(FEATURE_CHANNELS, FEATURE_CHANNELS, stride=2)
            for _ in range(len(ASPECT_RATIOS) - len(pyramid.channels))
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        levels = self.pyramid(images)
        feature_maps = [block(level) for block, level in zip(self.reduce, levels, strict=True)]
        for block in self.extra:
            feature_maps.append(block(feature_maps[-1]))
        return feature_maps
