"""Top-down images of the trees' shadows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from drive_il.kernels.kernel import upload_array
from drive_il.kernels.language import KernelArray, f32, interpolate_bilinear, kernel_function
from drive_il.sim.render import road_map

_CELLS_PER_ROAD_CELL = 2
_CELLS_PER_M = _CELLS_PER_ROAD_CELL / road_map.CELL_M
_SUBCELL_BITS = 4


class ShadowMaps(NamedTuple):
    """The images of T tracks. Each covers its road map's grid."""

    grids: KernelArray  # (T,) `GRID_DTYPE`; empty for a track without shadows
    cells: KernelArray  # the flattened images: 255 in a shadow, and 0 outside


def build_shadow_maps(
    road_grids: NDArray[np.void],
    outlines: Sequence[NDArray[np.complex128] | None],
    device: torch.device,
) -> ShadowMaps:
    """Draw each track's (shadows, corners) convex `outlines`, whose points are x + iy."""
    grids, has_shadows = road_grids.copy(), np.array([points is not None for points in outlines])
    for side in ("columns", "rows"):
        grids[side] *= _CELLS_PER_ROAD_CELL * has_shadows
    ends = (grids["columns"] * grids["rows"]).cumsum()
    grids["start"][1:] = ends[:-1]
    cells = np.zeros(max(1, ends[-1]), np.uint8)
    for (x, y, columns, rows, start), points in zip(grids.tolist(), outlines, strict=True):
        if points is not None:
            image = cells[start : start + rows * columns].reshape(rows, columns)
            corners = np.stack([points.real - x, points.imag - y], axis=-1) * _CELLS_PER_M
            for outline in (corners * 2**_SUBCELL_BITS).astype(np.int32):
                cv2.fillConvexPoly(image, outline, 255, cv2.LINE_AA, _SUBCELL_BITS)
            image[:3] = image[-4:] = image[:, :3] = image[:, -4:] = 0  # what lies beyond is lit
            cv2.GaussianBlur(image, (3, 3), 0, image)
    return ShadowMaps(upload_array(grids, device), upload_array(cells, device))


@kernel_function
def look_up_shade(maps: ShadowMaps, track: int, x: Any, y: Any) -> Any:
    """Return 1 in a shadow and 0 outside, at a point that `locate_cell` has clamped."""
    grid = maps.grids[track]
    x, y = (x - grid.x) * f32(_CELLS_PER_M), (y - grid.y) * f32(_CELLS_PER_M)
    column, row = np.int32(x), np.int32(y)
    index = grid.start + row * grid.columns + column
    shade = interpolate_bilinear(maps.cells, index, grid.columns, x - f32(column), y - f32(row))
    return shade * f32(1 / 255)
