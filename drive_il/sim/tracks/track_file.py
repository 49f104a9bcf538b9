"""Track files: YAML lists of straights and arcs."""

from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import Field, model_validator

from drive_il.config.base import Model, read_yaml
from drive_il.runtime.errors import ConfigError
from drive_il.runtime.validation import validate_model
from drive_il.sim.tracks.layout import Arc, Layout, compute_joints

if TYPE_CHECKING:
    from highway_env.road.road import RoadNetwork

# Closure tolerances, which allow for rounded values in the file.
MAX_GAP_M = 0.1
MAX_KINK_DEG = 0.5


class Segment(Model):
    """A straight or an arc of the centre line."""

    straight_m: float | None = Field(default=None, gt=0, le=10_000)
    left_deg: float | None = Field(default=None, gt=0, le=360)
    right_deg: float | None = Field(default=None, gt=0, le=360)
    radius_m: float | None = Field(default=None, gt=0, le=10_000)

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        forms = ({"straight_m"}, {"left_deg", "radius_m"}, {"right_deg", "radius_m"})
        if set(self.model_dump(exclude_none=True)) not in forms:
            raise ValueError("expected straight_m alone, or radius_m with left_deg or right_deg")
        return self

    def to_arc(self) -> Arc:
        if self.radius_m is None:
            return Arc(self.straight_m or 0.0, 0.0)
        turn = math.radians((self.right_deg or 0) - (self.left_deg or 0))
        return Arc(abs(turn) * self.radius_m, math.copysign(1 / self.radius_m, turn))


class TrackFile(Model):
    """The schema of a track file."""

    lanes: int = Field(default=2, ge=1, le=8)
    lane_width_m: float = Field(default=4.0, ge=2.5, le=10)
    segments: list[Segment] = Field(min_length=1, max_length=1000)


def read_network(path: Path) -> RoadNetwork:
    """Return a track file's road network. Raise `ConfigError` if it is invalid or not closed."""
    track = validate_model(TrackFile, read_yaml(path), path)
    half_width_m = track.lanes * track.lane_width_m / 2
    for segment_number, segment in enumerate(track.segments, start=1):
        if segment.radius_m is not None and segment.radius_m <= half_width_m:
            raise ConfigError(
                f"{path}: segments #{segment_number}: radius_m {segment.radius_m:g} must exceed "
                f"half of the road's width, {half_width_m:g} m"
            )

    arcs = [segment.to_arc() for segment in track.segments]
    x, y, heading = compute_joints(arcs)[-1]
    kink_deg = math.remainder(math.degrees(heading), 360)
    if math.hypot(x, y) > MAX_GAP_M or abs(kink_deg) > MAX_KINK_DEG:
        raise ConfigError(
            f"{path}: the track does not close: it ends {abs(x):.2f} m "
            f"{'behind' if x < 0 else 'ahead of'} its start and {abs(y):.2f} m to the "
            f"{'left' if y < 0 else 'right'}, turned {abs(kink_deg):.1f}° "
            f"{'left' if kink_deg < 0 else 'right'}"
        )
    return Layout(np.array(arcs), track.lanes, track.lane_width_m).build_network()
