"""Composing a command's config with Hydra."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir, initialize_config_module
from hydra.errors import HydraException, InstantiationException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from chimpbench.config.assignments import apply_assignments
from chimpbench.config.composed_config import ComposedConfig, SchemaT, is_wiring
from chimpbench.config.constraints import to_absolute_path
from chimpbench.config.derived_values import reset_derived_values
from chimpbench.config.key_usage import reject_unknown_keys, reject_unknown_sweeper
from chimpbench.config.keys import flatten_config, list_references, select_value, set_value
from chimpbench.config.overrides import (
    Override,
    list_override_keys,
    quote_value,
    to_hydra_overrides,
    unquote_value,
)
from chimpbench.config.task_options import select_task_options
from chimpbench.errors import InputError

CONFIG_MODULE = "chimpbench.conf"
HYDRA_VERSION = "1.3"
# The parts of Hydra's own config that each command reads.
HYDRA_GROUPS = {"train": ("launcher", "sweeper"), "predict": ("launcher",), "embed": ("launcher",)}
# Config groups whose options have a `name` key, from which the shipped defaults are found.
NAMED_GROUPS = ("model", "model/features", "model/sequence", "tracker")
OPTIONS_BY_NAME = {"autoregressive": "ar_lstm"}


@dataclass(frozen=True)
class ConfigSource:
    """Hydra's flags for where config files are.

    Attributes:
        config_dir: `--config-dir`: a directory that adds options to the config groups.
        config_path: `--config-path`: the directory of the primary config, in place of the shipped one.
        config_name: `--config-name`: the primary config; by default that of the command.
    """

    config_dir: str | Path | None = None
    config_path: str | Path | None = None
    config_name: str | None = None


# What a command's function takes as `config_dir`.
ConfigDir = str | Path | ConfigSource | None


def load_config(
    command: str,
    schema: type[SchemaT],
    overrides: Sequence[Override],
    keywords: Mapping[str, object],
    config_dir: ConfigDir = None,
) -> SchemaT:
    """Compose `conf/<command>.yaml` with `overrides` and `keywords`, and validate it against `schema`."""
    return compose_config(command, to_hydra_overrides([*overrides, keywords]), config_dir).parse(schema)


def compose_config(command: str, overrides: Sequence[str], config_dir: ConfigDir = None) -> ComposedConfig:
    """Compose `conf/<command>.yaml` with `overrides` in Hydra's grammar. Raises InputError."""
    with translate_hydra_errors(command):
        templates, hydra, task_options = compose_templates(command, overrides, config_dir)
        if missing := sorted(key for key, value in flatten_config(templates).items() if value == "???"):
            raise InputError(f"{command} needs {missing[0]}=... See `chimpbench {command} --help`.")
        values: Any = OmegaConf.to_container(OmegaConf.create(templates), resolve=True)
        if "submitit_folder" in hydra.launcher:
            hydra.launcher.submitit_folder = ""  # set at launch, when the output directory is known
        launcher: Any = OmegaConf.to_container(hydra.launcher, resolve=True)
        sweeper: Any = OmegaConf.to_container(hydra.sweeper, resolve=True)
        selections = _list_selections([*task_options, *overrides]) if _is_shipped(config_dir) else None
        defaults = _load_defaults(command, templates, task_options, selections)
    choices = {
        group: option
        for group, option in hydra.runtime.choices.items()
        if not group.startswith(("hydra/", "launcher_", "settings_for_"))
    }
    if "model" in values and "model" not in choices:  # a replayed config has no defaults list
        choices["model"] = select_value(values, "model.name")
    pairs = (override.lstrip("+~").partition("=") for override in overrides)
    raw_overrides = {key: unquote_value(value) for key, _, value in pairs}
    config = ComposedConfig(command, values, templates, defaults, choices, raw_overrides, launcher, sweeper)
    reject_unknown_keys(config)
    reject_unknown_sweeper(sweeper)
    return config


def compose_templates(
    command: str, overrides: Sequence[str], config_dir: ConfigDir
) -> tuple[dict[str, Any], DictConfig, list[str]]:
    """Return the config as unresolved plain data, Hydra's own config, and the options that its task chose.

    Hydra's config may be shared with other calls, and may not list all of `overrides`.
    """
    templates, hydra = _compose_with_cache(command, overrides, config_dir)
    reset_derived_values(templates, list_override_keys(overrides))
    if _lacks_wiring(templates):
        _add_wiring(templates, _load_defaults(command, templates))
    task_options = []
    if command == "train":
        task_options = select_task_options(templates, hydra.runtime.choices, overrides)
    if task_options:
        templates, hydra = _compose_with_cache(command, [*task_options, *overrides], config_dir)
    return templates, hydra, task_options


