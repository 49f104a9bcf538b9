"""MetaDrive as a user's env. docs/metadrive.md describes it; `make metadrive` installs and runs it.

drive-il run --env examples/metadrive_env.py:MetaDriveLanes --config examples/metadrive.yaml
"""

import atexit
import math
import os
from collections import defaultdict
from contextlib import suppress
from itertools import chain, pairwise
from typing import Any, ClassVar
from unittest.mock import patch

import gymnasium
import numpy as np
from numpy.typing import NDArray
from panda3d.core import TexturePool, loadPrcFileData

from drive_il import Camera

with suppress(ImportError):
    import triton  # noqa: F401  # torch imports it later, which crashes once Mesa's LLVM is loaded

# MetaDrive's generated protobuf code predates the current C++ runtime.
os.environ.setdefault("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION", "python")
# Anisotropic filtering takes seconds per frame in Mesa's software renderer.
os.environ.setdefault("MESA_EXTENSION_OVERRIDE", "-GL_EXT_texture_filter_anisotropic")
loadPrcFileData("", "load-display p3headlessgl")
loadPrcFileData("", "notify-level-device fatal")  # a container has no input devices

from metadrive import MetaDriveEnv  # noqa: E402
from metadrive.component.lane.abs_lane import AbstractLane  # noqa: E402
from metadrive.component.lane.circular_lane import CircularLane  # noqa: E402
from metadrive.engine.core.our_pbr import OurPipeline  # noqa: E402

CONTROL_HZ, PHYSICS_HZ = 10, 50
SPEED_MPS = 10.0
RECOVERY_M = 6.0  # the default of `recovery_m`, so that the expert and the side views agree
PREVIEW_M = 1.0  # the expert steers for the curvature this far ahead
START_M = 5.0
END_MARGIN_M = 30.0  # an episode ends this far before the end of the road
MAX_OFFSET_M = 2.0
SEED_STRIDE = 2**32  # from a rejected map's seed to the next; above every seed of drive-il

# MetaDrive's default vehicle. The chassis' pose and the slip angle are measured at SPEED_MPS.
WHEELBASE_M, FULL_LOCK_RAD = 2.469, math.radians(40)
CENTER_FORWARD_M = -0.182  # the midpoint of the wheelbase, from the chassis' origin
CHASSIS_HEIGHT_M, CHASSIS_PITCH_DEG = 0.537, 0.43
SLIP_RAD_PER_CURVATURE = 0.81  # WHEELBASE_M / 2 if the tyres did not slide
THROTTLE_PER_MPS = 0.5
SETTLING_STEPS = 10

type Frame = NDArray[np.uint8]
type Road = list[AbstractLane]  # the lanes of one segment, from left to right


