"""Seeded closed tracks: a random star-shaped polygon, with an arc in each corner.

NumPy draws the random numbers, and compiled functions consume them. The order and the number of
the draws define the track of each seed.
"""

import math

import numpy as np
from numpy.typing import NDArray

from drive_il.kernels.cpu import host_function
from drive_il.kernels.language import kernel_function, lerp
from drive_il.sim.tracks.layout import Layout
from drive_il.sim.tracks.route import Array

MIN_RADIUS_M = 10.0
MAX_RADIUS_M = 250.0
_MIN_COUNTER_TURN_RAD = 0.6
_MIN_SCALE_M, _MAX_SCALE_M = 70.0, 135.0
_ROAD_MARGIN_M = 4.0
_CANDIDATE_COUNT = 32  # polygons sampled per batch; most are rejected

# A polygon's corner, its outgoing edge, its turn angle, and its tangent length at unit radius.
_CORNER = np.dtype(
    [(name, float) for name in ("x", "y", "edge_x", "edge_y", "edge_length", "turn", "tangent")]
)
Corners = NDArray[np.void]  # of `_CORNER`


def generate_layout(seed: int) -> Layout:
    """Return the circuit of `seed`: 1 to 3 lanes of 3.25 to 5 m, with turns in both directions."""
    rng = np.random.default_rng(seed)
    lane_count = int(rng.integers(1, 4))
    lane_width_m = lerp(3.25, 5.0, rng.random())
    # MIN_RADIUS_M applies to the innermost lane, whereas arcs describe the road's centre line.
    min_radius_m = MIN_RADIUS_M + (lane_count - 1) / 2 * lane_width_m
    clearance_m = lane_count * lane_width_m + _ROAD_MARGIN_M

    corners = np.empty(corner_count := int(rng.integers(6, 11)), _CORNER)
    direction = 1.0 if rng.random() < 0.5 else -1.0
    scale_m = 0.0
    while not scale_m:
        draws = rng.random((2 * corner_count + 1, _CANDIDATE_COUNT))
        scale_m = _find_polygon(draws, direction, min_radius_m, clearance_m, corners)

    order, draws = rng.permutation(corner_count), rng.random(corner_count)
    arcs = np.zeros((2 * corner_count, 2))
    _round_corners(corners, scale_m, min_radius_m, order, draws, arcs)
    return Layout(arcs, lane_count, lane_width_m)


@host_function
def _find_polygon(
    draws: Array, direction: float, min_radius_m: float, clearance_m: float, corners: Corners
) -> float:
    """Find the first polygon that turns both ways and fits `min_radius_m` and `clearance_m`.

    Args:
        draws: Uniform values. A column is a candidate: its bearings, its radii, and its scale.
        direction: 1 for clockwise, or -1.
        corners: Receives the polygon, within the unit circle.

    Returns:
        The polygon's scale in metres, or 0 if all candidates are rejected.
    """
    count = len(corners)
    for candidate in range(_CANDIDATE_COUNT):
        for i in range(count):
            bearing = (i + lerp(-0.3, 0.3, draws[i, candidate])) * 2 * np.pi / count * direction
            radius = lerp(0.25, 1.0, draws[count + i, candidate])
            corners[i]["x"], corners[i]["y"] = radius * np.cos(bearing), radius * np.sin(bearing)
        _measure_corners(corners)
        scale_m, has_counter_turn = _MIN_SCALE_M, False
        for i in range(count):
            tangents = corners[i - 1]["tangent"] + corners[i]["tangent"]
            scale_m = max(scale_m, min_radius_m * tangents / corners[i - 1]["edge_length"])
            has_counter_turn |= corners[i]["turn"] * direction < -_MIN_COUNTER_TURN_RAD
        scale_m *= lerp(1.0, 1.3, draws[2 * count, candidate])
        is_valid = has_counter_turn and scale_m < _MAX_SCALE_M
        if is_valid and scale_m * _compute_clearance(corners) > clearance_m:
            return scale_m
    return 0.0


@kernel_function
def _measure_corners(corners: Corners) -> None:
    """Compute the other fields of `corners` from `x` and `y`."""
    for i in range(len(corners)):
        before, corner, after = corners[i - 2], corners[i - 1], corners[i]
        in_x, in_y = corner["x"] - before["x"], corner["y"] - before["y"]
        x, y = after["x"] - corner["x"], after["y"] - corner["y"]
        corner["edge_x"], corner["edge_y"], corner["edge_length"] = x, y, math.sqrt(x * x + y * y)
        corner["turn"] = math.atan2(in_x * y - in_y * x, in_x * x + in_y * y)
        corner["tangent"] = math.tan(abs(corner["turn"]) / 2)


@kernel_function
def _compute_clearance(corners: Corners) -> float:
    """Return the minimum distance from a corner to a non-adjacent edge."""
    clearance = 2.0  # the diameter of the unit circle
    for i in range(len(corners)):
        start = corners[i]
        edge_x, edge_y = start["edge_x"], start["edge_y"]
        for j in range(i + 2 - len(corners), i):
            x, y = corners[j]["x"] - start["x"], corners[j]["y"] - start["y"]
            fraction = (x * edge_x + y * edge_y) / (edge_x * edge_x + edge_y * edge_y)
            fraction = min(max(fraction, 0.0), 1.0)
            x, y = x - fraction * edge_x, y - fraction * edge_y
            clearance = min(clearance, math.sqrt(x * x + y * y))
    return clearance


@host_function
def _round_corners(
    corners: Corners,
    scale_m: float,
    min_radius_m: float,
    order: NDArray[np.int64],
    draws: Array,
    arcs: Array,
) -> None:
    """Write each corner's arc, of a random radius, and the straight after it.

    Args:
        order: The corner indices, in the order in which their arcs may consume the straights.
        draws: A uniform value for each element of `order`.
        arcs: (2 × corners, 2) zeros. A straight that is consumed gets a length of 0.
    """
    count = len(corners)
    for i in range(count):
        tangents = corners[i - 1]["tangent"] + corners[i]["tangent"]
        arcs[2 * i - 1, 0] = scale_m * corners[i - 1]["edge_length"] - min_radius_m * tangents
    for rank in range(count):
        i = order[rank]
        turn, tangent = corners[i]["turn"], corners[i]["tangent"]
        # Some corners keep the minimum radius; others consume a whole straight and form S-curves.
        target_m = min_radius_m * (MAX_RADIUS_M / min_radius_m) ** lerp(-0.15, 1.0, draws[rank])
        max_growth_m = min(arcs[2 * i - 1, 0], arcs[2 * i + 1, 0]) / tangent
        growth_m = max(min(target_m - min_radius_m, max_growth_m), 0.0)
        radius_m = min_radius_m + growth_m
        arcs[2 * i, 0], arcs[2 * i, 1] = radius_m * abs(turn), (1 if turn > 0 else -1) / radius_m
        for straight in range(2 * i - 1, 2 * i + 2, 2):
            length_m = arcs[straight, 0] - growth_m * tangent
            arcs[straight, 0] = length_m if length_m > 1e-6 else 0.0
