"""Building the evaluator that the `evaluator` config group selects."""

from collections.abc import Callable
from typing import TypeVar

from chimpbench.config.schemas import EvaluationConfig
from chimpbench.errors import InputError
from chimpbench.metrics.base import Evaluator

EvaluatorT = TypeVar("EvaluatorT", bound=Evaluator)


def get_evaluator_factory(
    config: EvaluationConfig, default_class: type[EvaluatorT]
) -> Callable[..., EvaluatorT]:
    """Return the factory that `config.evaluator` describes, or `default_class` if it is null.

    Raises InputError if the configured class is not a subclass of `default_class`.
    """
    if config.evaluator is None:
        return default_class
    target = config.evaluator.import_target()
    if isinstance(target, type) and not issubclass(target, default_class):
        raise InputError(
            f"evaluator: {target.__name__} is not a subclass of {default_class.__name__}, which these "
            "predictions need. Choose another evaluator=, or select what it evaluates with level=."
        )
    return config.evaluator.replace_arguments(_partial_=True).instantiate()
