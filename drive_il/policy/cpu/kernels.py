"""Kernels for convolutions and dense layers. A frame's result does not depend on its batch."""

from typing import Any

import numpy as np

from drive_il.kernels.cpu import host_function
from drive_il.kernels.language import KernelArray, f32, kernel_function, lerp
from drive_il.kernels.vectors import (
    VECTOR_SIZE,
    add_product,
    find_lowest_bit,
    find_nonzero_lanes,
    load_vector,
    rectify_vector,
    store_vector,
)
from drive_il.policy.cpu.layers import Activation
from drive_il.policy.cpu.layout import SPARSE_SPAN, TILE_SIZE
from drive_il.policy.preprocessing import Crop, standardize_frame

_RELU, _ELU = int(Activation.RELU), int(Activation.ELU)
_MAX_SPARSE_DENSITY = 0.35  # above it, the dense kernel is faster


@host_function
def convolve_frames(
    frames: KernelArray,
    crop: Crop,
    mask: KernelArray,
    layout: Any,
    weights: KernelArray,
    scratch: tuple[KernelArray, KernelArray],
    features: KernelArray,
) -> None:
    """Preprocess (N, H, 3 W) `frames`, convolve them, and write the flattened (N, F) `features`.

    Args:
        layout: The first four fields of a `Layout`.
        weights: The result of `pack_weights`.
        scratch: The zeroed buffer of the layout, and a tile of sums.
    """
    convolutions, tiles, (resized_height, resized_width), feature_indices = layout
    buffer, sums = scratch
    image = buffer[: mask.size].reshape(mask.shape)
    for index in range(len(frames)):
        standardize_frame(crop, frames[index], mask, image)
        _resize_image(image, buffer[mask.size :], resized_height, resized_width)
        for layer in convolutions:
            first_tile = layer.first_variable_tile if index else layer.first_tile
            variable_tiles = tiles[layer.first_variable_tile : layer.stop_tile]
            is_sparse = layer.has_sparse_kernel and _is_input_sparse(layer, variable_tiles, buffer)
            stop_tile = layer.first_variable_tile if is_sparse else layer.stop_tile
            _convolve_dense(layer, tiles[first_tile:stop_tile], weights, buffer, sums)
            # A constant argument removes the branch from the inlined inner loop.
            if is_sparse and layer.channel_count == 3 * VECTOR_SIZE:
                _convolve_sparse(layer, variable_tiles, weights, buffer, np.bool_(False))
            elif is_sparse:
                _convolve_sparse(layer, variable_tiles, weights, buffer, np.bool_(True))
        for feature in range(len(feature_indices)):
            features[index, feature] = buffer[feature_indices[feature]]


