import numpy as np
import pytest

from chimpbench.postprocessing.events import EventDecoder, to_intervals
from chimpbench.study.scores import Scores


@pytest.mark.parametrize(
    ("options", "expected_events"),
    [
        ({}, [[0, 0.75, 0.9], [1.25, 1.75, 0.7], [3.75, 4.1, 0.8]]),
        ({"merge_gap": 0.5}, [[0, 1.75, 0.9], [3.75, 4.1, 0.8]]),
        ({"min_length": 0.5}, [[0, 0.75, 0.9], [1.25, 1.75, 0.7]]),
    ],
)
def test_consecutive_points_are_decoded_as_one_event(options, expected_events):
    values = np.array([[0.9, 0.6, 0.1, 0.7, 0.1, np.nan, 0.1, 0.1, 0.8]], np.float32).T
    scores = Scores(0.5, ["x"], {"": (np.arange(9), values)})
    events = EventDecoder({"x": 0.5}, **options).decode_events(scores, 4.1)
    assert events[["start", "end", "score"]].to_numpy().tolist() == expected_events


def test_last_point_extends_to_end_of_recording():
    assert to_intervals(np.array([3.5, 4.0]), 0.5, duration=4.4).tolist() == [[3.25, 4.4]]
