from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chimpbench.postprocessing import calls
from chimpbench.postprocessing.calls import CallDecoder, get_scored_intervals
from chimpbench.study.frame_labels import FrameLabels
from chimpbench.study.labels import Labels
from chimpbench.study.score_files import load_array, save_array
from chimpbench.study.tables import Study


def format_frame_targets(events, frame_count=10, reviewed=None, **options):
    """Return one character per frame: `.` for background, `?` for unknown, else the label."""
    table = pd.DataFrame(events, columns=["start", "end", "label"]).assign(file="f")
    reviewed = reviewed and pd.DataFrame(reviewed, columns=["start", "end", "label"]).assign(file="f")
    study = Study(Path(), pd.DataFrame({"file": ["f"]}), table, reviewed=reviewed)
    labels = FrameLabels(Labels(study, ["a", "b"]), **options)
    return "".join(".ab?"[target] for target in labels.get_targets("f", frame_count))


def test_centre_rule_separates_adjacent_calls_and_overlap_rule_merges_them():
    events = [(0.015, 0.065, "a"), (0.075, 0.125, "a")]
    assert (format_frame_targets(events), format_frame_targets(events, touched=True)) == (
        ".aa.aa....",
        "aaaaaaa...",
    )


def test_frame_boundaries_are_exact_despite_floating_point_error():
    assert (
        format_frame_targets([(0.1, 0.14, "a"), (0.58, 0.6, "b")], 31, touched=True)
        == "." * 5 + "aa" + "." * 22 + "b."
    )


@settings(max_examples=10)
@given(st.permutations([(0.0, 0.16, "a"), (0.04, 0.08, "b"), (0.125, 0.125, "b"), (0.181, 0.185, "a")]))
def test_shortest_event_has_priority_and_point_event_gets_a_frame_in_any_row_order(events):
    assert (format_frame_targets(events), format_frame_targets(events, binary=True)) == (
        "aabbaaba.a",
        "aaaaaaaa.a",
    )


def test_background_requires_a_review_for_every_class():
    events = [(0.0, 0.02, "b"), (0.1, 0.12, "a"), (0.12, 0.14, "b")]
    reviewed = [(0, 0.06, ""), (0.08, 0.16, "a")]
    assert format_frame_targets(events, reviewed=reviewed) == "b..??a????"


def parse_scores(text):
    """Return [frames, 3] scores from one character per frame."""
    frame_scores = {".": [0.8, 0.1, 0.1], "a": [0.2, 0.7, 0.1], "b": [0.12, 0, 0.88], "?": [np.nan] * 3}
    return np.array([frame_scores[character] for character in text])


@pytest.mark.parametrize(
    ("decoder", "expected"),
    [
        (CallDecoder(), [(1, 4, 0), (5, 7, 0), (7, 8, 1), (11, 13, 1)]),
        (CallDecoder(merge_gap=0.02), [(1, 7, 0), (7, 8, 1), (11, 13, 1)]),
        (CallDecoder(min_length=0.06), [(1, 4, 0)]),
        (CallDecoder(threshold=0.85), [(7, 8, 1), (11, 13, 1)]),
        (CallDecoder(smoothing=0.06), [(1, 7, 0), (11, 13, 1)]),
    ],
)
def test_decoder_converts_frame_scores_to_calls(decoder, expected):
    intervals = decoder.decode_calls(parse_scores(".aaa.aab..?bb")).intervals
    assert (
        list(zip(np.rint(intervals.start * 50), np.rint(intervals.end * 50), intervals.label, strict=True))
        == expected
    )


@given(st.text(".ab?", max_size=40), st.sampled_from([0, 0.06, 0.14]), st.sampled_from([0, 0.04]))
def test_decoded_calls_are_independent_of_block_size(text, smoothing, merge_gap):
    decoder = CallDecoder(smoothing, 0.5, merge_gap)
    scores = parse_scores(text).reshape(-1, 3)
    scores = scores + np.random.default_rng(0).uniform(0, 0.01, scores.shape)  # no ties
    expected = decoder.decode_calls(scores)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(calls, "BLOCK_FRAMES", 7)
        actual = decoder.decode_calls(scores)
    for name in ("start", "end", "label"):
        assert getattr(actual.intervals, name).tolist() == getattr(expected.intervals, name).tolist()
    assert actual.scores == pytest.approx(expected.scores)


def test_score_file_round_trip_preserves_nan_gaps(tmp_path):
    blocks = [parse_scores("?.a"), parse_scores("b?.")]
    save_array(tmp_path / "scores.npy", blocks, 3)
    loaded = load_array(tmp_path / "scores.npy", 3)
    np.testing.assert_allclose(loaded, np.vstack(blocks))
    assert get_scored_intervals(loaded).tolist() == [[0.02, 0.08], [0.1, 0.12]]
