"""Confidence intervals for the intervention rate and for a median."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, gammaincinv

CONFIDENCE = 0.95


class RateBounds(NamedTuple):
    """Confidence bounds on events per km, at `CONFIDENCE`."""

    low: float  # with `high`, the two-sided interval
    high: float
    one_sided_high: float


def compute_rate_bounds(
    counts: NDArray[np.float64], km: NDArray[np.float64], variance_inflation: float = 1
) -> RateBounds:
    """Return exact Poisson (Garwood) bounds on events per km, corrected for overdispersion.

    The total count and distance are both divided by the dispersion, because events that cluster
    on a track, such as a failure at the same bend on every lap, are not independent.

    Args:
        counts: (tracks,) events.
        km: (tracks,) distances.
        variance_inflation: A factor on the dispersion, for when few counts go into its estimate.
    """
    dispersion = variance_inflation * _estimate_dispersion(counts, km)
    events, exposure = counts.sum() / dispersion, km.sum() / dispersion
    alpha = 1 - CONFIDENCE
    return RateBounds(
        low=float(gammaincinv(events, alpha / 2) / exposure) if events else 0.0,
        high=float(gammaincinv(events + 1, 1 - alpha / 2) / exposure),
        one_sided_high=float(gammaincinv(events + 1, 1 - alpha) / exposure),
    )


def is_significantly_greater(count: int, baseline_count: int) -> bool:
    """Compare two event counts over equal distances, with a one-sided exact binomial test."""
    return bool(bdtr(baseline_count, count + baseline_count, 0.5) < 1 - CONFIDENCE)


def compute_median_bounds(
    values: NDArray[np.float64], minimum: float, maximum: float
) -> tuple[float, float]:
    """Return the order statistics of (N,) `values` that enclose the median at `CONFIDENCE`.

    With too few values for that, return `minimum` and `maximum`, the limits of their range.
    """
    tails = bdtr(np.arange(len(values)), len(values), 0.5)
    rank = int((tails <= (1 - CONFIDENCE) / 2).sum())
    ordered = [minimum, *np.sort(values).tolist(), maximum]
    return float(ordered[rank]), float(ordered[-1 - rank])


def _estimate_dispersion(counts: NDArray[np.float64], km: NDArray[np.float64]) -> float:
    """Return Pearson's χ² / (tracks − 1), and at least the Poisson value of 1."""
    if len(counts) < 2 or not counts.any():
        return 1.0
    expected = km * counts.sum() / km.sum()
    return max(1.0, float(((counts - expected) ** 2 / expected).sum() / (len(counts) - 1)))
