"""Callbacks of `train`: atomic checkpoints, per-epoch seeding and the epoch history."""

import copy
import io
import logging
import math
import warnings
from pathlib import Path
from time import perf_counter
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.io import TorchCheckpointIO

from chimpbench.checkpoints.integrity import is_damaged
from chimpbench.checkpoints.io import read_checkpoint
from chimpbench.console import log_info, log_warning
from chimpbench.errors import InputError
from chimpbench.files import write_atomically
from chimpbench.models.base import to_signed_score
from chimpbench.networks import Encoder
from chimpbench.networks.pretrained.base import Backbone

BEST_CHECKPOINT = "best.ckpt"
LAST_CHECKPOINT = "last.ckpt"
FROZEN_WRITE_INTERVAL_SECONDS = 60.0
RESUME_ONLY_KEYS = ("callbacks", "optimizer_states", "lr_schedulers")
PRINTED_METRICS = ("train/loss", "val/loss", "val/ap", "val/ap50", "val/score")
DIVERGENCE_MESSAGE = "Training diverged: the loss is not a number. Lower model.optimizer.lr."
SUPPRESSED_WARNINGS = (
    "not have many workers",
    "smaller than the logging interval",
    "in eval mode",
    "LeafSpec",
    "`srun` command is available",
    "recommended to use `self.log",
)


def suppress_lightning_warnings() -> None:
    """Hide Lightning's informational messages, and the warnings that do not apply to `train`."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in SUPPRESSED_WARNINGS:
        warnings.filterwarnings("ignore", f".*{message}")


class AtomicCheckpointIO(TorchCheckpointIO):
    """Writes a checkpoint completely or not at all. Lightning's own write is not atomic across disks.

    Attributes:
        interval_seconds: `best.ckpt` and `last.ckpt` wait in memory until this long after the last write.
        constant_pointers: The data pointers of tensors that training never changes, which are not copied.
    """

    def __init__(self) -> None:
        super().__init__()
        self.interval_seconds = 0.0
        self.constant_pointers: set[int] = set()
        self._pending: dict[Path, dict[str, Any]] = {}
        self._last_write_time = perf_counter()

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: dict[str, Any] | None = None
    ) -> None:
        """Write `checkpoint` to `path`, with the entries of `storage_options` added to it."""
        checkpoint = checkpoint | (storage_options or {})
        if Path(path).name not in (BEST_CHECKPOINT, LAST_CHECKPOINT):
            self._write_checkpoint(checkpoint, Path(path))
            return
        if self.interval_seconds:
            weights = checkpoint["state_dict"].values()
            shared = {id(tensor): tensor for tensor in weights if tensor.data_ptr() in self.constant_pointers}
            checkpoint = copy.deepcopy(checkpoint, shared)
        self._pending[Path(path)] = checkpoint
        if perf_counter() - self._last_write_time >= self.interval_seconds:
            self.write_pending_checkpoints()

    def write_pending_checkpoints(self) -> None:
        """Write the waiting checkpoints. `best.ckpt` is first, since `last.ckpt` records that it exists."""
        for path in sorted(self._pending):
            self._write_checkpoint(self._pending.pop(path), path)
        self._last_write_time = perf_counter()

    def _write_checkpoint(self, checkpoint: dict[str, Any], path: Path) -> None:
        # Given a file, torch.save reports a full disk as a RuntimeError that does not name the cause.
        buffer = io.BytesIO()
        torch.save(checkpoint, buffer)
        try:
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(buffer.getbuffer())
        except OSError as error:
            raise OSError(
                f"Cannot write {path}: {error.strerror}. Earlier checkpoints are unchanged. "
                "Correct that, and run the same command again to continue."
            ) from None


class DeferredCheckpointWrites(pl.Callback):
    """Writes checkpoints only once a minute, and at the end, if every encoder is frozen.

    An epoch then takes less time than writing the backbone's weights.
    """

    def on_fit_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        checkpoint_io = trainer.strategy.checkpoint_io
        encoders = [module for module in pl_module.modules() if isinstance(module, Encoder)]
        is_frozen = bool(encoders) and all(encoder.frozen for encoder in encoders)
        if is_frozen and isinstance(checkpoint_io, AtomicCheckpointIO):
            backbones = [module for module in pl_module.modules() if isinstance(module, Backbone)]
            weights = [tensor for backbone in backbones for tensor in backbone.state_dict().values()]
            checkpoint_io.constant_pointers = {tensor.data_ptr() for tensor in weights}
            checkpoint_io.interval_seconds = FROZEN_WRITE_INTERVAL_SECONDS

    def on_fit_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if isinstance(trainer.strategy.checkpoint_io, AtomicCheckpointIO):
            trainer.strategy.checkpoint_io.write_pending_checkpoints()

    def on_exception(self, trainer: pl.Trainer, pl_module: pl.LightningModule, _: BaseException) -> None:
        self.on_fit_end(trainer, pl_module)


class BestAndLastCheckpoint(pl.callbacks.Checkpoint):
    """Writes `best.ckpt` (weights only) after each best validation so far, and `last.ckpt` after each epoch.

    The best score is read from `best.ckpt` itself, so it survives a kill or a move of the directory. A tie
    selects the later epoch, since a small validation set saturates while the model is still improving.

    Args:
        monitor: A logged metric. Higher is better, unless the module's `monitor_mode` is `min`.
    """

    def __init__(self, monitor: str = "val/score") -> None:
        self.monitor = monitor
        self.best_score = -math.inf
        self.best_step: int | None = None

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        path = Path(trainer.default_root_dir, BEST_CHECKPOINT)
        if path.exists():
            checkpoint = read_checkpoint(path)
            self.best_score = checkpoint["best_score"]
            self.best_step = checkpoint["global_step"]

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        value = trainer.callback_metrics.get(self.monitor)
        if trainer.sanity_checking or value is None:
            return
        # The epoch's loss is not logged yet, so divergence is detected in the weights.
        trained_parameters = (parameter for parameter in pl_module.parameters() if parameter.requires_grad)
        if not all(parameter.isfinite().all() for parameter in trained_parameters):
            raise InputError(DIVERGENCE_MESSAGE)
        score = to_signed_score(float(value), getattr(pl_module, "monitor_mode", "max"))
        if score >= self.best_score:
            self.best_score = score
            self.best_step = trainer.global_step
            self._save_checkpoint(trainer, BEST_CHECKPOINT, weights_only=True)

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if not math.isfinite(trainer.callback_metrics.get("train/loss", 0.0)):
            raise InputError(DIVERGENCE_MESSAGE)
        self._save_checkpoint(trainer, LAST_CHECKPOINT, weights_only=False)

    def _save_checkpoint(self, trainer: pl.Trainer, name: str, weights_only: bool) -> None:
        # With weights_only, Lightning calls no callback's on_save_checkpoint.
        entries = {
            "best_score": self.best_score,
            "best_step": self.best_step,
            "stopped_early": trainer.should_stop,
        }
        trainer.save_checkpoint(Path(trainer.default_root_dir, name), weights_only, storage_options=entries)


def recover_checkpoints(run_directory: Path) -> None:
    """Rename damaged checkpoints, and leave a state from which training recomputes them."""
    best_path = run_directory / BEST_CHECKPOINT
    last_path = run_directory / LAST_CHECKPOINT
    for path in (best_path, last_path):
        if is_damaged(path):
            backup_path = path.replace(path.with_name(f"{path.name}.damaged"))
            log_warning(f"{path} is damaged. It was renamed to {backup_path.name}, and will be recomputed.")
    if best_path.exists() or not last_path.exists():
        return
    last = read_checkpoint(last_path)
    if last.get("best_step") == last["global_step"]:
        best = {key: value for key, value in last.items() if key not in RESUME_ONLY_KEYS}
        AtomicCheckpointIO().save_checkpoint(best, best_path)
    elif last["best_score"] > -math.inf:
        backup_path = last_path.replace(last_path.with_name(f"{LAST_CHECKPOINT}.previous"))
        log_warning(
            f"The weights of {best_path} are from an earlier step than {LAST_CHECKPOINT}, so training "
            f"restarts from epoch 1. {LAST_CHECKPOINT} was renamed to {backup_path.name}."
        )


class EpochSeeder(pl.Callback):
    """Seeds torch at the start of each epoch, so that a resumed run draws what an uninterrupted one would."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_epoch_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        torch.manual_seed(hash((self.seed, trainer.current_epoch, trainer.global_rank)))


