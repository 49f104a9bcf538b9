"""A road of parallel lanes along a closed list of straights and arcs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from drive_il.geometry.arcs import Pose
from drive_il.kernels.cpu import host_function
from drive_il.kernels.language import kernel_function
from drive_il.sim.tracks.route import SEGMENT, Array, Route, Segments, compute_chord

if TYPE_CHECKING:
    from highway_env.road.lane import CircularLane, StraightLane
    from highway_env.road.road import RoadNetwork

NO_LINE, DASHED_LINE, SOLID_LINE = range(3)  # the values of highway-env's `LineType`
# CircularLane's local coordinates wrap at 180°, so longer arcs are split.
MAX_ARC_RAD = math.radians(150)
_MAX_PART_COUNT = math.ceil(math.tau / MAX_ARC_RAD)


class Arc(NamedTuple):
    """A segment of the road's centre line. Curvature is 0 on a straight, positive to the right."""

    length_m: float
    curvature: float


def compute_joints(arcs: Sequence[Arc]) -> list[Pose]:
    """Return the pose at the start of each arc and at the end of the last, from (0, 0, 0)."""
    poses = [(0.0, 0.0, 0.0)]
    for length_m, curvature in arcs:
        poses.append(_follow_arc(poses[-1], length_m, curvature))
    return poses


class Layout:
    """The road along `arcs`. Lane 0 is leftmost; only the outer lines are solid.

    Args:
        arcs: (N, 2) values, with the fields of `Arc` as columns. Each turns by at most 360°, and
            those of length 0 are skipped.
    """

    def __init__(self, arcs: Array, lane_count: int, lane_width_m: float) -> None:
        self.lane_count, self.lane_width_m = lane_count, lane_width_m
        parts = np.empty((_MAX_PART_COUNT * len(arcs), 2))
        self._sections = parts[: _split_arcs(arcs, parts)].copy()

    def create_routes(self) -> list[Route]:
        """Return the routes of `build_network`, without the cost of its lane objects."""
        segments = np.empty((self.lane_count, len(self._sections)), SEGMENT)
        _write_segments(self._sections, self.lane_width_m, segments)
        return [Route(segments[lane_index]) for lane_index in range(self.lane_count)]

    def create_line_types(self) -> NDArray[np.int64]:
        """Return (sections, lanes + 1) `LineType` values, from the left edge to the right edge."""
        return np.array([self._get_lines()], np.int64).repeat(len(self._sections), axis=0)

    def build_network(self) -> RoadNetwork:
        """Return the highway-env road, whose nodes are the section indices."""
        from highway_env.road.road import RoadNetwork

        arcs = [Arc(*row) for row in self._sections.tolist()]
        *left_lines, right_edge = self._get_lines()
        right_lines = [NO_LINE] * (self.lane_count - 1) + [right_edge]
        network = RoadNetwork()
        for node, (arc, pose) in enumerate(zip(arcs, compute_joints(arcs), strict=False)):
            for lane_index, lines in enumerate(zip(left_lines, right_lines, strict=True)):
                right_m = _compute_lane_offset(lane_index, self.lane_count, self.lane_width_m)
                lane = _create_lane(arc, pose, right_m, self.lane_width_m, lines)
                network.add_lane(str(node), str((node + 1) % len(arcs)), lane)
        return network

    def _get_lines(self) -> list[int]:
        return [SOLID_LINE, *[DASHED_LINE] * (self.lane_count - 1), SOLID_LINE]


@host_function
def _split_arcs(arcs: Array, parts: Array) -> int:
    """Divide each arc into equal `parts` of at most `MAX_ARC_RAD`, and return their count."""
    count = 0
    for i in range(len(arcs)):
        length_m, curvature = arcs[i, 0], arcs[i, 1]
        if length_m > 0:
            part_count = max(1, math.ceil(abs(length_m * curvature) / MAX_ARC_RAD))
            for _ in range(part_count):
                parts[count, 0], parts[count, 1] = length_m / part_count, curvature
                count += 1
    return count


@kernel_function
def _follow_arc(pose: Pose, length_m: float, curvature: float) -> Pose:
    x, y, heading = pose
    chord, half_turn = compute_chord(heading, curvature, length_m), curvature * length_m / 2
    return x + chord.real, y + chord.imag, heading + half_turn + half_turn


@kernel_function
def _compute_lane_offset(lane_index: int, lane_count: int, lane_width_m: float) -> float:
    return (lane_index - (lane_count - 1) / 2) * lane_width_m


@host_function
def _write_segments(arcs: Array, lane_width_m: float, segments: Segments) -> None:
    """Fill the (lanes, arcs) `segments`. A lane's arcs are concentric with the centre line's."""
    for lane_index in range(len(segments)):
        right_m = _compute_lane_offset(lane_index, len(segments), lane_width_m)
        pose, station_m = (0.0, right_m, 0.0), 0.0
        for section in range(len(arcs)):
            scale = 1 - arcs[section, 1] * right_m
            length_m, curvature = arcs[section, 0] * scale, arcs[section, 1] / scale
            segment = segments[lane_index, section]
            segment["origin_m"], segment["end_m"] = station_m, station_m + length_m
            segment["x"], segment["y"], segment["heading"] = pose
            segment["curvature"], segment["width_m"] = curvature, lane_width_m
            segment["section"] = section
            pose, station_m = _follow_arc(pose, length_m, curvature), station_m + length_m


def _create_lane(
    arc: Arc, pose: Pose, right_m: float, width_m: float, lines: tuple[int, int]
) -> StraightLane | CircularLane:
    from highway_env.road.lane import CircularLane, LineType, StraightLane

    x, y, heading = pose
    cos, sin, line_types = math.cos(heading), math.sin(heading), tuple(map(LineType, lines))
    if not arc.curvature:
        start = np.array([x - right_m * sin, y + right_m * cos])
        end = start + arc.length_m * np.array([cos, sin])
        return StraightLane(start, end, width=width_m, line_types=line_types)
    signed_radius = 1 / arc.curvature
    phase = heading - math.copysign(math.pi / 2, signed_radius)
    return CircularLane(
        center=[x - signed_radius * sin, y + signed_radius * cos],
        radius=abs(signed_radius - right_m),
        start_phase=phase,
        end_phase=phase + arc.curvature * arc.length_m,
        clockwise=signed_radius > 0,
        width=width_m,
        line_types=line_types,
    )
