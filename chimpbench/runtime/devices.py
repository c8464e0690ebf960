"""Selecting a device and a precision, and running trained networks on that device."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from time import perf_counter
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from chimpbench.errors import InputError
from chimpbench.runtime.batch_merging import BatchMerger
from chimpbench.runtime.execution import SHARD_INDEX_VARIABLE, Executor

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
OOM_MESSAGES = ("out of memory", "ALLOC_FAILED")
INFERENCE_OOM_HINT = "Lower batch_size or chunk, or use device=cpu"

OutputT = TypeVar("OutputT")

# One thread runs all GPU work. Several would each need GPU memory and separate cuDNN plans.
_GPU_THREAD = ThreadPoolExecutor(1)


def choose_device(name: str = "auto") -> torch.device:
    """Return the device `name`; for `auto`, an NVIDIA or Apple GPU if there is one."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if name == "auto" or (name == "gpu" and accelerator):
        name = accelerator.type if accelerator else "cpu"
    if name != "cpu" and not (accelerator and name.partition(":")[0] == accelerator.type):
        raise InputError(f"This machine has no device {name!r}. Use auto or cpu.")
    if name == "cuda" and SHARD_INDEX_VARIABLE in os.environ:  # several GPUs take shards in turn
        return torch.device(name, int(os.environ[SHARD_INDEX_VARIABLE]) % torch.cuda.device_count())
    return torch.device(name)


def choose_precision(name: str, device: torch.device) -> str:
    """Return the precision `name`; for `auto`, 16 bits if `device` supports them without emulation."""
    if name in PRECISIONS:
        return name
    if name != "auto":
        raise InputError(f"precision={name}: use auto, {', '.join(PRECISIONS)}.")
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16") else "fp32"


@contextmanager
def translate_oom_error(hint: str) -> Iterator[None]:
    """Raise InputError with `hint` if the GPU runs out of memory."""
    try:
        yield
    except RuntimeError as error:  # only CUDA's allocator has an exception class for it
        if not any(message in str(error) for message in OOM_MESSAGES):
            raise
        raise InputError(f"The GPU ran out of memory. {hint}.") from None


@cache
def _get_upload_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@dataclass
class DeviceExecutor(Executor):
    """Runs PyTorch networks on one device, from any thread.

    Attributes:
        device: Where they run.
    """

    device: torch.device
    precision: str

    def __post_init__(self) -> None:
        self._merger = BatchMerger()

    @classmethod
    def from_names(cls, device: str = "auto", precision: str = "auto") -> "DeviceExecutor":
        """Return an executor for the values of the config keys `device` and `precision`."""
        selected_device = choose_device(device)
        return cls(selected_device, choose_precision(precision, selected_device))

    @property
    def dtype(self) -> torch.dtype:
        return PRECISIONS[self.precision]

    @property
    def device_type(self) -> str:
        return self.device.type

    @property
    def on_cpu(self) -> bool:
        return self.device.type == "cpu"

    def run_on_device(self, function: Callable[[], OutputT]) -> OutputT:
        """Return `function()`, run without gradients once the device is free."""

        def run_timed() -> OutputT:
            with translate_oom_error(INFERENCE_OOM_HINT), torch.no_grad():
                start_time = perf_counter()
                result = function()
                self.busy_seconds += perf_counter() - start_time
                return result

        return run_timed() if self.on_cpu else _GPU_THREAD.submit(run_timed).result()

    def __call__(
        self, network: Callable[..., Tensor], *arrays: np.ndarray, **keyword_arrays: np.ndarray
    ) -> np.ndarray:
        """Run `network` on the arrays on the device, and return its output as a NumPy array."""

        def run_network() -> np.ndarray:
            tensors = [self.to_tensor(array) for array in arrays]
            keyword_tensors = {name: self.to_tensor(array) for name, array in keyword_arrays.items()}
            output = network(*tensors, **keyword_tensors)
            # Copied out of torch's heap, where many small live arrays keep large blocks from being reused.
            return output.cpu().numpy().copy()

        return self.run_on_device(run_network)

    def run_batch(self, network: Callable[..., Any], max_size: int, **arrays: np.ndarray) -> np.ndarray:
        if self.on_cpu:
            return super().run_batch(network, max_size, **arrays)
        request = self._merger.add_request(network, self._upload_arrays(arrays))
        return self.run_on_device(lambda: self._merger.run_request(request, max_size))

    def _upload_arrays(self, arrays: dict[str, np.ndarray]) -> dict[str, Tensor]:
        """Copy `arrays` to the device from the calling thread, on CUDA while it runs other batches."""
        if self.device.type != "cuda":
            return self.run_on_device(lambda: {name: self.to_tensor(array) for name, array in arrays.items()})
        # The copies block until they are complete, so the streams need no other synchronization.
        with translate_oom_error(INFERENCE_OOM_HINT), torch.cuda.stream(_get_upload_stream(self.device)):
            return {name: self.to_tensor(array) for name, array in arrays.items()}

    def to_tensor(self, array: np.ndarray) -> Tensor:
        """Return `array` as a tensor on the device."""
        return torch.from_numpy(array).to(self.device)

    def move_to_device(self, network: torch.nn.Module) -> None:
        """Move `network` to the device in place, in eval mode and without gradients."""
        with translate_oom_error("Close what else is using it, or use device=cpu"):
            network.eval().requires_grad_(False).to(self.device)
