"""The result of composing a command's config."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

from omegaconf import OmegaConf
from pydantic import BaseModel, ValidationError

from chimpbench.config.error_messages import to_input_error
from chimpbench.config.instantiation import Component
from chimpbench.config.keys import flatten_config, is_under, list_references, select_value, set_value
from chimpbench.errors import InputError

SchemaT = TypeVar("SchemaT", bound=BaseModel)

# Nodes that only name classes and pass hyperparameters to them. Format 1 had none of these.
COMPONENT_NODES = (
    *("task", "evaluator", "options", "data.module", "model.module", "model.network", "model.loss"),
    *(
        "model.fusion",
        "model.audio_encoder",
        "model.visual_encoder",
        "model.lr_scheduler",
        "model.transforms",
        "model.preset",
    ),
)
# Nodes that hold hyperparameters beside their `_target_`.
MIXED_NODES = ("model.optimizer", "model.features", "model.sequence", "tracker")


def is_wiring(key: str, template: object) -> bool:
    """Whether the leaf `key`, with the unresolved value `template`, selects or connects components."""
    if is_under(key, MIXED_NODES):
        return key.endswith("_") or bool(list_references(key, template))
    return is_under(key, COMPONENT_NODES)


@dataclass(frozen=True)
class ComposedConfig:
    """A command's config as plain data, so that it can be sent to another process.

    Attributes:
        values: The nested config, resolved.
        templates: The same with its interpolations unresolved.
        defaults: The flat, unresolved config that chimpbench ships for the same model and tracker.
        choices: The option selected in each config group.
        overrides: The overrides by key, as text.
        launcher: The `hydra.launcher` node.
        sweeper: The `hydra.sweeper` node.
    """

    command: str
    values: dict[str, Any]
    templates: dict[str, Any]
    defaults: dict[str, Any]
    choices: dict[str, str | None]
    overrides: dict[str, str]
    launcher: dict[str, Any]
    sweeper: dict[str, Any]

    @cached_property
    def flat_values(self) -> dict[str, Any]:
        return flatten_config(self.values)

    @cached_property
    def flat_templates(self) -> dict[str, Any]:
        return flatten_config(self.templates)

    @property
    def uses_launcher(self) -> bool:
        """Whether `hydra/launcher` sends work to other processes."""
        return not self.launcher["_target_"].endswith(".BasicLauncher")

    @property
    def uses_search(self) -> bool:
        """Whether `hydra/sweeper` is Optuna's search, not a grid."""
        return "n_trials" in self.sweeper

    def parse(self, schema: type[SchemaT], key: str | None = None) -> SchemaT:
        """Validate the node at `key`, or the whole config, against `schema`. Raises InputError."""
        node = select_value(self.values, key) if key else self.values | {"composed": self}
        try:
            return schema.model_validate(node, context=self)
        except ValidationError as error:
            raise to_input_error(error, node, lambda name: f"{key}.{name}" if key else name) from None

    def get_component(self, key: str) -> Component:
        """Return the node at `key`. Raises InputError if there is none."""
        node = select_value(self.values, key)
        if not isinstance(node, dict):
            raise InputError(f"{key}={node}: {key} must be a config node with a _target_.")
        return Component(key, node, self.flat_templates)

    def list_components(self, key: str) -> list[Component]:
        """Return the nodes directly under `key` that are not null."""
        nodes = select_value(self.values, key) or {}
        return [self.get_component(f"{key}.{name}") for name, node in nodes.items() if node]

    def replace_values(self, changes: Mapping[str, object]) -> "ComposedConfig":
        """Return a copy with the dotted keys of `changes` set, and the wiring resolved again."""
        templates = self._resolve_hyperparameters()
        values: Any = copy.deepcopy(self.values)
        for key, value in changes.items():
            set_value(templates, key, value)
            set_value(values, key, value)
        flat_templates = flatten_config(templates)
        references = {name for key in flat_templates for name in list_references(key, flat_templates[key])}
        if any(is_under(key, references) for key in changes):  # resolving takes a tenth of a second
            values = OmegaConf.to_container(OmegaConf.create(templates), resolve=True)
        return replace(self, values=values, templates=templates)

    def find_changed_wiring(self) -> dict[str, Any]:
        """Return the wiring that differs from the shipped default, resolved and flat."""
        changes: dict[str, Any] = {}
        for key, template in self.flat_templates.items():
            is_default = key in self.defaults and template == self.defaults[key]
            if is_wiring(key, template) and not is_default and not key.endswith("._optional_"):
                value = select_value(self.values, key)
                changes |= flatten_config(value, f"{key}.") if isinstance(value, dict) else {key: value}
        for key in self.defaults:
            is_target = key.endswith("._target_") and is_under(key, COMPONENT_NODES)
            if is_target and key not in self.flat_templates:
                changes[key] = "none"
        return changes

    def list_hyperparameters(self) -> dict[str, Any]:
        """Return the resolved leaves that are not wiring, by dotted key."""
        return {
            key: value
            for key, value in self.flat_values.items()
            if not is_wiring(key, self.flat_templates.get(key))
        }

    def to_yaml(self) -> str:
        """Return the config with its hyperparameters resolved.

        Wiring keeps its interpolations, so that overrides still take effect when the file is replayed.
        """
        return OmegaConf.to_yaml(self._resolve_hyperparameters())

    def _resolve_hyperparameters(self) -> dict[str, Any]:
        templates = copy.deepcopy(self.templates)
        for key, value in self.list_hyperparameters().items():
            if key in self.flat_templates:
                set_value(templates, key, value)
        return templates
