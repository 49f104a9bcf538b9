"""Runs a policy's preprocessing and backbone with the kernels, on `get_thread_count()` threads."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from torch import nn

from drive_il.kernels.vectors import VECTOR_SIZE
from drive_il.policy.cpu.kernels import apply_dense_layer, convolve_frames
from drive_il.policy.cpu.layers import Layer, UnsupportedLayerError, read_dense_layer, read_network
from drive_il.policy.cpu.layout import TILE_SIZE, Layout, create_layout, pack_weights
from drive_il.policy.cpu.snapshot import ModuleSnapshot
from drive_il.policy.preprocessing import Preprocessor
from drive_il.runtime.parallelism import run_parts

_FRAMES_PER_PASS = 66  # whole tiles of the dense kernel; it limits the memory of its input
_MIN_VALUES_PER_THREAD = 45_000  # of the backbone's input; below it, a thread's wake-up dominates


class _Plan(NamedTuple):
    """The kernels' arguments. They are valid while `snapshot` matches the modules."""

    snapshot: ModuleSnapshot
    mask: NDArray[np.float32]  # (height, 3 width)
    layout: Layout
    weights: NDArray[np.float32]
    dense_layers: list[Layer]


# Outside the modules, so that copying or pickling a policy does not include its plan.
_plans = WeakKeyDictionary[nn.Module, _Plan]()


def _get_plan(preprocessor: Preprocessor, backbone: nn.Module) -> _Plan:
    if type(backbone) is not nn.Sequential:
        raise UnsupportedLayerError(backbone)
    modules, plan = [preprocessor, *backbone], _plans.get(backbone)
    if plan is None or not plan.snapshot.matches(modules):
        network, mask = read_network(backbone), np.ascontiguousarray(preprocessor.mask.numpy())
        plan = _plans[backbone] = _Plan(
            ModuleSnapshot(modules),
            mask.reshape(len(mask), -1),
            create_layout(network, mask),
            pack_weights(network.convolutions),
            network.dense_layers,
        )
    return plan


def compute_features(
    preprocessor: Preprocessor, backbone: nn.Module, frames: NDArray[np.uint8]
) -> NDArray[np.float32] | None:
    """Return the (N, F) features of (N, H, W, 3) `frames`; None if `backbone` is unsupported."""
    try:
        _, mask, layout, weights, dense_layers = _get_plan(preprocessor, backbone)
    except UnsupportedLayerError:
        return None
    crop = preprocessor.compute_crop(frames.shape)
    features = np.empty((len(frames), len(dense_layers[-1].weight)), np.float32)

    def compute_part(part_index: int, part: range) -> None:
        buffer = np.zeros(layout.buffer_size, np.float32)
        scratch = buffer, np.empty(TILE_SIZE * VECTOR_SIZE, np.float32)
        for start in part[::_FRAMES_PER_PASS]:
            stop = min(start + _FRAMES_PER_PASS, part.stop)
            batch = frames[start:stop]
            if not batch.flags.carray:  # Numba would compile again for another kind of array
                batch = batch.copy()
            values = np.empty((len(batch), len(layout.feature_indices)), np.float32)
            batch = batch.reshape(*batch.shape[:2], -1)
            convolve_frames(batch, crop, mask, layout[:4], weights, scratch, values)
            for layer in dense_layers:
                values = _apply_layer(layer, values)
            features[start:stop] = values

    run_parts(compute_part, len(frames), len(frames) * mask.size // _MIN_VALUES_PER_THREAD)
    return features


def apply_linear(module: nn.Linear, inputs: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return `module`'s output for (N, F) `inputs`, without torch's threads and overhead."""
    return _apply_layer(read_dense_layer(module), inputs)


def _apply_layer(layer: Layer, inputs: NDArray[np.float32]) -> NDArray[np.float32]:
    if layer.weight.shape[1] != inputs.shape[1]:
        raise ValueError(f"weights of shape {layer.weight.shape} do not fit inputs {inputs.shape}")
    outputs = np.empty((len(inputs), len(layer.weight)), np.float32)
    apply_dense_layer(inputs, layer.weight, layer.bias, int(layer.activation), outputs)
    return outputs
