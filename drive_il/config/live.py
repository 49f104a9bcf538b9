"""The options for driving a live simulator."""

from drive_il.config.base import Model, define_field
from drive_il.config.sections import LowercaseStr


class LiveOptions(Model):
    """An option that is None takes the simulator's default, or sets no limit."""

    simulator: LowercaseStr = define_field(..., "udacity or donkey")
    host: str = define_field(
        "127.0.0.1", "udacity: address to listen on; donkey: to connect to", min_length=1
    )
    port: int | None = define_field(None, "default: udacity 4567, donkey 9091", ge=1, le=65535)
    speed_mps: float | None = define_field(
        None, "speed to hold (default: udacity 10, donkey 1.5)", gt=0, le=100
    )
    duration_s: float | None = define_field(None, "stop this long after the first frame", gt=0)
    max_frames: int | None = define_field(None, "stop after answering this many frames", ge=1)
    scene: str | None = define_field(
        None, "donkey: scene to load from the menu (default: generated_track)"
    )
    max_cte: float | None = define_field(
        None, "donkey: cross-track error that causes an intervention (default: 1)", gt=0
    )
