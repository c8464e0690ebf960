"""Time the review page on a generated prediction: `python -m experiments.review.measure`."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import wavfile

from tests.helpers.browser import LAPTOP_VIEWPORT, launch_chromium, wait_for_state, wait_until_saved
from tests.helpers.review import run_review_process, write_prediction
from tests.helpers.video import write_video

RECORDING_COUNT = 5000
AUDIO_SECONDS = 3600
VIDEO_SECONDS = 12
DECISION_COUNT = 12
# Seconds that the reviewer spends on each item. A detection ends 4 s into its clip.
DWELL_SECONDS = {"audio": 1.0, "video": 4.0}
# Resolves to the milliseconds from the next key to the playing of the next item.
TIMER_SCRIPT = """() => { window.latency = new Promise((resolve) => addEventListener("keydown", (key) => {
  document.querySelector("video").addEventListener(
    "playing", () => resolve(performance.now() - key.timeStamp), { once: true });
}, { once: true, capture: true })); }"""


def write_recording(directory: Path, kind: str) -> tuple[Path, int]:
    """Write an hour of 48 kHz WAV, or 720p H.264 with AC-3 in an MTS file. Return it with its duration."""
    rng = np.random.default_rng(0)
    if kind == "audio":
        wavfile.write(
            directory / "a.wav", 48_000, np.tile(rng.integers(-999, 999, 48_000, np.int16), AUDIO_SECONDS)
        )
        return directory / "a.wav", AUDIO_SECONDS
    texture = rng.integers(0, 255, (90, 320, 3), np.uint8).repeat(8, axis=0).repeat(8, axis=1)
    images = (np.ascontiguousarray(texture[:, 2 * index :][:, :1280]) for index in range(25 * VIDEO_SECONDS))
    waveform = rng.normal(0, 0.1, 48_000 * VIDEO_SECONDS)
    options = {"preset": "ultrafast", "crf": "23", "g": "25"}
    return write_video(directory / "a.mts", images, waveform=waveform, options=options), VIDEO_SECONDS


def write_archive(directory: Path, kind: str, detection_count: int) -> Path:
    """Write a prediction of 2 s detections in recordings that are links to one file."""
    source, seconds = write_recording(directory, kind)
    paths = [directory / f"{index}{source.suffix}" for index in range(RECORDING_COUNT)]
    for path in paths:
        path.hardlink_to(source)
    files = [path.as_posix() for path in paths]
    rng = np.random.default_rng(0)
    starts = rng.uniform(0, seconds - 2, detection_count).round(3)
    events = pd.DataFrame({"file": rng.choice(files, detection_count), "start": starts, "end": starts + 2})
    events["label"] = rng.choice(["hoot", "drum", "scream"], detection_count)
    events["score"] = rng.uniform(0.5, 1, detection_count).round(6)
    recordings = {
        "file": files,
        "site": np.arange(RECORDING_COUNT) % 20,
        "recorded_at": "2013-03-01 06:00:00",
    }
    return write_prediction(directory / "prediction", recordings, events, {"band_hz": [100, 8000]})


def measure_review(page, prediction: Path, kind: str) -> None:
    """Print a row of the table."""
    start_time = time.perf_counter()
    with run_review_process(f"input={prediction}", f"out={prediction.with_name('checked')}") as (_, url):
        serving_time = time.perf_counter()
        page.goto(url)
        wait_for_state(page, "ready")
        open_time = time.perf_counter()
        latencies = []
        for _ in range(DECISION_COUNT):
            time.sleep(DWELL_SECONDS[kind])
            wait_for_state(page, "ready")
            page.evaluate(TIMER_SCRIPT)
            page.keyboard.press("a")
            latencies.append(page.evaluate("window.latency"))
        wait_until_saved(page)
    seconds = f"{serving_time - start_time:.1f} s | {open_time - serving_time:.1f} s"
    print(f"| {kind} | {seconds} | {np.median(latencies):.0f} ms | {max(latencies):.0f} ms |", flush=True)


def main() -> None:
    """Run the benchmark for audio and for video."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--detections", type=int, default=100_000)
    arguments = parser.parse_args()
    print("| Media | Command starts | Page opens | Next item, median | Longest |")
    with launch_chromium() as browser:
        for kind in DWELL_SECONDS:
            with tempfile.TemporaryDirectory() as directory:
                prediction = write_archive(Path(directory), kind, arguments.detections)
                measure_review(browser.new_page(viewport=LAPTOP_VIEWPORT), prediction, kind)


if __name__ == "__main__":
    main()
