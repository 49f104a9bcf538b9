"""The road markings of a fleet's tracks, and their lookup at a point on the ground.

Each line is stored as samples of its local arc, and a coarse grid holds the sample that is nearest
to each cell. A lookup evaluates that arc, so it is exact on straights and arcs. It returns values
that vary smoothly over the ground, from which sharp markings are drawn:

- `across`: lanes to the right of the road's middle; lines lie whole lanes in from its edges.
- `paint`: for the nearest line; positive where it is painted, and crossing zero at a dash's ends.
- `wear`: zigzags between 0 and 1 along each line, so a fraction s of the line lies below s.
"""

from typing import Any, NamedTuple

import numpy as np

from drive_il.geometry.arcs import compute_arc_offset, local_from_world
from drive_il.kernels.language import KernelArray, clamp, f32, kernel_function
from drive_il.sim.tracks.route import SPACING_M

CELL_M = 1.5  # the diagonal is below the narrowest lane, so a point on a line finds that line
SOLID = 4.0  # `paint` on a solid line; on a dashed one it is between -1 and 1
TYPICAL_DASH_PERIOD_M = 7.0
ROUTE_STRIDE = 2  # route samples per line sample
PADDING = 3  # samples that repeat the other end of a closed line; the limit of a lookup's step

# A sample of a line. Phases count dash periods.
_ARC_FIELDS = "x", "y", "cos", "sin", "curvature", "across", "lanes_per_m"
_PAINT_FIELDS = "phase", "phase_per_m", "paint_mean", "paint_amplitude", "wear", "wear_per_m"
SAMPLE_DTYPE = np.dtype([(name, "f4") for name in (*_ARC_FIELDS, *_PAINT_FIELDS)], align=True)
# The position of a grid's first cell, its size, and its first index in `RoadMaps.cells`.
GRID_DTYPE = np.dtype(
    [("x", "f4"), ("y", "f4"), ("columns", "i4"), ("rows", "i4"), ("start", "i8")], align=True
)


class RoadMaps(NamedTuple):
    """The maps of T tracks."""

    grids: KernelArray  # (T,) `GRID_DTYPE`
    cells: KernelArray  # the flattened grids, of indices into `samples`
    samples: KernelArray  # `SAMPLE_DTYPE`


@kernel_function
def locate_cell(grid: tuple[Any, ...], x: Any, y: Any) -> tuple[Any, Any, Any]:
    """Return a point's cell, and the point clamped to the grid, whose edge is far from the road.

    Args:
        grid: The `x`, `y`, `columns` and `rows` of a `GRID_DTYPE` record.
    """
    left, top, columns, rows = grid
    x = clamp(x, left, left + f32(columns - 1) * f32(CELL_M))
    y = clamp(y, top, top + f32(rows - 1) * f32(CELL_M))
    column = np.int32((x - left) * f32(1 / CELL_M) + f32(0.5))
    return np.int32(np.int32((y - top) * f32(1 / CELL_M) + f32(0.5)) * columns + column), x, y


@kernel_function
def find_sample(maps: RoadMaps, index: Any, x: Any, y: Any) -> Any:
    """Return the index of the line's sample that is nearest to a point, from that of its cell."""
    steps = _project_on_sample(maps.samples[index], x, y)[0] * f32(1 / (ROUTE_STRIDE * SPACING_M))
    shifted = clamp(steps + f32(PADDING + 0.5), f32(0), f32(2 * PADDING))
    return np.uint32(np.int64(index) + np.int32(shifted) - PADDING)


@kernel_function
def look_up_road(maps: RoadMaps, index: Any, x: Any, y: Any) -> tuple[Any, Any, Any]:
    """Return `across`, `paint` and `wear` at a point, from the result of `find_sample`."""
    sample = maps.samples[index]
    forward, right = _project_on_sample(sample, x, y)
    offset_m = compute_arc_offset(forward, right, sample.curvature)
    phase = sample.phase + forward * sample.phase_per_m
    # A cubic of a triangle wave, within 0.02 of sin(2π phase).
    wave = f32(1) - f32(4) * abs(phase - f32(0.25) - np.floor(phase + f32(0.25)))
    wave *= f32(np.pi / 2) - f32(np.pi / 2 - 1) * wave * wave
    return (
        sample.across + offset_m * sample.lanes_per_m,
        sample.paint_mean + wave * sample.paint_amplitude,
        sample.wear + forward * sample.wear_per_m,
    )


@kernel_function
def _project_on_sample(sample: Any, x: Any, y: Any) -> tuple[Any, Any]:
    dx, dy = x - sample.x, y - sample.y
    return local_from_world(dx, dy, sample.cos, sample.sin)
