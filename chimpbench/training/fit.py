"""The Lightning part of `train`: from a plan to `best.ckpt`."""

import shutil
import sys
from collections.abc import Collection, Sequence
from typing import Literal

import pytorch_lightning as pl
from pytorch_lightning.loggers import Logger
from torch.multiprocessing import ProcessRaisedException

from chimpbench.checkpoints.io import load_checkpoint, read_checkpoint
from chimpbench.checkpoints.rebuild import require_trusted_targets
from chimpbench.config.keys import select_value
from chimpbench.console import log_info
from chimpbench.errors import InputError
from chimpbench.files import hash_json
from chimpbench.inference.progress_markers import PROGRESS_DIRECTORY
from chimpbench.media.cache import Cache
from chimpbench.models import BaseModule
from chimpbench.models.base import get_monitor_mode
from chimpbench.networks import Network
from chimpbench.runtime.devices import translate_oom_error
from chimpbench.tasks import TrainingPlan
from chimpbench.training.callbacks import (
    BEST_CHECKPOINT,
    LAST_CHECKPOINT,
    BestAndLastCheckpoint,
    DeferredCheckpointWrites,
    EpochHistory,
    EpochSeeder,
    recover_checkpoints,
    suppress_lightning_warnings,
)
from chimpbench.training.device_config import DeviceConfig
from chimpbench.training.loggers import build_loggers
from chimpbench.training.time_estimate import TimeEstimate
from chimpbench.training.weight_averaging import MovingAverageWeights


def fit_model(plan: TrainingPlan, loggers: list[Logger]) -> list[dict[str, float]]:
    """Train, continuing from `last.ckpt` if there is one. Return the logged values of each epoch."""
    directory = plan.run_directory.path
    recover_checkpoints(directory)
    last_path = directory / LAST_CHECKPOINT
    is_complete = False
    if last_path.exists():
        last = read_checkpoint(last_path)
        is_complete = last["stopped_early"] or last["epoch"] + 1 >= plan.config.trainer.max_epochs
    if not is_complete:
        _run_trainer(plan, loggers)
    if not (directory / BEST_CHECKPOINT).exists():
        raise InputError(
            f"{plan.config.monitor} was never logged, so there is no best checkpoint. Check trainer.*."
        )
    return read_checkpoint(last_path)["callbacks"][EpochHistory().state_key]["history"]


def validate_plans(plans: Sequence[TrainingPlan], check_devices: bool = True) -> None:
    """Build every distinct component without pretrained weights, so that errors come before any training.

    Args:
        plans: The runs.
        check_devices: False if they will run on another machine.
    """
    networks: dict[str, Network] = {}
    for plan in plans:
        values = plan.components.flat_values
        has_init = any(value for key, value in values.items() if key.endswith(".init"))
        network_key = hash_json(
            [
                select_value(plan.components.values, "model.network"),
                dict(plan.model.network_arguments),
                [value for key, value in values.items() if key.endswith(".init")],
                plan.split.assignments.to_dict() if has_init else None,
            ]
        )
        try:
            if network_key not in networks:
                networks = {network_key: plan.task.build_network(plan, pretrained=False)[0]}
            _validate_components(plan, networks[network_key], check_devices)
        except InputError as error:
            raise InputError(f"In the run {plan.run_directory.path.name}: {error}") from None


def get_plan_monitor_mode(plan: TrainingPlan) -> Literal["min", "max"]:
    """Return `max` if a higher value of the run's `monitor` is better."""
    return get_monitor_mode(plan.components.get_component("evaluator").instantiate(), plan.config.monitor)


def _validate_components(plan: TrainingPlan, network: Network, check_devices: bool) -> None:
    trainer_config = plan.config.trainer
    if not check_devices:
        trainer_config = trainer_config.model_copy(update={"accelerator": "cpu", "devices": 1})
    device_config = DeviceConfig.from_config(trainer_config)
    _build_trainer(plan, device_config, build_loggers(plan))
    _build_lightning_objects(plan, network, (), device_config)


