import numpy as np
import pytest

from drive_il.evaluation.score import ScoreAccumulator, Trajectory
from drive_il.interfaces import Episode
from drive_il.runtime.errors import DivergenceError


def create_trajectory(steering):
    """100 s at 20 m/s on track 7, with two interventions."""
    offset_m, zeros = np.full(1000, -0.1), np.zeros(1000)
    offset_m[[10, 500]] = 1.1
    return Trajectory(
        Episode(7),
        zeros,
        zeros,
        zeros,
        offset_m,
        steering,
        zeros,
        np.full(1000, 20.0),
        np.abs(offset_m) > 1,
    )


def test_score_of_a_known_trajectory():
    accumulator = ScoreAccumulator()
    accumulator.add_trajectory(create_trajectory(np.tile([0.0, 0.02], 500)))
    score = accumulator.compute_score(frozenset({7}))
    assert (score.km, score.interventions, score.tracks, score.tracks_trained_on) == (2, 2, 1, 1)
    assert score.autonomy == pytest.approx(1 - 12 / 100)
    assert (score.mean_abs_offset_m, score.max_abs_offset_m) == pytest.approx((0.102, 1.1))
    assert (score.steering_rate_rms_per_s, score.steering_mae) == pytest.approx((0.2, 0.01))


def test_non_finite_steering_is_not_scored():
    """On a GPU the rollout checks only periodically, so the last steps are checked only here."""
    with pytest.raises(DivergenceError, match="not finite"):
        ScoreAccumulator().add_trajectory(create_trajectory(np.append(np.zeros(999), np.nan)))
