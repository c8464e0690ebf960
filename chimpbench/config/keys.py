"""Nested configs as dotted keys, and the interpolations between those keys."""

import re
from collections.abc import Iterable, Mapping
from itertools import accumulate
from typing import Any

INTERPOLATION = re.compile(r"\$\{(\.*)([\w.]+)\}")


def flatten_config(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the leaves of `config` by dotted key."""
    leaves: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, dict):
            leaves |= flatten_config(value, f"{prefix}{key}.")
        else:
            leaves[f"{prefix}{key}"] = value
    return leaves


def select_value(config: Mapping[str, Any], key: str) -> Any:
    """Return the leaf or node at the dotted `key`, or None if there is none."""
    value: Any = config
    for name in key.split("."):
        value = value.get(name) if isinstance(value, Mapping) else None
    return value


def set_value(config: dict[str, Any], key: str, value: object) -> None:
    """Set the dotted `key`, and create its missing parent nodes."""
    *parent_names, name = key.split(".")
    for parent_name in parent_names:
        config = config.setdefault(parent_name, {})
    config[name] = value


def list_parent_keys(key: str) -> list[str]:
    """Return `a`, `a.b` and `a.b.c` for `a.b.c`."""
    return list(accumulate(key.split("."), "{}.{}".format))


def is_under(key: str, node_keys: Iterable[str]) -> bool:
    """Whether `key` is one of `node_keys`, or is inside one of them."""
    return f"{key}.".startswith(tuple(f"{node_key}." for node_key in node_keys))


def list_references(key: str, template: object) -> list[str]:
    """Return the absolute keys that `template`, the unresolved value of `key`, interpolates."""
    references = []
    for dots, name in INTERPOLATION.findall(str(template)):
        parent_names = key.split(".")[: -len(dots)] if dots else []
        references.append(".".join([*parent_names, name]))
    return references


def find_source_key(key: str, templates: Mapping[str, Any]) -> str:
    """Follow interpolations from `key` to the key that a user sets. `templates` is flat and unresolved."""
    for parent_key in list_parent_keys(key):
        template = templates.get(parent_key)
        if isinstance(template, str) and INTERPOLATION.fullmatch(template):
            (reference,) = list_references(parent_key, template)
            return find_source_key(reference + key.removeprefix(parent_key), templates)
    return key
