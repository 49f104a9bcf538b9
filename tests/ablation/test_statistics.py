import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from drive_il.ablation.statistics import (
    estimate_count_ratio,
    estimate_mean,
    estimate_rate,
    fit_exponent,
)

SEED_COUNT, REPLICATION_COUNT = 5, 1500


def sample_counts(rng, mean, stddev, shared_factor=1.0, seed_count=SEED_COUNT):
    """Return Poisson counts whose rates vary between seeds by a gamma factor with `stddev`."""
    factor = rng.gamma(1 / stddev**2, stddev**2, seed_count) if stddev else np.ones(seed_count)
    return rng.poisson(mean * factor * shared_factor).astype(float)


@pytest.mark.parametrize("mean", [0.2, 2, 20, 200])
@pytest.mark.parametrize("stddev", [0, 0.3, 0.7])
@pytest.mark.parametrize("seed_count", [2, 3, 5])
def test_the_rate_interval_covers_the_true_rate(mean, stddev, seed_count):
    rng, km = np.random.default_rng(0), np.full(seed_count, 20.0)
    estimates = [
        estimate_rate(sample_counts(rng, mean, stddev, seed_count=seed_count), km)
        for _ in range(REPLICATION_COUNT)
    ]
    assert np.mean([e.low <= mean / 20 <= e.high for e in estimates]) >= 0.93
    if mean == 200 and seed_count == SEED_COUNT and stddev:  # it is not much wider than Student's
        t_width = (
            2 * stats.t.ppf(0.975, SEED_COUNT - 1) * np.sqrt((stddev**2 + 1 / mean) / SEED_COUNT)
        )
        assert np.median([np.log(e.high / e.low) for e in estimates]) < 1.2 * t_width


@pytest.mark.parametrize("mean", [0.3, 3, 50])
def test_seven_contrasts_control_the_family_wise_error_rate(mean):
    rng, false_positive_count = np.random.default_rng(1), 0
    for _ in range(REPLICATION_COUNT):
        track_factors = rng.lognormal(0, 0.5, SEED_COUNT)
        first, *others = (sample_counts(rng, mean, 0.5, track_factors) for _ in range(8))
        false_positive_count += any(
            estimate_count_ratio(arm, first, 7).compare_with(1) for arm in others
        )
    assert false_positive_count / REPLICATION_COUNT <= 0.05


def test_pairing_detects_and_covers_a_ratio_despite_variance_between_seeds():
    rng, estimates = np.random.default_rng(2), []
    for _ in range(REPLICATION_COUNT):
        track_factors = rng.lognormal(0, 0.8, SEED_COUNT)
        estimates.append(
            estimate_count_ratio(
                sample_counts(rng, 100, 0.1, track_factors),
                sample_counts(rng, 200, 0.1, track_factors),
                1,
            )
        )
    assert np.mean([e.low <= 0.5 <= e.high for e in estimates]) >= 0.94
    assert np.mean([e.compare_with(1) == -1 for e in estimates]) > 0.95


@given(st.lists(st.integers(-99, 99), min_size=2, max_size=9, unique=True), st.integers(1, 9))
def test_the_mean_interval_matches_scipy(values, among):
    expected = stats.ttest_1samp(values, 0).confidence_interval(1 - 0.05 / among)
    assert estimate_mean(values, among)[1:] == pytest.approx(tuple(expected))


def test_zero_counts_bound_the_rate_and_constant_counts_keep_poisson_noise():
    zeros = np.zeros(SEED_COUNT)
    assert estimate_rate(zeros, zeros + 20).high == pytest.approx(
        3.689 / 100 * (2.776 / 1.96) ** 2, rel=1e-3
    )
    assert estimate_count_ratio(zeros + 1, zeros, 1).compare_with(1) == 0
    assert estimate_count_ratio(zeros + 30, zeros, 1).compare_with(1) == 1
    assert estimate_rate(zeros[:1], zeros[:1] + 20) == (0, None, None)


@given(st.floats(0.5, 2.5))
def test_the_exponent_of_a_power_law_is_recovered(power):
    steps = np.geomspace(1, 1000, 20)
    mistakes = np.where(steps > 3, 0.01 * steps**power, 0)
    assert fit_exponent(steps, mistakes) == pytest.approx(power)
