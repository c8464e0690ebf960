"""Backbones from clips [batch, 3, frames, height, width] to features [batch, feature_dim, output_steps]."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torchvision.models import get_model, get_model_weights

from chimpbench.errors import InputError
from chimpbench.networks.backbones import ImageBackbone, read_weights, translate_weight_errors

RESNET_STAGES = ("stem", "layer1", "layer2", "layer3", "layer4")
SWIN_STAGES = ("patch_embed", "pos_drop", "features", "norm")
TORCHVISION_STAGES: Mapping[str, tuple[str, ...]] = {
    **dict.fromkeys(["r3d_18", "mc3_18", "r2plus1d_18"], RESNET_STAGES),
    **dict.fromkeys(["swin3d_t", "swin3d_s", "swin3d_b"], SWIN_STAGES),
    "s3d": ("features",),
}
INFLATABLE_LAYERS = (nn.Conv2d, nn.BatchNorm2d, nn.MaxPool2d, nn.ReLU, nn.Identity)
# The prefix of the layers that stride in time, and the output stride from which they do.
MIN_OUTPUT_STRIDE_BY_PREFIX = {"0": 2, "5.0.": 4, "6.0.": 8}
TEMPORAL_KERNEL_SIZE = 3
IDENTITY_KERNEL = (0.0, 1.0, 0.0)
SMOOTHING_KERNEL = (0.25, 0.5, 0.25)  # a layer that strides must not skip frames
MOTION_GAIN = 8.0  # scales typical motion up to the contrast of a photograph
GAIN_LR_SCALE = 20.0  # lets the gain cross its whole range in a few hundred steps
TEMPORAL_HEAD_WIDTH = 256
HIGH_PASS_RADIUS = 4  # frames
STEM_LAYER_COUNT = 4
STEM_RADIUS = HIGH_PASS_RADIUS + 2  # even, since the stem may have a time stride of 2
SLICE_FRAMES = 96


class InflatedResNet(nn.Module):
    """A timm ResNet inflated to 3D: its stem and the first convolution of each block cover three frames.

    On a static clip, those layers initially compute what the 2D network did.

    Args:
        backbone: A plain ResNet; see `can_inflate`.
        output_stride: Frames per output step, of which at most 8 is used. The earliest layers stride, which
            saves the most computation.
        static_gain: See `TemporalHighPass`. None gives the network unfiltered frames.
        temporal_head: Whether a `TemporalHead` replaces the last stage, where small crops have few pixels.
    """

    def __init__(
        self, backbone: ImageBackbone, output_stride: int, static_gain: float | None, temporal_head: bool
    ) -> None:
        super().__init__()
        self.emphasise = nn.Identity() if static_gain is None else TemporalHighPass(static_gain)
        self.layers = _get_resnet_layers(backbone.net)
        self.over_time: nn.Module = nn.Identity()
        if temporal_head:
            self.over_time = TemporalHead(backbone.net.feature_info[-2]["num_chs"], (1, 2))
            del self.layers[-1]
        strided_prefixes = tuple(
            prefix for prefix, stride in MIN_OUTPUT_STRIDE_BY_PREFIX.items() if stride <= output_stride
        )
        for name, layer in list(self.layers.named_modules()):
            if isinstance(layer, nn.Conv2d):
                is_temporal = name in ("0", "0.0") or name.endswith(".conv1")
                is_strided = name.startswith(strided_prefixes) and (is_temporal or ".downsample." in name)
                kernel: Sequence[float] = (1.0,)
                if is_temporal:
                    kernel = SMOOTHING_KERNEL if is_strided else IDENTITY_KERNEL
                self.layers.set_submodule(name, _inflate_convolution(layer, kernel, 2 if is_strided else 1))
            elif isinstance(layer, nn.BatchNorm2d):
                norm = nn.BatchNorm3d(layer.num_features, layer.eps)
                norm.load_state_dict(layer.state_dict())
                self.layers.set_submodule(name, norm)
            elif isinstance(layer, nn.MaxPool2d):
                self.layers.set_submodule(name, TimeDistributed(layer))

    def forward(self, clips: Tensor) -> Tensor:
        feature_map = _run_in_slices(self._run_stem, clips, STEM_RADIUS, self.training)
        stages = self.layers[STEM_LAYER_COUNT:]
        return self.over_time(stages(feature_map).mean(dim=(3, 4)))

    @staticmethod
    def can_inflate(backbone: ImageBackbone) -> bool:
        """Return whether `backbone` is a timm ResNet with only layers that have a 3D equivalent."""
        if backbone.architecture_config["library"] != "timm" or type(backbone.net).__name__ != "ResNet":
            return False
        layers = [layer for layer in _get_resnet_layers(backbone.net).modules() if not list(layer.children())]
        return all(isinstance(layer, INFLATABLE_LAYERS) for layer in layers)

    def _run_stem(self, clips: Tensor) -> Tensor:
        return self.layers[:STEM_LAYER_COUNT](self.emphasise(clips))


class TemporalHighPass(nn.Module):
    """Scales the mean of each nine frames by a learned gain, which starts at `static_gain`.

    Clips vary far more in appearance than in motion, so a network on unfiltered frames needs many times the
    training to use motion. Where appearance matters, the gain grows.
    """

    def __init__(self, static_gain: float) -> None:
        super().__init__()
        self.log_gain = nn.Parameter(torch.tensor(math.log(static_gain) / GAIN_LR_SCALE))

    def forward(self, clips: Tensor) -> Tensor:
        frames = clips.permute(0, 2, 3, 4, 1)
        pixels = frames.flatten(2).float()
        valid_mask = pixels.any(dim=2, keepdim=True).float()  # a missing frame is all zeros
        pixel_sums = _sum_neighbours(pixels)
        frame_counts = _sum_neighbours(valid_mask)
        gain = (GAIN_LR_SCALE * self.log_gain.float()).exp() - 1
        filtered = torch.addcmul(pixels, pixel_sums, gain * valid_mask / frame_counts.clamp(min=1))
        return filtered.mul_(MOTION_GAIN).to(clips.dtype).view(frames.shape).permute(0, 4, 1, 2, 3)


class TimeDistributed(nn.Module):
    """Applies a 2D layer to every frame of a clip. With channels last, nothing is copied."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, clips: Tensor) -> Tensor:
        frames = self.layer(clips.transpose(1, 2).flatten(0, 1))
        return frames.unflatten(0, (len(clips), -1)).transpose(1, 2)


