"""The memory layout of one frame's activations, and the tiles of pixels that compute them.

All images are (height, width, channels) ranges of one flat buffer, surrounded by the zero padding
of the convolution that reads them. An output pixel that depends only on masked pixels is the same
for every frame, so its tile is computed only for the first.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from drive_il.kernels.vectors import VECTOR_SIZE
from drive_il.policy.cpu.layers import Activation, Layer, Network, UnsupportedLayerError

TILE_SIZE = 6  # pixels; their sums take 12 of AVX2's 16 registers
SPARSE_SPAN = 3 * VECTOR_SIZE  # the inputs per bit mask; it divides a row of 3 pixels
_SPARSE_CHANNEL_COUNTS = 3 * VECTOR_SIZE, 4 * VECTOR_SIZE
TILE = np.dtype(
    [
        ("sources", "i8", TILE_SIZE),  # the buffer index of each pixel's receptive field
        ("targets", "i8", TILE_SIZE),  # the buffer index of each pixel's first output channel
        ("first_row", "i8"),  # the rows of the filter that reach more than padding
        ("stop_row", "i8"),
    ]
)
CONVOLUTION = np.dtype(
    [
        ("first_weight", "i8"),  # the index in the packed weights
        ("block_size", "i8"),  # the count of packed values for `VECTOR_SIZE` output channels
        ("channel_count", "i8"),
        ("row_count", "i8"),  # of the filter
        ("row_length", "i8"),  # the count of input values under one row of the filter
        ("row_stride", "i8"),  # the count of values in one row of the padded input
        ("first_tile", "i8"),
        ("first_variable_tile", "i8"),
        ("stop_tile", "i8"),
        ("activation", "i8"),
        ("has_sparse_kernel", "?"),  # whether the inputs that are zero can be skipped
    ],
    align=True,
)


class Layout(NamedTuple):
    """It depends on the layers' shapes and on the mask, and not on the weights."""

    convolutions: NDArray[Any]  # of `CONVOLUTION`
    tiles: NDArray[Any]  # of `TILE`
    resized_size: tuple[int, int]  # (0, 0) if the input is not resized
    feature_indices: NDArray[np.uint32]  # the last image's buffer indices, in `nn.Flatten`'s order
    buffer_size: int


def create_layout(network: Network, mask: NDArray[np.float32]) -> Layout:
    """Return the layout for an input with this (height, width, 3) `mask`.

    Raises:
        UnsupportedLayerError: The first convolution has padding, a convolution has fewer than
            `VECTOR_SIZE` output channels, or the layers' shapes do not match.
    """
    layers, resized_size, is_variable = network.convolutions, network.resized_size, mask.any(axis=2)
    indices = _allocate_image(0, mask.shape, (0, 0))
    if resized_size:
        is_variable = np.ones(resized_size, bool)
        indices = _allocate_image(indices.size, (*resized_size, 3), (0, 0))
    paddings = [layer.padding for layer in layers] + [(0, 0)]
    if any(paddings[0]):
        raise UnsupportedLayerError(layers[0])

    convolutions, tiles, weight_count = [], list[Any](), 0
    for layer, next_padding in zip(layers, paddings[1:], strict=True):
        shape, stride, padding = layer.weight.shape, layer.stride, layer.padding
        channel_count, row_count, column_count, input_count = shape
        if channel_count < VECTOR_SIZE or input_count != indices.shape[2]:
            raise UnsupportedLayerError(shape)
        input_height = len(is_variable)
        padded = np.pad(is_variable, np.transpose([padding, padding]))
        windows = sliding_window_view(padded, (row_count, column_count))[:: stride[0], :: stride[1]]
        is_variable = windows.any(axis=(2, 3))
        height, width = is_variable.shape
        outputs = _allocate_image(indices.max() + 1, (height, width, channel_count), next_padding)
        sources = indices[:: stride[0], :: stride[1], 0]
        targets = outputs[next_padding[0] :, next_padding[1] :, 0]

        tile_bounds = [len(tiles)]
        for selection in (~is_variable, is_variable):
            for rows, columns in _group_pixels(selection):
                first_row = max(0, padding[0] - rows[-1] * stride[0])
                stop_row = min(row_count, input_height + padding[0] - rows[0] * stride[0])
                tiles.append((sources[rows, columns], targets[rows, columns], first_row, stop_row))
            tile_bounds.append(len(tiles))
        row_length = column_count * input_count
        block_size = (1 + row_count * row_length) * VECTOR_SIZE
        sizes = block_size, channel_count, row_count, row_length, indices[0].size
        has_sparse_kernel = (
            layer.activation is Activation.RELU
            and channel_count in _SPARSE_CHANNEL_COUNTS
            and row_length % SPARSE_SPAN == 0
        )
        convolutions.append(
            (weight_count, *sizes, *tile_bounds, layer.activation, has_sparse_kernel)
        )
        weight_count += math.ceil(channel_count / VECTOR_SIZE) * block_size
        indices = outputs
    return Layout(
        np.array(convolutions, CONVOLUTION),
        np.array(tiles, TILE),
        resized_size or (0, 0),
        indices.transpose(2, 0, 1).ravel().astype(np.uint32),
        int(indices.max()) + 1,
    )


def pack_weights(layers: list[Layer]) -> NDArray[np.float32]:
    """Return, for each block of channels, a vector of biases and then one of weights per input."""
    blocks = []
    for layer in layers:
        table = np.column_stack([layer.bias, layer.weight.reshape(len(layer.bias), -1)])
        for start in range(0, len(table), VECTOR_SIZE):
            blocks.append(table[: start + VECTOR_SIZE][-VECTOR_SIZE:].T)  # the last may overlap
    # Unlike NumPy, torch aligns memory to cache lines.
    return torch.from_numpy(np.concatenate(blocks).ravel()).clone().numpy()


def _allocate_image(start: int, shape: tuple[int, ...], padding: tuple[int, int]) -> NDArray[Any]:
    """Return the buffer index of each value of a padded image."""
    padded_shape = shape[0] + 2 * padding[0], shape[1] + 2 * padding[1], shape[2]
    return start + np.arange(math.prod(padded_shape)).reshape(padded_shape)


def _group_pixels(selection: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return the (tiles, 2, `TILE_SIZE`) rows and columns. The last pixel fills the last tile."""
    pixels = np.argwhere(selection)
    pixels = np.pad(pixels, ((0, -len(pixels) % TILE_SIZE), (0, 0)), "edge")
    return pixels.reshape(-1, TILE_SIZE, 2).transpose(0, 2, 1)
