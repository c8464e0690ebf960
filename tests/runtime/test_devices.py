from collections import deque
from itertools import count
from threading import Event, get_ident
from unittest.mock import Mock

import pytest
import torch

from chimpbench.errors import InputError
from chimpbench.runtime.batch_merging import BatchMerger
from chimpbench.runtime.devices import DeviceExecutor, choose_device
from chimpbench.runtime.execution import SHARD_INDEX_VARIABLE, get_thread_count, map_parallel, run_parallel


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"),
        RuntimeError("MPS backend out of memory (MPS allocated: 9.00 GB)"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
def test_oom_error_is_translated_to_input_error(error):
    def raise_error():
        raise error

    with pytest.raises(InputError, match="Lower batch_size"):
        DeviceExecutor.from_names("cpu")(raise_error)


def test_gpu_work_runs_on_one_thread_without_gradients(three_threads):
    executor = DeviceExecutor(torch.device("cuda"), "fp16")

    def get_thread_state():
        return get_ident(), torch.is_grad_enabled()

    states = map_parallel(lambda _: executor.run_on_device(get_thread_state), range(20))
    assert set(states) == {(executor.run_on_device(get_ident), False)}


@pytest.mark.parametrize(("batch_count", "expected"), [(0, []), (1, [3]), (2, [1, 1])])
def test_only_a_single_batch_gets_every_thread(three_threads, batch_count, expected):
    assert list(map_parallel(lambda _: torch.get_num_threads(), range(batch_count))) == expected


def test_pending_batches_of_one_shape_and_network_are_merged_up_to_the_limit():
    sizes = []

    def double_values(batch):
        sizes.append(len(batch["values"]))
        return 2 * batch["values"]

    merger = BatchMerger()
    inputs = [torch.rand(shape) for shape in [(2, 3), (1, 4), (3, 3), (2, 3), (1, 3)]]
    requests = [merger.add_request(double_values, {"values": values}) for values in inputs]
    other_request = merger.add_request(lambda batch: -batch["values"], {"values": inputs[1]})
    for request, values in zip(requests, inputs, strict=True):
        assert merger.run_request(request, max_size=6).tolist() == (2 * values).tolist()
    assert sizes == [6, 1, 2]
    assert merger.run_request(other_request, max_size=6).tolist() == (-inputs[1]).tolist()


def test_a_failed_batch_leaves_the_other_requests_pending():
    network = Mock(side_effect=[MemoryError, torch.ones(1)])
    merger = BatchMerger()
    first, second = (merger.add_request(network, {"values": torch.zeros(1)}) for _ in range(2))
    with pytest.raises(MemoryError):
        merger.run_request(first, max_size=2)
    assert merger.run_request(second, max_size=2).tolist() == [1]


@pytest.mark.parametrize(
    ("name", "expected"), [("auto", "cuda:1"), ("cuda", "cuda:1"), ("cuda:0", "cuda:0"), ("cpu", "cpu")]
)
def test_shards_take_the_gpus_in_turn(monkeypatch, name, expected):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setenv(SHARD_INDEX_VARIABLE, "5")
    assert choose_device(name) == torch.device(expected)


@pytest.mark.parametrize(("item_count", "expected"), [(1, 3), (2, 1), (20, 1)])
def test_parallel_calls_share_the_threads(three_threads, item_count, expected):
    counts = []
    results = run_parallel(lambda _: counts.append(get_thread_count()), range(item_count))
    assert len(list(results)) == item_count
    assert counts == [expected] * item_count


def test_an_error_cancels_the_calls_that_are_running(three_threads):
    has_started = Event()

    def run_job(is_endless):
        if is_endless:
            deque(map_parallel(lambda _: has_started.set(), count()), maxlen=0)
        has_started.wait()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(run_parallel(run_job, [True, False]))