def list_shipped_options(group: str) -> list[str]:
    """Return the names of the options that chimpbench ships in a config group."""
    paths = resources.files(CONFIG_MODULE).joinpath(group).iterdir()
    return sorted(path.name.removesuffix(".yaml") for path in paths if path.name.endswith(".yaml"))


@contextmanager
def initialize_hydra(command: str, config_dir: ConfigDir) -> Iterator[tuple[str, list[str]]]:
    """Initialize Hydra. Yield the primary config's name, and the overrides that set the search path."""
    source = config_dir if isinstance(config_dir, ConfigSource) else ConfigSource(config_dir)
    search_path = []
    if source.config_dir is not None:
        directory = to_absolute_path(source.config_dir)
        _check_config_dir(directory)
        search_path.append(quote_value(f"file://{directory}"))
    context: Any = initialize_config_module
    location = CONFIG_MODULE
    if source.config_path is not None:
        context = initialize_config_dir
        location = str(to_absolute_path(source.config_path))
        search_path.append(quote_value(f"pkg://{CONFIG_MODULE}"))
    elif source.config_name is not None and source.config_dir is None:
        raise InputError("--config-name needs --config-path, the directory that holds that file.")
    with context(location, "chimpbench", version_base=HYDRA_VERSION):
        yield source.config_name or command, [f"hydra.searchpath=[{','.join(search_path)}]"]


@contextmanager
def translate_hydra_errors(command: str) -> Iterator[None]:
    """Raise Hydra's and OmegaConf's errors as InputError, with short messages."""
    try:
        yield
    except InstantiationException as error:
        raise InputError(f"A config value is invalid: {error.__cause__ or error}") from None
    except (HydraException, OmegaConfBaseException) as error:
        message = str(error).split("\nConfig search path")[0].split("\nSee https")[0].strip()
        if unknown := re.match(r"Could not override '(.+?)'", message):
            message = f"{command} has no setting {unknown[1]}. {_find_similar_key(command, unknown[1])}"
        elif (existing := re.search(r"An item is already at '(.+?)'", message)) and _is_group(existing[1]):
            message = f"{existing[1]} is a config group. Select it with {existing[1].replace('.', '/')}=NAME."
        elif option := re.search(r"Interpolation key 'options\.(\w+)\.(.*?)' not found", message):
            known = _compose_shipped(command, ("model=yolo",))[0]["options"][option[1]]
            message = f"There is no {option[1]} named {option[2]!r}. Use one of {', '.join(known)}."
        elif message.startswith("Ambiguous value"):
            message = f"{message.splitlines()[0]}. Use `train -m` to sweep, or [a,b] for a list."
        elif "expecting" in message or "LexerNoViableAlt" in message or "no viable" in message:
            message = f"{message}\nWrite each setting as key=value, and quote odd values: \"key='a (b)'\"."
        raise InputError(message) from None


def run_hydra(
    command: str, overrides: Sequence[str], config_dir: ConfigDir
) -> tuple[dict[str, Any], DictConfig]:
    """Compose with no cache. Return the config as unresolved plain data, and Hydra's own config."""
    for override in overrides:
        match = re.match(r"[+~]*hydra[./](\w*)", override)
        if match and match[1] not in HYDRA_GROUPS.get(command, ()):
            raise InputError(f"{override}: this Hydra setting has no effect here. Use out= to place results.")
    with initialize_hydra(command, config_dir) as (config_name, search_path):
        config = compose(config_name, [*search_path, *overrides], return_hydra_config=True)
        choices = config.hydra.runtime.choices
        # A defaults list cannot refer to Hydra's own groups, so the launcher's defaults need a second pass.
        if choices["hydra/launcher"] != "basic":
            prefix = "" if "launcher_defaults" in choices else "+"
            launcher_defaults = f"{prefix}launcher_defaults={choices['hydra/launcher']}"
            config = compose(
                config_name, [*search_path, launcher_defaults, *overrides], return_hydra_config=True
            )
    job_config = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    templates: Any = OmegaConf.to_container(job_config)
    return templates, config.hydra


