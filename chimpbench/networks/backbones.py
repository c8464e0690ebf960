"""Image backbones from timm, the Hugging Face hub or a weights file, behind one interface."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from torch import Tensor, nn

from chimpbench.errors import InputError, format_values
from chimpbench.files import read_json
from chimpbench.runtime.backbone_formats import WEIGHT_SUFFIXES, make_unsupported_error
from chimpbench.runtime.hub import disable_hub_telemetry, read_model_config, read_preprocessor_config

IMAGENET_MEAN = [0.485, 0.456, 0.406]
IMAGENET_STD = [0.229, 0.224, 0.225]
# Keys with these prefixes could make transformers fetch and run code.
UNSAFE_CONFIG_PREFIXES = (
    "_",
    "auto_map",
    "attn_implementation",
    "experts_implementation",
    "backbone",
    "use_timm",
)
UNUSED_CONFIG_KEYS = ("id2label", "label2id", "dtype", "architectures")
# Tensors that a complete transformers model lacks. Its backbone class adds the first, as plain normalization.
OPTIONAL_WEIGHT_NAMES = ("hidden_states_norms.", "num_batches_tracked")
BACKBONE_HINT = (
    "Check the name and your connection, give a weights file as the backbone, or set its pretrained=false "
    "for random initialization."
)
MEMORY_FORMAT_BY_NDIM = {4: torch.channels_last, 5: torch.channels_last_3d}

# Plain data from which an architecture can be rebuilt offline.
ArchitectureConfig = dict[str, Any]


class ImageBackbone(nn.Module):
    """Converts images [batch, channels, height, width] to features [batch, features, height', width']."""

    def __init__(self, model: Any, architecture_config: ArchitectureConfig) -> None:
        super().__init__()
        self.net = model
        self.architecture_config = architecture_config

    def forward(self, images: Tensor) -> Tensor:
        if self.architecture_config["library"] == "transformers":
            return self.net(images.expand(-1, 3, -1, -1)).feature_maps[-1]
        if getattr(self.net, "dynamic_img_size", False):  # these reject the partial patches that others drop
            patch_height, patch_width = self.net.patch_embed.patch_size
            height, width = images.shape[2:]
            images = images[..., : height - height % patch_height, : width - width % patch_width]
        if hasattr(self.net, "num_prefix_tokens"):
            return self.net.forward_intermediates(images, indices=1, norm=True, intermediates_only=True)[0]
        feature_map = self.net.forward_features(images)
        is_channels_last = getattr(self.net, "output_fmt", "") == "NHWC"
        return feature_map.permute(0, 3, 1, 2) if is_channels_last else feature_map


def get_pixel_statistics(architecture_config: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
    """Return the RGB mean [3] and std [3] that a backbone expects, for pixel values from 0 to 255."""
    mean = architecture_config.get("mean", IMAGENET_MEAN)
    std = architecture_config.get("std", IMAGENET_STD)
    return 255 * torch.tensor(mean), 255 * torch.tensor(std)


def normalize_images(images: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    """Normalize RGB [..., width, 3] along whole rows, since three channels are too few to vectorize."""
    width = images.shape[-2]
    return (images.flatten(-2) - mean.repeat(width)).div_(std.repeat(width)).view(images.shape)


def cast_for_backbone(inputs: Tensor, backbone: nn.Module) -> Tensor:
    """Return `inputs` in the backbone's precision, with channels last, as convolution kernels prefer."""
    memory_format = MEMORY_FORMAT_BY_NDIM.get(inputs.ndim, torch.contiguous_format)
    return inputs.to(next(backbone.parameters()).dtype, memory_format=memory_format)


def convert_to_channels_last(backbone: nn.Module) -> None:
    """Store the weights of every 2D and 3D convolution with channels last, in place."""
    for layer in backbone.modules():
        if isinstance(layer, nn.Conv2d | nn.Conv3d):
            memory_format = MEMORY_FORMAT_BY_NDIM[layer.weight.ndim]
            layer.weight.data = layer.weight.data.contiguous(memory_format=memory_format)


def make_offline_arguments(
    arguments: Mapping[str, Any], architecture_config: ArchitectureConfig
) -> dict[str, Any]:
    """Return a constructor's `arguments` with `architecture_config`, and without the backbone's directory."""
    offline_arguments = {**arguments, "architecture_config": architecture_config}
    if "backbone" in arguments:  # only informative, and a checkpoint may be shared
        offline_arguments["backbone"] = Path(str(arguments["backbone"])).name
    return offline_arguments