def _build_lightning_objects(
    plan: TrainingPlan, network: Network, training_digests: Collection[str], device_config: DeviceConfig
) -> tuple[BaseModule, pl.LightningDataModule]:
    """Return the module and the datamodule. Raises InputError for what would fail only after decoding."""
    require_trusted_targets(network.export_config(), plan.trusted_modules)
    cache = Cache.from_config(plan.config.cache.directory, plan.config.cache.max_gb)
    datamodule = plan.task.build_datamodule(plan, network, cache, device_config.create_executor())
    module = plan.task.build_module(plan, network, training_digests)
    if not isinstance(module, BaseModule):
        raise InputError("model.module._target_ must be a subclass of chimpbench.models.BaseModule.")
    module.validate_components()
    return module, datamodule


def _run_trainer(plan: TrainingPlan, loggers: list[Logger]) -> None:
    directory = plan.run_directory.path
    last_path = directory / LAST_CHECKPOINT
    device_config = DeviceConfig.from_config(plan.config.trainer)
    trainer = _build_trainer(plan, device_config, loggers)
    pl.seed_everything(plan.config.seed, verbose=False)
    if last_path.exists():
        log_info(f"Continuing from {last_path}.")
        checkpoint = load_checkpoint(last_path, plan.trusted_modules)
        network = checkpoint.network.train()
        training_digests = checkpoint.training_digests
    else:
        network, training_digests = plan.task.build_network(plan)
    module, datamodule = _build_lightning_objects(plan, network, training_digests, device_config)
    # If a damaged checkpoint is being recomputed, the earlier test scores are of other weights.
    shutil.rmtree(directory / "predictions" / PROGRESS_DIRECTORY, ignore_errors=True)

    device = device_config.device
    devices = f"{trainer.world_size} x {device.type}" if trainer.world_size > 1 else device
    log_info(f"Training on {devices}, in {device_config.precision}.")
    try:
        with translate_oom_error("Lower data.batch_size, or the model's chunk or size"):
            resume_path = last_path if last_path.exists() else None
            trainer.fit(module, datamodule=datamodule, ckpt_path=resume_path, weights_only=True)
    except ProcessRaisedException as error:  # only the traceback of another process's error is available
        for error_type in (InputError, OSError):
            _, separator, message = str(error).rpartition(f"{error_type.__name__}: ")
            if separator:
                raise error_type(message.strip()) from None
        raise
    except SystemExit:  # Lightning's response to Ctrl-C and to SIGTERM, which would exit with status 0
        raise KeyboardInterrupt from None


def _build_trainer(plan: TrainingPlan, device_config: DeviceConfig, loggers: list[Logger]) -> pl.Trainer:
    config = plan.config
    world_size = len(device_config.indices)
    if config.data.batch_size % world_size:
        raise InputError(f"{world_size} devices share each batch. Make data.batch_size a multiple of that.")
    validation_period = config.composed.flat_values.get("trainer.check_val_every_n_epoch")
    if isinstance(validation_period, int) and validation_period > config.trainer.max_epochs:
        raise InputError(
            f"trainer.check_val_every_n_epoch={validation_period} exceeds "
            f"trainer.max_epochs={config.trainer.max_epochs}, so no epoch would be validated. Lower it."
        )
    suppress_lightning_warnings()
    user_callbacks = []
    for component in config.composed.list_components("callbacks"):
        # The shipped `mode: max` follows the monitor, which may be a metric for which lower is better.
        if component.node.get("monitor") == config.monitor and component.node.get("mode") == "max":
            component = component.replace_arguments(mode=get_plan_monitor_mode(plan))
        user_callbacks.append(component.instantiate())
    callbacks = [
        EpochSeeder(config.seed),
        EpochHistory(),
        TimeEstimate(),
        *([MovingAverageWeights()] if config.weight_averaging else []),
        *user_callbacks,
        DeferredCheckpointWrites(),
        BestAndLastCheckpoint(config.monitor),
    ]
    component = config.composed.get_component("trainer").replace_arguments(
        callbacks=callbacks,
        logger=loggers or False,
        default_root_dir=str(plan.run_directory.path),
        enable_progress_bar=config.trainer.enable_progress_bar and sys.stderr.isatty(),
        **device_config.get_trainer_arguments(),
    )
    return component.instantiate()
