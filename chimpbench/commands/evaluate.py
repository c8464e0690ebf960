"""`chimpbench evaluate`."""

from chimpbench.config.composition import ConfigDir, compose_config, load_config
from chimpbench.config.overrides import Override, to_hydra_overrides
from chimpbench.console import log_info, print_result
from chimpbench.files import hash_json
from chimpbench.report.terminal import print_metrics
from chimpbench.report.writing import write_report
from chimpbench.sweeps.plan import SweepResult, find_sweep_directory
from chimpbench.sweeps.runner import format_run_name
from chimpbench.sweeps.search_space import expand_grid, parse_sweep_parameters
from chimpbench.tasks.evaluation import EvaluateConfig, run_evaluation, validate_sources
from chimpbench.training.run import RunResult


def evaluate(*overrides: Override, config_dir: ConfigDir = None, **keywords: object) -> RunResult:
    """Evaluate a checkpoint, or any program's predictions, on a study. See `chimpbench evaluate --help`."""
    config = load_config("evaluate", EvaluateConfig, overrides, keywords, config_dir)
    validate_sources(config)
    result = _evaluate_config(config)
    print_metrics(result.metrics)
    print_result(f"Results are in {result.out}")
    return result


def evaluate_each(*overrides: Override, config_dir: ConfigDir = None, **keywords: object) -> SweepResult:
    """Evaluate every combination of the values in overrides such as `"post.boost=0,0.1"`, then report."""
    parameters = parse_sweep_parameters(to_hydra_overrides([*overrides, keywords], sweep=True))
    swept_keys = [parameter.key for parameter in parameters if parameter.is_swept]
    configs = [
        compose_config("evaluate", run_overrides, config_dir) for run_overrides in expand_grid(parameters)
    ]
    for config in configs:
        validate_sources(config.parse(EvaluateConfig))
    sweep_directory = find_sweep_directory(parameters, configs[0])
    failed_runs = []
    with sweep_directory.lock_directory():
        for index, config in enumerate(configs, start=1):
            swept_values = {key: config.overrides[key] for key in swept_keys}
            name = f"{format_run_name(swept_values)}-{hash_json(swept_values)[:4]}"
            log_info(f"Run {index} of {len(configs)}: {name}")
            run_config = config.replace_values({"out": str(sweep_directory.path / name)})
            if _evaluate_config(run_config.parse(EvaluateConfig)).failed:
                failed_runs.append(name)
        return SweepResult(sweep_directory.path, write_report(sweep_directory.path), failed_runs)


def _evaluate_config(config: EvaluateConfig) -> RunResult:
    directory, result = run_evaluation(config)
    return RunResult(directory, result.metrics)
