"""Printing how long a run will take, once its first steps have been timed."""

from time import perf_counter
from typing import Any

import pytorch_lightning as pl

from chimpbench.console import format_duration, log_info
from chimpbench.models import AdaptiveSchedule

UNTIMED_STEPS = 2  # they also start the loader and select kernels
TIMED_SECONDS = 10.0
MIN_REPORTED_SECONDS = 120.0
VALIDATION_COST = 1 / 3  # of a batch without a backward pass, relative to a training step


class TimeEstimate(pl.Callback):
    """Prints the expected time of a long run."""

    def __init__(self) -> None:
        self._step_count = -UNTIMED_STEPS
        self._start_time = 0.0
        self._is_finished = False

    def on_train_batch_end(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._step_count += 1
        if self._step_count <= 0:
            self._start_time = perf_counter()
            return
        seconds = perf_counter() - self._start_time
        is_epoch_end = batch_idx + 1 == trainer.num_training_batches
        if self._is_finished or not (seconds >= TIMED_SECONDS or is_epoch_end):
            return
        self._is_finished = True
        validation_steps = VALIDATION_COST * sum(trainer.num_val_batches)
        epoch_steps = trainer.num_training_batches + validation_steps / (trainer.check_val_every_n_epoch or 1)
        epoch_seconds = epoch_steps * seconds / self._step_count
        total_seconds = epoch_seconds * ((trainer.max_epochs or 1) - trainer.current_epoch)
        if total_seconds < MIN_REPORTED_SECONDS or not trainer.is_global_zero:
            return
        message = f"Expected time: {format_duration(epoch_seconds)} an epoch"
        if isinstance(pl_module.lr_schedulers(), AdaptiveSchedule):
            message += f", and at most {format_duration(total_seconds)} in all."
            log_info(f"{message} Training ends earlier when validation stops improving.")
        else:
            log_info(f"{message}, and {format_duration(total_seconds)} in all.")
