"""wav2vec 2.0, HuBERT, WavLM and related models as a front end, through `transformers`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from chimpbench.config.constraints import NonNegativeInt, Text, validate_arguments
from chimpbench.errors import InputError, format_values
from chimpbench.networks.backbones import (
    ArchitectureConfig,
    find_weights_file,
    hash_weights,
    load_transformers_model,
    make_offline_arguments,
    sanitize_config,
    translate_weight_errors,
)
from chimpbench.networks.front_ends import FrontEnd
from chimpbench.runtime.backbone_formats import WAV2VEC2_TYPES
from chimpbench.runtime.hub import read_preprocessor_config
from chimpbench.study.frame_labels import FRAME_SAMPLES

CONTEXT_FRAMES = 25


class Wav2Vec2FrontEnd(FrontEnd):
    """The output of one Transformer layer of a speech model. The layers above it are not built.

    Args:
        backbone: A Hugging Face name, a model's directory or a weights file.
        layer: The layer whose output is used: 0 is the Transformer's input, and None its last layer.
        pretrained: Whether to load the weights.
        architecture_config: From a checkpoint, to rebuild the model offline in place of the other arguments.
    """

    context = CONTEXT_FRAMES

    @validate_arguments
    def __init__(
        self,
        backbone: Text = "facebook/wav2vec2-base-960h",
        layer: NonNegativeInt | None = 0,
        pretrained: bool = True,
        architecture_config: ArchitectureConfig | None = None,
    ) -> None:
        super().__init__()
        # Forked, so that the initial weights of other layers do not depend on `pretrained`.
        with torch.random.fork_rng([]):
            if architecture_config:
                self.net = _build_model(architecture_config["config"])
                options = architecture_config
            else:
                self.net, options = _fetch_model(backbone, layer, pretrained)
        self.normalize = options["normalize"]
        config = self.net.config
        if getattr(config, "do_stable_layer_norm", False) and not options["is_last_layer"]:
            self.net.encoder.layer_norm = nn.Identity()  # it belongs after the last layer
        receptive_field = compute_receptive_field(config.conv_kernel, config.conv_stride)
        if math.prod(config.conv_stride) != FRAME_SAMPLES or receptive_field < FRAME_SAMPLES:
            raise InputError(f"model.backbone={backbone} does not give a frame every 20 ms.")
        self.feature_dim = config.hidden_size
        self.margin = math.ceil((receptive_field - FRAME_SAMPLES) / 2)
        self.architecture_config = architecture_config or {
            "config": sanitize_config(config.to_dict()),
            **options,
            "weights": hash_weights(self.net),
        }

    def get_constructor_arguments(self) -> dict[str, Any]:
        return make_offline_arguments(super().get_constructor_arguments(), self.architecture_config)

    def forward(self, waveform: Tensor) -> Tensor:
        if self.normalize:
            waveform = (waveform - waveform.mean()) / (waveform.std() + 1e-7)
        return self.net(waveform[None].to(self.net.dtype)).last_hidden_state[0].float()

    def optimize_for_inference(self, dtype: torch.dtype) -> FrontEnd:
        optimized = type(self)(**self.get_constructor_arguments()).to(self.net.device)
        optimized.load_state_dict(self.state_dict())
        remove_weight_norm(optimized)
        optimized.net.to(dtype)
        return optimized.eval().requires_grad_(False)


def remove_weight_norm(model: nn.Module) -> None:
    """Replace each reparametrized weight with its value, which is faster and can be pickled."""
    for layer in list(model.modules()):
        if parametrize.is_parametrized(layer, "weight"):
            parametrize.remove_parametrizations(layer, "weight")


def compute_receptive_field(kernel_sizes: Sequence[int], strides: Sequence[int]) -> int:
    """Return the number of inputs on which each output of a stack of convolutions depends."""
    return 1 + sum((size - 1) * math.prod(strides[:index]) for index, size in enumerate(kernel_sizes))


def _fetch_model(name: str, layer: int | None, pretrained: bool) -> tuple[Any, dict[str, Any]]:
    """Return the model up to `layer`, and the options `is_last_layer` and `normalize`."""
    from transformers import MODEL_MAPPING, AutoConfig

    weights_file = find_weights_file(name)
    source = weights_file.parent if weights_file else name
    with translate_weight_errors(name):
        if weights_file and not weights_file.with_name("config.json").exists():
            full_config = AutoConfig.for_model("wav2vec2")
        else:
            full_config = AutoConfig.from_pretrained(source, trust_remote_code=False)
        _validate_model_type(full_config.model_type)
        layer_count = full_config.num_hidden_layers
        if layer is None:
            layer = layer_count
        elif layer > layer_count:
            raise InputError(f"model.layer={layer}: {name} has {layer_count} layers.")
        overrides = {
            "num_hidden_layers": layer,
            "mask_time_prob": 0.0,
            "mask_feature_prob": 0.0,
            "add_adapter": False,
        }
        model = _build_model(full_config.to_dict() | overrides)
        if pretrained:
            model_class = MODEL_MAPPING[type(full_config)]
            model = load_transformers_model(model_class, name, weights_file, config=model.config)
        normalize = read_preprocessor_config(source, "feature_extractor").get("do_normalize", True)
    return model, {"is_last_layer": layer == layer_count, "normalize": normalize}


def _build_model(config: Mapping[str, Any]) -> Any:
    from transformers import AutoConfig, AutoModel

    _validate_model_type(config["model_type"])
    return AutoModel.from_config(AutoConfig.for_model(**sanitize_config(config)), trust_remote_code=False)


def _validate_model_type(model_type: str) -> None:
    if model_type not in WAV2VEC2_TYPES:
        raise InputError(
            f"model.backbone: the architecture {model_type!r} is not supported for calls. Use Whisper, AST "
            f"or one of {format_values(WAV2VEC2_TYPES)}."
        )
