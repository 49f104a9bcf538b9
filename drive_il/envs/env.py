"""`DriveIL-v0`: a highway-env env whose observation is the forward camera."""

import copy
import math
from collections.abc import Mapping
from dataclasses import asdict
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from highway_env.envs.common.abstract import AbstractEnv
from highway_env.envs.common.action import ContinuousAction
from highway_env.envs.common.observation import ObservationType
from highway_env.road.lane import AbstractLane
from highway_env.road.road import LaneIndex, Road, RoadNetwork
from highway_env.vehicle.kinematics import Vehicle
from numpy.typing import NDArray

from drive_il.config.camera import Camera
from drive_il.config.conditions import Conditions
from drive_il.config.sections import DEFAULT_RECOVERY_M
from drive_il.envs.options import CONFIG, check_config, check_make_options, check_reset_options
from drive_il.envs.road_bounds import RoadBounds
from drive_il.envs.task import INFO_ROWS, Task, compute_reward
from drive_il.geometry.bicycle import HIGHWAY_ENV_CAR
from drive_il.runtime.errors import ConfigError
from drive_il.sim.dynamics import OFFSET, SPEED, STATION, X, Y
from drive_il.sim.suites import CONTROL_HZ, INTERVENTION_OFFSET_M, Suite
from drive_il.sim.tracks.catalog import TrackSource

Frame = NDArray[np.uint8]

_MAX_POSE_CHANGE = 1e7  # metres and radians


class CameraObservation(ObservationType):
    """The (H, W, 3) uint8 RGB frame."""

    def space(self) -> spaces.Box:
        return spaces.Box(0, 255, self.env.camera.frame_shape, np.uint8)

    def observe(self) -> Frame:
        """Copy the pose of highway-env's vehicle to the fleet, and render it."""
        vehicle, state = self.env.vehicle, self.env.get_state()
        x, y = vehicle.position.tolist()
        state[: STATION + 1] = x, y, vehicle.heading, self._estimate_station(x, y, state.tolist())
        self.env.fleet.relocate()
        return self.env.fleet.render_frames().numpy()[0]

    def _estimate_station(self, x: float, y: float, state: list[float]) -> float:
        """Return the station of (x, y) in metres, to within about one step."""
        distance_m, station_m = math.hypot(x - state[X], y - state[Y]), state[STATION]
        step_m = self.env.vehicle.speed / CONTROL_HZ
        if not distance_m:
            return station_m
        if abs(distance_m - step_m) < 1e-6 and abs(state[OFFSET]) < INTERVENTION_OFFSET_M:
            return station_m + step_m
        # The user moved the vehicle, or it is far from its lane.
        route = self.env.fleet.starts[0].route
        guess_m = ((route.x - x) ** 2 + (route.y - y) ** 2).argmin() * route.spacing_m
        # Preserve the lap count: traffic is a function of the station, and would otherwise jump.
        return guess_m + route.length_m * round((station_m - guess_m) / route.length_m)


class LazyVehicle(Vehicle):
    """A highway-env vehicle that computes its nearest lane on access, not at every step."""

    def on_state_update(self) -> None:
        for name in ("lane_index", "lane"):
            self.__dict__.pop(name, None)
        if self.road.record_history:
            self.history.appendleft(self.create_from(self))

    @cached_property
    def lane_index(self) -> LaneIndex:
        return self.road.network.get_closest_lane_index(self.position, self.heading)

    @cached_property
    def lane(self) -> AbstractLane:
        return self.road.network.get_lane(self.lane_index)


