"""Torchvision's detectors, with their COCO weights."""

from typing import Any

from timm.models import load_state_dict
from torch import nn
from torchvision.models import get_model, get_model_weights
from torchvision.ops import FrozenBatchNorm2d

from chimpbench.networks.backbones import ArchitectureConfig, find_weights_file, translate_weight_errors

DEFAULT_BATCH_NORM_EPS = 1e-5


def resolve_architecture_name(
    backbone: str, architecture: str | None, architecture_config: ArchitectureConfig | None
) -> str | None:
    """Return the architecture that a detector's arguments name; None for a weights file without one."""
    if architecture_config:
        return architecture_config["architecture"]
    return architecture if find_weights_file(backbone) else backbone


def build_torchvision_detector(
    name: str, backbone: str, pretrained: bool, architecture_config: ArchitectureConfig | None
) -> tuple[Any, ArchitectureConfig]:
    """Return torchvision's detector `name`, and the config that rebuilds it.

    Args:
        name: Its name in torchvision.
        backbone: `name` for the COCO weights, or a weights file.
        pretrained: Whether to load the weights.
        architecture_config: From a checkpoint, to rebuild it offline without reading `backbone`.
    """
    weights_file = None if architecture_config else find_weights_file(backbone)
    with translate_weight_errors(str(weights_file or name)):
        model: Any = get_model(name, weights=None, weights_backbone=None)
        config = architecture_config or {
            "architecture": name,
            "mean": model.transform.image_mean,
            "std": model.transform.image_std,
        }
        if pretrained and not architecture_config:
            if weights_file:
                weights = load_state_dict(str(weights_file))
            else:
                weights = get_model_weights(name)["COCO_V1"].get_state_dict(check_hash=True)
            model.load_state_dict(weights)
            # The COCO weights were trained with an eps of 0. Those from trainable batch norms have counters.
            has_counters = any(key.endswith("num_batches_tracked") for key in weights)
            config["frozen_batch_norm_eps"] = DEFAULT_BATCH_NORM_EPS if has_counters else 0.0
        if "frozen_batch_norm_eps" in config:
            _freeze_batch_norms(model, config["frozen_batch_norm_eps"])
    return model, config


def _freeze_batch_norms(model: nn.Module, eps: float) -> None:
    """Fix each batch norm's statistics and affine parameters, which batches of two images would destroy."""
    for name, layer in list(model.named_modules()):
        if isinstance(layer, nn.BatchNorm2d):
            frozen = FrozenBatchNorm2d(layer.num_features, eps)
            frozen.load_state_dict(layer.state_dict())
            model.set_submodule(name, frozen)
