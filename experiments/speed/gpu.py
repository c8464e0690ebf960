"""Each model's throughput and utilization on an NVIDIA GPU. Needs `nvidia-ml-py`."""

import statistics
import threading
import time
from typing import Any, ClassVar

import pytorch_lightning as pl
import torch

from experiments.speed.commands import MODELS
from experiments.speed.inputs import DETECTORS, BenchmarkInputs
from experiments.speed.timing import measure_in_process, print_table

WARMUP_STEPS = 15
MEASURED_SECONDS = 3.0
DEFAULT_LARGE_BATCH_SIZE = 64
LARGE_BATCH_SIZES = {"audio": 256, "calls": 256, "mask_rcnn": 32}
FILE_COUNT = 16
VIDEO_SECONDS = 24
AUDIO_MINUTES = 5


class UtilizationMonitor(threading.Thread):
    """Samples the fraction of time in which the GPU runs a kernel, as `nvidia-smi` reports it."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.samples: list[int] = []
        self.start_time = time.perf_counter()
        self.stop_event = threading.Event()
        self.start()

    def run(self) -> None:
        while not self.stop_event.wait(0.05):
            self.samples.append(torch.cuda.utilization())

    def stop_sampling(self) -> tuple[float, str]:
        """Return the seconds since construction, and the mean utilization as a percentage."""
        torch.cuda.synchronize()
        self.stop_event.set()
        return time.perf_counter() - self.start_time, f"{statistics.fmean(self.samples):.0f}%"


class ThroughputCallback(pl.Callback):
    """Times `MEASURED_SECONDS` of training after `WARMUP_STEPS`, then stops the trainer.

    Attributes:
        last_result: The examples per second and the GPU utilization of the most recent run.
    """

    last_result: ClassVar[list[object]] = []

    def on_train_batch_end(
        self, trainer: Any, pl_module: pl.LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if batch_idx < WARMUP_STEPS or trainer.should_stop:
            return
        if batch_idx == WARMUP_STEPS:
            torch.cuda.synchronize()
            self.monitor = UtilizationMonitor()
        elif time.perf_counter() > self.monitor.start_time + MEASURED_SECONDS:
            seconds, utilization = self.monitor.stop_sampling()
            example_count = (batch_idx - WARMUP_STEPS) * trainer.datamodule.batch_size
            ThroughputCallback.last_result = [example_count / seconds, utilization]
            trainer.should_stop = True


def measure_gpu(inputs: BenchmarkInputs, name_filter: str) -> None:
    """Print a table of the models whose names contain `name_filter`."""
    print(f"\n{torch.cuda.get_device_name()}, torch {torch.__version__}")
    header = [
        "Model",
        "Training, examples/s",
        "Utilization",
        "Batch",
        "Examples/s",
        "Utilization",
        "Times real time",
        "Utilization",
    ]
    print_table(header, (_measure_model(inputs, model) for model in MODELS if name_filter in model))


def _measure_model(inputs: BenchmarkInputs, model: str) -> list[object]:
    large_batch_size = LARGE_BATCH_SIZES.get(model, DEFAULT_LARGE_BATCH_SIZE)
    return [
        f"`{model}`",
        *_measure_training(inputs, model),
        large_batch_size,
        *_measure_training(inputs, model, f"data.batch_size={large_batch_size}", "data.workers=15"),
        *_measure_prediction(inputs, model),
    ]


def _measure_training(inputs: BenchmarkInputs, model: str, *overrides: str) -> list[object]:
    """Return the examples per second, and the GPU utilization."""
    measure_in_process(
        "train",
        *inputs.get_training_overrides(model, 10),
        "trainer.max_epochs=1",
        "data.steps_per_epoch=5000",
        f"+callbacks.throughput._target_={__name__}.ThroughputCallback",
        *overrides,
    )
    return ThroughputCallback.last_result


def _measure_prediction(inputs: BenchmarkInputs, model: str) -> list[object]:
    """Return the speed as a multiple of real time, and the GPU utilization."""
    if model in DETECTORS or "visual" in model:
        source = inputs.get_video(VIDEO_SECONDS)
        media_seconds = VIDEO_SECONDS
    else:
        source = inputs.get_audio(AUDIO_MINUTES)
        media_seconds = AUDIO_MINUTES * 60
    overrides = [f"checkpoint={inputs.get_run(model)}", f"input={inputs.get_copies(source, FILE_COUNT)}"]
    if "visual" in model:
        overrides.append(f"detector={inputs.get_run('yolo')}")
    monitor = UtilizationMonitor()
    seconds = measure_in_process("predict", *overrides)
    _, utilization = monitor.stop_sampling()
    return [FILE_COUNT * media_seconds / seconds, utilization]
