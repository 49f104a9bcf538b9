"""Parses the timestamps in a log's records."""

import math
import re
from datetime import UTC, datetime

_TIME_OF_DAY = re.compile(r"\d\d:\d\d:[\d.,]+")
_UNIX_TIME_RANGE_S = 1e9, 2e9  # 2001 to 2033
SECONDS_PER_UNIT = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}


def parse_date(text: str) -> float:
    """Return the Unix time in seconds of an ISO date or a time of day; else NaN."""
    prefix = "2000-01-01 " if _TIME_OF_DAY.fullmatch(text) else ""
    try:
        date = datetime.fromisoformat(prefix + text)
    except ValueError:
        return math.nan
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()


def parse_timestamp(pattern: re.Pattern[str], text: str) -> float:
    """Return the Unix time in seconds that `pattern` (year to millisecond) matches; else NaN."""
    try:
        year, month, day, hour, minute, second, ms = map(int, pattern.findall(text)[0])
        return datetime(year, month, day, hour, minute, second, 1000 * ms, UTC).timestamp()
    except (IndexError, ValueError, OverflowError):
        return math.nan


def convert_unix_time(value: float) -> float:
    """Return seconds, if `value` is a recent Unix time in one of `SECONDS_PER_UNIT`; else NaN."""
    earliest_s, latest_s = _UNIX_TIME_RANGE_S
    times_s = (value * unit_s for unit_s in SECONDS_PER_UNIT.values())
    return next((time_s for time_s in times_s if earliest_s <= time_s < latest_s), math.nan)
