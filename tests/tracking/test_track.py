import numpy as np
import pandas as pd
import pytest

import chimpbench
from chimpbench.errors import InputError
from chimpbench.study.tables import Study
from tests.helpers.detection import make_moving_track, simulate_detections, write_box_study

OFFLINE_OVERRIDES = ("appearance.backbone=test_resnet", "appearance.pretrained=false", "appearance.size=32")


@pytest.fixture
def track(tmp_path_factory):
    def run_tracking(boxes, *overrides, **tables):
        directory = tmp_path_factory.mktemp("track")
        boxes = pd.concat(boxes) if isinstance(boxes, list) else boxes
        result = chimpbench.track(
            *overrides, input=write_box_study(directory / "in", boxes, **tables), out=directory / "out"
        )
        return Study.load(result.out)

    return run_tracking


def get_tracks_by_animal(study, column="true_animal"):
    """Return the set of tracks of each ground-truth animal."""
    return study.boxes[study.boxes[column].ne("")].groupby(column)["track"].agg(set).to_dict()


def test_animals_that_cross_keep_their_tracks_through_a_gap_which_is_filled(track):
    visible_frames = [*range(20), *range(32, 50)]
    study = track(
        [
            make_moving_track("", range(50), 0, 8, true_animal="a", score=0.9),
            make_moving_track("", visible_frames, 400, -8, true_animal="b", score=0.9),
        ]
    )
    assert get_tracks_by_animal(study) == {"a": {"1"}, "b": {"2"}}
    filled = study.boxes[study.boxes["filled"] == "true"]
    assert filled["time"].tolist() == pytest.approx(np.arange(20, 32) / 25)
    assert filled["x1"].tolist() == pytest.approx(400 - 8 * np.arange(20, 32))
    assert set(filled["track"]) == {"2"}
    assert filled["score"].isna().all()


def test_low_score_detections_continue_a_track_but_start_none(track):
    boxes = [
        make_moving_track("", range(5), 0, true_animal="a", score=0.9),
        make_moving_track("", range(5, 60), 0, true_animal="a", score=0.2),
    ]
    boxes += [
        make_moving_track("", range(60), 500, true_animal="low_score", score=0.2),
        make_moving_track("", [9], 900, true_animal="single_frame", score=0.9),
    ]
    study = track([*boxes, make_moving_track("", [9], 1200, true_animal="manual")])
    assert get_tracks_by_animal(study) == {
        "a": {"1"},
        "low_score": {""},
        "single_frame": {""},
        "manual": {"2"},
    }
    assert len(study.boxes) == 122


def test_boxes_a_second_apart_are_linked_and_frames_with_none_are_filled(track):
    study = track(make_moving_track("", [0, 25, 50, 100, 125], 0, 2, true_animal="a", score=0.9))
    assert study.boxes["track"].tolist() == ["1"] * 6
    assert study.boxes["time"].tolist() == list(range(6))


def test_parts_get_the_track_of_their_animal_and_species_are_separate(track):
    boxes = [
        make_moving_track("", range(9), x, label=label, true_animal=label)
        for x, label in ((0, "bear"), (10, "gorilla"))
    ]
    boxes += [
        make_moving_track("", range(9), 30, size=20, label=label, true_animal=label)
        for label in ("bear_head", "gorilla arm", "snout")
    ]
    tracks = get_tracks_by_animal(
        track(
            [*boxes, make_moving_track("", range(9), 900, size=20, label="head", true_animal="no_parent")],
            "parts=[head,arm,snout=bear]",
        )
    )
    assert (
        tracks["bear"] == tracks["bear_head"] == tracks["snout"] != tracks["gorilla"] == tracks["gorilla arm"]
    )
    assert tracks["no_parent"] == {""}
    assert get_tracks_by_animal(
        track(make_moving_track("", range(9), 0, label="face", true_animal="alone"))
    ) == {"alone": {"1"}}


def test_tracking_is_idempotent_and_independent_of_row_order(track):
    rng = np.random.default_rng(0)
    boxes = simulate_detections(
        pd.concat([make_moving_track(str(index), range(60), 90 * index, 3 - index) for index in range(4)]),
        rng,
    )
    expected = track(boxes).boxes
    pd.testing.assert_frame_equal(track(boxes.sample(frac=1, random_state=rng)).boxes, expected)
    pd.testing.assert_frame_equal(track(expected).boxes, expected)


