"""The re-drive: a `Simulator` of virtual cars that follow a recording and see its frames warped.

It needs no map. The bicycle model gives the recorded car's motion from its steering and speed, and
the virtual car's from the policy's steering. The state is the pose of one relative to the other.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from drive_il.data.aggregate import AggregatedDataset, Indices
from drive_il.data.splits import estimate_frame_rate_hz
from drive_il.evaluation.redrive_view import EARLIER_CAMERA_HEIGHTS, synthesize_redrive_views
from drive_il.geometry.arcs import Pose, advance_pose, local_from_world, offset_pose
from drive_il.geometry.bicycle import slip_from_steering
from drive_il.interfaces import Episode, Observation
from drive_il.sim.suites import CONTROL_HZ, GUST_PERIOD_STEPS

GUST_PERIOD_S = GUST_PERIOD_STEPS / CONTROL_HZ
_MAX_YAW_RAD = 1.0  # beyond this a warp would sample behind the camera


class RedriveSimulator:
    """One car for each segment. A car is dropped from the batch when its segment ends.

    Args:
        data: A single dataset.
        segments: The consecutive rows of each segment, in order of decreasing length.
        gust_rad: The yaw that a gust adds to a moving car, every `GUST_PERIOD_S`.
        rng: Samples the gusts' phases and signs.
        render_frames: If False, observations have empty frames, for a driver that ignores them.

    Attributes:
        step_counts: (N,) the steps of each car.
        duration_s, distance_m, recorded_steering: (N, steps) of the recorded car, padded.
    """

    def __init__(
        self,
        data: AggregatedDataset,
        segments: Sequence[Indices],
        gust_rad: float,
        rng: np.random.Generator,
        render_frames: bool = True,
    ) -> None:
        self._data, self._render_frames, self._step = data, render_frames, 0
        rate_hz = estimate_frame_rate_hz(data.datasets[0].labels)
        self.episodes: Sequence[Episode] = [
            Episode(i, control_hz=rate_hz) for i in range(len(segments))
        ]
        self.step_counts = np.array([len(rows) - 1 for rows in segments])
        length = len(segments[0])
        self._rows = np.stack([np.pad(rows, (0, length - len(rows)), "edge") for rows in segments])
        labels = data.datasets[0].labels[self._rows]
        self.duration_s = np.diff(labels["time_s"])
        self.distance_m = self.duration_s * labels["speed_mps"][:, :-1]
        self.recorded_steering = data.steering[self._rows[:, :-1]].astype(np.float64)

        elapsed_s = labels["time_s"] - labels["time_s"][:, :1]
        has_gust = np.diff((elapsed_s / GUST_PERIOD_S + rng.random((len(segments), 1))) // 1) > 0
        has_gust &= labels["speed_mps"][:, :-1] > data.car.standstill_mps
        self._gusts = has_gust * rng.choice([-gust_rad, gust_rad], has_gust.shape)
        self._odometer_m = np.pad(self.distance_m.cumsum(1), ((0, 0), (1, 0)))
        self._path = np.zeros((3, *self._rows.shape))  # the recorded world poses
        # (3, N) in the recorded car's axes. The virtual car stays level with it, so x is always 0.
        self._pose: Any = np.zeros((3, len(segments)))

    def observe(self) -> Observation:
        """Return the state relative to the recorded car. Station, speed and curvature are NaN."""
        car_count = int((self.step_counts > self._step).sum())
        self._pose = self._pose[:, :car_count]
        pose = torch.from_numpy(self._pose.T)
        _, offset_m, yaw_rad = pose.unbind(1)
        frames = self._synthesize_frames() if self._render_frames else torch.empty(car_count, 0)
        unknown = torch.full_like(offset_m, torch.nan)
        steering = torch.from_numpy(self.recorded_steering[:car_count, self._step])
        return Observation(frames, steering, pose, offset_m, yaw_rad, *[unknown] * 3)

    def step(self, steering: Tensor) -> Tensor:
        """Apply (N,) steering until the next frame. Return (N,) metres from the recorded path."""
        car, cars, step = self._data.car, slice(len(steering)), self._step
        step_m, label = self.distance_m[cars, step], self.recorded_steering[cars, step]
        command = steering.double().numpy(force=True)
        reference = advance_pose(car, (0.0, 0.0, 0.0), label, step_m)
        self._path[:, cars, step + 1] = advance_pose(
            car, tuple(self._path[:, cars, step]), label, step_m
        )
        pose = _compute_relative_pose(reference, advance_pose(car, self._pose, command, step_m))
        # On the inside of a bend the virtual car gets ahead. Move it back along its own arc.
        course_rad = (pose[2] + slip_from_steering(car, command)).clip(-_MAX_YAW_RAD, _MAX_YAW_RAD)
        _, offset_m, yaw_rad = advance_pose(car, pose, command, -pose[0] / np.cos(course_rad))
        yaw_rad = (yaw_rad + self._gusts[cars, step]).clip(-_MAX_YAW_RAD, _MAX_YAW_RAD)
        self._pose, self._step = np.stack([np.zeros_like(offset_m), offset_m, yaw_rad]), step + 1
        return torch.from_numpy(offset_m * np.cos(slip_from_steering(car, label)))

    def reset_to_lane_center(self, mask: Tensor) -> None:
        """Move the cars under the (N,) bool `mask` to the recorded pose."""
        self._pose = np.where(mask.numpy(), 0.0, self._pose)

    def _synthesize_frames(self) -> Tensor:
        cars, step, camera = np.arange(self._pose.shape[1]), self._step, self._data.camera
        behind_m = self._odometer_m[cars, step, None] - self._odometer_m[cars, : step + 1]
        past_step = np.maximum((behind_m >= EARLIER_CAMERA_HEIGHTS * camera.height_m).sum(1) - 1, 0)
        world_pose = offset_pose(tuple(self._path[:, cars, step]), self._pose[1], self._pose[2])
        frames, earlier = (self._data.frames(self._rows[cars, i]) for i in (step, past_step))
        past_pose = np.stack(
            _compute_relative_pose(tuple(self._path[:, cars, past_step]), world_pose), 1
        )
        views = synthesize_redrive_views(camera, frames, self._pose.T, earlier, past_pose)
        return torch.from_numpy(views)


def _compute_relative_pose(origin: Pose, pose: Pose) -> Pose:
    """Return `pose` in the axes of `origin`."""
    x, y, heading = origin
    position = local_from_world(pose[0] - x, pose[1] - y, np.cos(heading), np.sin(heading))
    return *position, pose[2] - heading
