"""Overrides that only set an existing leaf. They select no file, so they can reuse an earlier composition."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import OverrideType

from chimpbench.config.keys import select_value


def apply_assignments(templates: Mapping[str, Any], overrides: Sequence[str]) -> dict[str, Any] | None:
    """Return a copy of `templates` with `overrides` applied, or None unless each is such an assignment."""
    result = copy.deepcopy(dict(templates))
    for override in OverridesParser.create().parse_overrides(list(overrides)):
        if override.type is not OverrideType.CHANGE or override.package or override.is_sweep_override():
            return None
        parent_key, _, name = override.key_or_group.rpartition(".")
        parent = select_value(result, parent_key) if parent_key else result
        value = override.value()
        if not isinstance(parent, dict) or name not in parent:
            return None
        if "{" in str(value) or isinstance(parent[name], dict):  # Hydra merges nodes, and checks `${...}`
            return None
        parent[name] = value
    return result
