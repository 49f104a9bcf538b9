import numpy as np
import pytest

from drive_il.evaluation.diagnosis import recovery
from drive_il.runtime.seeds import Purpose, SeedStream
from drive_il.sim.experts import query_scripted_expert

STREAM = SeedStream(0, Purpose.VALIDATION, "test")


def test_recovery_map_is_indexed_by_yaw_then_offset(make_small_context, make_oracle):
    fleet = make_small_context().copy_without_gusts().create_fleet(STREAM, 50, 7)
    policy = make_oracle(lambda state: state.expert_steering.where(state.offset_m > -0.7, -1))
    (rates,) = recovery.measure_recovery_map(fleet, policy, 1)[recovery.MAP_YAWS_RAD == 0]
    assert rates.tolist() == (recovery.MAP_OFFSETS_M > -0.7).tolist()


def test_expert_response_follows_the_recovery_law(make_small_context, make_policy, repository_root):
    context = make_small_context({"sim.tracks": [str(repository_root / "data/tracks/oval.yaml")]})
    fleet, poses = context.create_fleet(STREAM, 16), [(0.5, 0.0), (0.0, -0.1)]
    response = recovery.measure_response(fleet, make_policy(1.0), query_scripted_expert, poses)
    curvature = np.array([-2 * 0.5 / 36, 2 * 0.1 / 6])
    expected = np.arctan(2 * np.tan(np.arcsin(2.5 * curvature))) / (np.pi / 4)
    # The formula is for a straight road, and the oval has bends too.
    assert response.expert.mean(axis=1) == pytest.approx(expected, rel=0.05)
    assert not response.policy.any()


def test_warp_test_detects_a_policy_that_uses_replicated_borders(make_context, make_policy):
    def measure_replication(strip):
        return strip.diff(dim=2).eq(0).all(3).float().mean((1, 2))

    def steer(frames):
        return measure_replication(frames[:, -8:, :16]) - measure_replication(frames[:, -8:, -16:])

    fleet = make_context().create_fleet(STREAM, 32, 4)
    result = recovery.run_warp_test(fleet, make_policy(steer))
    assert result.warped > 0.1
    assert abs(result.ratio) < 0.1
    assert recovery.run_warp_test(fleet, make_policy(1.0)).ratio is None
