"""Visual encoders, on square crops along a track or on whole frames: the base class and the shipped one."""

from dataclasses import asdict
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from chimpbench.config.constraints import PositiveInt, Probability, Text, validate_arguments
from chimpbench.errors import InputError
from chimpbench.files import hash_json
from chimpbench.networks.backbones import (
    ArchitectureConfig,
    ImageBackbone,
    cast_for_backbone,
    convert_to_channels_last,
    fetch_backbone,
    find_weights_file,
    get_pixel_statistics,
    hash_weights,
    make_offline_arguments,
    normalize_images,
    rebuild_backbone,
)
from chimpbench.networks.encoder import (
    DEFAULT_CHUNK_POINT_COUNT,
    Encoder,
    InputTiming,
    Pooling,
    StrideSeconds,
    WindowSeconds,
)
from chimpbench.networks.temporal_geometry import (
    TemporalGeometry,
    measure_backbone_geometry,
    measure_geometry,
)
from chimpbench.networks.video_backbones import (
    TORCHVISION_STAGES,
    FramewiseBackbone,
    InflatedResNet,
    TorchvisionVideoBackbone,
    get_torchvision_normalization,
)

CropSize = Annotated[int, Field(ge=32, le=1024)]
FrameRate = Annotated[float, Field(ge=0.1, le=120)]
SmoothingSeconds = Annotated[float, Field(ge=0, le=60)]

PROBE_FRAME_COUNT = 256
PROBE_IMAGE_SIZE = 32
TORCHVISION_CHUNK_SECONDS = 30.0  # these networks are not run in slices, so they need more memory


