"""`chimpbench train -m`."""

from chimpbench.config.composition import ConfigDir
from chimpbench.config.overrides import Override
from chimpbench.sweeps.plan import SweepPlan, SweepResult, find_sweep_directory


def sweep(*overrides: Override, config_dir: ConfigDir = None, **keywords: object) -> SweepResult:
    """Train every combination of the values in overrides such as `"model=audio,visual"`, then report."""
    plan = SweepPlan([*overrides, keywords], config_dir)
    directory = find_sweep_directory(plan.parameters, plan.first_config)
    directory.check_contents()
    plan.plan_runs(directory.path)
    with directory.lock_directory():
        return plan.execute_runs()
