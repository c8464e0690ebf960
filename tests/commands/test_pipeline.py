"""From raw video to bouts, with stub networks whose outputs are known."""

import json
import os
import shutil
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.signal import resample_poly

import chimpbench
from chimpbench.errors import InputError
from chimpbench.inference import crop_prefetching
from chimpbench.inference.chunked_inference import ChunkedInference
from chimpbench.inference.pipeline import TrackBehaviourPipeline
from chimpbench.media import video
from chimpbench.media.container import probe_media
from chimpbench.networks.behaviour import BehaviourNetwork
from chimpbench.networks.detector import Detector
from chimpbench.runtime.devices import DeviceExecutor
from chimpbench.study.tables import Study
from tests.helpers.audio import FAST_OVERRIDES, generate_background_audio, generate_tone, write_audio
from tests.helpers.detection import TINY_DETECTOR_OVERRIDES
from tests.helpers.video import write_video

FPS = 25
SECONDS = 12
HOOT = (7.0, 9.0)


def get_red_ape_x(time):
    return 4 + time


def draw_scene(time):
    """Return a frame with a moving red ape, which is brighter while it hoots, and a static green one."""
    image = np.zeros((64, 96, 3), np.uint8)
    left = round(get_red_ape_x(time))
    image[16:48, left : left + 24, 0] = 255 if HOOT[0] <= time < HOOT[1] else 130
    image[16:48, 64:88, 1] = 130
    return image


def detect_colours(network, frames, feature_maps):
    rows = torch.zeros(len(frames), 2, 6)
    for row, image in zip(rows, frames, strict=True):
        for box, channel in zip(row, image.unbind(2), strict=False):
            pixels = ((channel > 90) & (image[..., 2] < 60)).nonzero().flip(1)
            if len(pixels):
                box[:5] = torch.tensor([*pixels.amin(0), *pixels.amax(0) + 1, 1.0])
    return rows


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """A directory of recordings, and a study with the ground truth of `apes.mp4`."""
    directory = tmp_path_factory.mktemp("drive")
    frames = [draw_scene(index / FPS) for index in range(FPS * SECONDS)]
    write_video(
        directory / "apes.mp4",
        frames,
        waveform=resample_poly(generate_background_audio(0, [(*HOOT, "hoot")], SECONDS), 3, 1),
    )
    write_video(directory / "mute.mp4", frames[150:250])
    write_video(
        directory / "empty.mp4",
        [0 * frames[0]] * 50,
        waveform=resample_poly(generate_background_audio(1, [], 2), 3, 1),
    )
    write_audio(directory / "brief.wav", generate_tone(0.005))
    (directory / "broken.mp4").write_bytes(b"no video")
    file = str(directory / "apes.mp4")
    times = np.arange(SECONDS * FPS) / FPS
    common = {"file": file, "label": "ape", "time": times, "y1": 16, "y2": 48}
    boxes = [
        pd.DataFrame(common | {"track": track, "x1": left, "x2": left + 24})
        for track, left in (("red", get_red_ape_x(times)), ("green", 64))
    ]
    events = pd.DataFrame([(file, *HOOT, "hoot", "red")], columns=["file", "start", "end", "label", "track"])
    ground_truth = Study(
        tmp_path_factory.mktemp("truth"), pd.DataFrame({"file": [file]}), events, pd.concat(boxes)
    )
    ground_truth.save()
    return directory, ground_truth


@pytest.fixture(scope="module")
def runs(video_study, tmp_path_factory):
    study = Study.load(video_study)
    directory = tmp_path_factory.mktemp("runs")
    study.events = study.events.query("label == 'nut_cracking'").assign(label="hoot")
    study.boxes = study.boxes.query("label == 'animal'").assign(label="ape")
    tables = {
        name: table.assign(file=table["file"].map(lambda file: str(video_study / file)))
        for name, table in study.get_tables().items()
    }
    Study(directory / "study", **tables).save()
    data_override = {"data.root": directory / "study"}
    visual = ("model.visual.backbone=resnet10t", "model.visual.fps=8")
    behaviour = chimpbench.train(
        *FAST_OVERRIDES, "model=audiovisual", *visual, data_override, out=directory / "behaviour"
    )
    detector = chimpbench.train(
        "model=yolo", *TINY_DETECTOR_OVERRIDES, "debug=quick", data_override, out=directory / "detector"
    )
    return {"checkpoint": behaviour.out, "detector": detector.out}


