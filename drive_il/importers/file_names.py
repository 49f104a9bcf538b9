"""Parses the camera, the timestamp and the frame counter from image file names."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

CENTRE, LEFT, RIGHT, OTHER = range(4)  # OTHER: a camera that faces back, or records no colour

_CAMERAS = {
    **dict.fromkeys(("center", "centre", "central", "middle", "front"), CENTRE),
    "left": LEFT,
    "right": RIGHT,
    **dict.fromkeys(("rear", "back", "depth", "seg", "segmentation", "semantic", "mask"), OTHER),
}
_CAMEL_CASE_BOUNDARY = "(?-i:(?<=[a-z])(?=[A-Z]))"
_CAMERA_WORD = re.compile(
    rf"(?:(?<![a-z])|{_CAMEL_CASE_BOUNDARY})({'|'.join(_CAMERAS)})"
    rf"(?=cam|im|rgb|[^a-z]|$|{_CAMEL_CASE_BOUNDARY})",
    re.I,
)
_DATE = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_.]?(\d\d)[-_.]?(\d\d)[-_T ]?(\d\d)[-_.:h]?(\d\d)[-_.:m]?(\d\d)"
    r"(?:([-_.:,]?)(\d{1,9}))?(?!\d)"
)
_UNIX_TIME = re.compile(r"(?<![\da-f])(1\d{9})(?:\.(\d{1,9})|_?((?:\d{3}){1,3}))?(?![\da-f])")
_FRACTION = re.compile(r"(?<=\d\.)\d+$")
_MAX_FRAMES_PER_SECOND = 60
_DIGITS = re.compile(r"(\d{1,18})")


class Numbering(NamedTuple):
    """Images are in order by `series`, such as a directory, and then by `counter`."""

    series: NDArray[np.intp]
    counter: NDArray[np.int64]


def parse_camera(text: str) -> int | None:
    """Return the camera that a path or a cell names: `CENTRE`, `LEFT`, `RIGHT`, `OTHER` or None.

    In a path, the file name takes precedence over the parent directory.
    """
    for part in reversed(re.split(r"[/\\]", text)[-2:]):
        if cameras := {_CAMERAS[word.lower()] for word in _CAMERA_WORD.findall(part)}:
            return max(cameras) if cameras != {LEFT, RIGHT} else None  # front_left is LEFT
    return None


def remove_camera(path: str) -> str:
    """Remove camera names, leaving what the paths of one time step have in common."""
    return _CAMERA_WORD.sub("", path)


def sort_by_camera(paths: Sequence[str]) -> list[str] | None:
    """Return two or three paths as [centre, left, right], or None if the names are ambiguous."""
    by_camera = {parse_camera(path): path for path in paths}
    if len(paths) < 2 or len(by_camera) < len(paths) or by_camera.keys() & {None, OTHER}:
        return None
    return [by_camera.get(camera, "") for camera in (CENTRE, LEFT, RIGHT)]


def parse_time(path: str) -> float:
    """Return the Unix time in seconds that a file's name holds, as a date or a number; else NaN."""
    name = path.rpartition("/")[2]
    if match := _DATE.search(name):
        *fields, separator, digits = match.groups(default="")
        year, month, day, hour, minute, second = map(int, fields)
        # After a separator other than a point, milliseconds may lack their leading zeros.
        fraction = float(f"0.{digits if separator == '.' else digits.zfill(3)}")
        try:
            return datetime(year, month, day, hour, minute, second, 0, UTC).timestamp() + fraction
        except ValueError:
            pass
    if match := _UNIX_TIME.search(name):
        return float(f"{match[1]}.{match[2] or match[3] or 0}")
    return math.nan


def parse_numbering(paths: Sequence[str]) -> Numbering | None:
    """Find the frame counter in the names. Return None if they have none, as random ids do.

    The counter is the run of digits that takes the most values, and then has the least range. If
    several runs count together, as in `10_59_07_250.jpg`, it is the rank in natural order.
    """
    directories, names = zip(*(path.rpartition("/")[::2] for path in paths), strict=True)
    stems = [name.rpartition(".")[0] for name in names]
    padded = [_FRACTION.sub(lambda match: match[0].ljust(9, "0"), stem) for stem in stems]
    if len(set(padded)) == len(set(stems)):  # 8.05 comes before 8.1
        stems = padded
    tokens = [_DIGITS.split(stem) for stem in stems]  # digits at odd indices
    has_ids = len({tuple(parts[::2]) for parts in tokens}) > (len(paths) + 1) // 2
    if has_ids:  # a counter may still precede them
        tokens = [parts[:2] for parts in tokens]
    field_count = min(map(len, tokens)) // 2
    if not field_count or (has_ids and len({parts[0] for parts in tokens}) > 1):
        return None
    fields = np.array([list(map(int, parts[1 : 2 * field_count : 2])) for parts in tokens]).T
    field = max(range(field_count), key=lambda i: (len(np.unique(fields[i])), -np.ptp(fields[i])))
    counter = fields[field].tolist()
    prefixes = [
        f"{d}/{''.join(t[: 2 * field + 1])}" for d, t in zip(directories, tokens, strict=True)
    ]
    candidates = [[""] * len(paths), directories]  # the coarsest series first
    if max(Counter(prefixes).values()) > _MAX_FRAMES_PER_SECOND:  # else they may be seconds
        candidates.append(prefixes)
    for series in candidates:
        if len(set(zip(series, counter, strict=True))) == len(paths):
            return Numbering(_rank_naturally(series), fields[field])
    ranks = _rank_naturally([f"{d}/{stem}" for d, stem in zip(directories, stems, strict=True)])
    return None if has_ids else Numbering(_rank_naturally(directories), ranks)


def _rank_naturally(texts: Sequence[str]) -> NDArray[np.int64]:
    ranks = {text: rank for rank, text in enumerate(sorted(set(texts), key=get_natural_key))}
    return np.array([ranks[text] for text in texts])


def get_natural_key(text: str) -> list[str | int]:
    """Return a sort key by which `9.jpg` comes before `10.jpg`."""
    return [int(part) if i % 2 else part for i, part in enumerate(_DIGITS.split(text.lower()))]
