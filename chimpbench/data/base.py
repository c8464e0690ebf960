"""The base class of the datamodules: epoch length, data loaders and distribution over processes."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pytorch_lightning as pl
import torch
from joblib import cpu_count
from pydantic import SkipValidation
from torch.utils.data import DataLoader, DistributedSampler, default_collate
from typing_extensions import TypedDict

from chimpbench.config.constraints import (
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Seed,
    forwarded_arguments,
    validate_arguments,
)
from chimpbench.data.samplers import BatchedDataset, EpochOffsetSampler
from chimpbench.errors import InputError
from chimpbench.media.cache import Cache
from chimpbench.networks.base import Network
from chimpbench.runtime.devices import DeviceExecutor
from chimpbench.study.splits import Split
from chimpbench.study.tracks import TracksByLevel
from chimpbench.study.validated_study import ValidatedStudy

MAX_DEFAULT_WORKERS = 8


@forwarded_arguments
class LoaderArguments(TypedDict, total=False):
    """The keyword arguments of `BaseDataModule` whose defaults no datamodule changes, for type checkers."""

    cache: SkipValidation[Cache | None]
    executor: SkipValidation[DeviceExecutor | None]
    steps_per_epoch: int | None
    num_workers: int | None
    seed: int


class EpochArguments(LoaderArguments, total=False):
    """Also those that only `DetectionDataModule` changes."""

    passes_per_epoch: float
    max_steps: int


class DataModuleArguments(EpochArguments, total=False):
    """All the keyword arguments of `BaseDataModule` after `levels`."""

    batch_size: int
    min_steps: int


class BaseDataModule(pl.LightningDataModule):
    """Loads a split's training and validation recordings in the form that a network takes.

    A subclass fills the cache in `prepare_data`, and creates its two datasets in `setup`.

    Args:
        study: The recordings and their annotations.
        split: Which recordings to train and validate on.
        network: The network that will be trained.
        levels: The levels to validate at, each with its tracks by file. None derives them from `network`.
        cache: Stores decoded media and frozen features. None is the default cache.
        executor: Computes frozen features. None uses the trainer's device.
        batch_size: Examples per step, over all processes.
        passes_per_epoch: How many times an epoch covers the reviewed training data, on average.
        min_steps: The lower limit of the epoch length that follows from `passes_per_epoch`.
        max_steps: Its upper limit.
        steps_per_epoch: The epoch length, in place of those three.
        num_workers: Loader processes. None is up to 8 for an NVIDIA GPU, and otherwise 0.
        seed: Determines every training example.

    Attributes:
        train_dataset: Maps any index to a random example. It has `count_examples(passes)`.
        val_dataset: Its examples have an `index`. It has `list_batches(batch_size)`.
    """

    train_dataset: Any
    val_dataset: Any

    @validate_arguments
    def __init__(
        self,
        study: ValidatedStudy,
        split: SkipValidation[Split],
        network: Network,
        levels: SkipValidation[TracksByLevel | None] = None,
        cache: SkipValidation[Cache | None] = None,
        executor: SkipValidation[DeviceExecutor | None] = None,
        batch_size: PositiveInt = 16,
        passes_per_epoch: PositiveFloat = 2.0,
        min_steps: PositiveInt = 25,
        max_steps: PositiveInt = 400,
        steps_per_epoch: PositiveInt | None = None,
        num_workers: NonNegativeInt | None = None,
        seed: Seed = 0,
    ) -> None:
        super().__init__()
        self.study = study
        self.split = split
        self.network = network
        self.levels = levels or {network.level: None}
        self.cache = cache or Cache.from_config()
        self.batch_size = batch_size
        self.passes_per_epoch = passes_per_epoch
        self.min_steps = min_steps
        self.max_steps = max_steps
        self.num_workers = num_workers
        self.seed = seed
        self.train_files = split.list_files("train")
        self.val_files = split.list_files("val")
        self._executor = executor
        self._fixed_steps_per_epoch = steps_per_epoch

    @property
    def steps_per_epoch(self) -> int:
        """The number of batches in an epoch. Unless it is fixed, it is known only after `setup`."""
        if self._fixed_steps_per_epoch is not None:
            return self._fixed_steps_per_epoch
        step_count = math.ceil(self.train_dataset.count_examples(self.passes_per_epoch) / self.batch_size)
        return min(max(step_count, self.min_steps), self.max_steps)

    @property
    def executor(self) -> DeviceExecutor:
        """The executor of frozen features, on this process's device."""
        if self.trainer is None:
            return self._executor or DeviceExecutor.from_names()
        device = self.trainer.strategy.root_device
        if self._executor is None:
            return DeviceExecutor.from_names(str(device))
        return replace(self._executor, device=device) if self.trainer.world_size > 1 else self._executor

    def compute_training_digests(self) -> set[str]:
        """Return the entries by which a checkpoint recognises the training and validation recordings."""
        contents = self.study.contents
        return {
            *self.study.source_entries,
            *contents.make_entries(self.train_files, "train"),
            *contents.make_entries(self.val_files, "val"),
        }

    def get_collate_function(self) -> Callable[[list[Any]], Any]:
        """Return the function that stacks training examples into a batch."""
        return default_collate

    def train_dataloader(self) -> DataLoader[Any]:
        rank, world_size = self._get_rank_and_world_size()
        if self.batch_size % world_size:
            raise InputError(f"batch_size={self.batch_size} must be a multiple of the {world_size} devices.")
        example_count = self.steps_per_epoch * self.batch_size
        sampler = EpochOffsetSampler(example_count, self._get_first_epoch(), rank, world_size)
        batch_size = self.batch_size // world_size
        options = self._get_loader_options()
        options["collate_fn"] = self.get_collate_function()
        return DataLoader(self.train_dataset, batch_size, sampler=sampler, **options)

    def val_dataloader(self) -> DataLoader[Any]:
        rank, world_size = self._get_rank_and_world_size()
        dataset = BatchedDataset(self.val_dataset, self.val_dataset.list_batches(self.batch_size))
        # The sampler repeats batches so that all processes get as many. The module counts each index once.
        sampler: DistributedSampler[int] = DistributedSampler(dataset, world_size, rank, shuffle=False)
        return DataLoader(dataset, batch_size=None, sampler=sampler, **self._get_loader_options())

    def _get_rank_and_world_size(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

    def _get_first_epoch(self) -> int:
        """Return the epoch whose examples the workers prefetch, before Lightning sets the sampler's."""
        if self.trainer is None:
            return 0
        # On resuming, `current_epoch` is still the epoch that the checkpoint completed.
        return self.trainer.current_epoch + 1 if self.trainer.ckpt_path else self.trainer.current_epoch

    def _get_loader_options(self) -> dict[str, Any]:
        is_cuda = self.trainer is not None and self.trainer.strategy.root_device.type == "cuda"
        worker_count = self.num_workers
        if worker_count is None:
            # On a CPU, workers would only take cores from the network.
            worker_count = min(MAX_DEFAULT_WORKERS, cpu_count() - 1) if is_cuda else 0
        return {
            "num_workers": worker_count,
            "persistent_workers": worker_count > 0,
            "pin_memory": is_cuda,
            # Otherwise creating an iterator would draw from the global generator.
            "generator": torch.Generator(),
        }
