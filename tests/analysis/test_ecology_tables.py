import json

import frictionless
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.io import wavfile

import chimpbench
from chimpbench.errors import InputError
from chimpbench.formats.camtrap_dp_export import TABLE_COLUMNS
from chimpbench.media.container import probe_media
from chimpbench.study.tables import Study
from tests.helpers.audio import write_tables
from tests.helpers.camtrap_dp import build_table_schema
from tests.helpers.review import (
    serve_review,
    write_audio_prediction,
    write_prediction,
    write_video_prediction,
)
from tests.helpers.video import SAMPLES, needs_samples

CAMTRAP_OPTIONS = {
    "format": "camtrap_dp",
    "camtrap.title": "Test (2013)",
    "camtrap.contact": "Field station",
    "camtrap.sampling_design": "targeted",
    "camtrap.timezone": "Africa/Kampala",
}


def read_lines(directory, name):
    return (directory / f"{name}.csv").read_text().splitlines()[1:]


@pytest.fixture
def camera_trap(tmp_path):
    """A detector's output: an animal on day 1, an empty image on day 2, and a failure on day 4."""
    files = [(tmp_path / f"DCIM/{index}.jpg").as_posix() for index in range(4)]
    (tmp_path / "DCIM").mkdir()
    for file in files:
        Image.new("RGB", (200, 100)).save(file)
    days = ["01 08:00:00", "02 08:00:00", "04 08:00:00", "09 08:00:00"]
    recordings = {
        "file": files,
        "site": "01",
        "recorded_at": [f"2013-03-{day}" for day in days],
        "duration": 0,
    }
    boxes = {
        "file": [files[0], files[0], files[3]],
        "label": "animal",
        "x1": 50,
        "y1": 0,
        "x2": 250,
        "y2": 50,
        "score": 0.9,
    }
    root = write_prediction(tmp_path / "p", recordings, (), {"level": "box"}, boxes=pd.DataFrame(boxes))
    study = Study.load(root)
    study.recordings["status"] = ["ok", "ok", "failed", "ok"]
    study.save()
    (tmp_path / "deployments.csv").write_text(
        "Site;Start;End;Latitude;Longitude\n"
        "01;2013-03-01 06:00;2013-03-05;-7,65;8,5\n02;2013-03-01;2013-03-05;0;0\n"
    )
    return {"input": root, "deployments": tmp_path / "deployments.csv"}


def test_a_history_has_na_where_nothing_was_examined(tmp_path):
    study = write_tables(
        tmp_path / "study",
        recordings="file,site,recorded_at,duration,status\n"
        "a.wav,north,2013-03-01T23:30:00+03:00,3600,\n"
        "b.wav,north,2013-03-04 06:00:00,1800,\n"
        "c.wav,south,2013-03-02 06:00:00,1800,\n"
        "d.wav,south,2013-03-03 06:00:00,1800,failed\n",
        events="file,start,end,label\na.wav,2000,2001,hoot\na.wav,2100,2101,hoot\nb.wav,1000,1001,hoot\nc.wav,1,2,a/b\n",
        reviewed="file,start,end,label,source\na.wav,,,,\na.wav,0,900,,\nb.wav,0,900,,\nb.wav,999,1002,,proposal\n"
        "c.wav,,,a/b,\nd.wav,,,,\n",
    )
    out = tmp_path / "daily"
    chimpbench.export(input=study, format="detection_history", out=out)
    assert read_lines(out, "hoot_history") == ["north,0,1,NA,0", "south,NA,NA,NA,NA"]
    assert read_lines(out, "hoot_counts")[0] == "north,0,2,NA,0"
    assert read_lines(out, "hoot_effort")[0] == "north,0.5,0.5,NA,0.25"
    assert read_lines(out, "a%2Fb_history")[1] == "south,NA,1,NA,NA"
    out = tmp_path / "aligned"
    chimpbench.export(input=study, format="detection_history", occasion=2, align="site", out=out)
    assert read_lines(out, "occasions") == ["north,2013-03-01,2013-03-03", "south,2013-03-02,2013-03-04"]
    assert read_lines(out, "a%2Fb_history") == ["north,0,0", "south,1,NA"]


