"""Faces, the primitive of all 3D objects: vertical quadrilaterals of one colour on the ground.

A face spans two ground points, and its top edge may slope. Patterns are coplanar faces of
decreasing height, where a higher `layer` is drawn over a lower one.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from drive_il.kernels.language import kernel_function

FaceTable = NDArray[np.float32]  # one row per face

# Its columns: the end points and their heights in metres, and RGB to 255. `glow` is 1 for an
# emissive face, which is independent of the lighting.
_COLUMNS = "x0", "y0", "x1", "y1", "top0_m", "top1_m", "layer", "glow", "red", "green", "blue"
FACE_DTYPE = np.dtype([(name, "f4") for name in _COLUMNS], align=True)
COLUMN_COUNT = len(_COLUMNS)


def create_faces(
    start: ArrayLike,
    end: ArrayLike,
    tops_m: Sequence[ArrayLike],
    color: ArrayLike,
    layer: int = 0,
    glow: float = 0.0,
) -> FaceTable:
    """Return a (..., COLUMN_COUNT) table of faces. The arguments broadcast.

    Args:
        start: The first ground points, as x + iy in metres.
        end: The second ground points.
        tops_m: The heights at `start` and at `end`.
        color: (..., 3) RGB from 0 to 255.
        layer: The drawing order among coplanar faces.
        glow: 1 for an emissive face.
    """
    ends: list[Any] = [start, end]
    coordinates = [part(point) for point in ends for part in (np.real, np.imag)]
    columns = *coordinates, *tops_m, layer, glow, *np.moveaxis(np.asarray(color), -1, 0)
    return np.stack(np.broadcast_arrays(*columns), axis=-1, dtype=np.float32)


@kernel_function
def write_face(
    table: FaceTable,
    row: int,
    start: complex,
    end: complex,
    tops_m: tuple[float, float],
    color: tuple[float, float, float],
    layer: int,
) -> None:
    """Set `table[row]` to a face that is not emissive. The arguments are as in `create_faces`."""
    table[row, 0], table[row, 1] = start.real, start.imag
    table[row, 2], table[row, 3] = end.real, end.imag
    table[row, 4], table[row, 5] = tops_m
    table[row, 6], table[row, 7] = layer, 0
    table[row, 8], table[row, 9], table[row, 10] = color
