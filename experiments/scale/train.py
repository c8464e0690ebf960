"""Benchmarks of what `check` and `train` do before any training."""

import wave
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from chimpbench.config.composition import compose_config
from chimpbench.data.cache_budget import CacheBudget
from chimpbench.errors import InputError
from chimpbench.media.cache import Cache
from chimpbench.media.crops import cache_crops
from chimpbench.media.mp4 import PREVIEW_ENCODER_OPTIONS, write_mp4
from chimpbench.study.tables import Study
from chimpbench.training.plan import plan_run
from experiments.scale.evaluate import list_files
from experiments.scale.harness import Benchmark, Usage, measure_command, measure_function

SAMPLE_RATE = 8000
CLASS_COUNT = 5
VIDEO_SECONDS = 4
CROP_CACHE_GB_PER_RECORDING = 1e-4


def write_study(root: Path, count: int) -> None:
    """Write equal-sized recordings of half a second of noise, each with one event."""
    rng = np.random.default_rng(0)
    files = list_files(count)
    for file in files:
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        with wave.open(str(root / file), "wb") as writer:
            writer.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
            writer.writeframes(rng.integers(-1000, 1000, SAMPLE_RATE // 2, np.int16).tobytes())
    labels = [f"class{index}" for index in rng.integers(CLASS_COUNT, size=count)]
    events = pd.DataFrame({"file": files, "start": 0.1, "end": 0.3, "label": labels})
    Study(root, pd.DataFrame({"file": files}), events).save()


def start_training(*overrides: str) -> None:
    """Validate and split the study, derive the settings, and load the fingerprints for the checkpoint."""
    plan = plan_run(compose_config("train", overrides), {})
    for split_name in ("train", "val"):
        plan.study.contents.make_entries(plan.split.list_files(split_name), split_name)


def run_start_up(directory: Path, count: int) -> Iterator[tuple[str, Usage]]:
    """Open a study of `count` recordings with an empty cache, then with a warm one, then after a move."""
    root = directory / "study"
    write_study(root, count)
    yield "check, cold", measure_command("check", f"data.root={root}")
    yield "check, warm", measure_command("check", f"data.root={root}")
    yield (
        "train start-up, warm",
        measure_function(start_training, f"data.root={root}", f"out={directory / 'out'}"),
    )
    yield "check, after a move", measure_command("check", f"data.root={root.rename(directory / 'moved')}")


def refuse_crops(directory: str, count: int) -> None:
    """Open the crops of `count` tracks, each of one video, in a cache that is too small for them."""
    cache = Cache(Path(directory, "crop-cache"), max_gb=count * CROP_CACHE_GB_PER_RECORDING)

    def open_crops(file: str) -> object:
        x = int(file) / count
        track = np.array([[0, x, 0, 100 + x, 100], [VIDEO_SECONDS, x, 0, 100 + x, 100]])
        return cache_crops(cache, Path(directory, "video.mp4"), {"1": [track]}, 128)

    try:
        CacheBudget(cache, dict.fromkeys(map(str, range(count)), VIDEO_SECONDS)).open_recordings(open_crops)
    except InputError as error:
        if "cache.max_gb=" in str(error):
            return
        raise
    raise RuntimeError("The crops were not refused.")


def run_crop_refusal(directory: Path, count: int) -> Iterator[tuple[str, Usage]]:
    """Measure how soon crops that do not fit in the cache are refused."""
    images = np.random.default_rng(0).integers(0, 255, (25 * VIDEO_SECONDS, 120, 160, 3), np.uint8)
    frames = ((index / 25, Image.fromarray(image)) for index, image in enumerate(images))
    write_mp4(directory / "video.mp4", frames, None, SAMPLE_RATE, PREVIEW_ENCODER_OPTIONS)
    yield "refuse crops that exceed the cache", measure_function(refuse_crops, directory, count)


BENCHMARKS = [
    Benchmark("start_up", "recordings", 20_000, 100_000, run_start_up),
    Benchmark("crop_refusal", "recordings", 20_000, 100_000, run_crop_refusal),
]
