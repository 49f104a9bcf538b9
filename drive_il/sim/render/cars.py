"""The record that holds one car's camera mount and appearance in the frame kernel."""

from collections.abc import Sequence
from dataclasses import fields

import numpy as np
from numpy.typing import NDArray

from drive_il.config.camera import Camera
from drive_il.sim.conditions import EpisodeConditions
from drive_il.sim.render.appearance import SKYLINE_HARMONICS, Appearance
from drive_il.sim.scenery.roadside import KINDS
from drive_il.sim.tracks.track import Track

_COLORS = "road", "verge", "paint", "horizon", "zenith", "hills", "daylight", "rain"
_SKYLINE = "skyline_cos", "skyline_sin"  # of each harmonic's phase, times its amplitude
_SCALARS = "road_grain", "verge_grain", "visibility_m", "ambient", "shadow", "worn_share"
_WIDTHS = "half_road", "shoulder", "line_width"  # in lanes, like the road map's `across`
CAR_DTYPE = np.dtype(
    [(name, "f8") for name in ("pitch_rad", "yaw_error_rad", "right_error_m")]
    + [(name, "f8") for name in ("origin_x", "origin_y")]
    + [(name, "i4") for name in ("track", "kind_bits", "is_raining")]
    + [(name, "f4") for name in ("height_m", *_SCALARS, *_WIDTHS)]
    + [(name, "f4", 3) for name in _COLORS]
    + [(name, "f4", len(SKYLINE_HARMONICS)) for name in _SKYLINE],
    align=True,
)


def create_car_records(
    camera: Camera, tracks: Sequence[Track], appearance: Appearance, conditions: EpisodeConditions
) -> NDArray[np.void]:
    """Return (N,) `CAR_DTYPE`. `track` numbers the distinct `tracks` by their first occurrence."""
    cars = np.zeros(len(tracks), CAR_DTYPE)
    for name in {field.name for field in fields(appearance)} & {*_COLORS, *_SCALARS}:
        cars[name] = getattr(appearance, name).reshape(cars[name].shape)
    cars["skyline_cos"] = appearance.skyline_rad * np.cos(appearance.skyline_phase)
    cars["skyline_sin"] = appearance.skyline_rad * np.sin(appearance.skyline_phase)
    cars["rain"] = 240 * appearance.daylight.clip(max=1) * np.sqrt(appearance.ambient)
    cars["is_raining"] = conditions.rain
    cars["worn_share"] = np.where(conditions.worn_share > 0, conditions.worn_share, -1)
    cars["kind_bits"] = sum(getattr(conditions, kind) << bit for bit, kind in enumerate(KINDS))

    cars["pitch_rad"] = np.radians(camera.pitch_deg + conditions.pitch_error_deg)
    cars["yaw_error_rad"] = np.radians(conditions.yaw_error_deg)
    cars["right_error_m"] = conditions.right_error_m
    cars["height_m"] = np.maximum(camera.height_m + conditions.height_error_m, camera.height_m / 2)

    track_indices = {track: index for index, track in enumerate(dict.fromkeys(tracks))}
    lane_m = np.array([track.routes[0].segments["width_m"][0] for track in tracks])
    cars["track"] = [track_indices[track] for track in tracks]
    cars["origin_x"] = [track.origin.real for track in tracks]
    cars["origin_y"] = [track.origin.imag for track in tracks]
    cars["half_road"] = [len(track.routes) / 2 for track in tracks]
    cars["shoulder"] = appearance.shoulder_m[:, 0] / lane_m
    cars["line_width"] = appearance.line_width_m[:, 0] / lane_m
    return cars
