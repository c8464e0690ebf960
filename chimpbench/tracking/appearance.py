"""Appearance embeddings of boxes, from a pretrained network."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import torch

from chimpbench.config.schemas import AppearanceConfig
from chimpbench.media.track_interpolation import clip_to_image, read_frames_at
from chimpbench.networks.backbones import fetch_backbone, get_pixel_statistics
from chimpbench.runtime.devices import DeviceExecutor


class AppearanceEmbedder:
    """Embeds the crops of boxes with the backbone that `config` names."""

    def __init__(self, config: AppearanceConfig, device: str = "auto") -> None:
        self.crop_size = (config.image_size, config.image_size)
        self.executor = DeviceExecutor.from_names(device)
        with torch.random.fork_rng([]):
            torch.manual_seed(0)  # a backbone that is not pretrained must give the same tracks in every run
            backbone = fetch_backbone(
                config.backbone, config.architecture, config.pretrained, 3, self.crop_size
            )
        self.backbone = backbone.to(self.executor.dtype)
        self.executor.move_to_device(self.backbone)
        mean, std = get_pixel_statistics(self.backbone.architecture_config)
        self.mean = mean.numpy()
        self.std = std.numpy()

    def embed_crops(self, path: Path, boxes_by_time: Mapping[float, np.ndarray]) -> Iterator[np.ndarray]:
        """Yield unit vectors [n, feature_dim] for the boxes [n, 4] at each time. Times must increase."""
        frames = read_frames_at(path, list(boxes_by_time))
        for frame, boxes in zip(frames, boxes_by_time.values(), strict=True):
            crops = np.zeros((len(boxes), *self.crop_size, 3), np.uint8)
            for crop, box in zip(crops, boxes.tolist(), strict=True):
                if visible_box := clip_to_image(box, *frame.image.size):
                    image = frame.image.resize(self.crop_size, box=visible_box)
                    crop[:] = np.asarray(image.convert("RGB"))
            yield self.executor(self._embed_batch, (crops - self.mean) / self.std)

    def _embed_batch(self, crops: torch.Tensor) -> torch.Tensor:
        feature_maps = self.backbone(crops.permute(0, 3, 1, 2).to(self.executor.dtype))
        return torch.nn.functional.normalize(feature_maps.float().mean(dim=(2, 3)))
