"""Peak memory of `predict` on 1 and 10 hours, and the time it gives a click near the end. See README.md."""

import tempfile
import wave
from pathlib import Path

import numpy as np
import pandas as pd

import chimpbench
from chimpbench.study.tables import Study
from experiments.speed.timing import measure_subprocess

SAMPLE_RATE = 44_100
BLOCK_SECONDS = 20
CLICK_SAMPLES = SAMPLE_RATE // 50
SECONDS_AFTER_CLICK = 10.0


def write_clicks(path: Path, seconds: int, click_times: list[float], rng: np.random.Generator) -> None:
    """Write 16-bit noise, with a 20 ms click at each of `click_times`."""
    noise = rng.normal(0, 300, BLOCK_SECONDS * SAMPLE_RATE)
    with wave.open(str(path), "w") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        for block_start in range(0, seconds, BLOCK_SECONDS):
            samples = noise.copy()
            for click_time in click_times:
                if block_start <= click_time < block_start + BLOCK_SECONDS:
                    offset = round((click_time - block_start) * SAMPLE_RATE)
                    samples[offset : offset + CLICK_SAMPLES] += rng.normal(0, 8000, CLICK_SAMPLES)
            file.writeframesraw(samples.clip(-32768, 32767).astype("<i2").tobytes())


def train_click_detector(root: Path, rng: np.random.Generator) -> Path:
    """Write a study of synthetic clicks to `root`, and return a short run of the audio model on it."""
    root.mkdir()
    click_times = {
        f"{index}.wav": (np.array([3, 10, 17]) + rng.uniform(-2, 2, 3)).tolist() for index in range(10)
    }
    for file, times in click_times.items():
        write_clicks(root / file, BLOCK_SECONDS, times, rng)
    rows = [(file, time, time, "click") for file, times in click_times.items() for time in times]
    events = pd.DataFrame(rows, columns=["file", "start", "end", "label"])
    Study(root, pd.DataFrame({"file": list(click_times)}), events).save()
    return chimpbench.train(
        "settings=fixed", {"data.root": root, "trainer.max_epochs": 3}, out=root.with_name("run")
    ).out


def main() -> None:
    """Print a Markdown table. Needs Linux, for /proc."""
    rng = np.random.default_rng(0)
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        run_directory = train_click_detector(Path(directory, "study"), rng)
        audio_path = Path(directory, "long.wav")
        for hours in (1, 10):
            click_time = hours * 3600 - SECONDS_AFTER_CLICK
            output_directory = Path(directory, f"predictions-{hours}")
            write_clicks(audio_path, hours * 3600, [click_time], rng)
            usage = measure_subprocess(
                "predict", f"checkpoint={run_directory}", f"input={audio_path}", f"out={output_directory}"
            )
            events = Study.load(output_directory).events
            intervals = ", ".join(f"{event.start}-{event.end}" for event in events.itertuples())
            rows.append(f"| {hours} h | {usage.peak_mib:.0f} | {click_time} | {intervals} |")
    print("| Duration | Peak memory (MiB) | Click at (s) | Detected events (s) |\n|---|--:|--:|---|")
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
