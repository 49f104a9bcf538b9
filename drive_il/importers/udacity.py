"""The Udacity simulator's `driving_log.csv`.

Its columns are three images, steering, throttle, brake and speed in mph. It writes no header, no
quotes, and numbers in the machine's locale, so a comma may be a separator or a decimal mark.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import takewhile
from pathlib import Path

from drive_il.config.log import MPS_PER_UNIT, LogOptions
from drive_il.importers import columns
from drive_il.importers.file_names import CENTRE, parse_camera, sort_by_camera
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
from drive_il.runtime.errors import DataError

_DATED_NAME = re.compile(r"center_(\d{4})_(\d+)_(\d+)_(\d+)_(\d+)_(\d+)_(\d{1,3})\.\w+$", re.I)
_INTEGER_PART = re.compile(r"-?(0|[1-9]\d*|[1-9][eE][+-]?\d+)")
_DECIMAL_PART = re.compile(r"\d*[1-9]|\d+[eE][+-]?\d+")  # the simulator drops trailing zeros
_DECIMAL_MARK = re.compile("[.,]")
_CONTROL_COUNT = 4
_MAX_MEAN_STEERING = 0.45  # of full lock: a circle of 14 m radius
_MAX_MPH = 100  # the simulator's car reaches about 30


WidthsGetter = Callable[[], set[int]]  # a cached `_collect_row_widths`, which reads the entire log


def recognize_log(path: Path, _: LogOptions) -> bool:
    """Return whether any of the first rows of `path` has this format."""
    return any(map(_is_udacity, read_first_rows(path)))


def read_records(path: Path, options: LogOptions, _: Path) -> Entries:
    """Yield a `Record` or a `Skip` for each row of the log at `path`."""
    first_names = (_get_image_paths(row)[0] for row in read_first_rows(path) if row.images)
    find_image, notes = locate_images(path, options, all(map(_DATED_NAME.search, first_names)))
    yield from notes
    get_widths, previous = cache(lambda: _collect_row_widths(path)), None
    reader, totals = columns.ColumnReader(find_image, lambda: bool(get_widths())), _ControlTotals()
    get_speed_offset = cache(lambda: _find_speed_offset(path, options))
    for index, row in enumerate(read_rows(path, options.columns)):
        if not isinstance(row, Row) or not row.images:
            yield row if isinstance(row, Skip) else Skip.DAMAGED
            continue
        centres = [i for i in row.images if _DATED_NAME.search(row.cells[i])]
        if len(row.images) not in (1, 3) and len(centres) > 1:
            yield Skip.DAMAGED  # a drive was appended to a truncated row
            row = row._replace(images=row.images[row.images.index(centres[-1]) :])
        is_truncated = row.truncation and previous and _has_split_numbers(previous)
        names, previous = _get_image_paths(row), row
        time_s = parse_timestamp(_DATED_NAME, max(names, key=lambda name: "center_" in name))
        if options.columns or _is_rearranged(row):
            record = reader.read_record(row, index, _fill_columns(row, options, get_speed_offset))
            if isinstance(record, Record) and math.isnan(record.time_s):
                record = record._replace(time_s=time_s)
            yield record
        elif not is_truncated and (controls := _parse_controls(row, get_widths)):
            images = tuple(find_image(name) if name else "" for name in names)
            steering, throttle, speed = controls
            speed *= MPS_PER_UNIT[options.speed_unit or "mph"]
            totals.add(row, steering, throttle)
            record = Record(row.location, names[0], images, steering, index, time_s)
            yield record._replace(speed_mps=speed, throttle=throttle)
        else:
            yield Skip.DAMAGED
    totals.require_steering_first(path)


class _ControlTotals:
    """Detects a throttle in the steering column, in a log whose steering is never negative."""

    def __init__(self) -> None:
        self._row_count, self._steering, self._throttle, self._column = 0, 0.0, 0.0, 0

    def add(self, row: Row, steering: float, throttle: float) -> None:
        if columns.find_named_steering_column(row) is None:
            self._row_count, self._column = self._row_count + 1, _get_steering_column(row)
            self._steering += steering if steering >= 0 else -math.inf
            self._throttle += throttle

    def require_steering_first(self, path: Path) -> None:
        mean = self._steering / max(self._row_count, 1)
        is_throttle = _MAX_MEAN_STEERING < mean <= 1 and self._throttle < self._steering
        if is_throttle and self._row_count > 3:
            raise DataError(
                f"{path}: column {self._column} should be the steering, but is never negative and "
                f"{mean:.2f} on average, like a throttle; give --steering-column"
            )


def _get_steering_column(row: Row) -> int:
    """Return the 1-based number of the column in which the simulator writes the steering."""
    return len(row.raw_cells) - len(_get_control_cells(row)) + 1


def _read_image_rows(path: Path) -> Iterator[Row]:
    return (row for row in read_rows(path) if isinstance(row, Row) and row.images)


def _is_udacity(row: Row) -> bool:
    if not row.images:
        return False
    has_timestamp = any(_DATED_NAME.search(row.cells[i]) for i in row.images)
    if {"steering", "throttle"} <= set(row.header):
        return has_timestamp or {"center", "left", "right", "brake"} <= set(row.header)
    cells = _get_control_cells(row)
    has_side_columns = len(row.raw_cells) - len(cells) - row.images[0] >= 3
    return has_timestamp and has_side_columns and len(_take_numbers(cells)) >= _CONTROL_COUNT - 1


def _is_rearranged(row: Row) -> bool:
    if (steering := columns.find_named_steering_column(row)) is None:
        return False
    cameras = [i for i, name in enumerate(row.header) if name in ("center", "left", "right")]
    in_order = [row.header[i] for i in cameras] in ([], ["center", "left", "right"])
    first = cameras[0] if cameras else row.images[0]
    has_speed = row.header[first + 6 : first + 7] == ["speed"]
    return not (in_order and steering == first + 3 and has_speed)


def _find_speed_offset(path: Path, options: LogOptions) -> int:
    """Return the speed's index among the four controls: the last one above 1, or else the last."""
    offsets = {
        offset
        for row in _read_image_rows(path)
        if len(numbers := _take_numbers(_get_control_cells(row))) == _CONTROL_COUNT
        for offset, text in enumerate(numbers)
        if (parse_number(text.strip()) or 0) > 1.01
        and f"{_get_steering_column(row) + offset}"
        != (options.steering_column or f"{_get_steering_column(row)}")
    }
    return max(offsets, default=_CONTROL_COUNT - 1)


