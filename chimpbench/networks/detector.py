"""The base class of object detectors, from images to candidate boxes before non-maximum suppression."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import torch
from pydantic import AfterValidator, Field
from torch import Tensor, nn

from chimpbench.config.constraints import validate_arguments
from chimpbench.errors import InputError
from chimpbench.networks.backbones import get_pixel_statistics, normalize_images
from chimpbench.networks.base import Network
from chimpbench.networks.tiles import detect_in_tiles
from chimpbench.postprocessing.nms import PostprocessingConfig
from chimpbench.postprocessing.tiling import MAX_IMAGE_SIZE, MAX_INPUT_SIZE, SIZE_MULTIPLE, TilingConfig

DEFAULT_POSTPROCESSING: Mapping[str, Any] = {
    "suppression": "nms",
    "nms_overlap": 0.5,
    "sigma": 0.5,
    "boost": 0.0,
    "boost_below": 0.5,
    "boost_overlap": 0.1,
    "boost_measure": "iou",
    "boost_from": "parts",
}


def _validate_alignment(image_size: int) -> int:
    if image_size % SIZE_MULTIPLE or not 64 <= image_size <= MAX_IMAGE_SIZE:
        raise ValueError(f"use a multiple of {SIZE_MULTIPLE}, from 64 to {MAX_IMAGE_SIZE}")
    return image_size


ImageSize = Annotated[int, Field(ge=64, le=MAX_IMAGE_SIZE)]
AlignedImageSize = Annotated[int, AfterValidator(_validate_alignment)]
# The value of `model.parts`: null, or labels, their last words or `part=species` pairs.
BodyParts = str | Sequence[str] | None


class Detector(Network):
    """Takes uint8 RGB images [batch, height, width, 3], whose height and width are multiples of 32.

    A subclass calls `set_layers` in its constructor, and defines `decode_boxes` and `compute_loss`.

    Args:
        class_names: The labels of the boxes.
        image_size: The length in pixels to which an image's longer edge is resized.
        parts: The labels that are body parts.
        postprocessing: The keys of `model.post`, which prediction uses by default.
        tiling: The keys of `model.tiling`. None trains and predicts on whole images.

    Attributes:
        mask_class_names: The labels for which it predicts masks.
        candidate_count: The maximum number of boxes per image that `forward` returns.
    """

    modalities = ("image",)
    level = "box"
    mask_class_names: Sequence[str] = ()
    trunk: nn.Module
    head: Any
    mean: Tensor
    std: Tensor

    @validate_arguments
    def __init__(
        self,
        class_names: Sequence[str],
        image_size: ImageSize = 320,
        parts: BodyParts = None,
        postprocessing: Mapping[str, Any] = DEFAULT_POSTPROCESSING,
        tiling: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.class_names = list(class_names)
        self.image_size = image_size
        self.parts = parts
        self.postprocessing = {**DEFAULT_POSTPROCESSING, **postprocessing}
        self.candidate_count = PostprocessingConfig.from_settings(self.postprocessing).candidate_count
        self.tiling = TilingConfig.from_settings(tiling)
        if image_size > MAX_INPUT_SIZE and not (self.tiling.crop_size and self.tiling.tile_size):
            raise InputError(
                f"model.size={image_size} needs model.tiling.crop and model.tiling.tile. "
                f"Set them, or use at most {MAX_INPUT_SIZE}."
            )

    @property
    def is_tiled(self) -> bool:
        """Whether `forward` divides an image into several tiles or levels."""
        return self.tiling.level_count > 1 or (self.tiling.tile_size or self.image_size) < self.image_size

    @property
    def backbone(self) -> nn.Module:
        """The pretrained part of the feature extractor: its first child."""
        return next(self.trunk.children())

    @property
    def anchor_count(self) -> int:
        """The number of anchors that must be fitted to the training boxes and passed to `set_anchors`."""
        return 0

    def set_anchors(self, sizes: Sequence[Sequence[float]]) -> None:
        """Set the (width, height) in pixels of `anchor_count` anchors, the smallest first."""
        raise NotImplementedError

    def set_layers(
        self, feature_extractor: nn.Module, head: nn.Module, normalization: Mapping[str, Any] | None = None
    ) -> None:
        """Register the layers.

        Args:
            feature_extractor: The backbone and any neck, from normalized images to a list of feature maps.
                It becomes the attribute `trunk`, and may run in 16 bits.
            head: From feature maps to boxes. It runs in 32 bits, since coordinates need the precision.
            normalization: The RGB `mean` and `std` of the input, from 0 to 1. By default ImageNet's.
        """
        self.trunk = feature_extractor
        self.head = head
        mean, std = get_pixel_statistics(normalization or {})
        self.register_buffer("mean", mean, persistent=False)
        self.register_buffer("std", std, persistent=False)
        self.to(memory_format=torch.channels_last)

    def extract_feature_maps(self, images: Tensor) -> list[Tensor]:
        """Return float32 feature maps [batch, channels, height', width'], the finest first."""
        normalized = normalize_images(images, self.mean, self.std).permute(0, 3, 1, 2)
        outputs = self.trunk(normalized.to(next(self.trunk.parameters()).dtype))
        feature_maps = outputs.values() if isinstance(outputs, dict) else outputs
        return [feature_map.float() for feature_map in feature_maps]

    def compute_reference_output(self) -> Tensor:
        """Return the feature maps of a fixed random image, to verify Conv-BN folding."""
        image = torch.randint(256, (1, 64, 64, 3), generator=torch.Generator().manual_seed(0))
        return torch.cat([feature_map.flatten() for feature_map in self.extract_feature_maps(image)])

    def forward(self, images: Tensor) -> Tensor:
        """Return the candidates of all tiles, in the pixels of `images`; see `select_candidates`."""

        def detect(pixels: Tensor) -> Tensor:
            return self.select_candidates(pixels, self.extract_feature_maps(pixels))

        if self.is_tiled:
            return detect_in_tiles(images, self.tiling, self.candidate_count, detect)
        return detect(images)

    def select_candidates(self, images: Tensor, feature_maps: list[Tensor]) -> Tensor:
        """Return the top-scoring boxes as [batch, candidates, 6]: x1, y1, x2, y2, score and class index."""
        with torch.autocast(images.device.type, enabled=False):
            boxes, scores = self.decode_boxes(images, feature_maps)
        top_scores, indices = scores.flatten(1).topk(min(self.candidate_count, scores[0].numel()))
        boxes = boxes.expand(*scores.shape, 4).flatten(1, 2).take_along_dim(indices[..., None], dim=1)
        return torch.cat([boxes, top_scores[..., None], indices[..., None] % scores.shape[2]], dim=2)

    def decode_boxes(self, images: Tensor, feature_maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return boxes [batch, anchors, classes or 1, 4] in pixels, and scores [batch, anchors, classes]."""
        raise NotImplementedError

    def compute_loss(
        self, images: Tensor, feature_maps: list[Tensor], targets: Mapping[str, Tensor]
    ) -> Tensor:
        """Return the loss for `boxes` [batch, boxes, 4] and `labels` [batch, boxes], -1 for padding."""
        raise NotImplementedError
