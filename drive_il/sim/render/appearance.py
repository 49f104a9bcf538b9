"""The appearance of an episode: road, verge, markings and daylight."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Appearance:
    """One row per car. Colours are RGB from 0 to 255, multiplied by `daylight`."""

    road: Array
    verge: Array
    paint: Array
    horizon: Array
    zenith: Array
    hills: Array
    road_grain: Array  # texture contrast, as a fraction of the colour
    verge_grain: Array
    line_width_m: Array
    shoulder_m: Array
    visibility_m: Array
    skyline_rad: Array  # amplitudes of the hills' harmonics
    skyline_phase: Array
    daylight: Array  # RGB factors, also for the colours of faces
    ambient: Array  # fraction of those colours that is seen outside the headlights
    shadow: Array  # fraction of the light that a cast shadow removes


SKYLINE_HARMONICS = (2, 5, 11, 23)  # `compute_skyline` depends on these values
_GRASS, _STRAW, _SOIL = (62, 122, 48), (168, 152, 88), (112, 86, 62)
_WHITE, _YELLOW = (240, 240, 234), (238, 200, 70)
_BLUE_SKY, _GREY_SKY = (84, 140, 226), (168, 174, 184)


def sample_appearance(rng: np.random.Generator, car_count: int) -> Appearance:
    """Sample a clear day for each car."""

    def sample_uniform(low: float, high: float, columns: int = 1) -> Array:
        return rng.uniform(low, high, (car_count, columns))

    warmth = 1 + sample_uniform(-0.07, 0.07) * np.array([1, 0, -1])
    daylight = sample_uniform(0.6, 1.1) * warmth
    verge = rng.dirichlet([1.0, 0.5, 0.4], car_count) @ np.array([_GRASS, _STRAW, _SOIL])
    verge *= sample_uniform(0.8, 1.15) * sample_uniform(0.94, 1.06, 3)
    cloud = sample_uniform(0, 1)
    zenith = (1 - cloud) * _BLUE_SKY + cloud * _GREY_SKY
    horizon = 0.3 * zenith + 0.7 * 225
    harmonics = len(SKYLINE_HARMONICS)
    return Appearance(
        road=daylight * sample_uniform(50, 125) * sample_uniform(0.96, 1.04, 3),
        verge=daylight * verge,
        paint=daylight
        * np.where(sample_uniform(0, 1) < 0.25, _YELLOW, _WHITE)
        * sample_uniform(0.8, 1),
        horizon=daylight * horizon,
        zenith=daylight * zenith,
        hills=daylight * (0.45 * horizon + 0.4 * verge),
        road_grain=sample_uniform(0.03, 0.1),
        verge_grain=sample_uniform(0.1, 0.25),
        line_width_m=sample_uniform(0.12, 0.25),
        shoulder_m=sample_uniform(0.2, 0.9),
        visibility_m=sample_uniform(150, 500),
        skyline_rad=sample_uniform(0.1, 1, harmonics) * 0.06 / np.sqrt(SKYLINE_HARMONICS),
        skyline_phase=sample_uniform(0, 2 * np.pi, harmonics),
        daylight=daylight,
        ambient=np.ones((car_count, 1)),
        shadow=np.zeros((car_count, 1)),
    )
