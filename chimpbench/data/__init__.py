"""From a study to batches: readers, feature caches, datasets and datamodules.

The datamodules are imported on first use, since prediction uses this package without Lightning.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from chimpbench.data.base import BaseDataModule
    from chimpbench.data.behaviour import BehaviourDataModule
    from chimpbench.data.calls import CallDataModule
    from chimpbench.data.detection import DetectionDataModule
    from chimpbench.data.recordings import RecordingDataModule

__all__ = [
    "BaseDataModule",
    "BehaviourDataModule",
    "CallDataModule",
    "DetectionDataModule",
    "RecordingDataModule",
]

_SUBMODULES = {
    "BaseDataModule": "base",
    "BehaviourDataModule": "behaviour",
    "CallDataModule": "calls",
    "DetectionDataModule": "detection",
    "RecordingDataModule": "recordings",
}


def __getattr__(name: str) -> type:
    if name not in _SUBMODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_SUBMODULES[name]}"), name)
