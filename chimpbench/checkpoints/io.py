"""Reading checkpoints, and writing chimpbench's record in them."""

import pickle
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from chimpbench.checkpoints.integrity import is_damaged
from chimpbench.checkpoints.loaded import LoadedCheckpoint
from chimpbench.checkpoints.rebuild import build_from_config
from chimpbench.checkpoints.upgrade import upgrade_record
from chimpbench.errors import InputError
from chimpbench.networks import Network

FORMAT_VERSION = 2
RECORD_KEY = "chimpbench"
NETWORK_PREFIX = "net."  # the network's attribute in its LightningModule


def load_checkpoint(path: Path, trusted_modules: Collection[str] = ()) -> LoadedCheckpoint:
    """Rebuild the network in a checkpoint, offline. Raises InputError.

    Args:
        path: A `best.ckpt` or `last.ckpt`.
        trusted_modules: The modules and packages, besides chimpbench, from which it may import classes.
    """
    checkpoint = read_checkpoint(path)
    record = checkpoint[RECORD_KEY]
    with _translate_record_errors(path):
        network = build_from_config(record["network"], trusted_modules)
        if not isinstance(network, Network):
            raise TypeError(f"{type(network).__name__} is not a Network")
        weights = {
            name.removeprefix(NETWORK_PREFIX): tensor
            for name, tensor in checkpoint["state_dict"].items()
            if name.startswith(NETWORK_PREFIX)
        }
        network.load_state_dict(weights)
        return LoadedCheckpoint(
            network.eval(),
            record["model_name"],
            record["task_target"],
            record["thresholds"],
            record["validation"],
            frozenset(record["seen"]),
        )


def make_record(
    network: Network,
    model_name: str,
    task_target: str,
    thresholds: Mapping[str, Any],
    validation: Mapping[str, Any],
    training_digests: Collection[str],
) -> dict[str, Any]:
    """Return the value of `RECORD_KEY`. It names no recording or directory, so sharing it reveals no site."""
    return {
        "format_version": FORMAT_VERSION,
        "version": version("chimpbench"),
        "model_name": model_name,
        "task_target": task_target,
        "network": network.export_config(),
        "thresholds": thresholds,
        "validation": validation,
        "seen": sorted(training_digests),
    }


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Return a checkpoint's tensors and plain data, with its record in the current format. No code is run."""
    if is_damaged(path):
        raise InputError(
            f"{path} is not a chimpbench checkpoint, or is damaged: its checksums cannot be verified. "
            "Restore it from a copy, or run its train command again."
        )
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError):
        checkpoint = None
    if not isinstance(checkpoint, dict) or not isinstance(checkpoint.get(RECORD_KEY), dict):
        raise InputError(
            f"{path} is not a chimpbench checkpoint, or is damaged. Give the best.ckpt of a run."
        )
    format_version = checkpoint[RECORD_KEY].get("format_version")
    if format_version == 1:
        with _translate_record_errors(path):
            checkpoint[RECORD_KEY] = upgrade_record(checkpoint[RECORD_KEY])
    elif format_version != FORMAT_VERSION:
        raise InputError(f"{path} has format version {format_version}. Upgrade chimpbench to open it.")
    return checkpoint


@contextmanager
def _translate_record_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        reason = " ".join(line.strip() for line in str(error).splitlines()[:2])[:300]
        raise InputError(f"{path} is damaged, or its network cannot be built here ({reason}).") from None
