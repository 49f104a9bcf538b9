"""The dimensions of a user's car."""

import math

from pydantic import Field

from drive_il.config.base import Model


class CarFields(Model):
    """The fields of a `Bicycle`, with their valid ranges."""

    wheelbase_m: float = Field(ge=0.02, le=20)
    full_lock_rad: float = Field(ge=0.01, lt=math.pi / 2)
