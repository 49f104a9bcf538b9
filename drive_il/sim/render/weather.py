"""Dusk, night, fog, rain and shadows, as changes to an `Appearance`."""

from dataclasses import replace
from typing import Any

import numpy as np

from drive_il.sim.conditions import EpisodeConditions, Mask
from drive_il.sim.render.appearance import Appearance, Array

_LIT = ("road", "verge", "paint", "daylight")
_SKY = ("horizon", "zenith", "hills")


def apply_weather(
    appearance: Appearance, conditions: EpisodeConditions, rng: np.random.Generator
) -> Appearance:
    """Apply the weather first and the time of day last, so that fog at night is dark."""

    def sample_uniform(low: float, high: float) -> Array:
        return rng.uniform(low, high, (len(conditions.night), 1))

    def update_fields(mask: Mask, **fields: Any) -> None:
        nonlocal appearance
        mixed = {k: np.where(mask[:, None], v, getattr(appearance, k)) for k, v in fields.items()}
        appearance = replace(appearance, **mixed)

    def scale_fields(names: tuple[str, ...], factor: Array) -> dict[str, Array]:
        return {name: getattr(appearance, name) * factor for name in names}

    update_fields(conditions.shadows, shadow=sample_uniform(0.35, 0.7))

    cloud, wet_road = (
        appearance.daylight * sample_uniform(130, 175),
        appearance.road * sample_uniform(0.55, 0.8),
    )
    update_fields(
        conditions.rain,
        road=wet_road,
        paint=wet_road + (appearance.paint - wet_road) * sample_uniform(0.45, 0.75),
        verge=appearance.verge * 0.75,
        road_grain=sample_uniform(0.12, 0.22),
        horizon=cloud,
        zenith=0.75 * cloud,
        hills=0.8 * cloud + 0.1 * appearance.verge,
        visibility_m=sample_uniform(40, 100),
    )
    mist = appearance.daylight * sample_uniform(170, 220)
    update_fields(
        conditions.fog, horizon=mist, zenith=mist, hills=mist, visibility_m=sample_uniform(10, 30)
    )

    dimmed = sample_uniform(0.3, 0.5) * (1.15, 0.92, 0.8)
    update_fields(conditions.dusk, **scale_fields((*_LIT, *_SKY), dimmed))
    update_fields(
        conditions.dusk & ~conditions.fog & ~conditions.rain,
        horizon=sample_uniform(0.7, 1.1) * (225, 135, 80),
        zenith=sample_uniform(0.6, 1.1) * (52, 58, 112),
        visibility_m=sample_uniform(500, 1000),
    )
    starlight = sample_uniform(0.04, 0.12) * (0.8, 0.9, 1.3)
    update_fields(
        conditions.night, ambient=sample_uniform(0.07, 0.16), **scale_fields(_SKY, starlight)
    )
    return appearance
