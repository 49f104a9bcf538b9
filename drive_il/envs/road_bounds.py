"""The road's edges relative to each car's lane, for the envs' termination test."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from drive_il.sim.fleet import StartState


class RoadBounds:
    """The edges of N cars' roads. highway-env's `on_road` is wrong on arcs of more than 180°."""

    def __init__(self, starts: Sequence[StartState]) -> None:
        # The distinct routes are concatenated, so that one search finds every car's segment.
        by_route = {start.route: start for start in starts}
        bases_m = np.cumsum([0, *(route.length_m + 1 for route in by_route)])
        base_by_route = dict(zip(by_route, bases_m, strict=False))
        self._base_m = np.array([base_by_route[start.route] for start in starts])
        self.lap_m = np.array([start.route.length_m for start in starts])
        self._first_m = np.concatenate(
            [base + np.append(0, r.segments["end_m"][:-1]) for r, base in base_by_route.items()]
        )
        self._left_m, self._right_m = np.hstack(list(map(_compute_edges, by_route.values())))

    def is_off_road(self, station_m: ArrayLike, offset_m: ArrayLike) -> NDArray[np.bool_]:
        """Return (N,) whether each car, at `offset_m` from its lane centre, is in no lane."""
        keys_m = self._base_m + np.mod(station_m, self.lap_m)
        segments = self._first_m.searchsorted(keys_m, "right") - 1
        return (self._left_m[segments] > offset_m) | (self._right_m[segments] < offset_m)


def _compute_edges(start: StartState) -> NDArray[np.float64]:
    """Return (2, segments) offsets of the left and the right edge from the car's lane centre."""
    sections = start.route.segments["section"]
    lanes = (route.segments for route in start.track.routes)
    widths_m = np.array(
        [
            lane["width_m"].take(lane["section"].searchsorted(sections), mode="clip")
            for lane in lanes
        ]
    )
    half_lane_m = np.maximum(widths_m[start.lane], start.route.segments["width_m"]) / 2
    left_m, right_m = widths_m[: start.lane].sum(0), widths_m[start.lane + 1 :].sum(0)
    return np.array([-half_lane_m - left_m, half_lane_m + right_m])
