"""Losses for behaviour and call classification. Detectors compute their losses in their heads."""

from chimpbench.losses.classification import (
    AsymmetricLoss,
    ClassificationLoss,
    FocalLoss,
    MaskedBinaryCrossEntropy,
    MaskedCrossEntropy,
)

__all__ = [
    "AsymmetricLoss",
    "ClassificationLoss",
    "FocalLoss",
    "MaskedBinaryCrossEntropy",
    "MaskedCrossEntropy",
]
