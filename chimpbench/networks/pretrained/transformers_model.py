"""Loading the encoder of a Hugging Face model, up to the layers whose outputs are used."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from chimpbench.errors import InputError
from chimpbench.networks.backbones import (
    ArchitectureConfig,
    find_weights_file,
    load_transformers_model,
    make_offline_arguments,
    sanitize_config,
    translate_weight_errors,
)
from chimpbench.networks.base import Configurable
from chimpbench.networks.pretrained.base import Layers
from chimpbench.runtime.backbone_formats import get_model_source, make_unsupported_error
from chimpbench.runtime.hub import read_model_config, read_preprocessor_config

UNUSED_PREPROCESSOR_KEYS = ("mel_filters", "model_valid_processing_keys")


class TransformersModel(Configurable):
    """The part that backbones from `transformers` share. A subclass's constructor calls `load_model`.

    Attributes:
        model_types: The values of `model_type` in a config.json that the subclass supports.
        preprocessor_section: The key of its preprocessor in a combined processor config.
        layer_count_key: The config key with the encoder's number of layers.
        config_overrides: Disables what only pretraining uses.
        call_options: Further arguments of the model's `forward`.
        net: The model, without the layers above the last of `layers`.
        layers: The numbers of the layers whose outputs are concatenated.
        preprocessor: The preprocessor config that came with the weights.
    """

    model_types: ClassVar[tuple[str, ...]]
    preprocessor_section: ClassVar[str] = "feature_extractor"
    layer_count_key: ClassVar[str] = "num_hidden_layers"
    config_overrides: ClassVar[Mapping[str, object]] = {}
    call_options: ClassVar[Mapping[str, object]] = {}

    net: Any
    layers: list[int]
    preprocessor: dict[str, Any]
    architecture_config: ArchitectureConfig

    def load_model(
        self,
        backbone: str,
        layer: Layers | None,
        pretrained: bool,
        architecture_config: ArchitectureConfig | None,
        config_changes: Mapping[str, object] | None = None,
    ) -> None:
        """Set the attributes, offline if there is an `architecture_config`. `layer=None` is the last."""
        from transformers import initialization

        # Forked, so that the initial weights of other layers do not depend on `pretrained`.
        with torch.random.fork_rng([]):
            if architecture_config:
                with initialization.no_init_weights():  # the checkpoint has them
                    self.net = self._build_model(architecture_config["config"], backbone)
            else:
                with translate_weight_errors(backbone):
                    architecture_config = self._read_architecture(backbone, layer, config_changes or {})
                    self.net = self._fetch_model(architecture_config["config"], backbone, pretrained)
        self.architecture_config = architecture_config
        self.layers = architecture_config["layers"]
        self.preprocessor = architecture_config["preprocessor"]
        if not architecture_config["is_last_layer"]:
            self.remove_final_norm()
        self.remove_unused_layers()
        self.train()

    def get_constructor_arguments(self) -> dict[str, Any]:
        return make_offline_arguments(super().get_constructor_arguments(), self.architecture_config)

    def get_model_class(self, config: Any) -> Any:
        """Return the `transformers` class that is built for `config`."""
        from transformers import MODEL_MAPPING

        return MODEL_MAPPING[type(config)]

    def get_loading_options(self) -> dict[str, object]:
        """Return further arguments of `from_pretrained`."""
        return {}

    def remove_final_norm(self) -> None:
        """Remove the normalization that belongs after the last layer, since that layer is not built."""
        raise NotImplementedError

    def remove_unused_layers(self) -> None:
        """Remove the parts of `net` that no output depends on."""

    def run_layers(self, inputs: Tensor) -> Tensor:
        """Call `net`, and return the outputs of `layers`, concatenated: [batch, tokens, features]."""
        output = self.net(inputs, output_hidden_states=len(self.layers) > 1, **self.call_options)
        if len(self.layers) == 1:
            return output.last_hidden_state
        return self.select_layers([*output.hidden_states[: self.layers[-1]], output.last_hidden_state])

    def select_layers(self, hidden_states: Sequence[Tensor]) -> Tensor:
        """Concatenate the features of `layers`, given the input of the first layer and each output."""
        return torch.cat([hidden_states[layer] for layer in self.layers], dim=2)

    def _read_architecture(
        self, backbone: str, layer: Layers | None, config_changes: Mapping[str, object]
    ) -> ArchitectureConfig:
        find_weights_file(backbone)
        source = get_model_source(backbone)
        config = self._parse_config(read_model_config(source), backbone).to_dict()
        layer_count = config[self.layer_count_key]
        layers = sorted(set(layer)) if isinstance(layer, list) else [layer_count if layer is None else layer]
        if layers[-1] > layer_count:
            raise InputError(f"layer={layers[-1]}: {backbone} has {layer_count} layers.")
        config |= {**self.config_overrides, **config_changes, self.layer_count_key: layers[-1]}
        preprocessor = read_preprocessor_config(source, self.preprocessor_section)
        return {
            "config": sanitize_config(config),
            "preprocessor": {
                key: value
                for key, value in preprocessor.items()
                if key not in UNUSED_PREPROCESSOR_KEYS and not key.startswith("_")
            },
            "layers": layers,
            "is_last_layer": layers[-1] == layer_count,
        }

    def _parse_config(self, config: Mapping[str, Any], backbone: str) -> Any:
        from transformers import AutoConfig

        if config.get("model_type") not in self.model_types:
            raise make_unsupported_error(backbone, config.get("model_type"), type(self).__name__)
        return AutoConfig.for_model(**sanitize_config(config))

    def _build_model(self, config: Mapping[str, Any], backbone: str) -> Any:
        parsed_config = self._parse_config(config, backbone)
        return self.get_model_class(parsed_config)(parsed_config)

    def _fetch_model(self, config: Mapping[str, Any], backbone: str, pretrained: bool) -> Any:
        if not pretrained:
            return self._build_model(config, backbone)
        parsed_config = self._parse_config(config, backbone)
        weights_file = find_weights_file(backbone)
        return load_transformers_model(
            self.get_model_class(parsed_config),
            backbone if weights_file else get_model_source(backbone),
            weights_file,
            config=parsed_config,
            **self.get_loading_options(),
        )