@pytest.fixture(autouse=True)
def detector_batch_sizes(monkeypatch, runs):
    """Stub both networks to respond to colour, and record the size of each batch of the detector."""
    batch_sizes = []
    forward = BehaviourNetwork.forward

    def score_brightness(network, batch):
        if "visual" not in batch:
            return forward(network, batch)
        red = batch["visual"][..., 0].float().mean(dim=(2, 3))
        frame_indices = batch["visual_points"].round().long().clamp(0, red.shape[1] - 1)
        return (red.gather(1, frame_indices) > 190)[..., None].float()

    def select_candidates(network, frames, feature_maps):
        batch_sizes.append(len(frames))
        return detect_colours(network, frames, feature_maps)

    monkeypatch.setattr(BehaviourNetwork, "forward", score_brightness)
    monkeypatch.setattr(Detector, "select_candidates", select_candidates)
    return batch_sizes


def evaluate_prediction(ground_truth, prediction, **overrides):
    return chimpbench.evaluate(
        {"data.root": ground_truth.root}, predictions=prediction, out=prediction / "evaluation", **overrides
    )


def test_each_file_gets_its_status_and_bout_is_on_correct_track(
    runs, archive, detector_batch_sizes, tmp_path
):
    directory, ground_truth = archive
    prediction = Study.load(chimpbench.predict(runs, input=directory, threshold=0.5, out=tmp_path).out)
    rows = prediction.recordings.set_index(
        prediction.recordings["file"].map(lambda file: file.rpartition("/")[2])
    )
    assert (rows["status"] + " " + rows["modalities"]).to_dict() == {
        "apes.mp4": "ok audio+visual",
        "brief.wav": "failed ",
        "broken.mp4": "failed ",
        "empty.mp4": "ok visual",
        "mute.mp4": "ok visual",
    }
    assert sum(detector_batch_sizes) == pytest.approx(5 * 18, abs=4)
    assert len(prediction.reviewed) == 3
    assert len(prediction.tracks) == 4
    apes = prediction.select_files([rows["file"]["apes.mp4"]])
    (bout,) = apes.events.itertuples()
    assert (bout.start, bout.end) == pytest.approx(HOOT, abs=0.5)
    assert apes.boxes.query("track == @bout.track")["x1"].max() < 20
    metrics = evaluate_prediction(ground_truth, tmp_path).metrics
    assert metrics["test/track_coverage"] == 1
    assert metrics["test/ap"] > 0.8


def test_thumbnails_show_their_animal_with_cold_or_warm_cache(runs, archive, tmp_path):
    for out in (tmp_path / "cold", tmp_path / "warm"):
        chimpbench.predict(runs, {"cache.dir": tmp_path / "cache"}, input=archive[0] / "apes.mp4", out=out)
        thumbnails = [
            np.array(Image.open(out / name)) for name in pd.read_csv(out / "tracks.csv")["thumbnails"]
        ]
        centre_pixels = np.array(thumbnails)[:, 80, 80::160]
        assert sorted(centre_pixels.argmax(axis=2).tolist()) == [[0] * 4, [1] * 4]
        assert np.sort(centre_pixels.max(axis=2), axis=None) == pytest.approx([130] * 7 + [255], abs=15)


