"""Visual encoders on a pretrained video model, on an image backbone alone, or on stored embeddings."""

from typing import Any, Unpack

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm
from typing_extensions import TypedDict

from chimpbench.config.constraints import Text, forwarded_arguments, validate_arguments
from chimpbench.files import hash_json
from chimpbench.networks.backbones import (
    ArchitectureConfig,
    cast_for_backbone,
    convert_to_channels_last,
    fetch_backbone,
    get_pixel_statistics,
    hash_weights,
    make_offline_arguments,
    normalize_images,
    rebuild_backbone,
)
from chimpbench.networks.encoder import Pooling
from chimpbench.networks.pretrained.base import VideoBackbone
from chimpbench.networks.pretrained.standardizer import FeatureStandardizer
from chimpbench.networks.pretrained.stored_embeddings import StoredEmbeddings
from chimpbench.networks.temporal_geometry import TemporalGeometry
from chimpbench.networks.visual import BaseVisualEncoder, CropSize

MIN_CROP_SIZE = 32
IMAGES_PER_PASS = 64


@forwarded_arguments
class SamplingArguments(TypedDict, total=False):
    """The arguments of `BaseVisualEncoder` besides `image_size`, for type checkers."""

    box_smoothing_seconds: float
    box_margin: float
    fps: float
    window_seconds: float
    stride_seconds: float
    pooling: Pooling
    chunk_point_count: int


class FrameFeatureEncoder(BaseVisualEncoder):
    """Pools one feature vector per frame, with no temporal layers of its own.

    A subclass defines `embed_clips`, and its constructor calls `configure_features`.
    """

    backbone: nn.Module

    def configure_features(self, feature_dim: int, frozen: bool, context: int | None) -> None:
        """Set the timing, and freeze the backbone if `frozen`. See `TemporalGeometry` for `context`."""
        self.frozen = frozen
        self.timing = self._build_timing(self.fps, 1, TemporalGeometry(feature_dim, 1, 0.0, context))
        if frozen:
            self.standardizer = FeatureStandardizer(feature_dim)
            self.backbone.eval().requires_grad_(False)

    def embed_clips(self, clips: Tensor) -> Tensor:
        """Convert normalized [batch, 3, frames, height, width] to [batch, frames, feature_dim]."""
        raise NotImplementedError

    @property
    def frame_feature_dim(self) -> int:
        return self.timing.geometry.feature_dim

    def train(self, mode: bool = True) -> Any:
        super().train(mode)
        self.backbone.train(mode and not self.frozen)
        return self

    def list_backbones(self) -> list[nn.Module]:
        return [] if self.frozen else [self.backbone]

    def prepare_input(self, inputs: Tensor, valid_mask: Tensor | None) -> tuple[Tensor, Tensor]:
        assert valid_mask is not None
        if self.frozen:
            return self.standardizer(inputs, valid_mask), valid_mask
        return super().prepare_input(inputs, valid_mask)

    def extract_features(self, inputs: Tensor) -> Tensor:
        if self.frozen:
            return inputs
        features = self.embed_clips(inputs).float()
        return layer_norm(features, features.shape[2:]).transpose(1, 2)

    def embed_frames(self, frames: Tensor) -> Tensor:
        clips = normalize_images(frames[None], self.mean, self.std).permute(0, 4, 1, 2, 3)
        return self.embed_clips(clips)[0].float()

    def hash_frame_backbone(self) -> str:
        statistics = [self.mean.tolist(), self.std.tolist()]
        return hash_json([type(self).__name__, hash_weights(self.backbone), statistics])


class PretrainedVideoEncoder(FrameFeatureEncoder):
    """A pretrained video model, which sets the image size and the normalization.

    Args:
        backbone: The model.
        frozen: Whether to train only the head, on features that are computed once and cached.
        **kwargs: For `BaseVisualEncoder`.
    """

    backbone: VideoBackbone

    @validate_arguments
    def __init__(
        self, backbone: VideoBackbone, frozen: bool = False, **kwargs: Unpack[SamplingArguments]
    ) -> None:
        super().__init__(image_size=backbone.image_size, **kwargs)
        self.backbone = backbone
        self.segment_frames = backbone.segment_frames
        self.mean, self.std = get_pixel_statistics({"mean": backbone.mean, "std": backbone.std})
        self.configure_features(backbone.feature_dim, frozen, context=0 if frozen else None)

    def embed_clips(self, clips: Tensor) -> Tensor:
        segments = clips.split(self.backbone.segment_frames, dim=2)
        return torch.cat([self.backbone.embed_segments(segment) for segment in segments], dim=1)

    def hash_frame_backbone(self) -> str:
        return hash_json([super().hash_frame_backbone(), self.backbone.describe_computation(), self.fps])


class ImageEncoder(FrameFeatureEncoder):
    """An image backbone on each frame separately, for still images.

    Args:
        backbone: A timm or Hugging Face name, or a weights file.
        architecture: The timm model that a weights file is for.
        pretrained: Whether to load the backbone's weights.
        frozen: Whether to train only the head, on features that are computed once and cached.
        image_size: The height and width to which an image is resized, in pixels.
        architecture_config: From a checkpoint, to rebuild the backbone offline in place of `backbone`.
        **kwargs: For `BaseVisualEncoder`.
    """

    max_chunk_seconds = 30.0
    takes_images = True

    @validate_arguments
    def __init__(
        self,
        backbone: Text = "resnet18.a1_in1k",
        architecture: Text | None = None,
        pretrained: bool = True,
        frozen: bool = False,
        image_size: CropSize = 112,
        architecture_config: ArchitectureConfig | None = None,
        **kwargs: Unpack[SamplingArguments],
    ) -> None:
        super().__init__(image_size=image_size, **kwargs)
        if architecture_config:
            model = rebuild_backbone(architecture_config, 3, (image_size, image_size))
        else:
            model = fetch_backbone(backbone, architecture, pretrained, 3, (image_size, image_size))
        self.backbone = model
        self.architecture_config = architecture_config or model.architecture_config
        self.mean, self.std = get_pixel_statistics(self.architecture_config)
        convert_to_channels_last(model)
        with torch.no_grad():
            feature_dim = model.eval()(torch.zeros(1, 3, image_size, image_size)).shape[1]
        self.configure_features(feature_dim, frozen, context=0)
        self.train()

    def get_constructor_arguments(self) -> dict[str, Any]:
        return make_offline_arguments(super().get_constructor_arguments(), self.architecture_config)

    def embed_clips(self, clips: Tensor) -> Tensor:
        images = cast_for_backbone(clips.transpose(1, 2).flatten(0, 1), self.backbone)
        batches = [images] if self.backbone.training else images.split(IMAGES_PER_PASS)
        features = torch.cat([self.backbone(batch).mean(dim=(2, 3)) for batch in batches])
        return features.unflatten(0, (len(clips), -1))


class StoredVisualEncoder(FrameFeatureEncoder):
    """Trains only the head, on embeddings that another program computed.

    Args:
        backbone: The files.
        **kwargs: For `BaseVisualEncoder`.
    """

    backbone: StoredEmbeddings

    @validate_arguments
    def __init__(self, backbone: StoredEmbeddings, **kwargs: Unpack[SamplingArguments]) -> None:
        # Crops only show when a track is visible, and illustrate errors.
        super().__init__(image_size=MIN_CROP_SIZE, **kwargs)
        self.backbone = backbone
        self.configure_features(backbone.feature_dim, frozen=True, context=0)
