"""Suites: the named, fixed distributions of conditions that policies are evaluated in."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from drive_il.runtime.errors import ConfigError

CONTROL_HZ = 10
INTERVENTION_OFFSET_M = 1.0
GUST_PERIOD_STEPS = 3 * CONTROL_HZ


@dataclass(frozen=True)
class Suite:
    """Ranges of conditions. `config.conditions` documents the fields from `gust_rad` on."""

    name: str
    racetracks: bool = False  # highway-env's built-in tracks, instead of generated ones
    gust_rad: float = 0.0
    min_speed_mps: float = 10.0
    max_speed_mps: float = 10.0
    bend_limit_mps2: float = 0.0
    steering_lag_s: float = 0.0
    pitch_error_deg: float = 0.0
    yaw_error_deg: float = 0.0
    mount_error_m: float = 0.0
    worn_share: float = 0.0
    dusk: float = 0.0
    night: float = 0.0
    fog: float = 0.0
    rain: float = 0.0
    shadows: float = 0.0
    posts: float = 0.0
    barriers: float = 0.0
    trees: float = 0.0
    vehicles: float = 0.0

    def copy_with_overrides(self, conditions: Mapping[str, Any]) -> "Suite":
        """Return a copy with `conditions` overridden.

        Its name lists the overrides, so its results cannot be mistaken for the original suite's.

        Raises:
            ConfigError: `min_speed_mps` exceeds `max_speed_mps`.
        """
        changes = {key: value for key, value in conditions.items() if value != getattr(self, key)}
        summary = ", ".join(f"{key} {value:g}" for key, value in changes.items())
        suite = replace(self, name=self.name + f" ({summary})" * bool(summary), **changes)
        if suite.min_speed_mps > suite.max_speed_mps:
            raise ConfigError(
                f"conditions: min_speed_mps is {suite.min_speed_mps:g}, "
                f"but max_speed_mps is only {suite.max_speed_mps:g}"
            )
        return suite

    def copy_without_gusts(self) -> "Suite":
        return replace(self, gust_rad=0.0)


SUITES = {
    suite.name: suite
    for suite in (
        Suite("standard", gust_rad=0.1),
        Suite("calm"),
        Suite(
            "hard",
            gust_rad=0.1,
            min_speed_mps=8.0,
            max_speed_mps=18.0,
            bend_limit_mps2=7.0,
            steering_lag_s=0.1,
            pitch_error_deg=1.0,
            yaw_error_deg=0.5,
            mount_error_m=0.05,
            worn_share=0.3,
            dusk=0.2,
            night=0.2,
            fog=0.2,
            rain=0.2,
            shadows=0.6,
            posts=0.7,
            barriers=0.7,
            trees=0.8,
            vehicles=1.0,
        ),
        Suite("highway-env", racetracks=True),
    )
}
