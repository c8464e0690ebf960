"""Pydantic's validation errors as `key=value: reason` lines."""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic import ValidationError

from chimpbench.errors import InputError


def to_input_error(
    error: ValidationError, values: Mapping[str, Any], get_config_key: Callable[[str], str]
) -> InputError:
    """Return an error with a line for each invalid entry of the nested `values`.

    Args:
        error: The result of validating `values`.
        values: The arguments of a constructor, or a config node.
        get_config_key: Maps a dotted key of `values` to the key that users set.
    """
    reasons: dict[str, list[str]] = {}
    for detail in error.errors():
        value: Any = values
        names = []
        # A location also holds list indices and the names of a union's members.
        for name in detail["loc"]:
            if not isinstance(value, Mapping):
                break
            value = value.get(name)
            names.append(str(name))
        subject = f"{get_config_key('.'.join(names))}={value}: " if names else ""
        reason = detail["msg"].removeprefix("Value error, ").replace("Input should be", "use").rstrip(".")
        reasons.setdefault(subject, []).append(
            reason.replace("use greater", "use a value greater").replace("use less", "use a value less")
        )
    lines = [f"{subject}{', or '.join(dict.fromkeys(texts))}." for subject, texts in reasons.items()]
    return InputError("\n".join(lines))
