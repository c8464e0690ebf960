"""The pipeline on raw test videos, against the run on true tracks: `accuracy.py STUDY RUN DETECTOR`."""

import json
import sys
import tempfile
from pathlib import Path

import pandas as pd

import chimpbench
from chimpbench.study.tables import Study


def compute_time_fractions(root: Path) -> pd.Series:
    """Return each label's fraction of the observed time in the study at `root`."""
    budgets = chimpbench.analyze(input=root, out=root / "analysis").tables["budgets"]
    totals = budgets.groupby("label")[["seconds", "watched_seconds"]].sum()
    return totals["seconds"] / totals["watched_seconds"]


def main(root: Path, run_directory: Path, detector_directory: Path) -> None:
    """Print a Markdown table of each behaviour's AP and fraction of time."""
    test_files = pd.read_csv(run_directory / "split.csv").query("split == 'test'")["file"]
    test_study = Study.load(root).select_files(test_files)
    paths = {file: str(test_study.path(file).absolute()) for file in test_study.files}
    tables = {
        name: table.assign(file=table["file"].map(paths)) for name, table in test_study.get_tables().items()
    }
    with tempfile.TemporaryDirectory() as directory:
        unannotated_root = Path(directory, "unannotated")
        annotated_root = Path(directory, "annotated")
        prediction_root = Path(directory, "predictions")
        Study(unannotated_root, tables["recordings"]).save()
        Study(annotated_root, **tables).save()
        chimpbench.predict(
            checkpoint=run_directory, detector=detector_directory, input=unannotated_root, out=prediction_root
        )
        metrics = chimpbench.evaluate(
            {"data.root": annotated_root}, predictions=prediction_root, out=prediction_root / "evaluation"
        ).metrics
        true_fractions = compute_time_fractions(annotated_root)
        predicted_fractions = compute_time_fractions(prediction_root)
    run_metrics = json.loads((run_directory / "metrics.json").read_text())
    print("| Behaviour | AP on true tracks | End to end | True fraction | Predicted |\n|---|--:|--:|--:|--:|")
    for label, predicted_fraction in predicted_fractions.items():
        key = f"test/ap/{label}"
        values = [run_metrics[key], metrics[key], true_fractions[label], predicted_fraction]
        print(f"| {label} |", *(f"{value:.3f} |" for value in values))
    print(f"| Mean | {run_metrics['test/ap']:.3f} | {metrics['test/ap']:.3f} | | |")
    print(f"\nTrack coverage: {metrics['test/track_coverage']:.3f}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
