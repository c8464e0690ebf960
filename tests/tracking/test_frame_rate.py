"""Trackers give the same tracks at any frame rate of the detector."""

import numpy as np
import pytest

from chimpbench.config.composition import compose_config
from chimpbench.tracking.kalman_tracker import KalmanTrack
from chimpbench.tracking.linking import track_boxes
from tests.helpers.detection import FPS, make_moving_track

DURATION_SECONDS = 4


def track_animal(tracker_name, fps, pixels_per_second):
    """Track one animal of 100 pixels that moves right, and whose appearance is constant."""
    frames = np.arange(DURATION_SECONDS * fps + 1) * FPS / fps
    boxes = make_moving_track("", frames, 0, pixels_per_second / FPS, score=0.9)
    config = compose_config("track", ["input=.", f"tracker={tracker_name}"])
    tracker = config.get_component("tracker").instantiate()
    return track_boxes(boxes, tracker, {}, lambda boxes_by_time: (np.ones((1, 1)) for _ in boxes_by_time), {})


@pytest.mark.parametrize("fps", [5, 10, 25, 30, 60])
@pytest.mark.parametrize("tracker", ["motion", "siamese", "moving_points"])
def test_one_animal_has_one_track(tracker, fps):
    assert set(track_animal(tracker, fps, pixels_per_second=300)["track"]) == {"1"}


@pytest.mark.parametrize("fps", [1, 2, 5, 12.5])
def test_moving_point_has_the_same_path_as_at_the_full_frame_rate(fps):
    expected = track_animal("moving_points", FPS, pixels_per_second=360).set_index("time")["point_x"]
    tracked = track_animal("moving_points", fps, pixels_per_second=360)
    assert set(tracked["track"]) == {"1"}
    np.testing.assert_allclose(
        tracked["point_x"], np.interp(tracked["time"], expected.index, expected), atol=0.2
    )


@pytest.mark.parametrize("fps", [5, 25])
@pytest.mark.parametrize("tracker", ["siamese", "moving_points"])
def test_distant_boxes_are_not_linked(tracker, fps):
    assert track_animal(tracker, fps, pixels_per_second=5000)["track"].is_unique


def test_appearance_adapts_at_the_same_speed():
    box = np.array([0.0, 0.0, 100.0, 100.0])
    embeddings = []
    for fps in (5, 25):
        track = KalmanTrack(0, 0.0, box, np.array([1.0, 0.0]))
        for index in range(1, fps + 1):
            track.update(index / fps, box, np.array([0.0, 1.0]))
        embeddings.append(track.embedding)
    np.testing.assert_allclose(*embeddings, atol=0.05)
