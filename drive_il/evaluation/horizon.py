"""Compounding error: the growth of mistakes with the horizon (Ross and Bagnell, 2010)."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from drive_il.config.study import Horizon
from drive_il.evaluation.state_distribution import compute_total_variation, record_states
from drive_il.interfaces import Expert, SimulatorFactory, SteeringPolicy
from drive_il.runtime.seeds import Purpose, SeedStream

MAX_POINT_COUNT = 25
_DEPARTED_STATE = 1e6  # as offset and heading error: an absorbing bin, apart from in-lane states


@dataclass(frozen=True)
class CompoundingError:
    """Curves against the horizon. Each list has one entry for each of `steps`."""

    epsilon: float  # the policy's mistake rate on the expert's state distribution
    steps: list[int]  # geometrically spaced horizons
    mistakes: list[float]  # the expected cumulative count
    total_variation: list[float]  # between the learner's and the expert's state distributions
    noise_floor: list[float]  # the total variation between two independent expert samples


def measure_compounding_error(
    policy: SteeringPolicy, expert: Expert, factory: SimulatorFactory, seed: int, horizon: Horizon
) -> CompoundingError:
    """Count the mistakes of `horizon.cars` cars over `horizon.steps` steps, without gusts.

    A mistake is a steering error above `horizon.tolerance`, or any step after a lane departure.
    """

    def drive(stage: str, expert_drives: bool) -> tuple[NDArray, NDArray]:
        """Return the (steps, cars, 2) states, and the (steps, cars) mask of mistakes."""
        stream = SeedStream(seed, Purpose.EVALUATION, stage)
        simulators = factory.copy_without_gusts().create_simulators(stream, horizon.cars, 1)
        tables = [
            record_states(policy, expert, simulators[index], horizon.steps, expert_drives)
            for index in range(len(simulators))
        ]
        table = torch.cat(tables, dim=1).numpy(force=True)
        # A departure is absorbing: the car's states after its reset are ignored.
        departed = np.cumsum(table[..., 3], axis=0) > table[..., 3]
        states = np.where(departed[..., None], _DEPARTED_STATE, table[..., :2])
        return states, departed | (np.abs(table[..., 2]) > horizon.tolerance)

    expert_states, expert_mistakes = drive("horizon", expert_drives=True)
    learner_states, learner_mistakes = drive("horizon", expert_drives=False)
    baseline_states, _ = drive("horizon, again", expert_drives=True)
    steps = np.unique(np.geomspace(1, horizon.steps, MAX_POINT_COUNT).round().astype(int))
    return CompoundingError(
        float(expert_mistakes.mean()),
        steps.tolist(),
        learner_mistakes.mean(axis=1).cumsum()[steps - 1].tolist(),
        [compute_total_variation(learner_states[i], expert_states[i]) for i in steps - 1],
        [compute_total_variation(baseline_states[i], expert_states[i]) for i in steps - 1],
    )
