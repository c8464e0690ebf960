"""One task for each learning problem. Importing them does not import torch."""

from chimpbench.config.derived_values import DerivedValue
from chimpbench.tasks.base import ResolvedModel, Task, TrainingPlan
from chimpbench.tasks.behaviour import BehaviourTask
from chimpbench.tasks.calls import CallDetectionTask
from chimpbench.tasks.detection import ObjectDetectionTask
from chimpbench.tasks.recordings import RecordingTask
from chimpbench.tasks.track_labels import TrackLabelTask

__all__ = [
    "BehaviourTask",
    "CallDetectionTask",
    "DerivedValue",
    "ObjectDetectionTask",
    "RecordingTask",
    "ResolvedModel",
    "Task",
    "TrackLabelTask",
    "TrainingPlan",
]
