"""Torchvision's Mask R-CNN, with which Lee et al. label images, on ResNet-50 or on any timm backbone."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.nn.utils.rnn import pad_sequence
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.mask_rcnn import MaskRCNN, MaskRCNNHeads, MaskRCNNPredictor
from torchvision.models.detection.roi_heads import fastrcnn_loss
from torchvision.ops import roi_align

from chimpbench.config.constraints import Text, validate_arguments
from chimpbench.errors import InputError
from chimpbench.networks.backbones import ArchitectureConfig, make_offline_arguments
from chimpbench.networks.detector import DEFAULT_POSTPROCESSING, AlignedImageSize, BodyParts, Detector
from chimpbench.networks.necks import PanNeck
from chimpbench.networks.pyramid import MultiScaleBackbone
from chimpbench.networks.tiles import compute_centre_mask, iter_tiles, to_tile_boxes
from chimpbench.networks.torchvision_detectors import build_torchvision_detector, resolve_architecture_name

COCO_MASK_RCNN = "maskrcnn_resnet50_fpn"
MASK_SIZE = 28
BACKBONE_STRIDES = (8, 16, 32)
FEATURE_CHANNELS = 64
BOX_HEAD_SIZE = 256
ANCHOR_SIZES = ((16, 32), (60, 96), (144, 224))  # pixels, on each feature map
# Torchvision's defaults are for crowded scenes on a GPU.
PROPOSAL_COUNTS = {
    "rpn_pre_nms_top_n_train": 300,
    "rpn_pre_nms_top_n_test": 300,
    "rpn_post_nms_top_n_train": 150,
    "rpn_post_nms_top_n_test": 100,
    "box_batch_size_per_image": 48,
}


class MaskRcnn(Detector):
    """A two-stage detector that also predicts masks. Its mask head trains on the boxes that have a polygon.

    Args:
        class_names: See `Detector`, also for `image_size`, `parts`, `postprocessing` and `tiling`.
        mask_class_names: The labels that have training polygons. By default all of `class_names`.
        backbone: `maskrcnn_resnet50_fpn` for torchvision's model. Otherwise see `MultiScaleBackbone`, also
            for `architecture`, `pretrained` and `architecture_config`.
    """

    @validate_arguments
    def __init__(
        self,
        class_names: Sequence[str],
        mask_class_names: Sequence[str] | None = None,
        backbone: Text = "mobilenetv3_large_100.ra_in1k",
        architecture: Text | None = None,
        pretrained: bool = True,
        image_size: AlignedImageSize = 320,
        parts: BodyParts = None,
        postprocessing: Mapping[str, Any] = DEFAULT_POSTPROCESSING,
        architecture_config: ArchitectureConfig | None = None,
        tiling: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(class_names, image_size, parts, postprocessing, tiling)
        self.mask_class_names = list(class_names if mask_class_names is None else mask_class_names)
        if not self.mask_class_names:
            raise InputError(
                "model=mask_rcnn needs masks, and no training box has a polygon. Use model=yolo."
            )
        if resolve_architecture_name(backbone, architecture, architecture_config) == COCO_MASK_RCNN:
            model, config = build_torchvision_detector(
                COCO_MASK_RCNN, backbone, pretrained, architecture_config
            )
        else:
            pyramid = MultiScaleBackbone(
                BACKBONE_STRIDES, backbone, architecture, pretrained, architecture_config
            )
            model = _build_small_model(pyramid, self.postprocessing.get("max_boxes") or 0)
            config = pyramid.architecture_config
        self.architecture_config = config
        roi_heads = model.roi_heads
        label_count = 1 + len(class_names)
        channels = model.backbone.out_channels
        roi_heads.box_predictor = FastRCNNPredictor(roi_heads.box_head.fc7.out_features, label_count)
        roi_heads.mask_predictor = MaskRCNNPredictor(channels, channels, label_count)
        self.set_layers(model.backbone, nn.ModuleDict({"rpn": model.rpn, "regions": roi_heads}), config)

    def get_constructor_arguments(self) -> dict[str, Any]:
        return make_offline_arguments(super().get_constructor_arguments(), self.architecture_config)

    def decode_boxes(self, images: Tensor, feature_maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        proposals, _ = self.head.rpn(_to_image_list(images), _to_feature_dict(feature_maps))
        logits, offsets = self._classify_proposals(images, feature_maps, proposals)
        boxes = self.head.regions.box_coder.decode(offsets, proposals).view(*logits.shape, 4)
        counts = [len(image_proposals) for image_proposals in proposals]
        # Class 0 is the background.
        boxes = pad_sequence(list(boxes[:, 1:].split(counts)), batch_first=True)
        scores = pad_sequence(list(logits.softmax(1)[:, 1:].split(counts)), batch_first=True)
        return boxes, scores

    def predict_masks(
        self, images: Tensor, feature_maps: list[Tensor], boxes: list[Tensor], labels: Tensor
    ) -> Tensor:
        """Return mask logits [boxes, 28, 28] that cover each image's `boxes`, for their `labels` [boxes]."""
        roi_heads = self.head.regions
        image_sizes = _to_image_list(images).image_sizes
        pooled = roi_heads.mask_roi_pool(_to_feature_dict(feature_maps), boxes, image_sizes)
        return roi_heads.mask_predictor(roi_heads.mask_head(pooled))[torch.arange(len(labels)), labels + 1]

    def predict_tiled_masks(self, images: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
        """Like `predict_masks` for a batch of one image. Each box uses its own tile and level."""
        longer_sides = (boxes[:, 2:] - boxes[:, :2]).amax(dim=1).tolist()
        levels = labels.new_tensor([self.tiling.select_level(side) for side in longer_sides])
        logits = boxes.new_zeros(len(boxes), MASK_SIZE, MASK_SIZE)
        is_pending = torch.ones_like(labels, dtype=torch.bool)
        for tile, pixels in iter_tiles(images, self.tiling):
            tile_boxes = to_tile_boxes(boxes, tile)
            rows = is_pending & (levels == tile.level) & compute_centre_mask(tile_boxes, tile)
            if rows.any():
                feature_maps = self.extract_feature_maps(pixels)
                logits[rows] = self.predict_masks(pixels, feature_maps, [tile_boxes[rows]], labels[rows])
                is_pending &= ~rows
        return logits

    def compute_loss(
        self, images: Tensor, feature_maps: list[Tensor], targets: Mapping[str, Tensor]
    ) -> Tensor:
        """`targets` also has `masks` [batch, boxes, size, size] that cover each box; zeros for no polygon."""
        image_targets = [
            {"boxes": boxes[labels >= 0], "labels": labels[labels >= 0] + 1, "masks": masks}
            for boxes, labels, masks in zip(
                targets["boxes"], targets["labels"], targets["masks"], strict=True
            )
        ]
        proposals, rpn_losses = self.head.rpn(
            _to_image_list(images), _to_feature_dict(feature_maps), image_targets
        )
        samples = self.head.regions.select_training_samples(proposals, image_targets)
        proposals, target_indices, labels, target_offsets = samples
        logits, offsets = self._classify_proposals(images, feature_maps, proposals)
        classification_loss, box_loss = fastrcnn_loss(logits, offsets, labels, target_offsets)
        mask_loss = self._compute_mask_loss(images, feature_maps, targets, proposals, target_indices, labels)
        return sum(rpn_losses.values()) + classification_loss + box_loss + mask_loss

    def _compute_mask_loss(
        self,
        images: Tensor,
        feature_maps: list[Tensor],
        targets: Mapping[str, Tensor],
        proposals: list[Tensor],
        target_indices: list[Tensor],
        labels: list[Tensor],
    ) -> Tensor:
        """Return the mean loss over the positive proposals whose box has a mask. Each list is by image."""
        has_mask = targets["masks"].flatten(2).any(dim=2)
        positive_proposals = []
        target_rows = []
        for index, box_indices in enumerate(target_indices):
            positive_mask = (labels[index] > 0) & has_mask[index][box_indices]
            positive_proposals.append(proposals[index][positive_mask])
            target_rows.append(box_indices[positive_mask] + index * has_mask.shape[1])
        rows = torch.cat(target_rows)
        matched = {name: targets[name].flatten(0, 1)[rows] for name in ("boxes", "labels", "masks")}
        logits = self.predict_masks(images, feature_maps, positive_proposals, matched["labels"])
        masks = _project_masks(
            torch.cat(positive_proposals), matched["boxes"], matched["masks"], logits.shape[-1]
        )
        return binary_cross_entropy_with_logits(logits, masks, reduction="sum") / max(1, masks.numel())

    def _classify_proposals(
        self, images: Tensor, feature_maps: list[Tensor], proposals: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        roi_heads = self.head.regions
        image_sizes = _to_image_list(images).image_sizes
        pooled = roi_heads.box_roi_pool(_to_feature_dict(feature_maps), proposals, image_sizes)
        return roi_heads.box_predictor(roi_heads.box_head(pooled))


def _build_small_model(pyramid: MultiScaleBackbone, max_box_count: int) -> MaskRCNN:
    """Return a Mask R-CNN on `pyramid` that is narrow enough for a CPU, and can propose `max_box_count`."""
    scale = max(1, max_box_count / PROPOSAL_COUNTS["rpn_post_nms_top_n_test"])
    counts = {
        name: round(count * scale) if name.endswith("_test") else count
        for name, count in PROPOSAL_COUNTS.items()
    }
    widths = [FEATURE_CHANNELS // 2] * len(BACKBONE_STRIDES)
    backbone: Any = nn.Sequential(
        pyramid, PanNeck(pyramid.channels, widths, depth=1, spp=True, bottom_up=False)
    )
    backbone.out_channels = FEATURE_CHANNELS
    return MaskRCNN(
        backbone,
        box_head=TwoMLPHead(FEATURE_CHANNELS * 7 * 7, BOX_HEAD_SIZE),
        mask_head=MaskRCNNHeads(FEATURE_CHANNELS, [FEATURE_CHANNELS] * 3, 1),
        rpn_anchor_generator=AnchorGenerator(ANCHOR_SIZES, ((0.5, 1.0, 2.0),) * len(BACKBONE_STRIDES)),
        num_classes=2,
        **counts,
    )


def _project_masks(proposals: Tensor, boxes: Tensor, masks: Tensor, size: int) -> Tensor:
    """Resample each of `masks`, which covers its box, to [size, size] pixels that cover its proposal."""
    origins = boxes[:, :2]
    scales = masks.shape[-1] / (boxes[:, 2:] - origins)
    mask_coordinates = (proposals - origins.repeat(1, 2)) * scales.repeat(1, 2)
    mask_indices = torch.arange(len(proposals), device=proposals.device)
    rois = torch.cat([mask_indices[:, None], mask_coordinates], dim=1)
    return roi_align(masks[:, None].float(), rois, size, sampling_ratio=2, aligned=True)[:, 0]


def _to_image_list(images: Tensor) -> ImageList:
    return ImageList(images.permute(0, 3, 1, 2), [(images.shape[1], images.shape[2])] * len(images))


def _to_feature_dict(feature_maps: list[Tensor]) -> dict[str, Tensor]:
    return {str(level): feature_map for level, feature_map in enumerate(feature_maps)}
