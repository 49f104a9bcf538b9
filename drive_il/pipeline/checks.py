"""Preflight checks: validate the settings and inputs before any file is written."""

import math
from typing import Any, NamedTuple

import torch

from drive_il.augment.photometric import PhotometricAugmentation
from drive_il.augment.side_views import compute_valid_mask, require_side_cameras
from drive_il.collection.gates import GATES
from drive_il.config.sections import SimConfig
from drive_il.config.settings import Settings
from drive_il.config.user_code import is_user_code
from drive_il.data.aggregate import AggregatedDataset
from drive_il.data.dataset import estimate_dataset_bytes, open_dataset, select_matching_recordings
from drive_il.envs.user_env import UserEnv
from drive_il.evaluation.diagnosis.recovery import RESPONSE_OFFSETS_M, RESPONSE_YAWS_RAD
from drive_il.evaluation.unseen_frames import select_unseen_segments
from drive_il.geometry.bicycle import Bicycle
from drive_il.interfaces import Expert
from drive_il.pipeline.contexts import (
    Context,
    create_env_simulation,
    create_redrive_suite,
    create_simulation,
    get_augmentation,
)
from drive_il.policy.policy import Policy
from drive_il.policy.storage import load_policy
from drive_il.runtime.devices import select_device
from drive_il.runtime.errors import (
    NO_DAGGER_ON_A_RECORDING,
    ConfigError,
    DeviceError,
    look_up_option,
)
from drive_il.runtime.seeds import Purpose, SeedStream
from drive_il.sim.context import Simulation, SimulationContext
from drive_il.sim.suites import CONTROL_HZ
from drive_il.training.initialization import create_policy, record_training_data, transfer_weights
from drive_il.training.losses import check_loss

MAX_NETWORK_PIXELS = 1920 * 1200

_STREAM = SeedStream(0, Purpose.TRAINING, "check")


class PreparedRun(NamedTuple):
    """The checked inputs of the pipeline."""

    settings: Settings
    simulation: Simulation[Context] | None  # None on a recording
    data: AggregatedDataset | None  # replaces the demonstrations
    policy: Policy | None  # replaces cloning


def prepare_run(
    settings: Settings, expert_drives_evaluation: bool, env: UserEnv | None = None
) -> PreparedRun:
    """Open and check everything that `settings` names. It imports and calls the user's code.

    `env` is the result of `open_env(settings.env)`.
    """
    datasets = [open_dataset(path) for path in settings.data]
    data = AggregatedDataset(datasets, settings.network.shrink) if datasets else None
    if data and data.is_recording:
        _check_recording(settings, data)
        return PreparedRun(settings, None, data, None)
    simulation: Any = (
        create_env_simulation(settings, env)
        if env
        else create_simulation(settings, expert_drives_evaluation)
    )
    policy = None
    if settings.policy:
        policy = load_policy(settings.policy, settings.device, settings.network.backbone)
    _check_gate(settings)
    settings.network.history.require_rate(
        env.description.control_hz if env else CONTROL_HZ, "the simulator"
    )
    _check_car(simulation.training.car, data, policy)
    _check_training(settings, data, policy)
    if is_user_code(settings.expert):
        check_expert(simulation.training, simulation.expert)
    return PreparedRun(settings, simulation, data, policy)


def create_cloning_stream(settings: Settings) -> SeedStream:
    return SeedStream(settings.seed, Purpose.TRAINING, "cloning")


def create_initial_policy(settings: Settings) -> tuple[Policy, float]:
    """Return the policy that cloning starts from, and the fraction of its weights from `init`."""
    stream, load_weights = create_cloning_stream(settings), not settings.init
    policy = create_policy(settings.camera, settings.network, stream, load_weights)
    return policy, transfer_weights(settings.init, policy, settings.network) if settings.init else 0


def check_devices(settings: Settings) -> None:
    """Raise `ConfigError` or `DeviceError` if `device` or `train.devices` is unusable."""
    device, count = select_device(settings.device), settings.train.devices
    if count > 1 and any(map(callable, settings.code.values())):
        raise ConfigError("with train.devices, name your own code as file.py:name")
    if count > 1 and device.type == "cuda" and (device.index or count > torch.cuda.device_count()):
        raise DeviceError(
            f"train.devices takes the first {count} GPUs, and torch finds "
            f"{torch.cuda.device_count()}; choose them with CUDA_VISIBLE_DEVICES"
        )


def estimate_run_bytes(settings: Settings) -> int:
    """Return the disk space of the datasets that the run will collect."""
    dagger_frames = settings.dagger.rounds * settings.dagger.frames
    if settings.dagger.method in ("gated", "takeover"):  # they store each label's past frames
        dagger_frames *= settings.network.frames
    frames = settings.collect.frames * (not settings.data) + dagger_frames
    return estimate_dataset_bytes(frames, settings.camera, settings.side_cameras_m)


