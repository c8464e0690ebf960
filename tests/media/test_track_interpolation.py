import numpy as np

from chimpbench.media.track_interpolation import smooth_and_pad_boxes


def make_linear_segment(times):
    return np.column_stack([times, np.outer(times, [30, 5, 30, 5]) + np.array([0, 0, 40, 80])])


def test_smoothing_preserves_linear_motion_at_any_box_spacing():
    rng = np.random.default_rng(0)
    for box_count in (1, 2, 5, 200):
        segment = make_linear_segment(np.sort(rng.uniform(0, 8, box_count)))
        np.testing.assert_allclose(smooth_and_pad_boxes(segment, 1.0, 0.0), segment)


def test_smoothing_reduces_box_jitter():
    segment = make_linear_segment(np.arange(200) / 5)
    jittered = segment + np.random.default_rng(0).normal(0, [0, 2, 2, 2, 2], segment.shape)
    smoothed = smooth_and_pad_boxes(jittered, 1.0, 0.0)
    assert np.diff(smoothed - segment, axis=0).std() < np.diff(jittered - segment, axis=0).std() / 3
    np.testing.assert_allclose(smooth_and_pad_boxes(jittered, 0.0, 0.0), jittered)


def test_margin_is_a_fraction_of_the_box_size():
    np.testing.assert_allclose(
        smooth_and_pad_boxes(make_linear_segment([0.0]), 1.0, 0.25), [[0, -10, -20, 50, 100]]
    )
