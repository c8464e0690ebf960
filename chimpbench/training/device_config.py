"""From the `trainer` config to devices, a precision and Lightning's arguments for them."""

from dataclasses import dataclass
from typing import Any

import torch
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy

from chimpbench.config.schemas import TrainerConfig
from chimpbench.errors import InputError
from chimpbench.runtime.devices import DeviceExecutor, choose_device, choose_precision
from chimpbench.training.callbacks import AtomicCheckpointIO

LIGHTNING_PRECISIONS = {"fp32": "32-true", "bf16": "bf16-mixed", "fp16": "16-mixed"}
PRECISION_ALIASES = {"32": "fp32", "16": "fp16"} | {
    lightning_name: name for name, lightning_name in LIGHTNING_PRECISIONS.items()
}


@dataclass(frozen=True)
class DeviceConfig:
    """The devices and the precision of a training run.

    Attributes:
        device: The first device, which also runs the test.
        indices: The device index of each training process.
        precision: `fp32`, `bf16` or `fp16`.
    """

    device: torch.device
    indices: list[int]
    precision: str

    @classmethod
    def from_config(cls, config: TrainerConfig) -> "DeviceConfig":
        """Resolve the `auto` values. Lightning's names for precisions are accepted too."""
        device = choose_device(config.accelerator)
        device_count = 1 if device.type == "cpu" else torch.accelerator.device_count()
        if isinstance(config.devices, list):
            indices = config.devices
        else:
            indices = list(range(device_count if config.devices == "auto" else config.devices))
        if device.type != "cpu":
            if max(indices) >= device_count:
                raise InputError(
                    f"trainer.devices={config.devices}: this machine has {device_count}. Use fewer."
                )
            device = torch.device(device.type, indices[0])
        precision = PRECISION_ALIASES.get(config.precision, config.precision)
        return cls(device, indices, choose_precision(precision, device))

    def create_executor(self) -> DeviceExecutor:
        """Return an executor that computes frozen features on the first device."""
        return DeviceExecutor(self.device, self.precision)

    def get_trainer_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of `pl.Trainer` that select these devices."""
        # Lightning's plain DDP replays the command line in each process, which would repeat a whole sweep.
        ddp_strategy = DDPStrategy(start_method="spawn", find_unused_parameters=True)
        return {
            "accelerator": self.device.type,
            "devices": len(self.indices) if self.device.type == "cpu" else self.indices,
            "precision": LIGHTNING_PRECISIONS[self.precision],
            "strategy": ddp_strategy if len(self.indices) > 1 else "auto",
            "use_distributed_sampler": False,
            # LightningEnvironment is one node, also inside a Slurm job.
            "plugins": [LightningEnvironment(), AtomicCheckpointIO()],
        }
