"""The allow-list of classes that a checkpoint may name. This module imports no torch."""

import importlib
import pkgutil
from collections.abc import Collection
from typing import TypeVar

from chimpbench.errors import InputError

InstanceT = TypeVar("InstanceT")

# Only the classes that this package exports are allowed, since its other classes may download or read files.
NETWORK_PACKAGE = "chimpbench.networks"
TASK_PACKAGE = "chimpbench.tasks"


def import_trusted_class(
    name: str, base_class: type[InstanceT], trusted_modules: Collection[str] = ()
) -> type[InstanceT]:
    """Import the class that a checkpoint names. No module is imported unless it is shipped or trusted.

    Args:
        name: The dotted import path, from the file.
        base_class: The class that it must subclass.
        trusted_modules: The modules and packages whose classes are allowed, besides the shipped ones.

    Raises:
        InputError: The class is not allowed, cannot be imported or does not subclass `base_class`.
    """
    if not isinstance(name, str) or "." not in name or not all(map(str.isidentifier, name.split("."))):
        raise InputError(f"The checkpoint names {name!r}, which is not the import path of a class.")
    module_name, _, class_name = name.rpartition(".")
    if module_name == NETWORK_PACKAGE:
        package = importlib.import_module(NETWORK_PACKAGE)
        target = getattr(package, class_name) if class_name in package.__all__ else None
    else:
        allowed_modules = [TASK_PACKAGE, *trusted_modules]
        _require_allowed_module(name, module_name, allowed_modules)
        try:
            target = pkgutil.resolve_name(name)
        except (ImportError, AttributeError) as error:
            raise InputError(
                f"The checkpoint needs {name}, which cannot be imported: {error}. Install or define it."
            ) from None
        if isinstance(target, type):  # a trusted module's namespace also holds all that it has imported
            defining_module = "__main__" if target.__module__ == "__mp_main__" else target.__module__
            _require_allowed_module(name, defining_module, allowed_modules)
    if not isinstance(target, type) or not issubclass(target, base_class):
        raise InputError(f"The checkpoint names {name}, which is not a subclass of {base_class.__name__}.")
    return target


def _require_allowed_module(name: str, module_name: str, allowed_modules: Collection[str]) -> None:
    if not any(f"{module_name}.".startswith(f"{allowed}.") for allowed in allowed_modules):
        raise InputError(
            f"The checkpoint needs {name}. Loading it runs code from the module {module_name}. "
            f"If you trust that module, add trusted_modules=[{module_name}]."
        )
