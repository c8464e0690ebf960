import numpy as np
import pandas as pd
import pytest

import chimpbench
from chimpbench.analysis.groups import estimate_ratio
from chimpbench.analysis.results import Analysis
from chimpbench.errors import InputError
from chimpbench.runs.record import read_record
from chimpbench.study.tables import Study
from tests.helpers.audio import SAMPLE_RATE, write_audio
from tests.helpers.detection import make_moving_track


def make_study(root, events, recordings=None, **tables):
    events = pd.DataFrame(events, columns=["start", "end", "label", "track"]).assign(file="v.mp4")
    return Study(root, pd.DataFrame(recordings or {"file": ["v.mp4"], "duration": 100}), events, **tables)


def test_time_budgets_exclude_unreviewed_time_and_events_with_no_actor(tmp_path):
    events = [(0, 10, "nut_cracking", "1"), (5, 20, "nut_cracking", "1"), (30, 40, "nut_cracking", "")]
    events += [(21, 21, "eating", "1"), (25, 25, "eating", "1"), (45, 90, "nut_cracking", "2")]
    boxes = pd.concat(
        [make_moving_track("1", range(0, 1251, 25), 0), make_moving_track("2", range(0, 2501, 25), 300)]
    )
    tracks = pd.DataFrame(
        {"file": "v.mp4", "track": ["1", "2"], "individual": ["Jiré", "Foaf"], "sex": ["f", ""]}
    )
    reviewed = pd.DataFrame({"file": ["v.mp4"], "start": 0, "end": 60})
    result = Analysis(make_study(tmp_path, events, boxes=boxes, tracks=tracks, reviewed=reviewed))
    budgets = result.tables["budgets"].set_index(["label", "individual"])
    assert budgets.loc["nut_cracking", ["watched_seconds", "seconds"]].to_numpy().tolist() == [
        [40, 20],
        [50, 15],
    ]
    assert budgets["points"]["eating", "Jiré"] == 2
    assert budgets["share"]["eating"].isna().all()
    assert result.tables["shares"].set_index("sex")["value"].to_dict() == {"f": 0.5, "unknown": 0.3}
    assert result.tables["efficiency"].set_index("sex")["value"]["f"] == 10
    assert [line.split(".")[0] for line in result.warnings] == [
        "Nothing is broken down by age",
        "Time of day leaves out 1 recordings",
    ]
    with pytest.raises(InputError, match="no 'rank' is filled in"):
        Analysis(result.study, group_columns=["rank"])


def test_without_tracks_subjects_are_individuals_or_else_the_scene(tmp_path):
    study = make_study(tmp_path, [(0, 10, "grooming", ""), (5, 35, "grooming", "")])
    assert Analysis(study).tables["budgets"]["share"].tolist() == [0.35]
    study.events = study.events.assign(individual=["Jiré", "Foaf"], Sex=["f", "m"])
    assert Analysis(study).tables["shares"].set_index("sex")["value"].to_dict() == {"f": 0.1, "m": 0.3}


def test_proposals_do_not_inflate_time_budgets(tmp_path):
    reviewed = pd.DataFrame({"file": "v.mp4", "start": [0, 90], "end": [50, 100], "source": ["", "proposal"]})
    result = Analysis(make_study(tmp_path, [(0, 5, "call", ""), (90, 99, "call", "")], reviewed=reviewed))
    assert result.tables["shares"]["value"].item() == 0.1
    assert result.tables["durations"]["value"].item() == 7


def test_time_of_day_wraps_at_midnight_and_allows_for_effort(tmp_path):
    recordings = {"file": ["v.mp4", "w.mp4"], "duration": [4 * 3600, 4 * 3600]}
    recordings["recorded_at"] = ["2013-01-31 22:00:00+02:00", "2013-02-01 23:00:00+02:00"]
    study = make_study(
        tmp_path, [(start, start + 1, "call", "") for start in range(30, 4 * 3600, 60)], recordings
    )
    study.events = pd.concat([study.events, study.events.assign(file="w.mp4")])
    table = Analysis(study).tables["time_of_day"]
    assert table["rate"].dropna().to_numpy() == pytest.approx(60)
    assert table["density"].mean() * 24 == pytest.approx(1, abs=0.1)
    assert table["hour"][table["density"].idxmax()] == pytest.approx(0.5, abs=0.1)
    assert table.query("6 < hour < 19")["rate"].isna().all()


