"""Hydra's `--cfg` and `--info` flags."""

from collections.abc import Sequence
from typing import Any, cast

from hydra.core.global_hydra import GlobalHydra
from omegaconf import DictConfig, OmegaConf

from chimpbench.config.composition import (
    ConfigDir,
    compose_templates,
    initialize_hydra,
    run_hydra,
    translate_hydra_errors,
)
from chimpbench.config.keys import select_value
from chimpbench.config.overrides import to_hydra_overrides
from chimpbench.console import print_result
from chimpbench.errors import InputError


def print_config(
    command: str,
    overrides: Sequence[str],
    config_dir: ConfigDir,
    part: str,
    package: str | None = None,
    resolve: bool = False,
) -> None:
    """Print the composed config, with `???` for required keys.

    Args:
        command: The command whose config is composed.
        overrides: As typed on the command line.
        config_dir: Where users' config files are.
        part: `job` for the command's config, `hydra` for Hydra's, or `all`.
        package: The dotted key of the only node to print.
        resolve: Whether to replace interpolations with their values.
    """
    with translate_hydra_errors(command):
        hydra_overrides = to_hydra_overrides(overrides)
        templates, _, task_options = compose_templates(command, hydra_overrides, config_dir)
        _, hydra = run_hydra(command, [*task_options, *hydra_overrides], config_dir)
        config = OmegaConf.create({"hydra": OmegaConf.to_container(hydra), **templates})
        if package in (None, "_global_"):
            keys = [str(key) for key in config if part == "all" or (key == "hydra") == (part == "hydra")]
            print_result(OmegaConf.to_yaml({key: _to_container(config, key, resolve) for key in keys}))
            return
        contents = _to_container(config, str(package), resolve)
        is_node = isinstance(contents, dict)
        print_result(f"# @package {package}\n{OmegaConf.to_yaml(contents)}" if is_node else str(contents))


def print_info(command: str, overrides: Sequence[str], config_dir: ConfigDir, topic: str) -> None:
    """Print Hydra's report on `topic`, such as `defaults-tree` or `searchpath`."""
    with translate_hydra_errors(command), initialize_hydra(command, config_dir) as (config_name, search_path):
        hydra = GlobalHydra.instance().hydra
        assert hydra is not None
        hydra.show_info(topic, config_name, [*search_path, *to_hydra_overrides(overrides)])


def _to_container(config: DictConfig, key: str, resolve: bool) -> object:
    absent = object()
    if not resolve and key in config.keys():  # noqa: SIM118
        # `select` would resolve a leaf that is an interpolation.
        return select_value(cast(dict[str, Any], OmegaConf.to_container(config)), key)
    value = OmegaConf.select(config, key, default=absent)
    if value is absent and key not in config.keys():  # noqa: SIM118, since `in` is false for `???`
        raise InputError(f"--package {key}: the config has no such key.")
    if value is absent:
        return "???"
    # Hydra's own config refers to values that exist only while a job runs.
    should_resolve = resolve and not key.startswith("hydra")
    return OmegaConf.to_container(value, resolve=should_resolve) if OmegaConf.is_config(value) else value
