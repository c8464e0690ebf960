"""The geometry, assignment and clustering of boxes. Boxes are float [n, 4]: x1, y1, x2, y2."""

import warnings

import numpy as np

XYXY_COLUMNS = ["x1", "y1", "x2", "y2"]
MAX_K_MEANS_ITERATIONS = 20


def compute_areas(boxes: np.ndarray) -> np.ndarray:
    """Return the areas [n]. That of an inverted box is 0."""
    return (boxes[:, 2:] - boxes[:, :2]).clip(min=0).prod(axis=1)


def compute_centres(boxes: np.ndarray) -> np.ndarray:
    """Return the centres [n, 2], as x and y."""
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def compute_intersections(boxes_a: np.ndarray, boxes_b: np.ndarray) -> np.ndarray:
    """Return the area of the intersection of each pair, [a, b]."""
    # One axis at a time, since NumPy is several times slower on a last dimension of two.
    widths, heights = (
        np.minimum.outer(boxes_a[:, axis + 2], boxes_b[:, axis + 2])
        - np.maximum.outer(boxes_a[:, axis], boxes_b[:, axis])
        for axis in (0, 1)
    )
    return np.maximum(widths, 0) * np.maximum(heights, 0)


def compute_iou(boxes_a: np.ndarray, boxes_b: np.ndarray) -> np.ndarray:
    """Return the intersection over the union of each pair, [a, b]."""
    intersections = compute_intersections(boxes_a, boxes_b)
    unions = compute_areas(boxes_a)[:, None] + compute_areas(boxes_b) - intersections
    return intersections / np.maximum(unions, 1e-12)


def compute_ioa(boxes_a: np.ndarray, boxes_b: np.ndarray) -> np.ndarray:
    """Return the intersection of each pair over the area of its box in `boxes_a`, [a, b]."""
    return compute_intersections(boxes_a, boxes_b) / np.maximum(compute_areas(boxes_a)[:, None], 1e-12)


def solve_assignment(affinity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and columns of the one-to-one pairs with the highest total of positive `affinity`."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and most commands match no boxes

    rows, columns = linear_sum_assignment(affinity.clip(min=0), maximize=True)
    keep_mask = affinity[rows, columns] > 0
    return rows[keep_mask], columns[keep_mask]


def cluster_points(initial_centres: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the k-means centres [k, 2] of `points` [n, 2]. The centre of an empty cluster does not move."""
    from scipy.cluster.vq import kmeans2

    centres = initial_centres.copy()
    if not len(centres):
        return centres
    # kmeans2 never stops early, and a tracker calls this for every frame.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One of the clusters is empty")
        for _ in range(MAX_K_MEANS_ITERATIONS):
            previous_centres = centres
            centres, _ = kmeans2(points, previous_centres, iter=1, minit="matrix", check_finite=False)
            if np.array_equal(centres, previous_centres):
                break
    return centres
