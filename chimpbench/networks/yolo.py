"""A YOLO-style detector of whole animals and their body parts: a backbone, a neck and a head."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator
from torch import Tensor, nn

from chimpbench.config.constraints import Text, validate_arguments
from chimpbench.errors import InputError
from chimpbench.networks.backbones import ArchitectureConfig, make_offline_arguments
from chimpbench.networks.detector import DEFAULT_POSTPROCESSING, AlignedImageSize, BodyParts, Detector
from chimpbench.networks.necks import PanNeck
from chimpbench.networks.pyramid import MultiScaleBackbone
from chimpbench.networks.yolo_heads import AnchorFreeHead, AnchorHead, YoloHead

SUPPORTED_STRIDES = ([8, 16, 32], [16, 32], [4, 8, 16, 32], [8, 16], [4, 8, 16])


def _validate_strides(strides: Sequence[int]) -> Sequence[int]:
    if list(strides) not in SUPPORTED_STRIDES:
        raise ValueError(f"use one of {', '.join(map(str, SUPPORTED_STRIDES))}")
    return strides


class Yolo(Detector):
    """A single-stage detector.

    Args:
        class_names: See `Detector`, also for `image_size`, `parts`, `postprocessing` and `tiling`.
        backbone: See `MultiScaleBackbone`, also for `architecture`, `pretrained` and `architecture_config`.
        strides: The strides in pixels of the feature maps.
        neck: Builds the neck from the backbone's channels. The neck has the attribute `channels`.
        head: Builds the head from the neck's channels, the strides and the number of classes.
        anchors: For an `AnchorHead`; see `set_anchors`. By default they are fitted to the training boxes.
    """

    head: YoloHead

    @validate_arguments
    def __init__(
        self,
        class_names: Sequence[str],
        backbone: Text = "mobilenetv3_small_100.lamb_in1k",
        architecture: Text | None = None,
        pretrained: bool = True,
        image_size: AlignedImageSize = 320,
        parts: BodyParts = None,
        postprocessing: Mapping[str, Any] = DEFAULT_POSTPROCESSING,
        strides: Annotated[Sequence[int], AfterValidator(_validate_strides)] = (8, 16, 32),
        neck: Callable[..., Any] = PanNeck,
        head: Callable[..., YoloHead] = AnchorFreeHead,
        anchors: Sequence[Sequence[float]] | None = None,
        architecture_config: ArchitectureConfig | None = None,
        tiling: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(class_names, image_size, parts, postprocessing, tiling)
        pyramid = MultiScaleBackbone(strides, backbone, architecture, pretrained, architecture_config)
        self.architecture_config = pyramid.architecture_config
        neck_module = neck(pyramid.channels)
        head_module = head(neck_module.channels, strides, len(class_names))
        self.set_layers(nn.Sequential(pyramid, neck_module), head_module, self.architecture_config)
        self._anchor_sizes: list[list[float]] | None = None
        if anchors is not None:
            self.set_anchors(anchors)

    @property
    def anchor_count(self) -> int:
        if isinstance(self.head, AnchorHead) and self._anchor_sizes is None:
            return len(self.head.anchors)
        return 0

    def set_anchors(self, sizes: Sequence[Sequence[float]]) -> None:
        if not isinstance(self.head, AnchorHead) or len(sizes) != len(self.head.anchors):
            raise InputError("anchors needs model.head=anchors, and three sizes for each of model.strides.")
        self._anchor_sizes = [[float(width), float(height)] for width, height in sizes]
        self.head.anchors = self.head.anchors.new_tensor(self._anchor_sizes)

    def get_constructor_arguments(self) -> dict[str, Any]:
        arguments = make_offline_arguments(super().get_constructor_arguments(), self.architecture_config)
        return arguments | {"anchors": self._anchor_sizes}

    def decode_boxes(self, images: Tensor, feature_maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        boxes, scores = self.head.decode_boxes(*self.head(feature_maps))
        return boxes[:, :, None], scores

    def compute_loss(
        self, images: Tensor, feature_maps: list[Tensor], targets: Mapping[str, Tensor]
    ) -> Tensor:
        outputs, grid_points = self.head(feature_maps)
        return self.head.compute_loss(outputs, grid_points, targets["boxes"], targets["labels"])
