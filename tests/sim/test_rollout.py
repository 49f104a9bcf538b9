import pytest
import torch

from drive_il.runtime.errors import DivergenceError
from drive_il.sim.rollout import create_policy_driver, rollout


class ConstantPolicy:
    """Returns `steering` at every step, and records the arguments of `act`."""

    def __init__(self, steering):
        self.steering, self.frames, self.reset_masks = torch.tensor(steering), [], []

    def act(self, frames, is_reset):
        self.frames.append(frames)
        self.reset_masks.append(is_reset.clone())
        return self.steering


@pytest.fixture(scope="module")
def policy_and_steps(make_fleet):
    """Different steering per car, so that the interventions are at different steps."""
    policy = ConstantPolicy([1, 1, 1, -1, -1, 0.8, -0.6, 0.4])
    return policy, list(rollout(make_fleet(8), create_policy_driver(policy), 30))


def test_car_beyond_one_metre_is_reset_to_the_lane_center(policy_and_steps):
    _, steps = policy_and_steps
    reached_m = torch.stack([step.reached_offset_m for step in steps[:-1]])
    intervened = torch.stack([step.intervened for step in steps[:-1]])
    next_offset_m = torch.stack([step.observation.offset_m for step in steps[1:]])
    assert intervened.sum() > 40
    assert torch.equal(intervened, reached_m.abs() > 1)
    assert torch.equal(next_offset_m, torch.where(intervened, 0, reached_m))


def test_reset_mask_is_all_cars_at_the_first_step_and_then_the_intervened_cars(policy_and_steps):
    policy, steps = policy_and_steps
    first_mask, *later_masks = policy.reset_masks
    expected = torch.stack([step.reached_offset_m.abs() > 1 for step in steps[:-1]])
    assert (expected.any(dim=1) & ~expected.all(dim=1)).any()  # some masks are mixed
    assert (first_mask.dtype, first_mask.tolist()) == (torch.bool, [True] * 8)
    assert torch.equal(torch.stack(later_masks), expected)


def test_policy_receives_the_frames_of_each_step(policy_and_steps):
    policy, steps = policy_and_steps
    expected = torch.stack([step.observation.frames for step in steps])
    assert torch.equal(torch.stack(policy.frames), expected)


def test_non_finite_steering_raises_divergence_error(make_fleet):
    driver = create_policy_driver(ConstantPolicy([0, torch.nan]))
    with pytest.raises(DivergenceError, match="not finite"):
        next(rollout(make_fleet(2), driver, 5))
