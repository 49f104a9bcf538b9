"""Points beside a track's road, and a spatial hash that tests whether they are off the road."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from drive_il.kernels.cpu import host_function
from drive_il.kernels.language import kernel_function
from drive_il.sim.tracks.route import HEADING_ROW, WIDTH_ROW, X_ROW, Y_ROW, Array
from drive_il.sim.tracks.track import Track

_ROAD_CLEARANCE_M = 0.4
_CENTER_STRIDE = 4  # route samples per point of the spatial hash
_CELL_M = 4.0

Points = NDArray[np.complex128]  # x + iy
Indices = NDArray[np.int32]


class EdgePoints(NamedTuple):
    """(2, N) arrays, for the left and the right side of the road."""

    points: Points  # relative to `Track.origin`
    normals: Points  # unit vectors that point away from the road
    is_off_road: NDArray[np.bool_]


class RoadEdges:
    """The outer edges of a track's road. `length_m` is that of the longer outer lane."""

    def __init__(self, track: Track) -> None:
        left, right = track.routes[0], track.routes[-1]
        self.length_m = max(left.length_m, right.length_m)
        self._samples, self._origin = (left.samples, right.samples), track.origin
        centers = np.concatenate([r.samples[:, ::_CENTER_STRIDE] for r in track.routes], axis=1)
        # Cell indices wrap at a power of 2, so memory is linear in the length, not in the area.
        side_length = 2 << math.isqrt(centers.shape[1]).bit_length()
        heads = np.full((side_length, side_length), -1, np.int32)
        links = np.empty(centers.shape[1], np.int32)
        self._spatial_hash = centers, heads, links, _link_cells(centers, heads, links)

    def locate_points(self, lap_fraction: Array, margin_m: Array, radius_m: Array) -> EdgePoints:
        """Return points outside both edges. In a tight curve or a hairpin, some are on the road.

        Args:
            lap_fraction: (N,) positions along the lap, from 0 to 1.
            margin_m: (2, N) distances from the edges.
            radius_m: (2, N) radii of the discs around the points that must be off the road.
        """
        shape = margin_m.shape
        outputs = np.empty(shape, complex), np.empty(shape, complex), np.empty(shape, bool)
        _write_points(
            self._samples, *self._spatial_hash, lap_fraction, margin_m, radius_m, *outputs
        )
        return EdgePoints(outputs[0] - self._origin, *outputs[1:])


@host_function
def _link_cells(centers: Array, heads: Indices, links: Indices) -> float:
    """Chain the `centers` of each cell into a list that ends at -1. Return the maximum width."""
    mask, max_width_m = len(heads) - 1, 0.0
    for index in range(len(links)):
        row = math.floor(centers[X_ROW, index] / _CELL_M) & mask
        column = math.floor(centers[Y_ROW, index] / _CELL_M) & mask
        links[index], heads[row, column] = heads[row, column], index
        max_width_m = max(max_width_m, centers[WIDTH_ROW, index])
    return max_width_m


@host_function
def _write_points(
    edge_samples: tuple[Array, Array],
    centers: Array,
    heads: Indices,
    links: Indices,
    max_width_m: float,
    lap_fraction: Array,
    margin_m: Array,
    radius_m: Array,
    points: Points,
    normals: Points,
    is_off_road: NDArray[np.bool_],
) -> None:
    for side in range(2):
        samples, sign = edge_samples[side], 2.0 * side - 1
        for i in range(len(lap_fraction)):
            sample = int(np.rint(lap_fraction[i] * (samples.shape[1] - 1)))
            heading = samples[HEADING_ROW, sample]
            normal_x, normal_y = -sign * math.sin(heading), sign * math.cos(heading)
            offset_m = samples[WIDTH_ROW, sample] / 2 + margin_m[side, i]
            x = samples[X_ROW, sample] + normal_x * offset_m
            y = samples[Y_ROW, sample] + normal_y * offset_m
            points[side, i], normals[side, i] = complex(x, y), complex(normal_x, normal_y)
            clearance_m = _ROAD_CLEARANCE_M + radius_m[side, i]
            is_off_road[side, i] = _is_off_road(
                centers, heads, links, max_width_m, x, y, clearance_m
            )


@kernel_function
def _is_off_road(
    centers: Array,
    heads: Indices,
    links: Indices,
    max_width_m: float,
    x: float,
    y: float,
    clearance_m: float,
) -> bool:
    """Return whether (x, y) is over `clearance_m` outside the lane of the nearest of `centers`."""
    mask, range_m = len(heads) - 1, max_width_m / 2 + clearance_m
    min_square, width_m = 4 * range_m * range_m, 0.0  # any distance over `range_m` is off the road
    first_row, last_row = math.floor((x - range_m) / _CELL_M), math.floor((x + range_m) / _CELL_M)
    first_column, last_column = (
        math.floor((y - range_m) / _CELL_M),
        math.floor((y + range_m) / _CELL_M),
    )
    for row in range(first_row, last_row + 1):
        for column in range(first_column, last_column + 1):
            index = heads[row & mask, column & mask]
            while index >= 0:
                dx, dy = centers[X_ROW, index] - x, centers[Y_ROW, index] - y
                if dx * dx + dy * dy < min_square:
                    min_square, width_m = dx * dx + dy * dy, centers[WIDTH_ROW, index]
                index = links[index]
    return math.sqrt(min_square) > width_m / 2 + clearance_m
