"""Classification losses that ignore unknown targets."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid

from chimpbench.config.constraints import NonNegativeFloat, Probability, validate_arguments

EPSILON = 1e-8


class ClassificationLoss(nn.Module):
    """The mean of `compute_elementwise` over the valid targets."""

    def forward(self, logits: Tensor, targets: Tensor, valid_mask: Tensor) -> Tensor:
        """Return a scalar loss.

        Args:
            logits: Float32 [batch, points, classes].
            targets: Float32 from 0 to 1, of the same shape. They are fractional after mixup.
            valid_mask: Bool, of the same shape: False where the target is unknown or there was no input.
        """
        return (self.compute_elementwise(logits, targets) * valid_mask).sum() / valid_mask.sum().clamp(min=1)

    def compute_elementwise(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Return the loss of each target, [batch, points, classes]."""
        raise NotImplementedError


class MaskedBinaryCrossEntropy(ClassificationLoss):
    """Binary cross-entropy, independently for each class."""

    def compute_elementwise(self, logits: Tensor, targets: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(logits, targets, reduction="none")


class FocalLoss(ClassificationLoss):
    """The focal loss of Lin et al. (2017).

    Args:
        gamma: The exponent that reduces the weight of easy targets; 0 gives cross-entropy.
        alpha: The weight of positives; negatives get `1 - alpha`. None gives both a weight of 1.
    """

    @validate_arguments
    def __init__(self, gamma: NonNegativeFloat = 2.0, alpha: Probability | None = None) -> None:
        super().__init__()
        self.gamma = gamma
        self.positive_weight = 1.0 if alpha is None else alpha
        self.negative_weight = 1.0 if alpha is None else 1 - alpha

    def compute_elementwise(self, logits: Tensor, targets: Tensor) -> Tensor:
        positive_loss = self.positive_weight * _compute_focal_term(logits, self.gamma)
        negative_loss = self.negative_weight * _compute_focal_term(-logits, self.gamma)
        return targets * positive_loss + (1 - targets) * negative_loss


class AsymmetricLoss(ClassificationLoss):
    """The asymmetric loss of Ridnik et al. (2021).

    Args:
        gamma_positive: The focusing exponent of positives.
        gamma_negative: The focusing exponent of negatives.
        probability_margin: Subtracted from a negative's probability, so that easier ones have no loss.
    """

    @validate_arguments
    def __init__(
        self,
        gamma_positive: NonNegativeFloat = 0.0,
        gamma_negative: NonNegativeFloat = 4.0,
        probability_margin: Probability = 0.05,
    ) -> None:
        super().__init__()
        self.gamma_positive = gamma_positive
        self.gamma_negative = gamma_negative
        self.probability_margin = probability_margin

    def compute_elementwise(self, logits: Tensor, targets: Tensor) -> Tensor:
        shifted_probability = (logits.sigmoid() - self.probability_margin).clamp(min=EPSILON)
        log_complement = (1 - shifted_probability).clamp(min=EPSILON).log()
        negative_loss = -(shifted_probability**self.gamma_negative) * log_complement
        return targets * _compute_focal_term(logits, self.gamma_positive) + (1 - targets) * negative_loss


class MaskedCrossEntropy(nn.Module):
    """Class-weighted cross-entropy over mutually exclusive labels, called as a `ClassificationLoss`.

    Args:
        class_weight_exponent: A label's weight is its frequency to the minus this power.
    """

    class_weights: Tensor

    @validate_arguments
    def __init__(self, class_weight_exponent: Probability = 0.5) -> None:
        super().__init__()
        self.class_weight_exponent = class_weight_exponent
        self.register_buffer("class_weights", torch.ones(1), persistent=False)

    def set_label_counts(self, label_counts: np.ndarray) -> None:
        """Derive the weights from int [labels]: how often training sees each label."""
        weights = np.where(label_counts > 0, np.maximum(label_counts, 1.0) ** -self.class_weight_exponent, 0)
        self.class_weights = torch.tensor(weights / weights.max()).to(self.class_weights)

    @property
    def neutral_threshold(self) -> float:
        """The value of `call / (call + background)` at which the commonest call type has even odds.

        The class weights multiply the odds that the network learns. Label 0 is the background.
        """
        call_weights = self.class_weights[1:][self.class_weights[1:] > 0]
        if not len(call_weights):
            return 0.5
        return float(call_weights.min() / (call_weights.min() + self.class_weights[0]))

    def forward(self, logits: Tensor, targets: Tensor, valid_mask: Tensor) -> Tensor:
        weights = targets * valid_mask * self.class_weights
        return -(weights * logits.log_softmax(dim=-1)).sum() / weights.sum().clamp(min=1e-12)


def _compute_focal_term(logits: Tensor, gamma: float) -> Tensor:
    """Return `-(1 - p) ** gamma * log(p)`, in log space so that its gradient stays finite."""
    return -(gamma * logsigmoid(-logits)).exp() * logsigmoid(logits)
