import numpy as np
import pytest
import torch

from chimpbench.models import (
    AdaptiveSchedule,
    ConstantSchedule,
    CosineSchedule,
    ExponentialSchedule,
    PlateauSchedule,
    TwoStageSchedule,
)


def make_optimizer():
    return torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0)


@pytest.mark.parametrize(
    ("schedule", "arguments", "expected"),
    [
        (ConstantSchedule, {"warmup_fraction": 0.8}, [0.25, 0.5, 0.75, 1, 1]),
        (CosineSchedule, {"warmup_fraction": 0, "final_lr": 0.2}, [1, 0.88284, 0.6, 0.31716, 0.2]),
        (CosineSchedule, {"warmup_fraction": 0.4, "final_lr": 0.2}, [0.5, 0.88284, 0.6, 0.31716, 0.2]),
        (ExponentialSchedule, {"final_lr": 1e-4}, [1, 0.1, 0.01, 0.001, 0.0001]),
        (AdaptiveSchedule, {"annealing_fraction": 0.4, "final_lr": 0.2}, [1, 1, 1, 0.6, 0.2]),
        (TwoStageSchedule, {}, [1, 1, 1, 0.1, 0.1]),
    ],
)
def test_learning_rate_at_each_step(schedule, arguments, expected):
    optimizer = make_optimizer()
    scheduler = schedule(optimizer, total_steps=5, **arguments)
    rates = []
    for _ in range(5):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    np.testing.assert_allclose(rates, expected, rtol=1e-4)


def test_plateau_reduces_rate_when_metric_stops_rising():
    optimizer = make_optimizer()
    scheduler = PlateauSchedule(optimizer, patience=1)
    for metric in (0.1, 0.2, 0.3, 0.3):
        scheduler.step(metric)
    assert optimizer.param_groups[0]["lr"] == 1
    scheduler.step(0.3)
    assert optimizer.param_groups[0]["lr"] == 0.7


def run_adaptive_schedule(get_score, get_loss, total_steps=3000, interval=100):
    """Return the learning rate of each step until the schedule finishes."""
    optimizer = make_optimizer()
    scheduler = AdaptiveSchedule(optimizer, total_steps, final_lr=0.01)
    rates = []
    while not scheduler.is_finished:
        for _ in range(interval):
            rates.append(optimizer.param_groups[0]["lr"])
            optimizer.step()
            scheduler.step()
        scheduler.record_validation(get_score(len(rates)), get_loss(len(rates)))
    return rates


def test_adaptive_schedule_anneals_after_validation_stops_improving():
    rates = run_adaptive_schedule(lambda step: min(step, 400) / 500, lambda step: 1.0)
    assert len(rates) == 800
    assert rates[600] == 1
    np.testing.assert_allclose(rates[601:], np.linspace(1, 0.01, 201)[2:])


@pytest.mark.parametrize(
    ("get_score", "get_loss", "expected_step_count"),
    [(lambda step: step / 3000, lambda step: 1.0, 3000), (lambda step: 1.0, lambda step: 1 / step, 1200)],
)
def test_a_falling_loss_extends_a_run_but_anneals_before_early_stopping(
    get_score, get_loss, expected_step_count
):
    rates = run_adaptive_schedule(get_score, get_loss)
    assert len(rates) == expected_step_count
    assert rates[-1] == pytest.approx(0.01)