def _fill_columns(row: Row, options: LogOptions, get_speed_offset: Callable[[], int]) -> LogOptions:
    """Return `options` with the simulator's columns filled in where the user chose none."""
    defaults: dict[str, str | None] = {"speed_unit": "mph"}
    value_count = 0 if row.header else len(_take_numbers(_get_control_cells(row)))
    if value_count >= _CONTROL_COUNT:
        defaults["steering_column"] = f"{_get_steering_column(row)}"
    if value_count == _CONTROL_COUNT:
        speed_column = f"{_get_steering_column(row) + get_speed_offset()}"
        defaults["speed_column"] = None if speed_column == options.steering_column else speed_column
    names = [row.cells[i] for i in row.images]
    if len(names) == 3 and "center" not in row.header:
        cameras = ("image_column", "left_column", "right_column")
        numbers = (f"{row.cells.index(name) + 1}" for name in sort_by_camera(names) or names)
        defaults |= dict(zip(cameras, numbers, strict=True))
    return options.model_copy(update={k: getattr(options, k) or v for k, v in defaults.items()})


def _get_image_paths(row: Row) -> list[str]:
    """Return the image paths. Cells between them come from a separator in a directory name."""
    names = [row.cells[i] for i in row.images]
    if by_name := sort_by_camera(names[:3]):
        return by_name
    if len(names) >= 3:
        return names[:3]
    return names[:1] if parse_camera(names[0]) in (CENTRE, None) else [""]


def _get_control_cells(row: Row) -> list[str]:
    """Return the unstripped cells after the three image columns."""
    after, missing_count = row.raw_cells[row.images[-1] + 1 :], max(0, 3 - len(row.images))
    if missing_count == 2 and "left" in row.header:
        return after[2:]
    blank = takewhile(lambda cell: parse_number(cell.strip()) is None, after[:missing_count])
    return after[len(list(blank)) :]


def _take_numbers(cells: Sequence[str]) -> list[str]:
    return list(takewhile(lambda cell: parse_number(cell.strip()) is not None, cells))


def _has_split_numbers(row: Row) -> bool:
    """Return whether unquoted decimal commas split the numbers, which hides a truncation."""
    numbers = _take_numbers(_get_control_cells(row))
    return len(numbers) > _CONTROL_COUNT and "".join(numbers).replace("-", "").isdecimal()


