"""Finding the checkpoint that a config value names. This imports no torch."""

from pathlib import Path

from chimpbench.config.constraints import to_absolute_path
from chimpbench.errors import InputError, format_values


def resolve_checkpoint_path(value: object) -> Path:
    """Return the path that `value` names. A run's directory stands for its `best.ckpt`."""
    path = to_absolute_path(value)
    return path / "best.ckpt" if path.is_dir() else path


def find_checkpoint(value: object) -> Path:
    """Return `resolve_checkpoint_path(value)`. Raises InputError if there is no such file."""
    path = resolve_checkpoint_path(value)
    if not path.is_file():
        runs = sorted(str(checkpoint.parent) for checkpoint in path.parent.glob(f"*/{path.name}"))
        hint = f"Give one of the runs {format_values(runs)}." if runs else "Give the best.ckpt of a run."
        raise InputError(f"{path}: no such checkpoint. {hint}")
    return path
