"""Compare the simulation, side views, inference and training on a device with those on the CPU.

The checks with `cuda_kernels` come last, because every CUDA call fails after a kernel's fault.
"""

import copy
import io
import math
import tempfile
from collections.abc import Callable
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from drive_il.augment.warp import warp_frames
from drive_il.config.loading import build_settings
from drive_il.config.settings import Settings
from drive_il.data.aggregate import AggregatedDataset
from drive_il.data.dataset import open_dataset
from drive_il.pipeline.contexts import create_training_context, get_augmentation
from drive_il.pipeline.demonstrations import collect_demonstrations
from drive_il.policy.policy import Policy
from drive_il.runtime.seeds import Purpose, SeedStream
from drive_il.sim.experts import load_expert
from drive_il.sim.rollout import create_policy_driver, drive_with_expert, rollout
from drive_il.training.cloning import PolicyTrainer
from drive_il.training.initialization import create_policy

Array = NDArray[np.float64]

CAR_COUNT = 16
STEP_COUNT = 12  # of a rollout and of training: more than the calls before a graph is replayed
_STREAM = SeedStream(0, Purpose.VALIDATION, "check")
_OVERRIDES = {
    "collect.frames": 256,
    "train": {"steps": STEP_COUNT, "precision": "float32"},
}


def _compute_max_error(expected: Array, actual: Array) -> float:
    return float(np.abs(actual - expected).max())


def _compute_frame_error(expected: Array, actual: Array) -> float:
    """Return the largest mean error of a frame. Rounding may move one pixel across an edge."""
    return float(np.abs(actual - expected).mean(axis=(-3, -2, -1)).max())


def _compute_relative_error(expected: Array, actual: Array) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


class Quantity(NamedTuple):
    """One output of a check, and how far it may differ between devices."""

    name: str
    tolerance: float
    compute_error: Callable[[Array, Array], float] = _compute_max_error


class Inputs(NamedTuple):
    """What the checks on both devices start from. It is on the CPU."""

    data: AggregatedDataset
    policy: Policy


class Check(NamedTuple):
    """A computation that gives an array for each of `quantities`."""

    compute: Callable[[Settings, Inputs], list[Array]]
    quantities: tuple[Quantity, ...]
    cuda_kernels: bool = False


def compare_with_cpu(device: torch.device) -> list[dict[str, Any]]:
    """Return each quantity's `name`, `difference`, `tolerance`, `passed` and `error`.

    `error` describes an exception on `device`. `difference` is None then, or if it is not finite.
    """
    on_cpu = build_settings(_OVERRIDES, {"device": "cpu"})
    with (
        tempfile.TemporaryDirectory(prefix="drive-il-") as directory,
        redirect_stderr(io.StringIO()),  # the progress bars
        torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
    ):
        inputs, rows = _create_inputs(on_cpu, Path(directory)), list[dict[str, Any]]()
        for title, (check, quantities, cuda_kernels) in CHECKS.items():
            on_device = build_settings(
                _OVERRIDES, {"device": str(device), "cuda_kernels": cuda_kernels}
            )
            expected, message = check(on_cpu, inputs), None
            try:
                outputs = zip(quantities, expected, check(on_device, inputs), strict=True)
                differences = [quantity.compute_error(*pair) for quantity, *pair in outputs]
            except Exception as error:
                differences = [math.nan] * len(quantities)
                message = " ".join(f"{type(error).__name__}: {error}".split())
            rows += (
                {
                    "name": f"{title}: {quantity.name}",
                    "difference": difference if math.isfinite(difference) else None,
                    "tolerance": quantity.tolerance,
                    "passed": difference <= quantity.tolerance,
                    "error": message,
                }
                for quantity, difference in zip(quantities, differences, strict=True)
            )
    return rows


def _create_inputs(settings: Settings, directory: Path) -> Inputs:
    context, expert = create_training_context(settings), load_expert(settings.expert)
    collect_demonstrations(context, expert, settings, directory)
    policy, rng = create_policy(settings.camera, settings.network, _STREAM), _STREAM.rng()
    with torch.no_grad():  # a layer that starts at zero would hide the layers before it
        for parameter in policy.parameters():
            parameter.add_(torch.from_numpy(rng.normal(0, 0.003, parameter.shape)).float())
    return Inputs(AggregatedDataset([open_dataset(directory)]), policy)


