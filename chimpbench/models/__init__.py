"""LightningModules and learning-rate schedules."""

from chimpbench.models.base import BaseModule
from chimpbench.models.behaviour import AudioModule, AudiovisualModule, BehaviourModule, VisualModule
from chimpbench.models.calls import CallDetectionModule
from chimpbench.models.detection import ObjectDetectionModule
from chimpbench.models.lr_schedulers import (
    AdaptiveSchedule,
    ConstantSchedule,
    CosineSchedule,
    ExponentialSchedule,
    PlateauSchedule,
    TwoStageSchedule,
    WarmupSchedule,
)
from chimpbench.models.recordings import RecordingModule

__all__ = [
    "AdaptiveSchedule",
    "AudioModule",
    "AudiovisualModule",
    "BaseModule",
    "BehaviourModule",
    "CallDetectionModule",
    "ConstantSchedule",
    "CosineSchedule",
    "ExponentialSchedule",
    "ObjectDetectionModule",
    "PlateauSchedule",
    "RecordingModule",
    "TwoStageSchedule",
    "VisualModule",
    "WarmupSchedule",
]
