"""Letting a task choose config group options from the values of other keys, such as a backbone's name."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from omegaconf import OmegaConf

from chimpbench.config.instantiation import Component
from chimpbench.config.keys import select_value
from chimpbench.config.overrides import list_override_keys

# Returns the resolved value of a dotted key, or None if it is absent or `???`.
ValueGetter = Callable[[str], Any]


class GroupOption(NamedTuple):
    """An `option` of a config `group`, which is selected only in place of the shipped option `default`.

    It is also not selected if the key `unless_overridden` is, or if none of any keys `if_overridden` is. Of
    several for one group, the first applies.
    """

    group: str
    default: str | None
    option: str
    unless_overridden: str | None = None
    if_overridden: tuple[str, ...] = ()


def select_task_options(
    templates: Mapping[str, Any], choices: Mapping[str, str | None], overrides: Sequence[str]
) -> list[str]:
    """Return the overrides that select the options of `Task.select_options`.

    Args:
        templates: The config of `train`, unresolved.
        choices: Its option of each group. A replayed config has none, so it is never changed.
        overrides: The user's overrides.
    """

    def get_value(key: str) -> Any:
        value = select_value(templates, key)
        if "${" in str(value):
            value = OmegaConf.select(OmegaConf.create(dict(templates)), key)
            return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
        return None if value == "???" else value

    if "task" not in choices:
        return []
    task = Component("task", get_value("task")).instantiate()
    overridden_keys = list_override_keys(overrides)
    selected: dict[str, str] = {}
    for group, default, option, unless_overridden, if_overridden in task.select_options(get_value):
        if if_overridden and overridden_keys.isdisjoint(if_overridden):
            continue
        is_default = group in choices and choices[group] == default
        if is_default and overridden_keys.isdisjoint([group, unless_overridden]):
            selected.setdefault(group, option)
    return [f"{group}={option}" for group, option in selected.items()]
