"""Time every command and model, and compare them with baselines. See README.md."""

import argparse
from pathlib import Path

import torch

from experiments.speed.archives import measure_archives
from experiments.speed.commands import measure_commands
from experiments.speed.comparisons import Comparisons
from experiments.speed.gpu import measure_gpu
from experiments.speed.inputs import BenchmarkInputs
from experiments.speed.timing import measure_subprocess


def main() -> None:
    """Print a Markdown table for each selected part."""
    parser = argparse.ArgumentParser(prog="python -m experiments.speed", description=__doc__)
    parser.add_argument(
        "--parts",
        nargs="+",
        choices=["baselines", "commands", "archives", "gpu"],
        default=["baselines", "commands"],
        help="the tables to print",
    )
    parser.add_argument("--only", default="", help="run only the jobs whose names contain this text")
    parser.add_argument(
        "--work", type=Path, default=Path("runs/speed"), help="the directory of generated inputs and models"
    )
    for package in ("opensoundscape", "ultralytics"):
        parser.add_argument(f"--{package}", metavar="PYTHON", help=f"an interpreter that has {package}")
    parser.add_argument("--release", metavar="PYTHON", help="an interpreter that has chimpbench at 1f86410")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    inputs = BenchmarkInputs(options.work.absolute(), options.release)
    print(f"`--help` takes {measure_subprocess('--help').seconds:.2f} s.")
    if "baselines" in options.parts:
        Comparisons(inputs, options.opensoundscape, options.ultralytics).print_results(options.only)
    if "commands" in options.parts:
        measure_commands(inputs, options.only)
    if "archives" in options.parts:
        measure_archives(inputs, torch.cuda.is_available())
    if "gpu" in options.parts:
        measure_gpu(inputs, options.only)


if __name__ == "__main__":
    main()
