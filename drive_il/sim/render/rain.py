"""Falling rain: pale streaks over the finished frame, different at every step."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drive_il.kernels.language import (
    KernelArray,
    f32,
    get_block_size,
    get_thread_index,
    kernel_function,
)
from drive_il.sim.render.pixels import load_color, mix_colors, pack_color, unpack_color

_PATTERN_COUNT = 61
_PATTERNS_PER_M = 17
_ROW, _COLUMN, _OPACITY = range(3)


@lru_cache(4)
def create_rain_patterns(width: int, height: int) -> NDArray[np.float32]:
    """Return (patterns, pixels, 3) rows, columns and opacities. A repeated pixel's opacity is 0."""
    rng, shape = np.random.default_rng(0), (_PATTERN_COUNT, width // 3, 1)
    along = np.arange(max(2, height // 9))
    row = (rng.integers(height, size=shape) + along) % height
    column = rng.integers(width, size=shape) + along * rng.normal(0.25, 0.06, shape)
    pixels = np.sort((row * width + column.astype(int) % width).reshape(_PATTERN_COUNT, -1))
    opacity = rng.uniform(0.15, 0.45, height * width)[pixels] * (np.diff(pixels, prepend=-1) > 0)
    return np.stack([*np.divmod(pixels, width), opacity], axis=-1, dtype=np.float32)


@kernel_function
def draw_rain(patterns: KernelArray, car: Any, station_m: float, pixels: KernelArray) -> None:
    """Blend the pattern that `station_m` selects into `pixels`."""
    pattern, color = np.int64(station_m * _PATTERNS_PER_M) % _PATTERN_COUNT, load_color(car.rain)
    for index in range(get_thread_index(), patterns.shape[1], get_block_size()):
        opacity = patterns[pattern, index, _OPACITY]
        if opacity > f32(0):
            row = np.uint32(patterns[pattern, index, _ROW])
            column = np.uint32(patterns[pattern, index, _COLUMN])
            pixels[row, column] = pack_color(
                mix_colors(unpack_color(pixels[row, column]), color, opacity)
            )