class TemporalHead(nn.Module):
    """Residual dilated convolutions along the time axis of [batch, feature_dim, steps]."""

    def __init__(self, feature_dim: int, dilations: Sequence[int]) -> None:
        super().__init__()
        width = TEMPORAL_HEAD_WIDTH
        self.project = nn.Sequential(nn.BatchNorm1d(feature_dim), nn.Conv1d(feature_dim, width, 1))
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv1d(
                    width, width, TEMPORAL_KERNEL_SIZE, padding=dilation, dilation=dilation, bias=False
                ),
                nn.BatchNorm1d(width),
                nn.ReLU(),
            )
            for dilation in dilations
        )

    def forward(self, features: Tensor) -> Tensor:
        features = self.project(features)
        for block in self.blocks:
            features = features + block(features)
        return features


class FramewiseBackbone(nn.Module):
    """An image backbone on each frame of `image_size` pixels, followed by a `TemporalHead`."""

    def __init__(self, backbone: ImageBackbone, image_size: int, frozen: bool) -> None:
        super().__init__()
        self.frames = TimeDistributed(backbone)
        self.frozen = frozen
        with torch.no_grad():
            self.frame_feature_dim: int = backbone.eval()(torch.zeros(1, 3, image_size, image_size)).shape[1]
        backbone.requires_grad_(not frozen)
        self.over_time = TemporalHead(self.frame_feature_dim, dilations=(1, 2, 4))
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.frames.train(mode and not self.frozen)
        return self

    def embed_frames(self, clips: Tensor) -> Tensor:
        """Return [batch, frame_feature_dim, frames], computed from each frame separately."""
        return _run_in_slices(self._pool_frames, clips, 0, self.frames.training)

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the features of clips, or of the result of `embed_frames`."""
        return self.over_time(self.embed_frames(inputs) if inputs.ndim == 5 else inputs)

    def _pool_frames(self, clips: Tensor) -> Tensor:
        return self.frames(clips).mean(dim=(3, 4))


class TorchvisionVideoBackbone(nn.Module):
    """One of torchvision's video networks, without its classifier. Pretraining is on Kinetics-400."""

    def __init__(self, name: str, pretrained: bool, weights_file: Path | None = None) -> None:
        super().__init__()
        if name not in TORCHVISION_STAGES:
            raise InputError(f"{name!r} is not one of the video networks {', '.join(TORCHVISION_STAGES)}.")
        with translate_weight_errors(name):
            model = get_model(name, weights="DEFAULT" if pretrained and not weights_file else None)
            self.layers = nn.Sequential()
            for stage in TORCHVISION_STAGES[name]:
                self.layers.add_module(stage, getattr(model, stage))
            if weights_file:
                self.layers.load_state_dict(read_weights(weights_file, self.layers), strict=False)
        self.is_channels_last = TORCHVISION_STAGES[name] == SWIN_STAGES

    def forward(self, clips: Tensor) -> Tensor:
        feature_map = self.layers(clips).float()
        if self.is_channels_last:
            return feature_map.mean(dim=(2, 3)).transpose(1, 2)
        return feature_map.mean(dim=(3, 4))


