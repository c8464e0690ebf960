"""Reading one shipped option of a config group, without the time that composing a whole config takes."""

from importlib import resources
from typing import Any

from omegaconf import OmegaConf

from chimpbench.config.composition import CONFIG_MODULE
from chimpbench.config.instantiation import Component


def load_shipped_component(group: str, option: str) -> Component:
    """Return the node in `conf/<group>/<option>.yaml`, which must interpolate no key outside itself."""
    text = resources.files(CONFIG_MODULE).joinpath(group, f"{option}.yaml").read_text(encoding="utf-8")
    node: Any = OmegaConf.to_container(OmegaConf.create(text), resolve=True)
    return Component(group, node)
