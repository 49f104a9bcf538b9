"""A stored frame's stack is the one that the learner saw when it was labelled."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from drive_il import Camera, open_dataset
from drive_il.collection.collect import CollectionRequest, collect_dataset
from drive_il.collection.methods import METHODS, Learner
from drive_il.config.history import History
from drive_il.config.sections import DaggerConfig
from drive_il.data.aggregate import AggregatedDataset
from drive_il.data.dataset import LABEL_DTYPE
from drive_il.data.history import find_stacks
from drive_il.policy.history import HistoryBuffer
from drive_il.runtime.seeds import Purpose, SeedStream
from drive_il.sim.experts import query_scripted_expert
from drive_il.sim.tracks.catalog import load_track

CAMERA = {"width": 32, "height": 16}


class RecordingPolicy:
    """Leaves its lane within a second, and records every stack by the bytes of its frames."""

    def __init__(self, history, stacks, control_hz=10):
        self.history, self.stacks = history, stacks
        self._buffer = HistoryBuffer(history, control_hz)

    def start_rollout(self, control_hz):
        return RecordingPolicy(self.history, self.stacks, control_hz)

    def act(self, frames, is_reset):
        self.stacks.update(map(bytes, self._buffer.push(frames, is_reset).numpy()))
        return torch.full([len(frames)], 0.3)


@pytest.mark.parametrize("history", [History(3), History(3, 0.3)], ids=str)
@pytest.mark.parametrize("name", ["dagger", "gated", "takeover"])
def test_stored_stacks_are_those_of_the_rollout(make_context, tmp_path, name, history):
    context = make_context({"camera": CAMERA, "sim.cars": 2})
    context = replace(context, tracks=[load_track(0)])
    policy = RecordingPolicy(history, set())
    config = DaggerConfig(gate="random", takeover_offset_m=0.9, takeover_heading_rad=1)
    method = METHODS[name](Learner(policy, Camera(**CAMERA), 0, 0), config)
    stream, request = SeedStream(0, Purpose.TRAINING, "test"), CollectionRequest(tmp_path, 300)
    stats = collect_dataset(context, query_scripted_expert, method, stream, request)
    data = AggregatedDataset([open_dataset(tmp_path)])
    assert stats.departures > 5
    assert len(data) == stats.label_count
    assert set(map(bytes, data.read_inputs(np.arange(len(data)), history))) <= policy.stacks
    assert (tmp_path / "history").exists() == (name != "dagger")


def test_stack_stops_at_an_intervention_in_an_older_dataset():
    labels = np.zeros(5, LABEL_DTYPE)
    labels["time_s"], labels["offset_m"] = np.arange(5) / 10, [0.7, 0.8, 0.9, 0, 0.01]
    stacks = find_stacks(labels, np.zeros(5, int), History(3))
    assert stacks.indices[2:].tolist() == [[0, 1, 2], [3, 3, 3], [3, 3, 4]]
