"""Each subject's true and predicted positives at each step of a falling threshold, in a bounded table."""

import numpy as np

from chimpbench.metrics.class_predictions import BatchedPredictions

# Merged steps start at the first count, which is halved until their rows fit, but not below the second.
MAX_MERGED_STEP_COUNT = 96
MIN_MERGED_STEP_COUNT = 12


def count_exact_steps(predictions: BatchedPredictions, max_row_count: int) -> np.ndarray | None:
    """Return int32 [rows, 4] of subject, step, true positives and predicted positives.

    There is a step for each distinct score of a positive. Returns None for over `max_row_count` rows.
    """
    negated_thresholds = np.unique(-predictions.positive_scores)
    step_count = len(negated_thresholds)
    tables = [np.empty((0, 4), np.int32)]
    row_count = 0
    for batch in predictions if step_count else ():
        keep_mask = -batch.scores <= negated_thresholds[-1]  # a point below every positive does not change AP
        steps = np.searchsorted(negated_thresholds, -batch.scores[keep_mask])
        point_keys = batch.subject_indices[keep_mask] * step_count + steps
        row_keys, predicted_positives = np.unique(point_keys, return_counts=True)
        row_count += len(row_keys)
        if row_count > max_row_count:
            return None
        positive_rows = np.searchsorted(row_keys, point_keys[batch.targets[keep_mask]])
        true_positives = np.bincount(positive_rows, minlength=len(row_keys))
        columns = [*np.divmod(row_keys, step_count), true_positives, predicted_positives]
        tables.append(np.column_stack(columns).astype(np.int32))
    return np.vstack(tables)


def count_merged_steps(predictions: BatchedPredictions, subject_count: int, max_row_count: int) -> np.ndarray:
    """Return the rows of `count_exact_steps` for fewer steps, which have equally many positives."""
    negated_scores = -predictions.positive_scores[::-1]
    last_indices = (
        np.arange(1, MAX_MERGED_STEP_COUNT + 1) * len(negated_scores) - 1
    ) // MAX_MERGED_STEP_COUNT
    negated_thresholds = np.unique(negated_scores[last_indices])
    step_count = len(negated_thresholds)
    counts = np.zeros((2, subject_count, step_count), np.int32)
    for batch in predictions:
        keep_mask = -batch.scores <= negated_thresholds[-1]
        steps = np.searchsorted(negated_thresholds, -batch.scores[keep_mask])
        point_keys = batch.subject_indices[keep_mask] * step_count + steps
        for flat_counts, keys in zip(
            counts.reshape(2, -1), (point_keys[batch.targets[keep_mask]], point_keys), strict=True
        ):
            unique_keys, key_counts = np.unique(keys, return_counts=True)
            flat_counts[unique_keys] += key_counts
    while np.count_nonzero(counts[1]) > max_row_count and counts.shape[2] >= 2 * MIN_MERGED_STEP_COUNT:
        counts = np.add.reduceat(counts, np.arange(0, counts.shape[2], 2), axis=2, dtype=np.int32)
    indices = np.nonzero(counts[1])
    return np.column_stack([*indices, counts[0][indices], counts[1][indices]]).astype(np.int32)
