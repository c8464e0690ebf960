"""The `label_level` of `study.json`, which separates labels of whole recordings from timed events."""

from typing import Any

from chimpbench.errors import InputError
from chimpbench.study.recording_labels import LABEL_LEVEL_KEY, RECORDING_LEVEL, has_recording_labels
from chimpbench.study.tables import INFO_FILE, Study


def merge_study_info(old: Study, new: Study) -> dict[str, Any]:
    """Return the `info` of `old` with `new` added. Raise if their events have different levels."""
    if new.events.empty:
        return old.info
    if old.events.empty:
        return {key: value for key, value in old.info.items() if key != LABEL_LEVEL_KEY} | new.info
    if has_recording_labels(old) == has_recording_labels(new):
        return old.info
    if has_recording_labels(old):
        raise InputError(
            f"add=true: {old.root} has labels of whole recordings, and this import has timed events. "
            "A study holds one kind, so import into another out=."
        )
    raise InputError(
        f"add=true: {old.root} has timed events, and this import has labels of whole recordings, which would "
        "be trained on as if they lasted from start to end. Import into another out=. To use the study's "
        f'events only as labels of whole recordings, add "{LABEL_LEVEL_KEY}": "{RECORDING_LEVEL}" to its '
        f"{INFO_FILE}."
    )