def _compose_with_cache(
    command: str, overrides: Sequence[str], config_dir: ConfigDir
) -> tuple[dict[str, Any], DictConfig]:
    """Compose once per choice of shipped options. Users' files can change, so they are always read."""
    for override in overrides:
        if match := re.match(r"\+*tracker\.name=(.*)", override):
            raise InputError(f"{override} would only change a label. Use tracker={match[1]}.")
    if _is_shipped(config_dir):
        selections = _list_selections(overrides)
        assignments = [override for override in overrides if override not in selections]
        if not any(override.startswith(("+", "~", "hydra")) for override in assignments):
            shipped_templates, hydra = _compose_shipped(command, selections)
            if (templates := apply_assignments(shipped_templates, assignments)) is not None:
                return templates, hydra
    return run_hydra(command, overrides, config_dir)


@cache
def _compose_shipped(command: str, selections: tuple[str, ...]) -> tuple[dict[str, Any], DictConfig]:
    return run_hydra(command, selections, None)


def _is_shipped(config_dir: ConfigDir) -> bool:
    return config_dir in (None, ConfigSource())


def _list_selections(overrides: Sequence[str]) -> tuple[str, ...]:
    """Return the overrides that select an option of a shipped config group."""
    matches = (re.fullmatch(r"([\w/]+)=\w+", override) for override in overrides)
    return tuple(match[0] for match in matches if match and _is_group(match[1]))


def _is_group(key: str) -> bool:
    return resources.files(CONFIG_MODULE).joinpath(*key.split(".")).is_dir()


def _lacks_wiring(templates: Mapping[str, Any]) -> bool:
    """Whether the config has hyperparameters but no components to pass them to, as in format 1."""
    model = templates.get("model")
    tracker = templates.get("tracker")
    lacks_network = isinstance(model, dict) and "network" not in model
    lacks_tracker = isinstance(tracker, dict) and "name" in tracker and "_target_" not in tracker
    return lacks_network or lacks_tracker


def _add_wiring(templates: dict[str, Any], defaults: Mapping[str, Any]) -> None:
    """Add the wiring of `defaults` that `templates` lacks, and null for the keys that only it refers to."""
    present_keys = flatten_config(templates)
    wiring = {
        key: value for key, value in defaults.items() if is_wiring(key, value) and key not in present_keys
    }
    for key, template in wiring.items():
        set_value(templates, key, template)
    for key, template in wiring.items():
        for reference in list_references(key, template):
            if reference.startswith("model.") and select_value(templates, reference) is None:
                set_value(templates, reference, None)


def _load_defaults(
    command: str,
    templates: Mapping[str, Any],
    task_options: Sequence[str] = (),
    selections: tuple[str, ...] | None = None,
) -> dict[str, Any]:
    """Return the flat config that is shipped for the model and the tracker that `templates` names.

    The cached composition of `selections` is used if it is that config.
    """
    named_options = _list_named_options(templates)
    if "model" not in templates or any(option.startswith("model=") for option in named_options):
        options = (*named_options, *task_options)
        if selections is not None and set(selections) <= set(options):
            selected_templates = _compose_shipped(command, selections)[0]
            if _list_named_options(selected_templates) == named_options:
                return flatten_config(selected_templates)
        return flatten_config(_compose_shipped(command, options)[0])
    # A user's own model may include the shared files of any shipped model.
    defaults: dict[str, Any] = {}
    for option in list_shipped_options("model"):
        defaults |= flatten_config(_compose_shipped(command, (f"model={option}",))[0])
    return {key: template for key, template in defaults.items() if not is_wiring(key, template)}


def _list_named_options(templates: Mapping[str, Any]) -> list[str]:
    """Return the overrides that select the shipped options whose `name` is in `templates`."""
    options = []
    for group in NAMED_GROUPS:
        name = str(select_value(templates, f"{group.replace('/', '.')}.name"))
        option = OPTIONS_BY_NAME.get(name, name)
        is_selectable = "/" not in group or "model=calls" in options
        if is_selectable and option in list_shipped_options(group):
            options.append(f"{group}={option}")
    return options


def _find_similar_key(command: str, unknown_key: str) -> str:
    defaults = flatten_config(_compose_shipped(command, ())[0])
    keys = [key for key, template in defaults.items() if not is_wiring(key, template)]
    close_keys = get_close_matches(unknown_key, keys, n=1)
    close_keys = close_keys or [key for key in keys if re.search(rf"[._]{re.escape(unknown_key)}$", key)]
    return f"Did you mean {close_keys[0]}?" if close_keys else f"See `chimpbench {command} --help`."


def _check_config_dir(directory: Path) -> None:
    if not directory.is_dir():
        raise InputError(f"--config-dir {directory}: no such directory.")
    for path in directory.rglob("*.yaml"):
        if resources.files(CONFIG_MODULE).joinpath(path.relative_to(directory).as_posix()).is_file():
            raise InputError(f"{path} has the name of a shipped config, so Hydra would ignore it. Rename it.")
