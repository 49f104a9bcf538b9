from types import SimpleNamespace

import pytest
import torch

from drive_il import Camera
from drive_il.sim.fleet import Fleet


@pytest.fixture(scope="session")
def make_policy():
    """Build a `SteeringPolicy` from a constant, or from a function of the frames."""

    def make(steering):
        def act(frames, is_reset):
            return steering(frames) if callable(steering) else torch.full([len(frames)], steering)

        return SimpleNamespace(act=act, camera=Camera())

    return make


@pytest.fixture
def make_oracle(make_policy, monkeypatch):
    """Build a `SteeringPolicy` from a function of the fleet's true state."""
    observe, latest = Fleet.observe, SimpleNamespace()

    def observe_and_record(fleet):
        latest.observation = observe(fleet)
        return latest.observation

    monkeypatch.setattr(Fleet, "observe", observe_and_record)
    return lambda steer: make_policy(lambda frames: steer(latest.observation))


@pytest.fixture(scope="session")
def make_small_context(make_context):
    """Build a context with a minimal camera, for tests whose policy ignores the frames."""
    camera = {"camera": {"width": 16, "height": 16}}
    return lambda overrides=(): make_context(camera | dict(overrides))
