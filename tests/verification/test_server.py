import io
import shutil
import wave
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import av
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import chimpbench
from chimpbench.study.detection_annotations import DetectionAnnotations
from chimpbench.study.labels import NEGATIVE, POSITIVE, UNKNOWN, Labels
from chimpbench.study.tables import Study
from chimpbench.study.validation import validate_study
from tests.helpers.audio import FAST_OVERRIDES, generate_tone, write_audio, write_tables
from tests.helpers.review import (
    ReviewClient,
    read_rows,
    serve_review,
    write_audio_prediction,
    write_prediction,
    write_video_prediction,
)


@pytest.fixture
def prediction(tmp_path):
    return write_audio_prediction(tmp_path)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "checked"


@pytest.fixture
def client(prediction, out):
    with serve_review(prediction, out) as client:
        yield client


def list_indices(client, **settings):
    return [item["index"] for item in client.list_items(**settings)]


def test_decisions_label_only_the_time_and_the_class_that_were_asked_about(client, prediction, out):
    original_files = {path: path.read_bytes() for path in prediction.iterdir()}
    client.save_decision(0, "accepted", end=2.6)
    client.save_decision(2, "rejected")
    client.save_decision(1, "relabelled", label="Hoot ")
    client.save_decision(3, "unsure")
    client.save_decision(2, "added", start=8.2, end=8.8, label="knock")

    assert not validate_study(out).issues
    study = Study.load(out)
    assert set(study.events["reviewer"]) == set(study.reviewed["reviewer"]) == {"first"}
    assert set(study.reviewed["source"]) == {"proposal"}
    assert study.recordings["site"].tolist() == ["north", "south"]
    labels = Labels(study, ["hoot", "knock"])
    north, south = (labels.get_subject_labels(file) for file in study.files)
    assert north.get_targets(np.array([1.5, 2.3, 2.8, 7.5, 8.5]), 0).tolist() == [
        [UNKNOWN, UNKNOWN],
        [POSITIVE, UNKNOWN],
        [NEGATIVE, UNKNOWN],
        [NEGATIVE, UNKNOWN],
        [UNKNOWN, POSITIVE],
    ]
    assert south.get_targets(np.array([1.5, 5.5]), 0).tolist() == [[UNKNOWN, UNKNOWN], [POSITIVE, NEGATIVE]]
    assert {path: path.read_bytes() for path in prediction.iterdir()} == original_files


def test_undo_restores_the_replaced_decision_with_its_reviewer(client, prediction, out):
    first = client.save_decision(0, "accepted", start=2.2)
    with serve_review(prediction, out, reviewer="second") as other_client:
        second = other_client.save_decision(0, "rejected", replaces=first["decision"])
        assert read_rows(out, "events") == []
        assert other_client.send_request(f"api/decisions/{second['decision']}", "DELETE")[0] == 200
    assert read_rows(out, "events", "start end reviewer") == [[2.2, 3.0, "first"]]
    assert client.send_request(f"api/decisions/{first['decision']}", "DELETE")[0] == 200
    assert read_rows(out, "events") == read_rows(out, "reviewed") == []
    assert client.send_request(f"api/decisions/{first['decision']}", "DELETE")[0] == 409


def test_two_servers_keep_each_others_decisions(client, prediction, out):
    with serve_review(prediction, out, reviewer="second") as other_client, ThreadPoolExecutor() as executor:
        clients = [client, other_client]
        list(executor.map(lambda index: clients[index % 2].save_decision(index, "accepted"), range(5)))
        status, body = other_client.send_request("api/items/0/decisions", "POST", {"verdict": "rejected"})
    assert (status, body["error"]) == (409, "first has marked this detection accepted in another tab.")
    assert len(read_rows(out, "events")) == 5


def test_an_existing_study_keeps_its_rows_its_coverage_and_later_edits(prediction, tmp_path):
    out = write_tables(
        tmp_path / "study",
        recordings="File;observer\n../media/north/a.wav;x\n",
        events="file;start;end;label;note\n../media/north/a.wav;2,1;3,0;hoot;loud\n",
    )
    with serve_review(prediction, out) as client:
        assert list_indices(client) == [1, 3, 4]  # the first recording was annotated in full
        assert len(list_indices(client, order="stratified")) == 5
        client.save_decision(0, "accepted")
        with (out / "events.csv").open("a") as file:
            file.write("../media/north/a.wav,10,11,knock,typed\n")
        client.save_decision(1, "accepted")
    assert read_rows(out, "events", "start note") == [[2.1, "loud"], [10.0, "typed"], [5.0, ""]]
    assert read_rows(out, "recordings", "observer site") == [["x", ""], ["", "south"]]
    assert read_rows(out, "reviewed", "label source") == [["", ""], ["knock", "proposal"]]


