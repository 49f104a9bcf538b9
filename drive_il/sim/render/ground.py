"""Everything below the horizon: road, markings and verge.

The ground's samples are interpolated to every pixel row, and then along each *cell* of `CELL_PX`
pixels. Only edges and lines are computed for each pixel, as the fraction of its footprint that they
cover, which anti-aliases them at any distance.

LLVM tests every pair of input and output planes for overlap before a vectorized loop. So a loop
here either has few planes, or covers the whole frame.
"""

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
    lerp,
)
from drive_il.sim.render.ground_samples import (
    ACROSS,
    GRAIN,
    HAZE,
    INVERSE_DEPTH,
    LIGHT,
    PAINT,
    SHADE,
    SHARPNESS,
)
from drive_il.sim.render.pixels import ROUNDING, add_scaled, load_color, mix_colors, truncate_color
from drive_il.sim.render.road_map import SOLID, TYPICAL_DASH_PERIOD_M
from drive_il.sim.render.sample_grid import CELL_PX, SampleGrid
from drive_il.sim.render.view import Optics

# The cells have the planes of the samples' results. `combine_planes` reuses three for RGB.
_WEIGHT = INVERSE_DEPTH + 1
CELL_PLANE_COUNT = _WEIGHT + 1
_RED, _GREEN, _BLUE = HAZE, GRAIN, SHADE


@kernel_function
def interpolate_rows(grid: SampleGrid, samples: KernelArray, cells: KernelArray) -> None:
    """Interpolate the samples to the ground's pixel rows, with perspective correction."""
    width = grid.column_count
    for row in range(get_thread_row(), len(grid.upper_samples), get_block_rows()):
        first_sample, weight = grid.upper_samples[row], grid.lower_weights[row]
        for column in range(get_thread_column(), width, get_block_columns()):
            upper, cell = np.uint64(first_sample + column), np.uint64(row * width + column)
            lower = samples[INVERSE_DEPTH, np.uint64(first_sample + width + column)]
            inverse_depth = lerp(samples[INVERSE_DEPTH, upper], lower, weight)
            cells[INVERSE_DEPTH, cell], cells[_WEIGHT, cell] = (
                inverse_depth,
                weight * lower / inverse_depth,
            )
    for plane in range(INVERSE_DEPTH):
        for row in range(get_thread_row(), len(grid.upper_samples), get_block_rows()):
            first_sample = grid.upper_samples[row]
            for column in range(get_thread_column(), width, get_block_columns()):
                upper = samples[plane, np.uint64(first_sample + column)]
                lower = samples[plane, np.uint64(first_sample + width + column)]
                cell = np.uint64(row * width + column)
                cells[plane, cell] = lerp(upper, lower, cells[_WEIGHT, cell])


@kernel_function
def combine_planes(optics: Optics, car: Any, cells: KernelArray) -> None:
    """Apply the shadows to the light, and the light to the paint and the verge's colour."""
    haze, verge, shadow = load_color(car.horizon), load_color(car.verge), car.shadow
    grain_color = mix_colors(load_color(car.road), verge, f32(0.5))
    dash_rows = f32(TYPICAL_DASH_PERIOD_M / (2 * np.pi)) * optics.focal_px * car.height_m
    for cell in range(get_thread_index(), cells.shape[1] - 1, get_block_size()):
        light = cells[LIGHT, cell] * (f32(1) - shadow * clamp(cells[SHADE, cell], f32(0), f32(1)))
        # Distant dashes fade to half-strength lines; the minimum keeps solid lines solid.
        inverse_depth = cells[INVERSE_DEPTH, cell]
        gain = max(dash_rows * inverse_depth * inverse_depth - f32(0.3), f32(0.5 / SOLID))
        paint = clamp(cells[PAINT, cell] * gain + f32(0.5), f32(0), f32(1))
        color = add_scaled(verge, grain_color, cells[GRAIN, cell])
        color = add_scaled(add_scaled(ROUNDING, haze, cells[HAZE, cell]), color, light)
        cells[LIGHT, cell], cells[PAINT, cell] = light, paint * light
        cells[_RED, cell], cells[_GREEN, cell], cells[_BLUE, cell] = color


@kernel_function
def shade_ground(grid: SampleGrid, car: Any, cells: KernelArray, pixels: KernelArray) -> None:
    """Write the ground's rows of the flattened `pixels`. Each row's last cell is padding."""
    road, first_pixel = load_color(car.road), CELL_PX * grid.first_row * grid.column_count
    to_road = add_scaled(road, load_color(car.verge), f32(-1))
    to_paint = add_scaled(load_color(car.paint), road, f32(-1))
    layers = car.half_road, car.shoulder, car.line_width, to_road, to_paint
    for cell in range(get_thread_index(), cells.shape[1] - 1, get_block_size()):
        left, right = _load_cell(cells, np.uint64(cell)), _load_cell(cells, np.uint64(cell + 1))
        index = first_pixel + CELL_PX * cell  # unrolled, so that the loop over cells vectorizes
        pixels[np.uint64(index)] = _shade_pixel(left, left, f32(0), layers)
        pixels[np.uint64(index + 1)] = _shade_pixel(left, right, f32(0.25), layers)
        pixels[np.uint64(index + 2)] = _shade_pixel(left, right, f32(0.5), layers)
        pixels[np.uint64(index + 3)] = _shade_pixel(left, right, f32(0.75), layers)


@kernel_function
def _load_cell(cells: KernelArray, cell: Any) -> tuple[Any, ...]:
    color = cells[_RED, cell], cells[_GREEN, cell], cells[_BLUE, cell]
    return (
        cells[SHARPNESS, cell],
        cells[ACROSS, cell],
        cells[LIGHT, cell],
        cells[PAINT, cell],
        color,
    )


@kernel_function
def _shade_pixel(
    left: tuple[Any, ...], right: tuple[Any, ...], weight: Any, layers: tuple[Any, ...]
) -> Any:
    """Return the pixel between two results of `_load_cell`. Widths are in lanes."""
    half_road, shoulder, line_width, to_road, to_paint = layers
    sharpness = lerp(left[0], right[0], weight)
    beyond_edge = abs(lerp(left[1], right[1], weight)) - half_road
    to_line = abs(min(np.floor(beyond_edge + f32(0.5)), f32(0)) - beyond_edge)
    # The overlap of two intervals, the line's and the footprint's, in footprints.
    line = f32(0.5) - (to_line - f32(0.5) * line_width) * sharpness
    line = min(clamp(line, f32(0), f32(1)), sharpness * line_width)
    road = clamp(f32(0.5) - (beyond_edge - shoulder) * sharpness, f32(0), f32(1))
    color = mix_colors(left[4], right[4], weight)
    color = add_scaled(color, to_road, road * lerp(left[2], right[2], weight))
    return truncate_color(add_scaled(color, to_paint, line * lerp(left[3], right[3], weight)))