def fetch_backbone(
    name: str, architecture: str | None, pretrained: bool, channel_count: int, input_size: tuple[int, int]
) -> ImageBackbone:
    """Build an image backbone, downloading its weights if necessary.

    Args:
        name: A timm or Hugging Face name, a model's directory or a weights file.
        architecture: The timm model that a weights file is for. By default the file's stem, else resnet18.
        pretrained: Whether to load the named model's weights. A weights file is always loaded.
        channel_count: The number of input channels.
        input_size: (height, width), which matters only to architectures with a fixed input size.
    """
    hub_name = name.removeprefix("hf-hub:").removeprefix("hf_hub:")
    is_transformers_model = "/" in hub_name.removeprefix("timm/") or Path(name, "config.json").is_file()
    if not find_weights_file(name) and is_transformers_model:
        return _build_transformers_backbone(hub_name, pretrained)
    timm_name, weights_file = resolve_timm_source(name, architecture)
    should_load = pretrained or weights_file is not None
    return _build_timm_backbone(timm_name, channel_count, input_size, should_load, weights_file)


def rebuild_backbone(
    architecture_config: ArchitectureConfig, channel_count: int, input_size: tuple[int, int]
) -> ImageBackbone:
    """Build a checkpoint's backbone offline. The config can name only installed, registered models."""
    if architecture_config["library"] == "timm":
        name = validate_timm_name(architecture_config["architecture"])
        return _build_timm_backbone(name, channel_count, input_size, pretrained=False)
    from transformers import AutoBackbone, AutoConfig

    config = AutoConfig.for_model(**sanitize_config(architecture_config["config"]))
    return ImageBackbone(AutoBackbone.from_config(config, trust_remote_code=False), architecture_config)


def resolve_timm_source(name: str, architecture: str | None) -> tuple[str, Path | None]:
    """Return the timm model that `name` stands for, and the weights file if `name` is one."""
    weights_file = find_weights_file(name)
    if weights_file:
        name = architecture or (weights_file.stem if timm.is_model(weights_file.stem) else "resnet18")
    return validate_timm_name(name), weights_file


def validate_timm_name(name: str) -> str:
    """Return `name` without its hub prefix. Raises InputError unless it is in timm's registry."""
    name = name.removeprefix("hf-hub:").removeprefix("hf_hub:").removeprefix("timm/")
    if "/" in name or ":" in name or not timm.is_model(name):
        close_names = get_close_matches(name.partition(".")[0], timm.list_models())
        hint = f" Try {format_values(close_names)}." if close_names else ""
        raise InputError(f"timm has no backbone {name!r}.{hint}")
    return name


def find_weights_file(name: str) -> Path | None:
    """Return the file that a `backbone` value names, or None if it does not have a weights file's suffix."""
    path = Path(name).expanduser()
    if path.suffix not in WEIGHT_SUFFIXES:
        return None
    if not path.is_file():
        raise InputError(f"{path}: no such weights file.")
    return path


def read_weights(path: Path, model: nn.Module) -> dict[str, Tensor]:
    """Return the weights in a file, which must cover every parameter and batch norm statistic of `model`."""
    with translate_weight_errors(str(path)):
        weights = timm.models.load_state_dict(str(path))
    required_names = [name for name, _ in model.named_parameters()]
    required_names += [name for name in model.state_dict() if name.endswith(("running_mean", "running_var"))]
    if missing_names := [name for name in required_names if name not in weights]:
        raise InputError(
            f"{path} has no weights for {format_values(missing_names)}. If it is for another network, name "
            "that with the encoder's `architecture` key. To start from a run's best.ckpt, use its `init` key."
        )
    return weights


