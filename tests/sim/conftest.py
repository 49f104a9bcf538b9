from types import SimpleNamespace

import pytest


@pytest.fixture(scope="session")
def make_unrendered_fleet(make_fleet):
    """Like `make_fleet`, for tests of the dynamics: `Observation.frames` is None."""

    def create_fleet(*arguments):
        fleet = make_fleet(*arguments)
        fleet.renderer = SimpleNamespace(render=lambda poses: None)
        return fleet

    return create_fleet


@pytest.fixture(scope="session")
def make_calm_fleet(make_fleet):
    """Like `make_fleet`, in the `calm` suite with the keyword arguments as conditions."""
    return lambda car_count, overrides=(), **conditions: make_fleet(
        car_count, {"sim.suite": "calm", "sim.conditions": conditions, **dict(overrides)}
    )
