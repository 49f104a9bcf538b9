"""Donkeycar tubs: version 2 (a manifest and catalogs) and version 1 (a JSON file per record)."""

import math
import re
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from drive_il.config.log import MPS_PER_UNIT, LogOptions
from drive_il.importers.image_finder import ImageFinder
from drive_il.importers.lines import open_json_text, parse_json, read_json_file
from drive_il.importers.records import MAX_RECORDS, Entries, FormatDefaults, LogFormat, Record, Skip
from drive_il.importers.rows import get_number
from drive_il.importers.timestamps import parse_date
from drive_il.runtime.errors import DataError

_CATALOG_GLOB = "[!.]*.catalog"  # excludes the hidden ._ files that macOS creates when copying
_IMAGE_KEY = "cam/image_array"
_STEERING_KEYS = ("user/angle", "user/steering")
_SPEED_KEYS = ("enc/speed", "pos/speed")  # from an odometer, and in the simulator


def read_tub(tub: Path, options: LogOptions, _: Path) -> Entries:
    """Yield a `Record` or a `Skip` for each record of the version 2 tub in the directory `tub`."""
    listed_names, record_count, deleted = _read_manifest(tub / "manifest.json")
    parse = partial(_parse_record, tub, ImageFinder(tub), options)
    next_index = unreadable_count = 0

    def skip_until(index: int) -> Iterator[Skip]:
        """Count lost records by their indices, because one corrupt line may span several."""
        gap = [Skip.DELETED if i in deleted else Skip.DAMAGED for i in range(next_index, index)]
        yield from gap or [Skip.DAMAGED] * unreadable_count

    names = {*listed_names, *(path.name for path in tub.glob(_CATALOG_GLOB))}
    catalogs = sorted((tub / name for name in names), key=_parse_file_index)
    for catalog in catalogs:
        if not catalog.is_file() or not catalog.stat().st_size:
            yield Skip.EMPTY_CATALOG
            continue
        for line_number, values in _read_json_lines(catalog):
            index = values.get("_index") if isinstance(values, dict) else None
            if type(index) is not int or not 0 <= index < MAX_RECORDS:
                unreadable_count += 1
                continue
            if not (next_index or unreadable_count or catalog != catalogs[0]):
                next_index = index  # the earlier catalogs were removed from the tub
            yield from skip_until(index)
            next_index, unreadable_count = max(next_index, index + 1), 0
            location = f"{catalog}, line {line_number}"
            yield Skip.DELETED if index in deleted else parse(location, index, values)
    yield from skip_until(record_count)


def read_v1_tub(tub: Path, options: LogOptions, _: Path) -> Entries:
    """Yield a `Record` or a `Skip` for each record of the version 1 tub in the directory `tub`."""
    excluded = read_json_file(tub / "exclude.json") if (tub / "exclude.json").exists() else []
    if not _is_index_list(excluded):
        raise DataError(f"{tub / 'exclude.json'} is damaged, so the deleted records are unknown")
    indices = sorted(map(_parse_file_index, _list_v1_records(tub)))
    parse = partial(_parse_record, tub, ImageFinder(tub), options)
    deleted, next_index = set(excluded), min(indices, default=0)
    for index in indices:
        yield from [Skip.DELETED] * min(index - next_index, MAX_RECORDS)
        path, next_index = tub / f"record_{index}.json", index + 1
        yield Skip.DELETED if index in deleted else parse(str(path), index, read_json_file(path))


def _parse_record(
    tub: Path, find_image: ImageFinder, options: LogOptions, location: str, index: int, values: Any
) -> Record | Skip:
    if not isinstance(values, dict):
        return Skip.DAMAGED
    if values.get("user/mode") not in (None, "user"):
        return Skip.MODEL_DRIVEN
    if not isinstance(image := values.get(_IMAGE_KEY), str):
        return Skip.DAMAGED
    time_s = get_number(values, "_timestamp_ms", "milliseconds") / 1000
    if math.isnan(time_s) and "timestamp" in values:
        date_s = parse_date(str(values["timestamp"]))
        time_s = get_number(values, "timestamp") if math.isnan(date_s) else date_s
    return Record(
        location,
        image,
        (find_image(image),),
        get_number(values, *_STEERING_KEYS),
        index,
        time_s,
        speed_mps=get_number(values, *_SPEED_KEYS) * MPS_PER_UNIT[options.speed_unit or "m/s"],
        has_no_throttle=get_number(values, "user/throttle") == 0,
        session=sys.intern(f"{tub}/{values.get('_session_id')}"),
        throttle=get_number(values, "user/throttle"),
    )


def _read_manifest(path: Path) -> tuple[list[str], int, set[int]]:
    """Return the catalog names, the number of records written, and the deleted indices."""
    lines = [values for _, values in _read_json_lines(path)] if path.is_file() else []
    metadata = next((v for v in lines if isinstance(v, dict) and "deleted_indexes" in v), {})
    paths, record_count = metadata.get("paths", []), metadata.get("current_index", 0)
    deleted = metadata.get("deleted_indexes", ())
    if not (_is_index_list(deleted) and _is_index_list([record_count]) and isinstance(paths, list)):
        raise DataError(f"{path} is missing or damaged, so the deleted records are unknown")
    return [Path(str(name)).name for name in paths], record_count, set(deleted)


def _read_json_lines(path: Path) -> Iterator[tuple[int, Any]]:
    with open_json_text(path) as file:
        for line_number, line in enumerate(file, start=1):
            # A power failure leaves NUL bytes, and the next record may follow on the same line.
            for fragment in re.split(r"\0+", line):
                if fragment.strip():
                    yield line_number, parse_json(fragment)


def _is_index_list(values: Any) -> bool:
    return isinstance(values, list) and all(type(i) is int and 0 <= i < MAX_RECORDS for i in values)


def _parse_file_index(path: Path) -> int:
    return int("0" + "".join(re.findall(r"[0-9]", path.name)))


def _list_v1_records(tub: Path) -> Iterator[Path]:
    return (p for p in tub.glob("record_*.json") if re.fullmatch(r"record_(0|[1-9]\d*)", p.stem))


FORMAT = LogFormat(
    recognize=lambda path, _: path.is_dir() and any(path.glob(_CATALOG_GLOB)),
    read=read_tub,
    defaults=FormatDefaults(
        hfov_deg=110,
        height_m=0.15,
        pitch_deg=19,
        bonnet_fraction=0,
        wheelbase_m=0.18,
        wheel_angle_deg=lambda _: 20,
        rate_hz=20,
        speed_mps=1.5,
    ),
    full_lock=1,
    positive="right",
)
V1_FORMAT = FORMAT._replace(
    recognize=lambda path, _: path.is_dir() and any(_list_v1_records(path)), read=read_v1_tub
)
