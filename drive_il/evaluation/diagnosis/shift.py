"""Distribution shift: the states of the expert and the learner, and the policy's error."""

from functools import partial
from typing import NamedTuple

import numpy as np

from drive_il.data.aggregate import AggregatedDataset
from drive_il.evaluation.offline import predict_steering
from drive_il.evaluation.state_distribution import VisitedStates, sample_visited_states
from drive_il.interfaces import SteeringPolicy
from drive_il.runtime.seeds import SeedStream
from drive_il.sim.context import Simulation


class DistributionShift(NamedTuple):
    """Three samples on unseen tracks. Where tracks are generated, they use the same ones."""

    training_mae: float  # on the training frames of the first dataset
    calm_expert: VisitedStates  # in the training suite without gusts, as in the demonstrations
    expert: VisitedStates  # in the evaluation suite
    learner: VisitedStates  # in the evaluation suite


def measure_shift(
    policy: SteeringPolicy,
    simulation: Simulation,
    data: AggregatedDataset,
    validation_fraction: float,
    stream: SeedStream,
    frame_count: int,
) -> DistributionShift:
    """Sample about `frame_count` frames from the training data and from each of three drivers."""
    training, _ = data.split(validation_fraction)
    # Only the demonstrations are comparable with the calm expert's frames.
    demonstrations = training[training < len(data.datasets[0])]
    candidates = demonstrations if len(demonstrations) else training
    indices = stream.rng("training frames").permutation(candidates)[:frame_count]
    calm = simulation.training.copy_with_suite_tracks().copy_without_gusts()
    sample = partial(sample_visited_states, policy, simulation.expert)
    return DistributionShift(
        float(np.abs(predict_steering(policy, data, indices) - data.steering[indices]).mean()),
        sample(calm, stream, frame_count, expert_drives=True),
        sample(simulation.evaluation, stream, frame_count, expert_drives=True),
        sample(simulation.evaluation, stream, frame_count, expert_drives=False),
    )