def test_a_triggered_cameras_effort_is_its_deployment(camera_trap, tmp_path):
    with pytest.raises(InputError, match="Images need deployments="):
        chimpbench.export(input=camera_trap["input"], format="detection_history", out=tmp_path / "out")
    chimpbench.export(camera_trap, format="detection_history", out=tmp_path / "out")
    assert read_lines(tmp_path / "out", "animal_history") == ["01,1,0,0,NA,0"]
    assert read_lines(tmp_path / "out", "animal_effort") == ["01,18,24,24,NA,24"]


def test_rejected_detections_are_absences_and_unchecked_ones_are_unknown(tmp_path):
    prediction = write_audio_prediction(tmp_path)
    with serve_review(prediction, tmp_path / "checked") as client:
        for index, verdict in ((0, "rejected"), (2, "rejected"), (1, "accepted")):
            client.save_decision(index, verdict)
    keywords = {"input": prediction, "review": tmp_path / "checked", "format": "detection_history"}
    chimpbench.export(keywords, out=tmp_path / "all")
    assert read_lines(tmp_path / "all", "hoot_history") == ["north,0,NA", "south,NA,1"]
    chimpbench.export(keywords, confirmed=True, out=tmp_path / "confirmed")
    assert read_lines(tmp_path / "confirmed", "hoot_history") == ["north,0,NA", "south,NA,NA"]
    assert read_lines(tmp_path / "confirmed", "knock_counts") == ["north,0,NA", "south,NA,1"]


