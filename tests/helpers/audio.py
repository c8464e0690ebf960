"""Small audio files and studies with known contents."""

from itertools import product
from pathlib import Path

import av
import numpy as np
import pandas as pd

from chimpbench.study.tables import Study

SAMPLE_RATE = 16_000
# Overrides for a training run of about one second that downloads nothing.
FAST_OVERRIDES = (
    "model.audio.backbone=test_resnet",
    "model.audio.pretrained=false",
    "model.visual.pretrained=false",
    "model.visual.size=32",
    "model.head.hidden=[32]",
    "model.window=3.0",
    "model.stride=0.5",
    "data.batch_size=2",
    "data.steps_per_epoch=2",
    "trainer.max_epochs=1",
    "trainer.precision=fp32",
)
CODECS = {".wav": "pcm_s16le", ".flac": "flac", ".mp3": "libmp3lame", ".m4a": "aac", ".opus": "libopus"}


def write_audio(path: Path, samples: np.ndarray, rate: int = SAMPLE_RATE, codec: str | None = None) -> Path:
    """Write `samples`, [samples] or [channels, samples] in [-1, 1], at `rate` Hz."""
    channels = np.atleast_2d(samples).astype(np.float32)
    layout = {1: "mono", 2: "stereo"}[len(channels)]
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", container_options={"fflags": "+bitexact"}) as container:
        stream = container.add_stream(codec or CODECS[path.suffix.lower()], rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(channels, format="fltp", layout=layout)
        frame.sample_rate = rate
        frame.pts = 0
        container.mux(stream.encode(frame) + stream.encode())
    return path


def generate_tone(
    seconds: float, hz: float = 1000, rate: int = SAMPLE_RATE, level: float = 0.5
) -> np.ndarray:
    return level * np.sin(2 * np.pi * hz * np.arange(round(seconds * rate)) / rate)


def generate_background_audio(
    seed: int, events: list[tuple[float, float, str]], seconds: float = 12.0
) -> np.ndarray:
    """Return quiet noise with a tone for each `hoot` event and a burst of clicks for each `knock`."""
    rng = np.random.default_rng(seed)
    waveform = rng.normal(0, 0.01, round(seconds * SAMPLE_RATE))
    for start, end, label in events:
        segment = waveform[round(start * SAMPLE_RATE) : round(end * SAMPLE_RATE)]
        if label == "hoot":
            segment += generate_tone(len(segment) / SAMPLE_RATE, rng.uniform(500, 700), level=0.2)
        else:
            is_click = np.arange(len(segment)) % 2000 < 300
            segment += np.where(is_click, rng.normal(0, 0.2, len(segment)), 0.0)
    return waveform


def write_audio_study(root: Path, years=("2011", "2012", "2013"), per_year: int = 3) -> Path:
    """Write a study in which every recording has one hoot and one knock, in random order."""
    recordings = []
    events = []
    for seed, (year, index) in enumerate(product(years, range(per_year))):
        rng = np.random.default_rng(seed)
        file = f"{year}/{index}.wav"
        starts = rng.uniform([1, 7], [3, 9]).round(2)
        labels = rng.permutation(["hoot", "knock"]).tolist()
        file_events = [(start, start + 1.5, label) for start, label in zip(starts, labels, strict=True)]
        write_audio(root / file, generate_background_audio(seed, file_events))
        recordings.append({"file": file, "year": year, "recorded_at": f"{year}-03-01 06:00:00"})
        events += [(file, *event) for event in file_events]
    event_table = pd.DataFrame(events, columns=["file", "start", "end", "label"])
    Study(root, pd.DataFrame(recordings), event_table).save()
    return root


def write_tables(root: Path, **tables: str) -> Path:
    """Write a study in `root` from the CSV text of each table."""
    root.mkdir(parents=True, exist_ok=True)
    for name, text in tables.items():
        (root / f"{name}.csv").write_text(text, encoding="utf-8", newline="")
    return root


def read_scores(prediction_directory: Path) -> dict[str, pd.DataFrame]:
    """Return a prediction's score tables, keyed by each recording's parent directory and name."""
    rows = Study.load(prediction_directory).recordings.query("status == 'ok'")
    return {
        "/".join(Path(row.file).parts[-2:]): pd.read_csv(prediction_directory / row.scores)
        for row in rows.itertuples()
    }
