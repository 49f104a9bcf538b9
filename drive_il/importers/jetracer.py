"""JetRacer's `X_Y_UUID.jpg` and JetBot's `xy_X_Y_UUID.jpg`: stills with an aim point."""

import re
from functools import partial
from pathlib import Path
from uuid import UUID

from PIL import Image

from drive_il.config.log import LogOptions
from drive_il.importers.named_images import has_matching_names, match_names
from drive_il.importers.records import Entries, FormatDefaults, LogFormat, Note, Record, Skip

_POINT = r"(?P<x>-?\d{1,5})_(?P<y>-?\d{1,5})_(?P<id>[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12})"
_JETRACER_NAME, _JETBOT_NAME = re.compile(_POINT, re.I), re.compile(f"xy_{_POINT}", re.I)
_SLIDER_RANGE = 100  # JetBot's older notebook writes 50 + 50 × a slider's value, not a pixel
_NOTE = Note(
    "The labels are the horizontal positions of aim points, not wheel angles. The images are "
    "stills, so their labels are not smoothed, and they cannot be re-driven."
)


def read_records(pattern: re.Pattern[str], path: Path, options: LogOptions, _: Path) -> Entries:
    """Yield a `Record` or a `Skip` for each image, in the order of the UUIDs' times.

    The steering is 2 x / width - 1; with `options.straight` it is x as it is written.
    """
    names = dict(match_names(path, pattern))
    points = {name: match for name, match in names.items() if match}
    yield _NOTE
    yield from [Skip.UNLABELLED] * (len(names) - len(points))
    widths = {name: _read_width(path / name) for name in points}
    extent = max(int(match[axis]) for match in points.values() for axis in "xy")
    width = max(widths.values())
    # Pixels would neither exceed the image, nor all lie in its top left corner.
    fits_slider = extent <= _SLIDER_RANGE and not extent <= width <= _SLIDER_RANGE
    if has_sliders := pattern is _JETBOT_NAME and fits_slider and not options.straight:
        yield Note("No coordinate is above 100, so x is read as a percentage of the width.")
    for index, name in enumerate(sorted(points, key=lambda n: (UUID(points[n]["id"]).time, n))):
        if not widths[name]:
            yield Skip.UNREADABLE_IMAGE
            continue
        x, full_range = int(points[name]["x"]), _SLIDER_RANGE if has_sliders else widths[name]
        steering = x if options.straight else 2 * x / full_range - 1
        yield Record(image := f"{path}/{name}", name, (image,), steering, index, session=f"{path}/")


def _read_width(path: Path) -> int:
    """Return the width in the image's header, or 0 if that is unreadable."""
    try:
        with Image.open(path, formats=["JPEG", "PNG"]) as image:
            return image.width
    except (OSError, Image.DecompressionBombError):
        return 0


FORMAT = LogFormat(
    recognize=lambda path, _: has_matching_names(path, _JETRACER_NAME),
    read=partial(read_records, _JETRACER_NAME),
    defaults=FormatDefaults(
        hfov_deg=120,
        height_m=0.12,
        pitch_deg=20,
        bonnet_fraction=0,
        wheelbase_m=0.16,
        wheel_angle_deg=lambda _: 25,
        rate_hz=20,
        speed_mps=1,
    ),
    full_lock=1,
    positive="right",
    is_fallback=True,
    has_stills=True,
)
JETBOT_FORMAT = FORMAT._replace(
    recognize=lambda path, _: has_matching_names(path, _JETBOT_NAME),
    read=partial(read_records, _JETBOT_NAME),
)
