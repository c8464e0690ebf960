"""Merging the detections of several models, after weighted boxes fusion (Solovyev et al., 2021)."""

from collections.abc import Sequence

import numpy as np

from chimpbench.box_ops import compute_iou
from chimpbench.postprocessing.nms import LABEL, SCORE

MIN_IOU = 0.55


def fuse_detections(detections: Sequence[np.ndarray]) -> np.ndarray:
    """Return the fused detections of one frame, by descending score.

    From the highest score down, a box is clustered with the box of its class that overlaps it most from each
    other model. A cluster has the score-weighted mean coordinates, and the mean score over all the models,
    in which a model with no box counts as 0.

    Args:
        detections: Each model's rows, which start with x1, y1, x2, y2, score and class index.
    """
    rows = np.concatenate(detections)
    model_indices = np.repeat(np.arange(len(detections)), [len(model_rows) for model_rows in detections])
    ious = compute_iou(rows[:, :4], rows[:, :4]) * (rows[:, None, LABEL] == rows[:, LABEL])
    is_free = np.ones(len(rows), bool)
    fused_rows = []
    for index in np.argsort(-rows[:, SCORE], kind="stable"):
        if not is_free[index]:
            continue
        matches = np.flatnonzero(is_free & (ious[index] >= MIN_IOU) & (model_indices != model_indices[index]))
        matches = matches[np.argsort(ious[index, matches], kind="stable")]
        best_match_by_model = dict(zip(model_indices[matches], matches, strict=True))
        cluster = [index, *best_match_by_model.values()]
        is_free[cluster] = False
        scores = rows[cluster, SCORE]
        fused_row = rows[index].copy()
        fused_row[:4] = (scores @ rows[cluster, :4] / scores.sum()).round(1)
        fused_row[SCORE] = scores.sum() / len(detections)
        fused_rows.append(fused_row)
    fused = np.reshape(fused_rows, (-1, rows.shape[1]))
    return fused[np.argsort(-fused[:, SCORE], kind="stable")]
