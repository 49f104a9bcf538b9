"""`policy.safetensors`: the weights, and the metadata that is needed to rebuild the policy."""

from os import PathLike
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from drive_il.config.base import Model
from drive_il.config.camera import Camera
from drive_il.config.sections import NetworkConfig
from drive_il.config.user_code import Source, get_source_name, is_user_code
from drive_il.data.signatures import FrameIndex
from drive_il.data.steering_scale import SteeringScale
from drive_il.geometry.bicycle import HIGHWAY_ENV_CAR, Bicycle
from drive_il.policy.evaluation_defaults import EvaluationDefaults
from drive_il.policy.policy import Policy
from drive_il.policy.reference import create_reference, require_reference
from drive_il.policy.tensor_file import read_tensor_file, write_tensor_file
from drive_il.runtime.devices import select_device
from drive_il.runtime.errors import ConfigError, DataError
from drive_il.runtime.validation import validate_model
from drive_il.storage.run_config import POLICY_FILE
from drive_il.storage.versioned_json import parse_versioned_json

FORMAT_VERSION = 4
_TRAINED_ON, _REFERENCE = "trained_on", "reference_features"
_SIGNATURES = "trained_signatures", "untrained_signatures"


class Description(Model):
    """The JSON metadata. The defaults apply to older formats."""

    version: int
    camera: Camera
    car: Bicycle = HIGHWAY_ENV_CAR
    backbone: str
    pretrained: bool = False
    head: str = "gaussian"
    bins: int = 51
    shrink: int = 1
    frames: int = 1
    frame_interval_s: float = 0.1
    steering_scale: SteeringScale | None = None
    evaluation_defaults: EvaluationDefaults | None = None
    trained_tracks: list[int]


class StoredPolicy(NamedTuple):
    """A policy, its file, and the reference features of a user's backbone, if it has any."""

    policy: Policy
    path: Path
    reference_features: Tensor | None


def save_policy(policy: Policy, path: Path) -> None:
    """Write `policy` atomically. Equal policies give equal bytes."""
    description = Description(
        version=FORMAT_VERSION,
        camera=policy.camera,
        car=policy.car,
        steering_scale=policy.steering_scale,
        evaluation_defaults=policy.evaluation_defaults,
        **policy.network.model_dump(),
        trained_tracks=sorted(policy.trained_tracks),
    )
    tensors = copy_weights(policy) | {_TRAINED_ON: torch.from_numpy(policy.trained_on)}
    signatures = policy.trained_frames.marked, policy.trained_frames.unmarked
    tensors |= dict(zip(_SIGNATURES, map(torch.tensor, signatures), strict=True))
    reference = create_reference(policy) if is_user_code(policy.network.backbone) else None
    if reference is not None:
        tensors[_REFERENCE] = reference
    write_tensor_file(path, description.model_dump_json(), tensors)


def copy_weights(policy: Policy) -> dict[str, Tensor]:
    """Return a contiguous CPU copy of the state dict. safetensors rejects shared tensors."""
    tensors = policy.state_dict().items()
    return {name: t.cpu().clone(memory_format=torch.contiguous_format) for name, t in tensors}


def load_policy(
    run: str | PathLike[str], device: str | torch.device = "cpu", backbone: Source | None = None
) -> Policy:
    """Load a trained policy, in evaluation mode.

    Args:
        run: A run directory, or a `policy.safetensors` file.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        backbone: Required if the policy has a user-defined backbone, because a file never selects
            code to execute: `file.py:name`, `module:name`, or the callable itself.

    Raises:
        InputError: The file is missing or damaged, `backbone` does not match it, or `device` is
            unavailable.
    """
    target = select_device(device)
    policy, path, reference_features = read_policy(run, backbone)
    if reference_features is not None:
        require_reference(policy, reference_features, path)
    return policy.to(target)


def read_policy(run: str | PathLike[str], backbone: Source | None) -> StoredPolicy:
    """Read a policy onto the CPU, without checking that `backbone` computes what it did."""
    path = Path(run)
    if not path.exists():
        raise DataError(f"no run at {path}: there is no such directory")
    if path.is_dir() and not (path := path / POLICY_FILE).is_file():
        raise DataError(f"{run} is not a run: it has no {POLICY_FILE}")
    try:
        text, weights, is_intact = read_tensor_file(path)
    except ValueError as error:
        raise DataError(f"{path} is damaged, or is not a policy: {error}") from None

    description = parse_versioned_json(Description, text, FORMAT_VERSION, path)
    if description.version > 3 and not is_intact:
        raise DataError(f"{path} is damaged: it does not match its checksum")
    network = _resolve_network(description, backbone, path)
    with torch.random.fork_rng(devices=[]):  # preserve the caller's generator state
        policy = Policy(description.camera, network)
    policy.car, policy.steering_scale = description.car, description.steering_scale
    policy.evaluation_defaults = description.evaluation_defaults
    policy.trained_tracks = frozenset(description.trained_tracks)
    # Formats 1 and 2 identify the training data by track alone.
    track_ids = torch.tensor(description.trained_tracks, dtype=torch.int64)
    policy.trained_on = weights.pop(_TRAINED_ON, track_ids).numpy()
    signatures = (weights.pop(name).numpy() for name in _SIGNATURES if name in weights)
    policy.trained_frames, reference = FrameIndex(*signatures), weights.pop(_REFERENCE, None)
    if description.version == 1:  # its stddev was constant, at a new head's initial value
        weights |= policy.get_submodule("head.spread").state_dict(prefix="head.spread.")
    try:
        policy.load_state_dict(weights)
    except RuntimeError:
        name = policy.network.backbone
        raise DataError(f"{path} has weights that do not fit the {name} network") from None
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise DataError(f"{path} has weights that are not finite")
    return StoredPolicy(policy, path, reference)


def _resolve_network(
    description: Description, backbone: Source | None, path: Path
) -> NetworkConfig:
    stored = description.backbone
    if is_user_code(stored) and not (backbone and is_user_code(backbone)):
        raise ConfigError(
            f"{path} has the user-defined backbone {stored!r}; to execute that code, "
            "name it with --network.backbone (in Python: backbone=)"
        )
    if not is_user_code(stored) and get_source_name(backbone or stored) != stored:
        raise ConfigError(f"network.backbone must stay {stored}, which the policy was trained with")
    values = description.model_dump(include=set(NetworkConfig.model_fields))
    return validate_model(NetworkConfig, values | {"backbone": backbone or stored}, path, DataError)
