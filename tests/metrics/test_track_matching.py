import numpy as np
import pandas as pd
import pytest

import chimpbench
from chimpbench.study.tracks import build_tracks, clip_tracks
from tests.helpers.detection import make_moving_track, write_box_study


def make_events(*rows):
    return pd.DataFrame(rows, columns=["start", "end", "track", "score"]).assign(file="v.mp4", label="drum")


def evaluate_tracks(tmp_path, predicted_tracks, predicted_events):
    true_boxes = pd.concat([make_moving_track("a", range(251), 0), make_moving_track("b", range(251), 300)])
    write_box_study(tmp_path / "annotations", true_boxes, events=make_events((2, 4, "a", np.nan)))
    write_box_study(
        tmp_path / "predictions", pd.concat(predicted_tracks), events=make_events(*predicted_events)
    )
    overrides = {"data.root": tmp_path / "annotations", "predictions": tmp_path / "predictions", "collar": 0}
    return chimpbench.evaluate(overrides, out=tmp_path / "out").metrics


def test_swapped_and_changing_track_ids_do_not_affect_metrics(tmp_path):
    tracks = [
        make_moving_track("b", range(76), 9),
        make_moving_track("c", range(76, 251), 9),
        make_moving_track("a", range(251), 290),
    ]
    metrics = evaluate_tracks(tmp_path, tracks, [(2, 3, "b", 0.9), (3.5, 4, "c", 0.8)])
    assert (metrics["test/ap"], metrics["test/track_coverage"], metrics["test/points"]) == (1, 1, 42)


def test_spurious_track_gives_false_positives_and_lost_track_false_negatives(tmp_path):
    tracks = [make_moving_track("1", range(76), 0), make_moving_track("2", range(51), 600)]
    metrics = evaluate_tracks(tmp_path, tracks, [(2, 3, "1", 0.9), (0, 1, "2", 0.9)])
    assert (metrics["test/precision"], metrics["test/recall"]) == (0.5, 0.6)
    assert (metrics["test/track_coverage"], metrics["test/points"]) == (pytest.approx(7 / 42), 42 + 5)


def test_clip_tracks_interpolates_between_key_frames():
    tracks = build_tracks(make_moving_track("a", [0, 100, 200], 0, speed=1.0))
    segments = clip_tracks(tracks, np.array([[1.0, 5.0], [7.0, 20.0]]))["a"]
    expected = [[[1, 25], [4, 100], [5, 125]], [[7, 175], [8, 200]]]
    assert [segment[:, :2].tolist() for segment in segments] == expected
