"""Keeps a dataset's frames in GPU memory, also from one DAgger round to the next."""

import math
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from drive_il.augment.side_views import CAMERAS
from drive_il.data.aggregate import AggregatedDataset
from drive_il.data.preprocessing import PreprocessedDataset
from drive_il.runtime.devices import get_free_bytes

RESIDENT_FRACTION = 0.6  # of the free memory; the rest is for the network and the batches
_BYTES_PER_COPY = 16 * 1024**2

# The frames of each part, as a view of the last tensor that included it.
_resident_parts: WeakKeyDictionary[PreprocessedDataset, Tensor] = WeakKeyDictionary()


def load_resident_frames(
    data: AggregatedDataset, has_side_cameras: bool, device: torch.device
) -> Tensor | None:
    """Return (cameras, N, H, W, 3) uint8 frames on `device`, or None if they do not fit.

    The cameras are in the order of `CAMERAS`. The frames stay on the device for as long as
    `data.parts` exist, and a later call copies them from there if both tensors fit.
    """
    counts = [len(part.steering) for part in data.parts]
    shape = len(CAMERAS) if has_side_cameras else 1, sum(counts), *data.camera.frame_shape
    required_bytes = math.prod(shape) / RESIDENT_FRACTION
    if required_bytes > get_free_bytes(device):
        for part in data.parts:
            _resident_parts.pop(part, None)
        if required_bytes > get_free_bytes(device):
            return None
    frames = torch.empty(shape, dtype=torch.uint8, device=device)
    targets = frames.split(counts, dim=1)
    for part, target in zip(data.parts, targets, strict=True):
        previous = _resident_parts.get(part)
        if previous is not None and previous.shape == target.shape:
            target.copy_(previous)
        else:
            _upload_part(part, target)
        _resident_parts[part] = target
    return frames


def _upload_part(part: PreprocessedDataset, target: Tensor) -> None:
    _, frame_count, *frame_shape = target.shape
    chunk_size = max(1, _BYTES_PER_COPY // math.prod(frame_shape))
    buffer = np.empty((chunk_size, *frame_shape), np.uint8)
    for frames, camera in zip(target, CAMERAS, strict=False):
        for start in range(0, frame_count, chunk_size):
            positions = np.arange(min(chunk_size, frame_count - start))
            part.read_into(buffer, positions, start + positions, camera)
            frames[start : start + chunk_size] = torch.from_numpy(buffer[: len(positions)])
