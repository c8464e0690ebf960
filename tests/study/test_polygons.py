import numpy as np
import pytest

from chimpbench.study.polygons import extract_polygon, parse_polygon, rasterise_polygon
from chimpbench.study.validation import validate_study
from tests.helpers.detection import make_moving_track, write_box_study


@pytest.mark.parametrize("seed", range(5))
def test_mask_to_polygon_round_trip_preserves_the_shape(seed):
    y, x = np.mgrid[:120, :200]
    centres = np.random.default_rng(seed).uniform(0, [200, 120], (2, 2))
    mask = np.any([np.hypot(x - centre_x, y - centre_y) < 30 for centre_x, centre_y in centres], axis=0)
    window = np.array([50.0, 10.0, 650.0, 130.0])
    rasterised = rasterise_polygon(extract_polygon(mask, window), window, (200, 120))
    assert (rasterised & mask).sum() / (rasterised | mask).sum() > 0.92


def test_full_mask_gives_its_window_and_empty_mask_gives_no_polygon():
    (ring,) = parse_polygon(extract_polygon(np.ones((4, 4)), np.array([10, 20, 50, 28])))
    assert (min(ring[::2]), min(ring[1::2]), max(ring[::2]), max(ring[1::2])) == (10, 20, 50, 28)
    assert extract_polygon(np.zeros((4, 4)), np.array([0, 0, 4, 4])) == ""


@pytest.mark.parametrize("text", ["1 2 3", "1,2 3,4 5,6", "1 2 3 4 nan 6", "1 2 3 4 5 6|7 8"])
def test_check_names_the_line_of_an_unreadable_polygon(tmp_path, text):
    study = write_box_study(tmp_path, make_moving_track("1", range(2), 0, polygon=["0 0 5 0 5 5", text]))
    (issue,) = validate_study(study, open_media=False).issues
    assert (issue.kind, issue.line) == ("unreadable polygon", 3)