def _drive_expert(suite: str, settings: Settings, inputs: Inputs) -> list[Array]:
    context = create_training_context(build_settings(dict(settings), {"sim.suite": suite}))
    steps = rollout(context.create_fleet(_STREAM, CAR_COUNT), drive_with_expert, STEP_COUNT)
    outputs = [(_to_array(s.observation.pose), _to_array(s.observation.frames)) for s in steps]
    return [np.stack(values) for values in zip(*outputs, strict=True)]


def _drive_policy(settings: Settings, inputs: Inputs) -> list[Array]:
    """There are no interventions, because a small difference could decide one."""
    fleet = create_training_context(settings).create_fleet(_STREAM, CAR_COUNT)
    driver = create_policy_driver(_copy_policy(settings, inputs))
    steps = rollout(fleet, driver, STEP_COUNT, max_offset_m=math.inf)
    return [np.stack([_to_array(step.reached_offset_m) for step in steps])]


def _warp_frames(settings: Settings, inputs: Inputs) -> list[Array]:
    frames = torch.from_numpy(_select_frames(inputs)).to(settings.device)
    offset_m, yaw_rad = np.linspace(-0.8, 0.8, len(frames)), np.linspace(0.1, -0.1, len(frames))
    sources = torch.arange(len(frames), device=frames.device)
    displacements = torch.tensor(np.array([offset_m, yaw_rad, np.arange(len(frames)) % 2]))
    return [
        _to_array(warp_frames(frames, settings.camera, displacements.to(frames.device), sources))
    ]


def _predict_steering(settings: Settings, inputs: Inputs) -> list[Array]:
    prediction = _copy_policy(settings, inputs).predict(_select_frames(inputs))
    return [np.array(prediction, np.float64)]


def _train_policy(settings: Settings, inputs: Inputs) -> list[Array]:
    policy, augmentation = _copy_policy(settings, inputs), get_augmentation(settings)
    with tempfile.TemporaryDirectory(prefix="drive-il-") as directory:
        trainer = PolicyTrainer(
            settings.network,
            settings.train,
            augmentation,
            Path(directory),
            cuda_kernels=settings.cuda_kernels,
        )
        curve = trainer.train(policy, inputs.data, _STREAM)
    before, after = (
        _to_array(parameters_to_vector(p.contiguous() for p in module.parameters()))
        for module in (inputs.policy, policy)
    )
    return [np.array([point.training_nll for point in curve]), after - before]


def _copy_policy(settings: Settings, inputs: Inputs) -> Policy:
    return copy.deepcopy(inputs.policy).to(settings.device)


def _select_frames(inputs: Inputs) -> NDArray[np.uint8]:
    return inputs.data.frames(np.linspace(0, len(inputs.data) - 1, CAR_COUNT).astype(int))


def _to_array(tensor: Tensor) -> Array:
    """Return a copy, because the next step may overwrite `tensor`."""
    return tensor.numpy(force=True).astype(np.float64)


_FRAMES = Quantity("frames (grey levels)", 1.0, _compute_frame_error)
_FLEET = Quantity("poses (m, rad)", 1e-3), _FRAMES
_WEIGHTS = Quantity("weight updates (relative)", 0.3, _compute_relative_error)
_ROLLOUT = Check(_drive_policy, (Quantity("lane offsets (m)", 0.02),))
_TRAINING = Check(_train_policy, (Quantity("loss", 0.1), _WEIGHTS))
CHECKS = {
    "forward pass": Check(_predict_steering, (Quantity("steering and uncertainty", 1e-3),)),
    "policy rollout": _ROLLOUT,
    "training": _TRAINING,
    "cuda_kernels, standard fleet": Check(partial(_drive_expert, "standard"), _FLEET, True),
    "cuda_kernels, hard fleet": Check(partial(_drive_expert, "hard"), _FLEET, True),
    "cuda_kernels, side views": Check(_warp_frames, (_FRAMES,), True),
    "cuda_kernels, policy rollout": _ROLLOUT._replace(cuda_kernels=True),
    "cuda_kernels, training": _TRAINING._replace(cuda_kernels=True),
}
