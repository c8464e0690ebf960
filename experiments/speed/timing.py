"""Timing a command in a subprocess or in this process, with a cache that holds no decoded media."""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from chimpbench.cli import main

# Runs the CLI, then prints its peak memory in MiB. getrusage would count the parent's memory too.
CLI_SCRIPT = """
import atexit, pathlib, chimpbench.cli
if (status := pathlib.Path("/proc/self/status")).exists():
    atexit.register(lambda: print(int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024))
else:
    atexit.register(print, "nan")
chimpbench.cli.run()
"""
COMMANDS_WITHOUT_OUTPUT_DIRECTORY = ("check", "report", "--help")


class ProcessUsage(NamedTuple):
    """A process's wall-clock time and its peak resident memory, which is NaN except on Linux."""

    seconds: float
    peak_mib: float


def run_process(*command: object) -> tuple[float, str]:
    """Run `command`. Return its wall-clock seconds and the last line of its standard output."""
    start_time = time.perf_counter()
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if process.returncode:
        sys.exit(f"{command} failed:\n{process.stderr}")
    return time.perf_counter() - start_time, process.stdout.splitlines()[-1]


def measure_subprocess(command: str, *overrides: str) -> ProcessUsage:
    """Run a chimpbench command in a new process."""
    with _create_temporary_directories(command) as output_overrides:
        arguments = [command, *output_overrides, *overrides]
        seconds, peak_mib = run_process(sys.executable, "-c", CLI_SCRIPT, *arguments)
    return ProcessUsage(seconds, float(peak_mib))


def measure_prediction(python: str, input_path: Path, warm_up_path: Path | None, *overrides: str) -> float:
    """Return the seconds of a `predict` process. A run on `warm_up_path` exports the model first."""
    with _create_temporary_directories("predict") as (output_override,):
        command = [python, "-P", "-m", "chimpbench", "predict", *overrides]
        if warm_up_path:
            run_process(*command, f"input={warm_up_path}", f"{output_override}-warm-up")
        return run_process(*command, f"input={input_path}", output_override)[0]


def measure_in_process(command: str, *overrides: str) -> float:
    """Return the seconds that a command takes in this process. As in a notebook, imports are not repeated."""
    output = io.StringIO()
    with (
        _create_temporary_directories(command) as output_overrides,
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output),
    ):
        start_time = time.perf_counter()
        status = main([command, *output_overrides, *overrides])
        seconds = time.perf_counter() - start_time
    if status:
        sys.exit(f"{command} {overrides} failed:\n{output.getvalue()}")
    return seconds


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it has been measured."""
    print("\n|", " | ".join(header), "|\n|---" + "|--:" * (len(header) - 1) + "|")
    for row in rows:
        print("|", " | ".join(map(_format_value, row)), "|", flush=True)


def _format_value(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if value >= 100 else f"{value:,.1f}"


@contextlib.contextmanager
def _create_temporary_directories(command: str) -> Iterator[list[str]]:
    """Select an empty cache, and yield the overrides that give `command` a temporary output directory."""
    with tempfile.TemporaryDirectory() as directory:
        os.environ["CHIMPBENCH_CACHE"] = f"{directory}/cache"
        try:
            yield [] if command in COMMANDS_WITHOUT_OUTPUT_DIRECTORY else [f"out={directory}/out"]
        finally:
            del os.environ["CHIMPBENCH_CACHE"]
