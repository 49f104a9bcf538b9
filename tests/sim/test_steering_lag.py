from dataclasses import replace

import pytest
import torch

from drive_il.runtime.errors import ConfigError
from drive_il.runtime.seeds import Purpose, SeedStream
from drive_il.sim.rollout import drive_with_expert, rollout
from drive_il.sim.steering_lag import check_expert_stability, create_steering_lag, delay_command
from drive_il.sim.suites import SUITES


@pytest.mark.parametrize(
    ("lag_s", "expected"), [(0, [1, 1, 1, 1]), (0.3, [0, 0, 0, 1]), (0.125, [0, 0.75, 1, 1])]
)
def test_step_response_is_delayed_by_the_lag(lag_s, expected):
    lag = create_steering_lag(lag_s, 1, torch.device("cpu"))
    assert [delay_command(lag, 0, 1.0) for _ in expected] == expected


@pytest.mark.parametrize("recovery_m", [4, 5, 6, 16])
def test_stability_check_agrees_with_simulation(make_context, recovery_m):
    conditions = {"min_speed_mps": 18, "max_speed_mps": 18, "steering_lag_s": 0.1}
    suite = replace(SUITES["calm"], **conditions)
    # As a setting, an unstable value would be rejected.
    context = replace(make_context(), suite=suite, recovery_m=recovery_m)
    fleet = context.create_fleet(SeedStream(0, Purpose.VALIDATION, "test"), 4)
    fleet.restart(0.2)
    offsets = torch.stack([s.reached_offset_m for s in rollout(fleet, drive_with_expert, 100)])
    if offsets[-20:].abs().mean() < 0.1:
        check_expert_stability(suite, recovery_m)
    else:
        with pytest.raises(ConfigError, match="recovery_m must be 6 or more"):
            check_expert_stability(suite, recovery_m)