class DriveILEnv(AbstractEnv):
    """Lane keeping from a camera. `Task` documents the options.

    highway-env steps the vehicle. A `Fleet` of one car mirrors it, to render the frames and to
    compute the expert's labels. The action is one steering value in [-1, 1], `info` has the
    keys of `INFO_ROWS`, and an episode terminates when the car leaves the road.
    """

    observation_type: CameraObservation
    config: dict[str, Any]
    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": CONTROL_HZ}

    def __init__(
        self,
        track: TrackSource | None = None,
        suite: str | Suite = "calm",
        lane: int | None = None,
        camera: Camera | Mapping[str, float] | None = None,
        recovery_m: float = DEFAULT_RECOVERY_M,
        render_mode: str | None = None,
        conditions: Conditions | Mapping[str, float] | None = None,
        config: Mapping[str, Any] | None = None,
        **unknown_options: Any,
    ) -> None:
        check_make_options(unknown_options, render_mode)
        self._task = Task(track, suite, lane, camera, recovery_m, conditions)
        self.camera, self.car = self._task.camera, asdict(HIGHWAY_ENV_CAR)
        super().__init__(config, render_mode)

    @classmethod
    def default_config(cls) -> dict[str, Any]:
        return copy.deepcopy(CONFIG)

    def configure(self, config: Mapping[str, Any] | None) -> None:
        """Raise `ConfigError` unless `config` agrees with the fixed configuration."""
        check_config(config)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Frame, dict[str, Any]]:
        check_reset_options(options)
        self._check_config_unchanged()
        return super().reset(seed=seed, options=options)

    def define_spaces(self) -> None:
        if self.action_space is None:  # once, so that a space keeps its seed across resets
            self.observation_type = CameraObservation(self)
            self.action_type = ContinuousAction(self, longitudinal=False)
            self.observation_space = self.observation_type.space()
            self.action_space: spaces.Box = self.action_type.space()

    def update_metadata(self) -> None:
        """Override highway-env's method, which would double `render_fps`."""

    def step(self, action: Any) -> tuple[Frame, float, bool, bool, dict[str, Any]]:
        steering = np.asarray(action, dtype=np.float64).ravel()
        if steering.size != 1 or not np.isfinite(steering[0]):
            raise ConfigError(f"action must be one finite steering value; got {action!r:.60}")
        self._check_config_unchanged()
        self._check_scene()
        self._apply_vehicle_speed()
        frame, reward, terminated, truncated, info = super().step(steering)
        self.vehicle.speed = self._speed_mps = self.get_state().item(SPEED)  # varies in curves
        return frame, 0.0 if terminated else reward, terminated, truncated, info

    def render(self) -> Frame | None:
        if not self.render_mode:
            return None
        self._check_scene()
        return self.observation_type.observe()

    def reset_to_lane_center(self) -> None:
        """Intervene: move the car to the centre of its lane."""
        self.fleet.reset_to_lane_center(torch.tensor([True]))
        *self.vehicle.position[:], self.vehicle.heading = self.fleet.pose[0].tolist()
        self.vehicle.on_state_update()

    def render_side_camera(self, right_m: float) -> Frame:
        """Return the current frame of a camera `right_m` to the right of the car's own."""
        return self.fleet.render_side_camera(right_m).numpy()[0]

    def get_state(self) -> NDArray[np.float64]:
        """Return a view of the car's column of `Fleet.state`."""
        return self.fleet.state.numpy()[:, 0]

    def _reset(self) -> None:
        self.fleet = self._task.create_fleet(self.np_random)
        self._road_bounds = RoadBounds(self.fleet.starts)
        self.road = Road(self.fleet.starts[0].track.network, np_random=self.np_random)
        *position, heading = self.fleet.pose[0].tolist()
        self.vehicle = LazyVehicle(self.road, position, heading, self.fleet.speed_mps.item())
        self.road.vehicles.append(self.vehicle)
        self._expected_road, self._expected_vehicle = self.road, self.vehicle
        self._speed_mps = self.vehicle.speed  # to detect an assignment to `vehicle.speed`

    def _check_config_unchanged(self) -> None:
        """Revert a direct modification of `config`, and raise `ConfigError` for it."""
        if self.config != CONFIG:
            modified_config, self.config = self.config, self.default_config()
            check_config(modified_config)

    def _check_scene(self) -> None:
        """Revert a change that the renderer and the expert ignore, and raise `ConfigError`."""
        network = self.fleet.starts[0].track.network
        if cause := self._find_unsupported_change(network):
            self.road, self.vehicle = self._expected_road, self._expected_vehicle
            self.road.network, self.road.vehicles, self.road.objects = network, [self.vehicle], []
            raise ConfigError(f"{cause} (the change was reverted)")
        self._expected_vehicle = self.vehicle
        self._check_vehicle_pose()

    def _check_vehicle_pose(self) -> None:
        """Revert a pose that the kernels cannot convert to indices, and raise `ConfigError`."""
        (x, y), heading = self.vehicle.position, self.vehicle.heading
        last_x, last_y, last_heading = self.get_state()[:STATION].tolist()
        if not abs(x - last_x) + abs(y - last_y) + abs(heading) < _MAX_POSE_CHANGE:
            self.vehicle.position, self.vehicle.heading = np.array([last_x, last_y]), last_heading
            raise ConfigError(
                f"vehicle.position and vehicle.heading must be finite and near the track; got "
                f"({x:g}, {y:g}) and {heading:g} (the change was reverted)"
            )

    def _find_unsupported_change(self, network: RoadNetwork) -> str | None:
        if self.road is not self._expected_road or self.road.network is not network:
            return "road and road.network cannot be replaced; pass the network as track="
        if self.road.objects:
            return "road.objects must stay empty, because the camera does not render its items"
        if len(self.controlled_vehicles) != 1 or type(self.vehicle) not in (LazyVehicle, Vehicle):
            return "vehicle must be a single highway_env.vehicle.kinematics.Vehicle"
        if self.road.vehicles != [self.vehicle]:
            return (
                "road.vehicles must hold only env.vehicle, because the camera does not render "
                'others; for visible traffic, pass conditions={"vehicles": 1}'
            )
        return None

    def _apply_vehicle_speed(self) -> None:
        """Pass a speed assigned to `vehicle.speed` on to the fleet, or revert an invalid one."""
        if self.vehicle.speed != self._speed_mps:
            speed_mps, self.vehicle.speed = self.vehicle.speed, self._speed_mps
            self._task.check_speed(speed_mps)
            self.vehicle.speed = self._speed_mps = float(speed_mps)
            self.fleet.set_constant_speed(self._speed_mps)

    def _simulate(self, action: NDArray[np.float64]) -> None:
        (steering,), (turn_rad,) = self.fleet.actuate(action.item())
        super()._simulate(np.array([steering]))
        self._apply_vehicle_speed()  # highway-env brakes a crashed vehicle
        self.vehicle.heading += turn_rad

    def _reward(self, action: NDArray[np.float64]) -> float:
        """`step` replaces it with 0 if the episode has terminated."""
        return compute_reward(self.get_state().item(OFFSET))

    def _is_terminated(self) -> bool:
        state = self.get_state()
        station_m, offset_m = state.item(STATION), state.item(OFFSET)
        return bool(self.vehicle.crashed or self._road_bounds.is_off_road(station_m, offset_m)[0])

    def _is_truncated(self) -> bool:
        return False

    def _info(self, obs: Frame, action: Any = None) -> dict[str, Any]:
        state = self.get_state().tolist()
        return {key: state[row] for key, row in INFO_ROWS.items()}
