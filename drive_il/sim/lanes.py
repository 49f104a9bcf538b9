"""Lookup tables of the driven lanes, and the projection of a pose onto its lane."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from drive_il.geometry.arcs import Pose, compute_arc_length, compute_arc_offset, local_from_world
from drive_il.geometry.bicycle import HIGHWAY_ENV_CAR
from drive_il.kernels.cpu import host_function
from drive_il.kernels.kernel import upload_array
from drive_il.kernels.language import KernelArray, kernel_function, lerp
from drive_il.sim.suites import CONTROL_HZ
from drive_il.sim.tracks.route import CURVATURE_ROW, HEADING_ROW, X_ROW, Y_ROW, Route

# The columns of a table. The ideal ones are those of a car that follows the centre exactly: the
# direction of its next step, and the curvature that it steers. MAX_CURVATURE is the largest
# magnitude, of the lane or of that car, within `_CURVATURE_PREVIEW_M`.
_X, _Y, _HEADING, _CURVATURE, _IDEAL_COURSE, _IDEAL_CURVATURE, _MAX_CURVATURE = range(7)
_TABLE_STEP_M = 1.0  # the ideal columns are exact for steps of this length
_CURVATURE_PREVIEW_M = 2.0
_WARMUP_STEPS = 25  # of the previous lap, for the ideal car's slip angle to settle
_HALF_WHEELBASE_M = HIGHWAY_ENV_CAR.wheelbase_m / 2
_LANE_DTYPE = np.dtype([("first_row", "i8"), ("row_count", "i8"), ("spacing_m", "f8")], align=True)


class Lanes(NamedTuple):
    """Each car's lane. A station is a distance along it, and may exceed one lap."""

    table: KernelArray  # the rows of all distinct routes
    cars: KernelArray  # (N,) `_LANE_DTYPE`


def create_lanes(routes: Sequence[Route], device: torch.device) -> Lanes:
    """Return the lanes on `device`. Car i drives `routes[i]`."""
    unique = {id(route): route for route in routes}
    bounds = np.cumsum([0, *(route.sample_count for route in unique.values())]).tolist()
    table, first_rows = np.empty((bounds[-1], 7)), dict(zip(unique, bounds, strict=False))
    for key, route in unique.items():
        rows = table[first_rows[key] : first_rows[key] + route.sample_count]
        _fill_table(rows, route.samples, route.spacing_m)
    cars = [(first_rows[id(route)], route.sample_count - 1, route.spacing_m) for route in routes]
    return Lanes(upload_array(table, device), upload_array(np.array(cars, _LANE_DTYPE), device))


@kernel_function
def interpolate_center(lanes: Lanes, car: int, station_m: float) -> tuple[Pose, float, float]:
    """Return the pose and curvature of the lane's centre, and the largest curvature ahead."""
    row, weight = _find_row(lanes, car, station_m)
    x, y = _interpolate(lanes, row, weight, _X), _interpolate(lanes, row, weight, _Y)
    return (
        (x, y, _interpolate(lanes, row, weight, _HEADING)),
        _interpolate(lanes, row, weight, _CURVATURE),
        _interpolate(lanes, row, weight, _MAX_CURVATURE),
    )


@kernel_function
def interpolate_ideal(
    lanes: Lanes, car: int, station_m: float, speed_mps: float
) -> tuple[float, float]:
    """Return the ideal car's course and curvature at `speed_mps`, by matching step midpoints."""
    row, weight = _find_row(lanes, car, station_m + (speed_mps / CONTROL_HZ - _TABLE_STEP_M) / 2)
    course = _interpolate(lanes, row, weight, _IDEAL_COURSE)
    return course, _interpolate(lanes, row, weight, _IDEAL_CURVATURE)


@kernel_function
def locate_pose(lanes: Lanes, car: int, pose: Pose, guess_m: float) -> tuple[float, float]:
    """Return the station and lateral offset of `pose`. `guess_m` is within a step of the first."""
    (x, y, heading), curvature, _ = interpolate_center(lanes, car, guess_m)
    forward, right = local_from_world(pose[0] - x, pose[1] - y, np.cos(heading), np.sin(heading))
    station_m = guess_m + compute_arc_length(forward, right, curvature)
    return station_m, compute_arc_offset(forward, right, curvature)


@kernel_function
def _find_row(lanes: Lanes, car: int, station_m: float) -> tuple[int, float]:
    lane = lanes.cars[car]
    position = station_m / lane.spacing_m
    index = np.floor(position)
    return lane.first_row + np.int64(index) % lane.row_count, position - index


@kernel_function
def _interpolate(lanes: Lanes, row: int, weight: float, column: int) -> float:
    return lerp(lanes.table[row, column], lanes.table[row + 1, column], weight)


@host_function
def _fill_table(table: NDArray, samples: NDArray, spacing_m: float) -> None:
    """Write one row of `table` for each sample of a route.

    A car whose centre follows the lane moves along its chords, and its heading lags the course by
    the slip angle β = κ l, where l is half the wheelbase. Each step adds the chords' change of
    course to β and subtracts the change of heading, κ × step. The steered curvature is therefore
    the lane's curvature through a first-order low-pass filter.
    """
    x, y = samples[X_ROW], samples[Y_ROW]
    heading, curvature = samples[HEADING_ROW], samples[CURVATURE_ROW]
    count, stride = len(x) - 1, round(_TABLE_STEP_M / spacing_m)
    lap_turn, warmup = heading[count] - heading[0], _WARMUP_STEPS * stride
    headings = np.empty(warmup + count + stride + 1)  # from sample -`warmup`, across laps
    lap, sample = divmod(-warmup, count)
    for index in range(len(headings)):
        headings[index] = heading[sample] + lap * lap_turn
        lap, sample = (lap + 1, 0) if sample == count - 1 else (lap, sample + 1)
    course, steered = np.empty(warmup + count + 1), np.empty(warmup + count + 1)
    for index in range(len(course)):
        total = 0.0
        for offset in range(index, index + stride):
            total += headings[offset] + headings[offset + 1]
        course[index], steered[index] = total / (2 * stride), 0.0
        if index >= stride:
            slip = steered[index - stride] * (_HALF_WHEELBASE_M - _TABLE_STEP_M)
            steered[index] = (slip + course[index] - course[index - stride]) / _HALF_WHEELBASE_M
    preview_count = 2 * round(_CURVATURE_PREVIEW_M / spacing_m / 2) + 1
    for index in range(count + 1):
        largest, sample = 0.0, index
        for _ in range(preview_count):
            largest = max(largest, max(abs(curvature[sample]), abs(steered[warmup + sample])))
            sample = 0 if sample == count else sample + 1
        table[index, _X], table[index, _Y] = x[index], y[index]
        table[index, _HEADING], table[index, _CURVATURE] = heading[index], curvature[index]
        table[index, _IDEAL_COURSE] = course[warmup + index]
        table[index, _IDEAL_CURVATURE] = steered[warmup + index]
        table[index, _MAX_CURVATURE] = largest
