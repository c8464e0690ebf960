"""Make a study of distant animals from one of portraits: `shrink_detection.py STUDY OUT`.

Animals are shrunk to 16-32 px and pasted onto large, cluttered backgrounds. Each split uses only its own
source images, for the animals and for the backgrounds.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFilter

from chimpbench.box_ops import XYXY_COLUMNS, compute_intersections
from chimpbench.study.body_parts import map_parts_to_species
from chimpbench.study.polygons import rasterise_polygon
from chimpbench.study.tables import Study

IMAGE_SIZE = (960, 640)
IMAGE_COUNTS = {"train": 120, "val": 20, "test": 50}
EMPTY_INTERVAL = 5  # every fifth image has no animal
ANIMAL_COUNT_RANGE = (3, 15)
LONGER_SIDE_RANGE = (16, 32)  # pixels
PATCH_COUNT = 250
PATCH_SIDE_RANGE = (40, 240)
MIN_STRIP_SIDE = 32
DECOY_COUNT = 30


class Cutout(NamedTuple):
    """An RGBA image that is cropped to an animal's box."""

    image: Image.Image
    label: str


def make_soft_ellipse(size: tuple[int, int]) -> Image.Image:
    """Return a mask with an ellipse that touches its four sides and fades towards its edge."""
    mask = Image.new("L", (64, 64))
    ImageDraw.Draw(mask).ellipse((0, 0, 63, 63), fill=255)
    return mask.filter(ImageFilter.GaussianBlur(2)).resize(size, Image.Resampling.BILINEAR)


def extract_sources(study: Study) -> tuple[list[Cutout], list[Image.Image]]:
    """Return the whole animals, by their polygon or else an ellipse, and the strips of background."""
    parts = map_parts_to_species(sorted(set(study.boxes["label"])), None)
    cutouts = []
    strips = []
    for file, boxes in study.boxes.groupby("file"):
        image = Image.open(study.path(file)).convert("RGB")
        for _, row in boxes[~boxes["label"].isin(parts)].iterrows():
            box = row[XYXY_COLUMNS].to_numpy(float).round()
            crop = image.crop(tuple(box))
            if min(crop.size) < LONGER_SIDE_RANGE[1]:
                continue
            if row["polygon"]:
                crop.putalpha(Image.fromarray(rasterise_polygon(row["polygon"], box, crop.size)))
            else:
                crop.putalpha(make_soft_ellipse(crop.size))
            cutouts.append(Cutout(crop, row["label"]))
        x1, y1 = boxes[["x1", "y1"]].min()
        x2, y2 = boxes[["x2", "y2"]].max()
        width, height = image.size
        windows = [(0, 0, x1, height), (x2, 0, width, height), (0, 0, width, y1), (0, y2, width, height)]
        for window in np.array(windows):
            if (window[2:] - window[:2]).min() >= MIN_STRIP_SIDE:
                strips.append(image.crop(tuple(window)))
    return cutouts, strips


def paste_patch(
    canvas: Image.Image, strips: list[Image.Image], size: np.ndarray, rng: np.random.Generator
) -> None:
    """Paste an elliptical patch of background, of `size` (width, height), at a random position."""
    strip = strips[rng.integers(len(strips))]
    side = min(strip.size) * rng.uniform(0.6, 1)
    origin = rng.random(2) * (np.array(strip.size) - side)
    patch = strip.resize(tuple(size), Image.Resampling.BILINEAR, (*origin, *(origin + side)))
    position = (rng.random(2) * canvas.size - size / 2).astype(int)
    canvas.paste(patch, tuple(position), make_soft_ellipse(patch.size))


def draw_background(strips: list[Image.Image], rng: np.random.Generator) -> Image.Image:
    """Return a collage, with decoys of the animals' size so that a pasted edge is no evidence of one."""
    canvas = strips[rng.integers(len(strips))].resize(IMAGE_SIZE, Image.Resampling.BILINEAR)
    for side in np.sort(np.exp(rng.uniform(*np.log(PATCH_SIDE_RANGE), PATCH_COUNT)))[::-1]:
        paste_patch(canvas, strips, (side * rng.uniform(0.7, 1.3, 2)).astype(int), rng)
    for _ in range(DECOY_COUNT):
        paste_patch(canvas, strips, rng.integers(*LONGER_SIDE_RANGE, 2), rng)
    return canvas


def paste_animals(canvas: Image.Image, cutouts: list[Cutout], rng: np.random.Generator) -> list[dict]:
    """Paste animals that do not overlap, and return their rows of `boxes.csv`."""
    rows = []
    boxes = np.empty((0, 4))
    for index in rng.integers(len(cutouts), size=rng.integers(*ANIMAL_COUNT_RANGE, endpoint=True)):
        image, label = cutouts[index]
        size = (np.array(image.size) * rng.uniform(*LONGER_SIDE_RANGE) / max(image.size)).round().astype(int)
        origin = rng.integers(canvas.size - size)
        box = np.r_[origin, origin + size]
        if not compute_intersections(box[None], boxes).any():
            shrunk = image.resize(tuple(size), Image.Resampling.LANCZOS)
            canvas.paste(shrunk, tuple(origin), shrunk)
            boxes = np.vstack([boxes, box])
            rows.append({"label": label, **dict(zip(XYXY_COLUMNS, box, strict=True))})
    return rows


def write_shrunken_study(root: Path, output_directory: Path) -> None:
    """Write the study. The study at `root` needs a `split` column."""
    rng = np.random.default_rng(0)
    study = Study.load(root)
    (output_directory / "images").mkdir(parents=True)
    recordings = []
    boxes = []
    for split, image_count in IMAGE_COUNTS.items():
        files = study.recordings.loc[study.recordings["split"] == split, "file"]
        cutouts, strips = extract_sources(study.select_files(files))
        for index in range(image_count):
            file = f"images/{split}-{index:03}.jpg"
            canvas = draw_background(strips, rng)
            if index % EMPTY_INTERVAL:
                boxes += [row | {"file": file} for row in paste_animals(canvas, cutouts, rng)]
            canvas.save(output_directory / file, quality=90)
            recordings.append({"file": file, "split": split})
    Study(output_directory, pd.DataFrame(recordings), boxes=pd.DataFrame(boxes)).save()


if __name__ == "__main__":
    write_shrunken_study(*map(Path, sys.argv[1:]))
