import av
import numpy as np
import pandas as pd
import pytest

from chimpbench.errors import InputError
from chimpbench.study.tables import Study
from chimpbench.synthetic.generate import generate_study

PHASES = ["introduction", "build_up", "climax", "let_down"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return generate_study(tmp_path_factory.mktemp("study"), recordings_per_year=2, seconds=6)


def test_tables_load_as_they_were_returned(study):
    loaded = Study.load(study.root)
    assert loaded.info["synthetic"] is True
    assert loaded.compute_fingerprint() == study.compute_fingerprint()
    timestamps = pd.to_datetime(loaded.recordings["recorded_at"])
    assert timestamps.dt.year.astype(str).tolist() == loaded.recordings["year"].tolist()
    assert timestamps.dt.hour.between(6, 18).all()


def test_every_behaviour_occurs_in_every_year_at_both_sites(study):
    groups = study.events.merge(study.recordings, on="file").groupby(["year", "site"])["label"].agg(set)
    assert groups.index.levels[0].tolist() == ["2004", "2008", "2012", "2013"]
    assert groups.tolist() == [{"nut_cracking", "eating", "drumming", *PHASES}] * 8


def test_events_belong_to_a_known_track_or_are_offscreen(study):
    events = study.events.merge(study.tracks, on=["file", "track"], how="left", suffixes=("", "_of_track"))
    onscreen = events[~events["offscreen"]]
    offscreen = events[events["offscreen"]]
    assert onscreen["individual"].eq(onscreen["individual_of_track"]).all()
    assert set(zip(offscreen["label"], offscreen["track"], strict=True)) == {("nut_cracking", "")}
    assert ((events["start"] >= 0) & (events["start"] < events["end"]) & (events["end"] < 6)).all()


def test_drumming_runs_from_the_first_beat_to_the_last(study):
    bouts = study.events.query("label == 'drumming'")
    beats = [np.array(text.split(), dtype=float) for text in bouts["beats"]]
    assert [(times[0], times[-1]) for times in beats] == list(zip(bouts["start"], bouts["end"], strict=True))


def test_parts_lie_inside_their_animal_on_every_frame(study):
    animals = study.boxes.query("label == 'animal'")
    assert animals.groupby(["file", "track"]).size().eq(150).all()
    parts = study.boxes.query("label != 'animal'").merge(animals, on=["file", "time", "track"])
    counts = parts["label_x"].value_counts() / len(animals)
    assert counts.to_dict() == pytest.approx({"head": 1, "body": 1, "arm": 2}, abs=0.01)
    assert parts.eval("x1_x >= x1_y and y1_x >= y1_y and x2_x <= x2_y and y2_x <= y2_y").all()


def test_frame_times_match_box_times(study):
    file = study.files[-1]
    with av.open(study.path(file)) as container:
        assert [stream.codec_context.name for stream in container.streams] == ["h264", "aac"]
        times = [frame.time for frame in container.decode(video=0)]
    assert times == pytest.approx(study.boxes.query("file == @file")["time"].unique())


@pytest.mark.slow
def test_seed_determines_every_byte(tmp_path):
    def generate_files(name, seed):
        root = generate_study(tmp_path / name, seed, recordings_per_year=1, seconds=2).root
        return {path.name: path.read_bytes() for path in root.rglob("[!.]*.*")}

    first = generate_files("first", 1)
    repeated = generate_files("repeated", 1)
    other = generate_files("other", 2)
    assert first == repeated
    assert all(first[name] != other[name] for name in first)


@pytest.mark.parametrize("arguments", [{"seconds": 0.5}, {"recordings_per_year": 0}, {"seed": -1}])
def test_invalid_arguments_are_rejected_before_anything_is_written(tmp_path, arguments):
    with pytest.raises(InputError, match="synthetic study needs"):
        generate_study(tmp_path, **arguments)
    assert not list(tmp_path.iterdir())
