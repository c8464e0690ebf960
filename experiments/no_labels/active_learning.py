"""Simulate rounds of search, label and retrain on the gibbons, with the training labels as the annotator.

usage: active_learning.py GIBBON_STUDY BACKBONE OUT
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import chimpbench
from chimpbench.study.tables import Study

SEEDS = (0, 1, 2)
CLIP_COUNTS = (12, 24, 40, 58, 77)  # after each round; the last is a tenth of the training clips
TRAINED_CLIP_COUNTS = (24, 40, 77)


@dataclass
class Simulation:
    """The whole study, with absolute paths, and the embeddings of its training clips."""

    study: Study
    backbone: str
    directory: Path

    def list_files(self, split: str) -> list[str]:
        return self.study.recordings.loc[self.study.recordings["split"].eq(split), "file"].tolist()

    def save_study(self, files: list[str], name: str) -> Path:
        replace(self.study.select_files(files), root=self.directory / name).save()
        return self.directory / name

    def iter_rounds(self, strategy: str, seed: int) -> Iterator[list[str]]:
        """Yield the labelled clips after each round. Both strategies start from one clip of each class."""
        rng = np.random.default_rng(seed)
        events = self.study.select_files(self.list_files("train")).events
        labelled = [str(rng.choice(rows["file"])) for _, rows in events.groupby("label")]
        for clip_count in CLIP_COUNTS:
            if strategy == "random":
                ranked = rng.permutation(self.list_files("train")).tolist()
            else:
                ranked = self.search_clips(labelled, f"{seed}-{clip_count}")
            labelled = list(dict.fromkeys([*labelled, *ranked]))[:clip_count]
            yield labelled

    def search_clips(self, labelled: list[str], name: str) -> list[str]:
        """Return the matches of the labelled clips, with the classes taking turns."""
        query = self.save_study(labelled, f"query-{name}")
        result = chimpbench.search(
            input=self.directory / "embeddings", query=query, out=self.directory / f"found-{name}"
        )
        matches = Study.load(result.out).events.drop_duplicates(["label", "file"])
        return matches.iloc[matches.groupby("label").cumcount().argsort(kind="stable")]["file"].tolist()

    def measure_ap(self, labelled: list[str], seed: int, name: str) -> float:
        root = self.save_study(
            [*labelled, *self.list_files("val"), *self.list_files("test")], f"study-{name}"
        )
        overrides = {"data.root": root, "model.audio.backbone": self.backbone, "model.audio.frozen": True}
        run = chimpbench.train(overrides, level="recording", seed=seed, out=self.directory / f"run-{name}")
        return float(run.metrics["test/ap"] or 0)


def run_simulation(simulation: Simulation) -> pd.DataFrame:
    """Return the `strategy`, `clips` and `ap` of each run. The first has all the labels."""
    training_files = simulation.list_files("train")
    Study(simulation.directory / "unlabelled", pd.DataFrame({"file": training_files})).save()
    chimpbench.embed(
        input=simulation.directory / "unlabelled",
        backbone=simulation.backbone,
        out=simulation.directory / "embeddings",
    )
    rows = [("all", len(training_files), simulation.measure_ap(training_files, 0, "all"))]
    for seed, strategy in product(SEEDS, ("search", "random")):
        for labelled in simulation.iter_rounds(strategy, seed):
            if len(labelled) in TRAINED_CLIP_COUNTS:
                name = f"{strategy}-{seed}-{len(labelled)}"
                rows.append((strategy, len(labelled), simulation.measure_ap(labelled, seed, name)))
    return pd.DataFrame(rows, columns=["strategy", "clips", "ap"])


def plot_curves(results: pd.DataFrame, path: Path) -> None:
    """Plot the mean AP of each strategy, and its range over the seeds."""
    figure = Figure(figsize=(5, 3.2), layout="constrained")
    axes = figure.subplots()
    for strategy in ("search", "random"):
        by_count = results[results["strategy"].eq(strategy)].groupby("clips")["ap"]
        axes.plot(by_count.mean(), marker="o", label=strategy)
        axes.fill_between(by_count.mean().index, by_count.min(), by_count.max(), alpha=0.15)
    axes.axhline(results["ap"].iloc[0], color="grey", linestyle="--", label="all clips")
    axes.set(xlabel="Labelled training clips", ylabel="test/ap")
    axes.legend()
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    output_directory = Path(sys.argv[3]).absolute()
    table = run_simulation(Simulation(Study.load(sys.argv[1]).resolve_paths(), sys.argv[2], output_directory))
    plot_curves(table, output_directory / "active-learning.png")
    print(table.groupby(["strategy", "clips"])["ap"].agg(["mean", "min", "max"]).round(3))
