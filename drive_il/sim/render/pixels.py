"""Colours. A packed pixel has 10 bits per channel, so that four pixels add without a carry."""

from typing import Any

import numpy as np

from drive_il.kernels.language import (
    KernelArray,
    clamp,
    f32,
    get_block_columns,
    get_block_rows,
    get_thread_column,
    get_thread_row,
    kernel_function,
    lerp,
)

type Color = tuple[Any, Any, Any]  # float32 RGB, from 0 to 255

ROUNDING = f32(0.5), f32(0.5), f32(0.5)
_CHANNEL_ONES = 1 | 1 << 10 | 1 << 20


@kernel_function
def load_color(field: KernelArray) -> Color:
    """Return a record's RGB field as scalars, which a loop need not read from memory again."""
    return field[0], field[1], field[2]


@kernel_function
def add_scaled(color: Color, other: Color, weight: Any) -> Color:
    """Return `color` + `weight` × `other`."""
    return color[0] + weight * other[0], color[1] + weight * other[1], color[2] + weight * other[2]


@kernel_function
def mix_colors(start: Color, end: Color, weight: Any) -> Color:
    """Interpolate linearly from `start` to `end`."""
    red, green = lerp(start[0], end[0], weight), lerp(start[1], end[1], weight)
    return red, green, lerp(start[2], end[2], weight)


@kernel_function
def pack_color(color: Color) -> Any:
    """Round and clamp the channels, and return them as one int32."""
    return truncate_color(add_scaled(color, ROUNDING, f32(1)))


@kernel_function
def truncate_color(color: Color) -> Any:
    """`pack_color` for a colour that already includes `ROUNDING`."""
    return np.int32(_quantize(color[0]) | _quantize(color[1]) << 10 | _quantize(color[2]) << 20)


@kernel_function
def _quantize(channel: Any) -> Any:
    return np.int32(clamp(channel, f32(0), f32(255)))


@kernel_function
def unpack_color(pixel: Any) -> Color:
    return f32(pixel & 255), f32(pixel >> 10 & 255), f32(pixel >> 20 & 255)


@kernel_function
def divide_by_four(total: Any) -> Any:
    """Return the rounded mean of four packed pixels, from their sum."""
    return np.int32(total + 2 * _CHANNEL_ONES) >> 2 & 255 * _CHANNEL_ONES


@kernel_function
def write_frame(pixels: KernelArray, frame: KernelArray) -> None:
    """Unpack (H, W or more) pixels to the (H, 3 W) bytes of `frame`."""
    for row in range(get_thread_row(), frame.shape[0], get_block_rows()):
        for column in range(get_thread_column(), frame.shape[1] // 3, get_block_columns()):
            pixel = pixels[row, column]
            frame[row, 3 * column] = np.uint8(pixel)
            frame[row, 3 * column + 1] = np.uint8(pixel >> 10)
            frame[row, 3 * column + 2] = np.uint8(pixel >> 20)
