"""Standardizing a frozen backbone's features, whose scales differ by orders of magnitude."""

import torch
from torch import Tensor, nn

STATISTICS_BATCH_COUNT = 16
# Of the median. A feature that is constant in training must not be amplified when new data changes it.
MIN_STD_FRACTION = 0.1


class FeatureStandardizer(nn.Module):
    """Subtracts each feature's mean and divides by its standard deviation over the first training batches.

    Unlike batch norm it ignores absent steps, and a score never depends on the rest of its batch.
    """

    mean: Tensor
    variance: Tensor
    scale: Tensor
    step_count: Tensor
    batch_count: Tensor

    def __init__(self, feature_dim: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(feature_dim))
        self.register_buffer("variance", torch.zeros(feature_dim))
        self.register_buffer("scale", torch.ones(feature_dim))
        self.register_buffer("step_count", torch.tensor(0))
        self.register_buffer("batch_count", torch.tensor(0))

    def forward(self, features: Tensor, valid_mask: Tensor) -> Tensor:
        """Convert [batch, steps, feature_dim] to [batch, feature_dim, steps], zero outside `valid_mask`."""
        if self.training and self.batch_count < STATISTICS_BATCH_COUNT and valid_mask.any():
            self._update_statistics(features[valid_mask].float())
        standardized = (features - self.mean).mul_(self.scale)
        return standardized.masked_fill_(~valid_mask[..., None], 0.0).transpose(1, 2)

    @torch.no_grad()
    def _update_statistics(self, features: Tensor) -> None:
        self.batch_count += 1
        self.step_count += len(features)
        weight = len(features) / self.step_count
        mean = features.mean(dim=0)
        variance = (features - mean).square().mean(dim=0)
        shift = mean - self.mean
        self.variance.copy_(self.variance.lerp(variance, weight) + weight * (1 - weight) * shift.square())
        self.mean += weight * shift
        std = self.variance.sqrt()
        self.scale.copy_(1 / std.clamp(min=MIN_STD_FRACTION * std.median() + 1e-6))