@pytest.mark.slow
def test_rerun_keeps_identities_and_repeats_no_stage(
    runs, archive, detector_batch_sizes, tmp_path, monkeypatch
):
    overrides = {"input": archive[0] / "apes.mp4", "out": tmp_path}
    with monkeypatch.context() as patch:
        patch.setattr(ChunkedInference, "score_recording", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            chimpbench.predict(runs, overrides)
    detector_batch_sizes.clear()
    chimpbench.predict(runs, overrides)
    tracks = pd.read_csv(tmp_path / "tracks.csv").assign(individual=["Jiré", "=Foaf"], notes="seen")
    assert all(
        (tmp_path / name).is_file() and name in (tmp_path / "tracks.html").read_text()
        for name in tracks["thumbnails"]
    )
    tracks.to_csv(tmp_path / "tracks.csv", sep=";", index=False)
    chimpbench.predict(runs, overrides, threshold=0.7)
    assert Study.load(tmp_path).tracks["individual"].tolist() == ["Jiré", "=Foaf"]
    assert detector_batch_sizes == []
    with pytest.raises(InputError, match=r"tracker\.patience was"):
        chimpbench.predict(runs, overrides, "tracker.patience=2")


def test_names_follow_animals_when_video_is_removed_touched_or_replaced(runs, archive, tmp_path):
    video_path = tmp_path / "drive/apes.mp4"
    Study(video_path.parent, pd.DataFrame({"file": [video_path.name]})).save()
    shutil.copy(archive[0] / "mute.mp4", video_path)
    output_directory = tmp_path / "predictions"

    def predict_names():
        chimpbench.predict(runs, input=video_path.parent, out=output_directory)
        return Study.load(output_directory).tracks["individual"].tolist()

    predict_names()
    tracks = pd.read_csv(output_directory / "tracks.csv").assign(individual=["Jiré", "Foaf"])
    tracks.to_csv(output_directory / "tracks.csv", index=False)
    video_path.rename(tmp_path / "unplugged.mp4")
    with pytest.raises(InputError, match="recordings are missing"):
        predict_names()
    (tmp_path / "unplugged.mp4").rename(video_path)
    assert predict_names() == ["Jiré", "Foaf"]
    os.utime(video_path, (0, 0))
    assert predict_names() == ["Jiré", "Foaf"]
    for path in output_directory.glob("scores/*.parquet"):
        path.write_bytes(b"")
    assert predict_names() == ["Jiré", "Foaf"]
    write_video(video_path, [draw_scene(index / FPS)[..., [1, 0, 2]] for index in range(150, 250)])
    assert predict_names() == ["", ""]
    (archive_path,) = output_directory.glob("earlier-tracks-*")
    assert pd.read_csv(archive_path)["individual"].tolist() == ["Jiré", "Foaf"]


def test_external_boxes_are_tracked_and_missed_animal_lowers_coverage(runs, archive, tmp_path):
    ground_truth = archive[1]
    boxes = ground_truth.boxes.query("track == 'green' or time < 6").assign(track="", score=0.9)
    Study(tmp_path / "boxes", ground_truth.recordings, boxes=boxes).save()
    chimpbench.predict(checkpoint=runs["checkpoint"], input=tmp_path / "boxes", out=tmp_path / "predictions")
    metrics = evaluate_prediction(ground_truth, tmp_path / "predictions").metrics
    assert metrics["test/track_coverage"] == pytest.approx(0.75, abs=0.03)
    assert metrics["test/unscored_points"] == 0
    assert metrics["test/ap"] == pytest.approx(metrics["test/ap_chance"])


@pytest.mark.slow
def test_gate_skips_inactive_intervals_and_reports_its_curve(
    runs, archive, audio_run, detector_batch_sizes, tmp_path
):
    directory, ground_truth = archive
    gate = {"gate": audio_run.out, "gate_threshold": 0.5, "gate_margin": 0.5}
    prediction = Study.load(chimpbench.predict(runs, gate, input=directory, out=tmp_path).out)
    intervals = {
        row.file.rpartition("/")[2]: (row.start, row.end) for row in prediction.reviewed.itertuples()
    }
    assert intervals == {"apes.mp4": pytest.approx((6, 10), abs=1.6), "mute.mp4": (0, 4)}
    assert sum(detector_batch_sizes) < 60
    result = evaluate_prediction(ground_truth, tmp_path)
    assert 0.2 < result.metrics["test/track_coverage"] < 0.7
    assert result.metrics["test/ap"] > 0.8
    curve = pd.read_csv(result.out / "gate.csv").set_index("threshold")
    assert curve["skipped"][0] == 0
    assert curve["recall"][0.5] == 1
    assert curve["skipped"][0.5] > 0.3
    assert (result.out / "gate.svg").exists()


@pytest.mark.slow
def test_propose_label_import_and_retrain(runs, audio_run, tmp_path):
    input_directory = tmp_path / "archive"
    input_directory.mkdir()
    frames = [draw_scene(index / FPS) for index in range(FPS * SECONDS)]
    for year in range(2011, 2015):
        write_video(
            input_directory / f"{year}.mp4",
            frames,
            waveform=resample_poly(generate_background_audio(year, [(*HOOT, "hoot")], SECONDS), 3, 1),
        )
    overrides = {
        "checkpoint": audio_run.out,
        "detector": runs["detector"],
        "input": input_directory,
        "classes": "hoot",
    }
    directory = chimpbench.propose(overrides, count=4, length=5, out=tmp_path / "proposals").out
    proposed = Study.load(directory)
    project = json.loads((directory / "labels/via_project.json").read_text())
    intervals = proposed.events.set_index("clip")
    assert intervals["start"].max() <= 7
    assert intervals["end"].min() >= 9
    assert intervals["file"].nunique() == 4
    assert [attribute["aname"] for attribute in project["attribute"].values()] == ["track", "label"]
    with pytest.raises(InputError, match="Every clip is still 'unchecked'"):
        chimpbench.import_annotations(annotations=directory / "labels", out=tmp_path / "study")

    for key in list(project["file"])[:3]:
        project["metadata"] = {name: row for name, row in project["metadata"].items() if row["vid"] != key}
        start = intervals["start"][project["file"][key]["fname"]]
        project["metadata"][f"{key}_mine"] = {
            "vid": key,
            "z": [7 - start, 9 - start],
            "xy": [],
            "av": {"1": "1", "2": "hoot"},
        }
    (tmp_path / "saved.json").write_text(json.dumps(project))
    imported = {"annotations": tmp_path / "saved.json", "proposals": directory, "path_pattern": "{year}.mp4"}
    study = chimpbench.import_annotations(imported, out=tmp_path / "study").study
    assert study.events[["start", "end"]].to_numpy().tolist() == [list(HOOT)] * 3
    assert study.boxes[study.boxes["track"].isin(study.events["track"])]["x1"].between(0, 20).all()
    assert set(study.reviewed["source"]) == {"proposal"}
    assert sorted(study.reviewed["start"]) == sorted(intervals["start"].iloc[:3])
    overrides = {
        "data.root": study.root,
        "data.test_sources": "proposal",
        "model.visual.backbone": "resnet10t",
    }
    run = chimpbench.train(
        *FAST_OVERRIDES, "model=visual", "model.visual.fps=8", overrides, out=tmp_path / "run"
    )
    assert run.metrics["test/points"] == pytest.approx(2 * 5 / 0.5, abs=6)


@pytest.mark.slow
@pytest.mark.parametrize("uses_detector", [True, False])
def test_unusual_recordings_get_clips_or_fail_alone(runs, archive, audio_run, tmp_path, uses_detector):
    overrides = {
        "checkpoint": audio_run.out,
        "detector": runs["detector"] if uses_detector else None,
        "length": 4,
    }
    result = chimpbench.propose(overrides, input=archive[0], share=1, out=tmp_path)
    clips = Study.load(tmp_path).events
    assert {"broken.mp4", "mute.mp4"} <= set(result.failed)
    assert {"apes.mp4", "empty.mp4"} <= {file.rpartition("/")[2] for file in clips["file"]}
    for clip in clips.itertuples():
        assert probe_media(tmp_path / clip.clip).duration == pytest.approx(clip.end - clip.start, abs=0.1)


def test_reviewed_raven_clips_are_not_proposed_again(audio_study, audio_run, tmp_path):
    overrides = {"checkpoint": audio_run.out, "format": "raven", "length": 3}
    first_round = Study.load(
        chimpbench.propose(
            overrides, input=audio_study / "recordings.csv", share=0.1, out=tmp_path / "first"
        ).out
    )
    assert len(first_round.events) == 4
    assert set(first_round.events["label"]) == {"hoot", "knock"}
    tables = sorted((first_round.root / "labels").rglob("*.txt"))
    tables[0].write_text(tables[0].read_text().replace("unchecked", "hoot"))
    tables[1].write_text(tables[1].read_text().splitlines(keepends=True)[0])
    study = chimpbench.import_annotations(
        annotations=first_round.root / "labels", out=tmp_path / "study"
    ).study
    assert len(study.events) == 1
    assert len(study.reviewed) == 2
    assert "year" in study.recordings

    second_round = Study.load(
        chimpbench.propose(
            overrides | {"length": 1}, input=study.root, pick="uncertain", count=99, out=tmp_path / "second"
        ).out
    )
    for _, intervals in pd.concat([second_round.events, study.reviewed]).sort_values("start").groupby("file"):
        assert (intervals["start"].to_numpy()[1:] >= intervals["end"].to_numpy()[:-1] - 1e-3).all()


def read_result_files(directory):
    paths = [*directory.glob("scores/*.csv"), *directory.rglob("*.jpg"), directory / "boxes.csv"]
    return {path.name: path.read_bytes() for path in paths}


@pytest.mark.parametrize(
    ("rate", "hidden_seconds", "timeout_seconds", "max_bytes", "expected_pass_count"),
    [(25, 0.5, 1, 2**28, 1), (50, 1.5, 1, 2**28, 1), (25, 4, 5, 2**28, 2), (25, 0, 1, 2**18, 2)],
    ids=["bridged gap", "new track at 50 fps", "gap beyond the lookahead", "too many frames to retain"],
)
def test_cropping_during_detection_gives_the_files_of_two_passes(
    runs, tmp_path, monkeypatch, rate, hidden_seconds, timeout_seconds, max_bytes, expected_pass_count
):
    def draw_frame(time):
        image = draw_scene(time + np.sin(7 * time) + 1)
        image[..., 1] *= not 4 <= time < 4 + hidden_seconds
        return image

    def score_pixels(network, batch):
        return batch["visual"].double().mean().expand(*batch["visual_points"].shape, 1).float() / 255

    frames = [draw_frame(index / rate) for index in range(SECONDS * rate)]
    video_path = write_video(tmp_path / "apes.mp4", frames, rate=rate, options={"g": "10"})
    overrides = {"input": video_path, "tracker.patience": timeout_seconds, "threshold": 0.5}
    open_decoder = Mock(wraps=video.decode_video_frames)
    monkeypatch.setattr(video, "decode_video_frames", open_decoder)
    monkeypatch.setattr(BehaviourNetwork, "forward", score_pixels)
    monkeypatch.setattr(crop_prefetching, "BYTES_PER_THREAD", max_bytes)
    actual = chimpbench.predict(runs, overrides, {"cache.dir": tmp_path / "a"}, out=tmp_path / "actual").out
    assert open_decoder.call_count == expected_pass_count
    monkeypatch.setattr(TrackBehaviourPipeline, "_create_prefetcher", lambda *arguments: None)
    expected = chimpbench.predict(
        runs, overrides, {"cache.dir": tmp_path / "b"}, out=tmp_path / "expected"
    ).out
    assert len(read_result_files(expected)) >= 4
    assert read_result_files(actual) == read_result_files(expected)


def test_the_gpus_merged_batches_give_the_files_of_the_cpu(
    runs, archive, tmp_path, monkeypatch, three_threads
):
    overrides = {"input": archive[0], "threshold": 0.5, "device": "cpu", "precision": "fp32"}
    expected = chimpbench.predict(runs, overrides, out=tmp_path / "cpu").out
    monkeypatch.setattr(DeviceExecutor, "on_cpu", False)
    monkeypatch.setattr(DeviceExecutor, "device_type", "cuda")
    actual = chimpbench.predict(runs, overrides, out=tmp_path / "gpu").out
    assert len(read_result_files(expected)) >= 7
    assert read_result_files(actual) == read_result_files(expected)
