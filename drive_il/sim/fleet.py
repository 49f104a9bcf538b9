"""The built-in `Simulator`: a batch of cars, stepped together on one device."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from drive_il.config.camera import Camera
from drive_il.geometry.bicycle import HIGHWAY_ENV_CAR
from drive_il.interfaces import Episode, Observation
from drive_il.kernels.kernel import view_tensor
from drive_il.sim import dynamics
from drive_il.sim.conditions import sample_conditions
from drive_il.sim.dynamics import HEADING, INPUT, OFFSET, SPEED, STATION, TURN, UPDATE_CAR
from drive_il.sim.gusts import sample_gusts
from drive_il.sim.lanes import create_lanes
from drive_il.sim.render.appearance import sample_appearance
from drive_il.sim.render.renderer import Renderer
from drive_il.sim.render.weather import apply_weather
from drive_il.sim.scenery.traffic import sample_traffic
from drive_il.sim.steering_lag import create_steering_lag
from drive_il.sim.suites import Suite
from drive_il.sim.tracks.route import Route
from drive_il.sim.tracks.track import Track


class StartState(NamedTuple):
    """A car's initial position: the centre of `lane`, `lap_fraction` of a lap from station 0."""

    track: Track
    lane: int
    lap_fraction: float

    @property
    def route(self) -> Route:
        return self.track.routes[self.lane]


def sample_start(track: Track, rng: np.random.Generator) -> StartState:
    """Sample a lane of `track` and a position along it, uniformly."""
    return StartState(track, int(rng.integers(len(track.routes))), rng.random())


