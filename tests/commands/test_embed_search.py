"""`embed`, `search`, and `propose` on their outputs, with an ONNX backbone that tells pitches apart."""

import json
import shutil

import numpy as np
import onnx
import pandas as pd
import pytest
from PIL import Image

import chimpbench
from chimpbench.commands.worker import execute_job
from chimpbench.errors import InputError
from chimpbench.retrieval.embedding_store import load_embeddings
from chimpbench.study.tables import Study
from tests.helpers.audio import SAMPLE_RATE, generate_tone, write_audio, write_tables
from tests.helpers.video import write_video

CHORDS = {"low": range(200, 1800, 200), "high": range(1800, 3400, 200)}
# By file: the chord that it has from 6 to 9 s.
CONTENTS = {"a/0.wav": "low", "a/1.wav": "high", "b/2.wav": "low", "b/3.wav": None, "b/4.wav": "high"}


def save_spectrum_graph(path):
    """Save a graph whose embedding is the magnitude of one second of audio at 16 frequencies."""
    phases = 2 * np.pi * np.outer(np.arange(SAMPLE_RATE) / SAMPLE_RATE, np.arange(1, 17) * 200)
    weights = np.hstack([np.sin(phases), np.cos(phases)]).astype(np.float32) / 1000
    graph = onnx.parser.parse_graph(
        f"spectrum (float[1, {SAMPLE_RATE}] audio) => (float[1, 32] embedding) "
        "{ products = MatMul(audio, weights) embedding = Abs(products) }"
    )
    graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8)
    onnx.helper.set_model_props(model, {"sample_rate": str(SAMPLE_RATE)})
    onnx.save(model, path)
    return path


def generate_chord(name):
    return sum(generate_tone(3, hz, level=0.05) for hz in CHORDS[name])


def write_chord(path, name, seed=9):
    waveform = np.random.default_rng(seed).normal(0, 0.02, 15 * SAMPLE_RATE)
    if name:
        waveform[6 * SAMPLE_RATE : 9 * SAMPLE_RATE] += generate_chord(name)
    return write_audio(path, waveform)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    directory = tmp_path_factory.mktemp("archive")
    for seed, (file, name) in enumerate(CONTENTS.items()):
        write_chord(directory / "drive" / file, name, seed)
    overrides = {"input": directory / "drive", "backbone": save_spectrum_graph(directory / "model.onnx")}
    return overrides, chimpbench.embed(overrides, out=directory / "embeddings").out


def list_matches(result, count):
    events = Study.load(result.out).events.head(count)
    assert events["score"].is_monotonic_decreasing
    return sorted(("/".join(row.file.split("/")[-2:]), row.start, row.end) for row in events.itertuples())


def test_search_finds_windows_like_part_of_a_file(archive, tmp_path):
    query = write_chord(tmp_path / "hoot (1).wav", "low")
    result = chimpbench.search(input=archive[1], query=query, start=7, end=8, out=tmp_path / "found")
    assert list_matches(result, 2) == [("a/0.wav", 6, 9), ("b/2.wav", 6, 9)]
    study = Study.load(result.out)
    assert set(study.events["label"]) == {"hoot (1)"}
    assert set(study.reviewed["source"]) == {"model"}
    for _, events in study.events.sort_values("start").groupby("file"):
        assert (events["start"].to_numpy()[1:] >= events["end"].to_numpy()[:-1]).all()

    truth = write_tables(
        tmp_path / "truth",
        recordings="\n".join(["file", *study.files]),
        events="\n".join(["file,start,end,label", *(f"{study.files[i]},6,9,hoot (1)" for i in (0, 2))]),
    )
    result = chimpbench.evaluate({"data.root": truth}, predictions=result.out, out=tmp_path / "evaluation")
    assert result.metrics["test/ap"] == 1


def test_negative_examples_lower_what_resembles_them(archive, tmp_path):
    both = write_audio(tmp_path / "both.wav", generate_chord("low") + generate_chord("high"))
    for name, expected_files in (("low", ["a/1.wav", "b/4.wav"]), ("high", ["a/0.wav", "b/2.wav"])):
        negatives = [write_audio(tmp_path / f"{name}.wav", generate_chord(name))] * 10
        result = chimpbench.search(input=archive[1], query=both, negative=negatives, out=tmp_path / name)
        assert [file for file, _, _ in list_matches(result, 2)] == expected_files


def test_study_query_searches_each_label_outside_reviewed_time(archive, tmp_path):
    drive = archive[0]["input"]
    examples = write_tables(
        tmp_path / "examples",
        recordings=f"file\n{drive}/a/0.wav\n{drive}/a/1.wav",
        events=f"file,start,end,label\n{drive}/a/0.wav,6,9,low\n{drive}/a/1.wav,6,9,high",
    )
    result = chimpbench.search(input=archive[1], query=examples, count=1, out=tmp_path / "found")
    events = Study.load(result.out).events
    assert dict(zip(events["label"], events["file"].str[-7:], strict=True)) == {
        "low": "b/2.wav",
        "high": "b/4.wav",
    }

    proposals = Study.load(
        chimpbench.propose(input=result.out, count=2, format="raven", out=tmp_path / "clips").out
    )
    assert sorted(proposals.events["label"]) == ["high", "low"]
    assert proposals.events[["start", "end"]].to_numpy().tolist() == [[4.5, 10.5]] * 2


