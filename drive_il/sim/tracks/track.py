"""A closed circuit, with a route for each of its lanes."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from drive_il.runtime.errors import ConfigError
from drive_il.sim.tracks.layout import Layout
from drive_il.sim.tracks.route import Route

if TYPE_CHECKING:
    from highway_env.road.road import RoadNetwork

    from drive_il.sim.tracks.network import Sections

MIN_DRIVABLE_RADIUS_M = 6.0  # the turning radius at full lock is 5.6 m
MAX_EXTENT_M = 2500.0
_ORIGIN_STEP_M = 1900  # a multiple of the ground texture's period


@dataclass(frozen=True, eq=False)
class Track:
    """A closed circuit with a constant lane count. Tracks compare by identity."""

    name: str
    source: RoadNetwork | Layout
    routes: list[Route]  # from left to right
    line_types: NDArray[np.int64]  # (sections, lanes + 1) `LineType` values, from left to right

    @cached_property
    def id(self) -> int:
        """A 48-bit hash of the geometry, independent of `name`."""
        digest = hashlib.sha256()
        for route in self.routes:
            for value_m in route.length_m, route.centroid.real, route.centroid.imag:
                digest.update(round(value_m * 1000).to_bytes(8, "little", signed=True))
        return int.from_bytes(digest.digest()[:6])

    @cached_property
    def origin(self) -> complex:
        """The x + iy that the renderer's float32 coordinates are relative to; 0 for most tracks."""
        steps = self.routes[0].centroid / _ORIGIN_STEP_M
        return complex(round(steps.real), round(steps.imag)) * _ORIGIN_STEP_M

    @cached_property
    def network(self) -> RoadNetwork:
        """The highway-env road. A layout's is built on first use, because fleets do not need it."""
        return self.source.build_network() if isinstance(self.source, Layout) else self.source

    @cached_property
    def sections(self) -> Sections:
        """The lanes of `network` in driving order, each section from left to right."""
        from drive_il.sim.tracks.network import find_sections

        return find_sections(self.network)


def build_track(name: str, source: RoadNetwork | Layout) -> Track:
    """Create a route for each lane of `source`. A `Layout` must close exactly.

    Raises:
        ConfigError: A network is not one closed circuit with a constant lane count, or its lap is
            longer than `MAX_LAP_M`.
    """
    if isinstance(source, Layout):
        return Track(name, source, source.create_routes(), source.create_line_types())

    from drive_il.sim.tracks.network import find_sections, read_line_types, read_routes

    sections = find_sections(source)
    return Track(name, source, read_routes(source, sections), read_line_types(sections))


def check_drivable(track: Track) -> None:
    """Raise `ConfigError` if `track` is too tight, too large to render, or crosses itself."""
    from scipy.spatial import KDTree  # the import takes 0.2 s, and generated tracks are not checked

    for route in track.routes:
        if (max_curvature := np.abs(route.curvature).max()) > 1 / MIN_DRIVABLE_RADIUS_M:
            raise ConfigError(
                f"a lane has a radius of {1 / max_curvature:.1f} m; "
                f"the minimum is {MIN_DRIVABLE_RADIUS_M:g} m"
            )
        if (extent_m := max(np.ptp(route.x), np.ptp(route.y))) > MAX_EXTENT_M:
            raise ConfigError(
                f"the track spans {extent_m:,.0f} m; the limit is {MAX_EXTENT_M:,.0f} m"
            )
        points = np.stack([route.x, route.y], axis=1)[::4]
        width_m = route.width_m.min()
        first, second = KDTree(points).query_pairs(width_m, output_type="ndarray").T
        station_gap_m = np.abs(first - second) * 4 * route.spacing_m
        crossing = np.minimum(station_gap_m, route.length_m - station_gap_m) > 2 * width_m
        if crossing.any():
            x, y = points[first[crossing.argmax()]]
            raise ConfigError(f"the track intersects itself near x = {x:.0f} m, y = {y:.0f} m")