@pytest.mark.parametrize("individual_count", [4, 12])
def test_confidence_intervals_cover_the_mean_when_individuals_differ(individual_count):
    rng = np.random.default_rng(0)
    observed_seconds = rng.gamma(3, 100, (1000, individual_count))
    fractions = rng.beta(3, 12, (1000, individual_count))
    samples = zip(observed_seconds * fractions, observed_seconds, strict=True)
    _, low, high = np.array([estimate_ratio(*sample, maximum=1) for sample in samples]).T
    assert 0.91 < np.mean((low < 0.2) & (high > 0.2)) < 0.98


def write_drumming_audio(path, times, amplitudes):
    sample_indices = np.arange(10 * SAMPLE_RATE)
    birdsong = np.where(sample_indices % 5000 < 900, 0.2 * np.sin(sample_indices * 1.2), 0)
    waveform = np.random.default_rng(0).normal(0, 0.003, len(sample_indices)) + birdsong
    beat_seconds = np.arange(SAMPLE_RATE // 5) / SAMPLE_RATE
    beat = np.sin(2 * np.pi * 110 * beat_seconds) * np.exp(-beat_seconds / 0.025)
    for time, amplitude in zip(times, amplitudes, strict=True):
        start_sample = round(time * SAMPLE_RATE)
        waveform[start_sample : start_sample + len(beat)] += amplitude * beat
    write_audio(path, waveform.astype("f4"))


@pytest.mark.slow
def test_beats_are_detected_under_birdsong_and_can_be_fitted_to_counts(tmp_path):
    times = [1, 1.16, 1.21, 1.5, 4, 7, 7.2, 7.4]
    amplitudes = [0.5, 0.4, 0.5, 0.3, 0.5, 0.6, 0.03, 0.6]
    write_drumming_audio(tmp_path / "v.wav", times, amplitudes)
    study = make_study(
        tmp_path,
        [(1.1, 1.4, "drumming", ""), (3.9, 4.2, "drumming", ""), (7, 7.4, "drumming", "")],
        {"file": ["v.wav"]},
    )
    study.events = study.events.assign(file="v.wav", counted=["4", "", "3"])
    study.save()
    bouts = chimpbench.analyze(input=tmp_path, out=tmp_path / "plain").tables["bouts"]
    assert bouts["beats_found"].tolist() == [4, 1, 2]
    assert bouts["beat_seconds"].tolist() == pytest.approx([0.5, np.nan, 0.4], abs=0.015, nan_ok=True)
    fitted = chimpbench.analyze("beats.counts=counted", input=tmp_path, out=tmp_path / "fitted")
    assert fitted.tables["beats"]["time"].tolist() == pytest.approx(times, abs=0.02)
    stored_keys = ["cutoff_hz", "margin", "min_interval", "range_db", "rise"]
    assert sorted(read_record(fitted.out)["beats"]) == stored_keys


@pytest.mark.slow
def test_the_page_has_every_figure_and_keeps_labels_as_text(video_study, tmp_path):
    study = Study.load(video_study)
    tables = {
        name: table.assign(file=table["file"].map(lambda file: str(video_study / file)))
        for name, table in study.get_tables().items()
    }
    tables["events"] = tables["events"].replace({"label": {"climax": "=<b>$x_</b>"}})
    Study(tmp_path / "study", **tables).save()
    result = chimpbench.analyze(input=tmp_path / "study", out=tmp_path / "out")
    page = (result.out / "analysis.html").read_text()
    assert page.count("<img") == 7
    assert "<b>" not in page
    assert result.missing == []
    assert "'=<b>$x_</b>" in (result.out / "shares.csv").read_text()
