"""An exponential moving average of the weights, which validation and checkpoints use."""

from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor

HORIZON_FRACTION = 0.1  # of the steps so far
MAX_HORIZON_STEPS = 1000


class MovingAverageWeights(pl.Callback):
    """Puts the average in the module from each validation until the next training step.

    So every checkpoint holds the weights that its thresholds were selected with, even one that is saved with
    `weights_only`, which Lightning's `WeightAveraging` would leave unaveraged.
    """

    def __init__(self) -> None:
        # The average while training, and the trained weights while the module holds the average.
        self._stored_tensors: list[Tensor] = []
        self._module_tensors: list[Tensor] = []
        self._is_swapped = False
        self._last_step = 0

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        groups = trainer.optimizers[0].param_groups
        parameters = [parameter.detach() for group in groups for parameter in group["params"]]
        statistics = [buffer for name, buffer in pl_module.named_buffers() if ".running_" in name]
        self._module_tensors = parameters + statistics
        sources = self._stored_tensors or self._module_tensors
        self._stored_tensors = [
            torch.empty_like(tensor).copy_(source)
            for tensor, source in zip(self._module_tensors, sources, strict=True)
        ]
        self._last_step = trainer.global_step

    def on_train_batch_start(self, *_: Any, **__: Any) -> None:
        if self._is_swapped:
            self._swap_tensors()

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any, **__: Any) -> None:
        if trainer.global_step == self._last_step:  # the gradients are still being accumulated
            return
        self._last_step = trainer.global_step
        horizon_steps = min(max(1.0, HORIZON_FRACTION * trainer.global_step), MAX_HORIZON_STEPS)
        torch._foreach_lerp_(self._stored_tensors, self._module_tensors, 1 / horizon_steps)

    def on_validation_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if self._module_tensors and not self._is_swapped:
            self._swap_tensors()

    def state_dict(self) -> dict[str, Any]:
        return {"tensors": self._stored_tensors, "is_swapped": self._is_swapped}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._stored_tensors = state_dict["tensors"]
        self._is_swapped = state_dict["is_swapped"]

    @torch.no_grad()
    def _swap_tensors(self) -> None:
        for module_tensor, stored_tensor in zip(self._module_tensors, self._stored_tensors, strict=True):
            previous = module_tensor.clone()
            module_tensor.copy_(stored_tensor)
            stored_tensor.copy_(previous)
        self._is_swapped = not self._is_swapped
