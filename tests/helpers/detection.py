"""Small studies of boxes, and simulated detections for them."""

import numpy as np
import pandas as pd
from PIL import ExifTags, Image

from chimpbench.study.polygons import format_polygon
from chimpbench.study.tables import Study

XYXY_COLUMNS = ["x1", "y1", "x2", "y2"]
FPS = 25
TINY_DETECTOR_OVERRIDES = (
    "model.backbone=test_resnet",
    "model.pretrained=false",
    "model.size=96",
    "trainer.precision=fp32",
)
TINY_YOLO_OVERRIDES = (
    "model=yolo",
    *TINY_DETECTOR_OVERRIDES,
    "model.strides=[8,16,32]",
    "model.neck.widths=[16,16,16]",
)
# Blobs differ only in colour and all have about one size, so these augmentations only slow convergence.
FLIP_ONLY_OVERRIDES = (
    "model.augment.mosaic=0",
    "model.augment.zoom=1",
    "model.augment.grey=0",
    "model.augment.colour=0",
    "model.augment.occlusion=0",
)
LEARNING_YOLO_OVERRIDES = (
    *TINY_YOLO_OVERRIDES,
    "trainer.max_epochs=5",
    "model.optimizer.lr=0.01",
    "model.augment.grey=0",
    "model.augment.mosaic=0.1",
    "model.augment.occlusion=0",
)


def write_box_study(root, boxes, files=None, **tables):
    Study(root, pd.DataFrame({"file": files or boxes["file"].unique()}), boxes=boxes, **tables).save()
    return root


def make_moving_track(track, frames, x, speed=0.0, y=0.0, size=100.0, **columns):
    """Return one animal's boxes on `frames` of `v.mp4`. It starts at `x` and moves `speed` pixels a frame."""
    frames = np.array(frames)
    left = x + speed * frames
    corners = {"x1": left, "y1": y, "x2": left + size, "y2": y + size}
    return pd.DataFrame(
        {"file": "v.mp4", "label": "ape", **corners, "time": frames / FPS, "track": track} | columns
    )


def simulate_detections(boxes, rng, jitter=0.04, missed=0.15, false=0.05):
    """Return `boxes` with jitter, scores, misses and false positives. `true_track` is the source track."""
    detections = boxes.rename(columns={"track": "true_track"})
    detections = pd.concat(
        [
            detections[rng.random(len(detections)) > missed],
            detections.sample(frac=false, random_state=rng).assign(true_track=""),
        ]
    )
    false_positive_mask = detections["true_track"].eq("").to_numpy()
    sizes = np.tile(detections[["x2", "y2"]].to_numpy() - detections[["x1", "y1"]].to_numpy(), 2)
    shifts = np.tile(rng.normal(0, 1, (len(detections), 2)), 2) * false_positive_mask[:, None]
    detections[XYXY_COLUMNS] += sizes * (rng.normal(0, jitter, sizes.shape) + shifts)
    return detections.assign(
        score=np.where(
            false_positive_mask, rng.uniform(0.05, 0.6, len(detections)), rng.uniform(0.3, 1, len(detections))
        )
    )


def draw_blob_image(squares, size=(96, 64), outlined=False):
    """Return a grey image and its boxes: a red `ape` at each (x, y, side), with a blue `head` at top left.

    An `outlined` ape lacks its bottom right quarter, and has a polygon.
    """
    pixels = np.full((size[1], size[0], 3), 90, np.uint8)
    rows = []
    for x, y, side in squares:
        for label, length, colour in (("ape", side, (220, 40, 40)), ("head", side // 2, (40, 40, 240))):
            pixels[y : y + length, x : x + length] = colour
            rows.append({"label": label, "x1": x, "y1": y, "x2": x + length, "y2": y + length})
        if outlined:
            pixels[y + side // 2 : y + side, x + side // 2 : x + side] = 90
            corners = np.array([[0, 0], [2, 0], [2, 1], [1, 1], [1, 2], [0, 2]]) * side // 2
            rows[-2]["polygon"] = format_polygon([np.ravel(corners + np.array([x, y])).tolist()])
    return pixels, pd.DataFrame(rows)


def write_blob_study(root, outlined=False, split_sizes=(26, 7, 7)):
    """Write a study of images. Every fifth is empty, and every third is stored rotated, with an EXIF tag.

    `split_sizes` are the numbers of training, validation and test images.
    """
    splits = np.repeat(["train", "val", "test"], split_sizes).tolist()
    rng = np.random.default_rng(0)
    files = [f"{index}.png" for index in range(len(splits))]
    tables = []
    for index, file in enumerate(files):
        pixels, boxes = draw_blob_image(
            [rng.integers([0, 0, 24], [60, 28, 36])] if index % 5 else [], outlined=outlined
        )
        pixels[0, 0, 1] = index  # so that no two are copies
        image = Image.fromarray(pixels)
        exif = Image.Exif()
        if index % 3 == 0:
            image = image.transpose(Image.Transpose.ROTATE_90)
            exif[ExifTags.Base.Orientation] = 6
        image.save(root / file, exif=exif)
        tables.append(boxes.assign(file=file))
    Study(root, pd.DataFrame({"file": files, "split": splits}), boxes=pd.concat(tables)).save()
    return root
