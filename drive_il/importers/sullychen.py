"""Sully Chen's `data.txt`: `N.jpg angle`, in steering-wheel degrees, and perhaps `,date time`."""

import re
from pathlib import Path

from drive_il.config.log import LogOptions
from drive_il.importers.image_search import locate_images
from drive_il.importers.records import (
    TABLE_OPTIONS,
    Entries,
    FormatDefaults,
    LogFormat,
    Record,
    Skip,
)
from drive_il.importers.rows import Row, parse_number, read_first_rows, read_rows
from drive_il.importers.timestamps import parse_timestamp
from drive_il.runtime.errors import ConfigError

_SEPARATOR = r'[\s,;"]'
_IMAGE = re.compile(rf'"?(\S*?(\d{{1,12}})\.jpg){_SEPARATOR}+(.*)', re.I)
_TIME = re.compile(rf"{_SEPARATOR}(\d{{4}})-(\d+)-(\d+) (\d+):(\d+):(\d+):(\d{{1,3}})\b")
_SIX_DECIMALS = re.compile(r"\.\d{6}")
_STEERING_RATIO = 15  # steering-wheel degrees per road-wheel degree, for a typical car


def recognize_log(path: Path, _: LogOptions) -> bool:
    """Return whether the first rows of `path` have this format."""
    rows = [row for row in read_first_rows(path) if not row.header]
    is_candidate = path.name.lower() == "data.txt" or any(_TIME.search(row.text) for row in rows)
    angles = [_extract_angle(match[3]) for row in rows if (match := _IMAGE.fullmatch(row.text))]
    is_csv = any(row.separator == "," and not _TIME.search(row.text) for row in rows)
    return is_candidate and not is_csv and any(parse_number(a) is not None for a in angles)


def read_records(path: Path, options: LogOptions, _: Path) -> Entries:
    """Yield a `Record` or a `Skip` for each row, with the steering in steering-wheel degrees."""
    if options.columns:
        raise ConfigError(f"{path} is a sullychen log; to choose columns, give --format table")
    find_image, notes = locate_images(path, options)
    yield from notes
    last_index, last_angle = -1, ""
    for row in read_rows(path):
        if not isinstance(row, Row) or not (match := _IMAGE.fullmatch(row.text)):
            yield row if isinstance(row, Skip) else Skip.DAMAGED
            continue
        index, angle = int(match[2]), re.split(r"[\s;]", _extract_angle(match[3]))[0]
        is_truncated = {
            "start": index < last_index,  # 123.jpg may be truncated to 23.jpg
            "end": _SIX_DECIMALS.search(last_angle) and not _SIX_DECIMALS.search(angle),
        }
        if is_truncated.get(row.truncation):
            yield Skip.DAMAGED
            continue
        last_index, last_angle, time_s = index, angle, parse_timestamp(_TIME, row.text)
        steering = row.parse_cell("steering", angle)
        yield Record(row.location, match[1], (find_image(match[1]),), steering, index, time_s)


def _extract_angle(rest: str) -> str:
    """Return the text before the date, even if a power failure has truncated the date."""
    return re.split(rf"{_SEPARATOR}\d{{4}}-|(?<=\.\d{{6}}),", rest)[0].strip(' \t,;"')


FORMAT = LogFormat(
    recognize_log,
    read_records,
    FormatDefaults(
        hfov_deg=70,
        height_m=1.2,
        pitch_deg=-3,
        bonnet_fraction=0,
        wheelbase_m=2.7,
        wheel_angle_deg=lambda full_lock: min(max(full_lock / _STEERING_RATIO, 1), 70),
        rate_hz=20,
        speed_mps=10,
    ),
    full_lock=None,
    positive="right",
    wheel_angle_follows_lock=True,
    unit_hint="in degrees of the steering wheel, such as 450",
    options=TABLE_OPTIONS,
)
