"""The `SimulatorFactory` of the built-in simulator: it divides car-steps among fleets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple, Self

import torch

from drive_il.config.camera import Camera
from drive_il.geometry.bicycle import HIGHWAY_ENV_CAR
from drive_il.interfaces import Expert, SimulatorFactory
from drive_il.runtime.errors import ConfigError
from drive_il.runtime.seeds import SeedStream, sample_track_seed
from drive_il.sim.fleet import Fleet, sample_start
from drive_il.sim.suites import Suite
from drive_il.sim.tracks.catalog import RACETRACKS, load_track
from drive_il.sim.tracks.track import Track

MIN_TRACK_COUNT = 8  # even for a small job, so that some tracks can be held out
MIN_RECOVERY_M = 3


def check_recovery_distance(recovery_m: float) -> None:
    """Raise `ConfigError` if `recovery_m` is so short that it only suits a model car."""
    if recovery_m < MIN_RECOVERY_M:
        raise ConfigError(f"recovery_m must be {MIN_RECOVERY_M} or more in the simulator")


@dataclass(frozen=True)
class SimulationContext:
    """The parameters that all fleets of one suite share."""

    suite: Suite
    camera: Camera
    recovery_m: float  # of the scripted expert
    device: torch.device
    max_car_count: int  # of one fleet
    tracks: Sequence[Track] = ()  # overrides the suite's tracks
    is_thread_safe: bool = False

    car = HIGHWAY_ENV_CAR

    @property
    def max_speed_mps(self) -> float:
        return self.suite.max_speed_mps

    def create_simulators(
        self,
        stream: SeedStream,
        total_steps: int,
        episode_steps: int,
        cars_per_track: int = 2,
        unshared_count: int = 0,
    ) -> "FleetSequence":
        """Cover at least `total_steps` car-steps, with episodes of at most `episode_steps`.

        After `unshared_count` cars with a track each, `cars_per_track` cars share each track.
        """
        track_count = max(MIN_TRACK_COUNT, len(self.tracks))
        car_count = max(math.ceil(total_steps / episode_steps), min(total_steps, track_count))
        cars_per_track = max(1, min(cars_per_track, car_count // track_count))
        step_count = math.ceil(total_steps / car_count)
        return FleetSequence(self, stream, car_count, cars_per_track, unshared_count, step_count)

    def create_fleet(self, stream: SeedStream, car_count: int, cars_per_track: int = 1) -> Fleet:
        """Return a single fleet of `car_count` cars, ignoring `max_car_count`."""
        context = replace(self, max_car_count=car_count)
        return context.create_simulators(stream, car_count, 1, cars_per_track)[0]

    def copy_without_gusts(self) -> Self:
        return replace(self, suite=self.suite.copy_without_gusts())

    def copy_with_suite_tracks(self) -> Self:
        """Return a copy without the `tracks` override."""
        return replace(self, tracks=())

    def get_fixed_tracks(self) -> Sequence[Track]:
        """Return the fixed tracks, or an empty sequence if tracks are generated."""
        return self.tracks or [load_track(name) for name in RACETRACKS if self.suite.racetracks]


class Simulation[F: SimulatorFactory](NamedTuple):
    """The contexts that a run trains and is evaluated in, and its expert."""

    training: F
    evaluation: F
    expert: Expert


@dataclass(frozen=True)
class FleetSequence:
    """A `SimulatorSequence` of fleets. Lane and appearance are sampled per car."""

    context: SimulationContext
    stream: SeedStream
    car_count: int  # of all fleets
    cars_per_track: int
    unshared_count: int
    step_count: int

    def __len__(self) -> int:
        """A fleet count above 1 is rounded up to even, to balance the load on pairs of cores."""
        count = math.ceil(self.car_count / self.context.max_car_count)
        return min(count + count % 2, self.car_count) if count > 1 else count

    def __getitem__(self, index: int) -> Fleet:
        if index >= len(self):
            raise IndexError(index)
        context, rng = self.context, self.stream.rng(f"drives {index}" if index else "drives")
        cars = range(self.count_cars_before(index), self.count_cars_before(index + 1))
        get_track = cache(self._load_track)
        starts = [sample_start(get_track(self._get_track_index(car)), rng) for car in cars]
        return Fleet(starts, context.suite, context.camera, context.recovery_m, rng, context.device)

    def count_cars_before(self, index: int) -> int:
        return index * self.car_count // len(self)

    def _get_track_index(self, car: int) -> int:
        return min(car, self.unshared_count + (car - self.unshared_count) // self.cars_per_track)

    def _load_track(self, index: int) -> Track:
        if tracks := self.context.get_fixed_tracks():
            return tracks[index % len(tracks)]
        rng = self.stream.rng("tracks", skip=index)
        return load_track(sample_track_seed(rng, self.stream.purpose))
