"""Everything above the horizon: a gradient, and hills at infinity."""

from typing import Any

import numpy as np

from drive_il.kernels.language import (
    KernelArray,
    clamp,
    f32,
    get_block_columns,
    get_block_rows,
    get_block_size,
    get_thread_column,
    get_thread_index,
    get_thread_row,
    kernel_function,
    sqrt,
)
from drive_il.sim.render.pixels import load_color, mix_colors, pack_color
from drive_il.sim.render.view import Eye, Optics, Tilt, ray_from_pixel

_MEAN_SKYLINE_RAD = f32(0.05)

type Complex = tuple[Any, Any]  # float32 real and imaginary parts


@kernel_function
def compute_skyline(optics: Optics, car: Any, eye: Eye, tilt: Tilt, skyline: KernelArray) -> None:
    """Write the (W,) heights of the hills above the horizon, in rows.

    The height is Σ Im(c zʰ) over `SKYLINE_HARMONICS`, where z is the bearing as a unit complex
    number. Hills are low, so each column is given the bearing that it has on the horizon.
    """
    sin, cos, forward = car.skyline_sin, car.skyline_cos, f32(1) / tilt[0][0]
    c2, c5, c11, c23 = (cos[0], sin[0]), (cos[1], sin[1]), (cos[2], sin[2]), (cos[3], sin[3])
    for column in range(get_thread_index(), len(skyline), get_block_size()):
        right = (f32(np.int32(column)) - optics.center_column) / optics.focal_px
        length = sqrt(forward * forward + right * right)
        z = _multiply((eye[2], eye[3]), (forward / length, right / length))
        z2 = _multiply(z, z)
        z5 = _multiply(_multiply(z2, z2), z)
        z11 = _multiply(_multiply(z5, z5), z)
        z23 = _multiply(_multiply(z11, z11), z)
        waves = (
            _multiply(c2, z2)[1]
            + _multiply(c5, z5)[1]
            + _multiply(c11, z11)[1]
            + _multiply(c23, z23)[1]
        )
        skyline[column] = (_MEAN_SKYLINE_RAD + waves) * optics.focal_px * length


@kernel_function
def _multiply(a: Complex, b: Complex) -> Complex:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


@kernel_function
def shade_sky(
    optics: Optics, car: Any, tilt: Tilt, skyline: KernelArray, row_count: int, pixels: KernelArray
) -> None:
    """Overwrite the pixels at or above the horizon, which lie in the first `row_count` rows."""
    horizon, zenith, hills = load_color(car.horizon), load_color(car.zenith), load_color(car.hills)
    for row in range(get_thread_row(), row_count, get_block_rows()):
        for column in range(get_thread_column(), len(skyline), get_block_columns()):
            rise = -ray_from_pixel(optics, tilt, f32(np.int32(column)), f32(row))[2] / tilt[0][0]
            x = min(f32(4) * rise, f32(3))
            tanh = min(x * (f32(15) + x * x) / (f32(15) + f32(6) * x * x), f32(1))  # Padé's
            rise_px = rise * optics.focal_px
            coverage = clamp(skyline[column] - rise_px + f32(0.5), f32(0), f32(1))
            sky = pack_color(mix_colors(mix_colors(horizon, zenith, tanh), hills, coverage))
            ground = pixels[row, column]
            pixels[row, column] = sky if rise_px > f32(-1e-3) else ground
