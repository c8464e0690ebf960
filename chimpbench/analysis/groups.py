"""Fractions, rates and means for groups of animals, with confidence intervals clustered by individual."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.stats import t

ESTIMATE_COLUMNS = ["value", "low", "high", "clusters"]


def estimate_ratio(
    numerators: np.ndarray, denominators: np.ndarray, maximum: float = np.inf
) -> tuple[float, float, float]:
    """Return the ratio of two sums over independent clusters, and the ends of its 95% confidence interval.

    That is a t interval on the log scale with the jackknife variance, clipped at `maximum`. It is NaN for
    fewer than two non-zero clusters.
    """
    if not denominators.sum():
        return np.nan, np.nan, np.nan
    ratio = numerators.sum() / denominators.sum()
    if min(np.count_nonzero(numerators), np.count_nonzero(denominators)) < 2:
        return ratio, np.nan, np.nan
    degrees_of_freedom = len(numerators) - 1
    leave_one_out = np.log((numerators.sum() - numerators) / (denominators.sum() - denominators))
    half_width = t.ppf(0.975, degrees_of_freedom) * np.sqrt(degrees_of_freedom * leave_one_out.var())
    return ratio, ratio * np.exp(-half_width), min(maximum, ratio * np.exp(half_width))


def get_clusters(rows: pd.DataFrame) -> pd.Series:
    """Return each row's individual or, where that is unknown, its recording."""
    return ("individual " + rows["individual"]).where(rows["individual"].ne(""), "file " + rows["file"])


def estimate_by_group(
    rows: pd.DataFrame, keys: Sequence[str], numerator: str, denominator: str, maximum: float = np.inf
) -> pd.DataFrame:
    """Return `ESTIMATE_COLUMNS` for the ratio of two columns in each group of `keys`, ignoring NaN rows."""
    estimates = []
    for key, group in rows.dropna(subset=[numerator, denominator]).groupby(list(keys)):
        sums = group[[numerator, denominator]].astype(float).groupby(get_clusters(group)).sum()
        estimate = estimate_ratio(sums[numerator].to_numpy(), sums[denominator].to_numpy(), maximum)
        estimates.append((*key, *estimate, len(sums)))
    return pd.DataFrame(estimates, columns=[*keys, *ESTIMATE_COLUMNS])
