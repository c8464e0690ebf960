"""Small predictions with known detections, and a client of the review server."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import pandas as pd

import chimpbench
from chimpbench.study.tables import Study
from tests.helpers.audio import generate_background_audio, write_audio
from tests.helpers.video import FPS, SAMPLE_RATE, make_patch_image, write_video

# File, start, end, label and score, from the highest score to the lowest.
AUDIO_DETECTIONS = [
    ("north/a.wav", 2.0, 3.0, "hoot", 0.99),
    ("south/b.wav", 5.0, 6.0, "knock", 0.9),
    ("north/a.wav", 7.0, 8.0, "hoot", 0.8),
    ("south/b.wav", 1.0, 2.0, "hoot", 0.7),
    ("south/b.wav", 9.0, 10.0, "knock", 0.6),
]


def write_prediction(root: Path, recordings, events=(), metadata=None, **tables) -> Path:
    """Write a study as `predict` would, from rows of recordings and events."""
    recordings = pd.DataFrame(recordings).assign(status="ok")
    tables.setdefault("reviewed", recordings[["file"]].assign(source="model"))
    info = {"prediction": {"level": "scene", **(metadata or {})}}
    Study(root, recordings, pd.DataFrame(events), info=info, **tables).save()
    return root


def write_audio_prediction(directory: Path) -> Path:
    """Write two recordings, and a prediction of `AUDIO_DETECTIONS`."""
    recordings = []
    for index, name in enumerate(["north/a.wav", "south/b.wav"]):
        events = [row[1:4] for row in AUDIO_DETECTIONS if row[0] == name]
        path = write_audio(directory / "media" / name, generate_background_audio(index, events))
        recorded_at = f"2013-03-0{index + 1} 06:00:00"
        recordings.append({"file": path.as_posix(), "site": path.parent.name, "recorded_at": recorded_at})
    events = pd.DataFrame(AUDIO_DETECTIONS, columns=["file", "start", "end", "label", "score"])
    events["file"] = [(directory / "media" / name).as_posix() for name in events["file"]]
    metadata = {
        "classes": ["hoot", "knock"],
        "thresholds": {"hoot": 0.5, "knock": 0.5},
        "band_hz": [100, 4000],
    }
    return write_prediction(directory / "prediction", recordings, events, metadata)


def write_video_prediction(directory: Path, name: str = "prediction", box_offset: float = 0.0) -> Path:
    """Write a camcorder file, which no browser plays, and two detections on the track of a moving patch."""
    path = directory / "media" / "00001.mts"
    if not path.exists():
        path.parent.mkdir(parents=True)
        images = [make_patch_image(10 + index // 2, 40, 50 + index // 2, 80) for index in range(6 * FPS)]
        waveform = np.random.default_rng(0).normal(0, 0.05, 6 * SAMPLE_RATE)
        write_video(path, images, waveform=waveform, start=10, interlaced=True)
    file = path.as_posix()
    times = np.arange(0, 6, 0.2)
    x1 = 10 + times * FPS / 2 + box_offset
    boxes = {
        "file": file,
        "label": "ape",
        "time": times,
        "x1": x1,
        "y1": 40,
        "x2": x1 + 40,
        "y2": 80,
        "track": "1",
    }
    track = {
        "file": file,
        "track": "1",
        "sex": "f",
        "predicted_individual": "Jire",
        "predicted_individual_score": 0.8,
    }
    events = {
        "file": file,
        "start": [1.0, 4.0],
        "end": [2.0, 4.5],
        "label": "eating",
        "track": "1",
        "score": [0.9, 0.6],
    }
    tables = {"boxes": pd.DataFrame(boxes), "tracks": pd.DataFrame([track])}
    return write_prediction(directory / name, {"file": [file]}, events, {"level": "track"}, **tables)


class ReviewClient:
    """Sends the page's requests."""

    def __init__(self, url: str) -> None:
        self.url = url

    def send_request(self, path, method="GET", body=None, headers=None):
        """Return the status, and the JSON or the bytes of the response."""
        data = None if body is None else json.dumps(body).encode()
        request = Request(
            self.url + path, data, {"Content-Type": "application/json"} | (headers or {}), method=method
        )
        try:
            response = build_opener(ProxyHandler({})).open(request)
        except HTTPError as error:
            response = error
        with response:
            contents = response.read()
        is_json = response.headers.get_content_type() == "application/json"
        return response.status, json.loads(contents) if is_json else contents

    def list_items(self, **settings):
        """Return the whole queue."""
        items = []
        while True:
            position = items[-1]["position"] + 1 if items else 0
            status, page = self.send_request(f"api/queue?{urlencode(settings | {'position': position})}")
            assert status == 200, page
            if not page["items"]:
                return items
            items += page["items"]

    def save_decision(self, index, verdict, **fields):
        status, decision = self.send_request(
            f"api/items/{index}/decisions", "POST", {"verdict": verdict} | fields
        )
        assert status == 200, decision
        return decision


@contextmanager
def serve_review(prediction, out, **keywords):
    """Yield a client of `review`, which runs in this process."""
    keywords = {"reviewer": "first", "browser": False, "wait": False} | keywords
    server = chimpbench.review(input=prediction, out=out, **keywords)
    try:
        yield ReviewClient(server.url)
    finally:
        server.close()


@contextmanager
def run_review_process(*arguments):
    """Yield the process of the real command, and the address that it printed. It is killed on exit."""
    command = [sys.executable, "-m", "chimpbench", "review", "browser=false", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.kill()


def read_rows(root, table_name, columns="start end label"):
    return getattr(Study.load(root), table_name)[columns.split()].to_numpy().tolist()
