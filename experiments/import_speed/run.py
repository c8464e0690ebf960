"""Time `chimpbench import` on generated annotations, at a tenth of the full size and at the full size.

Usage: python experiments/import_speed/run.py [CASE ...]
"""

import os
import random
import subprocess
import sys
import tempfile
import time
import wave
from collections.abc import Callable, Iterator
from pathlib import Path

EVENT_COUNT = 1_000_000
FILE_COUNT = 10_000
EVENTS_PER_FILE = 20
RECORDING_COUNT = 1_000
LABELS = ("pant-hoot", "drumming", "nut cracking", "scream")
RAVEN_HEADER = (
    "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)\tSpecies\n"
)
BORIS_HEADER = (
    "Observation id,Observation date,Observation type,Source,Time offset (s),Media duration (s),FPS,"
    "Subject,Behavior,Behavior type,Start (s),Stop (s),Duration (s),Media file name\n"
)


def generate_events(count: int, seconds: float) -> Iterator[tuple[int, float, float, str]]:
    """Yield the index, start, end and label of `count` random events, so that few times are equal."""
    for index in range(count):
        start = random.uniform(0, 0.9 * seconds)
        yield index, start, start + random.uniform(0.01, 0.1 * seconds), random.choice(LABELS)


def write_raven(path: Path, count: int, seconds: float) -> None:
    """Write a selection table of `count` events within `seconds`."""
    with path.open("w") as file:
        file.write(RAVEN_HEADER)
        for index, start, end, label in generate_events(count, seconds):
            band = f"{random.uniform(0, 500):.1f}\t{random.uniform(900, 4000):.1f}"
            file.write(f"{index + 1}\tSpectrogram 1\t1\t{start:.9f}\t{end:.9f}\t{band}\t{label}\n")


def write_csv_case(directory: Path, scale: float) -> list[str]:
    """Write the events as one CSV file, and return the additional overrides."""
    with (directory / "events.csv").open("w") as file:
        file.write("file,start,end,label\n")
        for index, start, end, label in generate_events(int(EVENT_COUNT * scale), 3600):
            file.write(f"site{index % 10}/{index % RECORDING_COUNT}.wav,{start:.6f},{end:.6f},{label}\n")
    return []


def write_raven_case(directory: Path, scale: float) -> list[str]:
    """Write the events as one Raven table, and return the additional overrides."""
    write_raven(directory / "long.Table.1.selections.txt", int(EVENT_COUNT * scale), 36000)
    return []


def write_boris_case(directory: Path, scale: float) -> list[str]:
    """Write the events as one aggregated BORIS export, and return the additional overrides."""
    count = int(EVENT_COUNT * scale)
    with (directory / "export.csv").open("w") as file:
        file.write(BORIS_HEADER)
        for index, start, end, label in generate_events(count, 3600):
            name = index * RECORDING_COUNT // count
            file.write(
                f"{name},2013-01-05 10:00:00,Media file,player #1:D:/{name}.mp4,0,3600.000,25.000,"
                f"ape {index % 7},{label},STATE,{start:.3f},{end:.3f},{end - start:.3f},D:/{name}.mp4\n"
            )
    return []


def write_many_files_case(directory: Path, scale: float) -> list[str]:
    """Write Raven tables with their WAV files, and return the additional overrides.

    The same ten names recur in every directory, as on the memory cards of cameras.
    """
    for index in range(int(FILE_COUNT * scale)):
        (site := directory / f"site{index // 10}").mkdir(exist_ok=True)
        write_raven(site / f"{index % 10:04d}.Table.1.selections.txt", EVENTS_PER_FILE, 1)
        with wave.open(str(site / f"{index % 10:04d}.wav"), "wb") as wav_file:
            wav_file.setparams((1, 2, 8000, 0, "NONE", ""))
            wav_file.writeframes(bytes(16000))
    return [f"media={directory}"]


CASES: dict[str, tuple[Callable[[Path, float], list[str]], int, str]] = {
    "table": (write_csv_case, EVENT_COUNT, "events in one CSV file"),
    "raven": (write_raven_case, EVENT_COUNT, "events in one Raven table"),
    "boris": (write_boris_case, EVENT_COUNT, "events in one BORIS export"),
    "files": (write_many_files_case, FILE_COUNT, "Raven tables, matched to WAV files"),
}


def measure_import(write_case: Callable[[Path, float], list[str]], scale: float) -> str:
    """Run `chimpbench import` in a new process, and return its measurements as Markdown table cells."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        (directory := Path(temporary_directory, "in")).mkdir()
        overrides = [
            f"annotations={directory}",
            f"out={temporary_directory}/study",
            *write_case(directory, scale),
        ]
        start_time = time.monotonic()
        process = subprocess.Popen(
            [sys.executable, "-m", "chimpbench", "import", *overrides], stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        elapsed_seconds = time.monotonic() - start_time
        if status:
            raise SystemExit("The import failed.")
        with Path(temporary_directory, "study", "events.csv").open() as file:
            imported_count = sum(1 for _ in file) - 1
    peak_gb = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    return (
        f"{imported_count:,} | {elapsed_seconds:.1f} | {usage.ru_utime + usage.ru_stime:.1f} | {peak_gb:.2f}"
    )


if __name__ == "__main__":
    random.seed(0)
    print("| Input | Events imported | Seconds | CPU seconds | Peak GB |\n|---|---|---|---|---|")
    for case in sys.argv[1:] or CASES:
        write_case, size, description = CASES[case]
        for scale in (0.1, 1):
            print(
                f"| {int(size * scale):,} {description} | {measure_import(write_case, scale)} |", flush=True
            )
