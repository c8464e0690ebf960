"""Passing a component only those optional arguments that its signature names."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

ResultT = TypeVar("ResultT")


def list_parameters(target: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Return the parameters of `target`. A class with `**kwargs` also has those of its base classes."""
    if isinstance(target, partial):
        return list_parameters(target.func)
    functions = [target]
    if isinstance(target, type):
        functions = [vars(base)["__init__"] for base in target.__mro__[:-1] if "__init__" in vars(base)]
    parameters: dict[str, inspect.Parameter] = {}
    for function in functions:
        declared = inspect.signature(function).parameters
        parameters = dict(declared) | parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in declared.values()):
            break
    return parameters


def call_with_supported(
    factory: Callable[..., ResultT], /, *arguments: object, **optional: object
) -> ResultT:
    """Call `factory` with `arguments`, and with each of `optional` that it names and has not bound."""
    parameters = list_parameters(factory)
    bound = factory.keywords if isinstance(factory, partial) else {}
    supported = {name: value for name, value in optional.items() if name in parameters and name not in bound}
    return factory(*arguments, **supported)
