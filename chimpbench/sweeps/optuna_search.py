"""`hydra/sweeper=optuna`: searching hyperparameters by validation score, in Hydra's sweep grammar."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import TYPE_CHECKING

from pydantic import Field, ValidationError

from chimpbench.config.composed_config import ComposedConfig
from chimpbench.config.composition import ConfigDir, compose_config
from chimpbench.config.constraints import PositiveInt
from chimpbench.config.error_messages import to_input_error
from chimpbench.config.keys import is_under
from chimpbench.config.schemas import Schema
from chimpbench.console import log_info, log_warning, print_result
from chimpbench.errors import InputError
from chimpbench.files import read_json
from chimpbench.sweeps.runner import SweepRunner
from chimpbench.sweeps.search_space import MAX_RUNS, SweepParameter, expand_grid
from chimpbench.tasks import TrainingPlan
from chimpbench.training.run import has_finished

if TYPE_CHECKING:
    from optuna import Trial

# These change a run's randomness, or what its score measures, so every trial runs all of their values.
REPEATED_KEYS = (
    "seed",
    "split",
    "level",
    "collar",
    "monitor",
    "data.root",
    "data.classes",
    "data.label_column",
    "data.train_fraction",
    "data.examples_per_class",
    "data.test_sources",
)


class SearchConfig(Schema):
    """The `hydra.sweeper` node."""

    n_trials: int = Field(ge=1, le=MAX_RUNS)
    n_startup_trials: PositiveInt
    n_jobs: PositiveInt
    seed: int = Field(ge=0, le=2**31)


class OptunaSearch:
    """Optuna's TPE over the swept overrides.

    It stores no state. Run again, it suggests the same trials, and finds their runs finished.
    """

    def __init__(
        self, parameters: Sequence[SweepParameter], config: ComposedConfig, config_dir: ConfigDir
    ) -> None:
        self.parameters = parameters
        self.config_dir = config_dir
        try:
            self.config = SearchConfig.model_validate(config.sweeper)
        except ValidationError as error:
            raise to_input_error(error, config.sweeper, "hydra.sweeper.{}".format) from None
        self.search_space = [
            parameter
            for parameter in parameters
            if parameter.is_swept and not is_under(parameter.key, REPEATED_KEYS)
        ]
        if not self.search_space:
            raise InputError(
                'Give the search something to vary, such as "model.head.dropout=interval(0,0.5)".'
            )
        for parameter in self.search_space:
            interval = parameter.interval
            if interval and (
                interval.start > interval.end or ("log" in interval.tags and interval.start <= 0)
            ):
                raise InputError(f"{parameter.key}: an interval must rise, and on a log scale start above 0.")

    def list_extreme_runs(self) -> list[list[str]]:
        """Return runs with every choice and both ends of every range, to validate before the first trial."""
        first_values = {parameter.key: parameter.overrides[0] for parameter in self.search_space}
        runs = []
        for parameter in self.search_space:
            overrides = parameter.overrides
            for override in [overrides[0], overrides[-1]] if parameter.is_ordered else overrides:
                runs += self._expand_trial(first_values | {parameter.key: override})
        return runs

    def run_trials(self, runner: SweepRunner, monitor_mode: str) -> list[TrainingPlan]:
        """Run the trials, `n_jobs` at a time, and print the best. `monitor_mode` is `min` or `max`."""
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(direction="maximize" if monitor_mode == "max" else "minimize")
        failure_score = 0.0 if monitor_mode == "max" else math.inf
        config = self.config
        plans: list[TrainingPlan] = []
        for start_index in range(0, config.n_trials, config.n_jobs):
            seed = config.seed * MAX_RUNS % 2**31 + start_index
            study.sampler = optuna.samplers.TPESampler(n_startup_trials=config.n_startup_trials, seed=seed)
            trials = [study.ask() for _ in range(min(config.n_jobs, config.n_trials - start_index))]
            plans_per_trial = [self._plan_trial(trial, runner) for trial in trials]
            batch = {plan.run_directory.path: plan for trial_plans in plans_per_trial for plan in trial_plans}
            runner.execute_runs(list(batch.values()))
            plans += batch.values()
            for trial, trial_plans in zip(trials, plans_per_trial, strict=True):
                study.tell(trial, _compute_objective(trial_plans, failure_score))
        overrides = study.best_trial.user_attrs["overrides"]
        print_result(
            f"Best of {len(study.trials)} trials on validation data ({study.best_value:.3f}): {overrides}"
        )
        return plans

    def _plan_trial(self, trial: "Trial", runner: SweepRunner) -> list[TrainingPlan]:
        choices = {parameter.key: _sample_override(trial, parameter) for parameter in self.search_space}
        trial.set_user_attr("overrides", " ".join(choices.values()))
        log_info(f"Trial {trial.number + 1} of {self.config.n_trials}: {trial.user_attrs['overrides']}")
        try:
            runs = self._expand_trial(choices)
            return runner.plan_runs(
                [compose_config("train", overrides, self.config_dir) for overrides in runs]
            )
        except InputError as error:  # each value was validated, but not with every other
            log_warning(str(error))
            return []

    def _expand_trial(self, choices: Mapping[str, str]) -> list[list[str]]:
        fixed = {key: SweepParameter(key, [override]) for key, override in choices.items()}
        return expand_grid([fixed.get(parameter.key, parameter) for parameter in self.parameters])


def _sample_override(trial: "Trial", parameter: SweepParameter) -> str:
    if interval := parameter.interval:
        is_log = "log" in interval.tags
        key = parameter.overrides[0].partition("=")[0]
        if isinstance(interval.start, int) and isinstance(interval.end, int):
            return f"{key}={trial.suggest_int(parameter.key, interval.start, interval.end, log=is_log)}"
        # Three significant digits keep directory names readable.
        value = float(f"{trial.suggest_float(parameter.key, interval.start, interval.end, log=is_log):.3g}")
        return f"{key}={min(max(value, interval.start), interval.end)}"
    if parameter.is_ordered:
        return parameter.overrides[trial.suggest_int(parameter.key, 0, len(parameter.overrides) - 1)]
    return trial.suggest_categorical(parameter.key, parameter.overrides)


def _compute_objective(plans: Sequence[TrainingPlan], failure_score: float) -> float:
    """Return the mean validation score, or `failure_score` so that the search avoids runs that fail."""
    if not plans or not all(map(has_finished, plans)):
        return failure_score
    return fmean(
        read_json(plan.run_directory.path / "metrics.json")[plan.config.monitor] or 0.0 for plan in plans
    )
