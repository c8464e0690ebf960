import pytest

from tests.helpers.small_test_sets import measure_coverage


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "positive_count", "metric"),
    [
        ("clips", 2, "ap"),
        ("failures", 2, "f1_macro"),
        ("bouts", 4, "ap"),
        ("clips", 4, "event_f1"),
        ("failures", 4, "accuracy"),
        ("bouts", 8, "f1_weighted"),
        ("failures", 8, "ap50"),
    ],
)
def test_intervals_cover_the_true_value_with_few_positive_recordings(scenario, positive_count, metric):
    table = measure_coverage(scenario, positive_count, 80, [metric])
    assert table["coverage"].min() >= 0.9
    assert table["difference_coverage"].min() >= 0.9
    assert table["wrong_verdicts"].max() <= 0.025


def test_intervals_are_narrow_with_many_positive_recordings():
    table = measure_coverage("bouts", 100, 10, ["ap"])
    assert table.loc[("ap", 0), "width"] < 0.08
    assert table.loc[("ap", 0), "right_verdicts"] >= 0.9
