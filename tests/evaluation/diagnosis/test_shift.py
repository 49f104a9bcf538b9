import numpy as np
import pytest

from drive_il.data.aggregate import AggregatedDataset
from drive_il.evaluation.diagnosis.shift import measure_shift
from drive_il.runtime.seeds import Purpose, SeedStream
from drive_il.sim.context import Simulation
from drive_il.sim.experts import query_scripted_expert


def test_shift_separates_the_three_state_distributions(dataset, make_small_context, make_policy):
    data, context = AggregatedDataset([dataset]), make_small_context()
    simulation = Simulation(context, context, query_scripted_expert)
    stream = SeedStream(0, Purpose.VALIDATION, "test")
    shift = measure_shift(make_policy(0.0), simulation, data, 0.1, stream, 1200)
    assert shift.training_mae == pytest.approx(np.abs(data.steering[data.split(0.1)[0]]).mean())
    calm, expert, learner = (np.abs(sample.states).max(axis=0) for sample in shift[1:])
    assert calm[1] < 0.01 < 0.09 < expert[1]  # heading errors: only the second has gusts
    assert expert[0] < 0.1 < 0.9 < learner[0]  # offsets
    assert shift.learner.policy_mae > 1.3 * shift.expert.policy_mae
