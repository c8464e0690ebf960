"""Mixup for behaviour and call classification."""

import torch
from torch import Tensor, nn

from chimpbench.config.constraints import PositiveFloat, Probability, validate_arguments
from chimpbench.errors import InputError

MIXED_KEYS = ("audio", "visual", "features", "targets")
MASK_KEYS = ("valid_mask", "visual_present")


class Mixup(nn.Module):
    """Mixes examples and their targets with the previous example of the batch (Zhang et al., 2018).

    A mixed target is valid only where both examples' targets are, and mixed input exists only where both do.

    Args:
        alpha: Both parameters of the beta distribution of the mixing weight.
        probability: The probability that an example is mixed.
    """

    @validate_arguments
    def __init__(self, alpha: PositiveFloat = 0.2, probability: Probability = 0.5) -> None:
        super().__init__()
        self.distribution = torch.distributions.Beta(alpha, alpha)
        self.probability = probability

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        if "targets" not in batch:
            raise InputError("Mixup needs class targets, so it cannot be used with a detector.")
        batch_size = len(batch["targets"])
        device = batch["targets"].device
        draws = self.distribution.sample((batch_size,))
        # Each example keeps the larger weight, since the result keeps its points and its length.
        other_weights = torch.minimum(draws, 1 - draws).to(device)
        is_mixed = (torch.rand(batch_size) < self.probability).to(device)
        result = dict(batch)
        for key in batch.keys() & {*MIXED_KEYS, *MASK_KEYS}:
            values = batch[key]
            shape = (batch_size, *[1] * (values.ndim - 1))
            if key in MASK_KEYS:
                mixed = values & values.roll(1, dims=0)
            else:
                values = values.float()
                mixed = values.lerp(values.roll(1, dims=0), other_weights.view(shape))
            result[key] = torch.where(is_mixed.view(shape), mixed, values)
        return result
