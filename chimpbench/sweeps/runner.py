"""Planning and executing the runs of a sweep, each in its own directory."""

import re
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from chimpbench.config.composed_config import ComposedConfig
from chimpbench.config.keys import is_under
from chimpbench.console import log_info, log_warning
from chimpbench.errors import InputError
from chimpbench.files import hash_json, write_text
from chimpbench.runs.record import read_record
from chimpbench.runs.run_directory import DirectoryLockedError
from chimpbench.sweeps.launcher import Job, launch_jobs
from chimpbench.sweeps.search_space import check_run_count
from chimpbench.tasks import TrainingPlan
from chimpbench.training.plan import (
    StudyCache,
    compute_effective_identity,
    find_inactive_plan_keys,
    list_test_groups,
    plan_run,
    require_effective_overrides,
)
from chimpbench.training.run import has_finished, run_plan, write_run_record

MAX_NAME_LENGTH = 100


@dataclass
class SweepRunner:
    """The runs in a sweep's directory.

    Attributes:
        swept_keys: The keys from whose values a run's directory is named.
    """

    directory: Path
    swept_keys: Sequence[str]
    _studies: StudyCache = field(default_factory=dict)
    _registered_count: int = 0

    def plan_runs(
        self, configs: Sequence[ComposedConfig], check_overrides: bool = False
    ) -> list[TrainingPlan]:
        """Validate every run, and write nothing. Runs that would train the same model become one.

        Args:
            configs: One for each run.
            check_overrides: Whether to reject an override that affects none of them.
        """
        configs = [expanded for config in configs for expanded in self._expand_test_groups(config)]
        check_run_count(len(configs))
        all_plans = [self._plan_run(config) for config in configs]
        existing_paths = {
            hash_json(read_record(path).get("identity")): path for path in self.directory.glob("*/")
        }
        plans: dict[str, TrainingPlan] = {}
        effective_identities = set()
        used_names = set()
        for plan in all_plans:
            identity = hash_json(plan.run_directory.identity)
            effective_identity = hash_json(compute_effective_identity(plan))
            is_duplicate = effective_identity in effective_identities and identity not in existing_paths
            if identity in plans or is_duplicate:
                continue
            effective_identities.add(effective_identity)
            name = self._get_run_name(plan)
            if name.casefold() in used_names or len(name) == MAX_NAME_LENGTH:
                name = f"{name}-{identity[:6]}"
            used_names.add(name.casefold())
            plans[identity] = _move_plan(
                plan, existing_paths.get(identity, self.directory / name), self._studies
            )
        if check_overrides and not plans.keys() & existing_paths.keys():
            require_effective_overrides(all_plans)
        if merged_count := len(all_plans) - len(plans):
            log_info(
                f"{merged_count} runs differ from others only in keys that they ignore, and are omitted."
            )
        if pending := [plan for plan in plans.values() if not has_finished(plan)]:
            from chimpbench.training.fit import validate_plans

            validate_plans(pending, check_devices=not pending[0].config.composed.uses_launcher)
        return list(plans.values())

    def execute_runs(self, plans: Sequence[TrainingPlan]) -> None:
        """Execute the unfinished runs, here or through the launcher. A failure stops no other run."""
        pending = [plan for plan in plans if self._register_run(plan)]
        if finished_count := sum(map(has_finished, plans)):
            log_info(f"{finished_count} of {len(plans)} runs have already finished.")
        # A run that keeps killing the process, as by using all the memory, must not block the rest.
        pending.sort(key=lambda plan: plan.run_directory.record.get("attempts", 0) > 1)
        if pending and pending[0].config.composed.uses_launcher:
            self._launch_runs(pending)
            return
        for index, plan in enumerate(pending, start=1):
            log_info(f"Run {index} of {len(pending)}: {plan.run_directory.path.name}")
            try_run_plan(plan)

    def _plan_run(self, config: ComposedConfig) -> TrainingPlan:
        try:
            return plan_run(config.replace_values({"out": str(self.directory)}), self._studies)
        except InputError as error:
            raise InputError(
                f"In the run {format_run_name(self._get_swept_values(config))}: {error}"
            ) from None

    def _get_swept_values(self, config: ComposedConfig) -> dict[str, str]:
        return {key: value for key, value in config.overrides.items() if key in self.swept_keys}

    def _get_run_name(self, plan: TrainingPlan) -> str:
        config = plan.config.composed
        ignored_keys = [*plan.task.list_unused_keys(config), *find_inactive_plan_keys(plan)]
        values = self._get_swept_values(config)
        return format_run_name(
            {key: values[key] for key in values if not is_under(key.replace("/", "."), ignored_keys)}
        )

    def _expand_test_groups(self, config: ComposedConfig) -> list[ComposedConfig]:
        configs = []
        for group in list_test_groups(config, self._studies):
            overrides = config.overrides | {"split.test": group}
            configs.append(replace(config.replace_values({"split.test": group}), overrides=overrides))
            self.swept_keys = list(dict.fromkeys([*self.swept_keys, "split.test"]))
        return configs or [config]

    def _register_run(self, plan: TrainingPlan) -> bool:
        """Write the run's record, and return whether it is left to execute."""
        self._registered_count += 1
        try:
            with plan.run_directory.lock_directory():
                is_pending = not has_finished(plan)
                status = {"status": "waiting"} if is_pending else {}
                write_run_record(plan, cell=self._registered_count, **status)
                return is_pending
        except DirectoryLockedError:
            log_info(f"{plan.run_directory.path.name} is still running from an earlier launch.")
            return False

    def _launch_runs(self, plans: Sequence[TrainingPlan]) -> None:
        jobs = [Job(plan.run_directory.path.name, "run", plan.config.composed) for plan in plans]
        for plan, error in zip(plans, launch_jobs(jobs, self.directory), strict=True):
            if error and plan.run_directory.record.get("status") in ("waiting", "started"):
                with suppress(DirectoryLockedError), plan.run_directory.lock_directory():
                    _record_failure(plan, error, error)


