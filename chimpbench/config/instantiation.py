"""Building components from `_target_` nodes."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import partial
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from pydantic import ValidationError

from chimpbench.config.error_messages import to_input_error
from chimpbench.config.keys import find_source_key
from chimpbench.config.signatures import list_parameters
from chimpbench.errors import InputError

TARGET_KEY = "_target_"
PARTIAL_KEY = "_partial_"
# Lists the keys of a node that are passed only to a target with a parameter of that name.
OPTIONAL_KEY = "_optional_"
RESERVED_KEYS = (TARGET_KEY, PARTIAL_KEY, OPTIONAL_KEY)


@dataclass(frozen=True)
class Component:
    """A config node with a `_target_`.

    Attributes:
        key: The node's dotted key, for error messages.
        node: Its resolved contents.
        templates: The whole config, flat and unresolved, to trace a bad value to the key that set it.
    """

    key: str
    node: Mapping[str, Any]
    templates: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)

    def import_target(self) -> Callable[..., Any]:
        """Import and return the class or function that `_target_` names."""
        target_name = self.node.get(TARGET_KEY)
        if not isinstance(target_name, str):
            raise InputError(f"{self._get_config_key(TARGET_KEY)} must name a class, as in mylab.MyClass.")
        try:
            return instantiate({TARGET_KEY: target_name, PARTIAL_KEY: True}).func
        except InstantiationException as error:
            cause: BaseException = error
            while cause.__cause__ is not None:
                cause = cause.__cause__
            key = self._get_config_key(TARGET_KEY)
            raise InputError(f"{key}={target_name} cannot be imported: {cause}") from None

    def replace_arguments(self, **arguments: object) -> "Component":
        """Return a copy whose node has these `arguments`, in place of any that the config sets."""
        return replace(self, node={**self.node, **arguments})

    def list_ignored_keys(self) -> list[str]:
        """Return the `_optional_` keys that the target has no parameter for."""
        parameters = list_parameters(self.import_target())
        return [name for name in self.node.get(OPTIONAL_KEY, ()) if name not in parameters]

    def instantiate(self, **context: object) -> Any:
        """Build the component and those nested in it. With `_partial_: true`, return a factory.

        Args:
            **context: Values that are known only at run time. The target and each nested target get those
                that they have a parameter for, unless their node sets it.
        """
        target = self.import_target()
        parameters = list_parameters(target)
        skipped_keys = [*RESERVED_KEYS, *self.list_ignored_keys()]
        arguments = {name: value for name, value in context.items() if name in parameters}
        for name, value in self.node.items():
            if name not in skipped_keys:
                self._require_parameter(name, parameters)
                arguments[name] = self._build_argument(f"{self.key}.{name}", value, context)
        if self.node.get(PARTIAL_KEY):
            return ComponentFactory(target, **arguments).bind_component(self)
        return self.call_target(target, **arguments)

    def call_target(self, target: Callable[..., Any], /, *arguments: object, **keywords: object) -> Any:
        """Call `target`, and raise InputError with the config keys if it rejects its arguments."""
        try:
            return target(*arguments, **keywords)
        except ValidationError as error:
            raise to_input_error(error, keywords, self._get_config_key) from None
        except InputError:
            raise
        except (MemoryError, OSError):
            raise
        except Exception as error:  # other libraries reject arguments with exceptions of their own
            key = find_source_key(self.key, self.templates)
            raise InputError(f"{key}: {self.node[TARGET_KEY]} failed with {error!r}") from error

    def _build_argument(self, key: str, value: Any, context: Mapping[str, object]) -> Any:
        if isinstance(value, list):
            return [self._build_argument(key, item, context) for item in value]
        if not isinstance(value, dict):
            return value
        if TARGET_KEY in value:
            return Component(key, value, self.templates).instantiate(**context)
        return {name: self._build_argument(f"{key}.{name}", item, context) for name, item in value.items()}

    def _require_parameter(self, name: str, parameters: Mapping[str, inspect.Parameter]) -> None:
        if name in parameters or _accepts_any_keyword(self.import_target()):
            return
        close_names = get_close_matches(name, parameters, n=1)
        hint = f" Did you mean {close_names[0]}?" if close_names else ""
        key = f"{find_source_key(self.key, self.templates)}.{name}"
        raise InputError(f"{key}: {self.node[TARGET_KEY]} has no parameter {name}.{hint}")

    def _get_config_key(self, name: str) -> str:
        return find_source_key(f"{self.key}.{name}", self.templates)


class ComponentFactory(partial[Any]):
    """The result of `_partial_: true`. Its errors name config keys, as those of `Component` do."""

    component: Component

    def bind_component(self, component: Component) -> "ComponentFactory":
        self.component = component
        return self

    def __call__(self, /, *arguments: object, **keywords: object) -> Any:
        return self.component.call_target(self.func, *arguments, **(self.keywords | keywords))


def _accepts_any_keyword(target: Callable[..., Any]) -> bool:
    if getattr(getattr(target, "__init__", None), "__qualname__", None) == "Module.__init__":
        return False  # torch.nn.Module declares **kwargs, and rejects any
    parameters = inspect.signature(target).parameters.values()
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
