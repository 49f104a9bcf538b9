"""The smooth quantities of the ground at the points of the `SampleGrid`.

Loops that gather from maps are separate from those that vectorize.
"""

from typing import Any, NamedTuple

import numpy as np

from drive_il.kernels.language import (
    KernelArray,
    clamp,
    f32,
    get_block_size,
    get_thread_index,
    kernel_function,
    lerp,
    sqrt,
)
from drive_il.sim.render.lighting import compute_light, compute_transmittance
from drive_il.sim.render.noise_texture import locate_texel, sample_noise
from drive_il.sim.render.road_map import (
    SOLID,
    RoadMaps,
    find_sample,
    locate_cell,
    look_up_road,
)
from drive_il.sim.render.sample_grid import MIN_HORIZON_DISTANCE_PX, SampleGrid
from drive_il.sim.render.shadow_map import ShadowMaps, look_up_shade
from drive_il.sim.render.view import Eye, Optics, Tilt, ray_from_pixel

# The planes of the float32 samples. The first are results: `HAZE` is an opacity, `SHARPNESS` is
# pixel footprints per lane, and `SHADE` is to be clamped to [0, 1] after interpolation.
HAZE, LIGHT, ACROSS, PAINT, GRAIN, SHADE, SHARPNESS, INVERSE_DEPTH = range(8)
# `_SHIFTED_ACROSS` starts one grid row later, so that every sample has four neighbours in memory.
_X, _Y, _TEXEL_X, _TEXEL_Y, _WEAR, _SHIFTED_ACROSS = range(8, 14)
SAMPLE_PLANE_COUNT = 14
_CELL, _TEXEL = range(2)  # the planes of the int32 indices
INDEX_PLANE_COUNT = 2

# A little wider than a pixel, as through a lens: a box of one pixel still leaves stair steps.
_FOOTPRINT_PX = f32(1.3)
_PAINT_PER_WEAR = f32(40)


class Ground(NamedTuple):
    """The constant inputs of a fleet's ground."""

    grid: SampleGrid
    roads: RoadMaps
    shadows: ShadowMaps
    noise: KernelArray


@kernel_function
def cast_rays(
    ground: Ground,
    optics: Optics,
    car: Any,
    eye: Eye,
    tilt: Tilt,
    samples: KernelArray,
    indices: KernelArray,
) -> None:
    """Intersect each sample's ray with the ground, which is the plane `eye`'s height below it."""
    pixels, levels, cells = (
        ground.grid.pixels,
        ground.grid.noise_levels,
        ground.roads.grids[car.track],
    )
    extent = cells.x, cells.y, cells.columns, cells.rows
    eye_x, eye_y, cos, sin, height_m = eye
    ambient, visibility_m = car.ambient, car.visibility_m
    min_down = f32(MIN_HORIZON_DISTANCE_PX) * tilt[0][0] / optics.focal_px
    for index in range(get_thread_index(), len(levels), get_block_size()):
        forward, right, down = ray_from_pixel(optics, tilt, pixels[0, index], pixels[1, index])
        inverse_depth = max(down, min_down) / height_m
        forward, right = forward / inverse_depth, right / inverse_depth
        transmittance = compute_transmittance(abs(forward), visibility_m)
        light = compute_light(ambient, forward + optics.forward_m, right + optics.right_m)
        x, y = eye_x + forward * cos - right * sin, eye_y + forward * sin + right * cos
        texel, texel_x, texel_y = locate_texel(levels[index], x, y)
        cell, x, y = locate_cell(extent, x, y)
        samples[INVERSE_DEPTH, index], samples[HAZE, index] = (
            inverse_depth,
            f32(1) - transmittance,
        )
        samples[LIGHT, index], samples[_X, index], samples[_Y, index] = light * transmittance, x, y
        samples[_TEXEL_X, index], samples[_TEXEL_Y, index] = texel_x, texel_y
        indices[_CELL, index], indices[_TEXEL, index] = cell, texel


@kernel_function
def look_up_maps(ground: Ground, car: Any, samples: KernelArray, indices: KernelArray) -> None:
    """Read the maps at the points of `cast_rays`. Each thread reads only what it has written."""
    roads, sample_count = ground.roads, len(ground.grid.noise_levels)
    first_cell, track, shift = roads.grids[car.track].start, car.track, ground.grid.column_count
    # Short loops overlap the cache misses of many samples.
    for index in range(get_thread_index(), sample_count, get_block_size()):
        indices[_CELL, index] = roads.cells[np.uint64(first_cell + indices[_CELL, index])]
    for index in range(get_thread_index(), sample_count, get_block_size()):
        cell = np.uint32(indices[_CELL, index])
        indices[_CELL, index] = find_sample(roads, cell, samples[_X, index], samples[_Y, index])
    for index in range(get_thread_index(), sample_count, get_block_size()):
        line_sample = np.uint32(indices[_CELL, index])
        across, paint, wear = look_up_road(
            roads, line_sample, samples[_X, index], samples[_Y, index]
        )
        samples[ACROSS, index], samples[PAINT, index], samples[_WEAR, index] = across, paint, wear
        samples[_SHIFTED_ACROSS, np.uint64(index + shift)] = across
    for index in range(get_thread_index(), sample_count, get_block_size()):
        x, y = samples[_TEXEL_X, index], samples[_TEXEL_Y, index]
        samples[GRAIN, index] = sample_noise(ground.noise, indices[_TEXEL, index], x, y)
    if car.shadow > f32(0):
        for index in range(get_thread_index(), sample_count, get_block_size()):
            shade = look_up_shade(ground.shadows, track, samples[_X, index], samples[_Y, index])
            # A ramp from 0.4 to 0.6, perturbed by the grain.
            samples[SHADE, index] = shade * (f32(5) + f32(1.25) * samples[GRAIN, index]) - f32(2)


@kernel_function
def finish_samples(grid: SampleGrid, car: Any, samples: KernelArray) -> None:
    """Apply the wear and the texture's contrast, and measure the gradient of `across`."""
    weights, shift, half_road = grid.gradient_weights, grid.column_count, car.half_road
    worn_share, road_grain, verge_grain = car.worn_share, car.road_grain, car.verge_grain
    for index in range(get_thread_index(), weights.shape[1], get_block_size()):
        across, grain = samples[ACROSS, index], samples[GRAIN, index]
        above = samples[_SHIFTED_ACROSS, index] - across
        below = samples[_SHIFTED_ACROSS, np.uint64(index + 2 * shift)] - across
        left = samples[_SHIFTED_ACROSS, np.uint64(index + shift - 1)] - across
        right = samples[_SHIFTED_ACROSS, np.uint64(index + shift + 1)] - across
        vertical = weights[0, index] * above + weights[1, index] * below
        horizontal = weights[2, index] * left + weights[3, index] * right
        slope = sqrt(vertical * vertical + horizontal * horizontal + f32(1e-8))
        wear = samples[_WEAR, index] - worn_share + f32(0.015) * grain  # for rough edges
        paint = min(samples[PAINT, index], max(wear * _PAINT_PER_WEAR, f32(-SOLID)))
        off_road = clamp((abs(across) - half_road) * f32(4), f32(0), f32(1))
        samples[SHARPNESS, index], samples[PAINT, index] = f32(1) / (_FOOTPRINT_PX * slope), paint
        samples[GRAIN, index] = grain * lerp(road_grain, verge_grain, off_road)