def test_annotations_are_transferred_unless_ambiguous(track):
    boxes = [
        make_moving_track("kai", [*range(25), *range(75, 100)], 0),
        make_moving_track("7", range(100), 500),
    ]
    events = pd.DataFrame(
        {
            "file": "v.mp4",
            "start": [0.2, 3.2, 1],
            "end": [0.8, 3.2, 3],
            "label": "eat",
            "track": ["kai", "kai", "7"],
        }
    )
    identities = pd.DataFrame(
        {"file": "v.mp4", "track": ["kai", "7"], "individual": ["Kai", "Yo"], "sex": ["f", "m"]}
    )
    reviewed = pd.DataFrame([{"file": "v.mp4", "start": 0.5, "track": "kai"}])
    study = track(boxes, events=events, tracks=identities, reviewed=reviewed)
    assert study.events["track"].tolist() == ["1", "3", "2"]
    assert study.tracks[["track", "individual", "sex"]].to_numpy().tolist() == [
        ["1", "Kai", "f"],
        ["2", "Yo", "m"],
        ["3", "Kai", "f"],
    ]
    assert study.reviewed[["start", "end", "track"]].to_numpy().tolist() == [[0.5, 0.96, "1"], [3, 3.96, "3"]]
    with pytest.raises(InputError, match=r"events.csv line 2: no single new track covers track 'kai'"):
        track(boxes, events=events.assign(end=3.9))
    with pytest.raises(InputError, match="would join animals"):
        track(
            [make_moving_track("kai", range(25), 0), make_moving_track("7", range(25, 50), 0)],
            tracks=identities,
        )


def test_moving_point_lags_its_cluster_and_has_its_direction(track):
    boxes = [
        make_moving_track("", range(40), 50, 4, y=50),
        make_moving_track("", range(40), 50, 4, y=50, size=20, label="head"),
    ]
    study = track([*boxes, make_moving_track("", range(40), 2000)], "tracker=moving_points")
    animals = study.boxes.query("label == 'ape'")
    moving, resting = (
        rows[["point_x", "point_y", "direction_x", "direction_y"]].astype(float)
        for _, rows in animals.groupby("track")
    )
    assert moving.iloc[:2, :2].to_numpy().tolist() == [[80, 80], [80.4, 80]]
    assert moving.iloc[[24, 25, 39], 2:].to_numpy().tolist() == [[0, 0], [1, 0], [1, 0]]
    assert not resting.iloc[:, 2:].any(axis=None)
    study = track(make_moving_track("", [0, 1, 2, 4, 5], 0), "tracker=moving_points")
    assert study.boxes["track"].tolist() == list("11122")


@pytest.mark.slow
@pytest.mark.parametrize(
    "tracker",
    [
        "tracker=motion",
        "tracker.appearance=0.5",
        "tracker=siamese",
        "tracker=moving_points tracker.radius=30",
    ],
)
def test_each_tracker_follows_the_synthetic_apes(video_study, tmp_path, tracker):
    study = Study.load(video_study)
    files = {file: str(study.path(file)) for file in study.files[:2]}
    boxes = study.select_files(files).boxes.assign(track="").replace({"file": files})
    result = chimpbench.track(
        *tracker.split(),
        *OFFLINE_OVERRIDES,
        input=write_box_study(tmp_path / "in", boxes),
        out=tmp_path / "out",
    )
    metrics = chimpbench.evaluate(
        {"data.root": video_study}, predictions=result.out, out=tmp_path / "scores"
    ).metrics
    assert min(metrics["test/mota"], metrics["test/idf1"]) > 0.9


def test_siamese_tracker_needs_overlap_similarity_and_video(video_study, track, tmp_path):
    video = str(Study.load(video_study).path(Study.load(video_study).files[0]))
    boxes = pd.concat(
        [make_moving_track("", range(3), 0, file=video), make_moving_track("", range(3, 6), 40, file=video)]
    )
    assert track(boxes, "tracker=siamese", *OFFLINE_OVERRIDES).boxes["track"].tolist() == list("111222")
    assert (
        track(boxes, "tracker=siamese", "tracker.similarity=1", *OFFLINE_OVERRIDES).boxes["track"].nunique()
        > 4
    )
    study_directory = write_box_study(tmp_path / "in", pd.concat([boxes, make_moving_track("", range(3), 0)]))
    result = chimpbench.track(
        "tracker=siamese", *OFFLINE_OVERRIDES, input=study_directory, out=tmp_path / "out"
    )
    assert list(result.failed) == ["v.mp4"]
    assert Study.load(result.out).recordings["status"].tolist() == ["", "failed"]