class Fleet:
    """N cars that neither see nor collide with each other, so they can share a track.

    Args:
        starts: Each car's track, lane and initial position.
        suite: The ranges that each car's conditions are sampled from.
        camera: The nominal camera, before mounting errors.
        recovery_m: The recovery distance of the scripted expert.
        rng: Samples the conditions, appearance, traffic and gusts.
        device: Holds the state, and runs the kernels.

    Attributes:
        state: The rows that `dynamics.py` names, on `device`. Every method updates it in place.
    """

    @torch.inference_mode(False)  # so that `state` may be updated in either mode
    def __init__(
        self,
        starts: Sequence[StartState],
        suite: Suite,
        camera: Camera,
        recovery_m: float,
        rng: np.random.Generator,
        device: torch.device,
    ) -> None:
        self.starts, self._device = starts, device
        tracks, car_count = [start.track for start in starts], len(starts)
        lanes = create_lanes([start.route for start in starts], device)

        gusts_rng = rng.spawn(1)[0]
        conditions_rng, weather_rng, traffic_rng = gusts_rng.spawn(3)
        lane_counts = [len(track.routes) for track in tracks]
        self.conditions = conditions = sample_conditions(suite, lane_counts, conditions_rng)
        self.episodes: Sequence[Episode] = [
            Episode(start.track.id, groups, start.lane, start.track)
            for start, groups in zip(starts, conditions.list_groups(suite), strict=True)
        ]
        self._dynamics = dynamics.Dynamics(
            HIGHWAY_ENV_CAR.parameters,
            float(recovery_m),
            float(suite.bend_limit_mps2),
            lanes,
            sample_gusts(suite.gust_rad, car_count, gusts_rng, device),
            create_steering_lag(suite.steering_lag_s, car_count, device),
        )
        appearance = apply_weather(sample_appearance(rng, car_count), conditions, weather_rng)
        ego_lanes = [start.lane for start in starts]
        traffic = sample_traffic(tracks, ego_lanes, conditions.vehicles, traffic_rng)
        self.renderer = Renderer(camera, tracks, appearance, conditions, lanes, traffic, device)

        stations = [start.lap_fraction * start.route.length_m for start in starts]
        self._start_station_m = torch.tensor(stations, dtype=torch.float64, device=device)
        self.state = self._start_station_m.new_zeros((dynamics.STATE_ROW_COUNT, car_count))
        self.state[dynamics.CRUISE_SPEED] = torch.from_numpy(conditions.cruise_mps)
        self.restart()

    @property
    def is_capturable(self) -> bool:
        """Whether a CUDA graph can capture `observe`, `step` and `reset_to_lane_center`."""
        return self.state.is_cuda

    @property
    def pose(self) -> Tensor:
        """A copy of the (N, 3) poses."""
        return self.state[: HEADING + 1].clone().T

    @property
    def station_m(self) -> Tensor:
        return self.state[STATION].clone()

    @property
    def offset_m(self) -> Tensor:
        return self.state[OFFSET].clone()

    @property
    def speed_mps(self) -> Tensor:
        return self.state[SPEED].clone()

    def restart(self, offset_m: Tensor | float = 0.0, yaw_rad: Tensor | float = 0.0) -> None:
        """Return every car to its start, displaced by `offset_m` and `yaw_rad`."""
        self.state[STATION] = self._start_station_m
        self._apply(dynamics.RESET, 1.0)
        self.state[TURN] = yaw_rad
        self._apply(dynamics.DISPLACE, offset_m)

    def relocate(self) -> None:
        """Update `state` after a change of its poses. Their stations must be within a step."""
        self._apply(dynamics.LOCATE)

    def observe(self, frames: Tensor | None = None) -> Observation:
        """Return a copy of the state, with its `frames`, which are rendered unless given."""
        state = self.state[: dynamics.LABEL + 1].clone()
        offset_m, heading_error, speed_mps, curvature, label = state[OFFSET:].unbind()
        frames = self.render_frames() if frames is None else frames
        pose, station_m = state[: HEADING + 1].T, state[STATION]
        return Observation(
            frames, label.float(), pose, offset_m, heading_error, station_m, speed_mps, curvature
        )

    def render_frames(self) -> Tensor:
        """Return the (N, H, W, 3) frames of the current state."""
        return self.renderer.render(self.state[:OFFSET])

    def render_side_camera(self, right_m: float) -> Tensor:
        """Return the (N, H, W, 3) frames of a camera `right_m` to the right."""
        return self.renderer.render(self.state[:OFFSET], 0, right_m)

    def render(
        self, pose: Tensor, station_m: Tensor, first_car: int = 0, right_m: float = 0.0
    ) -> Tensor:
        """Render the M cars from index `first_car`, `right_m` to the right of (M, 3) poses."""
        poses = self.state.new_zeros((OFFSET, len(pose)))
        poses[: HEADING + 1], poses[STATION] = pose.T, station_m
        return self.renderer.render(poses, first_car, right_m)

    def actuate(self, steering: Tensor | float) -> list[list[float]]:
        """Advance time without moving. Return the N applied steerings, and the N gusts' turns."""
        self._apply(dynamics.ACTUATE, steering)
        return self.state[INPUT : TURN + 1].tolist()

    def step(self, steering: Tensor) -> Tensor:
        """Apply (N,) steering for one control period. Return the (N,) new offsets in metres."""
        self._apply(dynamics.STEP, steering)
        return self.offset_m

    def reset_to_lane_center(self, mask: Tensor) -> None:
        """Move the cars selected by the (N,) `mask` to their lane centres."""
        self._apply(dynamics.RESET, mask)

    def reset_to_station(self, mask: Tensor, station_m: Tensor) -> None:
        """Move the cars selected by the (N,) `mask` to their lane centres at (N,) stations."""
        self.state[STATION] = station_m.where(mask, self.station_m)
        self.reset_to_lane_center(mask)

    def set_constant_speed(self, speed_mps: float) -> None:
        """Drive all cars at `speed_mps` from now on, without slowing in curves."""
        self._dynamics = self._dynamics._replace(bend_limit_mps2=0.0)
        self.state[dynamics.CRUISE_SPEED] = speed_mps
        self.relocate()

    def _apply(self, operation: int, operand: Tensor | float | None = None) -> None:
        if operand is not None:
            self.state[INPUT] = operand
        arguments = operation, view_tensor(self.state), self._dynamics
        UPDATE_CAR.launch(self._device, len(self.starts), arguments)
