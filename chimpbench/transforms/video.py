"""Random augmentations of video clips: RGB [batch, frames, height, width, 3], float32 from 0 to 255.

All frames of a clip get the same change.
"""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import affine_grid, grid_sample

from chimpbench.config.constraints import Probability, validate_arguments

MAX_ASPECT_RATIO = 1.1


class RandomResizedClipCrop(nn.Module):
    """Scales a random region of each clip to the whole frame, and may mirror it.

    Args:
        min_crop_scale: The smallest region, as a fraction of the frame's area.
        flip_probability: The probability of mirroring left and right.
    """

    @validate_arguments
    def __init__(
        self, min_crop_scale: Annotated[float, Field(ge=0.1, le=1)] = 0.9, flip_probability: Probability = 0.5
    ) -> None:
        super().__init__()
        self.min_crop_scale = min_crop_scale
        self.flip_probability = flip_probability

    def forward(self, clips: Tensor) -> Tensor:
        area_draw, aspect_draw, flip_draw, *position_draws = torch.rand(5, len(clips), 1, device=clips.device)
        scale = (1 - area_draw * (1 - self.min_crop_scale)).sqrt()
        aspect_exponents = torch.cat([aspect_draw - 0.5, 0.5 - aspect_draw], dim=1)
        sizes = (scale * MAX_ASPECT_RATIO**aspect_exponents).clamp(max=1)
        shifts = (2 * torch.cat(position_draws, dim=1) - 1) * (1 - sizes)
        sizes[:, :1] *= torch.where(flip_draw < self.flip_probability, -1, 1)
        planes = clips.movedim(4, 2).flatten(1, 2)
        matrices = torch.cat([sizes.diag_embed(), shifts[..., None]], dim=2)
        grid = affine_grid(matrices, list(planes.shape), align_corners=False)
        # Apple's GPUs have no border padding. Within half a pixel of an edge, reflection is the same.
        sampled = grid_sample(planes, grid, padding_mode="reflection", align_corners=False)
        return sampled.unflatten(1, (-1, 3)).movedim(2, 4).contiguous()


class ClipColorJitter(nn.Module):
    """Scales each clip's brightness, contrast and saturation by factors within `strength` of 1."""

    @validate_arguments
    def __init__(self, strength: Probability = 0.15) -> None:
        super().__init__()
        self.strength = strength

    def forward(self, clips: Tensor) -> Tensor:
        factors = clips.new_empty(3, len(clips), 1, 1, 1, 1).uniform_(-1, 1) * self.strength + 1
        brightness, contrast, saturation = factors
        luma = 0.299 * clips[..., :1] + 0.587 * clips[..., 1:2] + 0.114 * clips[..., 2:]
        mean_luma = luma.mean(dim=(1, 2, 3), keepdim=True)
        offset = brightness * mean_luma.lerp(luma * (1 - saturation), contrast)
        return offset.addcmul(clips, brightness * contrast * saturation).clamp_(0, 255)
