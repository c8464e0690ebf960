"""The time that a sweep adds to each run, and the time of a report on 100 runs. See README.md."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import chimpbench

SEED_COUNT = 5
REPORT_RUN_COUNT = 100


def copy_runs(records: dict[Path, dict[str, Any]], output_directory: Path) -> None:
    """Copy the runs until there are `REPORT_RUN_COUNT`, and record each copy as another seed or variant.

    Args:
        records: The contents of each run's `run.json`, by its directory.
        output_directory: The parent of the copies.
    """
    for index in range(REPORT_RUN_COUNT // len(records)):
        changes = {"seed": index % SEED_COUNT, "model.head.dropout": index // SEED_COUNT / 10}
        for run_directory, record in records.items():
            destination = output_directory / f"{run_directory.name}-{index}"
            shutil.copytree(run_directory, destination, ignore=shutil.ignore_patterns("*.ckpt"))
            changed_record = record | {"identity": record["identity"] | changes}
            (destination / "run.json").write_text(json.dumps(changed_record))


def main(root: str) -> None:
    """Sweep over the folds of the study at `root` with one step each, then report on copies of the runs."""
    overrides = {"data.root": root, "data.steps_per_epoch": 1, "trainer.max_epochs": 1, "split.by": "fold"}
    with tempfile.TemporaryDirectory() as directory:
        chimpbench.train(overrides, out=Path(directory, "warmup"))  # imports the modules and fills the cache
        start_time = time.perf_counter()
        sweep = chimpbench.sweep(overrides, "split.test=each", out=Path(directory, "sweep"))
        sweep_seconds = time.perf_counter() - start_time
        # The sweep ends with a report, whose time is subtracted.
        start_time = time.perf_counter()
        chimpbench.make_report(input=sweep.out)
        sweep_seconds -= time.perf_counter() - start_time
        records = {path.parent: json.loads(path.read_text()) for path in sweep.out.glob("*/run.json")}
        run_seconds = sum(sum(record["seconds"].values()) for record in records.values())

        copies_directory = Path(directory, "copies")
        copy_runs(records, copies_directory)
        start_time = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "chimpbench", "report", f"input={copies_directory}"], check=True
        )
        report_seconds = time.perf_counter() - start_time
        print(f"Report of {len(list(copies_directory.glob('*/run.json')))} runs: {report_seconds:.1f} s")
    print(f"Added to each run's training and testing: {(sweep_seconds - run_seconds) / len(records):.2f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