def _parse_controls(row: Row, get_widths: WidthsGetter) -> tuple[float, float, float] | None:
    """Return the steering, throttle and speed (mph; NaN if corrupt), or None for a damaged row."""
    cells = _get_control_cells(row)
    if not _DECIMAL_MARK.search("".join(cells[: 2 * _CONTROL_COUNT])):
        cells = _join_decimal_commas(row, cells, get_widths)
    if len(cells) < _CONTROL_COUNT:
        return None
    steering, *pedals, speed = (cell.strip() for cell in cells[:_CONTROL_COUNT])
    throttle, brake = (parse_number(text) or 0 for text in pedals)
    # Other writers of this format have a signed throttle, and a header that names the columns.
    minimum = -0.01 if columns.find_named_steering_column(row) is None else -1.01
    for offset, name, value in ((1, "throttle", throttle), (2, "brake", brake)):
        if not minimum <= value <= 1.01:
            if row.truncation:
                return None
            raise row.create_error(
                f"column {_get_steering_column(row) + offset} should be the {name}, from 0 to 1, "
                f"but is {value:g}; if the columns are in another order, give --steering-column"
            )
    mph = parse_number(speed)
    speed_mph = math.nan if mph is None or mph > _MAX_MPH else mph
    return row.parse_cell("steering", steering), throttle, speed_mph


def _join_decimal_commas(row: Row, cells: list[str], get_widths: WidthsGetter) -> list[str]:
    """Rejoin the cells that were split at a decimal comma."""
    numbers = _take_numbers(cells)
    if len(numbers) <= _CONTROL_COUNT:
        return cells
    if row.separator == "," and any(cell.startswith(" ") for cell in numbers[1:]):
        return ",".join(cells).split(", ")  # a space follows each separator
    stripped = [cell.strip() for cell in numbers]
    if len(stripped) in get_widths() and _is_plausible(stripped[:_CONTROL_COUNT]):
        return cells  # the row has extra columns
    if row.separator != ",":
        raise row.create_error(
            "a spreadsheet seems to have split the numbers at their decimal commas, which loses "
            "zeros; import the simulator's original file"
        )
    parses = list(filter(_is_plausible, _enumerate_parses(stripped, _CONTROL_COUNT)))
    if others := [parse for parse in parses if parse[0] != parses[0][0]]:
        raise row.create_error(
            "commas are both separators and decimal marks, so the numbers may be "
            f"{' | '.join(parses[0])} or {' | '.join(others[0])}; use decimal points here"
        )
    if len({parse[3] for parse in parses}) > 1:  # only the speed is ambiguous
        return [*parses[0][:3], ""]
    return parses[0] if parses else cells


def _enumerate_parses(cells: Sequence[str], count: int) -> Iterator[list[str]]:
    """Yield each way to parse `cells` as `count` numbers with optional decimal commas."""
    if not count <= len(cells) <= 2 * count:
        return
    if not cells:
        yield []
    elif _INTEGER_PART.fullmatch(cells[0]):
        yield from ([cells[0], *rest] for rest in _enumerate_parses(cells[1:], count - 1))
        if cells[1:] and _DECIMAL_PART.fullmatch(cells[1]) and "e" not in cells[0].lower():
            joined = f"{cells[0]}.{cells[1]}"
            yield from ([joined, *rest] for rest in _enumerate_parses(cells[2:], count - 1))


def _is_plausible(texts: Sequence[str]) -> bool:
    steering, throttle, brake, mph = (parse_number(text) or 0 for text in texts)
    return abs(steering) <= 1 and 0 <= throttle <= 1 and 0 <= brake <= 1 and 0 <= mph <= _MAX_MPH


def _collect_row_widths(path: Path) -> set[int]:
    """Return the counts of numbers in those rows whose decimal marks cannot be separators."""
    value_lists = (_take_numbers(_get_control_cells(row)) for row in _read_image_rows(path))
    return {len(values) for values in value_lists if _DECIMAL_MARK.search("".join(values))}


FORMAT = LogFormat(
    recognize_log,
    read_records,
    FormatDefaults(
        hfov_deg=98.2,
        height_m=1.3,
        pitch_deg=8.5,
        bonnet_fraction=28 / 160,
        wheelbase_m=2.87,
        wheel_angle_deg=lambda _: 25,
        rate_hz=13,
        speed_mps=10,
        side_cameras_m=0.815,  # the mean of the simulator's -0.806 and +0.825
        is_estimate=False,
    ),
    full_lock=1,
    positive="right",
    options=TABLE_OPTIONS,
)
