"""Overrides of a suite's simulator conditions."""

from typing import Any

from pydantic import field_validator

from drive_il.config.base import Model, define_field


def _define_override(description: str, minimum: float, maximum: float) -> Any:
    return define_field(None, description, ge=minimum, le=maximum)


def _define_fraction(qualifier: str) -> Any:
    return _define_override(f"fraction of episodes {qualifier}", 0, 1)


class Conditions(Model):
    """A field that is None keeps the suite's value."""

    gust_rad: float | None = _define_override("heading change caused by a gust", 0, 0.5)
    min_speed_mps: float | None = _define_override("minimum cruising speed of an episode", 1, 30)
    max_speed_mps: float | None = _define_override("maximum cruising speed of an episode", 1, 30)
    bend_limit_mps2: float | None = _define_override("lateral acceleration limit; 0: none", 0, 100)
    steering_lag_s: float | None = _define_override("delay from command to wheel angle", 0, 0.5)
    pitch_error_deg: float | None = _define_override("maximum error of the camera's pitch", 0, 5)
    yaw_error_deg: float | None = _define_override("maximum error of the camera's yaw", 0, 5)
    mount_error_m: float | None = _define_override("maximum camera position error", 0, 0.3)
    worn_share: float | None = _define_override("maximum worn fraction of lane markings", 0, 1)
    dusk: float | None = _define_fraction("at dusk")
    night: float | None = _define_fraction("at night, with headlights")
    fog: float | None = _define_fraction("in fog")
    rain: float | None = _define_fraction("in rain")
    shadows: float | None = _define_fraction("with cast shadows, except at night")
    posts: float | None = _define_fraction("with roadside posts")
    barriers: float | None = _define_fraction("with barriers")
    trees: float | None = _define_fraction("with trees")
    vehicles: float | None = _define_fraction("with vehicles, if there is another lane")

    @field_validator("bend_limit_mps2")
    @classmethod
    def _check_bend_limit(cls, limit: float | None) -> float | None:
        """A limit near 0 would stop the cars in every bend."""
        if limit and limit < 1:
            raise ValueError("should be 0, for no limit, or 1 or more")
        return limit

    def get_overrides(self) -> dict[str, float]:
        """Return the conditions that are set, by name."""
        return self.model_dump(exclude_none=True)
