"""A policy's response to displacements: its steering, its recovery, and warp cheating."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from drive_il.augment.warp import side_view
from drive_il.evaluation.critical_push import simulate_recovery
from drive_il.interfaces import Expert, SteeringPolicy
from drive_il.policy.policy import Policy
from drive_il.sim.fleet import Fleet
from drive_il.sim.rollout import steer_first_frames

Array = NDArray[np.float64]

RESPONSE_OFFSETS_M = np.linspace(-1.5, 1.5, 13)
RESPONSE_YAWS_RAD = np.linspace(-0.3, 0.3, 13)
MAP_OFFSETS_M = np.linspace(-2.5, 2.5, 11)
MAP_YAWS_RAD = np.linspace(-0.8, 0.8, 9)
WARP_TEST_OFFSET_M = 0.5
_MIN_WARP_RESPONSE = 0.01  # below this, the ratio of the responses is dominated by noise


class Response(NamedTuple):
    """(displacements, cars) steering, minus the steering on the lane centre."""

    policy: Array
    expert: Array


class WarpTest(NamedTuple):
    """Mean steering towards the lane centre at ± `WARP_TEST_OFFSET_M`, in two kinds of view."""

    rendered: float
    warped: float

    @property
    def ratio(self) -> float | None:
        """`rendered` / `warped`, or None if `warped` is negligible."""
        return self.rendered / self.warped if abs(self.warped) > _MIN_WARP_RESPONSE else None


def measure_response(
    fleet: Fleet, policy: SteeringPolicy, expert: Expert, poses: Sequence[tuple[float, float]]
) -> Response:
    """Render each car at each of `poses`, an offset in m and a yaw in rad, and query both."""
    mask, rows = torch.ones_like(fleet.offset_m, dtype=torch.bool), []
    for offset_m, yaw_rad in [(0.0, 0.0), *poses]:
        fleet.restart(offset_m, yaw_rad)
        observation = fleet.observe()
        steering = steer_first_frames(policy, observation.frames)
        rows.append(torch.stack([steering, expert(fleet.episodes, observation, mask)]))
    table = torch.stack(rows, dim=1).numpy(force=True)
    return Response(*(table[:, 1:] - table[:, :1]))


def measure_recovery_map(fleet: Fleet, policy: SteeringPolicy, trial_count: int) -> Array:
    """Return the recovery rate on the grid `MAP_YAWS_RAD` × `MAP_OFFSETS_M`.

    Each grid point is tried at least `trial_count` times, with randomly assigned cars.
    """
    grid = np.stack(np.meshgrid(MAP_OFFSETS_M, MAP_YAWS_RAD), axis=-1).reshape(-1, 2)
    car_count, recovered_counts = len(fleet.episodes), np.zeros(len(grid))
    indices = np.arange(-(-trial_count * len(grid) // car_count) * car_count) % len(grid)
    for batch in np.random.default_rng(0).permutation(indices).reshape(-1, car_count):
        offset_m, yaw_rad = torch.from_numpy(grid[batch].T).to(fleet.pose.device)
        recovered = simulate_recovery(policy, fleet, offset_m, yaw_rad)
        np.add.at(recovered_counts, batch, recovered.numpy(force=True))
    return (recovered_counts / np.bincount(indices)).reshape(len(MAP_YAWS_RAD), -1)


def run_warp_test(fleet: Fleet, policy: Policy) -> WarpTest:
    """Compare the responses to a rendered and to a warped offset.

    A policy that relies on warp artefacts responds only weakly to the rendered one.
    """
    fleet.restart()
    centre, rendered, warped = fleet.observe().frames, 0.0, 0.0
    for side in (-1, 1):
        fleet.restart(side * WARP_TEST_OFFSET_M)
        views = side_view(centre, policy.camera, side * WARP_TEST_OFFSET_M)
        rendered -= side * steer_first_frames(policy, fleet.observe().frames).mean().item() / 2
        warped -= side * steer_first_frames(policy, views).mean().item() / 2
    return WarpTest(rendered, warped)
