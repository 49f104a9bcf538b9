"""Default settings that are derived from the datasets or the env. It imports no torch."""

import math
from collections.abc import Sequence
from typing import Any

from drive_il.config.camera import Camera
from drive_il.config.sections import MAX_FRAME_TENSOR_BYTES
from drive_il.config.settings import Settings
from drive_il.data.dataset import Dataset
from drive_il.geometry.bicycle import Bicycle

WINDOW_PIXELS = 7000  # about what the network sees of the simulator's default camera
EPOCH_COUNT = 40  # over a recording's frames
SMOOTH_M = 5
YAW_FRACTION = 0.12  # of the field of view
RECOVERY_M = 16  # human drivers have larger offsets and a lower gain than the scripted expert
MIN_STEPS, MAX_STEPS = 600, 20_000
_BURST_STEERING_FORMATS = ("udacity", "donkey", "donkey-v1")  # keys, a mouse or a stick
_MIN_ROAD_ROWS, _MIN_SIDE_PIXELS = 12, 16


def derive_data_defaults(datasets: Sequence[Dataset]) -> dict[str, Any]:
    """Return defaults by dotted name. They are a recording's if the first dataset is one."""
    camera, car, base = datasets[0].camera, datasets[0].car, Settings()
    if not (log := datasets[0].log):
        return {"camera": camera}
    steps = round(EPOCH_COUNT * sum(map(len, datasets)) / base.train.batch_size, -2)
    has_bursts = log.format in _BURST_STEERING_FORMATS or (datasets[0].steering == 0).mean() > 0.5
    return derive_env_defaults(camera, car) | {
        "recovery_m": round(RECOVERY_M * car.scale, 3),
        "side_views.yaw_rad": round(YAW_FRACTION * math.radians(camera.hfov_deg), 2),
        "train.steps": int(min(max(steps, MIN_STEPS), MAX_STEPS)),
        "train.validation_share": 0.2,
        "train.optimizer": "adamw",
        "train.learning_rate": 1e-3,
        "train.smooth_m": round(SMOOTH_M * car.scale, 3) * bool(has_bursts and log.ordered),
    }


def derive_env_defaults(camera: Camera, car: Bicycle) -> dict[str, Any]:
    """Return the defaults that depend on the size of the frames and of the car, by dotted name."""
    base, road_rows = Settings(), len(camera.road_rows)
    shrink = math.ceil(math.sqrt(road_rows * camera.width / WINDOW_PIXELS))
    max_shrink = min(road_rows // _MIN_ROAD_ROWS, min(camera.frame_shape[:2]) // _MIN_SIDE_PIXELS)
    return {
        "camera": camera,
        "network.shrink": max(1, min(shrink, max_shrink)),
        "recovery_m": round(base.recovery_m * car.scale, 3),
        "side_views.offset_m": round(base.side_views.offset_m * car.scale, 3),
        "sim.cars": min(base.sim.cars, MAX_FRAME_TENSOR_BYTES // math.prod(camera.frame_shape)),
    }
