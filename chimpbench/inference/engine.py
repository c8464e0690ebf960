"""Choosing between a checkpoint's cached ONNX graph and PyTorch. This imports no torch."""

import json
import os
import platform
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, cast

from chimpbench.checkpoints.loaded import LoadedCheckpoint
from chimpbench.errors import MediaError
from chimpbench.files import hash_unchanged_file
from chimpbench.inference.exported_network import ExportedAudioNetwork, ExportedDetector
from chimpbench.inference.schemas import PredictConfig
from chimpbench.media.cache import Cache, EntryTooLargeError
from chimpbench.media.container import probe_media

if TYPE_CHECKING:
    from chimpbench.networks import Network

# Increment this when a change to the networks alters their scores, or the layout of an entry changes.
EXPORT_VERSION = 2
LIBRARIES = ("chimpbench", "torch", "onnxruntime")
NETWORK_CLASSES = {cls.__name__: cls for cls in (ExportedAudioNetwork, ExportedDetector)}
# The graph's time over PyTorch's, above which it is used only for a short job.
MAX_SLOWDOWN = 1.15
# For one recording of up to this duration, importing PyTorch takes longer than it could save.
SHORT_JOB_SECONDS = 120.0


def load_exported_checkpoint(
    path: Path, config: PredictConfig, load_checkpoint: Callable[[], LoadedCheckpoint]
) -> LoadedCheckpoint | None:
    """Return the checkpoint with an `ExportedNetwork`, or None if it must run in PyTorch or is faster there.

    Args:
        path: The checkpoint's file.
        config: Selects the engine, the device, the precision and the cache.
        load_checkpoint: Loads it with PyTorch. It is called only if the cache has no entry for it.
    """
    uses_cpu_defaults = config.device in ("auto", "cpu") and config.precision in ("auto", "fp32")
    if config.engine == "torch" or not uses_cpu_defaults:
        return None

    def write_entry(file: BinaryIO) -> None:
        from chimpbench.inference.network_export import export_checkpoint

        header, graph = export_checkpoint(load_checkpoint(), config) or (None, b"")
        file.writelines([json.dumps(header).encode(), b"\n", graph])

    parameters = {
        "kind": "onnx",
        "versions": [EXPORT_VERSION, *map(version, LIBRARIES)],
        "hash": hash_unchanged_file(path),
        # Without PyTorch, what `auto` selects is known only from an earlier run on the same computer.
        "hardware": [
            config.device,
            config.precision,
            platform.node(),
            os.environ.get("CUDA_VISIBLE_DEVICES"),
        ],
    }
    cache = Cache.from_config(config.cache.directory, config.cache.max_gb)
    # A cache that is too small, full or read-only must not stop a prediction.
    with suppress(EntryTooLargeError, OSError), cache.open_entry(path, parameters, write_entry) as file:
        header = json.loads(file.readline())
        if header and (header["slowdown"] <= MAX_SLOWDOWN or _is_short_job(config.input_path)):
            network = NETWORK_CLASSES[header["class"]](file.read(), header["network"])
            digests = frozenset(header["training_digests"])
            return LoadedCheckpoint(
                cast("Network", network), **header["checkpoint"], training_digests=digests
            )
    return None


def _is_short_job(input_path: Path) -> bool:
    with suppress(MediaError):
        return input_path.is_file() and probe_media(input_path).duration <= SHORT_JOB_SECONDS
    return False
