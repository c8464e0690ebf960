"""`chimpbench train`."""

from chimpbench.config.composition import ConfigDir, compose_config
from chimpbench.config.overrides import Override, to_hydra_overrides
from chimpbench.config.schemas import OutputConfig
from chimpbench.console import log_info, print_result
from chimpbench.errors import InputError
from chimpbench.report.terminal import print_metrics
from chimpbench.runs.run_directory import DEFAULT_PARENT
from chimpbench.training.plan import StudyCache, find_run_directory, plan_run, require_effective_overrides
from chimpbench.training.run import RunResult, run_plan
from chimpbench.training.stored_settings import (
    CONTINUATION_MESSAGE,
    FIXED_SETTINGS,
    needs_fixed_settings,
    predates_derived_settings,
)


def train(*overrides: Override, config_dir: ConfigDir = None, **keywords: object) -> RunResult:
    """Train a model and test it on held-out recordings. See `chimpbench train --help`."""
    all_overrides = to_hydra_overrides([*overrides, keywords])
    config = compose_config("train", all_overrides, config_dir)
    if config.uses_launcher or config.uses_search:
        raise InputError("Launchers and searches run sweeps. Add -m, or from Python call chimpbench.sweep.")
    studies: StudyCache = {}
    requested = config.parse(OutputConfig).output_directory
    if needs_fixed_settings([config], [requested] if requested else DEFAULT_PARENT.glob("train-*")):
        fixed_config = compose_config("train", [FIXED_SETTINGS, *all_overrides], config_dir)
        if requested or predates_derived_settings(find_run_directory(fixed_config, studies).record):
            log_info(CONTINUATION_MESSAGE)
            config = fixed_config
    plan = plan_run(config, studies)
    plan.run_directory.check_contents()
    require_effective_overrides([plan])
    result = run_plan(plan)
    print_metrics(result.metrics)
    print_result(f"Results are in {result.out}")
    return result
