"""The base class of the LightningModules: optimization, validation logging and the checkpoint record."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, ClassVar, Literal, Self, TypeVar

import numpy as np
import pytorch_lightning as pl
from pydantic import SkipValidation
from torch import Tensor, distributed, nn
from torch.optim import AdamW
from torch.optim.lr_scheduler import ReduceLROnPlateau
from typing_extensions import TypedDict

from chimpbench.checkpoints.io import RECORD_KEY, make_record
from chimpbench.config.constraints import PositiveFloat, PositiveInt, forwarded_arguments, validate_arguments
from chimpbench.config.derived_values import DERIVED_KEY
from chimpbench.data.base import BaseDataModule
from chimpbench.errors import InputError
from chimpbench.metrics.base import Evaluator, Metrics, normalize_metrics
from chimpbench.models.lr_schedulers import AdaptiveSchedule, CosineSchedule
from chimpbench.models.optimization import (
    OptimizerFactory,
    SchedulerFactory,
    build_optimizer,
    build_scheduler,
    get_factory_target,
)
from chimpbench.networks.base import Network
from chimpbench.networks.fine_tuning import fix_frozen_statistics, freeze_early_blocks

ValueT = TypeVar("ValueT")
EvaluatorFactory = Callable[..., Any]
# By stage and then by name, in the order in which they are applied. None is skipped.
Transforms = Mapping[str, Mapping[str, nn.Module | None] | None]

# The schedule's length if the trainer limits neither epochs nor steps; Lightning's default `max_epochs`.
DEFAULT_EPOCH_COUNT = 1000


@forwarded_arguments
class ModuleArguments(TypedDict, total=False):
    """The keyword arguments of `BaseModule`, so that a type checker sees them through `**kwargs`."""

    optimizer: OptimizerFactory | None
    lr_scheduler: SchedulerFactory | None
    backbone_lr: float | None
    trainable_blocks: int | None
    transforms: SkipValidation[Transforms | None]
    evaluator: EvaluatorFactory | None
    monitor: str
    training_digests: SkipValidation[Iterable[str]]
    model_name: str | None
    task_target: str | None
    derived_values: Mapping[str, Any] | None


class BaseModule(pl.LightningModule):
    """Trains a network, and stores in each checkpoint what `predict` needs to rebuild and use it.

    A subclass implements `training_step`, a `validation_step` that calls `record_validation_batch`, and
    `evaluate_outputs`. It must be trained with `trainer.fit(module, datamodule=...)`.

    Args:
        network: The network to train. It is the attribute `net`.
        optimizer: Called with the trainable parameters. None is AdamW with the model's default `lr`.
        lr_scheduler: Called with the optimizer, and with `total_steps` if it takes that. It is stepped after
            each optimizer step, or after each validation if it is a `ReduceLROnPlateau`. None disables it.
        backbone_lr: The learning rate of the network's pretrained backbones. None is the optimizer's.
        trainable_blocks: Train only this many last blocks of each of those backbones. None trains them all.
        transforms: The augmentations of each of `transform_stages`. None is the model's default.
        evaluator: An `Evaluator` subclass, or a `functools.partial` of one. None is the task's default.
        monitor: The logged metric that selects the best epoch.
        training_digests: Those of a checkpoint that the network starts from. The datamodule's are added.
        model_name: The name that predictions and reports show. None derives it from the network.
        task_target: The import path of the `Task` that predicts with the checkpoint.
        derived_values: By config key, each `value` that was derived from the data, and its `reason`.

    Attributes:
        monitor_mode: `max` if a higher `monitor` is better, and otherwise `min`.
        thresholds: By level, the parameters that turn scores into predictions, from the last validation.
        validation_metrics: By level, the metrics of the last validation.
    """

    transform_stages: ClassVar[tuple[str, ...]] = ("batch",)
    default_evaluator: ClassVar[type[Evaluator]]
    default_task_target: ClassVar[str]
    default_lr: ClassVar[float] = 0.001
    default_weight_decay: ClassVar[float] = 0.01

    datamodule: Any

    @validate_arguments
    def __init__(
        self,
        network: Network,
        *,
        optimizer: OptimizerFactory | None = None,
        lr_scheduler: SchedulerFactory | None = CosineSchedule,
        backbone_lr: PositiveFloat | None = None,
        trainable_blocks: PositiveInt | None = None,
        transforms: Transforms | None = None,
        evaluator: EvaluatorFactory | None = None,
        monitor: str = "val/score",
        training_digests: SkipValidation[Iterable[str]] = (),
        model_name: str | None = None,
        task_target: str | None = None,
        derived_values: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.net = network
        default_optimizer = partial(AdamW, lr=self.default_lr, weight_decay=self.default_weight_decay)
        self.optimizer_factory = optimizer or default_optimizer
        self.scheduler_factory = lr_scheduler
        self.backbone_lr = backbone_lr
        if (backbone_lr or trainable_blocks) and not network.list_backbones():
            key = "model.backbone_lr" if backbone_lr else "model.trainable_blocks"
            raise InputError(f"{key} has no effect, since this network trains no backbone. Remove it.")
        if trainable_blocks:
            for backbone in network.list_backbones():
                freeze_early_blocks(backbone, trainable_blocks)
                fix_frozen_statistics(backbone)
        self.transforms = self._build_stages(
            self.build_default_transforms() if transforms is None else transforms
        )
        self.evaluator_factory: EvaluatorFactory = evaluator or self.default_evaluator
        self.evaluator_class = get_evaluator_class(self.evaluator_factory)
        self.monitor = monitor
        self.monitor_mode = get_monitor_mode(self.evaluator_factory, monitor)
        self.training_digests = set(training_digests)
        self.model_name = model_name or self.get_default_model_name()
        self.task_target = task_target or self.default_task_target
        self.derived_values = dict(derived_values or {})
        self.thresholds: dict[str, dict[str, float]] = {}
        self.validation_metrics: dict[str, Metrics] = {}
        self._validation_outputs: dict[int, Any] = {}
        self._validation_losses: dict[int, tuple[float, float]] = {}
        self._best_score = -math.inf

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for backbone in self.net.list_backbones():
            fix_frozen_statistics(backbone)
        return self

    def group_parameters(self) -> list[Any]:
        """Return what the optimizer trains. With `backbone_lr`, the backbones are a separate group."""
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        if self.backbone_lr is None:
            return parameters
        in_backbone = {
            parameter for backbone in self.net.list_backbones() for parameter in backbone.parameters()
        }
        return [
            {"params": [parameter for parameter in parameters if parameter not in in_backbone]},
            {
                "params": [parameter for parameter in parameters if parameter in in_backbone],
                "lr": self.backbone_lr,
            },
        ]

    def build_default_transforms(self) -> Transforms:
        """Return the transforms that are used if the constructor gets none."""
        return {}

    def get_default_model_name(self) -> str:
        """Return the `model_name` that is used if the constructor gets none."""
        return type(self.net).__name__

    def validate_components(self) -> None:
        """Raise InputError if the optimizer or the scheduler cannot be built. This needs no trainer."""
        optimizer = build_optimizer(self.optimizer_factory, self.group_parameters(), fused=False)
        if self.scheduler_factory is not None:
            build_scheduler(self.scheduler_factory, optimizer, DEFAULT_EPOCH_COUNT, self.monitor_mode)

    def setup(self, stage: str) -> None:
        datamodule = getattr(self.trainer, "datamodule", None)
        if not isinstance(datamodule, BaseDataModule):
            raise InputError(
                f"{type(self).__name__} needs a chimpbench.data.BaseDataModule, not data loaders. "
                "Use trainer.fit(module, datamodule=datamodule)."
            )
        self.datamodule = datamodule
        self.training_digests |= datamodule.compute_training_digests()
        self._best_score = -math.inf

    @property
    def total_steps(self) -> int:
        """The number of optimizer steps in the whole run."""
        trainer = self.trainer
        epoch_count = trainer.max_epochs
        if epoch_count is None or epoch_count < 0:
            if trainer.max_steps > 0:
                return trainer.max_steps
            epoch_count = DEFAULT_EPOCH_COUNT
        # `estimated_stepping_batches` would start the loader before a resumed run has restored its epoch.
        steps_per_epoch = math.ceil(self.datamodule.steps_per_epoch / trainer.accumulate_grad_batches)
        return steps_per_epoch * max(1, epoch_count)

    def configure_optimizers(self) -> Any:
        # In 16-bit precision, Lightning cannot clip the gradients of a fused optimizer.
        fused = not self.trainer.gradient_clip_val
        optimizer = build_optimizer(self.optimizer_factory, self.group_parameters(), fused)
        if self.scheduler_factory is None:
            return optimizer
        scheduler = build_scheduler(self.scheduler_factory, optimizer, self.total_steps, self.monitor_mode)
        stepping: dict[str, object] = {"interval": "step"}
        if isinstance(scheduler, ReduceLROnPlateau):
            stepping = {"monitor": self.monitor, "frequency": self.trainer.check_val_every_n_epoch or 1}
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, **stepping}}

    def log_training_loss(self, loss: Tensor, batch_size: int) -> None:
        """Log `loss` as `train/loss`, averaged over the epoch and the processes."""
        self.log(
            "train/loss",
            loss,
            on_step=False,
            on_epoch=True,
            prog_bar=True,
            batch_size=batch_size,
            sync_dist=True,
        )

    def record_validation_batch(
        self, indices: Tensor, outputs: Iterable[Any], loss: Tensor, weight: float
    ) -> None:
        """Keep a batch's results until the end of the validation.

        Args:
            indices: Int [batch]: each example's index in the validation dataset.
            outputs: For each example, what `evaluate_outputs` needs.
            loss: The batch's mean loss.
            weight: Its weight in `val/loss`, such as the number of valid targets.
        """
        index_list = indices.tolist()
        self._validation_outputs.update(zip(index_list, outputs, strict=True))
        self._validation_losses[index_list[0]] = (float(loss), weight)

    def evaluate_outputs(self, outputs: Mapping[int, Any]) -> Metrics:
        """Set `thresholds` and `validation_metrics`, and return the main level's metrics with their `score`.

        A `loss` among them replaces the mean of the recorded losses.

        Args:
            outputs: The recorded outputs of all processes, by ascending index.
        """
        raise NotImplementedError

    def compute_metrics(self, evaluator: Evaluator) -> Metrics:
        """Return the metrics of `evaluator`, with its validation score as `score`."""
        metrics = normalize_metrics(evaluator.compute())
        return metrics | {"score": evaluator.compute_validation_score(metrics)}

    def tune_postprocessing(self) -> None:
        """Improve `thresholds` by a search that is too slow for every epoch. The best and the last get it."""

    def on_validation_epoch_end(self) -> None:
        outputs = gather_outputs(self._validation_outputs)
        losses = gather_outputs(self._validation_losses).values()
        self._validation_outputs.clear()
        self._validation_losses.clear()
        if self.trainer.sanity_checking:
            return
        metrics = self.evaluate_outputs(outputs)
        total_weight = sum(weight for _, weight in losses)
        mean_loss = sum(loss * weight for loss, weight in losses) / (total_weight or 1)
        values = {"val/loss": metrics.get("loss") or mean_loss}
        for name in ("score", *self.evaluator_class.validation_metrics):
            key = f"val/{name}"
            worst_value = 0.0 if get_monitor_mode(self.evaluator_factory, key) == "max" else math.inf
            value = metrics.get(name)
            if name in metrics or key == self.monitor:
                values[key] = worst_value if value is None else value
        for key, value in values.items():
            self.log(key, float(value), prog_bar=key == "val/score")

        # Callbacks compare the logged float32 values, so every epoch that they select is tuned.
        score = to_signed_score(float(np.float32(values[self.monitor])), self.monitor_mode)
        self._update_schedule(score, values["val/loss"])
        is_last_epoch = self.trainer.should_stop or self.current_epoch + 1 == self.trainer.max_epochs
        if score >= self._best_score or is_last_epoch:
            self._best_score = max(score, self._best_score)
            self.tune_postprocessing()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[RECORD_KEY] = make_record(
            self.net,
            self.model_name,
            self.task_target,
            self.thresholds,
            self.validation_metrics,
            sorted(self.training_digests),
        )
        checkpoint[RECORD_KEY][DERIVED_KEY] = self.derived_values

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # The weights may come from a run on other recordings, on which they must not be tested either.
        self.training_digests.update(checkpoint.get(RECORD_KEY, {}).get("seen", ()))

    def _update_schedule(self, score: float, loss: float) -> None:
        """Tell an `AdaptiveSchedule` the validation results, which are the same in every process."""
        scheduler = self.lr_schedulers()
        if isinstance(scheduler, AdaptiveSchedule) and self.trainer.state.fn == "fit":
            scheduler.record_validation(score, float(loss))
            self.trainer.should_stop |= scheduler.is_finished and scheduler.end_step < self.total_steps

    def _build_stages(self, transforms: Transforms) -> nn.ModuleDict:
        stages = nn.ModuleDict({stage: nn.Sequential() for stage in self.transform_stages})
        for stage, transforms_by_name in transforms.items():
            modules = [module for module in (transforms_by_name or {}).values() if module is not None]
            if stage in stages:
                stages[stage] = nn.Sequential(*modules)
            elif modules:
                raise InputError(
                    f"model.transforms.{stage}: {type(self).__name__} has no such stage. "
                    f"Use one of {', '.join(self.transform_stages)}."
                )
        return stages


def get_evaluator_class(factory: EvaluatorFactory) -> type[Evaluator]:
    """Return the class that `factory` instantiates. Raises InputError unless it is an `Evaluator`."""
    target = get_factory_target(factory)
    if not isinstance(target, type) or not issubclass(target, Evaluator):
        raise InputError("evaluator._target_ must be a subclass of chimpbench.metrics.Evaluator.")
    return target


def get_monitor_mode(evaluator_factory: EvaluatorFactory, monitor: str) -> Literal["min", "max"]:
    """Return `max` if a higher value of `monitor` is better. Raises InputError if it is not logged."""
    evaluator_class = get_evaluator_class(evaluator_factory)
    is_higher_better = {"val/score": True}
    for name in evaluator_class.validation_metrics:
        is_higher_better[f"val/{name}"] = evaluator_class.metric_info[name].higher_is_better
    is_higher_better["val/loss"] = False
    if monitor not in is_higher_better:
        raise InputError(f"monitor={monitor}: use one of {', '.join(is_higher_better)}.")
    return "max" if is_higher_better[monitor] else "min"


def to_signed_score(value: float, monitor_mode: str) -> float:
    """Return the monitored `value`, negated if necessary so that higher is better."""
    return value if monitor_mode == "max" else -value


def gather_outputs(outputs: dict[int, ValueT]) -> dict[int, ValueT]:
    """Return the union of every process's `outputs`, sorted by key."""
    outputs_by_rank: list[Any] = [outputs]
    if distributed.is_available() and distributed.is_initialized():
        outputs_by_rank = [None] * distributed.get_world_size()
        distributed.all_gather_object(outputs_by_rank, outputs)
    merged: dict[int, ValueT] = {}
    for rank_outputs in outputs_by_rank:
        merged |= rank_outputs
    return {index: merged[index] for index in sorted(merged)}