class MetaDriveLanes(gymnasium.Env):
    """Keep one lane of a generated map at 10 m/s, without traffic.

    The seed of `reset` is MetaDrive's map seed, so disjoint seeds give disjoint maps. MetaDrive
    allows one open env per process.

    Args:
        camera: The camera to render; by default `Camera()`.
        blocks: The map, with a C for each bend and an S for each straight.
        compress_textures: MetaDrive's own setting. Without it the road is as pale as its lines;
            with it the road is dark.
    """

    metadata: ClassVar[dict[str, Any]] = {"render_fps": CONTROL_HZ}
    car: ClassVar[dict[str, float]] = {"wheelbase_m": WHEELBASE_M, "full_lock_rad": FULL_LOCK_RAD}

    def __init__(
        self, camera: Camera | None = None, blocks: str = "CCCC", compress_textures: bool = False
    ) -> None:
        if not blocks or set(blocks) - set("CS"):
            raise ValueError(f"blocks must consist of C and S; got {blocks!r}")
        self.camera = camera or Camera()
        self.observation_space = gymnasium.spaces.Box(0, 255, self.camera.frame_shape, np.uint8)
        self.action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)
        self.simulator = create_simulator(self.camera, blocks, compress_textures)
        atexit.register(self.close)  # an open engine crashes the interpreter at exit

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Frame, dict[str, float]]:
        super().reset(seed=seed)
        map_seed = int(self.np_random.integers(2**31)) if seed is None else seed
        while overlaps_itself(roads := load_map(self.simulator, map_seed)):
            map_seed += SEED_STRIDE
        self._vehicle = self.simulator.vehicle
        self._sensor = self._vehicle.image_sensors["rgb_camera"]
        self._configure_camera()
        lane_index = self.np_random.integers(len(roads[0]))
        self._route = [lanes[lane_index] for lanes in roads]  # the current lane segment is first
        self._place_vehicle(START_M)
        for _ in range(SETTLING_STEPS):  # the vehicle spawns above its suspension's rest position
            self._step_physics(0.0)
        self._place_vehicle(START_M)
        return self.render_side_camera(0.0), self._measure_state()

    def step(
        self, action: NDArray[np.float32]
    ) -> tuple[Frame, float, bool, bool, dict[str, float]]:
        self._step_physics(float(action[0]))
        while len(self._route) > 1 and self._locate_vehicle()[0] > self._route[0].length:
            self._route.pop(0)
        info = self._measure_state()
        remaining_m = sum(lane.length for lane in self._route) - self._locate_vehicle()[0]
        terminated, truncated = abs(info["offset_m"]) > MAX_OFFSET_M, remaining_m < END_MARGIN_M
        return self.render_side_camera(0.0), -abs(info["offset_m"]), terminated, truncated, info

    def reset_to_lane_center(self) -> None:
        self._place_vehicle(self._locate_vehicle()[0])

    def render_side_camera(self, right_m: float) -> Frame:
        """Render the camera from `right_m` right of its position. It moves with the chassis."""
        camera, node = self.camera, self._sensor.get_cam()
        forward_m, up_m = CENTER_FORWARD_M + camera.forward_m, camera.height_m - CHASSIS_HEIGHT_M
        node.setPos(camera.right_m + right_m, forward_m, up_m)
        self.simulator.engine.graphicsEngine.renderFrame()
        image = self._sensor.buffer.getDisplayRegion(1).getScreenshot().getRamImageAs("RGB")
        return np.frombuffer(image, np.uint8).reshape(camera.frame_shape)[::-1].copy()

    def close(self) -> None:
        atexit.unregister(self.close)
        self.simulator.close()

    def _configure_camera(self) -> None:
        camera = self.camera
        self._sensor.track(self._vehicle)
        self._sensor.origin.setP(CHASSIS_PITCH_DEG)
        self._sensor.get_cam().setHpr(0, -camera.pitch_deg, 0)
        vfov_deg = math.degrees(2 * math.atan(camera.height / 2 / camera.focal_px))
        self._sensor.get_lens().setFov(camera.hfov_deg, vfov_deg)
        self._sensor.get_lens().setNear(min(1.0, camera.height_m / 2))
        for node in self._vehicle.origin.getChildren():
            if node != self._sensor.origin:
                node.hide()  # the body and the wheels

    def _step_physics(self, steering: float) -> None:
        """`MetaDriveEnv.step` would also compute navigation, a reward and its own observation."""
        throttle = THROTTLE_PER_MPS * (SPEED_MPS - self._vehicle.speed)
        self._vehicle.before_step([-steering, max(throttle, 0.0)])  # its steering is positive left
        for _ in range(PHYSICS_HZ // CONTROL_HZ):
            self.simulator.engine.step_physics_world()

    def _locate_vehicle(self) -> tuple[float, float]:
        """Return the station and the offset of the wheelbase's midpoint, in the lane segment."""
        center = np.add(self._vehicle.position, CENTER_FORWARD_M * np.array(self._vehicle.heading))
        return self._route[0].local_coordinates(center)

    def _get_curvature(self, station_m: float) -> float:
        """Return the lane's curvature, positive right. `station_m` may be in the next segment."""
        lane = self._route[0] if station_m <= self._route[0].length else self._route[:2][-1]
        return lane.direction / lane.radius if isinstance(lane, CircularLane) else 0.0

    def _get_ideal_heading(self, station_m: float) -> float:
        """In a bend, a car on the lane centre points outwards by its slip angle."""
        slip_rad = SLIP_RAD_PER_CURVATURE * self._get_curvature(station_m)
        return self._route[0].heading_theta_at(station_m) - slip_rad

    def _place_vehicle(self, station_m: float) -> None:
        lane, vehicle = self._route[0], self._vehicle
        vehicle.set_heading_theta(self._get_ideal_heading(station_m))
        center = np.array(lane.position(station_m, 0))
        vehicle.set_position(center - CENTER_FORWARD_M * np.array(vehicle.heading))
        vehicle.set_velocity(lane.heading_at(station_m), SPEED_MPS)
        vehicle.body.setAngularVelocity((0, 0, -SPEED_MPS * self._get_curvature(station_m)))

    def _measure_state(self) -> dict[str, float]:
        """The expert follows the lane's curvature, and rejoins its centre within RECOVERY_M."""
        station_m, offset_m = self._locate_vehicle()
        heading_error_rad = self._vehicle.heading_theta - self._get_ideal_heading(station_m)
        heading_error_rad = math.remainder(heading_error_rad, math.tau)
        recovery = -2 * (offset_m + RECOVERY_M * heading_error_rad) / RECOVERY_M**2
        curvature = self._get_curvature(station_m + PREVIEW_M) + recovery
        return {
            "offset_m": float(offset_m),
            "speed_mps": float(self._vehicle.speed),
            "heading_error_rad": heading_error_rad,
            "expert_steering": compute_steering(curvature),
        }


def create_dark_env() -> MetaDriveLanes:
    """Return the env with the dark road, for `--env examples/metadrive_env.py:create_dark_env`."""
    return MetaDriveLanes(compress_textures=True)


def compute_steering(curvature: float) -> float:
    """Return the fraction of full lock at which a kinematic bicycle follows `curvature`."""
    slip_rad = math.asin(min(max(curvature * WHEELBASE_M / 2, -1.0), 1.0))
    return min(max(math.atan(2 * math.tan(slip_rad)) / FULL_LOCK_RAD, -1.0), 1.0)


def create_simulator(camera: Camera, blocks: str, compress_textures: bool) -> MetaDriveEnv:
    """Start MetaDrive without a window. Only the vehicle's camera renders, and only on request."""
    # Both are global, and a previous env's would change this one's colours.
    TexturePool.releaseAllTextures()
    loadPrcFileData("", "compressed-textures 0")
    simulator = MetaDriveEnv(
        {
            "map": blocks,
            "random_lane_num": True,
            "random_lane_width": True,
            "traffic_density": 0,
            "physics_world_step_size": 1 / PHYSICS_HZ,
            "image_observation": True,
            "disable_model_compression": not compress_textures,
            "multi_thread_render": False,
            "show_interface": False,
            "show_fps": False,
            "vehicle_config": {
                "vehicle_model": "static_default",
                "rgb_camera": (camera.width, camera.height),
                "show_navi_mark": False,
            },
        }
    )
    initialize = OurPipeline.__init__

    def initialize_with_4_samples(pipeline: OurPipeline, **arguments: Any) -> None:
        initialize(pipeline, **arguments | {"msaa_samples": 4})  # 16 crash Mesa's software renderer

    # MetaDrive sets PYTHONUTF8 to an invalid value, with which no child process can start.
    with patch.object(OurPipeline, "__init__", initialize_with_4_samples), patch.dict(os.environ):
        simulator.lazy_init()
    engine = simulator.engine
    engine.taskMgr.remove("igLoop")  # Panda3D's task that renders
    engine.world_light.direction_np.node().setShadowCaster(False)  # only vehicles cast shadows
    for window in engine.graphicsEngine.windows:  # those of the chase camera
        window.setActive(False)
    return simulator


def load_map(simulator: MetaDriveEnv, seed: int) -> list[Road]:
    """Reset `simulator` to the map of `seed`, and return the roads of its route."""
    manager = simulator.engine.map_manager  # by default it caches the maps of a range of seeds
    if previous := manager.current_map:
        manager.unload_map(previous)
        for roads in previous.road_network.graph.values():
            for lane in chain(*roads.values()):
                lane.destroy()  # the map does not, which leaks megabytes
        simulator.engine.clear_objects([previous.id], force_destroy=True)
    manager.maps = defaultdict(lambda: None)
    # MetaDrive takes the heights of road tiles and kerbs from NumPy's global generator.
    state = np.random.get_state()  # noqa: NPY002
    np.random.seed(seed % 2**32)  # noqa: NPY002
    simulator.reset(force_seed=seed)
    np.random.set_state(state)  # noqa: NPY002
    graph = simulator.current_map.road_network.graph
    return [graph[start][end] for start, end in pairwise(simulator.vehicle.navigation.checkpoints)]


def overlaps_itself(roads: list[Road]) -> bool:
    """MetaDrive only tests a road's outer edges, so it accepts a loop that ends on its start."""
    lanes, lane_width_m = [road[0] for road in roads], roads[0][0].width
    median = np.array(  # a point per metre
        [lane.position(s, -lane_width_m / 2) for lane in lanes for s in range(int(lane.length))]
    )
    is_near = np.linalg.norm(median[:, None] - median, axis=2) < 2 * len(roads[0]) * lane_width_m
    return bool(np.triu(is_near, 100).any())  # points that are over 100 m apart along the road
