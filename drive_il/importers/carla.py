"""CARLA's data collector: `measurements_N.json` beside `CentralRGB_N.png`.

`steer` is the expert's, without the noise. The other cameras are turned, so they are not imported.
"""

from pathlib import Path

from drive_il.config.log import MPS_PER_UNIT, LogOptions
from drive_il.importers.json_frames import read_first_values, read_frames
from drive_il.importers.records import Entries, FormatDefaults, LogFormat, Record
from drive_il.importers.rows import get_number

_SPEED_KEY = "playermeasurements.forwardspeed"  # protobuf omits it if it is 0


def recognize_log(path: Path, options: LogOptions) -> bool:
    """Return whether the directory `path` holds the collector's measurements."""
    return not options.columns and any(
        "steer" in values and any(key.startswith("playermeasurements.") for key in values)
        for values in read_first_values(path)
    )


def read_records(path: Path, options: LogOptions, _: Path) -> Entries:
    """Yield a `Record` for each measurement file in the directory `path`."""
    for index, (file, values, images) in enumerate(read_frames(path, options)):
        yield Record(
            str(file),
            Path(images[0] or file).name,
            images[:1],
            get_number(values, "steer"),
            index,
            get_number(values, "gametimestamp") / 1000,
            speed_mps=get_number({_SPEED_KEY: 0} | values, _SPEED_KEY)
            * MPS_PER_UNIT[options.speed_unit or "m/s"],
            throttle=get_number(values, "throttle"),
        )


FORMAT = LogFormat(
    recognize_log,
    read_records,
    FormatDefaults(
        hfov_deg=100,
        height_m=1.4,
        pitch_deg=15,
        bonnet_fraction=0,
        wheelbase_m=2.9,
        wheel_angle_deg=lambda _: 70,
        rate_hz=10,
        speed_mps=8,
    ),
    full_lock=1,
    positive="right",
    options=("image_directory", "image_match"),
    is_fallback=True,
)
