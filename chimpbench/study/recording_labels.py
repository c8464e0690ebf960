"""Targets of whole recordings: whether a clip or an image has each class anywhere."""

import numpy as np

from chimpbench.study.labels import EVERY_CLASS, NEGATIVE, POSITIVE, UNKNOWN, Labels, merge_intervals
from chimpbench.study.tables import Study

RECORDING_LEVEL = "recording"
LABEL_LEVEL_KEY = "label_level"  # in study.json
# Programs round a recording's duration differently, so a review may end a little before it.
UNREVIEWED_TOLERANCE_SECONDS = 0.1
UNREVIEWED_TOLERANCE_FRACTION = 0.02


def has_recording_labels(study: Study) -> bool:
    """Return whether the study's events stand for labels of whole recordings, with no times."""
    return study.info.get(LABEL_LEVEL_KEY) == RECORDING_LEVEL


def get_recording_targets(labels: Labels, file: str, duration_seconds: float) -> np.ndarray:
    """Return int8 [classes] of `POSITIVE`, `NEGATIVE` and `UNKNOWN`.

    A class is positive if it has a reviewed event, and negative only if the whole recording was reviewed.
    """
    subject_labels = labels.get_subject_labels(file)
    reviewed = subject_labels.reviewed
    is_reviewed = np.zeros(len(labels.classes), bool)
    tolerance = max(UNREVIEWED_TOLERANCE_SECONDS, UNREVIEWED_TOLERANCE_FRACTION * duration_seconds)
    for label in set(reviewed.label.tolist()):
        mask = (reviewed.label == label) | (reviewed.label == EVERY_CLASS)
        merged = merge_intervals(reviewed.start[mask], reviewed.end[mask]).clip(0, duration_seconds)
        if np.diff(merged).sum() >= duration_seconds - tolerance:
            is_reviewed[slice(None) if label == EVERY_CLASS else label] = True
    targets = np.where(is_reviewed, NEGATIVE, UNKNOWN).astype(np.int8)
    if len(subject_labels.events.label):
        targets[labels.find_reviewed_classes(file)] = POSITIVE
    return targets
