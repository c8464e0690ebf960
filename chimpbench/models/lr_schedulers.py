"""Learning-rate schedules. Each is stepped after every optimizer step, except `PlateauSchedule`."""

import math
from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import Field
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, ReduceLROnPlateau

from chimpbench.config.constraints import (
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    Probability,
    validate_arguments,
)

SECOND_STAGE_FACTOR = 0.1
MAX_WARMUP_STEPS = 50
MIN_TIMEOUT_STEPS = 75  # fewer steps change a model less than a validation's noise
# Without a better score, however the loss falls. It leaves time to anneal before the default early stopping.
MAX_VALIDATIONS_WITHOUT_GAIN = 8


class WarmupSchedule(LambdaLR):
    """A linear warm-up over `warmup_fraction` of `total_steps`, times `compute_decay(step)`."""

    def __init__(
        self,
        optimizer: Optimizer,
        total_steps: int,
        warmup_fraction: float,
        compute_decay: Callable[[int], float],
    ) -> None:
        warmup_steps = max(1.0, warmup_fraction * total_steps)
        # A function has no state, so a checkpoint stores only the step.
        super().__init__(optimizer, lambda step: min(1.0, (step + 1) / warmup_steps) * compute_decay(step))


class ConstantSchedule(WarmupSchedule):
    """Keeps the optimizer's learning rate after the warm-up."""

    @validate_arguments
    def __init__(
        self, optimizer: Optimizer, total_steps: PositiveInt, warmup_fraction: Probability = 0.0
    ) -> None:
        super().__init__(optimizer, total_steps, warmup_fraction, lambda step: 1.0)


class CosineSchedule(WarmupSchedule):
    """Decays along half a cosine, to `final_lr` at the last step."""

    @validate_arguments
    def __init__(
        self,
        optimizer: Optimizer,
        total_steps: PositiveInt,
        warmup_fraction: Probability = 0.05,
        final_lr: PositiveFloat = 1e-5,
    ) -> None:
        final_factor = final_lr / optimizer.defaults["lr"]

        def compute_decay(step: int) -> float:
            cosine = math.cos(math.pi * _compute_progress(step, total_steps))
            return final_factor + (1 - final_factor) * (1 + cosine) / 2

        super().__init__(optimizer, total_steps, warmup_fraction, compute_decay)


class ExponentialSchedule(WarmupSchedule):
    """Decays by the same factor at every step, to `final_lr` at the last step."""

    @validate_arguments
    def __init__(
        self,
        optimizer: Optimizer,
        total_steps: PositiveInt,
        warmup_fraction: Probability = 0.0,
        final_lr: PositiveFloat = 1e-5,
    ) -> None:
        final_factor = final_lr / optimizer.defaults["lr"]
        super().__init__(
            optimizer,
            total_steps,
            warmup_fraction,
            lambda step: final_factor ** _compute_progress(step, total_steps),
        )


class TwoStageSchedule(WarmupSchedule):
    """Uses a tenth of the learning rate in the second half. A detector's backbone is frozen in the first."""

    @validate_arguments
    def __init__(
        self, optimizer: Optimizer, total_steps: PositiveInt, warmup_fraction: Probability = 0.0
    ) -> None:
        def compute_decay(step: int) -> float:
            return 1.0 if is_first_stage(step, total_steps) else SECOND_STAGE_FACTOR

        super().__init__(optimizer, total_steps, warmup_fraction, compute_decay)


class PlateauSchedule(ReduceLROnPlateau):
    """Multiplies the learning rate by `factor` after `patience` validations without an improvement."""

    @validate_arguments
    def __init__(
        self,
        optimizer: Optimizer,
        mode: Literal["min", "max"] = "max",
        factor: Probability = 0.7,
        patience: PositiveInt = 10,
    ) -> None:
        super().__init__(optimizer, mode, factor=factor, patience=patience)


