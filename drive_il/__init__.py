"""Teach a car to follow its lane from a camera."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

from drive_il.runtime.errors import ConfigError, DataError, DeviceError, DivergenceError, InputError

if TYPE_CHECKING:
    from drive_il.ablation.api import ablate
    from drive_il.augment.steering_correction import correct_steering
    from drive_il.augment.warp import side_view
    from drive_il.config.camera import Camera
    from drive_il.data.dataset import open_dataset
    from drive_il.pipeline.api import import_log, run
    from drive_il.pipeline.evaluate import evaluate
    from drive_il.pipeline.side_view_dataset import SideViewDataset
    from drive_il.policy.storage import load_policy

__all__ = [
    "Camera",
    "ConfigError",
    "DataError",
    "DeviceError",
    "DivergenceError",
    "InputError",
    "SideViewDataset",
    "ablate",
    "correct_steering",
    "evaluate",
    "import_log",
    "load_policy",
    "open_dataset",
    "run",
    "side_view",
]

# Imported on first use, so that `drive-il --help` does not wait for torch.
_LAZY_MODULES = {
    "Camera": "drive_il.config.camera",
    "SideViewDataset": "drive_il.pipeline.side_view_dataset",
    "ablate": "drive_il.ablation.api",
    "correct_steering": "drive_il.augment.steering_correction",
    "evaluate": "drive_il.pipeline.evaluate",
    "import_log": "drive_il.pipeline.api",
    "load_policy": "drive_il.policy.storage",
    "open_dataset": "drive_il.data.dataset",
    "run": "drive_il.pipeline.api",
    "side_view": "drive_il.augment.warp",
}

gymnasium.register(
    "DriveIL-v0",
    "drive_il.envs.env:DriveILEnv",
    max_episode_steps=1000,
    vector_entry_point="drive_il.envs.vector_env:DriveILVectorEnv",
)


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'drive_il' has no attribute {name!r}")
    return getattr(import_module(_LAZY_MODULES[name]), name)
