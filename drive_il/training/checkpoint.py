"""Checkpoints: the weights, the optimizer and the `TrainingState`, with nothing pickled."""

import json
from collections import defaultdict
from pathlib import Path

from pydantic import BaseModel
from torch import Tensor

from drive_il.policy.policy import Policy
from drive_il.policy.storage import copy_weights
from drive_il.policy.tensor_file import read_tensor_file, write_tensor_file
from drive_il.runtime.errors import DataError, InputError
from drive_il.storage.versioned_json import parse_versioned_json
from drive_il.training.state import CurvePoint, TrainingState

FORMAT_VERSION = 2

OptimizerState = dict[int, dict[str, Tensor]]  # by the parameter's index


class _CheckpointMetadata(BaseModel):
    step: int
    curve: list[CurvePoint]
    nll_sum: float
    is_finished: bool = False


def save_checkpoint(
    path: Path, policy: Policy, optimizer: OptimizerState, state: TrainingState
) -> None:
    """Write one safetensors file, atomically."""
    tensors = {f"policy/{name}": tensor for name, tensor in copy_weights(policy).items()}
    for index, values in optimizer.items():
        tensors |= {f"{index}/{name}": value.cpu().contiguous() for name, value in values.items()}
    metadata = {"version": FORMAT_VERSION, **vars(state), "nll_sum": float(state.nll_sum)}
    path.parent.mkdir(exist_ok=True)
    write_tensor_file(path, json.dumps(metadata), tensors)


def load_checkpoint(path: Path, policy: Policy) -> tuple[OptimizerState, TrainingState]:
    """Load the weights into `policy`, and return the optimizer's and the training's state."""
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    try:
        text, tensors, is_intact = read_tensor_file(path)
        metadata = parse_versioned_json(_CheckpointMetadata, text, FORMAT_VERSION, path)
        if is_intact is False:
            raise ValueError
        for key, tensor in tensors.items():
            group, _, name = key.partition("/")
            groups[group][name] = tensor
        policy.load_state_dict(groups.pop("policy", {}))
    except InputError:
        raise
    except (ValueError, RuntimeError):
        raise DataError(
            f"{path} is damaged; delete it, and --resume redoes that training"
        ) from None
    optimizer = {int(index): values for index, values in groups.items()}
    return optimizer, TrainingState(**dict(metadata))
