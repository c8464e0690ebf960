"""Measuring one job of the scale benchmark in a subprocess."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

# Prints the CPU seconds and the peak memory in MiB on exit. getrusage would count the parent's memory too.
REPORT_USAGE_SCRIPT = """
import atexit, os, pathlib
def report_usage():
    status = pathlib.Path("/proc/self/status")
    peak_mib = int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024 if status.exists() else "nan"
    print(sum(os.times()[:4]), peak_mib)
atexit.register(report_usage)
"""
RUN_COMMAND_SCRIPT = "import chimpbench.cli; chimpbench.cli.run()"
CALL_FUNCTION_SCRIPT = """
import importlib, json, sys
getattr(importlib.import_module(sys.argv[1]), sys.argv[2])(*json.loads(sys.argv[3]))
"""


class Usage(NamedTuple):
    """What a process used, start-up included. `peak_mib` is its resident memory, and NaN except on Linux."""

    cpu_seconds: float
    wall_seconds: float
    peak_mib: float


class Benchmark(NamedTuple):
    """One entry of a module's `BENCHMARKS`.

    Attributes:
        name: Selects it on the command line.
        unit: What the sizes count, such as `recordings`.
        size: The larger size. The smaller is a tenth of it.
        target_size: The size to extrapolate to.
        run: Given an empty directory and a size, generates the input and yields (job name, usage) pairs.
    """

    name: str
    unit: str
    size: int
    target_size: int
    run: Callable[[Path, int], Iterable[tuple[str, Usage]]]


def measure_command(command: str, *overrides: str) -> Usage:
    """Run a chimpbench command in a new process."""
    return _measure_script(RUN_COMMAND_SCRIPT, command, *overrides)


def measure_function(function: Callable[..., object], *arguments: object) -> Usage:
    """Call a module-level function in a new process. `arguments` are passed as JSON, and paths as strings."""
    serialized_arguments = json.dumps(arguments, default=os.fspath)
    return _measure_script(CALL_FUNCTION_SCRIPT, function.__module__, function.__name__, serialized_arguments)


def _measure_script(script: str, *arguments: str) -> Usage:
    start_time = time.perf_counter()
    command = [sys.executable, "-c", REPORT_USAGE_SCRIPT + script, *arguments]
    process = subprocess.run(command, capture_output=True, text=True)
    wall_seconds = time.perf_counter() - start_time
    if process.returncode:
        sys.exit(f"{arguments} failed:\n{process.stderr}")
    cpu_seconds, peak_mib = map(float, process.stdout.splitlines()[-1].split())
    return Usage(cpu_seconds, wall_seconds, peak_mib)