class EpochHistory(pl.Callback):
    """Prints a line for each epoch, and stores the run's history in its checkpoints.

    Attributes:
        history: For each epoch, the logged metrics, its `seconds`, and the `data_seconds` of those that were
            spent waiting for batches.
    """

    def __init__(self) -> None:
        self.history: list[dict[str, float]] = []
        self._epoch_start_time = 0.0
        self._batch_end_time = 0.0
        self._data_seconds = 0.0
        self._is_validated = False

    @property
    def state_key(self) -> str:
        return "Progress"  # the key in existing checkpoints

    def __setstate__(self, state: dict[str, Any]) -> None:
        suppress_lightning_warnings()  # in each process that DDP starts
        self.__dict__ |= state

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if trainer.is_global_zero:
            length = "One epoch" if trainer.max_epochs == 1 else f"Up to {trainer.max_epochs} epochs"
            log_info(f"{length} of {trainer.num_training_batches} steps.")

    def on_train_epoch_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._epoch_start_time = perf_counter()
        self._batch_end_time = self._epoch_start_time
        self._data_seconds = 0.0
        self._is_validated = False

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._is_validated = True

    def on_train_batch_start(self, *_: Any, **__: Any) -> None:
        self._data_seconds += perf_counter() - self._batch_end_time

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        self._batch_end_time = perf_counter()

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        metrics = {name: float(value) for name, value in sorted(trainer.callback_metrics.items())}
        if not self._is_validated:  # Lightning keeps the metrics of the previous validation
            metrics = {name: value for name, value in metrics.items() if not name.startswith("val/")}
        seconds = perf_counter() - self._epoch_start_time
        epoch = trainer.current_epoch + 1
        self.history.append(
            {"epoch": epoch, **metrics, "seconds": seconds, "data_seconds": self._data_seconds}
        )
        if trainer.is_global_zero:
            summary = "  ".join(f"{name} {metrics[name]:.3f}" for name in PRINTED_METRICS if name in metrics)
            log_info(f"epoch {epoch}/{trainer.max_epochs}  {summary}  {seconds:.0f} s")

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = state_dict["history"]
