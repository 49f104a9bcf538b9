"""The options for importing a driving log."""

from os import fspath
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator

from drive_il.config.base import Model, define_field
from drive_il.config.sections import Lowercase, LowercaseStr, convert_int_to_str

Column = Annotated[str | None, BeforeValidator(convert_int_to_str)]  # a name or a 1-based index
PathText = Annotated[str | None, BeforeValidator(lambda v: fspath(v) if isinstance(v, Path) else v)]
MPS_PER_UNIT = {"m/s": 1.0, "km/h": 1 / 3.6, "mph": 0.44704}
# The options that select a log's frames, which `predict` also accepts.
FRAME_OPTIONS = (
    *("format", "image_column", "time_column", "frame_column", "image_directory", "image_match"),
    *("name_pattern", "video", "first_frame", "video_start", "image_topic", "steering_column"),
)


def _define_option(description: str, **bounds: float) -> Any:
    return define_field(None, description, **bounds)


class LogOptions(Model):
    """An option that is None is detected from the log, or takes the default of its format."""

    reads_labels: ClassVar[bool] = True

    format: LowercaseStr | None = _define_option("such as udacity, donkey, table, video or ros")
    full_lock: float | None = _define_option("steering at full lock, relative to straight", gt=0)
    positive: Annotated[Literal["left", "right"] | None, Lowercase] = _define_option(
        "left or right: the direction in which a larger value steers"
    )
    straight: float = define_field(0.0, "steering value for straight ahead")
    steering_column: Column = _define_option("steering column: a name or a 1-based index")
    image_column: Column = _define_option("column of the centre camera's images")
    left_column: Column = _define_option("column of the left camera's images")
    right_column: Column = _define_option("column of the right camera's images")
    time_column: Column = _define_option("column of timestamps: s, ms, µs, ns or ISO 8601")
    speed_column: Column = _define_option("column of speeds, if its name is not recognized")
    throttle_column: Column = _define_option("column of throttle values")
    frame_column: Column = _define_option("column of a video's frame numbers")
    speed_unit: Annotated[Literal["m/s", "km/h", "mph"] | None, Lowercase] = _define_option(
        "m/s, km/h or mph, if the header has no unit"
    )
    speed_mps: float | None = _define_option("typical speed; overrides the log's", gt=0, le=100)
    rate_hz: float | None = _define_option("frame rate; overrides the timestamps", ge=1, le=1000)
    side_cameras_m: float | None = _define_option("side cameras' offset; 0 omits them", ge=0, le=3)
    wheelbase_m: float | None = _define_option("distance between the axles", ge=0.05, le=10)
    wheel_angle_deg: float | None = _define_option("road wheel angle at full lock", ge=1, le=70)
    image_directory: PathText = _define_option("directory of a table's images, relative to it")
    image_match: Column = _define_option("text in the names of the centre camera's files")
    name_pattern: str | None = _define_option("labels in file names, as {frame}_{steering}.jpg")
    video: PathText = _define_option("the video that a table describes, relative to the table")
    first_frame: int | None = _define_option("the table's number for the first video frame", ge=0)
    video_start: float | None = _define_option("the table's time at the first video frame")
    image_topic: str | None = _define_option("ROS topic of the centre camera")
    steering_topic: str | None = _define_option("ROS topic of the steering")
    steering_field: str | None = _define_option("field of that topic, as angular.z or axes.0")
    max_lost: float = define_field(0.3, "maximum fraction of damaged records", ge=0, le=1)

    @property
    def columns(self) -> list[str]:
        """The values of the `*_column` options that are set."""
        return [value for name, value in self if name.endswith("_column") and value]


class FrameOptions(LogOptions):
    """Reads a log's frames and times only, so its steering and speed need no options."""

    reads_labels = False
