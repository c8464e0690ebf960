"""Continuing runs that were stored before settings were derived. Their defaults are `settings=fixed`."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from chimpbench.config.composed_config import ComposedConfig
from chimpbench.config.derived_values import DERIVED_KEY
from chimpbench.runs.record import read_record

FIXED_SETTINGS = "settings=fixed"
CONTINUATION_MESSAGE = f"Continuing with {FIXED_SETTINGS}, the defaults that this was started with."


def predates_derived_settings(record: Mapping[str, Any]) -> bool:
    """Whether `record` is of a training run that was planned without derived settings."""
    return record.get("command") == "train" and "typed" in record and DERIVED_KEY not in record


def needs_fixed_settings(configs: Iterable[ComposedConfig], directories: Iterable[Path]) -> bool:
    """Whether one of `configs` derives settings only by default, and a run in `directories` did not."""
    is_default = any(
        config.choices.get("settings") == "derived" and "settings" not in config.overrides
        for config in configs
    )
    return is_default and any(predates_derived_settings(read_record(path)) for path in directories)
