"""Merging the small batches that threads submit into the large ones that a GPU needs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

BatchFunction = Callable[[dict[str, Tensor]], Tensor]


@dataclass(eq=False)
class BatchRequest:
    """One thread's input for `network`, and its rows of the output once it has run."""

    network: BatchFunction
    tensors: dict[str, Tensor]
    output: np.ndarray | None = None

    @property
    def size(self) -> int:
        return len(next(iter(self.tensors.values())))

    @property
    def signature(self) -> tuple[object, ...]:
        """Equal for requests that can be merged. They are never padded, which would change their scores."""
        return self.network, [(name, tensor.shape[1:], tensor.dtype) for name, tensor in self.tensors.items()]


class BatchMerger:
    """Any thread may add a request, and one thread runs them. No request waits for a batch to fill."""

    def __init__(self) -> None:
        self._pending: list[BatchRequest] = []

    def add_request(self, network: BatchFunction, tensors: dict[str, Tensor]) -> BatchRequest:
        request = BatchRequest(network, tensors)
        self._pending.append(request)
        return request

    def run_request(self, request: BatchRequest, max_size: int) -> np.ndarray:
        """Return the output of `request`. Other requests run with it, up to `max_size` items in all."""
        if request.output is not None:
            return request.output
        self._pending.remove(request)
        merged = [request]
        size = request.size
        for other in self._pending.copy():
            if other.signature == request.signature and size + other.size <= max_size:
                merged.append(other)
                size += other.size
        batch = {name: torch.cat([member.tensors[name] for member in merged]) for name in request.tensors}
        outputs = request.network(batch).cpu().split([member.size for member in merged])
        # After an error the others are still pending, and each thread gets the result of its own attempt.
        for member, output in zip(merged[1:], outputs[1:], strict=True):
            member.output = output.numpy().copy()
            self._pending.remove(member)
        return outputs[0].numpy().copy()
