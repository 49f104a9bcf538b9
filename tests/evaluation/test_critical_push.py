import pytest
import torch

from drive_il.evaluation.critical_push import measure_critical_push
from drive_il.runtime.seeds import Purpose, SeedStream

STREAM = SeedStream(0, Purpose.VALIDATION, "test")


def test_critical_push_finds_the_limit_of_recovery(make_small_context, make_oracle):
    def measure_push(limit_m):
        """Follow the expert within `limit_m` of the lane centre, and steer away beyond it."""

        def steer(state):
            is_inside = state.offset_m.abs() < limit_m
            return state.expert_steering.where(is_inside, state.offset_m.sign().float())

        return measure_critical_push(make_oracle(steer), make_small_context(), STREAM, 16)

    near, far = measure_push(0.6), measure_push(1.5)
    # The push's yaw carries a car slightly further out before it returns.
    assert 0.5 < near.critical_push_m <= 0.6
    assert 1.2 < far.critical_push_m <= 1.5
    assert near.critical_push_m_ci95[1] < far.critical_push_m_ci95[0] <= far.critical_push_m
    assert far.critical_push_rad == pytest.approx(0.3 * far.critical_push_m)


def test_pushes_alternate_sides_across_simulators(make_small_context, make_oracle):
    offsets_m = []
    policy = make_oracle(lambda state: offsets_m.append(state.offset_m.item()) or torch.ones(1))
    result = measure_critical_push(policy, make_small_context({"sim.cars": 1}), STREAM, 2)
    assert offsets_m[:: len(offsets_m) // 2] == pytest.approx([1.5, -1.5], abs=0.1)
    assert result.critical_push_m == 0  # full lock recovers from no push, to either side
