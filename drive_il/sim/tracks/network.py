"""The sections, routes and line types of a highway-env road network that is one circuit."""

import math
from collections.abc import Sequence

import numpy as np
from highway_env.road.lane import AbstractLane, CircularLane, LineType, StraightLane
from highway_env.road.road import RoadNetwork
from numpy.typing import NDArray

from drive_il.runtime.errors import ConfigError
from drive_il.sim.tracks.route import SEGMENT, Array, Route, count_intervals

MAX_LAP_M = 20_000.0
# Tolerances of a joint. highway-env's tracks reach 2.6 m of overlap, 0.23 m laterally and 7°.
MAX_OVERLAP_M = 5.0
MAX_GAP_M = 1.0
MAX_LATERAL_GAP_M = 0.5
MAX_KINK_DEG = 15.0

Sections = list[list[AbstractLane]]  # in driving order, each from left to right


def find_sections(network: RoadNetwork) -> Sections:
    """Raise `ConfigError` if `network` is not one closed circuit with a constant lane count."""
    nodes = _find_circuit(network)
    sections = [_sort_left_to_right(*network.graph[node].values()) for node in nodes]
    if len(counts := {len(lanes) for lanes in sections}) > 1:
        raise ConfigError(f"all sections must have the same lane count; got {sorted(counts)}")
    return sections


def read_routes(network: RoadNetwork, sections: Sections) -> list[Route]:
    """Return the routes from left to right.

    Raises:
        ConfigError: The lap is longer than `MAX_LAP_M`, or a joint exceeds the tolerances.
    """
    if not 0 < (lap_m := sum(lanes[0].length for lanes in sections)) <= MAX_LAP_M:
        raise ConfigError(f"a lap is {lap_m:,.0f} m long; the limit is {MAX_LAP_M:,.0f} m")
    nodes = _find_circuit(network)
    return [_read_route(lanes, nodes) for lanes in zip(*sections, strict=True)]


def read_line_types(sections: Sections) -> NDArray[np.int64]:
    """Return (sections, lanes + 1) `LineType` values, from the left edge to the right edge."""
    default = [LineType.STRIPED] * 2
    sides = np.array([[lane.line_types or default for lane in lanes] for lanes in sections])
    # The two lanes beside a line both describe it, and the stronger marking is drawn.
    left, right = np.pad(sides, ((0, 0), (1, 1), (0, 0))).transpose(2, 0, 1)
    return np.maximum(left[:, 1:], right[:, :-1])


def _find_circuit(network: RoadNetwork) -> list[str]:
    """Return the nodes in driving order."""
    if not network.graph:
        raise ConfigError("the road network has no lanes")
    nodes = [next(iter(network.graph))]
    for _ in network.graph:
        successors = list(network.graph.get(nodes[-1], ()))
        if not successors:
            raise ConfigError(f"the track does not close: no road leaves node {nodes[-1]!r}")
        if len(successors) > 1:
            raise ConfigError(f"the track must be one circuit, but forks at node {nodes[-1]!r}")
        nodes += successors
    if nodes[-1] not in network.graph:
        raise ConfigError(f"the track does not close: no road leaves node {nodes[-1]!r}")
    if nodes[-1] != nodes[0] or len(set(nodes)) != len(network.graph):
        raise ConfigError("the track must be one circuit, but has roads outside the circuit")
    return nodes[:-1]


def _sort_left_to_right(lanes: list[AbstractLane]) -> list[AbstractLane]:
    right = lanes[0].position(0, 1) - lanes[0].position(0, 0)
    return sorted(lanes, key=lambda lane: lane.position(0, 0) @ right)


def _read_route(lanes: Sequence[AbstractLane], nodes: Sequence[str]) -> Route:
    """Join `lanes`, one of each section. `nodes` names their start nodes, for error messages."""
    start_poses = np.array([_get_pose(lane, 0) for lane in lanes])
    end_poses = np.array([_get_pose(lane, lane.length) for lane in lanes])
    entries = _compute_entry_stations(end_poses, start_poses, nodes)
    lengths = np.maximum([lane.length for lane in lanes] - entries, 0)
    ends = lengths.cumsum()
    origins = ends - lengths - entries
    interval_count = count_intervals(ends[-1])
    spacing_m = ends[-1] / interval_count
    stations = np.arange(interval_count) * spacing_m
    section_stations = np.split(stations, stations.searchsorted(ends))

    segments: list[tuple[float, ...]] = []
    for section, lane in enumerate(lanes):
        if type(lane) in (StraightLane, CircularLane):
            shape = *start_poses[section].tolist(), _get_curvature(lane), lane.width_at(0)
            segments.append((origins[section], ends[section], *shape, section))
            continue
        # Other lane types have no constant curvature, so each sample is a segment.
        for station_m in section_stations[section].tolist():
            sample = _measure_lane(lane, station_m - origins[section])
            segments.append((station_m, station_m + spacing_m / 2, *sample, section))
    table = np.array(segments, SEGMENT)
    table["end_m"][-1] = ends[-1]
    return Route(table)


def _measure_lane(lane: AbstractLane, station_m: float) -> tuple[float, ...]:
    """Return x, y, heading, curvature and width at `station_m`."""
    turn = lane.heading_at(station_m + 1) - lane.heading_at(station_m - 1)
    return *_get_pose(lane, station_m), math.remainder(turn, math.tau) / 2, lane.width_at(station_m)


def _get_pose(lane: AbstractLane, station_m: float) -> tuple[float, float, float]:
    x, y = lane.position(station_m, 0).tolist()
    return x, y, float(lane.heading_at(station_m))


def _get_curvature(lane: AbstractLane) -> float:
    return lane.direction / lane.radius if isinstance(lane, CircularLane) else 0.0


def _compute_entry_stations(end_poses: Array, start_poses: Array, nodes: Sequence[str]) -> Array:
    """Return the station, on each lane, at which the previous lane ends."""
    dx, dy, turn = (np.roll(end_poses, 1, axis=0) - start_poses).T
    gap = (dx + 1j * dy) * np.exp(-1j * start_poses[:, 2])
    kink_deg = np.abs(np.angle(np.exp(1j * turn), deg=True))
    is_invalid = (gap.real < -MAX_GAP_M) | (gap.real > MAX_OVERLAP_M)
    is_invalid |= (np.abs(gap.imag) > MAX_LATERAL_GAP_M) | (kink_deg > MAX_KINK_DEG)
    if is_invalid.any():
        joint = int(is_invalid.argmax())
        raise ConfigError(
            f"the track does not close: at node {nodes[joint]!r} its lanes are "
            f"{abs(gap[joint]):.1f} m and {kink_deg[joint]:.0f}° apart"
        )
    return gap.real
