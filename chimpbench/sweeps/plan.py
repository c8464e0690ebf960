"""A whole sweep: a grid or a search, from its overrides to its report."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from chimpbench.config.composed_config import ComposedConfig
from chimpbench.config.composition import ConfigDir, compose_config
from chimpbench.config.constraints import to_absolute_path
from chimpbench.config.keys import flatten_config
from chimpbench.config.overrides import Override, to_hydra_overrides
from chimpbench.config.schemas import DataConfig
from chimpbench.console import log_info
from chimpbench.report.writing import write_report
from chimpbench.runs.run_directory import RunDirectory, resolve_output_directory
from chimpbench.sweeps.launcher import check_launcher
from chimpbench.sweeps.optuna_search import OptunaSearch
from chimpbench.sweeps.runner import SweepRunner
from chimpbench.sweeps.search_space import SweepParameter, expand_grid, parse_sweep_parameters
from chimpbench.tasks import TrainingPlan
from chimpbench.training.run import has_finished
from chimpbench.training.stored_settings import CONTINUATION_MESSAGE, FIXED_SETTINGS, needs_fixed_settings


@dataclass(frozen=True)
class SweepResult:
    """What `sweep`, `evaluate_each` and `demo` return.

    Attributes:
        out: The directory that holds a directory for each run, and the report.
        results: The contents of `results.csv`.
        failed: The runs that did not finish, or could not score every test recording.
    """

    out: Path
    results: pd.DataFrame
    failed: list[str]


class SweepPlan:
    """A grid or a search. The constructor composes the configs, and only `execute_runs` writes files.

    Attributes:
        first_config: The config with the first value of each override.
    """

    _runner: SweepRunner
    _search: OptunaSearch | None
    _plans: list[TrainingPlan]

    def __init__(self, overrides: Sequence[Override], config_dir: ConfigDir) -> None:
        self.parameters = parse_sweep_parameters(to_hydra_overrides(overrides, sweep=True))
        first_overrides = [parameter.overrides[0] for parameter in self.parameters]
        self.first_config = compose_config("train", first_overrides, config_dir)
        check_launcher(self.first_config)

        overridden_keys = {parameter.key for parameter in self.parameters}
        sweeper_params = flatten_config(self.first_config.sweeper.get("params") or {})
        sweeper_overrides = [f"{key}={values}" for key, values in sweeper_params.items()]
        for parameter in parse_sweep_parameters(to_hydra_overrides(sweeper_overrides, sweep=True)):
            if parameter.key not in overridden_keys:
                self.parameters.append(parameter)

        self._config_dir = config_dir
        self._compose_runs()

    def plan_runs(self, directory: Path) -> None:
        """Validate every run, for a sweep in `directory`."""
        # Added runs get the same defaults, so that they can be compared with the stored ones.
        if needs_fixed_settings(self._configs, directory.glob("*/")):
            log_info(CONTINUATION_MESSAGE)
            self.parameters += parse_sweep_parameters([FIXED_SETTINGS])
            self._compose_runs()
        self._runner = SweepRunner(
            directory, [parameter.key for parameter in self.parameters if parameter.is_swept]
        )
        self._plans = self._runner.plan_runs(self._configs, check_overrides=True)

    def execute_runs(self) -> SweepResult:
        """Execute the runs, and write the report."""
        if self._search:
            from chimpbench.training.fit import get_plan_monitor_mode

            self._plans = self._search.run_trials(self._runner, get_plan_monitor_mode(self._plans[0]))
        else:
            self._runner.execute_runs(self._plans)
        failed = [plan.run_directory.path.name for plan in self._plans if not has_finished(plan)]
        directory = self._runner.directory
        return SweepResult(directory, write_report(directory), list(dict.fromkeys(failed)))

    def _compose_runs(self) -> None:
        self._search = None
        if self.first_config.uses_search:
            self._search = OptunaSearch(self.parameters, self.first_config, self._config_dir)
        runs = self._search.list_extreme_runs() if self._search else expand_grid(self.parameters)
        self._configs = [compose_config("train", run_overrides, self._config_dir) for run_overrides in runs]


def find_sweep_directory(parameters: Sequence[SweepParameter], config: ComposedConfig) -> RunDirectory:
    """Return a sweep's directory. Its default name omits the swept overrides, so that it can be extended."""
    shared_overrides = [
        parameter.overrides
        for parameter in parameters
        if not parameter.is_swept and not parameter.key.startswith("hydra")
    ]
    values = config.flat_values
    requested = None if values["out"] is None else to_absolute_path(values["out"])
    sources = config.parse(DataConfig, "data").roots
    return RunDirectory(
        resolve_output_directory(requested, "sweep", {"shared": shared_overrides}, sources), "sweep", {}
    )
