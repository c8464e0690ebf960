"""Trackers are instantiated from their config nodes, including those defined outside the package."""

import inspect

import numpy as np
import pandas as pd
import pytest

import chimpbench
from chimpbench.config.composition import compose_config, list_shipped_options
from chimpbench.config.constraints import PositiveFloat, validate_arguments
from chimpbench.errors import InputError
from chimpbench.study.tables import Study
from chimpbench.tracking import UNTRACKED, Detections, KalmanTracker, Tracker
from chimpbench.tracking.tracker import describe_tracker
from tests.helpers.detection import make_moving_track, write_box_study


class GridTracker(Tracker):
    """Gives one track to all boxes whose left edges are in the same grid column."""

    @validate_arguments
    def __init__(self, column_pixels: PositiveFloat, **kwargs):
        super().__init__(**kwargs)
        self.column_pixels = column_pixels
        self.track_ids = {}

    def assign_track_ids(self, detections: Detections) -> np.ndarray:
        track_ids = np.full(len(detections.boxes), UNTRACKED)
        for index in np.flatnonzero(detections.high_confidence_mask):
            column = detections.boxes[index, 0] // self.column_pixels
            if column not in self.track_ids:
                self.track_ids[column] = self.create_track_id()
            track_ids[index] = self.track_ids[column]
        return track_ids


class AgeTracker(KalmanTracker):
    """Adds a column with the number of frames that it has processed."""

    columns = ("age",)

    def __init__(self, initial_age=0, **kwargs):
        super().__init__(**kwargs)
        self.age = initial_age

    def get_column_values(self, track_ids):
        self.age += 1
        return np.full((len(track_ids), 1), self.age)


class UnrelatedClass:
    def __init__(self, **kwargs):
        self.arguments = kwargs


@pytest.fixture
def config_dir(tmp_path):
    directory = tmp_path / "conf"
    (directory / "tracker").mkdir(parents=True)
    (directory / "tracker/grid.yaml").write_text(f"_target_: {__name__}.GridTracker\ncolumn_pixels: 100\n")
    (directory / "tracker/age.yaml").write_text(
        f"defaults: [motion, _self_]\nname: age\n_target_: {__name__}.AgeTracker\ninitial_age: 10\n"
    )
    return directory


@pytest.fixture
def run_tracking(tmp_path, config_dir):
    """Track an animal that moves 50 pixels a frame, in each of two videos."""
    boxes = pd.concat(
        make_moving_track("", range(4), 0, 50, size=200, score=0.9, file=file) for file in ("a.mp4", "b.mp4")
    )
    study_directory = write_box_study(tmp_path / "study", boxes)

    def track_study(*overrides):
        result = chimpbench.track(
            *overrides, input=study_directory, out=tmp_path / "out", config_dir=config_dir
        )
        return Study.load(result.out).boxes

    return track_study


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([], "1122"),
        (["tracker.column_pixels=50"], "1234"),
        (["+tracker.high_score_threshold=0.95"], [""] * 4),
    ],
)
def test_subclass_is_selected_and_configured_from_a_config_dir(run_tracking, overrides, expected):
    assert run_tracking("tracker=grid", *overrides)["track"].tolist() == [*expected, *expected]


def test_each_video_gets_a_fresh_copy_of_the_tracker(run_tracking):
    boxes = run_tracking("tracker=age", "tracker.patience=2")
    assert boxes["age"].astype(float).tolist() == [11, 12, 13, 14] * 2


def test_results_of_another_tracker_class_are_not_overwritten(run_tracking):
    run_tracking()
    with pytest.raises(InputError, match=r"tracker\._target_"):
        run_tracking(f"tracker._target_={__name__}.AgeTracker")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("tracker.patience=-1", "tracker.patience=-1: use"),
        ("tracker.overlap=2", "tracker.overlap=2: use"),
        ("tracker.weak_score=null", "tracker.weak_score=None: use"),
        ("tracker=siamese tracker.missed_frames=0.5", "tracker.missed_frames=0.5: use"),
        ("tracker=moving_points tracker.weight=true", "tracker.weight=True: use"),
        ("tracker=grid tracker.column_pixels=0", "tracker.column_pixels=0: use"),
        ("tracker=age tracker.min_length=-1", "tracker.min_length=-1: use"),
        ("+tracker.timeout=1", "has no parameter timeout"),
        (f"tracker._target_={__name__}.UnrelatedClass", "use a subclass of"),
        ("tracker=none", "needs a tracker"),
        ("tracker.name=siamese", "Use tracker=siamese"),
    ],
)
def test_invalid_tracker_config_names_its_key(run_tracking, tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        run_tracking(*overrides.split())
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", sorted(set(list_shipped_options("tracker")) - {"none"}))
def test_constructor_defaults_equal_config_defaults(name):
    component = compose_config("track", ["input=.", f"tracker={name}"]).get_component("tracker")
    for parameter in inspect.signature(component.import_target()).parameters.values():
        assert parameter.default == component.node[parameter.name], parameter.name


def test_description_has_only_the_hyperparameters(config_dir):
    def describe_option(name):
        config = compose_config("track", ["input=.", f"tracker={name}"], config_dir)
        return describe_tracker(config.get_component("tracker"))

    assert describe_option("grid") == {"name": f"{__name__}.GridTracker", "column_pixels": 100}
    assert describe_option("siamese") == {
        "name": "siamese",
        "sure_score": None,
        "overlap": 0.5,
        "similarity": 0.5,
        "missed_frames": 0,
        "min_length": 0.0,
    }


def test_tracker_file_without_a_target_uses_the_shipped_tracker_of_its_name(run_tracking, config_dir):
    (config_dir / "tracker/strict.yaml").write_text(
        "name: motion\nsure_score: 0.95\nweak_score: 0.1\noverlap: 0.3\npatience: 1.0\nappearance: 0.0\n"
        "min_length: 0.1\n"
    )
    assert run_tracking("tracker=strict")["track"].tolist() == [""] * 8
