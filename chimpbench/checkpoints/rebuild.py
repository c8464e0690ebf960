"""Rebuilding a network from the result of `export_config`.

Hydra is not used: it would import any `_target_`, and OmegaConf would resolve any `${...}`.
"""

import inspect
from collections.abc import Collection
from functools import partial
from typing import Any

from torch import nn

from chimpbench.checkpoints.targets import import_trusted_class
from chimpbench.config.signatures import list_parameters


def build_from_config(config: Any, trusted_modules: Collection[str] = ()) -> Any:
    """Return `config` with each mapping that has a `_target_` replaced by that module, or by a factory of it.

    Raises:
        InputError: A target is neither shipped nor in `trusted_modules`.
        ValueError: A target would download a model, or read a path from `config`.
    """
    if isinstance(config, list | tuple):
        return [build_from_config(item, trusted_modules) for item in config]
    if not isinstance(config, dict):
        return config
    if "_target_" not in config:
        return {key: build_from_config(value, trusted_modules) for key, value in config.items()}
    target = import_trusted_class(config["_target_"], nn.Module, trusted_modules)
    if "architecture_config" in list_parameters(target) and not config.get("architecture_config"):
        raise ValueError(f"{target.__name__} has no architecture_config")
    arguments = {
        name: build_from_config(value, trusted_modules)
        for name, value in config.items()
        if name not in ("_target_", "_partial_")
    }
    if "pretrained" in arguments or "pretrained" in inspect.signature(target.__init__).parameters:
        arguments["pretrained"] = False
    return partial(target, **arguments) if config.get("_partial_") else target(**arguments)


def require_trusted_targets(config: Any, trusted_modules: Collection[str] = ()) -> None:
    """Raise InputError unless `build_from_config` could import every target in `config`. Nothing is built."""
    if isinstance(config, dict):
        if "_target_" in config:
            import_trusted_class(config["_target_"], nn.Module, trusted_modules)
        config = list(config.values())
    if isinstance(config, list | tuple):
        for item in config:
            require_trusted_targets(item, trusted_modules)
