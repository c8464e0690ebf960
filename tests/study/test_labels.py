import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from chimpbench.study.labels import Intervals, Labels
from chimpbench.study.tables import Study
from chimpbench.study.tracks import group_tracks_by_file, list_track_points
from tests.helpers.audio import write_tables

TIMES = np.arange(10.0)


def format_targets(root, track="", sources=("full", "proposal", "model"), file="a", **tables):
    """Return each class's targets at 0, 1, ... 9 s as text: + positive, - negative and ? unknown."""
    study = Study.load(write_tables(root, **{"recordings": "file\na\nb\n"} | tables))
    targets = (
        Labels(study, study.classes, sources).get_subject_labels(file, track).get_targets(TIMES, reach=1.0)
    )
    return ["".join("-+?"[value] for value in column) for column in targets.T]


def test_event_between_grid_points_labels_the_nearest_point(tmp_path):
    events = "file,start,end,label\na,1,2,x\na,4.6,4.8,x\na,7.2,7.2,x\na,9.7,9.9,x\n"
    assert format_targets(tmp_path, events=events) == ["-++--+-+-+"]


def test_events_are_assigned_by_track_individual_and_offscreen(tmp_path):
    tables = {
        "events": "file,start,end,label,track,individual,offscreen\n"
        "a,1,1,x,1,,\na,3,3,x,,B,\na,5,5,x,,,TRUE\na,7,7,x,,,\na,9,9,x,,stranger,\n",
        "tracks": "file,track,individual\na,2,B\nb,1,B\n",
    }
    assert format_targets(tmp_path, "", **tables) == ["-+-+-+-+-+"]
    assert format_targets(tmp_path, "1", **tables) == ["-+-----?-?"]
    assert format_targets(tmp_path, "2", **tables) == ["---+---?-?"]


def test_targets_outside_reviewed_intervals_are_unknown(tmp_path):
    tables = {
        "events": "file,start,end,label\na,1,1,x\na,4,4,x\na,6,6,y\n",
        "reviewed": "file,start,end,label,source\na,0,2,,\na,5,7,y,\na,9,,,proposal\n",
    }
    assert format_targets(tmp_path, **tables) == ["-+-??????-", "---??-+-?-"]
    assert format_targets(tmp_path, sources=["full"], **tables) == ["-+-???????", "---??-+-??"]
    assert format_targets(tmp_path, file="b", **tables) == ["?" * 10] * 2


def test_focal_follow_leaves_other_tracks_unknown(tmp_path):
    tables = {
        "events": "file,start,end,label,track\na,1,1,x,1\n",
        "reviewed": "file,start,end,track\na,0,3,1\n",
    }
    assert format_targets(tmp_path, "1", **tables) == ["-+--??????"]
    assert format_targets(tmp_path, "2", **tables) == ["??????????"]
    assert format_targets(tmp_path, "", **tables) == ["?+????????"]


def test_targets_of_a_failed_recording_are_unknown(tmp_path):
    tables = {"recordings": "file,status\na,failed\nb,ok\n", "events": "file,start,end,label\nb,1,1,x\n"}
    assert format_targets(tmp_path, **tables) == ["?" * 10]


@given(st.lists(st.tuples(st.integers(0, 90), st.integers(0, 25)), max_size=5), st.integers(0, 8))
def test_chunk_coverage_matches_full_recording_coverage(events, start_index):
    starts, lengths = np.array(events).reshape(-1, 2).T / 10
    intervals = Intervals(starts + 0.013, starts + lengths + 0.013, np.zeros(len(events), int))
    times = np.arange(14.0)
    expected = intervals.compute_coverage(times, 1, tolerance=1.0)
    assert (
        intervals.compute_coverage(times[start_index : start_index + 2], 1, tolerance=0.5)
        == expected[start_index : start_index + 2]
    ).all()


def test_tracks_bridge_short_gaps_and_key_frames_but_not_long_gaps(tmp_path):
    times = {"dense": [0, 0.04, 0.08, 0.9, 0.94, 5, 5.04], "keys": [0, 10, 20], "blink": [3.3]}
    rows = [
        f"a,{time},animal,10,10,50,50,{track}" for track, box_times in times.items() for time in box_times
    ]
    boxes = "\n".join(["file,time,label,x1,y1,x2,y2,track", *rows, "a,0,head,20,5,30,20,dense"])
    study = Study.load(write_tables(tmp_path, recordings="file\na\n", boxes=boxes))
    tracks = group_tracks_by_file(study)["a"]
    assert tracks["dense"][0][0].tolist() == [0, 10, 5, 50, 50]
    assert list_track_points(tracks["dense"], 0.5).tolist() == [0, 1, 10]
    assert list_track_points(tracks["keys"], 0.5).tolist() == list(range(41))
    assert list_track_points(tracks["blink"], 0.5).tolist() == [7]
