"""Reads a record from a table row, selecting columns by their names or the user's options."""

import math
import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache

from drive_il.config.log import MPS_PER_UNIT, LogOptions
from drive_il.importers.file_names import parse_camera, sort_by_camera
from drive_il.importers.image_lists import select_views, split_image_list
from drive_il.importers.records import NotALogError, Record, Skip
from drive_il.importers.rows import STEERING_NAME, Row, parse_number
from drive_il.importers.speeds import find_speed_column, find_speed_unit
from drive_il.importers.timestamps import SECONDS_PER_UNIT, convert_unix_time, parse_date

_CENTRE_NAME = re.compile(r"(^|(cam|im)\w*)cent(er|re)([ _-]?(cam|im|file|path)\w*)?$")
_CAMERA_NAME = re.compile(r"(cam(era)?|view|sensor)([ _-]?(name|id|pos(ition)?|side))?")
_CAMERA_CELL = re.compile(r"(?!.*\.\w+$)[\w /-]*cam[\w /-]*", re.I)
_TIME_NAME = re.compile(
    r"(?:(?:unix|epoch|elapsed|date|frame|capture)[ _-]?)?"
    r"(?:time(?:[ _-]?stamp)?|ts|stamp|t(?=_| ?\())"
    r"[\W_]*(?P<unit>[mun]?s)?\W*"
)
_THROTTLE_NAME = re.compile(r"(user\W?)?(throttle|gas)([ _-]?(value|cmd|command|pedal|pos\w*))?")
_INTEGER = re.compile(r"[-−]?\d+")
_DECIMALS = re.compile(r"\d+([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[-−]?[1-9]\d{0,2}[.,]\d{3}")
_MILLIONS = re.compile(r"\d{1,3}([.,])\d{3}(\1\d{3})+")
# Consecutive times across which a thousands separator would be misread as a decimal mark.
_THOUSANDS_CROSSING = re.compile(r"\d{3} 1[.,]\d{3}|\d{3}[.,]\d{3} 1([.,]\d{3}){2}")
_DECIMAL_POINT = re.compile(r"(?:^|,) *[-+]?\d*\.\d+(?:[eE][+-]?\d+)? *(?:,|$)")


def read_table_records(
    list_rows: Callable[[], Iterator[Row | Skip]],
    find_image: Callable[[str], str] | None,
    options: LogOptions,
) -> Iterator[Record | Skip]:
    """Yield a `Record` or a `Skip` for each row. `find_image` is None if rows name no images."""

    def has_decimal_points() -> bool:
        return any(isinstance(row, Row) and _DECIMAL_POINT.search(row.text) for row in list_rows())

    reader = ColumnReader(find_image, cache(has_decimal_points))
    for index, row in enumerate(list_rows()):
        if isinstance(row, Row) and (row.images or not find_image):
            yield reader.read_record(row, index, options)
        else:
            yield row if isinstance(row, Skip) else Skip.DAMAGED


class ColumnReader:
    """Reads one file's rows in order, selecting columns by name or by 1-based number.

    Args:
        find_image: Resolves the rows' image paths. If it is None, records have no image.
        has_points: Returns whether any of the file's numbers has a decimal point.
    """

    def __init__(
        self, find_image: Callable[[str], str] | None, has_points: Callable[[], bool]
    ) -> None:
        self._find_image, self._has_points = find_image, has_points
        self._header: list[str] | None = None
        self._header_index = 0
        self._previous: Row | None = None  # the last intact row under this header

    def read_record(self, row: Row, index: int, options: LogOptions) -> Record | Skip:
        """Parse `row`, which is at `index` in the log. Raise `DataError` if it is ambiguous."""
        if row.header is not self._header:
            self._header, self._previous = row.header, None
            self._header_index += 1
        if not options.reads_labels:
            return self._create_record(row, index, options, 0.0)
        column = _find_steering_column(row, options)
        if column >= len(row.cells) or (row.truncation and len(row.cells) < len(row.header)):
            return Skip.DAMAGED
        if row.truncation == "start" and column < min(row.images, default=math.inf):
            return Skip.DAMAGED
        _require_unambiguous(row, column, options, self._has_points())
        steering = row.parse_cell("steering", row.cells[column])
        if not row.truncation:
            _check_time_separators(self._previous or row, row, options)
            if (shift := _detect_column_shift(self._previous or row, row, options)) > 0:
                raise row.create_error("there are more columns from here on; put a header above it")
            if shift:
                return Skip.DAMAGED
            self._previous = row
        return self._create_record(row, index, options, steering)

    def _create_record(self, row: Row, index: int, options: LogOptions, steering: float) -> Record:
        find_image = self._find_image
        names = _read_image_paths(row, options) if find_image else [""]
        return Record(
            row.location,
            names[0],
            tuple(find_image(name) if find_image and name else "" for name in names),
            steering,
            index,
            *_read_time(row, options),
            _read_speed_mps(row, options),
            header_index=self._header_index,
            camera=_read_camera(row),
            throttle=_read_throttle(row, options),
        )


