"""The format modules, keyed by the value of format=.

Each format is a module with `SUFFIXES`, `recognises(source)` and `read(source)`. An exportable one also has
`write(context)` and `HOLDS`, the names of the tables that it can store. A writer that stores each recording's
`review_limits` itself sets `STORES_REVIEW`, and its exports get no manifest. A format whose labels apply to
whole recordings sets `LABELS_RECORDINGS`.
"""

from types import ModuleType

from chimpbench.formats.boxes import (
    camtrap_dp,
    chimpact,
    coco,
    cvat,
    labelme,
    megadetector,
    mot,
    panaf,
    via,
    voc,
    yolo,
)
from chimpbench.formats.recordings import class_directories, recording_table
from chimpbench.formats.times import audacity, boris, elan, raven, sonic_visualiser, table, textgrid

# In detection order: each format precedes any that is more general.
_MODULES = (
    *(raven, boris, textgrid, elan, sonic_visualiser, via, camtrap_dp, labelme, megadetector),
    *(chimpact, panaf, coco, voc, cvat, mot, yolo, audacity, table),
    *(recording_table, class_directories),
)

READERS: dict[str, ModuleType] = {module.__name__.rpartition(".")[2]: module for module in _MODULES}
WRITERS = {name: module for name, module in READERS.items() if hasattr(module, "write")}
RECORDING_FORMATS = frozenset(
    name for name, module in READERS.items() if hasattr(module, "LABELS_RECORDINGS")
)
