"""What identifies a run, and what names it in a report."""

from collections.abc import Collection
from typing import Any

from chimpbench.config.composed_config import COMPONENT_NODES, ComposedConfig
from chimpbench.config.constraints import to_absolute_path, to_string_list
from chimpbench.config.keys import is_under
from chimpbench.study.tables import Study

ALWAYS_EXCLUDED_KEYS = ("out", "cache", "media_root", "options", "trusted_modules")


def compute_run_identity(config: ComposedConfig, excluded_keys: Collection[str]) -> dict[str, Any]:
    """Return the config values that affect a command's results, by dotted key.

    Null values and default wiring are omitted, so that keys added by later releases leave it unchanged.
    """
    values = config.list_hyperparameters() | config.find_changed_wiring()
    excluded_keys = [*ALWAYS_EXCLUDED_KEYS, *excluded_keys]
    return {
        key: value for key, value in values.items() if value is not None and not is_under(key, excluded_keys)
    }


def describe_run(config: ComposedConfig, study: Study, held_out: str) -> dict[str, Any]:
    """Return the entries of `run.json` from which a report names a run and its test set."""
    sources = {}
    for key in ("checkpoint", "predictions"):
        if paths := list(map(to_absolute_path, to_string_list(config.values.get(key)))):
            names = [
                path.parent.name if path.name in ("best.ckpt", "predictions") else path.name for path in paths
            ]
            sources[key] = "+".join(names)
    # A group that follows from the choice of model or recipe would only repeat that choice.
    implied_groups = [*COMPONENT_NODES, "data", "settings"]
    choices = {
        group: option
        for group, option in config.choices.items()
        if group in config.overrides or not is_under(group.replace("/", "."), implied_groups)
    }
    return {
        "choices": choices,
        "preset": config.choices.get("model/preset"),
        "typed": config.overrides,
        "sources": sources | {"data.root": study.name},
        "held_out": held_out,
        "synthetic": bool(study.info.get("synthetic")),
    }
