"""Track loading, from a name, a seed, a file or a road network."""

from __future__ import annotations

from functools import cache
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import gymnasium

from drive_il.runtime.errors import ConfigError, InputError
from drive_il.sim.tracks.generator import generate_layout
from drive_il.sim.tracks.track import Track, build_track, check_drivable
from drive_il.sim.tracks.track_file import read_network

if TYPE_CHECKING:
    from highway_env.road.road import RoadNetwork

RACETRACKS = ("racetrack", "racetrack-large", "racetrack-oval")

type TrackSource = str | int | PathLike[str] | RoadNetwork | Track


def load_track(source: TrackSource) -> Track:
    """Return the track for a name in `RACETRACKS`, a seed, a YAML file or a `RoadNetwork`.

    Raises:
        ConfigError: `source` is unknown, or is not a drivable closed circuit.
    """
    if isinstance(source, Track):
        return source
    if isinstance(source, str | PathLike) and is_path(source) and Path(source).is_file():
        return _build_checked_track(str(source), read_network(Path(source)))
    if isinstance(source, str) and source in RACETRACKS:
        return _load_racetrack(source)
    if isinstance(source, str | Integral) and str(source).isdecimal():
        return build_track(f"seed {source}", generate_layout(int(source)))

    from highway_env.road.road import RoadNetwork

    if isinstance(source, RoadNetwork):
        return _build_checked_track("road network", source)
    file_hint = ": no such file" * bool(Path(str(source)).suffix)
    raise ConfigError(
        f"unknown track {str(source)!r}{file_hint}; expected a YAML file, a seed (0 or more) "
        f"or one of {', '.join(RACETRACKS)}"
    )


def is_path(source: str | PathLike[str]) -> bool:
    """Return whether `source` is a path. Names and seeds take precedence, so `./7` is a path."""
    return not (isinstance(source, str) and (source in RACETRACKS or source.isdecimal()))


def _build_checked_track(name: str, network: RoadNetwork) -> Track:
    try:
        track = build_track(name, network)
        check_drivable(track)
    except InputError as error:
        raise ConfigError(f"{name}: {error}") from None
    return track


@cache
def _load_racetrack(name: str) -> Track:
    empty_observation = {"type": "AttributesObservation", "attributes": []}
    config = {"other_vehicles": 0, "observation": empty_observation}
    env = gymnasium.make(f"highway_env:{name}-v1", config=config, disable_env_checker=True)
    return _build_checked_track(name, env.get_wrapper_attr("road").network)