def _read_throttle(row: Row, options: LogOptions) -> float:
    if requested := options.throttle_column:
        return row.parse_cell("throttle", row.get_cell(resolve_column(row, requested)))
    value = parse_number(row.get_cell(_find_throttle_column(tuple(row.header))))
    return math.nan if value is None else value


@lru_cache
def _find_throttle_column(header: tuple[str, ...]) -> int | None:
    return next((i for i, name in enumerate(header) if _THROTTLE_NAME.fullmatch(name)), None)


def _read_speed_mps(row: Row, options: LogOptions) -> float:
    requested = options.speed_column
    column = resolve_column(row, requested) if requested else find_speed_column(tuple(row.header))
    if column is None or options.speed_mps or not options.reads_labels:
        return math.nan
    text = row.get_cell(column)
    unit = options.speed_unit or find_speed_unit(tuple(row.header), column)
    speed = row.parse_cell("speed", text) if requested else parse_number(text)
    if unit and speed is not None:
        return speed * MPS_PER_UNIT[unit] if abs(speed) < 1000 else math.nan
    if requested or speed not in (None, 0, 1):  # a column of 0 and 1 is a motion flag
        raise row.create_error(
            f"the speed is {text!r:.40}, and its unit is not known; give --speed-unit m/s, km/h or "
            "mph, or --speed-mps to use a constant speed instead"
        )
    return math.nan


def _read_camera(row: Row) -> str:
    """Return the cell that names a camera, as `left_camera` or under a header such as `camera`."""
    if len(row.images) > 1:
        return ""
    for column, cell in enumerate(row.cells):
        has_camera_header = column < len(row.header) and _CAMERA_NAME.fullmatch(row.header[column])
        is_camera_name = _CAMERA_CELL.fullmatch(cell) and parse_camera(cell) is not None
        if column not in row.images and (has_camera_header or is_camera_name):
            return cell
    return ""


def _check_time_separators(previous: Row, row: Row, options: LogOptions) -> None:
    time, previous_time = (r.get_cell(_find_time_column(r, options)) for r in (row, previous))
    if _THOUSANDS_CROSSING.fullmatch(f"{previous_time} {time}"):
        raise row.create_error(f"the time {time!r} has thousands separators; remove them")


def _detect_column_shift(previous: Row, row: Row, options: LogOptions) -> int:
    """Return how many columns the steering has apparently moved right since the `previous` row.

    It has moved if the row's width changed, but the cell types from the steering onwards did not.
    """
    old_cells, cells, header = previous.cells, row.cells, row.header
    if len(old_cells) == len(cells) and 0 < _count_cells(header) < _count_cells(cells):
        old_cells, cells, header = (c[: _count_cells(c)] for c in (old_cells, cells, header))
    if len(cells) in (len(old_cells), len(header)):
        return 0
    column, shift = _find_steering_column(previous, options), len(cells) - len(old_cells)
    old_types, new_types = (
        [(bool(cell), parse_number(cell) is None) for cell in tail]
        for tail in (old_cells[column:], cells[max(column + shift, 0) :])
    )
    return shift if old_types == new_types else 0


def _count_cells(cells: list[str]) -> int:
    """Return the cell count without the trailing empty cells that spreadsheets add."""
    return len(cells) - next((i for i, cell in enumerate(reversed(cells)) if cell), 0)


def find_named_steering_column(row: Row) -> int | None:
    """Return the index of the steering column, if the header names exactly one."""
    named = [i for i, name in enumerate(row.header) if STEERING_NAME.fullmatch(name)]
    columns = [i for i in named if "steer" in row.header[i]] or named
    return columns[0] if len(columns) == 1 else None


def _find_steering_column(row: Row, options: LogOptions) -> int:
    if options.steering_column:
        return resolve_column(row, options.steering_column)
    if (named := find_named_steering_column(row)) is not None:
        return named
    others = [i for i, cell in enumerate(row.cells) if i not in row.images and cell]
    if not others or (len(others) == 1 and not row.header):
        return others[0] if others else len(row.cells)
    if not row.header and len(others) == 2:
        _reject_split_number(row, others[0])
    raise _create_column_error(row, "the steering column is ambiguous; give --steering-column:")


