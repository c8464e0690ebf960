"""Building the backbone class that suits a name or a file. A checkpoint stores that class, not the name."""

from collections.abc import Callable, Mapping

import numpy as np

from chimpbench.config.constraints import PositiveInt, Text, validate_arguments
from chimpbench.errors import InputError
from chimpbench.networks.audio import SampleRate
from chimpbench.networks.backbones import translate_weight_errors
from chimpbench.networks.pretrained.audio_transformers import (
    AstBackbone,
    AudioTransformer,
    Wav2Vec2Backbone,
    WhisperBackbone,
)
from chimpbench.networks.pretrained.base import AudioBackbone, Layers, SegmentSeconds, VideoBackbone
from chimpbench.networks.pretrained.graphs import OnnxBackbone, TfliteBackbone
from chimpbench.networks.pretrained.video_transformers import VideoMaeBackbone, VJepa2Backbone
from chimpbench.networks.visual import CropSize
from chimpbench.runtime.backbone_formats import (
    ONNX,
    TFLITE,
    detect_backbone_format,
    get_model_source,
    make_unsupported_error,
)
from chimpbench.runtime.hub import read_model_config

GRAPH_CLASSES: Mapping[str, Callable[..., AudioBackbone]] = {ONNX: OnnxBackbone, TFLITE: TfliteBackbone}
AUDIO_CLASSES: tuple[type[AudioTransformer], ...] = (WhisperBackbone, AstBackbone, Wav2Vec2Backbone)
VIDEO_CLASSES = (VideoMaeBackbone, VJepa2Backbone)


@validate_arguments
def load_audio_backbone(
    backbone: Text,
    layer: Layers | str | None = None,
    sample_rate: SampleRate | None = None,
    segment_seconds: SegmentSeconds | None = None,
    pretrained: bool = True,
    default_layer_count: PositiveInt = 1,
) -> AudioBackbone:
    """Return the backbone for a Hugging Face name or directory, or for an ONNX or TFLite file.

    Args:
        backbone: The name, directory or file.
        layer: See `AudioTransformer` and `GraphBackbone`.
        sample_rate: In Hz, for a file that does not declare it.
        segment_seconds: The longest input. None is the length that the weights expect.
        pretrained: Whether to load the weights of a Hugging Face model.
        default_layer_count: With `layer=None`, this many evenly spaced layers are used, up to the last.
    """
    backbone_format = detect_backbone_format(backbone) or ""
    if backbone_format in GRAPH_CLASSES:
        if not isinstance(layer, str | None):
            raise InputError(f"layer={layer}: the layer of {backbone} is the name of one of its tensors.")
        return GRAPH_CLASSES[backbone_format](backbone, layer, sample_rate, segment_seconds)
    with translate_weight_errors(backbone):
        config = read_model_config(get_model_source(backbone))
    classes = [candidate for candidate in AUDIO_CLASSES if config.get("model_type") in candidate.model_types]
    if not classes:
        raise make_unsupported_error(backbone, config.get("model_type"), "an audio backbone")
    if isinstance(layer, str):
        raise InputError(f"layer={layer}: use a layer's number, or a list such as [2,4].")
    if layer is None and (layer_count := config.get(classes[0].layer_count_key)):
        layer = np.ceil(np.linspace(0, layer_count, default_layer_count + 1)[1:]).astype(int).tolist()
    model = classes[0](backbone, layer, segment_seconds, pretrained)
    if sample_rate not in (None, model.sample_rate):
        raise InputError(f"model.audio.sample_rate={sample_rate}: {backbone} takes {model.sample_rate} Hz.")
    return model


@validate_arguments
def load_video_backbone(
    backbone: Text,
    layer: Layers | None = None,
    image_size: CropSize | None = None,
    segment_frames: PositiveInt | None = None,
    pretrained: bool = True,
) -> VideoBackbone:
    """Return the backbone for a Hugging Face name or directory. See `VideoTransformer` for the arguments."""
    with translate_weight_errors(backbone):
        model_type = read_model_config(get_model_source(backbone)).get("model_type")
    for backbone_class in VIDEO_CLASSES:
        if model_type in backbone_class.model_types:
            return backbone_class(backbone, layer, image_size, segment_frames, pretrained)
    raise make_unsupported_error(backbone, model_type, "a video backbone")