def test_the_queue_is_ordered_and_filtered(client):
    assert list_indices(client) == [0, 1, 2, 3, 4]
    assert list_indices(client, order="uncertain") == [4, 3, 2, 1, 0]
    assert list_indices(client, label="hoot", site="south") == [3]
    assert list_indices(client, first_day="2013-03-02") == [1, 3, 4]
    assert list_indices(client, last_day="2013-03-01") == [0, 2]
    client.save_decision(0, "accepted")
    client.save_decision(3, "unsure")
    assert list_indices(client) == [1, 2, 4]
    assert list_indices(client, status="unsure") == [3]
    assert client.send_request("api/queue")[1]["counts"] == {"accepted": 1, "unsure": 1}
    assert client.send_request("api/queue?order=stratified")[1]["sampled"]
    assert not client.send_request("api/queue?order=stratified&site=north")[1]["sampled"]


def test_requests_need_the_token_and_the_host_and_reach_only_detections(client):
    address = urlsplit(client.url)
    assert address.hostname == "127.0.0.1"
    for url in (f"http://{address.netloc}/", f"{client.url[:-2]}/", f"http://{address.netloc}/%C3%A9/"):
        for path in ("", "review.js", "api/queue", "api/items/0/media"):
            assert ReviewClient(url).send_request(path)[0] == 403
    assert client.send_request("", headers={"Host": f"attacker.example:{address.port}"})[0] == 400
    assert client.send_request("", headers={"Host": f"localhost:{address.port}"})[0] == 200
    for path in ("..%2Fserver.py", "../server.py", "api/items/-1/media"):
        assert client.send_request(path)[0] == 404
    assert client.send_request("api/items/5/media") == (400, {"error": "There is no detection 5."})


@pytest.mark.parametrize(
    "body",
    [
        {"verdict": "accepted", "end": 11},
        {"verdict": "accepted", "start": 3.5},
        {"verdict": "relabelled", "label": " "},
        {"verdict": "relabelled", "label": "a\nb"},
        {"verdict": "maybe"},
        [],
    ],
)
def test_an_invalid_decision_saves_nothing(client, out, body):
    assert client.send_request("api/items/0/decisions", "POST", body)[0] == 400
    assert not (out / "decisions.csv").exists()


def test_a_detection_that_cannot_be_shown_cannot_be_decided(client, tmp_path):
    (tmp_path / "media/north/a.wav").unlink()
    assert client.send_request("api/items/0/clip") == (404, {"error": "no such file"})
    assert client.send_request("api/items/0/decisions", "POST", {"verdict": "rejected"})[0] == 404


def test_decisions_follow_a_moved_archive(prediction, out, tmp_path):
    with serve_review(prediction, out) as client:
        client.save_decision(0, "accepted")
    shutil.move(tmp_path / "media", tmp_path / "drive")
    with serve_review(prediction, out, media_root=tmp_path / "drive") as client:
        assert list_indices(client) == [1, 2, 3, 4]
        client.save_decision(1, "accepted")
    assert not validate_study(out, media_root=tmp_path / "drive").issues


def test_only_the_shown_middle_of_a_long_detection_is_saved(prediction, out):
    with serve_review(prediction, out, max_length=0.5, context=0) as client:
        clip = client.send_request("api/items/0/clip")[1]
        assert (clip["start"], clip["end"]) == (2.25, 2.75)
        client.save_decision(0, "accepted")
    assert read_rows(out, "events") == read_rows(out, "reviewed") == [[2.25, 2.75, "hoot"]]


