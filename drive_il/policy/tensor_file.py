"""The container of policies and checkpoints: safetensors with a description and a checksum."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor
from xxhash import xxh3_64

from drive_il.storage.files import write_bytes

_DESCRIPTION = "drive_il"
# A tensor, because safetensors writes several metadata keys in random order.
_CHECKSUM = "checksum"


class TensorFile(NamedTuple):
    """The content of a file, without its checksum tensor."""

    description: str
    tensors: dict[str, Tensor]
    is_intact: bool | None  # whether it matches its checksum; None if it has none


def write_tensor_file(path: Path, description: str, tensors: Mapping[str, Tensor]) -> None:
    """Write contiguous CPU tensors atomically. The same content gives the same bytes."""
    checksum = _compute_checksum(description, tensors)
    write_bytes(path, save({**tensors, _CHECKSUM: checksum}, {_DESCRIPTION: description}))


def read_tensor_file(path: Path) -> TensorFile:
    """Read a file. Check its format version before `is_intact`, which a newer one may fail.

    Raises:
        ValueError: It is not safetensors.
    """
    # safetensors raises no audit event, and a policy that an expert loads must be traced as input.
    sys.audit("open", str(path), "r", 0)
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            description = (file.metadata() or {}).get(_DESCRIPTION, "")
    except SafetensorError as error:
        raise ValueError(error) from None
    checksum = tensors.pop(_CHECKSUM, None)
    is_intact = checksum is not None and checksum.equal(_compute_checksum(description, tensors))
    return TensorFile(description, tensors, None if checksum is None else is_intact)


def _compute_checksum(description: str, tensors: Mapping[str, Tensor]) -> Tensor:
    checksum = xxh3_64(description.encode())
    for name, tensor in sorted(tensors.items()):
        if tensor.numel():
            checksum.update(tensor.flatten().view(torch.uint8).numpy())
        checksum.update(name.encode())
    return torch.tensor(list(checksum.digest()), dtype=torch.uint8)