@kernel_function
def _is_input_sparse(layer: Any, tiles: KernelArray, buffer: KernelArray) -> bool:
    """Estimate the input's density from one row of one receptive field per tile."""
    nonzero_count = 0
    for tile in tiles:
        start = tile.sources[TILE_SIZE // 2] + layer.row_count // 2 * layer.row_stride
        for column in range(layer.row_length):
            nonzero_count += buffer[np.uint64(start + column)] != 0
    return nonzero_count < _MAX_SPARSE_DENSITY * len(tiles) * layer.row_length


@kernel_function
def _convolve_sparse(
    layer: Any,
    tiles: KernelArray,
    weights: KernelArray,
    buffer: KernelArray,
    has_fourth_block: np.bool_,
) -> None:
    """Compute one pixel at a time, from its nonzero inputs: about a fifth after a trained ReLU."""
    block_size, row_length, row_count = layer.block_size, layer.row_length, layer.row_count
    for row in range(row_count):  # outermost, so that one row's weights stay in the L1 cache
        previous_target, first_bias, row_offset = -1, layer.first_weight, row * layer.row_stride
        for tile in tiles:
            for pixel in range(TILE_SIZE):
                target = tile.targets[pixel]
                if target == previous_target:  # it only fills the last tile
                    break
                previous_target = target
                if row == 0:
                    for block in range(3 + has_fourth_block):
                        bias = load_vector(weights, first_bias + block * block_size)
                        store_vector(buffer, target + block * VECTOR_SIZE, bias)
                sum0 = load_vector(buffer, target)
                sum1 = load_vector(buffer, target + VECTOR_SIZE)
                sum2 = load_vector(buffer, target + 2 * VECTOR_SIZE)
                sum3 = load_vector(buffer, target + 3 * VECTOR_SIZE * has_fourth_block)
                for column in range(0, row_length, SPARSE_SPAN):
                    source = tile.sources[pixel] + row_offset + column
                    first_weight = first_bias + (1 + row * row_length + column) * VECTOR_SIZE
                    bits = 0
                    for bit in range(0, SPARSE_SPAN, VECTOR_SIZE):
                        bits |= find_nonzero_lanes(load_vector(buffer, source + bit)) << bit
                    while bits:
                        bit = find_lowest_bit(bits)
                        bits &= bits - 1
                        start, index = first_weight + bit * VECTOR_SIZE, source + bit
                        sum0 = add_product(sum0, load_vector(weights, start), buffer, index)
                        start += block_size
                        sum1 = add_product(sum1, load_vector(weights, start), buffer, index)
                        start += block_size
                        sum2 = add_product(sum2, load_vector(weights, start), buffer, index)
                        if has_fourth_block:
                            start += block_size
                            sum3 = add_product(sum3, load_vector(weights, start), buffer, index)
                if row == row_count - 1:
                    sum0, sum1 = rectify_vector(sum0), rectify_vector(sum1)
                    sum2, sum3 = rectify_vector(sum2), rectify_vector(sum3)
                store_vector(buffer, target, sum0)
                store_vector(buffer, target + VECTOR_SIZE, sum1)
                store_vector(buffer, target + 2 * VECTOR_SIZE, sum2)
                if has_fourth_block:
                    store_vector(buffer, target + 3 * VECTOR_SIZE, sum3)


@kernel_function
def _convolve_dense(
    layer: Any, tiles: KernelArray, weights: KernelArray, buffer: KernelArray, sums: KernelArray
) -> None:
    """Compute one block of channels at a time, so that its weights stay in the L1 cache."""
    first_weight = layer.first_weight
    for block_start in range(0, layer.channel_count, VECTOR_SIZE):
        channel = min(block_start, layer.channel_count - VECTOR_SIZE)
        for tile in tiles:
            _convolve_tile(layer, tile, weights, first_weight, buffer, sums)
            _apply_activation(sums, layer.activation)
            for pixel in range(TILE_SIZE):
                vector = load_vector(sums, pixel * VECTOR_SIZE)
                store_vector(buffer, tile.targets[pixel] + channel, vector)
        first_weight += layer.block_size


@kernel_function
def _convolve_tile(
    layer: Any,
    tile: Any,
    weights: KernelArray,
    first_weight: int,
    buffer: KernelArray,
    sums: KernelArray,
) -> None:
    sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = load_vector(weights, first_weight)
    sources = tile.sources
    for row in range(tile.first_row, tile.stop_row):
        start = first_weight + (1 + row * layer.row_length) * VECTOR_SIZE
        for column in range(layer.row_length):
            vector = load_vector(weights, start + column * VECTOR_SIZE)
            offset = row * layer.row_stride + column
            sum0 = add_product(sum0, vector, buffer, sources[0] + offset)
            sum1 = add_product(sum1, vector, buffer, sources[1] + offset)
            sum2 = add_product(sum2, vector, buffer, sources[2] + offset)
            sum3 = add_product(sum3, vector, buffer, sources[3] + offset)
            sum4 = add_product(sum4, vector, buffer, sources[4] + offset)
            sum5 = add_product(sum5, vector, buffer, sources[5] + offset)
    store_vector(sums, 0 * VECTOR_SIZE, sum0)
    store_vector(sums, 1 * VECTOR_SIZE, sum1)
    store_vector(sums, 2 * VECTOR_SIZE, sum2)
    store_vector(sums, 3 * VECTOR_SIZE, sum3)
    store_vector(sums, 4 * VECTOR_SIZE, sum4)
    store_vector(sums, 5 * VECTOR_SIZE, sum5)


@kernel_function
def _apply_activation(values: KernelArray, activation: int) -> None:
    if activation == _RELU:
        for index in range(len(values)):
            values[index] = _compute_relu(values[index])
    elif activation == _ELU:
        for index in range(len(values)):
            negative = max(min(values[index], f32(0)), f32(-17))  # exp(-17) is below float32's ulp
            # The C library's expm1 would not vectorize. This is a series for 1/64 of the argument,
            # followed by expm1(2x) = expm1(x) (expm1(x) + 2).
            x = negative * f32(1 / 64)
            y = x + x * x * (f32(1 / 2) + x * (f32(1 / 6) + x * (f32(1 / 24) + x * f32(1 / 120))))
            for _ in range(6):
                y *= y + f32(2)
            values[index] = _compute_relu(values[index]) + y


@kernel_function
def _compute_relu(value: Any) -> Any:
    """Unlike `max` under `fastmath`, this propagates the NaN of a diverged network."""
    return (value + abs(value)) * f32(0.5)


@kernel_function
def _resize_image(image: KernelArray, resized: KernelArray, height: int, width: int) -> None:
    """Resize (H, 3 W) `image` into the start of the flat `resized`, as `nn.Upsample` does."""
    for row in range(height):
        top, bottom, row_weight = _locate_sample(row, height, len(image))
        for column in range(width):
            left, right, weight = _locate_sample(column, width, image.shape[1] // 3)
            for channel in range(3):
                first, second = np.uint64(3 * left + channel), np.uint64(3 * right + channel)
                upper = lerp(image[top, first], image[top, second], weight)
                lower = lerp(image[bottom, first], image[bottom, second], weight)
                target = np.uint64(3 * (row * width + column) + channel)
                resized[target] = lerp(upper, lower, row_weight)


@kernel_function
def _locate_sample(index: int, size: int, source_size: int) -> tuple[int, int, Any]:
    position = max((index + 0.5) * (source_size / size) - 0.5, 0.0)
    first = int(position)
    return first, min(first + 1, source_size - 1), f32(position - first)


@host_function
def apply_dense_layer(
    inputs: KernelArray,
    weight: KernelArray,
    bias: KernelArray,
    activation: int,
    outputs: KernelArray,
) -> None:
    """Set `outputs` to the activation of `inputs @ weight.T + bias`, in tiles of 3 × 3 sums."""
    last_frame, last_unit = len(inputs) - 1, len(weight) - 1
    for unit0 in range(0, len(weight), 3):
        unit1, unit2 = min(unit0 + 1, last_unit), min(unit0 + 2, last_unit)
        for frame0 in range(0, len(inputs), 3):
            frame1, frame2 = min(frame0 + 1, last_frame), min(frame0 + 2, last_frame)
            sums0 = sums1 = sums2 = f32(0), f32(0), f32(0)
            for index in range(weight.shape[1]):
                weights = weight[unit0, index], weight[unit1, index], weight[unit2, index]
                sums0 = _add_products(sums0, weights, inputs[frame0, index])
                sums1 = _add_products(sums1, weights, inputs[frame1, index])
                sums2 = _add_products(sums2, weights, inputs[frame2, index])
            outputs[frame0, unit0], outputs[frame0, unit1], outputs[frame0, unit2] = sums0
            outputs[frame1, unit0], outputs[frame1, unit1], outputs[frame1, unit2] = sums1
            outputs[frame2, unit0], outputs[frame2, unit1], outputs[frame2, unit2] = sums2
    for frame in range(len(outputs)):
        for unit in range(len(weight)):
            outputs[frame, unit] += bias[unit]
        _apply_activation(outputs[frame], activation)


@kernel_function
def _add_products(sums: Any, weights: Any, value: Any) -> Any:
    return sums[0] + weights[0] * value, sums[1] + weights[1] * value, sums[2] + weights[2] * value
