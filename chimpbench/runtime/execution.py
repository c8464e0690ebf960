"""Running a network on batches in parallel threads. This imports no torch."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from itertools import chain, islice
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

InputT = TypeVar("InputT")
OutputT = TypeVar("OutputT")

SHARD_INDEX_VARIABLE = "CHIMPBENCH_SHARD_INDEX"  # set in the process that scores a shard

# Its `thread_count`, like PyTorch's setting, keeps nested calls of `map_parallel` from multiplying threads.
# Its `stop_event` is that of the `run_parallel` that started the thread.
_thread_state = threading.local()


class Executor:
    """Runs networks that take and return NumPy arrays, from any thread.

    Attributes:
        precision: `fp32`, `bf16` or `fp16`.
        scored_seconds: The duration of the scenes or tracks that have been scored.
        busy_seconds: The time that one core, or the GPU, would have spent on them, without decoding.
    """

    precision = "fp32"
    scored_seconds = 0.0
    busy_seconds = 0.0

    @property
    def device_type(self) -> str:
        return "cpu"

    def __call__(
        self, network: Callable[..., Any], *arrays: np.ndarray, **keyword_arrays: np.ndarray
    ) -> np.ndarray:
        """Return the output of `network` for the arrays."""
        start_time = perf_counter()
        output = network(*arrays, **keyword_arrays)
        self.busy_seconds += perf_counter() - start_time
        return output

    def run_batch(self, network: Callable[..., Any], max_size: int, **arrays: np.ndarray) -> np.ndarray:
        """Return `network(tensors)`, for the dict of `arrays`, whose first dimension is the batch.

        A GPU merges the batches that threads submit for the same `network`, up to `max_size` items.
        """
        return self(lambda **batch: network(batch), **arrays)


def get_thread_count() -> int:
    """Return the number of threads to compute on. It is PyTorch's setting, if that is loaded."""
    if torch := sys.modules.get("torch"):
        return torch.get_num_threads()
    if thread_count := getattr(_thread_state, "thread_count", None):
        return thread_count
    from joblib import cpu_count  # it respects affinity masks and container limits

    requested_count = os.environ.get("OMP_NUM_THREADS", "")
    return (int(requested_count) if requested_count.isdecimal() else 0) or cpu_count()


def _set_thread_count(thread_count: int) -> None:
    _thread_state.thread_count = thread_count
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(thread_count)


@contextmanager
def limit_threads(thread_count: int) -> Iterator[None]:
    """Make `get_thread_count`, and PyTorch if it is loaded, use `thread_count` within the block."""
    previous_count = get_thread_count()
    _set_thread_count(thread_count)
    try:
        yield
    finally:
        _set_thread_count(previous_count)


def map_parallel(function: Callable[[InputT], OutputT], batches: Iterable[InputT]) -> Iterator[OutputT]:
    """Yield `function(batch)` for each of `batches` in order, while the next ones are decoded.

    Each thread takes a whole batch, since threads that share one wait for each other and for the decoder.
    Within `function` torch therefore has one thread, unless there is only one batch.
    """
    # Until glibc has freed a block this large, it unmaps each batch's memory, which is then zeroed again.
    np.empty(31 << 20, np.uint8)
    batches = iter(batches)
    first_batches = list(islice(batches, 2))
    if len(first_batches) < 2:
        yield from map(function, first_batches)
        return
    thread_count = get_thread_count()
    pool = ThreadPoolExecutor(thread_count, initializer=_set_thread_count, initargs=(1,))
    futures: deque[Future[OutputT]] = deque()
    stop_event = getattr(_thread_state, "stop_event", None)
    with limit_threads(1):
        try:
            for batch in chain(first_batches, batches):
                if stop_event and stop_event.is_set():
                    raise CancelledError
                futures.append(pool.submit(function, batch))
                if len(futures) > thread_count + 1:
                    yield futures.popleft().result()
            yield from (future.result() for future in futures)
        finally:
            pool.shutdown(cancel_futures=True)


def run_parallel(function: Callable[[InputT], object], items: Sequence[InputT]) -> Iterator[None]:
    """Call `function` on `items` in threads that share the cores, and yield whenever a call has returned.

    After an error or an interrupt, the running calls are cancelled at their next batch of `map_parallel`.
    """
    worker_count = min(get_thread_count(), len(items))
    threads_per_worker = get_thread_count() // worker_count
    stop_event = threading.Event()

    def initialize_worker() -> None:
        _set_thread_count(threads_per_worker)
        _thread_state.stop_event = stop_event

    pool = ThreadPoolExecutor(worker_count, initializer=initialize_worker)
    unsubmitted = (pool.submit(function, item) for item in items)
    with limit_threads(1):
        try:
            pending = set(islice(unsubmitted, 2 * worker_count))
            while pending:
                finished, pending = wait(pending, return_when=FIRST_COMPLETED)
                for future in finished:
                    future.result()
                    yield
                pending.update(islice(unsubmitted, len(finished)))
        finally:
            stop_event.set()
            pool.shutdown(cancel_futures=True)