def _read_image_paths(row: Row, options: LogOptions) -> list[str]:
    def match_header(pattern: str | re.Pattern[str]) -> list[int]:
        return [i for i, name in enumerate(row.header) if re.search(pattern, name)]

    def find_camera(requested: str | None, pattern: str | re.Pattern[str]) -> int | None:
        if requested:
            return resolve_column(row, requested)
        return next((i for i in match_header(pattern) if i in row.images), None)

    has_override = options.image_column or options.left_column or options.right_column
    by_name = sort_by_camera([row.cells[i] for i in row.images])
    if by_name and not has_override:
        return by_name
    centre = find_camera(options.image_column, _CENTRE_NAME)
    sides = [find_camera(options.left_column, "left"), find_camera(options.right_column, "right")]
    if centre is None:
        is_centre_empty = any(not row.get_cell(i) for i in match_header(_CENTRE_NAME))
        if is_centre_empty or set(row.images) <= set(sides):
            return [""]
        if len(others := [i for i in row.images if i not in sides]) > 1:
            raise _create_column_error(row, "the image column is ambiguous; give --image-column:")
        centre = others[0]
    if sides == [None, None] and (listed := split_image_list(row.get_cell(centre))):
        return select_views(listed, options.image_match, row.location)
    return [row.get_cell(i) for i in ([centre] if sides == [None, None] else [centre, *sides])]


def _find_time_column(row: Row, options: LogOptions) -> int | None:
    named = (i for i, name in enumerate(row.header) if _TIME_NAME.fullmatch(name))
    return resolve_column(row, options.time_column) if options.time_column else next(named, None)


def _read_time(row: Row, options: LogOptions) -> tuple[float, float]:
    """Return the time in seconds if its unit is known, and the number as it is written."""
    if (column := _find_time_column(row, options)) is None:
        return math.nan, math.nan
    text = row.get_cell(column)
    value = float(re.sub(r"\D", "", text)) if _MILLIONS.fullmatch(text) else parse_number(text)
    if value is None:
        if math.isnan(time_s := parse_date(text)) and options.time_column:
            row.parse_cell("time", text)  # raises unless the text denotes a missing value
        return time_s, math.nan
    name = _TIME_NAME.fullmatch(row.header[column]) if column < len(row.header) else None
    if math.isnan(time_s := convert_unix_time(value)) and name and name["unit"]:
        time_s = value * SECONDS_PER_UNIT[name["unit"]]
    return time_s, value


def resolve_column(row: Row, name_or_number: str) -> int:
    """Return the index of the column that the user named, or numbered from 1."""
    if row.header.count(name := name_or_number.strip().lower()) == 1:
        return row.header.index(name)
    column_count = max(len(row.header), len(row.cells) + bool(row.truncation))
    if name.isdecimal() and 1 <= int(name) <= column_count:
        return int(name) - 1
    raise _create_column_error(row, f"there is no unique column {name_or_number!r}; choose from")


def _create_column_error(row: Row, cause: str) -> NotALogError:
    """Return an error that appends the valid column names and numbers to `cause`."""
    names = f"{', '.join(map(repr, row.header)):.300}, or " if row.header else ""
    return NotALogError(f"{row.location}: {cause} {names}a number from 1 to {len(row.cells)}")


def _require_unambiguous(row: Row, column: int, options: LogOptions, has_points: bool) -> None:
    """Reject a row whose steering a thousands separator or a decimal comma makes ambiguous."""
    text = row.cells[column]
    may_be_thousands = _THOUSANDS.fullmatch(text) and ("," in text or row.separator == ";")
    if may_be_thousands and (options.full_lock or 1) + abs(options.straight) >= 1000:
        raise row.create_error(f"the mark in {text!r} may be for decimals or thousands; remove it")
    width = _count_cells(row.cells)
    if _DECIMAL_POINT.search(row.text) or (width <= len(row.header) if row.header else has_points):
        return
    for index in range(column + 1):
        _reject_split_number(row, index)


def _reject_split_number(row: Row, column: int) -> None:
    """Raise `DataError` if this cell and the next could be one number with a decimal comma."""
    if row.separator != "," or column + 1 >= len(row.cells):
        return
    if _INTEGER.fullmatch(row.cells[column]) and _DECIMALS.fullmatch(row.raw_cells[column + 1]):
        raise row.create_error(
            f"{','.join(row.cells[column : column + 2])!r} may be two columns, or one number with "
            "a decimal comma; give every column a header, or save with semicolons"
        )
