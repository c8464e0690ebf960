"""Pooling a feature map over a window around each scored point."""

import math

import torch
from torch import Tensor, nn

from chimpbench.networks.temporal_geometry import TemporalGeometry

MASKED_LOGIT = -1e4  # finite in fp16, so that a softmax with no valid input gives no NaN
ATTENTION_WIDTH = 64
MAX_ATTENTION_LOGIT = 4.0  # bounded, so that windows need no softmax of their own


class AttentionWeights(nn.Module):
    """Converts features [batch, feature_dim, steps] to a positive pooling weight [batch, 1, steps]."""

    def __init__(self, feature_dim: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(feature_dim, ATTENTION_WIDTH)
        self.output = nn.Linear(ATTENTION_WIDTH, 1)

    def forward(self, features: Tensor) -> Tensor:
        logits = self.output(self.hidden(features.transpose(1, 2)).tanh()).transpose(1, 2)
        return (MAX_ATTENTION_LOGIT * (logits / MAX_ATTENTION_LOGIT).tanh()).exp()


def pool_windows(
    features: Tensor, valid_mask: Tensor, points: Tensor, window_steps: float, geometry: TemporalGeometry
) -> tuple[Tensor, Tensor]:
    """Average the features over the valid part of each point's window.

    Args:
        features: [batch, feature_dim, output_steps], interpolated linearly between the output steps.
        valid_mask: Bool [batch, input_steps]: where there is input; or float, the fraction of each step.
        points: [batch, points], in input steps from the first.
        window_steps: The length of a window, in input steps.
        geometry: The geometry of the backbone that computed `features`.

    Returns:
        The means [batch, points, feature_dim], and bool [batch, points]: whether the window has any input.
    """
    last_input = valid_mask.shape[1] - 1
    last_output = features.shape[2] - 1
    offsets = torch.arange(math.ceil(window_steps) + 2, device=points.device)
    steps = (points - window_steps / 2).floor()[..., None] + offsets
    step_weights = (window_steps / 2 + 0.5 - (steps - points[..., None]).abs()).clamp(0, 1)
    indices = steps.long().clamp(0, last_input)
    step_weights = (
        step_weights * (indices == steps) * valid_mask.gather(1, indices.flatten(1)).view_as(indices)
    )

    positions = ((steps - geometry.centre) / geometry.output_stride).clamp(0, last_output)
    left_indices = positions.long()
    right_indices = (left_indices + 1).clamp(max=last_output)
    right_fractions = positions - left_indices
    weights = step_weights.new_zeros(*points.shape, last_output + 1)
    weights.scatter_add_(2, left_indices, step_weights * (1 - right_fractions))
    weights.scatter_add_(2, right_indices, step_weights * right_fractions)
    weight_sums = weights.sum(dim=2, keepdim=True)
    means = (weights / weight_sums.clamp(min=1e-6)) @ features.transpose(1, 2)
    return means, weight_sums[..., 0] > 1e-3
