"""Builds the `RoadMaps` of a fleet's tracks, in coordinates relative to each `Track.origin`."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from drive_il.kernels.cpu import host_function
from drive_il.kernels.kernel import upload_array
from drive_il.kernels.language import KernelArray, kernel_function
from drive_il.runtime.parallelism import map_in_parts
from drive_il.sim.render.nearest_grid import fill_nearest_grid
from drive_il.sim.render.road_map import (
    CELL_M,
    GRID_DTYPE,
    PADDING,
    ROUTE_STRIDE,
    SAMPLE_DTYPE,
    SOLID,
    TYPICAL_DASH_PERIOD_M,
    RoadMaps,
)
from drive_il.sim.tracks.layout import DASHED_LINE, NO_LINE
from drive_il.sim.tracks.route import CURVATURE_ROW, HEADING_ROW, WIDTH_ROW, X_ROW, Y_ROW
from drive_il.sim.tracks.track import Track

_MARGIN_M = 8.0
_BOUNDS_STRIDE = 8  # route samples; they span much less than the margin
_WEAR_RUN_M = (3.0, 15.0)  # from a maximum of the wear to a minimum


def compute_grids(tracks: Sequence[Track]) -> NDArray[np.void]:
    """Return consecutive `GRID_DTYPE` grids that cover the tracks with a margin."""
    grids = np.empty(len(tracks), GRID_DTYPE)
    for index, track in enumerate(tracks):
        # Every route counts, because a user's lanes need not be adjacent.
        points = np.hstack([route.samples[:2, ::_BOUNDS_STRIDE] for route in track.routes])
        margin_m = _MARGIN_M + max(route.segments["width_m"].max() for route in track.routes)
        x, y = points.min(axis=1) - margin_m
        sides = (points.max(axis=1) + margin_m - (x, y)) / CELL_M
        x, y = x - track.origin.real, y - track.origin.imag
        grids[index] = x, y, int(sides[0]) + 1, int(sides[1]) + 1, 0
    grids["start"][1:] = (grids["columns"] * grids["rows"]).cumsum()[:-1]
    return grids


def build_road_maps(
    tracks: Sequence[Track], grids: NDArray[np.void], has_wear: bool, device: torch.device
) -> RoadMaps:
    """Build the maps on threads. Without `has_wear`, `wear` is 0."""
    bounds = [np.cumsum([0, *_count_line_samples(track)]) for track in tracks]
    starts = np.cumsum([0, *(track_bounds[-1] for track_bounds in bounds)]).tolist()
    samples = np.empty(starts[-1], SAMPLE_DTYPE)
    cells = np.empty(int((grids["columns"] * grids["rows"]).sum()), np.uint32)

    def build_map(index: int) -> None:
        track_samples = samples[starts[index] : starts[index + 1]]
        _fill_lines(tracks[index], np.split(track_samples, bounds[index][1:-1]), has_wear)
        x, y, columns, rows, start = grids[index].item()
        grid = cells[start : start + rows * columns].reshape(rows, columns)
        fill_nearest_grid(grid, x, y, CELL_M, track_samples, bounds[index], PADDING)
        grid += starts[index]

    map_in_parts(build_map, len(tracks))
    return RoadMaps(*(upload_array(array, device) for array in (grids, cells, samples)))


def _count_line_samples(track: Track) -> list[int]:
    """A line is sampled from the lane on its right, and the right edge from the last lane."""
    routes = *track.routes, track.routes[-1]
    return [-(-route.sample_count // ROUTE_STRIDE) + 2 * PADDING for route in routes]


def _fill_lines(track: Track, lines: list[NDArray[np.void]], has_wear: bool) -> None:
    lane_count, rng = len(track.routes), np.random.default_rng([track.id, 1]) if has_wear else None
    period_m = TYPICAL_DASH_PERIOD_M * (0.7 + 0.6 * (track.id % 100) / 100)
    for index, line in enumerate(lines):
        route = track.routes[min(index, lane_count - 1)]
        length_m = _fill_line(
            line,
            route.samples,
            track.origin,
            track.line_types[:, index][route.section],
            0.5 if index == lane_count else -0.5,
            index - lane_count / 2,
            max(1, round(route.length_m / period_m)) / route.length_m,
            route.spacing_m,
        )
        if rng:
            runs_m = rng.uniform(*_WEAR_RUN_M, int(length_m / _WEAR_RUN_M[0]) + 8)
            start_m = runs_m[:3].sum() * rng.uniform(0.8, 1) + runs_m[3] * rng.random()
            _fill_wear(line, runs_m.cumsum() - start_m, int(rng.integers(2)))


@host_function
def _fill_line(
    line: KernelArray,
    route: NDArray[np.float64],
    origin: complex,
    line_types: NDArray[np.int64],
    side: float,
    across: float,
    phase_per_m: float,
    spacing_m: float,
) -> float:
    """Sample the line `side` lanes right of `Route.samples`, without wear. Return its length."""
    x, y, heading = route[X_ROW], route[Y_ROW], route[HEADING_ROW]
    curvature, width_m = route[CURVATURE_ROW], route[WIDTH_ROW]
    previous_heading, cos, sin, length_m = heading[0], np.cos(heading[0]), np.sin(heading[0]), 0.0
    for index in range(len(line)):
        sample, source = line[index], (index - PADDING) * ROUTE_STRIDE
        if not 0 <= source < len(x):
            source %= len(x) - 1
        if heading[source] != previous_heading:
            previous_heading = heading[source]
            cos, sin = np.cos(previous_heading), np.sin(previous_heading)
        right_m, phase = side * width_m[source], source * spacing_m * phase_per_m
        sample.x = x[source] - origin.real - right_m * sin
        sample.y = y[source] - origin.imag + right_m * cos
        sample.cos, sample.sin = cos, sin
        sample.curvature = curvature[source] / max(1 - curvature[source] * right_m, 0.05)
        sample.across, sample.lanes_per_m = across, 1 / width_m[source]
        sample.phase, sample.phase_per_m = phase - np.floor(phase), phase_per_m
        is_dashed = line_types[source] == DASHED_LINE
        mean = -SOLID if line_types[source] == NO_LINE else SOLID
        sample.paint_mean, sample.paint_amplitude = mean * (1 - is_dashed), is_dashed
        sample.wear, sample.wear_per_m = 0, 0
        if PADDING < index < len(line) - PADDING:
            length_m += _measure_step(line, index)
    return length_m


@host_function
def _fill_wear(line: KernelArray, turns_m: NDArray[np.float64], parity: int) -> None:
    """Interpolate a wear that is `parity` at `turns_m[0]`, and alternates at each further one."""
    distance_m, turn = 0.0, 0
    for index in range(len(line)):
        if PADDING < index < len(line) - PADDING:
            distance_m += _measure_step(line, index)
        while turns_m[turn + 1] <= distance_m:
            turn += 1
        start = (turn + parity) % 2
        slope = (1 - 2 * start) / (turns_m[turn + 1] - turns_m[turn])
        line[index].wear = start + slope * (distance_m - turns_m[turn])
        line[index].wear_per_m = slope


@kernel_function
def _measure_step(line: KernelArray, index: int) -> float:
    dx, dy = line[index].x - line[index - 1].x, line[index].y - line[index - 1].y
    return np.sqrt(dx * dx + dy * dy)
