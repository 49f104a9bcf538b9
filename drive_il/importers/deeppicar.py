"""DeepPiCar's `VIDEO_FRAME_ANGLE.png`: a servo angle in degrees, where 90 is straight ahead."""

import re
from pathlib import Path

from drive_il.config.log import LogOptions
from drive_il.importers.named_images import has_matching_names, match_names, read_named_images
from drive_il.importers.records import Entries, FormatDefaults, LogFormat, Record

_NAME = re.compile(r"(?P<video>.+)_(?P<frame>\d{3,6})_(?P<steering>0\d\d|1[0-7]\d|180)")
_STRAIGHT_DEG = 90
_MAX_MEAN_OFFSET_DEG = 35


def recognize_log(path: Path, _: LogOptions) -> bool:
    """Return whether the images in `path` have such names, with angles around straight ahead."""
    if not has_matching_names(path, _NAME):
        return False
    matches = [match for _, match in match_names(path, _NAME) if match]
    mean_deg = sum(int(match["steering"]) for match in matches) / len(matches)
    # Otherwise the last number is a counter or milliseconds.
    has_one_angle = len({match.group("video", "frame") for match in matches}) == len(matches)
    return has_one_angle and abs(mean_deg - _STRAIGHT_DEG) <= _MAX_MEAN_OFFSET_DEG


def read_records(path: Path, options: LogOptions, _: Path) -> Entries:
    """Yield a `Record` or a `Skip` for each image. Each video is a session."""
    offset_deg = 0 if options.straight else _STRAIGHT_DEG  # `read_log` subtracts --straight
    for entry in read_named_images(path, _NAME, options):
        if isinstance(entry, Record):
            session = f"{path}/{entry.name.rsplit('_', 2)[0]}"
            entry = entry._replace(steering=entry.steering - offset_deg, session=session)
        yield entry


FORMAT = LogFormat(
    recognize_log,
    read_records,
    FormatDefaults(
        hfov_deg=90,
        height_m=0.12,
        pitch_deg=15,
        bonnet_fraction=0,
        wheelbase_m=0.14,
        wheel_angle_deg=lambda full_lock: min(max(full_lock, 1), 70),
        rate_hz=20,
        speed_mps=0.4,
    ),
    full_lock=45,
    positive="right",
    wheel_angle_follows_lock=True,
    is_fallback=True,
)
