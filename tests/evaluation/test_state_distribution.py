import numpy as np
import pytest
from scipy.stats import norm

from drive_il.evaluation.state_distribution import compute_total_variation


def test_total_variation_matches_the_closed_form_for_two_gaussians():
    rng = np.random.default_rng(0)
    first, second = (rng.normal([mean, 0], [0.2, 0.01], (40_000, 2)) for mean in (0, 0.3))
    expected = 2 * norm.cdf(0.75) - 1
    assert compute_total_variation(first, second) == pytest.approx(expected, abs=0.015)
    assert compute_total_variation(first, first) == 0
    assert compute_total_variation(first, first + 9) == pytest.approx(1)
