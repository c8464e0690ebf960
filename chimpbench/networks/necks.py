"""The neck of a detector, which combines its backbone's feature maps across scales."""

from collections.abc import Sequence
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from chimpbench.config.constraints import PositiveInt, validate_arguments
from chimpbench.errors import InputError
from chimpbench.networks.pyramid import build_conv_block

SPP_POOL_COUNT = 3  # in sequence, so their windows are 5, 9 and 13


class PanNeck(nn.Module):
    """A path aggregation network: a top-down pathway and, optionally, a bottom-up one.

    Args:
        in_channels: The channels of the backbone's feature maps, the finest first.
        widths: The hidden channels at each level.
        depth: The pairs of convolutions after each merge. With 0, as in YOLOv4-Tiny, it only concatenates.
        spp: Whether to apply spatial pyramid pooling to the coarsest level.
        bottom_up: Whether to add the bottom-up pathway.

    Attributes:
        channels: The channels of each output feature map.
    """

    @validate_arguments
    def __init__(
        self,
        in_channels: Sequence[PositiveInt],
        widths: Sequence[PositiveInt] = (32, 64, 96),
        depth: Annotated[int, Field(ge=0, le=8)] = 1,
        spp: bool = True,
        bottom_up: bool = False,
    ) -> None:
        super().__init__()
        if len(widths) != len(in_channels):
            raise InputError(
                "model.neck.widths needs a width for each of model.strides. "
                f"It has {len(widths)} for {len(in_channels)}."
            )
        self.spp = spp
        self.reduce = nn.ModuleList(
            build_conv_block(channels, width, 1) for channels, width in zip(in_channels, widths, strict=True)
        )
        self.top: nn.Module = nn.Identity()
        if spp:
            self.top = _build_merge_block((1 + SPP_POOL_COUNT) * widths[-1], widths[-1], depth)
        self.down = nn.ModuleList(_build_merge_block(2 * width, width, depth) for width in widths[:-1])
        level_channels = list(widths)
        if depth == 0:
            for level in range(len(self.down)):
                self.reduce[level] = nn.Identity()
                self.down[level] = nn.Identity()
                level_channels[level] += in_channels[level]
        self.narrow = nn.ModuleList(
            build_conv_block(level_channels[level + 1], widths[level], 1) for level in range(len(self.down))
        )
        self.shrink = nn.ModuleList()
        self.up = nn.ModuleList()
        if bottom_up:
            for level in range(1, len(widths)):
                self.shrink.append(build_conv_block(level_channels[level - 1], widths[level], stride=2))
                self.up.append(
                    _build_merge_block(level_channels[level] + widths[level], widths[level], depth)
                )
                level_channels[level] = widths[level]
        self.channels = [2 * width for width in widths]
        self.last = nn.ModuleList(map(build_conv_block, level_channels, self.channels))

    def forward(self, feature_maps: Sequence[Tensor]) -> list[Tensor]:
        levels = [block(feature_map) for block, feature_map in zip(self.reduce, feature_maps, strict=True)]
        if self.spp:
            pooled = [levels[-1]]
            for _ in range(SPP_POOL_COUNT):
                pooled.append(nn.functional.max_pool2d(pooled[-1], 5, 1, 2))
            levels[-1] = self.top(torch.cat(pooled, dim=1))
        for index in reversed(range(len(self.down))):
            upsampled = nn.functional.interpolate(self.narrow[index](levels[index + 1]), scale_factor=2.0)
            merged = torch.cat([levels[index], upsampled.to(levels[index].dtype)], dim=1)
            levels[index] = self.down[index](merged)
        for index, (downsample, merge) in enumerate(zip(self.shrink, self.up, strict=True)):
            levels[index + 1] = merge(torch.cat([levels[index + 1], downsample(levels[index])], dim=1))
        return [block(feature_map) for block, feature_map in zip(self.last, levels, strict=True)]


def _build_merge_block(in_channels: int, width: int, depth: int) -> nn.Sequential:
    blocks = []
    for _ in range(depth):
        blocks.append(build_conv_block(width, 2 * width))
        blocks.append(build_conv_block(2 * width, width, 1))
    return nn.Sequential(build_conv_block(in_channels, width, 1), *blocks)
