"""A table that names its images without their suffix, or by their number."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from drive_il.config.log import LogOptions
from drive_il.importers import table
from drive_il.importers.columns import read_table_records, resolve_column
from drive_il.importers.image_search import locate_images
from drive_il.importers.records import Entries, NotALogError, Skip
from drive_il.importers.rows import Row, read_first_rows, read_numeric_rows

# From the most to the least specific name.
_ID_NAMES = (
    re.compile(r"im(age|g)|file|path|photo|pic|^(cent(er|re)|left|right)$"),
    re.compile(r"frame|name"),
    re.compile(r"^(id|idx|index|n|no|number)$"),
    re.compile(r"time|stamp|^ts$"),
)


def recognize_log(path: Path, options: LogOptions) -> bool:
    """Return whether a column of the table `path` identifies image files."""
    try:
        return bool(_find_id_columns(path, options))
    except NotALogError:
        return True  # `read_records` reports the cause


def read_records(path: Path, options: LogOptions, _: Path) -> Entries:
    """Yield a `Record` or a `Skip` for each row of the table at `path`."""
    list_rows = partial(_read_id_rows, path, options, _find_id_columns(path, options))
    find_image, notes = locate_images(path, options, list_id_rows=list_rows)
    yield from notes
    yield from read_table_records(list_rows, find_image, options)


def _find_id_columns(path: Path, options: LogOptions) -> list[int]:
    """Return the user's image columns, or the best-named ones whose cells are images' stems."""
    if not (
        rows := read_first_rows(path, partial(read_numeric_rows, column_names=options.columns))
    ):
        return []
    if options.image_column:
        requested = options.image_column, options.left_column, options.right_column
        return [resolve_column(rows[0], name) for name in requested if name]

    def has_images(column: int) -> bool:
        if len({row.get_cell(column) for row in rows}) <= len(rows) / 2:
            return False
        list_rows = partial(_read_id_rows, path, options, [column])
        find_image, _ = locate_images(path, options, True, list_rows)
        return sum(bool(find_image(row.get_cell(column))) for row in rows) > len(rows) / 2

    header = rows[0].header
    groups = ([i for i, name in enumerate(header) if pattern.search(name)] for pattern in _ID_NAMES)
    matches = (list(filter(has_images, group)) for group in (groups if header else [[0]]))
    return next(filter(None, matches), [])


def _read_id_rows(path: Path, options: LogOptions, columns: list[int]) -> Iterator[Row | Skip]:
    for row in read_numeric_rows(path, options.columns):
        if isinstance(row, Row):
            row = row._replace(images=[column for column in columns if row.get_cell(column)])
        yield row


FORMAT = table.FORMAT._replace(recognize=recognize_log, read=read_records, is_fallback=True)
