"""Confidence intervals with the seed as the sampling unit. Arrays have one entry per seed."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri, stdtrit

from drive_il.evaluation.statistics import CONFIDENCE, compute_rate_bounds

Array = NDArray[np.float64]


class Estimate(NamedTuple):
    """A point estimate and its confidence interval, which is None with a single seed."""

    value: float
    low: float | None = None
    high: float | None = None

    def compare_with(self, level: float) -> int:
        """Return 1 if the interval lies above `level`, -1 if below, and otherwise 0."""
        if self.low is None or self.high is None:
            return 0
        return (self.low > level) - (self.high < level)


def estimate_mean(values: ArrayLike, family_size: int = 1, min_variance: float = 0.0) -> Estimate:
    """Return the mean with Student's interval, mean ± t · sqrt(max(s², `min_variance`) / n).

    Args:
        family_size: The number of intervals that must hold simultaneously (Bonferroni).
    """
    samples = np.asarray(values, dtype=float)
    mean, count = float(samples.mean()), len(samples)
    if count < 2:
        return Estimate(mean)
    variance = max(samples.var(ddof=1), min_variance)
    half_width = float(_compute_t_quantile(count, family_size) * math.sqrt(variance / count))
    return Estimate(mean, mean - half_width, mean + half_width)


def estimate_rate(counts: Array, km: Array) -> Estimate:
    """Return the pooled events per km, with a quasi-Poisson interval.

    The dispersion is estimated between seeds, and multiplied by (t / z)² for its uncertainty.
    """
    rate = float(counts.sum() / km.sum())
    if len(counts) < 2:
        return Estimate(rate)
    variance_inflation = (_compute_t_quantile(len(counts), 1) / ndtri((1 + CONFIDENCE) / 2)) ** 2
    return Estimate(rate, *compute_rate_bounds(counts, km, variance_inflation)[:2])


def estimate_ratio(a: Array, b: Array, family_size: int, min_variance: float = 0.0) -> Estimate:
    """Return the geometric mean of the paired ratios: exp(`estimate_mean`(log(`a` / `b`)))."""
    logs = estimate_mean(np.log(a / b), family_size, min_variance)
    return Estimate._make(None if log is None else math.exp(min(log, 700)) for log in logs)


def estimate_count_ratio(a: Array, b: Array, family_size: int) -> Estimate:
    """Return `estimate_ratio` of counts over equal distances, each plus 0.5 to allow for zeros.

    Poisson noise is the minimum variance, so seeds that agree by chance give no narrow interval.
    """
    a, b = a + 0.5, b + 0.5
    return estimate_ratio(a, b, family_size, 1 / (a.mean() + 0.5) + 1 / (b.mean() + 0.5))


def fit_exponent(steps: Array, mistakes: Array) -> float | None:
    """Return the least-squares log-log slope over positive `mistakes`; None if fewer than two."""
    if (mask := mistakes > 0).sum() < 2:
        return None
    return float(np.polyfit(np.log(steps[mask]), np.log(mistakes[mask]), 1)[0])


def _compute_t_quantile(seed_count: int, family_size: int) -> float:
    return stdtrit(seed_count - 1, 1 - (1 - CONFIDENCE) / 2 / family_size)
