"""YOLO heads, from feature maps to boxes, with their losses.

Target boxes are [batch, boxes, 4] in pixels. Their int labels are [batch, boxes], and -1 for padding.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot, pad
from torchvision.ops import complete_box_iou_loss

from chimpbench.config.constraints import PositiveInt, validate_arguments

PRIOR_PROBABILITY = 0.01
INITIAL_BOX_DISTANCE = 3.0  # from a grid point to each edge of its box, in strides
ASSIGNER_TOP_K = 10  # grid points per target box
BOX_LOSS_WEIGHT = 3.0
ANCHORS_PER_LOCATION = 3
# The thresholds of YOLOv4.
MIN_ANCHOR_IOU = 0.213
IGNORE_IOU = 0.7


class YoloHead(nn.Module):
    """A 1x1 convolution on each feature map.

    Args:
        channels: The channels of each feature map.
        strides: Their strides, in pixels.
        anchors_per_location: The number of boxes that each grid point predicts.
        output_dim: The number of values per box: four for its position, followed by logits.
    """

    def __init__(
        self, channels: Sequence[int], strides: Sequence[int], anchors_per_location: int, output_dim: int
    ) -> None:
        super().__init__()
        self.strides = strides
        self.anchors_per_location = anchors_per_location
        convolutions = [nn.Conv2d(width, anchors_per_location * output_dim, 1) for width in channels]
        prior_logit = math.log(PRIOR_PROBABILITY / (1 - PRIOR_PROBABILITY))
        for convolution in convolutions:
            assert convolution.bias is not None
            nn.init.normal_(convolution.weight, std=0.01)
            nn.init.zeros_(convolution.bias)
            convolution.bias.data.view(anchors_per_location, output_dim)[:, 4:] = prior_logit
        self.outputs = nn.ModuleList(convolutions)

    def forward(self, feature_maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return float32 outputs [batch, anchors, output_dim], and grid points [anchors, 4].

        A grid point has its x and y in pixels, its stride, and the index of its feature map.
        """
        outputs = []
        grid_points = []
        for level, (feature_map, stride) in enumerate(zip(feature_maps, self.strides, strict=True)):
            output = self.outputs[level](feature_map).permute(0, 2, 3, 1).float()
            outputs.append(output.reshape(len(output), -1, output.shape[3] // self.anchors_per_location))
            rows = torch.arange(feature_map.shape[2], device=feature_map.device) + 0.5
            columns = torch.arange(feature_map.shape[3], device=feature_map.device) + 0.5
            y, x = torch.meshgrid(rows, columns, indexing="ij")
            grid = torch.stack(
                [x * stride, y * stride, torch.full_like(x, stride), torch.full_like(x, level)], dim=2
            )
            grid_points.append(grid.flatten(0, 1).repeat_interleave(self.anchors_per_location, dim=0))
        return torch.cat(outputs, dim=1), torch.cat(grid_points)

    def decode_boxes(self, outputs: Tensor, grid_points: Tensor) -> tuple[Tensor, Tensor]:
        """Return boxes [batch, anchors, 4] and scores [batch, anchors, classes] for `forward`'s result."""
        raise NotImplementedError

    def compute_loss(self, outputs: Tensor, grid_points: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
        """Return the loss of the result of `forward`, for the target `boxes` and their `labels`."""
        raise NotImplementedError


class AnchorFreeHead(YoloHead):
    """Each grid point predicts its distances to a box's edges. Targets are assigned by task alignment."""

    @validate_arguments
    def __init__(
        self, channels: Sequence[PositiveInt], strides: Sequence[PositiveInt], class_count: PositiveInt
    ) -> None:
        super().__init__(channels, strides, 1, 4 + class_count)

    def decode_boxes(self, outputs: Tensor, grid_points: Tensor) -> tuple[Tensor, Tensor]:
        centres = grid_points[:, :2]
        distances = outputs[..., :4].clamp(-6, 4).exp() * INITIAL_BOX_DISTANCE * grid_points[:, 2:3]
        boxes = torch.cat([centres - distances[..., :2], centres + distances[..., 2:]], dim=2)
        return boxes, outputs[..., 4:].sigmoid()

    def compute_loss(self, outputs: Tensor, grid_points: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
        predicted_boxes, scores = self.decode_boxes(outputs, grid_points)
        target_indices, soft_targets = self._assign_targets(
            predicted_boxes, scores, grid_points, boxes, labels
        )
        target_labels = labels.clamp(min=0).gather(1, target_indices)
        target_scores = one_hot(target_labels, scores.shape[2]) * soft_targets[..., None]
        target_boxes = boxes.gather(1, target_indices[..., None].expand(-1, -1, 4))
        positive_mask = soft_targets > 0
        box_losses = complete_box_iou_loss(predicted_boxes[positive_mask], target_boxes[positive_mask])
        box_loss = (box_losses * soft_targets[positive_mask]).sum()
        classification_loss = binary_cross_entropy_with_logits(
            outputs[..., 4:], target_scores, reduction="sum"
        )
        return (classification_loss + BOX_LOSS_WEIGHT * box_loss) / soft_targets.sum().clamp(min=1)

    @torch.no_grad()
    def _assign_targets(
        self, predicted_boxes: Tensor, scores: Tensor, grid_points: Tensor, boxes: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return each grid point's box index and soft target (0 if negative), both [batch, anchors]."""
        ious = _compute_iou(boxes[:, :, None], predicted_boxes[:, None])
        box_centres = (boxes[..., None, 2:] + boxes[..., None, :2]) / 2
        # A box that is too small to contain a grid point gets the nearest ones.
        half_sizes = ((boxes[..., None, 2:] - boxes[..., None, :2]) / 2).clamp(min=self.strides[0] / 2)
        inside_mask = ((grid_points[:, :2] - box_centres).abs() <= half_sizes).all(dim=3)
        inside_mask &= (labels >= 0)[..., None]
        class_scores = scores.transpose(1, 2).gather(1, labels.clamp(min=0)[..., None].expand_as(ious))
        alignment_metric = (class_scores.sqrt() * ious**6 + 1e-30) * inside_mask
        top_metrics = alignment_metric.topk(min(ASSIGNER_TOP_K, len(grid_points)), dim=2).values
        assigned_mask = inside_mask & (alignment_metric >= top_metrics[..., -1:])
        # Normalized by each box's best IoU, or an animal would take all grid points of its small parts.
        normalized_ious = ious / (ious * assigned_mask).amax(dim=2, keepdim=True).clamp(min=1e-9)
        target_indices = (normalized_ious + 1).mul(assigned_mask).argmax(dim=1)
        assigned_mask &= one_hot(target_indices, boxes.shape[1]).transpose(1, 2).bool()
        # The soft target of a box's best grid point is its best IoU, and those of the others are lower.
        alignment_metric = alignment_metric * assigned_mask
        max_metrics = alignment_metric.amax(dim=2, keepdim=True).clamp(min=1e-30)
        max_ious = (ious * assigned_mask).amax(dim=2, keepdim=True).clamp(min=0.1)
        return target_indices, (alignment_metric / max_metrics * max_ious).amax(dim=1)


class AnchorHead(YoloHead):
    """The head of YOLOv4: each grid point adjusts three anchor boxes, and predicts their objectness.

    Attributes:
        anchors: Widths and heights [anchors, 2] in pixels, three for each feature map, the smallest first.
            `Yolo.set_anchors` sets them.
    """

    anchors: Tensor

    @validate_arguments
    def __init__(
        self, channels: Sequence[PositiveInt], strides: Sequence[PositiveInt], class_count: PositiveInt
    ) -> None:
        super().__init__(channels, strides, ANCHORS_PER_LOCATION, 5 + class_count)
        self.register_buffer("anchors", torch.ones(ANCHORS_PER_LOCATION * len(strides), 2), persistent=False)

    def decode_boxes(self, outputs: Tensor, grid_points: Tensor) -> tuple[Tensor, Tensor]:
        centres = grid_points[:, :2] + (outputs[..., :2].sigmoid() - 0.5) * 1.1 * grid_points[:, 2:3]
        anchor_sizes = self.anchors.float()[_get_anchor_indices(grid_points)]
        half_sizes = outputs[..., 2:4].clamp(-4, 4).exp() * anchor_sizes / 2
        scores = outputs[..., 4:5].sigmoid() * outputs[..., 5:].sigmoid()
        return torch.cat([centres - half_sizes, centres + half_sizes], dim=2), scores

    def compute_loss(self, outputs: Tensor, grid_points: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
        predicted_boxes, _ = self.decode_boxes(outputs, grid_points)
        valid_mask = (labels >= 0)[..., None]
        target_indices, positive_mask = self._assign_targets(grid_points, boxes, valid_mask)
        with torch.no_grad():
            max_ious = (_compute_iou(boxes[:, :, None], predicted_boxes[:, None]) * valid_mask).amax(dim=1)
        loss_mask = positive_mask | (max_ious < IGNORE_IOU)
        target_boxes = boxes.gather(1, target_indices[..., None].expand(-1, -1, 4))[positive_mask]
        target_scores = one_hot(labels.gather(1, target_indices)[positive_mask], outputs.shape[2] - 5)
        objectness_loss = binary_cross_entropy_with_logits(
            outputs[..., 4], positive_mask.float(), loss_mask.float(), reduction="sum"
        )
        classification_loss = binary_cross_entropy_with_logits(
            outputs[positive_mask][:, 5:], target_scores.float(), reduction="sum"
        )
        box_loss = complete_box_iou_loss(predicted_boxes[positive_mask], target_boxes, "sum")
        positive_count = positive_mask.sum().clamp(min=1)
        return (objectness_loss + classification_loss + BOX_LOSS_WEIGHT * box_loss) / positive_count

    @torch.no_grad()
    def _assign_targets(
        self, grid_points: Tensor, boxes: Tensor, valid_mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return each anchor's box index, and whether it is positive, both [batch, anchors]."""
        sizes = boxes[..., 2:] - boxes[..., :2]
        shape_ious = _compute_iou(pad(sizes[:, :, None], (2, 0)), pad(self.anchors, (2, 0)))
        match_mask = (shape_ious > MIN_ANCHOR_IOU) | (shape_ious == shape_ious.amax(dim=2, keepdim=True))
        offsets = (boxes[..., None, :2] + boxes[..., None, 2:]) / 2 - grid_points[:, :2]
        half_strides = grid_points[:, 2:3] / 2
        contains_mask = ((offsets >= -half_strides) & (offsets < half_strides)).all(dim=3)
        anchor_indices = _get_anchor_indices(grid_points)
        candidate_mask = match_mask[..., anchor_indices] & contains_mask & valid_mask
        best_ious, target_indices = (shape_ious[..., anchor_indices] * candidate_mask).max(dim=1)
        return target_indices, best_ious > 0


def _get_anchor_indices(grid_points: Tensor) -> Tensor:
    """Return the row of `AnchorHead.anchors` that each of `grid_points` uses."""
    offsets = torch.arange(grid_points.shape[0], device=grid_points.device) % ANCHORS_PER_LOCATION
    return grid_points[:, 3].long() * ANCHORS_PER_LOCATION + offsets


def _compute_iou(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """Return the IoU of boxes [..., 4] that broadcast together."""
    top_left = torch.maximum(boxes_a[..., :2], boxes_b[..., :2])
    bottom_right = torch.minimum(boxes_a[..., 2:], boxes_b[..., 2:])
    intersection = (bottom_right - top_left).clamp(min=0).prod(dim=-1)
    area_a = (boxes_a[..., 2:] - boxes_a[..., :2]).prod(dim=-1)
    area_b = (boxes_b[..., 2:] - boxes_b[..., :2]).prod(dim=-1)
    return intersection / (area_a + area_b - intersection).clamp(min=1e-9)