def get_torchvision_normalization(name: str) -> dict[str, list[float]]:
    """Return the `mean` and `std` that a torchvision video model's weights expect, for RGB from 0 to 1."""
    transforms = get_model_weights(name)["DEFAULT"].transforms()
    return {"mean": list(transforms.mean), "std": list(transforms.std)}


def _sum_neighbours(values: Tensor) -> Tensor:
    """Sum [batch, frames, values] over the frames within `HIGH_PASS_RADIUS` of each frame."""
    padded = pad(values, (0, 0, HIGH_PASS_RADIUS, HIGH_PASS_RADIUS))
    return padded.unfold(1, 2 * HIGH_PASS_RADIUS + 1, 1).sum(dim=3)


def _run_in_slices(
    function: Callable[[Tensor], Tensor], clips: Tensor, radius: int, is_training: bool
) -> Tensor:
    """Return `function(clips)`, computed on slices of time so that its feature maps fit in memory.

    Args:
        function: Layers whose receptive field extends `radius` frames each way.
        clips: [batch, channels, frames, height, width].
        radius: The number of frames by which slices overlap.
        is_training: If so the clips are not sliced, since batch norm takes its statistics from them.
    """
    if is_training or clips.shape[2] <= SLICE_FRAMES:
        return function(clips)
    outputs = []
    for start in range(0, clips.shape[2], SLICE_FRAMES):
        overlap_frames = min(start, radius)
        clip_slice = clips[:, :, start - overlap_frames : start + SLICE_FRAMES + radius]
        output = function(clip_slice)
        stride = round(clip_slice.shape[2] / output.shape[2])
        output = output[:, :, overlap_frames // stride : (overlap_frames + SLICE_FRAMES) // stride]
        outputs.append(output.movedim(1, -1))
    return torch.cat(outputs, dim=1).movedim(-1, 1)


def _get_resnet_layers(model: Any) -> nn.Sequential:
    stem = (model.conv1, model.bn1, model.act1, model.maxpool)
    return nn.Sequential(*stem, model.layer1, model.layer2, model.layer3, model.layer4)


def _inflate_convolution(conv2d: Any, temporal_kernel: Sequence[float], time_stride: int) -> nn.Conv3d:
    """Return a 3D convolution whose weights are those of `conv2d` times `temporal_kernel` along time."""
    conv3d = nn.Conv3d(
        conv2d.in_channels,
        conv2d.out_channels,
        (len(temporal_kernel), conv2d.kernel_size[0], conv2d.kernel_size[1]),
        (time_stride, conv2d.stride[0], conv2d.stride[1]),
        (len(temporal_kernel) // 2, conv2d.padding[0], conv2d.padding[1]),
        groups=conv2d.groups,
        bias=False,
    )
    conv3d.weight.data = conv2d.weight.data[:, :, None] * torch.tensor(temporal_kernel)[:, None, None]
    return conv3d
