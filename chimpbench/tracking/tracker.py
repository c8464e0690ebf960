"""The interface of a tracker."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from chimpbench.config.composed_config import is_wiring
from chimpbench.config.constraints import NonNegativeFloat, validate_arguments
from chimpbench.config.instantiation import TARGET_KEY, Component
from chimpbench.errors import InputError

UNTRACKED = -1
# The frame rates for which per-frame constants are given.
MIN_REFERENCE_FPS = 25
MAX_REFERENCE_FPS = 30

DurationSeconds = Annotated[float, Field(ge=0, le=3600)]
MissedFrameCount = Annotated[int, Field(ge=0, le=10_000)]


def get_reference_interval(frame_interval_seconds: float) -> float:
    """Return the seconds that a per-frame constant stands for, in a video with this frame interval."""
    return min(max(frame_interval_seconds, 1 / MAX_REFERENCE_FPS), 1 / MIN_REFERENCE_FPS)


@dataclass(frozen=True)
class Detections:
    """The detections of one species in one video frame. A box is x1, y1, x2, y2 in pixels.

    Attributes:
        time: Seconds from the start of the video.
        frame_interval_seconds: The typical time between the frames that the detector examined.
        boxes: Float [n, 4]: whole animals.
        scores: Float [n].
        high_confidence_mask: Bool [n]: whether each score reaches the tracker's `high_score_threshold`.
        part_boxes: Float [m, 4]: the high-confidence boxes of body parts.
        embeddings: Unit vectors [n, feature_dim] if the tracker `uses_appearance`, otherwise None.
    """

    time: float
    frame_interval_seconds: float
    boxes: np.ndarray
    scores: np.ndarray
    high_confidence_mask: np.ndarray
    part_boxes: np.ndarray
    embeddings: np.ndarray | None = None


class Tracker(ABC):
    """Links the detections of one species through one video.

    `track_boxes` runs a deep copy for each video and species, so a subclass keeps its state in attributes
    and never resets it.

    Args:
        high_score_threshold: The minimum score of a high-confidence detection. None uses the detector's
            threshold for the species, or 0.5 if that is unknown.
        min_length_seconds: A track whose detections last less than this is dropped.

    Attributes:
        columns: The columns that `get_column_values` adds to `boxes.csv`.
        uses_appearance: Whether it needs `Detections.embeddings`, and so the video.
        low_score_threshold: `predict` also passes it the detections from this score up to the detector's
            threshold. With 1.0 it gets none of them.
    """

    columns: ClassVar[tuple[str, ...]] = ()
    uses_appearance: bool = False
    low_score_threshold: float = 1.0

    @validate_arguments
    def __init__(
        self, high_score_threshold: float | None = None, min_length_seconds: NonNegativeFloat = 0.0
    ) -> None:
        self.high_score_threshold = high_score_threshold
        self.min_length_seconds = min_length_seconds
        self._track_count = 0

    @abstractmethod
    def assign_track_ids(self, detections: Detections) -> np.ndarray:
        """Return int [n]: the track id of each box, or `UNTRACKED`.

        Frames arrive in order of time. Those with no detection of the species are left out.
        """

    def get_column_values(self, track_ids: np.ndarray) -> np.ndarray:
        """Return float [n, len(columns)] for the `track_ids` [n] that were just assigned."""
        return np.full((len(track_ids), len(self.columns)), np.nan)

    def create_track_id(self) -> int:
        """Return the id for a new track."""
        self._track_count += 1
        return self._track_count - 1


def build_tracker(component: Component) -> Tracker:
    """Instantiate a `tracker` node. Raises InputError unless the result is a `Tracker`."""
    tracker = component.instantiate()
    if not isinstance(tracker, Tracker):
        raise InputError(
            f"{component.key}.{TARGET_KEY}={component.node[TARGET_KEY]}: "
            "use a subclass of chimpbench.tracking.Tracker."
        )
    return tracker


def describe_tracker(component: Component | None) -> dict[str, Any]:
    """Return the hyperparameters of a `tracker` node, for `study.json`. `name` defaults to its class."""
    if component is None:
        return {}
    description = {"name": component.node.get(TARGET_KEY)}
    for name, value in component.node.items():
        key = f"{component.key}.{name}"
        if not is_wiring(key, component.templates.get(key)):
            description[name] = value
    return description
