"""The pinhole camera's settings."""

import math
from typing import Self

from pydantic import model_validator

from drive_il.config.base import Model, define_field
from drive_il.runtime.errors import ConfigError
from drive_il.runtime.validation import validate_model

MIN_ROAD_ROWS = 8


class Camera(Model):
    """A forward-looking pinhole camera with square pixels and no roll."""

    width: int = define_field(128, "frame width in pixels", ge=16, le=4096)
    height: int = define_field(48, "frame height in pixels", ge=16, le=4096)
    hfov_deg: float = define_field(120.0, "horizontal field of view", ge=20, le=150)
    height_m: float = define_field(1.5, "height above the road", ge=0.05, le=10)
    pitch_deg: float = define_field(22.0, "pitch angle; positive is down", ge=-20, le=60)
    forward_m: float = define_field(0.0, "position ahead of the car's centre", ge=-5, le=5)
    right_m: float = define_field(0.0, "position right of the car's centre", ge=-1, le=1)
    crop_bottom: int = define_field(0, "bottom rows to mask, for the bonnet", ge=0, le=4096)

    @property
    def frame_shape(self) -> tuple[int, int, int]:
        """(H, W, 3)."""
        return self.height, self.width, 3

    @property
    def focal_px(self) -> float:
        """The focal length in pixels: width / (2 tan(hfov / 2))."""
        return self.width / 2 / math.tan(math.radians(self.hfov_deg) / 2)

    @property
    def horizon_row(self) -> float:
        """(height - 1) / 2 - focal_px tan(pitch), which may be outside the frame.

        Pixel centres have integer coordinates.
        """
        return (self.height - 1) / 2 - self.focal_px * math.tan(math.radians(self.pitch_deg))

    @property
    def sky_rows(self) -> int:
        """The number of rows at or above the horizon."""
        return max(0, math.floor(self.horizon_row + 1e-6) + 1)

    @property
    def road_rows(self) -> range:
        """The indices of the rows below the horizon and above the bonnet."""
        return range(self.sky_rows, self.height - self.crop_bottom)

    def copy_downsampled(self, factor: int) -> "Camera":
        """Return the camera whose pixels each cover `factor` × `factor` pixels of this one.

        Leftover rows and columns are cropped, equally from both sides.
        """
        if factor == 1:
            return self
        width, height = self.width // factor, self.height // factor
        top_row = self.height % factor // 2
        changes = {
            "width": width,
            "height": height,
            "hfov_deg": math.degrees(2 * math.atan(width * factor / 2 / self.focal_px)),
            "crop_bottom": max(0, height - (self.road_rows.stop - top_row) // factor),
        }
        return validate_model(Camera, dict(self) | changes, f"network.shrink {factor} is too large")

    def require_same(self, other: "Camera", owner: str) -> None:
        """Raise `ConfigError` if `other` differs. `owner` describes `self`, as "the policy's"."""
        for name, expected in self:
            if (actual := getattr(other, name)) != expected:
                mismatch = f"is {actual:g}, but {owner} camera has {expected:g}"
                raise ConfigError(f"camera.{name} {mismatch}")

    @model_validator(mode="after")
    def _check_road_rows(self) -> Self:
        if len(self.road_rows) < MIN_ROAD_ROWS:
            hint = "increase pitch_deg or height, or decrease crop_bottom"
            raise ValueError(f"fewer than {MIN_ROAD_ROWS} rows show the road; {hint}")
        return self
