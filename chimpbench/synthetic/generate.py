"""Generating a study from a seed."""

from collections import defaultdict
from datetime import datetime, timedelta
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from chimpbench.console import track_progress
from chimpbench.errors import InputError
from chimpbench.study.tables import Study
from chimpbench.synthetic.annotations import build_box_rows, build_event_rows, build_track_rows
from chimpbench.synthetic.ape_rendering import build_sprite
from chimpbench.synthetic.frame_rendering import draw_frames
from chimpbench.synthetic.mp4 import write_recording
from chimpbench.synthetic.rates import FPS
from chimpbench.synthetic.scene import plan_scene
from chimpbench.synthetic.sites import SITES
from chimpbench.synthetic.soundtrack import mix_soundtrack

YEARS = (2004, 2008, 2012, 2013)
RAIN_PERIOD = 3  # recordings
PEAK_HOURS = (8.5, 16.0)
MIN_SECONDS = 2
MIN_PARALLEL_SECONDS = 120  # of video, since a worker process takes a second or two to start


def generate_study(root: Path, seed: int = 0, recordings_per_year: int = 6, seconds: float = 28.0) -> Study:
    """Write a synthetic study of MP4 files and their ground truth to `root`, and return it.

    Sites alternate within a year. With at least 2 recordings a year of at least 6 s, every behaviour
    occurs in every year at both sites.
    """
    if seed < 0 or recordings_per_year < 1 or not seconds >= MIN_SECONDS:
        raise InputError(
            f"A synthetic study needs a seed of 0 or more, at least 1 recording a year and at least "
            f"{MIN_SECONDS} seconds in each, not {seed}, {recordings_per_year} and {seconds}."
        )
    jobs = [
        delayed(_generate_recording)(root.absolute(), seed, year, index, round(seconds * FPS))
        for year, index in product(YEARS, range(recordings_per_year))
    ]
    n_jobs = -1 if len(jobs) * seconds > MIN_PARALLEL_SECONDS else 1
    results = Parallel(n_jobs, return_as="generator")(jobs)
    rows_by_table = defaultdict(list)
    for recording_tables in track_progress(results, "Generating recordings", len(jobs)):
        for name, rows in recording_tables.items():
            rows_by_table[name].append(rows)
    tables = {name: pd.concat(rows, ignore_index=True) for name, rows in rows_by_table.items()}
    metadata = {
        "synthetic": True,
        "seed": seed,
        "recordings_per_year": recordings_per_year,
        "seconds": seconds,
    }
    study = Study(root, **tables, info=metadata)
    study.save()
    return study


def _generate_recording(
    root: Path, seed: int, year: int, index: int, frame_count: int
) -> dict[str, pd.DataFrame]:
    """Write one recording, and return its rows of each table."""
    # Separate streams, so that a change to the scenery or the audio leaves the tables as they were.
    plan_rng, video_rng, audio_rng, timestamp_rng = np.random.default_rng([seed, year, index]).spawn(4)
    site = SITES[index % len(SITES)]
    rain = (index + YEARS.index(year)) % RAIN_PERIOD == RAIN_PERIOD - 1
    scene = plan_scene(plan_rng, site, year, frame_count, rain, has_all_behaviours=index < len(SITES))
    sprites = [build_sprite(ape, frame_count) for ape in scene.apes]
    file = f"videos/{year}_{site.name}_{index + 1:02d}.mp4"
    write_recording(root / file, draw_frames(video_rng, scene, sprites), mix_soundtrack(audio_rng, scene))
    recording = {
        "year": str(year),
        "site": site.name,
        "recorded_at": _sample_timestamp(timestamp_rng, year).isoformat(),
        "weather": "rain" if rain else "dry",
    }
    tables = {
        "recordings": pd.DataFrame([recording]),
        "events": build_event_rows(scene),
        "boxes": build_box_rows(scene, sprites),
        "tracks": build_track_rows(scene),
    }
    return {name: rows.assign(file=file) for name, rows in tables.items()}


def _sample_timestamp(rng: np.random.Generator, year: int) -> datetime:
    """Return a time in daylight, most often in the morning or the late afternoon."""
    hour = np.clip(rng.normal(rng.choice(PEAK_HOURS), 1.2), 6, 18.5)
    return datetime(year, 1, 1) + timedelta(days=int(rng.integers(365)), seconds=int(hour * 3600))
