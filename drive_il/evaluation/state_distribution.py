"""The states that the expert or a policy visits, and the policy's steering error in them."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from drive_il.interfaces import Expert, Observation, Simulator, SimulatorFactory, SteeringPolicy
from drive_il.runtime.seeds import SeedStream
from drive_il.sim.rollout import rollout, start_rollout

BIN_SIZE = (0.05, 0.02)  # of the state histogram: offset in m, and heading error in rad
EPISODE_STEPS = 50


class VisitedStates(NamedTuple):
    """A sample of a driver's state distribution."""

    states: NDArray[np.float64]  # (frames, 2): offset in m, and heading error in rad
    policy_mae: float  # against the expert's labels for those frames


def sample_visited_states(
    policy: SteeringPolicy,
    expert: Expert,
    factory: SimulatorFactory,
    stream: SeedStream,
    frame_count: int,
    expert_drives: bool,
) -> VisitedStates:
    """Drive about `frame_count` frames in short episodes, with the expert or else the policy."""
    simulators = factory.create_simulators(stream, frame_count, EPISODE_STEPS)
    tables = [
        record_states(policy, expert, simulators[index], simulators.step_count, expert_drives)
        for index in range(len(simulators))
    ]
    table = torch.cat([table.flatten(0, 1) for table in tables]).numpy(force=True)
    return VisitedStates(table[:, :2], float(np.abs(table[:, 2]).mean()))


def record_states(
    policy: SteeringPolicy,
    expert: Expert,
    simulator: Simulator,
    step_count: int,
    expert_drives: bool,
) -> Tensor:
    """Roll out the expert or else the policy, and query both at every step.

    Returns:
        (steps, cars, 4): offset in m, heading error in rad, the policy's steering minus the
        expert's, and 1 if the step ended in an intervention.
    """
    policy, errors, rows = start_rollout(policy, simulator.episodes[0].control_hz), [], []

    def drive(observation: Observation, is_reset: Tensor) -> Tensor:
        labels = expert(simulator.episodes, observation, torch.ones_like(is_reset))
        steering = policy.act(observation.frames, is_reset)
        errors.append(steering - labels)
        return labels if expert_drives else steering

    for state, _, _, intervened in rollout(simulator, drive, step_count):
        columns = state.offset_m, state.heading_error_rad.nan_to_num(), errors.pop(), intervened
        rows.append(torch.stack(columns))
    return torch.stack(rows).transpose(1, 2)


def compute_total_variation(first: NDArray[np.float64], second: NDArray[np.float64]) -> float:
    """Return ½ Σ |p − q| in [0, 1], over the histograms of two (N, 2) samples of states."""
    p, q = (Counter(map(tuple, np.round(x / BIN_SIZE).tolist())) for x in (first, second))
    return sum(abs(p[key] / len(first) - q[key] / len(second)) for key in p | q) / 2
