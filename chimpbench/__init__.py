"""Find animal behaviour in field audio and video.

Each command is a function that takes the command line's overrides as strings, dictionaries or keywords:

    chimpbench.train("model=audio", {"data.root": "my study"}, seed=1)

`chimpbench.load_model` loads a checkpoint, to score media files or arrays from Python.
"""

import os
from importlib import import_module
from pathlib import Path
from typing import Any

# PyTorch reads this before it allocates a tensor. Without huge pages, operations on large feature maps spend
# a seventh of their time on page faults.
if Path("/sys/kernel/mm/transparent_hugepage").exists():
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
# W&B would send error reports to a third party, in addition to the metrics that logger=wandb sends.
os.environ.setdefault("WANDB_ERROR_REPORTING", "false")

# Each module is imported on first use, so that `--help` does not import torch.
_MODULES_BY_FUNCTION = {
    "analyze": "commands.analyze",
    "autolabel": "commands.autolabel",
    "calibrate": "commands.calibrate",
    "check": "commands.check",
    "compose": "commands.compose",
    "demo": "commands.demo",
    "embed": "commands.embed",
    "evaluate": "commands.evaluate",
    "evaluate_each": "commands.evaluate",
    "export": "commands.export",
    "import_annotations": "commands.import_annotations",
    "load_model": "tasks.trained_model",
    "make_report": "commands.report",
    "measure_agreement": "commands.agreement",
    "predict": "commands.predict",
    "propose": "commands.propose",
    "render": "commands.render",
    "review": "commands.review",
    "search": "commands.search",
    "sweep": "commands.sweep",
    "track": "commands.track",
    "train": "commands.train",
}
__all__ = list(_MODULES_BY_FUNCTION)


def __getattr__(name: str) -> Any:
    if name not in _MODULES_BY_FUNCTION:
        raise AttributeError(f"module 'chimpbench' has no attribute {name!r}")
    return getattr(import_module(f"chimpbench.{_MODULES_BY_FUNCTION[name]}"), name)
