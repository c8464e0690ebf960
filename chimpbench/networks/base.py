"""The base classes of everything that a checkpoint rebuilds."""

import inspect
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Self, cast

import numpy as np
from torch import nn

from chimpbench.errors import InputError, format_values


class Configurable(nn.Module):
    """A module that records its constructor arguments, so that a checkpoint can rebuild it.

    The arguments must be plain data, `Configurable` modules, classes, or `functools.partial` of a class.
    An argument named `pretrained` is stored as False, since the checkpoint has the weights.
    """

    _constructor_call: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        """Create the module, and record the arguments of the outermost constructor."""
        module = super().__new__(cls)
        vars(module)["_constructor_call"] = (arguments, keywords)
        return module

    def get_constructor_arguments(self) -> dict[str, Any]:
        """Return the arguments that rebuild this module offline.

        Override this to add what was found while the module was built, such as a downloaded architecture.
        """
        arguments, keywords = self._constructor_call
        signature = inspect.signature(type(self).__init__)
        bound = signature.bind(self, *arguments, **keywords)
        # With its defaults written out, a checkpoint is not affected when they change.
        bound.apply_defaults()
        values: dict[str, Any] = {}
        for name, value in list(bound.arguments.items())[1:]:
            kind = signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_KEYWORD:
                values |= value
            elif kind is not inspect.Parameter.VAR_POSITIONAL:
                values[name] = value
            elif value:
                raise InputError(f"Pass the arguments of {type(self).__name__} by keyword.")
        if "pretrained" in values:
            values["pretrained"] = False
        return values

    def export_config(self) -> dict[str, Any]:
        """Return this module's class and constructor arguments as plain data, with `_target_` keys."""
        arguments = self.get_constructor_arguments()
        parameters = inspect.signature(type(self).__init__).parameters
        has_keywords = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        missing_names = [name for name in arguments if name not in parameters]
        if missing_names and not has_keywords:
            raise InputError(
                f"A checkpoint rebuilds {type(self).__name__} with {format_values(missing_names)}. "
                "Give its constructor **kwargs, and pass them to super().__init__."
            )
        return {"_target_": get_target_name(type(self)), **_export_value(arguments)}


class Network(Configurable):
    """The trainable part of a model.

    Attributes:
        modalities: Its inputs: some of `audio`, `visual` and `image`.
        class_names: The labels that it scores.
        level: What it scores: `scene`, `track`, `recording`, `frame` or `box`.
    """

    modalities: tuple[str, ...]
    class_names: list[str]
    level: str

    @property
    def input_kinds(self) -> tuple[str, ...]:
        """The `modalities` by which `predict` selects the files of a directory."""
        return self.modalities

    def list_backbones(self) -> list[nn.Module]:
        """Return the pretrained modules that are trained, for `backbone_lr` and `trainable_blocks`."""
        return []

    def find_band_hz(self) -> list[float] | None:
        """Return the lowest and highest frequency that it hears: a layer's `band_hz`, or else all it can."""
        for module in self.modules():
            if hasattr(module, "band_hz"):
                return list(cast(Sequence[float], module.band_hz))
        rates = [cast(int, module.sample_rate) for module in self.modules() if hasattr(module, "sample_rate")]
        return [0.0, rates[0] / 2] if rates else None


def get_target_name(target: Any) -> str:
    """Return the import path of a class. Shipped ones get their short path, which stays when modules move."""
    package_name = ".".join(target.__module__.split(".")[:2])
    class_name = target.__name__
    is_shipped = package_name.startswith("chimpbench.")
    if is_shipped and getattr(sys.modules[package_name], class_name, None) is target:
        return f"{package_name}.{class_name}"
    if "<locals>" in target.__qualname__:
        raise InputError(f"A checkpoint cannot import {target.__qualname__}. Define it outside any function.")
    # A spawned process, as under DDP, imports the main script by another name.
    module_name = "__main__" if target.__module__ == "__mp_main__" else target.__module__
    return f"{module_name}.{target.__qualname__}"


def _export_value(value: object) -> Any:
    if isinstance(value, Configurable):
        return value.export_config()
    if isinstance(value, type):
        value = partial(value)
    if isinstance(value, partial) and isinstance(value.func, type) and not value.args:
        return {"_target_": get_target_name(value.func), "_partial_": True, **_export_value(value.keywords)}
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str):
        return str(value)
    if value is None or type(value) in (bool, int, float):
        return value
    if isinstance(value, Mapping):
        return {key: _export_value(item) for key, item in value.items()}
    if isinstance(value, Sequence):
        return [_export_value(item) for item in value]
    raise InputError(
        f"A checkpoint cannot store a constructor argument of type {type(value).__name__}. Use plain data, "
        "a subclass of chimpbench.networks.Configurable, or _partial_: true."
    )
