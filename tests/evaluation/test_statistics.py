import math

import numpy as np
import pytest
from scipy.stats import poisson

from drive_il.evaluation.statistics import compute_median_bounds, compute_rate_bounds


def test_rate_bounds_are_exact_poisson_bounds():
    bounds = compute_rate_bounds(np.array([3.0, 4]), np.array([10.0, 10]))
    assert poisson.sf(6, 20 * bounds.low) == pytest.approx(0.025)
    assert poisson.cdf(7, 20 * bounds.high) == pytest.approx(0.025)
    assert poisson.cdf(7, 20 * bounds.one_sided_high) == pytest.approx(0.05)


def test_zero_events_give_the_rule_of_three():
    bounds = compute_rate_bounds(np.zeros(4), np.full(4, 25.0))
    assert (bounds.low, 1 / bounds.one_sided_high) == (0, pytest.approx(100 / math.log(20)))


def test_rate_interval_keeps_its_coverage_under_overdispersion():
    rng = np.random.default_rng(0)
    samples = (rng.poisson(rng.gamma(0.3, 10, 100)).astype(float) for _ in range(400))
    trials = [compute_rate_bounds(counts, np.ones(100)) for counts in samples]
    # The uncorrected Poisson interval has a coverage of about 0.5.
    assert np.mean([bounds.low <= 3 <= bounds.high for bounds in trials]) > 0.9


@pytest.mark.parametrize("size", [6, 20, 96])
def test_median_interval_has_its_nominal_coverage(size):
    samples = np.random.default_rng(0).exponential(size=(1000, size))
    bounds = np.array([compute_median_bounds(sample, 0, 99) for sample in samples])
    assert 0.94 < ((bounds[:, 0] <= math.log(2)) & (math.log(2) <= bounds[:, 1])).mean() < 0.985
