"""Random augmentations for training."""

from chimpbench.transforms.audio import FeatureMasking, RandomGain, RandomMelShift, SpecAugment
from chimpbench.transforms.background_noise import AddBackgroundNoise
from chimpbench.transforms.detection import DetectionAugmentation
from chimpbench.transforms.mixup import Mixup
from chimpbench.transforms.video import ClipColorJitter, RandomResizedClipCrop

__all__ = [
    "AddBackgroundNoise",
    "ClipColorJitter",
    "DetectionAugmentation",
    "FeatureMasking",
    "Mixup",
    "RandomGain",
    "RandomMelShift",
    "RandomResizedClipCrop",
    "SpecAugment",
]