def _check_gate(settings: Settings) -> None:
    dagger = settings.dagger
    look_up_option("gate", dagger.gate, GATES)
    is_spread_gated = dagger.rounds and (dagger.method, dagger.gate) == ("gated", "spread")
    if is_spread_gated and settings.network.head == "mse":
        raise ConfigError(
            "network.head mse has the same uncertainty for every frame, so dagger.gate spread "
            "would label at random; choose the gate mirror or random"
        )


def _check_car(car: Bicycle, data: AggregatedDataset | None, policy: Policy | None) -> None:
    """A policy steers the car of its first dataset, and it is validated with the simulator's."""
    for owner, source in (("the data's", data), ("the policy's", policy)):
        if source is not None and source.car != car:
            raise ConfigError(
                f"{owner} car is {source.car}, but the simulator's is {car}; "
                "give the --env that it was made with"
            )


def _check_recording(settings: Settings, data: AggregatedDataset) -> None:
    if settings.dagger.rounds or settings.policy:
        raise ConfigError(NO_DAGGER_ON_A_RECORDING)
    if settings.env:
        raise ConfigError("a run on a recording takes no env; afterwards, use `eval --env`")
    create_redrive_suite(settings)
    if settings.eval.suite or settings.eval.tracks or settings.sim.tracks:
        raise ConfigError(
            "a run on a recording is evaluated on that recording, so it takes no suite or tracks"
        )
    if is_user_code(settings.expert) or settings.sim.suite != SimConfig().suite:
        name = "expert" if is_user_code(settings.expert) else "sim.suite"
        raise ConfigError(
            f"{name} is for the simulator, and {data.datasets[0].path} is a recording"
        )
    policy = _check_training(settings, data, None)
    if fraction := settings.train.validation_share:
        record_training_data(policy, data, data.split(fraction)[0])
        select_unseen_segments(policy, select_matching_recordings(data.datasets))


def _check_training(
    settings: Settings, data: AggregatedDataset | None, policy: Policy | None
) -> Policy:
    """Return the policy that training would start from."""
    if data is not None:
        data.datasets[0].camera.require_same(settings.camera, "the data's")
    if (pixels := math.prod(settings.downsampled_camera.frame_shape[:2])) > MAX_NETWORK_PIXELS:
        raise ConfigError(
            f"a network takes frames of up to {MAX_NETWORK_PIXELS:,} pixels, not {pixels:,}; "
            "raise network.shrink"
        )
    if policy is None:
        policy, _ = create_initial_policy(settings)
    policy.camera.require_same(settings.camera, "the policy's")
    for name in ("pretrained", "head", "bins", "shrink", "frames", "frame_interval_s"):
        if getattr(settings.network, name) != (expected := getattr(policy.network, name)):
            raise ConfigError(f"network.{name} must stay {expected}, the policy's own")
    if is_user_code(settings.train.loss):
        check_loss(settings.train.loss, policy.head)
    _check_data(settings, data)
    compute_valid_mask(settings.downsampled_camera, get_augmentation(settings))
    PhotometricAugmentation(settings.augment, settings.downsampled_camera)
    return policy


def _check_data(settings: Settings, data: AggregatedDataset | None) -> None:
    if data is not None:
        data.split(settings.train.validation_share)
        if settings.network.frames > 1:
            data.find_stacks(settings.network.history)
    elif settings.collect.frames < 2 and settings.train.validation_share:
        raise ConfigError("collect.frames: training needs 2 or more, so that one can be held out")
    recordings = [dataset for dataset in (data.datasets if data else ()) if dataset.log]
    if settings.train.smooth_m and recordings and not any(r.is_ordered for r in recordings):
        raise ConfigError(
            f"train.smooth_m needs frames in time order, and {recordings[0].path} has none"
        )
    if (views := settings.side_views).needs_cameras and not settings.side_cameras_m:
        raise ConfigError(f"side_views.mode {views.mode} needs a side_views.offset_m above 0")
    require_side_cameras(views, data.datasets if data else ())


def check_expert(context: SimulationContext, expert: Expert) -> None:
    """Query the expert on the lane centre, and as far to either side as the diagnosis will."""
    fleet, labels = context.create_fleet(_STREAM, 1), []
    for side in (0, -1, 1):
        fleet.restart(side * RESPONSE_OFFSETS_M[-1], side * RESPONSE_YAWS_RAD[-1])
        labels.append(expert(fleet.episodes, fleet.observe(), fleet.offset_m.isfinite()))
    centre, left, right = torch.cat(labels).tolist()
    # Both sides must be wrong, by a margin that a biased or noisy expert does not reach.
    if left < min(centre, -0.1) and right > max(centre, 0.1):
        raise ConfigError(
            f"the expert steers away from the lane: it returned {left:.2f} at offset_m "
            f"{-RESPONSE_OFFSETS_M[-1]:g} and {right:.2f} at offset_m {RESPONSE_OFFSETS_M[-1]:g}; "
            "steering, offset_m and heading_error_rad are all positive to the right"
        )