def test_propose_without_model_covers_each_kind_of_sound(archive, tmp_path):
    result = chimpbench.propose(input=archive[1], count=15, length=1, format="raven", out=tmp_path / "clips")
    events = Study.load(result.out).events
    has_chord = events["end"].gt(6) & events["start"].lt(9)
    assert {CONTENTS[file[-7:]] for file in events.loc[has_chord, "file"]} >= {"low", "high"}
    assert len(events) == 15


def test_embed_continues_and_shards_into_the_same_index(archive, tmp_path, monkeypatch, capsys):
    drive = shutil.copytree(archive[0]["input"], tmp_path / "drive")
    overrides = archive[0] | {"input": drive, "out": tmp_path / "embeddings"}
    (drive / "b").rename(tmp_path / "b")
    chimpbench.embed(overrides)
    first_files = {path: path.stat().st_mtime_ns for path in (tmp_path / "embeddings/scores").iterdir()}
    (tmp_path / "b").rename(drive / "b")
    monkeypatch.setattr(
        "chimpbench.commands.archive_job.launch_jobs", lambda jobs, _: list(map(execute_job, jobs))
    )
    chimpbench.embed(overrides, "hydra/launcher=joblib", shards=2)
    assert all(path.stat().st_mtime_ns == time for path, time in first_files.items())
    np.testing.assert_array_equal(
        *(np.load(root / "index/vectors.npy") for root in (overrides["out"], archive[1]))
    )
    chimpbench.embed(overrides)
    assert "Nothing has changed" in capsys.readouterr().err


def test_images_and_tracks_are_embedded_with_an_image_backbone(tmp_path):
    import timm
    import torch

    torch.manual_seed(0)
    torch.save(timm.create_model("test_resnet").state_dict(), tmp_path / "test_resnet.pt")
    overrides = {"backbone": tmp_path / "test_resnet.pt", "size": 32}
    colours = {"red": (220, 20, 20), "green": (20, 220, 20), "blue": (20, 20, 220)}
    (tmp_path / "photos").mkdir()
    for name, colour in colours.items():
        Image.new("RGB", (40, 30), colour).save(tmp_path / f"photos/{name}.png")
    Image.new("RGB", (60, 60), (30, 200, 30)).save(tmp_path / "query.png")
    embeddings = chimpbench.embed(overrides, input=tmp_path / "photos", out=tmp_path / "images").out
    result = chimpbench.search(input=embeddings, query=tmp_path / "query.png", out=tmp_path / "found")
    assert list_matches(result, 1) == [("photos/green.png", 0, 0)]

    frame = np.hstack([np.full((48, 48, 3), colours[name], np.uint8) for name in ("red", "green")])
    boxes = [f"v.mp4,ape,{x},0,{x + 48},48,{time},{x}" for x in (0, 48) for time in (0, 1, 2)]
    study = write_tables(
        tmp_path / "study",
        recordings="file\nv.mp4",
        boxes="\n".join(["file,label,x1,y1,x2,y2,time,track", *boxes]),
    )
    write_video(study / "v.mp4", [frame] * 75)
    embeddings = chimpbench.embed(overrides, input=study, pooling="mean", out=tmp_path / "tracks").out
    assert load_embeddings(next(embeddings.glob("scores/*.npy"))).tracks.tolist() == ["0", "48"]
    matches = Study.load(
        chimpbench.search(input=embeddings, query=tmp_path / "query.png", out=tmp_path / "ape").out
    )
    assert matches.events["track"].tolist() == ["48", "0"]
    assert len(matches.boxes) == len(boxes)


def test_run_is_a_backbone(archive, audio_run, tmp_path):
    path = archive[0]["input"] / "a/0.wav"
    directory = chimpbench.embed(input=path, backbone=audio_run.out, out=tmp_path).out
    expected = chimpbench.load_model(audio_run.out).compute_embeddings(path).embeddings
    stored = load_embeddings(directory / pd.read_csv(directory / "recordings.csv")["scores"][0])
    np.testing.assert_allclose(stored.embeddings, expected, rtol=0.002, atol=1e-4)
    assert (
        json.loads((directory / "study.json").read_text())["prediction"]["embedding_dim"] == expected.shape[1]
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"start": 20}, "lasts only 15 s"),
        ({"start": 3, "end": 2}, "is before start"),
        ({"classes": "low"}, "does not apply"),
        ({"negative": "absent.wav"}, "no such file"),
        ({"input": "."}, "no complete index"),
    ],
)
def test_invalid_search_is_rejected(archive, tmp_path, overrides, message):
    defaults = {"input": archive[1], "query": archive[0]["input"] / "a/0.wav", "out": tmp_path / "found"}
    with pytest.raises(InputError, match=message):
        chimpbench.search(defaults | overrides)
    assert not (tmp_path / "found").exists()
