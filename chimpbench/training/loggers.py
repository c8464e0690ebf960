"""The `logger` group: CSV, and on request TensorBoard or Weights & Biases."""

from collections.abc import Iterator
from contextlib import contextmanager

from pytorch_lightning.loggers import CSVLogger, Logger, WandbLogger

from chimpbench.config.instantiation import Component
from chimpbench.config.keys import is_under, set_value
from chimpbench.files import hash_json
from chimpbench.metrics.evaluation_result import EvaluationResult
from chimpbench.tasks import TrainingPlan

LOGGED_CONFIG_KEYS = ("model", "evaluator", "data", "split", "trainer", "level", "collar", "seed")


def build_loggers(plan: TrainingPlan) -> list[Logger]:
    """Instantiate the loggers. They write nothing until they are used."""
    loggers = []
    for component in plan.config.composed.list_components("logger"):
        arguments = {"save_dir": str(plan.run_directory.path), **_get_wandb_names(plan, component)}
        loggers.append(component.replace_arguments(**arguments).instantiate())
    return loggers


@contextmanager
def open_loggers(plan: TrainingPlan) -> Iterator[list[Logger]]:
    """Yield the loggers, and finalize them afterwards so that the next run of a sweep gets new ones."""
    loggers = build_loggers(plan)
    config = plan.config.composed
    hyperparameters: dict[str, object] = {}
    for key, value in (config.list_hyperparameters() | config.find_changed_wiring()).items():
        if is_under(key, LOGGED_CONFIG_KEYS) and key != "data.root":
            set_value(hyperparameters, key, value)
    for logger in loggers:
        if not isinstance(logger, CSVLogger):
            logger.log_hyperparams(hyperparameters)
    has_succeeded = False
    try:
        yield loggers
        has_succeeded = True
    finally:
        for logger in loggers:
            logger.finalize("success" if has_succeeded else "failed")
            if isinstance(logger, WandbLogger):
                logger.experiment.finish(exit_code=0 if has_succeeded else 1)


def log_results(loggers: list[Logger], result: EvaluationResult) -> None:
    """Log the test metrics. W&B also gets the best validation metrics, and precision-recall curves."""
    metrics = {key: value for key, value in result.metrics.items() if value is not None}
    for logger in loggers:
        if not isinstance(logger, WandbLogger):
            logger.log_metrics({key: value for key, value in metrics.items() if key.startswith("test/")})
            continue
        for label, curve in result.curves.groupby("label"):
            precision_key = f"precision/{label}"
            recall_key = f"recall/{label}"
            if "*" not in label:  # W&B would read it as a pattern
                logger.experiment.define_metric(recall_key, hidden=True)
                logger.experiment.define_metric(precision_key, step_metric=recall_key)
            for point in curve.itertuples():
                logger.experiment.log({precision_key: point.precision, recall_key: point.recall})
        logger.experiment.summary.update(metrics)


def _get_wandb_names(plan: TrainingPlan, component: Component) -> dict[str, object]:
    """Return the name, group and id of a W&B run. A continued run keeps its id, and so its page."""
    if not component.node.get("_target_", "").endswith(".WandbLogger"):
        return {}
    directory = plan.run_directory
    defaults = {
        "name": directory.path.name,
        "group": directory.path.parent.name if "cell" in directory.record else None,
        "id": hash_json([str(directory.path), directory.identity]),
    }
    return {key: component.node.get(key) or value for key, value in defaults.items()}