def hash_weights(model: nn.Module) -> str:
    """Return the SHA-256 digest of a model's weights, as a cache key."""
    digest = hashlib.sha256()
    for weights in model.state_dict().values():
        digest.update(weights.cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


@contextmanager
def translate_weight_errors(name: str, hint: str = BACKBONE_HINT) -> Iterator[None]:
    """Raise InputError for any failure to load weights, so that training never falls back to random ones."""
    disable_hub_telemetry()
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # hub clients and unpicklers raise many types
        reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise InputError(f"Cannot load the weights of {name}: {reason}\n{hint}") from None


def get_timm_normalization(name: str, weights_file: Path | None) -> dict[str, list[float]]:
    """Return the `mean` and `std` that a timm model's weights expect, for RGB values from 0 to 1.

    They differ between weights of one architecture, so timm's `config.json` beside the file takes precedence.
    """
    config_path = weights_file.with_name("config.json") if weights_file else None
    if config_path and config_path.is_file():
        saved_config = read_json(config_path)
        pretrained_config = saved_config.get("pretrained_cfg", {})
        if saved_config.get("architecture") == name.partition(".")[0] and "mean" in pretrained_config:
            return {"mean": pretrained_config["mean"], "std": pretrained_config["std"]}
    config = timm.get_pretrained_cfg(name)
    return {"mean": list(config.mean), "std": list(config.std)} if config else {}


def load_transformers_model(
    model_class: Any, name: str, weights_file: Path | None = None, **options: Any
) -> Any:
    """Return the pretrained model `name`, or that in `weights_file`. Any missing weight is an InputError."""
    from transformers import logging

    logging.set_verbosity_error()  # it would list every unused layer
    logging.disable_progress_bar()
    if weights_file:
        options["state_dict"] = timm.models.load_state_dict(str(weights_file))
    model, report = model_class.from_pretrained(
        None if weights_file else name, dtype=torch.float32, output_loading_info=True, **options
    )
    missing_keys = [key for key in report["missing_keys"] if not _is_optional_weight(key)]
    if missing_keys:
        raise InputError(
            f"{name} has no weights for {format_values(sorted(missing_keys))}. Give a complete model, or set "
            "its pretrained=false for random initialization."
        )
    return model


def sanitize_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return a `transformers` config without the keys that could name code to run."""
    if "timm" in str(config.get("model_type")):
        raise InputError("Name this backbone as timm does, such as resnet18.a1_in1k.")
    return {
        key: value
        for key, value in config.items()
        if key not in UNUSED_CONFIG_KEYS and not key.startswith(UNSAFE_CONFIG_PREFIXES)
    }


def _is_optional_weight(key: str) -> bool:
    return any(name in key for name in OPTIONAL_WEIGHT_NAMES)


def _build_timm_backbone(
    name: str,
    channel_count: int,
    input_size: tuple[int, int],
    pretrained: bool,
    weights_file: Path | None = None,
) -> ImageBackbone:
    with translate_weight_errors(name):
        config = timm.get_pretrained_cfg(name)
        has_fixed_size = bool(config and config.fixed_input_size)
        options: dict[str, Any] = {"in_chans": channel_count, "num_classes": 0}
        if has_fixed_size:
            options["img_size"] = input_size
        overlay = {"file": str(weights_file)} if weights_file else None
        model = timm.create_model(name, pretrained, pretrained_cfg_overlay=overlay, **options)
    if weights_file:
        read_weights(weights_file, model)  # timm ignores missing weights when it drops the classifier
    architecture = {"library": "timm", "architecture": name.partition(".")[0], "fixed_size": has_fixed_size}
    return ImageBackbone(model, architecture | get_timm_normalization(name, weights_file))


def _build_transformers_backbone(name: str, pretrained: bool) -> ImageBackbone:
    from transformers import AutoConfig
    from transformers.models.auto.modeling_auto import MODEL_FOR_BACKBONE_MAPPING_NAMES

    with translate_weight_errors(name):
        model_type = read_model_config(name).get("model_type")
        if model_type not in MODEL_FOR_BACKBONE_MAPPING_NAMES:
            raise make_unsupported_error(name, model_type, "an image backbone")
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        architecture_config = {
            "library": "transformers",
            "fixed_size": False,
            "config": sanitize_config(config.to_dict()),
            **get_image_normalization(read_preprocessor_config(name, "image_processor")),
        }
        backbone = rebuild_backbone(architecture_config, 3, (0, 0))
        if pretrained:
            pretrained_model = load_transformers_model(type(backbone.net), name)
            backbone.net.load_state_dict(pretrained_model.state_dict())
    return backbone


def get_image_normalization(preprocessor: Mapping[str, Any]) -> dict[str, list[float]]:
    """Return the `mean` and `std` that apply an image processor's config to RGB values from 0 to 1."""
    mean = preprocessor.get("image_mean") or IMAGENET_MEAN
    std = preprocessor.get("image_std") or IMAGENET_STD
    if not preprocessor.get("do_normalize", True):
        mean = 0.0
        std = 1.0
    # The processor multiplies pixel values from 0 to 255 by rescale_factor before it normalizes them.
    max_value = 255.0
    if preprocessor.get("do_rescale", True):
        max_value *= preprocessor.get("rescale_factor", 1 / 255)
    return {
        "mean": (np.broadcast_to(mean, 3) / max_value).tolist(),
        "std": (np.broadcast_to(std, 3) / max_value).tolist(),
    }
