"""Measure jobs at two sizes ten times apart, and extrapolate to a large archive.

Every module of this directory may define `BENCHMARKS`, a list of `harness.Benchmark`.
"""

import argparse
import importlib
import os
import pkgutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from experiments.scale.harness import Benchmark, Usage
from experiments.speed.timing import print_table

HEADER = ("Job", "Size", "CPU s", "Wall s", "Peak MiB")


def find_benchmarks() -> dict[str, Benchmark]:
    """Return the `BENCHMARKS` of every module beside this one, by name."""
    benchmarks = {}
    for module_info in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if module_info.name != "__main__":
            module = importlib.import_module(f"experiments.scale.{module_info.name}")
            benchmarks |= {benchmark.name: benchmark for benchmark in getattr(module, "BENCHMARKS", [])}
    return benchmarks


def run_benchmark(benchmark: Benchmark, size: int) -> dict[str, Usage]:
    """Return the usage of each job. The jobs share one cache, which starts empty."""
    with tempfile.TemporaryDirectory() as directory:
        os.environ["CHIMPBENCH_CACHE"] = f"{directory}/cache"
        working_directory = Path(directory, "work")
        working_directory.mkdir()
        return dict(benchmark.run(working_directory, size))


def iter_rows(benchmark: Benchmark, large_size: int) -> Iterator[list[object]]:
    """Yield a row for each job at each size, then for the line through both at the target size."""
    small_size = large_size // 10
    small_usages = run_benchmark(benchmark, small_size)
    large_usages = run_benchmark(benchmark, large_size)
    step_count = (benchmark.target_size - large_size) / (large_size - small_size)
    for job, large_usage in large_usages.items():
        pairs = zip(small_usages[job], large_usage, strict=True)
        extrapolated = [large + max(large - small, 0.0) * step_count for small, large in pairs]
        yield [job, f"{small_size:,} {benchmark.unit}", *small_usages[job]]
        yield ["", f"{large_size:,}", *large_usage]
        yield ["", f"{benchmark.target_size:,}, extrapolated", *extrapolated]


def main() -> None:
    """Print a Markdown table for each benchmark that the command line names, or for all of them."""
    benchmarks = find_benchmarks()
    parser = argparse.ArgumentParser(prog="python -m experiments.scale", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(benchmarks)}")
    parser.add_argument("--size", type=int, help="the larger size, in place of each benchmark's own")
    options = parser.parse_args()
    if unknown_names := set(options.names) - set(benchmarks):
        parser.error(f"unknown benchmark: {', '.join(sorted(unknown_names))}")
    for name in options.names or benchmarks:
        print_table(HEADER, iter_rows(benchmarks[name], options.size or benchmarks[name].size))


if __name__ == "__main__":
    main()