@pytest.mark.parametrize(("rate", "hz", "band"), [(384_000, 60_000, [20_000, 100_000]), (2000, 30, [10, 50])])
def test_the_spectrogram_shows_the_models_band(tmp_path, out, rate, hz, band):
    samples = np.r_[np.zeros(rate), generate_tone(2, hz, rate, level=0.02), np.zeros(rate)]
    file = write_audio(tmp_path / "a.wav", samples, rate).as_posix()
    events = [{"file": file, "start": 1, "end": 3, "label": "call", "score": 1}]
    with serve_review(
        write_prediction(tmp_path / "p", {"file": [file]}, events, {"band_hz": band}), out
    ) as client:
        image = np.asarray(Image.open(io.BytesIO(client.send_request("api/items/0/spectrogram")[1])))
        with wave.open(io.BytesIO(client.send_request("api/items/0/media")[1])) as audio:
            assert audio.getnframes() / audio.getframerate() == 4
            assert np.frombuffer(audio.readframes(-1), np.int16).max() > 25_000
    height, width = image.shape
    assert image[:, width // 2].argmin() == pytest.approx(height / 2, abs=height / 8)
    assert (image[height // 2, [width // 8, width // 2, -width // 8]] < 128).tolist() == [False, True, False]


def test_a_track_is_copied_once_and_named(tmp_path, out):
    prediction = write_video_prediction(tmp_path)
    with serve_review(prediction, out) as client:
        clip = client.send_request("api/items/1/clip")[1]
        assert (clip["kind"], clip["size"], clip["boxes"][0][0]) == (
            "video",
            [160, 120],
            [3.5, 53.75, 40, 93.75, 80],
        )
        with av.open(io.BytesIO(client.send_request("api/items/1/media")[1])) as container:
            assert [stream.codec_context.name for stream in container.streams] == ["h264", "aac"]
        assert client.send_request("api/items/0/track")[1]["suggestion"] == "Jire"
        client.save_decision(0, "accepted")
        client.save_decision(1, "rejected")
        naming = {"individual": "Fana", "replaces": ""}
        assert client.send_request("api/items/0/track", "PUT", naming)[0] == 200
        assert client.send_request("api/items/1/track", "PUT", naming | {"individual": "Yo"})[0] == 409
    assert not validate_study(out).issues
    assert read_rows(out, "tracks", "track individual sex reviewer") == [["1", "Fana", "f", "first"]]
    assert read_rows(out, "reviewed", "start track") == [[1.0, "1"], [4.0, "1"]]
    assert len(Study.load(out).boxes) == len(Study.load(prediction).boxes)
    result = chimpbench.export(input=prediction, review=out, format="parquet", out=tmp_path / "tables")
    assert pd.read_parquet(result.files[-1])["individual"].tolist() == ["Fana"]


def test_another_animal_with_the_same_track_id_gets_a_new_one(tmp_path, out):
    for index, name in enumerate(["first", "second"]):
        with serve_review(write_video_prediction(tmp_path, name, box_offset=50 * index), out) as client:
            client.save_decision(index, "accepted")
    tracks = [track for (track,) in read_rows(out, "events", "track")]
    assert Study.load(out).boxes.groupby("track")["x1"].min()[tracks].tolist() == [10, 60]


def test_a_detectors_images_are_reviewed_without_becoming_its_ground_truth(tmp_path, out):
    files = [(tmp_path / f"{index}.png").as_posix() for index in range(2)]
    for file in files:
        Image.new("RGB", (64, 48)).save(file)
    boxes = {
        "file": [*files, files[0]],
        "label": "animal",
        "x1": 1,
        "y1": 2,
        "x2": 30,
        "y2": 40,
        "score": [0.9, 0.5, 0.6],
    }
    prediction = write_prediction(
        tmp_path / "p", {"file": files}, (), {"level": "box"}, boxes=pd.DataFrame(boxes)
    )
    with serve_review(prediction, out) as client:
        assert [item["score"] for item in client.list_items()] == [0.9, 0.5]
        assert len(client.send_request("api/items/0/clip")[1]["boxes"]) == 2
        client.save_decision(0, "accepted")
        client.save_decision(1, "rejected")
    assert read_rows(out, "events") == [[0, 0, "animal"]]
    assert DetectionAnnotations(Study.load(out), ["animal"], ["proposal"]).files == []


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("out={root}/prediction", "never changes"),
        ("out={root}/media", "is not a study"),
        ("label=bark", "has 'hoot', 'knock'"),
        ("first_day=31/1/2013", "2013-01-31"),
        ("band=[5,1]", "lowest and the highest"),
    ],
)
def test_bad_input_is_refused_before_serving(prediction, out, tmp_path, cli, override, message):
    status, printed = cli("review", f"input={prediction}", f"out={out}", override.format(root=tmp_path))
    assert status == 2
    assert message in printed


def test_search_review_train_and_predict_again(audio_study, audio_run, tmp_path):
    truth = Study.load(audio_study)
    example = truth.events.query("label == 'hoot'").iloc[0]
    chimpbench.embed(input=audio_study, backbone=audio_run.out, out=tmp_path / "embeddings")
    query = {"query": audio_study / example["file"], "start": example["start"], "end": example["end"]}
    found = chimpbench.search(
        query, input=tmp_path / "embeddings", label="hoot", count=24, out=tmp_path / "found"
    )

    def is_hoot(file, start, end):
        hoots = truth.events[truth.events["label"].eq("hoot") & truth.events["file"].map(file.endswith)]
        return bool(((hoots["start"] + hoots["end"]) / 2).between(start, end).any())

    with serve_review(found.out, tmp_path / "checked") as client:
        for item in client.list_items():
            verdict = "accepted" if is_hoot(item["file"], item["start"], item["end"]) else "rejected"
            client.save_decision(item["index"], verdict)
    run = chimpbench.train(
        *FAST_OVERRIDES,
        {"data.root": tmp_path / "checked", "split.test": [], "model.audio.init": audio_run.out},
        {"trainer.max_epochs": 2, "data.steps_per_epoch": 10, "data.batch_size": 8},
        out=tmp_path / "run",
    )
    predicted = chimpbench.predict(checkpoint=run.out, input=audio_study, out=tmp_path / "predicted")
    events = Study.load(predicted.out).events.nlargest(5, "score")
    assert all(map(is_hoot, events["file"], events["start"], events["end"]))
    assert events["file"].nunique() == 5
    with serve_review(predicted.out, tmp_path / "checked") as client:
        assert client.send_request("api/session")[1]["known_count"] > 0
