"""3x3 convolutions by Winograd's method, which needs as little as a quarter of the multiplications.

PyTorch's CPU kernels use direct convolution, which in float32 is limited by multiplications. The method is
from Lavin and Gray (2016), "Fast algorithms for convolutional neural networks".
"""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

TILE_SIZES = (3, 4)  # outputs along each axis; larger tiles lose precision
INTERPOLATION_POINTS = (0, 1, -1, 2, -2)
TILES_PER_BATCH = 512  # so that they stay in the CPU's cache
MIN_KERNELS_PER_CHANNEL = 40  # with fewer 3x3 kernels, the transforms cost as much as they save


class WinogradConv(nn.Module):
    """Computes what a trained 2D or 3D convolution does, to within rounding. See `is_supported`."""

    def __init__(self, conv: Any) -> None:
        super().__init__()
        self.conv = conv
        self._kernels: dict[int, Tensor] = {}  # by tile size: [frames, points, in_channels, out_channels]

    @staticmethod
    def is_supported(layer: Any) -> bool:
        """Return whether `layer` is a plain, wide 3x3 convolution that keeps its input's size."""
        return (
            type(layer) in (nn.Conv2d, nn.Conv3d)
            and layer.kernel_size[-2:] == (3, 3)
            and {*layer.stride, *layer.dilation, layer.groups} == {1}
            and tuple((size - 1) / 2 for size in layer.kernel_size) == layer.padding
            and layer.padding_mode == "zeros"
            and layer.weight.numel() / 9 >= MIN_KERNELS_PER_CHANNEL * (layer.in_channels + layer.out_channels)
        )

    def forward(self, inputs: Tensor) -> Tensor:
        if min(inputs.shape[-2:]) < min(TILE_SIZES):
            return self.conv(inputs)
        channels_last = inputs.movedim(1, -1)
        # A batch of images is one clip, whose kernel covers a single frame.
        clips = channels_last if inputs.ndim == 5 else channels_last[None]
        outputs = [self._compute_convolution(clip) for clip in clips]
        stacked = outputs[0][None] if len(outputs) == 1 else torch.stack(outputs)
        return stacked.reshape(*channels_last.shape[:-1], -1).movedim(-1, 1)

    def _compute_convolution(self, frames: Tensor) -> Tensor:
        """Convert [frames, height, width, in_channels] to [frames, height, width, out_channels]."""
        frame_count, height, width, in_channels = frames.shape
        out_channels = self.conv.out_channels
        tile_size = min(TILE_SIZES, key=lambda size: _count_multiplications(height, width, size))
        input_transform, _, output_transform = _compute_transforms(tile_size)
        kernels = self._get_kernels(tile_size)
        row_count = math.ceil(height / tile_size)
        column_count = math.ceil(width / tile_size)
        tiles_per_frame = row_count * column_count
        time_radius = len(kernels) // 2
        spatial_padding = (0, 0, 1, 1 + -width % tile_size, 1, 1 + -height % tile_size)
        bias = 0 if self.conv.bias is None else self.conv.bias
        output = frames.new_empty(frame_count, row_count, tile_size, column_count, tile_size, out_channels)
        frames_per_batch = max(1, TILES_PER_BATCH // tiles_per_frame)
        for batch_start in range(0, frame_count, frames_per_batch):
            batch_stop = min(frame_count, batch_start + frames_per_batch)
            start = batch_start - time_radius
            stop = batch_stop + time_radius
            time_padding = (max(0, -start), max(0, stop - frame_count))
            padded = pad(frames[max(0, start) : stop], (*spatial_padding, *time_padding))
            tiles = padded.unfold(1, tile_size + 2, tile_size).unfold(2, tile_size + 2, tile_size)
            tiles = tiles.permute(4, 5, 0, 1, 2, 3).reshape(len(input_transform), -1)
            points = (input_transform @ tiles).view(len(input_transform), -1, in_channels)
            # One view of the points for each frame of the kernel.
            tile_count = (batch_stop - batch_start) * tiles_per_frame
            shifted_points = points.unfold(1, tile_count, tiles_per_frame).mT.unbind(1)
            products = shifted_points[0] @ kernels[0]
            for frame_points, kernel in zip(shifted_points[1:], kernels[1:], strict=True):
                products.baddbmm_(frame_points, kernel)
            output_tiles = output_transform @ products.flatten(1)
            output_tiles = output_tiles.view(tile_size, tile_size, -1, row_count, column_count, out_channels)
            torch.add(output_tiles.permute(2, 3, 0, 4, 1, 5), bias, out=output[batch_start:batch_stop])
        return output.flatten(3, 4).flatten(1, 2)[:, :height, :width].contiguous()

    def _get_kernels(self, tile_size: int) -> Tensor:
        if tile_size not in self._kernels:
            _, kernel_transform, _ = _compute_transforms(tile_size)
            weights = self.conv.weight.reshape(*self.conv.weight.shape[:2], -1, 9)
            self._kernels[tile_size] = torch.einsum("pk,oifk->fpio", kernel_transform, weights).contiguous()
        return self._kernels[tile_size]


def apply_winograd(backbone: nn.Module) -> None:
    """Replace every supported convolution in `backbone` with a `WinogradConv`, in place."""
    for name, layer in list(backbone.named_modules()):
        if WinogradConv.is_supported(layer):
            backbone.set_submodule(name, WinogradConv(layer))


def _count_multiplications(height: int, width: int, tile_size: int) -> int:
    return math.ceil(height / tile_size) * math.ceil(width / tile_size) * (tile_size + 2) ** 2


@cache
def _compute_transforms(tile_size: int) -> tuple[Tensor, ...]:
    """Return the input, kernel and output transforms, which act on flattened tiles."""

    def build_vandermonde(coefficient_count: int) -> Tensor:
        """Return the matrix that evaluates a polynomial at the interpolation points and at infinity."""
        powers = torch.tensor(INTERPOLATION_POINTS[: tile_size + 1])[:, None] ** torch.arange(
            coefficient_count
        )
        return torch.cat([powers, torch.eye(coefficient_count)[-1:]]).double()

    transforms_1d = (
        build_vandermonde(tile_size + 2).inverse().T.contiguous(),
        build_vandermonde(3),
        build_vandermonde(tile_size).T.contiguous(),
    )
    return tuple(torch.kron(transform, transform).float() for transform in transforms_1d)
