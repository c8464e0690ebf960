"""The multi-scale backbones of detectors: any timm network with a feature pyramid, or CSPDarknet53-Tiny."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from timm.models import EfficientNetFeatures, MobileNetV3Features
from torch import Tensor, nn

from chimpbench.errors import InputError
from chimpbench.networks.backbones import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    ArchitectureConfig,
    get_timm_normalization,
    read_weights,
    resolve_timm_source,
    translate_weight_errors,
    validate_timm_name,
)

YOLOV4_TINY = "yolov4_tiny"
MAX_STRIDE = 32


def build_conv_block(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1
) -> nn.Sequential:
    """Return a convolution, a batch norm and a leaky ReLU, as in Darknet."""
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.LeakyReLU(0.1, inplace=True))


class MultiScaleBackbone(nn.Module):
    """Converts images [batch, 3, height, width] to a feature map for each of `strides`, the finest first.

    Args:
        strides: In pixels.
        backbone: A timm name, a weights file or `yolov4_tiny`.
        architecture: The timm model that a weights file is for.
        pretrained: Whether to load the weights.
        architecture_config: From a checkpoint, to rebuild it offline in place of `backbone`.

    Attributes:
        channels: The number of channels of each feature map.
    """

    def __init__(
        self,
        strides: Sequence[int],
        backbone: str,
        architecture: str | None,
        pretrained: bool,
        architecture_config: ArchitectureConfig | None = None,
    ) -> None:
        super().__init__()
        name = architecture_config["architecture"] if architecture_config else backbone
        self.net: nn.Module
        if name == YOLOV4_TINY:
            self.net = CspDarknetTiny()
            channels_by_stride = {8: 128, 16: 256, 32: 512}
            normalization = {"mean": IMAGENET_MEAN, "std": IMAGENET_STD}
        else:
            if architecture_config:
                name = validate_timm_name(name)
                weights_file = None
            else:
                name, weights_file = resolve_timm_source(name, architecture)
            self.net = _build_timm_features(name, pretrained and not architecture_config, weights_file)
            channels_by_stride = _get_channels_by_stride(name, self.net)
            normalization = get_timm_normalization(name, weights_file)
        if not set(strides) <= set(channels_by_stride):
            raise InputError(
                f"model.backbone={name} has no feature maps at strides {list(strides)} for any image size."
            )
        if max(strides) < MAX_STRIDE:
            _remove_coarse_stages(self.net, list(channels_by_stride).index(max(strides)))
        self.architecture_config: ArchitectureConfig = architecture_config or {
            "architecture": name.partition(".")[0],
            **normalization,
        }
        self.channels = [channels_by_stride[stride] for stride in strides]
        self._output_indices = [list(channels_by_stride).index(stride) for stride in strides]

    def forward(self, images: Tensor) -> list[Tensor]:
        feature_maps = self.net(images)
        return [feature_maps[index] for index in self._output_indices]


class CspDarknetTiny(nn.Module):
    """CSPDarknet53-Tiny, the backbone of YOLOv4-Tiny. timm has no pretrained weights for it."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(build_conv_block(3, 32, stride=2), build_conv_block(32, 64, stride=2))
        self.stages = nn.ModuleList()
        for width in (64, 128, 256):
            blocks = [
                build_conv_block(width, width),
                build_conv_block(width // 2, width // 2),
                build_conv_block(width // 2, width // 2),
                build_conv_block(width, width, 1),
            ]
            self.stages.append(nn.ModuleList(blocks))
        self.last: nn.Module = build_conv_block(512, 512)

    def forward(self, images: Tensor) -> list[Tensor]:
        features = self.stem(images)
        feature_maps = []
        stage: Any
        for stage in self.stages:
            shortcut = stage[0](features)
            branch = stage[1](shortcut.chunk(2, dim=1)[1])
            feature_maps.append(stage[3](torch.cat([stage[2](branch), branch], dim=1)))
            features = nn.functional.max_pool2d(torch.cat([shortcut, feature_maps[-1]], dim=1), 2)
        return [*feature_maps[1:], self.last(features)]


def _build_timm_features(name: str, pretrained: bool, weights_file: Path | None) -> nn.Module:
    logging.getLogger("timm.models._builder").setLevel(logging.ERROR)  # it lists the classifier's weights
    with translate_weight_errors(name):
        overlay = {"file": str(weights_file)} if weights_file else None
        model = timm.create_model(name, pretrained, pretrained_cfg_overlay=overlay, features_only=True)
        if weights_file and pretrained:
            read_weights(weights_file, timm.create_model(name, num_classes=0))  # timm ignores missing weights
    return model


def _remove_coarse_stages(model: Any, last_index: int) -> None:
    """Remove the layers after feature map `last_index`. They would cost time, and get no gradient."""
    if isinstance(model, CspDarknetTiny):
        model.last = nn.Identity()
    elif isinstance(model, timm.models.FeatureDictNet):  # it runs its children in sequence
        names = list(model)
        last_name = list(model.return_layers)[last_index]
        for name in names[names.index(last_name) + 1 :]:
            del model[name]
    elif isinstance(model, EfficientNetFeatures | MobileNetV3Features):
        del model.blocks[model.feature_info.get("stage", last_index) :]


def _get_channels_by_stride(name: str, model: Any) -> dict[int, int]:
    """Return the channels of each feature map, or {} if the model has a fixed input size or no pyramid."""
    channels = model.feature_info.channels()
    channels_by_stride = dict(zip(model.feature_info.reduction(), channels, strict=True))
    if timm.get_pretrained_cfg(name).fixed_input_size or len(channels_by_stride) < len(channels):
        return {}
    return channels_by_stride
