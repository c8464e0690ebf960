"""Each tracker on simulated detections of the synthetic study's animals. See README.md."""

import sys
import tempfile
from pathlib import Path

import numpy as np

import chimpbench
from chimpbench.study.tables import Study
from tests.helpers.detection import simulate_detections, write_box_study

TRACKER_OVERRIDES = ("tracker=motion", "tracker.appearance=0.5", "tracker=siamese", "tracker=moving_points")


def main(root: str) -> None:
    """Print a Markdown table of each tracker's metrics on the year 2013 of the study at `root`."""
    study = Study.load(root)
    paths = {file: str(study.path(file).absolute()) for file in study.files if "2013" in file}
    true_boxes = study.select_files(paths).boxes.query("label == 'animal'")
    detections = simulate_detections(true_boxes, np.random.default_rng(0))
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        detection_root = write_box_study(Path(directory, "boxes"), detections.replace({"file": paths}))
        for index, override in enumerate(TRACKER_OVERRIDES):
            result = chimpbench.track(override, input=detection_root, out=Path(directory, f"tracks-{index}"))
            metrics = chimpbench.evaluate(
                {"data.root": study.root}, predictions=result.out, out=result.out / "scores"
            ).metrics
            values = (f"{metrics[f'test/{name}']:.3f}" for name in ("mota", "idf1", "hota"))
            rows.append(f"| `{override}` | {' | '.join(values)} | {metrics['test/id_switches']} |")
    print("| Tracker | MOTA | IDF1 | HOTA | Switches |\n|---|--:|--:|--:|--:|", *rows, sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
