import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import cohen_kappa_score

import chimpbench
from chimpbench.metrics.agreement import count_matched_events, estimate_agreement
from chimpbench.study.tables import Study
from tests.helpers.audio import write_tables
from tests.helpers.review import serve_review, write_video_prediction


def to_intervals(masks):
    """Convert bool [recordings, seconds] to rows of file, start and end."""
    rows = []
    for index, mask in enumerate(masks):
        edges = np.flatnonzero(np.diff(np.r_[0, mask, 0])).reshape(-1, 2)
        rows += [(f"{index}.wav", *interval) for interval in edges]
    return pd.DataFrame(rows, columns=["file", "start", "end"])


def measure_agreement(tmp_path, **keywords):
    studies = [tmp_path / "first", tmp_path / "second"]
    return chimpbench.measure_agreement(
        studies=studies, out=tmp_path / f"out{len(keywords)}", **keywords
    ).table


@pytest.mark.parametrize("error_rate", [0.05, 0.8])
def test_kappa_is_scikit_learns_on_the_time_that_both_reviewed(tmp_path, error_rate):
    rng = np.random.default_rng(0)
    first = rng.random((8, 60)) < 0.3
    second = first ^ (rng.random(first.shape) < error_rate)
    is_reviewed = rng.random((2, *first.shape)) < 0.8
    recordings = pd.DataFrame({"file": [f"{index}.wav" for index in range(8)], "duration": 60})
    for name, mask, reviewed_mask in zip(["first", "second"], [first, second], is_reviewed, strict=True):
        events = to_intervals(mask).assign(label="groom")
        Study(tmp_path / name, recordings, events, reviewed=to_intervals(reviewed_mask)).save()
    row = measure_agreement(tmp_path).iloc[0]
    is_common = is_reviewed.all(axis=0)
    assert row["kappa"] == pytest.approx(cohen_kappa_score(first[is_common], second[is_common]))
    assert row["kappa_low"] < row["kappa"] < row["kappa_high"]
    assert row["event_f1_low"] < row["event_f1"] < row["event_f1_high"]
    assert row["common_seconds"] == is_common.sum()


def test_matching_is_the_largest_possible():
    rng = np.random.default_rng(0)
    for _ in range(100):
        first, second = (rng.uniform(0, [15, 4], (rng.integers(8), 2)).cumsum(axis=1) for _ in range(2))
        overlaps = np.minimum.outer(first[:, 1], second[:, 1]) - np.maximum.outer(first[:, 0], second[:, 0])
        unions = np.maximum.outer(first[:, 1], second[:, 1]) - np.minimum.outer(first[:, 0], second[:, 0])
        can_match = (overlaps >= unions / 2) | (np.abs(np.subtract.outer(first[:, 0], second[:, 0])) <= 0.5)
        expected_count = can_match[linear_sum_assignment(can_match, maximize=True)].sum()
        assert count_matched_events(first, second, 0.5) == expected_count


def test_kappas_interval_covers_the_truth():
    rng = np.random.default_rng(0)

    def draw_counts(recording_count):
        seconds = 600 * rng.dirichlet([2, 0.5, 0.5, 10], recording_count)
        return np.column_stack([seconds, np.ones((recording_count, 3))])

    both, first_only, second_only, neither = 2, 0.5, 0.5, 10
    weights = [both, first_only, second_only, neither]
    true_kappa = cohen_kappa_score([1, 1, 0, 0], [1, 0, 1, 0], sample_weight=weights)
    estimates = np.array([estimate_agreement(draw_counts(15)) for _ in range(200)])
    assert np.mean((estimates[:, 1] <= true_kappa) & (true_kappa <= estimates[:, 2])) >= 0.93


def test_points_match_within_the_tolerance_and_individuals_must_agree(tmp_path):
    recordings = "file,duration\na.mp4,100\n"
    header = "file,start,end,label,individual\n"
    write_tables(
        tmp_path / "first", recordings=recordings, events=header + "a.mp4,10,10,hit,Yo\na.mp4,20,20,hit,Yo"
    )
    write_tables(
        tmp_path / "second",
        recordings=recordings,
        events=header + "a.mp4,10.4,10.4,hit,Yo\na.mp4,20,20,hit,Tua",
    )
    assert measure_agreement(tmp_path)["event_f1"].tolist() == [1]
    assert measure_agreement(tmp_path, level="individual")["event_f1"].tolist() == [0.5]


def test_two_reviews_of_one_prediction_are_compared_on_its_tracks(tmp_path):
    prediction = write_video_prediction(tmp_path)
    for name, verdict in (("first", "accepted"), ("second", "rejected")):
        with serve_review(prediction, tmp_path / name) as client:
            client.save_decision(0, "accepted")
            client.save_decision(1, verdict)
    row = measure_agreement(tmp_path).iloc[0]
    assert row[["event_f1", "matched_events", "common_seconds"]].tolist() == pytest.approx([2 / 3, 1, 1.5])


def test_studies_with_no_common_time_are_refused(tmp_path, cli):
    tables = {"recordings": "file,duration\na.wav,100\n", "events": "file,start,end,label\na.wav,1,2,hoot\n"}
    first = write_tables(tmp_path / "first", **tables, reviewed="file,start,end\na.wav,0,50\n")
    second = write_tables(tmp_path / "second", **tables, reviewed="file,start,end\na.wav,50,100\n")
    status, printed = cli("agreement", f"studies=[{first},{second}]", f"out={tmp_path / 'out'}")
    assert status == 2
    assert "no time in common" in printed
