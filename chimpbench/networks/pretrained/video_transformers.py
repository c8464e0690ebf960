"""VideoMAE and V-JEPA 2 as video backbones."""

from collections.abc import Mapping
from typing import ClassVar

from torch import Tensor, nn

from chimpbench.config.constraints import PositiveInt, Text, validate_arguments
from chimpbench.errors import InputError
from chimpbench.networks.backbones import ArchitectureConfig, get_image_normalization
from chimpbench.networks.pretrained.base import Layers, VideoBackbone, repeat_last_frame
from chimpbench.networks.pretrained.transformers_model import TransformersModel
from chimpbench.networks.visual import CropSize
from chimpbench.runtime.backbone_formats import VIDEOMAE, VJEPA2


class VideoTransformer(TransformersModel, VideoBackbone):
    """A video model from `transformers`. An output step is the mean of the patches of one tubelet of frames.

    Args:
        backbone: A Hugging Face name, a model's directory, or a weights file beside its config.json.
        layer: The layer whose output is used, or several. 0 is the input of the first, and None the last.
        image_size: In pixels. None is the size that the weights were trained on.
        segment_frames: The most frames in a clip. None is the number that the weights were trained on.
        pretrained: Whether to load the weights.
        architecture_config: From a checkpoint, to rebuild the model offline in place of `backbone`.

    Attributes:
        size_key: The config key of the image size.
        frame_count_key: The config key of the number of frames.
        accepts_any_shape: Whether its position encoding suits other sizes and numbers of frames.
    """

    preprocessor_section = "video_processor"
    size_key: ClassVar[str]
    frame_count_key: ClassVar[str]
    accepts_any_shape: ClassVar[bool]

    @validate_arguments
    def __init__(
        self,
        backbone: Text,
        layer: Layers | None = None,
        image_size: CropSize | None = None,
        segment_frames: PositiveInt | None = None,
        pretrained: bool = True,
        architecture_config: ArchitectureConfig | None = None,
    ) -> None:
        super().__init__()
        requested = {self.size_key: image_size, self.frame_count_key: segment_frames}
        changes = {key: value for key, value in requested.items() if value is not None}
        self.load_model(
            backbone, layer, pretrained, architecture_config, changes if self.accepts_any_shape else None
        )
        config = self.net.config
        self.image_size = getattr(config, self.size_key)
        self.segment_frames = getattr(config, self.frame_count_key)
        if any(getattr(config, key) != value for key, value in changes.items()):
            raise InputError(
                f"{backbone} takes only {self.segment_frames} frames of {self.image_size} pixels. "
                "Remove model.visual.size and model.visual.frames."
            )
        self.step_frames = config.tubelet_size
        self.feature_dim = config.hidden_size * len(self.layers)
        normalization = get_image_normalization(self.preprocessor)
        self.mean = normalization["mean"]
        self.std = normalization["std"]

    def forward(self, clips: Tensor) -> Tensor:
        tokens = self.run_layers(clips.transpose(1, 2))
        return tokens.unflatten(1, (clips.shape[2] // self.step_frames, -1)).mean(dim=2)


class VideoMaeBackbone(VideoTransformer):
    """VideoMAE. A short clip is extended with its last frame."""

    model_types = (VIDEOMAE,)
    size_key = "image_size"
    frame_count_key = "num_frames"
    accepts_any_shape = False

    def remove_final_norm(self) -> None:
        self.net.layernorm = None

    def forward(self, clips: Tensor) -> Tensor:
        step_count = clips.shape[2] // self.step_frames
        return super().forward(repeat_last_frame(clips, self.segment_frames))[:, :step_count]


class VJepa2Backbone(VideoTransformer):
    """The encoder of V-JEPA 2."""

    model_types = (VJEPA2,)
    config_overrides: ClassVar[Mapping[str, object]] = {"pred_num_hidden_layers": 0}
    call_options: ClassVar[Mapping[str, object]] = {"skip_predictor": True}
    size_key = "crop_size"
    frame_count_key = "frames_per_clip"
    accepts_any_shape = True

    def remove_final_norm(self) -> None:
        self.net.encoder.layernorm = nn.Identity()

    def remove_unused_layers(self) -> None:
        del self.net.predictor
