"""Cohen's kappa over time and event F1 between two observers, from counts that add up over recordings."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from chimpbench.metrics.confidence_intervals import BootstrapSamples, draw_resample_weights, estimate_metric

# Seconds that both observers, only one, or neither marked; then events.
COUNT_NAMES = ("both", "first_only", "second_only", "neither", "first_events", "second_events", "matched")
MIN_IOU = 0.5


def count_matched_events(first: np.ndarray, second: np.ndarray, tolerance_seconds: float) -> int:
    """Return the size of the largest one-to-one matching of two sets of events, each [events, 2] seconds.

    Two events can match if their starts are within `tolerance_seconds`, or their IoU is at least `MIN_IOU`.
    """
    second = second[np.argsort(second[:, 0])]
    # With that IoU, the starts differ by at most the duration of either event.
    reach = np.maximum(tolerance_seconds, np.diff(first)[:, 0]) + 1e-9
    start_indices = second[:, 0].searchsorted(first[:, 0] - reach)
    candidate_counts = second[:, 0].searchsorted(first[:, 0] + reach, "right") - start_indices
    rows = np.repeat(np.arange(len(first)), candidate_counts)
    columns = np.arange(len(rows)) + (start_indices - candidate_counts.cumsum() + candidate_counts)[rows]
    minima = np.minimum(first[rows], second[columns])
    maxima = np.maximum(first[rows], second[columns])
    is_match = minima[:, 1] - maxima[:, 0] >= MIN_IOU * (maxima[:, 1] - minima[:, 0])
    is_match |= maxima[:, 0] - minima[:, 0] <= tolerance_seconds + 1e-9
    if not is_match.any():
        return 0
    graph = csr_array((is_match[is_match], (rows[is_match], columns[is_match])), (len(first), len(second)))
    return int((maximum_bipartite_matching(graph) >= 0).sum())


def estimate_agreement(counts: np.ndarray) -> tuple[float, ...]:
    """Return kappa with the ends of its 95% interval, then the same for event F1.

    Args:
        counts: [clusters, COUNT_NAMES]. An interval needs two clusters with an event.
    """
    samples = np.vstack(
        [_compute_metrics(weights.T @ counts) for weights in draw_resample_weights(len(counts))]
    )
    values = _compute_metrics(counts.sum(axis=0, keepdims=True))[0]
    positive_cluster_count = np.count_nonzero(counts[:, [0, 1, 2, 4, 5]].any(axis=1))
    estimate = estimate_metric([BootstrapSamples(values, samples, np.full(2, positive_cluster_count))])
    low, high = estimate.compute_bounded_interval()
    # Kappa can be negative, which the bounded interval excludes.
    signed_low, signed_high = estimate.compute_interval()
    low[0] = min(low[0], signed_low[0])
    if values[0] <= 0:
        high[0] = signed_high[0]
    return tuple(np.column_stack([values, low, high]).ravel().tolist())


def _compute_metrics(counts: np.ndarray) -> np.ndarray:
    """Convert [samples, COUNT_NAMES] to [samples, 2]: kappa and F1, which are NaN where undefined."""
    both, first_only, second_only, neither, first_events, second_events, matched = counts.T
    # The disagreement of two independent observers with these marginals, times the total squared.
    chance_disagreement = (both + first_only) * (first_only + neither)
    chance_disagreement += (both + second_only) * (second_only + neither)
    with np.errstate(invalid="ignore", divide="ignore"):
        kappa = 2 * (both * neither - first_only * second_only) / chance_disagreement
        return np.column_stack([kappa, 2 * matched / (first_events + second_events)])
