"""Config values that are derived from the training data, and their section in a run's `config.yaml`."""

import json
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from chimpbench.config.keys import select_value, set_value

DERIVED_KEY = "derived"
SECTION_COMMENT = "# Derived from the training data. A replay derives these again, unless they were edited."


class DerivedValue(NamedTuple):
    """The value of a config key that is null.

    Attributes:
        value: Plain data: a number, text, a boolean or a list of those.
        reason: The measurement that it follows from. Empty if it only follows from other keys.
    """

    value: Any
    reason: str = ""


def to_plain_data(derived_values: Mapping[str, DerivedValue]) -> dict[str, dict[str, Any]]:
    """Return the form that `run.json` and a checkpoint store."""
    return json.loads(json.dumps({key: derived._asdict() for key, derived in derived_values.items()}))


def describe_derived_values(derived_values: Mapping[str, DerivedValue]) -> list[str]:
    """Return a line for each reason, with the overrides that would set its values."""
    overrides_by_reason: dict[str, list[str]] = {}
    for key, (value, reason) in derived_values.items():
        text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
        overrides_by_reason.setdefault(reason, []).append(f"{key}={text}")
    return [f"{' '.join(overrides)}: {reason}" for reason, overrides in overrides_by_reason.items() if reason]


def format_derived_section(derived_values: Mapping[str, DerivedValue]) -> str:
    """Return the YAML that lists `derived_values` at the end of `config.yaml`."""
    if not derived_values:
        return ""
    lines = [SECTION_COMMENT, f"{DERIVED_KEY}:"]
    for key, (value, reason) in derived_values.items():
        comment = f"  # {' '.join(reason.split())}" if reason else ""
        lines.append(f"  {key}: {json.dumps(value)}{comment}")
    return "\n".join(lines) + "\n"


def reset_derived_values(templates: dict[str, Any], overridden_keys: Collection[str]) -> None:
    """Remove a replayed config's `derived` section, and set its keys to null again.

    Otherwise a replay with another split would use values that were measured on its test recordings.
    """
    section = templates.get(DERIVED_KEY)
    if not isinstance(section, dict):
        return
    for key, value in section.items():
        if key not in overridden_keys and select_value(templates, key) == value:
            set_value(templates, key, None)
    del templates[DERIVED_KEY]
