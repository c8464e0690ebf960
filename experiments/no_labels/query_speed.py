"""Time a query over random embeddings of BirdNET's size, after start-up, and report its memory.

usage: query_speed.py OUT EMBEDDING_COUNT
"""

import sys
import time
import tracemalloc
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

import chimpbench
from chimpbench.retrieval.embedding_store import EmbeddedWindows, save_embeddings
from chimpbench.retrieval.index import EmbeddingIndex, to_unit_vectors
from chimpbench.study.tables import Study

EMBEDDING_DIM = 1024
WINDOWS_PER_RECORDING = 400  # ten minutes
DISTINCT_RECORDING_COUNT = 25


def write_embeddings(directory: Path, embedding_count: int) -> None:
    """Write what `embed` would. To save disk space, the recordings share a few embedding files."""
    rng = np.random.default_rng(0)
    starts = np.arange(WINDOWS_PER_RECORDING) * 1.5
    for index in range(DISTINCT_RECORDING_COUNT):
        embeddings = rng.normal(size=(WINDOWS_PER_RECORDING, EMBEDDING_DIM))
        windows = EmbeddedWindows(np.full(len(starts), "", object), starts, starts + 3, embeddings)
        save_embeddings(directory / f"scores/{index}.npy", [windows], EMBEDDING_DIM)
    paths = {
        f"/drive/{index}.wav": directory / f"scores/{index % DISTINCT_RECORDING_COUNT}.npy"
        for index in range(embedding_count // WINDOWS_PER_RECORDING)
    }
    Study(
        directory, pd.DataFrame({"file": list(paths)}), info={"prediction": {"window": 3, "stride": 1.5}}
    ).save()
    EmbeddingIndex.update(directory, paths, EMBEDDING_DIM)


def run_query(directory: Path, name: str) -> None:
    """Run `search` with a random vector in place of the encoder's, whose loading is start-up."""
    vector = to_unit_vectors(np.random.default_rng(1).normal(size=EMBEDDING_DIM))
    with patch("chimpbench.tasks.search._embed_query", return_value={"match": vector}):
        chimpbench.search(input=directory / "embeddings", query=Path(__file__), out=directory / name)


if __name__ == "__main__":
    output_directory = Path(sys.argv[1]).absolute()
    write_embeddings(output_directory / "embeddings", int(sys.argv[2]))
    run_query(output_directory, "warm-up")
    start_times = np.array([time.perf_counter(), time.process_time()])
    run_query(output_directory, "timed")
    wall_seconds, cpu_seconds = [time.perf_counter(), time.process_time()] - start_times
    tracemalloc.start()
    run_query(output_directory, "traced")
    peak_mib = tracemalloc.get_traced_memory()[1] / 2**20
    print(f"{wall_seconds:.2f} s, {cpu_seconds:.2f} CPU s, {peak_mib:.0f} MiB allocated")