def try_run_plan(plan: TrainingPlan) -> bool:
    """Execute one run, and keep the traceback of any failure. Return whether it succeeded completely."""
    try:
        return not run_plan(plan).failed
    except DirectoryLockedError as error:
        log_warning(str(error))
    except Exception as error:
        _record_failure(plan, str(error) or type(error).__name__, traceback.format_exc())
    return False


def format_run_name(values: Mapping[str, str]) -> str:
    """Return a name such as `model-audio_split.test-2013`. Hydra's grammar rejects a path with `=` in it."""
    name = (
        "_".join(f"{key.rpartition('/')[2]}-{_format_run_value(value)}" for key, value in values.items())
        or "run"
    )
    return re.sub(r"[^\w.+-]+", "-", name).strip("-.").encode()[:MAX_NAME_LENGTH].decode(errors="ignore")


def _format_run_value(value: str) -> str:
    """Return `value`, or each item of a list, without its directories."""
    if value.startswith("[") and "/" in value:
        return "+".join(Path(item).name for item in value.strip("[]").split(","))
    return "none" if value == "[]" else Path(value).name


def _move_plan(plan: TrainingPlan, path: Path, studies: StudyCache) -> TrainingPlan:
    """Return `plan` with `path` as its directory, and with the split that is stored there, if any."""
    composed = plan.config.composed.replace_values({"out": str(path)})
    run_directory = replace(plan.run_directory, path=path)
    run_directory.check_contents()
    if run_directory.record:
        return plan_run(composed, studies)
    config = plan.config.model_copy(update={"composed": composed, "output_directory": path})
    return replace(plan, config=config, run_directory=run_directory)


def _record_failure(plan: TrainingPlan, message: str, details: str) -> None:
    write_text(plan.run_directory.path / "error.txt", details)
    plan.run_directory.update_record(status="failed", error=message, attempts=0)
    log_warning(f"{plan.run_directory.path.name} failed: {message}")
