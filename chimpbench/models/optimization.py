"""Calling the optimizer and scheduler factories of a LightningModule."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from chimpbench.config.signatures import call_with_supported
from chimpbench.errors import InputError

OptimizerFactory = Callable[..., Optimizer]
SchedulerFactory = Callable[..., LRScheduler]

# Torch accepts some values outside these ranges, and its errors name no config key.
HYPERPARAMETER_RANGES = {"lr": (1e-12, math.inf), "weight_decay": (0, math.inf), "momentum": (0, 1)}


def get_factory_target(factory: Callable[..., Any]) -> Any:
    """Return the class or function that `factory` calls."""
    return factory.func if isinstance(factory, partial) else factory


def build_optimizer(factory: OptimizerFactory, parameters: Sequence[Any], fused: bool) -> Optimizer:
    """Return an optimizer of `parameters`, or groups of them. It gets `fused` only if it supports that."""
    keywords = factory.keywords if isinstance(factory, partial) else {}
    for name in HYPERPARAMETER_RANGES.keys() & keywords.keys():
        _require_in_range(name, keywords[name], *HYPERPARAMETER_RANGES[name])
    # Torch rejects `fused` together with `foreach`.
    optimizer = call_with_supported(factory, parameters, fused=fused and not keywords.get("foreach"))
    if not isinstance(optimizer, Optimizer):
        raise InputError("model.optimizer._target_ must be a subclass of torch.optim.Optimizer.")
    return optimizer


def build_scheduler(
    factory: SchedulerFactory, optimizer: Optimizer, total_steps: int, monitor_mode: str
) -> LRScheduler:
    """Return a scheduler of `optimizer`, which gets `total_steps` only if it has such a parameter.

    A `ReduceLROnPlateau` gets `monitor_mode` (`min` or `max`) as its `mode`, unless `factory` sets one.
    """
    optional: dict[str, object] = {"total_steps": total_steps}
    target = get_factory_target(factory)
    if isinstance(target, type) and issubclass(target, ReduceLROnPlateau):
        optional["mode"] = monitor_mode
    scheduler = call_with_supported(factory, optimizer, **optional)
    if not isinstance(scheduler, LRScheduler):
        raise InputError("model.lr_scheduler._target_ must be a subclass of torch's LRScheduler.")
    return scheduler


def _require_in_range(name: str, value: Any, minimum: float, maximum: float) -> None:
    if type(value) in (int, float) and math.isfinite(value) and minimum <= value <= maximum:
        return
    bounds = f"from {minimum:g} to {maximum:g}" if maximum < math.inf else f"of at least {minimum:g}"
    raise InputError(f"model.optimizer.{name}={value}: use a number {bounds}.")