def test_independent_detections_match_a_plain_loop(tmp_path):
    rng = np.random.default_rng(0)
    recordings = pd.DataFrame(
        {"file": [f"{index}.wav" for index in range(12)], "site": ["a", "b"] * 6, "duration": 3600}
    )
    recordings["recorded_at"] = [f"2013-03-01 0{index // 2}:00:00" for index in range(12)]
    indices = rng.integers(12, size=80)
    events = pd.DataFrame(
        {"file": [f"{index}.wav" for index in indices], "start": rng.integers(3000, size=80)}
    )
    events = events.assign(end=events["start"] + rng.integers(600, size=80), label=rng.choice(["x", "y"], 80))
    Study(tmp_path / "study", recordings, events).save()
    chimpbench.export(
        input=tmp_path / "study", format="independent_detections", min_gap=900, out=tmp_path / "out"
    )

    expected = []
    times = events[["start", "end"]].add(indices // 2 * 3600, axis=0)
    for (site, label), group in times.groupby([np.array(["a", "b"])[indices % 2], events["label"]]):
        previous_end = -np.inf
        for start, end in sorted(group.to_numpy().tolist()):
            if start - previous_end >= 900:
                expected.append([site, label, str(pd.Timestamp("2013-03-01") + pd.Timedelta(seconds=start))])
            previous_end = max(previous_end, end)
    table = pd.read_csv(tmp_path / "out/independent_detections.csv")
    assert table[["site", "label", "start_at"]].to_numpy().tolist() == expected
    assert table["detections"].sum() == 80


def read_valid_package(directory):
    descriptor = json.loads((directory / "datapackage.json").read_text())
    assert {"profile", "created", "contributors", "project", "spatial", "temporal", "taxonomic"} <= set(
        descriptor
    )
    resources = [
        resource | {"schema": build_table_schema(resource["name"])} for resource in descriptor["resources"]
    ]
    offline_descriptor = {key: value for key, value in descriptor.items() if key != "profile"}
    report = frictionless.Package(
        offline_descriptor | {"resources": resources}, basepath=str(directory)
    ).validate()
    assert report.valid, report.flatten(["note"])
    return pd.read_csv(directory / "observations.csv")


def test_camtrap_dp_of_images_is_valid_and_can_be_imported(camera_trap, tmp_path):
    for _ in range(2):
        chimpbench.export(camera_trap, CAMTRAP_OPTIONS, out=tmp_path / "package")
    observations = read_valid_package(tmp_path / "package")
    assert observations["observationType"].tolist() == ["animal", "animal", "blank", "unclassified"]
    assert observations.loc[0, ["eventStart", "bboxX", "bboxWidth"]].tolist() == [
        "2013-03-01T08:00:00+03:00",
        0.25,
        0.75,
    ]
    assert read_lines(tmp_path / "package", "deployments")[0].startswith(
        "01-1,01,01,-7.65,8.5,,2013-03-01T06:00:00+03"
    )
    chimpbench.import_annotations(
        annotations=tmp_path / "package", media=tmp_path / "DCIM", out=tmp_path / "again"
    )
    assert Study.load(tmp_path / "again").boxes[["x1", "x2"]].iloc[0].tolist() == [50, 200]


def test_camtrap_dp_says_who_classified_each_event(tmp_path):
    prediction = write_audio_prediction(tmp_path)
    with serve_review(prediction, tmp_path / "checked") as client:
        client.save_decision(0, "accepted", start=2.25, end=3.5)
        client.save_decision(2, "rejected")
    keywords = {"input": prediction, "review": tmp_path / "checked", "out": tmp_path / "package"}
    with pytest.raises(InputError, match="coordinates"):
        chimpbench.export(keywords, CAMTRAP_OPTIONS)
    study = Study.load(prediction)
    study.replace_tables(recordings=study.recordings.assign(latitude=["1.5", "1.6"], longitude="31")).save()
    chimpbench.export(keywords, CAMTRAP_OPTIONS, "camtrap.species=Pan troglodytes")
    observations = read_valid_package(tmp_path / "package")
    assert observations["classificationMethod"].tolist() == ["human", "machine", "machine", "machine"]
    assert observations.loc[
        0, ["eventStart", "eventEnd", "scientificName", "behavior", "classifiedBy"]
    ].tolist() == [
        *("2013-03-01T06:00:02+03:00", "2013-03-01T06:00:04+03:00", "Pan troglodytes", "hoot", "first")
    ]


def test_clips_have_the_recordings_own_samples_and_a_failure_stops_no_other(tmp_path, cli):
    arguments = [
        "export",
        f"input={write_audio_prediction(tmp_path)}",
        "format=clips",
        f"out={tmp_path / 'clips'}",
    ]
    (tmp_path / "media/south").rename(tmp_path / "unplugged")
    assert cli(*arguments, "count=1", "margin=0.5")[0] == 1
    (tmp_path / "unplugged").rename(tmp_path / "media/south")
    assert cli(*arguments, "count=1", "margin=0.5")[0] == 0
    table = pd.read_csv(tmp_path / "clips/clips.csv")
    assert table[["label", "clip_start", "clip_end"]].to_numpy().tolist() == [
        ["hoot", 1.5, 3.5],
        ["knock", 4.5, 6.5],
    ]
    for row in table.itertuples():
        rate, samples = wavfile.read(row.file)
        expected = samples[round(row.clip_start * rate) : round(row.clip_end * rate)]
        assert np.array_equal(wavfile.read(tmp_path / "clips" / row.clip)[1], expected)
    assert cli(*arguments)[0] == 2
    assert cli(*arguments, "occasion=7") == (
        2,
        "error: occasion= has no effect with format=clips. Remove it.\n",
    )


def test_clips_of_video(tmp_path):
    result = chimpbench.export(input=write_video_prediction(tmp_path), format="clips", out=tmp_path / "clips")
    assert [probe_media(path).duration for path in result.files[1:]] == pytest.approx([3, 2.5], abs=0.1)


@needs_samples
def test_camtrap_dp_columns_are_those_of_the_standards_example():
    for name, columns in TABLE_COLUMNS.items():
        assert list(pd.read_csv(SAMPLES / "video-annotations/camtrap-dp" / f"{name}.csv")) == columns