class BaseVisualEncoder(Encoder):
    """The base class of visual encoders. A subclass creates its layers and defines `extract_features`.

    That takes normalized RGB clips [batch, 3, frames, image_size, image_size] of any length, and returns
    [batch, feature_dim, steps]. Its output stride and its receptive field are measured.

    Args:
        image_size: The height and width of a crop, in pixels.
        box_smoothing_seconds: The time over which a track's boxes are averaged before cropping.
        box_margin: Added to each edge of a box, as a fraction of its width or height.
        fps: The rate at which frames are sampled.
        window_seconds: See `Encoder`, also for the remaining parameters.

    Attributes:
        mean: The RGB mean [3] that is subtracted, from 0 to 255. By default ImageNet's.
        std: The matching standard deviation.
        segment_frames: If the features of a frame depend on its neighbours, the number of consecutive frames
            that `embed_frames` takes.
        takes_images: Whether it is for still images.
    """

    mean: Tensor
    std: Tensor
    segment_frames: int | None = None
    takes_images = False

    @validate_arguments
    def __init__(
        self,
        image_size: CropSize = 48,
        box_smoothing_seconds: SmoothingSeconds = 1.0,
        box_margin: Probability = 0.0,
        fps: FrameRate = 16.0,
        window_seconds: WindowSeconds = 3.0,
        stride_seconds: StrideSeconds = 0.5,
        pooling: Pooling = "centred",
        chunk_point_count: PositiveInt = DEFAULT_CHUNK_POINT_COUNT,
    ) -> None:
        super().__init__(window_seconds, stride_seconds, pooling, chunk_point_count)
        self.image_size = image_size
        self.box_smoothing_seconds = box_smoothing_seconds
        self.box_margin = box_margin
        self.fps = fps
        mean, std = get_pixel_statistics({})
        self.register_buffer("mean", mean, persistent=False)
        self.register_buffer("std", std, persistent=False)

    @property
    def frame_feature_dim(self) -> int:
        """The size of a frame's cached features, if `frozen`."""
        raise NotImplementedError

    def embed_frames(self, frames: Tensor) -> Tensor:
        """Convert uint8 [frames, height, width, 3] to float32 [frames, frame_feature_dim], if `frozen`."""
        raise NotImplementedError

    def hash_frame_backbone(self) -> str:
        """Return a digest of all that affects `embed_frames`, as a cache key."""
        raise NotImplementedError

    def measure_timing(self) -> InputTiming:
        def run_probe(probe: Tensor) -> Tensor:
            return self.extract_features(_expand_to_clips(probe, self.image_size).contiguous())

        window_frames = max(1, round(self.window_seconds * self.fps))
        return self._build_timing(self.fps, 1, measure_geometry(self, run_probe, window_frames))

    def prepare_input(self, inputs: Tensor, valid_mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """Move the last axis of RGB [batch, frames, height, width, 3], or of cached features, to axis 1."""
        assert valid_mask is not None
        if inputs.ndim == 3:
            return (inputs * valid_mask[..., None]).transpose(1, 2), valid_mask
        clips = normalize_images(inputs, self.mean, self.std).mul_(valid_mask[..., None, None, None])
        return clips.permute(0, 4, 1, 2, 3), valid_mask


class VisualEncoder(BaseVisualEncoder):
    """A video backbone, or an image backbone that is extended in time.

    Args:
        backbone: A timm or Hugging Face name, one of torchvision's video networks, or a weights file.
        architecture: The model that a weights file is for.
        pretrained: Whether to load the backbone's weights.
        temporal: How an image backbone is extended: `inflated` (plain ResNets), `per_frame`, or `auto`.
        frozen: Whether to train only the temporal head of a per-frame backbone.
        static_gain: For `InflatedResNet`.
        temporal_head: For `InflatedResNet`.
        image_size: See `BaseVisualEncoder`, also for the next seven parameters.
        architecture_config: From a checkpoint, to rebuild the backbone offline in place of `backbone`.
    """

    trunk: nn.Module

    @validate_arguments
    def __init__(
        self,
        backbone: Text = "resnet18.a1_in1k",
        architecture: Text | None = None,
        pretrained: bool = True,
        temporal: Literal["auto", "inflated", "per_frame"] = "auto",
        frozen: bool = False,
        static_gain: Annotated[float, Field(ge=0.001, le=1)] | None = 0.03,
        temporal_head: bool = True,
        image_size: CropSize = 48,
        box_smoothing_seconds: SmoothingSeconds = 1.0,
        box_margin: Probability = 0.0,
        fps: FrameRate = 16.0,
        window_seconds: WindowSeconds = 3.0,
        stride_seconds: StrideSeconds = 0.5,
        pooling: Pooling = "centred",
        chunk_point_count: PositiveInt = DEFAULT_CHUNK_POINT_COUNT,
        architecture_config: ArchitectureConfig | None = None,
    ) -> None:
        super().__init__(
            image_size,
            box_smoothing_seconds,
            box_margin,
            fps,
            window_seconds,
            stride_seconds,
            pooling,
            chunk_point_count,
        )
        self.frozen = frozen
        self.temporal = temporal
        self.static_gain = static_gain
        self.has_temporal_head = temporal_head
        if architecture_config:
            self.trunk = self._rebuild_video_backbone(architecture_config["backbone"])
        else:
            self.trunk, backbone_config = self._fetch_video_backbone(backbone, architecture, pretrained)
            geometry = measure_backbone_geometry(self.trunk, self._run_probe, PROBE_FRAME_COUNT, False)
            architecture_config = {"backbone": backbone_config, "geometry": asdict(geometry)}
        self.architecture_config = architecture_config
        self.mean, self.std = get_pixel_statistics(architecture_config["backbone"])
        self.timing = self._build_timing(fps, 1, TemporalGeometry(**architecture_config["geometry"]))
        if isinstance(self.trunk, TorchvisionVideoBackbone):
            self.max_chunk_seconds = TORCHVISION_CHUNK_SECONDS
        convert_to_channels_last(self.trunk)

    @property
    def frame_feature_dim(self) -> int:
        assert isinstance(self.trunk, FramewiseBackbone)
        return self.trunk.frame_feature_dim

    def get_constructor_arguments(self) -> dict[str, Any]:
        return make_offline_arguments(super().get_constructor_arguments(), self.architecture_config)

    def list_backbones(self) -> list[nn.Module]:
        if isinstance(self.trunk, FramewiseBackbone):
            return [] if self.frozen else [self.trunk.frames]
        return [self.trunk.get_submodule("layers")]

    def extract_features(self, inputs: Tensor) -> Tensor:
        return self.trunk(cast_for_backbone(inputs, self.trunk))

    def embed_frames(self, frames: Tensor) -> Tensor:
        assert isinstance(self.trunk, FramewiseBackbone)
        clips, _ = self.prepare_input(frames[None], frames.new_ones(1, len(frames), dtype=torch.bool))
        return self.trunk.embed_frames(cast_for_backbone(clips, self.trunk))[0].T.float()

    def hash_frame_backbone(self) -> str:
        assert isinstance(self.trunk, FramewiseBackbone)
        return hash_json([hash_weights(self.trunk.frames), [self.mean.tolist(), self.std.tolist()]])

    def compute_reference_output(self) -> Tensor:
        """Return the backbone's output for a fixed random input, to verify Conv-BN folding."""
        frame_count = 1 if isinstance(self.trunk, FramewiseBackbone) else 8
        generator = torch.Generator().manual_seed(0)
        clips = torch.randn(1, 3, frame_count, self.image_size, self.image_size, generator=generator)
        return self.extract_features(clips)

    def _run_probe(self, probe: Tensor) -> Tensor:
        if isinstance(self.trunk, FramewiseBackbone):
            return self.extract_features(probe[:, None].expand(-1, self.frame_feature_dim, -1))
        return self.extract_features(_expand_to_clips(probe, PROBE_IMAGE_SIZE))

    def _fetch_video_backbone(
        self, backbone: str, architecture: str | None, pretrained: bool
    ) -> tuple[nn.Module, ArchitectureConfig]:
        """Return the video backbone, and the config from which `_rebuild_video_backbone` builds it again."""
        weights_file = find_weights_file(backbone)
        name = (architecture or weights_file.stem) if weights_file else backbone
        if name not in TORCHVISION_STAGES:
            input_size = (self.image_size, self.image_size)
            image_backbone = fetch_backbone(backbone, architecture, pretrained, 3, input_size)
            return self._extend_in_time(image_backbone), image_backbone.architecture_config
        if self.frozen or self.temporal != "auto":
            raise InputError(
                f"{name} is a video network. model.visual.frozen and .temporal are for image backbones."
            )
        config = {"library": "torchvision", "architecture": name} | get_torchvision_normalization(name)
        return TorchvisionVideoBackbone(name, pretrained, weights_file), config

    def _rebuild_video_backbone(self, backbone_config: ArchitectureConfig) -> nn.Module:
        if backbone_config["library"] == "torchvision":
            return TorchvisionVideoBackbone(backbone_config["architecture"], pretrained=False)
        return self._extend_in_time(rebuild_backbone(backbone_config, 3, (self.image_size, self.image_size)))

    def _extend_in_time(self, backbone: ImageBackbone) -> nn.Module:
        can_inflate = InflatedResNet.can_inflate(backbone) and not self.frozen
        if self.temporal == "inflated" and not can_inflate:
            raise InputError(
                "Only a plain timm ResNet that is not frozen can be inflated. Use temporal=per_frame."
            )
        if can_inflate and self.temporal != "per_frame":
            output_stride = self._compute_max_output_stride(self.fps, 1)
            return InflatedResNet(backbone, output_stride, self.static_gain, self.has_temporal_head)
        return FramewiseBackbone(backbone, self.image_size, self.frozen)


def _expand_to_clips(probe: Tensor, image_size: int) -> Tensor:
    """Broadcast [batch, frames] to [batch, 3, frames, image_size, image_size]."""
    return probe[:, None, :, None, None].expand(-1, 3, -1, image_size, image_size)
