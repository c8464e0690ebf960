"""Copy a study's test images with 30-60% of each `animal` box occluded: `occlude.py STUDY OUT`."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

from chimpbench.box_ops import XYXY_COLUMNS
from chimpbench.study.tables import Study

GRID_SIZE = 5


def draw_occlusion(pixels: np.ndarray, box: np.ndarray, rng: np.random.Generator) -> None:
    """Fill random cells of a grid over `box` (x1, y1, x2, y2) with uniform shades of green, in place."""
    x_edges = np.linspace(box[0], box[2], GRID_SIZE + 1).round().astype(int)
    y_edges = np.linspace(box[1], box[3], GRID_SIZE + 1).round().astype(int)
    cell_count = GRID_SIZE**2
    occluded_count = rng.integers(int(np.ceil(0.3 * cell_count)), int(0.6 * cell_count) + 1)
    for cell_index in rng.choice(cell_count, occluded_count, replace=False):
        row, column = divmod(cell_index, GRID_SIZE)
        color = rng.integers([20, 60, 10], [90, 150, 70])
        pixels[y_edges[row] : y_edges[row + 1], x_edges[column] : x_edges[column + 1]] = color


def write_occluded_study(root: Path, output_directory: Path) -> None:
    """Write the test split of the study at `root` to `output_directory`, with its animals occluded."""
    rng = np.random.default_rng(0)
    study = Study.load(root)
    study = study.select_files(study.recordings.query("split == 'test'")["file"])
    for file in sorted(study.files):
        pixels = np.array(Image.open(study.path(file)).convert("RGB"))
        for box in study.select_files([file]).boxes.query("label == 'animal'")[XYXY_COLUMNS].to_numpy():
            draw_occlusion(pixels, box, rng)
        (output_directory / file).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(output_directory / file, quality=95)
    Study(output_directory, **study.get_tables()).save()


if __name__ == "__main__":
    write_occluded_study(*map(Path, sys.argv[1:]))