class AdaptiveSchedule(LRScheduler):
    """Keeps the learning rate until validation stops improving, then anneals it linearly and ends the run.

    The annealing starts early enough to end by `total_steps` in any case.

    Args:
        optimizer: The optimizer.
        total_steps: The upper limit of the run's length.
        warmup_fraction: The fraction of `total_steps` in the linear warm-up, up to `MAX_WARMUP_STEPS`.
        final_lr: The learning rate of the last step.
        min_score_gain: The increase of the monitored metric that counts as an improvement.
        min_loss_gain: The fraction by which the validation loss must fall to count as one.
        timeout_fraction: The annealing starts after this fraction of the steps so far without either.
        annealing_fraction: The fraction of the whole run that the annealing takes.
    """

    @validate_arguments
    def __init__(
        self,
        optimizer: Optimizer,
        total_steps: PositiveInt,
        warmup_fraction: Probability = 0.05,
        final_lr: PositiveFloat = 1e-5,
        min_score_gain: NonNegativeFloat = 0.005,
        min_loss_gain: Probability = 0.05,
        timeout_fraction: Probability = 0.25,
        annealing_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.25,
    ) -> None:
        self.warmup_steps = min(max(1.0, warmup_fraction * total_steps), MAX_WARMUP_STEPS)
        self.final_factor = final_lr / optimizer.defaults["lr"]
        self.min_score_gain = min_score_gain
        self.min_loss_gain = min_loss_gain
        self.timeout_fraction = timeout_fraction
        self.annealing_fraction = annealing_fraction
        self.annealing_start_step = min(round(total_steps * (1 - annealing_fraction)), total_steps - 1)
        self.end_step = total_steps
        self.best_score = -math.inf
        self.best_loss = math.inf
        self.improvement_step = 0
        self.best_score_step = 0
        self.validation_step = 0
        super().__init__(optimizer)

    @property
    def is_finished(self) -> bool:
        """Whether the annealing is complete."""
        return self.last_epoch >= self.end_step

    def get_lr(self) -> list[float | Tensor]:
        step = self.last_epoch
        annealed_steps = max(0, step + 1 - self.annealing_start_step)
        progress = min(1.0, annealed_steps / (self.end_step - self.annealing_start_step))
        factor = min(1.0, (step + 1) / self.warmup_steps) * (1 - progress * (1 - self.final_factor))
        return [base_lr * factor for base_lr in self.base_lrs]

    def record_validation(self, score: float, loss: float) -> None:
        """Start the annealing if neither `score`, for which higher is better, nor `loss` is improving.

        The loss matters because the score of a small validation set saturates while the model still learns.
        """
        step = self.last_epoch
        interval = max(1, step - self.validation_step)
        self.validation_step = step
        if score > self.best_score + self.min_score_gain:
            self.best_score = score
            self.best_score_step = step
            self.improvement_step = step
        if loss < self.best_loss * (1 - self.min_loss_gain):
            self.best_loss = loss
            self.improvement_step = step
        timeout_steps = max(self.timeout_fraction * step, 2 * interval, MIN_TIMEOUT_STEPS)
        score_timeout_steps = max(timeout_steps, MAX_VALIDATIONS_WITHOUT_GAIN * interval)
        has_timed_out = (
            step - self.improvement_step >= timeout_steps
            or step - self.best_score_step >= score_timeout_steps
        )
        if step < self.annealing_start_step and has_timed_out:
            annealing_steps = step * self.annealing_fraction / (1 - self.annealing_fraction)
            self.annealing_start_step = step
            # The run can end only at a validation.
            self.end_step = min(self.end_step, step + interval * max(1, round(annealing_steps / interval)))


def is_first_stage(step: int, total_steps: int) -> bool:
    """Whether `step` is in the first half of a `TwoStageSchedule`."""
    return 2 * step < total_steps


def _compute_progress(step: int, total_steps: int) -> float:
    return min(1.0, step / max(1, total_steps - 1))
