"""A user's env in its smallest form: a winding road, drawn row by row.

drive-il run --env examples/own_env.py:WindingRoad --config quick --out runs/winding
"""

import math

import gymnasium
import numpy as np

import drive_il

SPEED_MPS, CONTROL_HZ, RECOVERY_M = 8.0, 20, 6.0


class WindingRoad(gymnasium.Env):
    """The lane's centre is y = amplitude × sin(x / wavelength), with y to the right."""

    def __init__(self):
        self.camera = drive_il.Camera(width=96, height=48, hfov_deg=90, pitch_deg=15)
        self.car = {"wheelbase_m": 2.6, "full_lock_rad": 0.5}
        self.metadata = {"render_fps": CONTROL_HZ}
        self.observation_space = gymnasium.spaces.Box(0, 255, self.camera.frame_shape, np.uint8)
        self.action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.amplitude, self.wavelength = self.np_random.uniform((0, 2, 15), (200, 6, 30))
        self.road_grey = self.np_random.integers(40, 140)
        self.reset_to_lane_center()
        return self.render_side_camera(0), self.compute_info()

    def step(self, action):
        step_m, wheel_rad = SPEED_MPS / CONTROL_HZ, action[0] * self.car["full_lock_rad"]
        self.x += step_m * math.cos(self.heading)
        self.y += step_m * math.sin(self.heading)
        self.heading += step_m * math.tan(wheel_rad) / self.car["wheelbase_m"]
        info = self.compute_info()
        return self.render_side_camera(0), 0.0, abs(info["offset_m"]) > 2, False, info

    def reset_to_lane_center(self):
        self.y, self.heading, _ = self.locate_lane(self.x)

    def render_side_camera(self, right_m):
        camera, pitch = self.camera, math.radians(self.camera.pitch_deg)
        rows = np.array(camera.road_rows)[:, None]
        down = (rows - (camera.height - 1) / 2) / camera.focal_px
        depth_m = camera.height_m / (down * math.cos(pitch) + math.sin(pitch))
        ahead = depth_m * (math.cos(pitch) - down * math.sin(pitch))
        right = (
            right_m + depth_m * (np.arange(camera.width) - (camera.width - 1) / 2) / camera.focal_px
        )
        ground = complex(self.x, self.y) + (ahead + 1j * right) * np.exp(1j * self.heading)
        is_road = np.abs(ground.imag - self.locate_lane(ground.real)[0]) < 2
        frame = np.full(camera.frame_shape, (150, 190, 240), np.uint8)
        frame[rows[:, 0]] = np.where(is_road[..., None], self.road_grey, (60, 170, 60))
        return frame

    def locate_lane(self, x):
        """Return the lane's y, heading and curvature at x."""
        y = self.amplitude * np.sin(x / self.wavelength)
        heading = np.arctan(self.amplitude / self.wavelength * np.cos(x / self.wavelength))
        return y, heading, -y / self.wavelength**2 * np.cos(heading) ** 3

    def compute_info(self):
        y, heading, curvature = self.locate_lane(self.x)
        offset_m, error_rad = (self.y - y) * math.cos(heading), self.heading - heading
        curvature -= 2 * (offset_m + RECOVERY_M * error_rad) / RECOVERY_M**2
        steering = math.atan(curvature * self.car["wheelbase_m"]) / self.car["full_lock_rad"]
        return {"offset_m": offset_m, "speed_mps": SPEED_MPS, "expert_steering": steering}
