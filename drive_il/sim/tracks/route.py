"""One lane of a closed circuit, as evenly spaced samples.

highway-env's lane coordinates are unsuitable: a vehicle's `lane_index` switches to the nearest
lane, and the lanes of its built-in tracks overlap at their joints.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from drive_il.kernels.cpu import host_function
from drive_il.kernels.language import kernel_function

SPACING_M = 0.25
_CACHED_ROUTE_COUNT = 256  # about 14 MB of generated routes

# A part of a route with constant curvature and width. Its pose is that at the station `origin_m`.
# It covers the stations from the previous segment's `end_m` up to, but excluding, its own.
SEGMENT = np.dtype(
    [(name, float) for name in ("origin_m", "end_m", "x", "y", "heading", "curvature", "width_m")]
    + [("section", np.intp)]
)
X_ROW, Y_ROW, HEADING_ROW, CURVATURE_ROW, WIDTH_ROW = range(5)  # of `Route.samples`

Array = NDArray[np.float64]
Segments = NDArray[np.void]  # of `SEGMENT`


class Route:
    """A lane's centre line. The last sample repeats the first; headings are unwrapped.

    A route stores only its segments. The sample arrays are 50 times larger, so they are computed
    on access, and cached for the most recently used routes. Do not modify them.
    """

    def __init__(self, segments: Segments) -> None:
        self.segments = segments
        self.length_m = float(segments["end_m"][-1])
        self.sample_count = count_intervals(self.length_m) + 1
        self.spacing_m = self.length_m / (self.sample_count - 1)

    @property
    def samples(self) -> Array:
        """(5, `sample_count`) values with the rows `x`, `y`, `heading`, `curvature`, `width_m`."""
        return _sample_route(self).values

    @property
    def x(self) -> Array:
        return self.samples[X_ROW]

    @property
    def y(self) -> Array:
        return self.samples[Y_ROW]

    @property
    def heading(self) -> Array:
        return self.samples[HEADING_ROW]

    @property
    def curvature(self) -> Array:
        return self.samples[CURVATURE_ROW]

    @property
    def width_m(self) -> Array:
        return self.samples[WIDTH_ROW]

    @property
    def section(self) -> NDArray[np.intp]:
        """Each sample's index in `Track.sections`."""
        return _sample_route(self).sections

    @property
    def centroid(self) -> complex:
        """The mean of the samples, as x + iy."""
        return _sample_route(self).centroid

    def compute_edges(self) -> tuple[Array, Array]:
        """Return the lane's left and right edges, as (samples, 2) points in metres."""
        center = np.stack([self.x, self.y], axis=1)
        right = np.stack([-np.sin(self.heading), np.cos(self.heading)], axis=1)
        right *= self.width_m[:, None] / 2
        return center - right, center + right


def count_intervals(length_m: float) -> int:
    """Return the number of intervals between the samples of a route of `length_m`."""
    return math.ceil(length_m / SPACING_M)


@kernel_function
def compute_chord(heading: float, curvature: float, length_m: float) -> complex:
    """Return the displacement, as x + iy, along an arc that starts at `heading`."""
    half_turn = curvature * length_m / 2
    chord_m = 2 * math.sin(half_turn) / curvature if curvature else length_m
    return complex(chord_m * math.cos(heading + half_turn), chord_m * math.sin(heading + half_turn))


class _Samples(NamedTuple):
    values: Array
    sections: NDArray[np.intp]
    centroid: complex


@lru_cache(_CACHED_ROUTE_COUNT)
def _sample_route(route: Route) -> _Samples:
    values, sections = np.empty((5, route.sample_count)), np.empty(route.sample_count, np.intp)
    point_sum = _write_samples(route.segments, route.spacing_m, values, sections)
    return _Samples(values, sections, point_sum / route.sample_count)


@host_function
def _write_samples(
    segments: Segments, spacing_m: float, values: Array, sections: NDArray[np.intp]
) -> complex:
    """Fill `values` and `sections`, and return the sum of the points as x + iy.

    Within a segment, each chord is the previous one rotated, which needs no trigonometry.
    """
    index, last_index, heading, point_sum = 0, len(sections) - 1, 0.0, 0j
    for segment_index in range(len(segments)):
        segment = segments[segment_index]
        if index * spacing_m >= segment["end_m"]:
            continue
        curvature, local_m = segment["curvature"], index * spacing_m - segment["origin_m"]
        point = complex(segment["x"], segment["y"])
        point += compute_chord(segment["heading"], curvature, local_m)
        first_heading = segment["heading"] + curvature * local_m
        heading = _unwrap_angle(first_heading, heading) if index else first_heading
        turn = curvature * spacing_m
        chord = compute_chord(heading, curvature, spacing_m)
        rotation = complex(math.cos(turn), math.sin(turn))
        while index < last_index and index * spacing_m < segment["end_m"]:
            values[X_ROW, index], values[Y_ROW, index] = point.real, point.imag
            values[HEADING_ROW, index], values[CURVATURE_ROW, index] = heading, curvature
            values[WIDTH_ROW, index], sections[index] = segment["width_m"], segment["section"]
            point_sum += point
            point += chord
            chord *= rotation
            heading += turn
            index += 1
    for row in range(len(values)):
        values[row, last_index] = values[row, 0]
    values[HEADING_ROW, last_index] = _unwrap_angle(values[HEADING_ROW, 0], heading)
    sections[last_index] = sections[0]
    return point_sum + complex(values[X_ROW, 0], values[Y_ROW, 0])


@kernel_function
def _unwrap_angle(angle: float, reference: float) -> float:
    """Add a multiple of 2π to `angle`, so that it is within π of `reference`."""
    return angle + 2 * np.pi * np.rint((reference - angle) / (2 * np.pi))
