"""Timing `predict` on an archive against decoding alone, on a GPU or with a stand-in network."""

import os
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

from experiments.speed.decoding import decode_file
from experiments.speed.inputs import BenchmarkInputs
from experiments.speed.timing import measure_in_process, print_table

FILES_PER_CORE = 3
AUDIO_MINUTES = 20  # longer than the recordings that a CPU scores in parallel
VIDEO_SECONDS = 48


def measure_archives(inputs: BenchmarkInputs, has_gpu: bool) -> None:
    """Print the rates as multiples of real time. Without a GPU, a network that costs nothing stands in."""
    file_count = FILES_PER_CORE * (os.cpu_count() or 1)
    audio = inputs.get_copies(inputs.get_audio(AUDIO_MINUTES), file_count)
    video = inputs.get_copies(inputs.get_video(VIDEO_SECONDS), file_count)
    jobs = [
        ("WAV", audio, AUDIO_MINUTES * 60, [f"checkpoint={inputs.get_run('audio')}"]),
        ("720p", video, VIDEO_SECONDS, [f"checkpoint={inputs.get_run('yolo')}", "tracker=none"]),
    ]

    def iter_rows() -> Iterator[list[object]]:
        for name, directory, file_seconds, overrides in jobs:
            paths = sorted(directory.iterdir())
            decoding_seconds = _measure_decoding(paths)
            with nullcontext() if has_gpu else _replace_gpu():
                measure_in_process("predict", f"input={paths[0]}", "engine=torch", *overrides)  # imports
                seconds = measure_in_process("predict", f"input={directory}", "engine=torch", *overrides)
            media_seconds = file_count * file_seconds
            rates = [media_seconds / decoding_seconds, media_seconds / seconds]
            yield [f"{file_count} files of {name}", *rates, f"{decoding_seconds / seconds:.0%}"]

    print_table(["Archive", "Decoding alone", "`predict`", "Ratio"], iter_rows())


def _measure_decoding(paths: list[Path]) -> float:
    """Return the seconds that a process on each core takes to decode `paths`, without starting them."""
    process_count = os.cpu_count() or 1
    with ProcessPoolExecutor(process_count, get_context("spawn")) as pool:
        list(pool.map(decode_file, paths[:process_count]))
        start_time = time.perf_counter()
        list(pool.map(decode_file, paths))
        return time.perf_counter() - start_time


@contextmanager
def _replace_gpu() -> Iterator[None]:
    """Take the code paths of a GPU on the CPU, with networks that return zeros."""
    import torch

    def score_points(network, batch):
        return torch.zeros(*batch["audio_points"].shape, len(network.class_names))

    replacements = {
        "runtime.devices.DeviceExecutor.on_cpu": False,
        "runtime.devices.DeviceExecutor.device_type": "cuda",
        "networks.BehaviourNetwork.forward": score_points,
        "networks.Detector.forward": lambda network, images: torch.zeros(len(images), 1, 6),
    }
    with ExitStack() as stack:
        for target, replacement in replacements.items():
            stack.enter_context(patch(f"chimpbench.{target}", replacement))
        yield
