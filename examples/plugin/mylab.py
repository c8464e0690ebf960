"""One example of each kind of component. docs/extending.md explains them."""

from typing import ClassVar

import numpy as np
import torch
from torch import nn

from chimpbench.metrics import BehaviourEvaluator, MetricInfo, add_macro_average
from chimpbench.models import AudiovisualModule
from chimpbench.networks import BaseAudioEncoder, BehaviourNetwork, Fusion


class NormalizedNetwork(BehaviourNetwork):
    """Normalizes the fused embedding before the head."""

    def __init__(self, eps=1e-5, **kwargs):
        self.eps = eps  # before super().__init__, which calls build_head
        super().__init__(**kwargs)

    def build_head(self, input_dim):
        """Return a module from [batch, points, input_dim] to logits [batch, points, classes]."""
        return nn.Sequential(nn.LayerNorm(input_dim, self.eps), super().build_head(input_dim))


class ConvEncoder(BaseAudioEncoder):
    """Two convolutions on the waveform."""

    def __init__(self, width=32, **kwargs):
        super().__init__(**kwargs)
        self.layers = nn.Sequential(
            nn.Conv1d(1, width, 161, stride=40, padding=80),
            nn.BatchNorm1d(width),
            nn.ReLU(),
            nn.Conv1d(width, width, 17, stride=8, padding=8),
        )

    def extract_features(self, inputs):
        """Map [batch, 1, samples] to [batch, features, steps]."""
        return self.layers(inputs)


class SmoothModule(AudiovisualModule):
    """Penalizes changes of the logits between neighbouring points."""

    def __init__(self, network, smoothness_weight=0.1, **kwargs):
        super().__init__(network, **kwargs)
        self.smoothness_weight = smoothness_weight

    def compute_loss(self, embeddings, targets, valid_mask):
        logits, _ = self.net.classify_embeddings(embeddings)
        penalty = logits.diff(dim=1).square().mean()
        return super().compute_loss(embeddings, targets, valid_mask) + self.smoothness_weight * penalty


class DiceLoss(nn.Module):
    """One minus the soft Dice coefficient of the valid targets."""

    def __init__(self, smoothing=1.0):
        super().__init__()
        self.smoothing = smoothing

    def forward(self, logits, targets, valid_mask):
        """Return a scalar for three tensors of shape [batch, points, classes]."""
        scores = logits.sigmoid()[valid_mask]
        targets = targets[valid_mask]
        overlap = 2 * (scores * targets).sum() + self.smoothing
        return 1 - overlap / (scores.sum() + targets.sum() + self.smoothing)


class AddWhiteNoise(nn.Module):
    """Adds Gaussian noise to waveforms [batch, samples]."""

    def __init__(self, std=0.01):
        super().__init__()
        self.std = std

    def forward(self, waveforms):
        return waveforms + self.std * torch.randn_like(waveforms)


class SumFusion(Fusion):
    """Projects each modality to one size, and adds them."""

    def __init__(self, input_dims, output_dim=256):
        super().__init__(input_dims)
        self.output_dim = output_dim
        self.layers = nn.ModuleDict({name: nn.Linear(size, output_dim) for name, size in input_dims.items()})

    def forward(self, embeddings, valid_masks):
        """Map each modality's [batch, points, input_dim] to one [batch, points, output_dim]."""
        return sum(layer(embeddings[name]) for name, layer in self.layers.items())


class BrierEvaluator(BehaviourEvaluator):
    """Adds the mean squared error of the scores."""

    metric_info: ClassVar = {"brier": MetricInfo("Brier score", higher_is_better=False)}

    def compute(self):
        by_class = {
            label: float(np.mean((points.scores - points.targets) ** 2))
            for label, points in self.get_class_predictions().items()
        }
        return super().compute() | add_macro_average("brier", by_class)
