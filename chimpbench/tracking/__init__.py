"""Linking boxes into tracks."""

from chimpbench.tracking.kalman_tracker import KalmanTracker
from chimpbench.tracking.moving_points import MovingPointTracker
from chimpbench.tracking.siamese import SiameseTracker
from chimpbench.tracking.tracker import UNTRACKED, Detections, Tracker

__all__ = ["UNTRACKED", "Detections", "KalmanTracker", "MovingPointTracker", "SiameseTracker", "Tracker"]
