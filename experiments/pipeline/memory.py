"""The pipeline's peak memory on six minutes and on an hour of video: `memory.py VIDEO RUN DETECTOR`."""

import sys
import tempfile
from pathlib import Path

from experiments.speed.inputs import LOOP_SECONDS, write_repeated_video
from experiments.speed.timing import measure_subprocess, print_table


def main(video: Path, run_directory: Path, detector_directory: Path) -> None:
    """Print a Markdown table. `video` must last at least `LOOP_SECONDS`."""
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        for minutes in (6, 60):
            long_video = Path(directory, f"{minutes}.mp4")
            write_repeated_video(video, long_video, minutes * 60 // LOOP_SECONDS)
            usage = measure_subprocess(
                "predict",
                f"checkpoint={run_directory}",
                f"detector={detector_directory}",
                f"input={long_video}",
            )
            rows.append([minutes, usage.seconds, usage.peak_mib])
    print_table(["Video (min)", "Whole process (s)", "Peak memory (MiB)"], rows)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
