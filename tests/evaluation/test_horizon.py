import numpy as np
import pytest

from drive_il.config.study import Horizon
from drive_il.evaluation.horizon import measure_compounding_error
from drive_il.sim.experts import query_scripted_expert


@pytest.fixture
def measure_error(make_small_context, make_policy):
    def measure(steering, expert=query_scripted_expert, **horizon):
        policy, context = make_policy(steering), make_small_context()
        return measure_compounding_error(policy, expert, context, 0, Horizon(cars=8, **horizon))

    return measure


def test_every_step_after_a_departure_is_a_mistake(measure_error):
    # No steering error exceeds this tolerance, and full lock leaves any lane within a second.
    result = measure_error(1.0, steps=60, tolerance=2)
    steps, mistakes = np.array(result.steps), np.array(result.mistakes)
    assert result.epsilon == mistakes[0] == 0
    assert np.diff(mistakes[steps >= 10]) == pytest.approx(np.diff(steps[steps >= 10]))
    assert (result.total_variation[0], result.total_variation[-1]) == (0, 1)
    assert max(result.noise_floor) < 0.3


def test_always_wrong_policy_makes_one_mistake_per_step(measure_error):
    result = measure_error(-1.0, steps=20)
    assert result.epsilon == 1
    assert result.mistakes == result.steps


def test_mistakes_are_relative_to_a_custom_expert(measure_error):
    """The policy equals the expert, so its only mistakes are the steps after its departures."""
    result = measure_error(-1.0, lambda episodes, observation, mask: -1.0 * mask, steps=20)
    assert result.mistakes[:2] == [0, 0]
    assert result.epsilon == pytest.approx(result.mistakes[-1] / 20)
