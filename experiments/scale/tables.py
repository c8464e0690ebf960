"""Commands that read a large `boxes.csv`. The videos do not exist, except a short one for `render`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.scale.harness import Benchmark, Usage, measure_command, measure_function

FPS = 25
ANIMAL_COUNT = 4
BOXES_PER_VIDEO = 10_000
BOXES_PER_CLIP = 48
DISTINCT_VIDEO_COUNT = 10
BOX_COLUMNS = ["label", "x1", "y1", "x2", "y2", "time", "frame", "track", "score"]


def simulate_boxes(box_count: int, rng: np.random.Generator) -> list[str]:
    """Return one video's rows of `BOX_COLUMNS`: animals whose paths cross, each missed in 5% of frames."""
    cells = np.sort(rng.choice(round(box_count / 0.95), box_count, replace=False))
    frames, animals = np.divmod(cells, ANIMAL_COUNT)
    phases = rng.uniform(0, 2 * np.pi, (ANIMAL_COUNT, 2))
    centres = (640, 360) + (450, 200) * np.sin(frames[:, None] / (150, 230) + phases[animals])
    corners = np.hstack([centres - 80, centres + 80]) + rng.normal(0, 3, (box_count, 4))
    table = pd.DataFrame(corners.round(2), columns=BOX_COLUMNS[1:5]).assign(
        label="chimpanzee",
        time=frames / FPS,
        frame=frames,
        track=animals + 1,
        score=rng.uniform(0.3, 1, box_count).round(6),
    )
    return table[BOX_COLUMNS].to_csv(header=False, index=False).splitlines()


def write_study(root: Path, video_count: int, boxes_per_video: int, is_interleaved: bool = False) -> None:
    """Write recordings and their tracked boxes. `is_interleaved` sorts the boxes by time, not by file."""
    rng = np.random.default_rng(0)
    videos = [simulate_boxes(boxes_per_video, rng) for _ in range(DISTINCT_VIDEO_COUNT)]
    files = [
        f"camera-traps/2024-dry-season/site{index % 7}/camera{index % 40:02d}/{index:06d}.mp4"
        for index in range(video_count)
    ]
    root.mkdir()
    recordings = pd.DataFrame({"file": files, "duration": boxes_per_video / FPS})
    recordings.to_csv(root / "recordings.csv", index=False)
    with (root / "boxes.csv").open("w") as file:
        file.write(",".join(["file", *BOX_COLUMNS]) + "\n")
        videos_by_file = {name: videos[index % len(videos)] for index, name in enumerate(files)}
        if is_interleaved:
            for row in range(boxes_per_video):
                file.write("".join([f"{name},{rows[row]}\n" for name, rows in videos_by_file.items()]))
        else:
            for name, rows in videos_by_file.items():
                file.write(f"{name}," + f"\n{name},".join(rows) + "\n")


def add_events(root: Path) -> None:
    """Give every track of the study one event."""
    files = pd.read_csv(root / "recordings.csv")[["file"]]
    events = pd.DataFrame({"start": 1, "end": 9, "label": "eating", "track": range(1, ANIMAL_COUNT + 1)})
    files.merge(events, how="cross").to_csv(root / "events.csv", index=False)


def write_first_video(root: Path) -> str:
    """Write the first second of the study's first video, and return its name."""
    from tests.helpers.video import make_grey_image, write_video

    file = pd.read_csv(root / "recordings.csv")["file"][0]
    (root / file).parent.mkdir(parents=True)
    write_video(root / file, [make_grey_image(0)] * FPS)
    return file


def check_study(root: str) -> None:
    """Run `check`, whose command exits with an error here because the videos are missing."""
    import chimpbench

    chimpbench.check({"data.root": root})


def write_long_videos(directory: Path, box_count: int, is_interleaved: bool = False) -> Path:
    """Write a study of `box_count` boxes in `directory`, and return its root."""
    root = directory / "study"
    write_study(root, box_count // BOXES_PER_VIDEO, BOXES_PER_VIDEO, is_interleaved)
    add_events(root)
    return root


def _run_command(arguments: str, directory: Path, box_count: int) -> Iterator[tuple[str, Usage]]:
    root = write_long_videos(directory, box_count)
    yield f"`{arguments}`", measure_command(*arguments.split(), f"input={root}", f"out={directory}/out")


def _run_interleaved(directory: Path, box_count: int) -> Iterator[tuple[str, Usage]]:
    root = write_long_videos(directory, box_count, is_interleaved=True)
    yield (
        "`analyze`, rows sorted by time",
        measure_command("analyze", f"input={root}", f"out={directory}/out"),
    )


def _run_check(directory: Path, box_count: int) -> Iterator[tuple[str, Usage]]:
    yield "`check`", measure_function(check_study, write_long_videos(directory, box_count))


def _run_render(directory: Path, box_count: int) -> Iterator[tuple[str, Usage]]:
    root = write_long_videos(directory, box_count)
    overrides = [f"input={root}", f"files=[{write_first_video(root)}]", f"out={directory}/out"]
    yield "`render` of one video", measure_command("render", *overrides)


def run_tracking(directory: Path, video_count: int, boxes_per_video: int) -> Usage:
    """Track boxes that have no tracks yet: the true ones are in a column of another name."""
    root = directory / "study"
    write_study(root, video_count, boxes_per_video)
    with (root / "boxes.csv").open("r+") as file:
        header = file.readline()
        file.seek(0)
        file.write(header.replace("track", "truth"))
    return measure_command("track", f"input={root}", f"out={directory}/out")


def _run_clip_tracking(directory: Path, video_count: int) -> Iterator[tuple[str, Usage]]:
    yield f"`track`, {BOXES_PER_CLIP} boxes a video", run_tracking(directory, video_count, BOXES_PER_CLIP)


def _run_video_tracking(directory: Path, box_count: int) -> Iterator[tuple[str, Usage]]:
    usage = run_tracking(directory, box_count // BOXES_PER_VIDEO, BOXES_PER_VIDEO)
    yield f"`track`, {BOXES_PER_VIDEO:,} boxes a video", usage


BENCHMARKS = [
    *(
        Benchmark(name, "boxes", 10_000_000, 100_000_000, run)
        for name, run in {
            "analyze": partial(_run_command, "analyze"),
            "analyze_interleaved": _run_interleaved,
            "check": _run_check,
            "export_mot": partial(_run_command, "export format=mot"),
            "export_parquet": partial(_run_command, "export format=parquet"),
            "render": _run_render,
        }.items()
    ),
    Benchmark("track_clips", "recordings", 20_000, 100_000, _run_clip_tracking),
    Benchmark("track_videos", "boxes", 1_000_000, 100_000_000, _run_video_tracking),
]
