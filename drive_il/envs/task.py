"""The task of both Gymnasium envs: options, initial states, termination and reward."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real

import numpy as np
import torch
from highway_env.vehicle.kinematics import Vehicle
from numpy.typing import NDArray

from drive_il.config.base import Model
from drive_il.config.camera import Camera
from drive_il.config.conditions import Conditions
from drive_il.config.sections import (
    DEFAULT_RECOVERY_M,
    RecoveryDistance,
    SimConfig,
    require_frames_fit,
)
from drive_il.runtime.errors import ConfigError, look_up_option
from drive_il.runtime.seeds import Purpose, sample_track_seed
from drive_il.runtime.validation import validate_model
from drive_il.sim.context import check_recovery_distance
from drive_il.sim.dynamics import HEADING_ERROR, LABEL, OFFSET, SPEED
from drive_il.sim.fleet import Fleet, StartState, sample_start
from drive_il.sim.steering_lag import check_expert_stability
from drive_il.sim.suites import SUITES, Suite
from drive_il.sim.tracks.catalog import RACETRACKS, TrackSource, load_track

# The keys of `info`, and their rows of `Fleet.state`.
INFO_ROWS = {
    "expert_steering": LABEL,
    "offset_m": OFFSET,
    "heading_error_rad": HEADING_ERROR,
    "speed_mps": SPEED,
}


class _Options(Model):
    camera: Camera
    recovery_m: RecoveryDistance
    sim: SimConfig


class Task:
    """The validated options of an env. Invalid ones raise `ConfigError`.

    Args:
        track: The track of every car. By default each car samples one from `suite`.
        suite: A name in `SUITES`, or a `Suite`.
        lane: The lane index, from 0 on the left; requires `track`. By default it is sampled.
        camera: A `Camera` or its fields.
        recovery_m: The recovery distance of the scripted expert.
        conditions: Overrides of the suite's conditions.
        car_count: The number of cars in a fleet.
    """

    def __init__(
        self,
        track: TrackSource | None = None,
        suite: str | Suite = "calm",
        lane: int | None = None,
        camera: Camera | Mapping[str, float] | None = None,
        recovery_m: float = DEFAULT_RECOVERY_M,
        conditions: Conditions | Mapping[str, float] | None = None,
        car_count: int = 1,
    ) -> None:
        values = {"camera": camera or {}, "recovery_m": recovery_m, "sim": {"cars": car_count}}
        options = validate_model(_Options, values)
        require_frames_fit("sim.cars", car_count, options.camera)
        self.camera, self._recovery_m = options.camera, options.recovery_m
        check_recovery_distance(self._recovery_m)
        overrides = validate_model(Conditions, conditions or {}, "conditions").get_overrides()
        if isinstance(suite, str):
            self.suite = look_up_option("suite", suite, SUITES).copy_with_overrides(overrides)
            check_expert_stability(self.suite, self._recovery_m)
        else:  # from evaluation, where the expert does not drive
            self.suite = suite.copy_with_overrides(overrides)
        self._track = None if track is None else load_track(track)
        self._lane, self._car_count = lane, car_count
        if lane is not None and self._track is None:
            raise ConfigError("lane requires track, because generated tracks vary in lane count")
        if self._track and lane not in (None, *range(count := len(self._track.routes))):
            raise ConfigError(f"lane {lane} is out of range; the track has lanes 0 to {count - 1}")

    def create_fleet(self, rng: np.random.Generator) -> Fleet:
        """Return a fleet on the CPU, with new starts and conditions."""
        starts = [self._sample_start(rng) for _ in range(self._car_count)]
        return Fleet(starts, self.suite, self.camera, self._recovery_m, rng, torch.device("cpu"))

    def check_speed(self, speed_mps: object) -> None:
        """Raise `ConfigError` unless the expert's labels are valid at this `vehicle.speed`."""
        if not (isinstance(speed_mps, Real) and 0 <= float(speed_mps) <= Vehicle.MAX_SPEED):
            raise ConfigError(
                f"vehicle.speed must be from 0 to {Vehicle.MAX_SPEED:g} m/s; got {speed_mps!r:.60}"
            )
        if float(speed_mps) > self.suite.max_speed_mps:
            faster_suite = replace(self.suite, max_speed_mps=float(speed_mps))
            check_expert_stability(faster_suite, self._recovery_m)

    def _sample_start(self, rng: np.random.Generator) -> StartState:
        racetracks = self.suite.racetracks
        source = rng.choice(RACETRACKS) if racetracks else sample_track_seed(rng, Purpose.TRAINING)
        start = sample_start(self._track or load_track(source), rng)
        return start if self._lane is None else start._replace(lane=self._lane)


def compute_reward[Offsets: (float, NDArray[np.float64])](offset_m: Offsets) -> Offsets:
    """Return 1 / (1 + 4 `offset_m`²): 1 on the lane centre, and 0.5 at an offset of 0.5 m."""
    return 1 / (1 + 4 * offset_m**2)
