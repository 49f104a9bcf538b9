"""A JSON file for each frame. Its image is named in it, or has its name or its number."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from drive_il.config.log import LogOptions
from drive_il.data.images import IMAGE_SUFFIXES
from drive_il.importers import table
from drive_il.importers.columns import ColumnReader
from drive_il.importers.directories import iterate_file_names, list_file_names
from drive_il.importers.image_finder import ImageFinder
from drive_il.importers.image_lists import select_views
from drive_il.importers.image_search import list_image_roots
from drive_il.importers.lines import read_json_file
from drive_il.importers.records import LABEL_COLUMN_OPTIONS, Entries, NotALogError, Record, Skip
from drive_il.importers.rows import STEERING_NAME, Row

_LAST_NUMBER = re.compile(r"(.*?)0*(\d+)(\D*)")
_MAX_DEPTH = 4  # of nested objects
_PROBE_FILE_COUNT = 5

ImageSeries = dict[str, str]  # from a frame's key to the path of its image


class JsonFrame(NamedTuple):
    """One JSON file, and its images."""

    path: Path
    values: dict[str, Any]  # by dotted, lower-case key; empty if the file is damaged
    images: tuple[str, ...]  # as in `Record`


def read_first_values(directory: Path) -> list[dict[str, Any]]:
    """Return the values of the first few frames, for format detection."""
    names = islice(_list_frame_files(directory), _PROBE_FILE_COUNT)
    return [_flatten_object(read_json_file(directory / name)) for name in names]


def read_frames(directory: Path, options: LogOptions) -> Iterator[JsonFrame]:
    """Yield the frames of `directory` in the order of their files' names."""
    names = _list_frame_files(directory)
    by_stem = len({_split_number(name)[1] for name in names}) < len(names)
    keys = [_split_number(name, by_stem)[1] for name in names]
    root = directory / Path(options.image_directory or "").expanduser()
    finders = ImageFinder(root), ImageFinder(root.parent)
    views: list[ImageSeries] | None = None
    for name, key in zip(names, keys, strict=True):
        values = _flatten_object(read_json_file(path := directory / name))
        texts = (value for value in values.values() if isinstance(value, str))
        if listed := [text for text in texts if text.lower().endswith(IMAGE_SUFFIXES)]:
            selected = select_views(listed, options.image_match, path)
            images = tuple(finders[0](text) or finders[1](text) for text in selected)
        else:
            views = views or _find_series(root, keys, by_stem, options)
            images = tuple(series.get(key, "") for series in views)
        yield JsonFrame(path, values, images)


def _list_frame_files(directory: Path) -> list[str]:
    return [name for name in list_file_names(directory, (".json",)) if re.search(r"\d", name)]


def _split_number(name: str, by_stem: bool = False) -> tuple[str, str]:
    """Return the name of the file's series, and the key of its frame."""
    stem = name.rpartition(".")[0]
    match = None if by_stem else _LAST_NUMBER.fullmatch(stem)
    return (f"{match[1]}*{match[3]}", match[2]) if match else ("*", stem)


def _find_series(
    directory: Path, keys: Sequence[str], by_stem: bool, options: LogOptions
) -> list[ImageSeries]:
    """Return the image series of the centre camera, and perhaps of the left and the right one."""
    for roots in ([directory], list_image_roots(directory)):
        series = defaultdict[str, ImageSeries](dict)
        for root in roots:
            if root != directory and _list_frame_files(root):  # the images of another log
                continue
            prefix = f"{os.path.relpath(root, directory)}/".removeprefix("./")
            for name in iterate_file_names(root, IMAGE_SUFFIXES):
                pattern, key = _split_number(name, by_stem)
                series[prefix + pattern][key] = f"{root}/{name}"
        counts = {name: len(images.keys() & keys) for name, images in series.items()}
        best_count = max(counts.values(), default=0)
        if names := sorted(name for name, count in counts.items() if count > best_count / 2):
            return [series[name] for name in select_views(names, options.image_match, directory)]
    return [{}]


def _flatten_object(content: Any, prefix: str = "", depth: int = _MAX_DEPTH) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in content.items() if isinstance(content, dict) and depth else ():
        if isinstance(value, dict):
            values |= _flatten_object(value, f"{prefix}{key}.", depth - 1)
        elif not isinstance(value, list):
            values[f"{prefix}{key}".lower()] = value
    return values


def _build_header(keys: Sequence[str], options: LogOptions) -> list[str]:
    """Name each value by its last key, or by its dotted path if that is needed or requested."""
    leaves = [key.rpartition(".")[2] for key in keys]
    requested = {name.lower() for name in options.columns}
    pairs = zip(keys, leaves, strict=True)
    return [key if key in requested or leaves.count(leaf) > 1 else leaf for key, leaf in pairs]


def recognize_log(path: Path, options: LogOptions) -> bool:
    """Return whether the numbered JSON files in the directory `path` have a steering key."""
    headers = (_build_header(list(values), options) for values in read_first_values(path))
    requested = (options.steering_column or "").lower()
    names = (name for header in headers for name in header)
    return any(n == requested or STEERING_NAME.fullmatch(n.rpartition(".")[2]) for n in names)


def read_records(path: Path, options: LogOptions, _: Path) -> Entries:
    """Yield a `Record` or a `Skip` for each file, whose keys are read as a table's columns."""
    reader, has_records, errors = ColumnReader(None, lambda: True), False, list[NotALogError]()
    for index, (file, values, images) in enumerate(read_frames(path, options)):
        cells, header = list(map(str, values.values())), _build_header(list(values), options)
        row = Row(str(file), "", "", cells, cells, [], header, "")
        try:
            record = reader.read_record(row, index, options) if values else Skip.DAMAGED
        except NotALogError as error:
            record, errors = Skip.DAMAGED, errors or [error]
        if isinstance(record, Record):
            name, has_records = Path(images[0] or file).name, True
            record = record._replace(name=name, images=images, header_index=0, camera="")
        yield record
    if errors and not has_records:
        raise errors[0]


FORMAT = table.FORMAT._replace(
    recognize=recognize_log,
    read=read_records,
    options=(*LABEL_COLUMN_OPTIONS, "image_directory", "image_match"),
    is_fallback=True,
)
