"""Splits a text table into rows, detecting its separator and headers."""

import csv
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from drive_il.data.images import IMAGE_SUFFIXES
from drive_il.importers.image_lists import split_image_list
from drive_il.importers.lines import IMAGE_SUFFIX_PATTERN, Truncation, read_lines
from drive_il.importers.records import Skip
from drive_il.runtime.errors import DataError

MAX_LINES_BETWEEN_ROWS = 1000
STEERING_NAME = re.compile(
    r"(user\W?)?(steer(ing)?([ _-]?wheel)?([ _-]?(angle|value|cmd|command))?|(wheel[ _-]?)?angle)"
    r"([ _(\[]+(deg(rees)?|rad(ians)?|norm\w*|°)[)\]]?)?"
)

_IMAGE_NAME = re.compile(r"im(age|g)|file|path|^cent(er|re)$")
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A)")  # excludes spreadsheet errors such as #VALUE!
_SEPARATORS = ("\t", ";", ",", "|", " ")
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
_ASCII_SIGNS = str.maketrans("−,٫", "-..")
_MISSING_VALUES = {"", "nan", "-nan", "inf", "-inf", "infinity", "none", "null", "na", "n/a"}


SplitRow = tuple[str, list[str], list[str], list[int]]  # the fields `separator` to `images`


class Row(NamedTuple):
    """A line that contains a record, split into cells."""

    location: str
    text: str
    separator: str
    raw_cells: list[str]  # with the spaces around them
    cells: list[str]
    images: list[int]  # indices of the cells that are image paths
    header: list[str]  # the nearest one above, in lower case; empty if there is none
    truncation: Truncation  # "start" after NUL bytes; "end" on a last line without a newline

    def create_error(self, cause: str) -> DataError:
        """Return a `DataError` that prefixes `cause` with this row's location."""
        return DataError(f"{self.location}: {cause}")

    def get_cell(self, column: int | None) -> str:
        """Return the cell at index `column`, or "" if there is none."""
        return self.cells[column] if column is not None and column < len(self.cells) else ""

    def parse_cell(self, name: str, text: str) -> float:
        """Parse the cell `text` of the column `name`; NaN if it is missing or truncated.

        Raises:
            DataError: It is any other text that is not a number.
        """
        value = parse_number(text)
        if value is not None and not (self.truncation and text[-1] in ".,"):
            return value
        if text.lower() in _MISSING_VALUES or self.truncation:
            return math.nan
        raise self.create_error(f"the {name} is {text!r:.40}, which is not a number")


def parse_number(text: str) -> float | None:
    """Parse a number with a decimal point or a decimal comma; return None for any other text."""
    ascii_text = text if text.isascii() and "," not in text else text.translate(_ASCII_SIGNS)
    return float(ascii_text) if _NUMBER.fullmatch(ascii_text) else None


def get_number(values: dict[str, Any], *keys: str) -> float:
    """Return the JSON value of the first of `keys` that is set; NaN if it is no finite number."""
    value = next((values[key] for key in keys if values.get(key) is not None), None)
    number = parse_number(str(value))
    return number if number is not None and math.isfinite(number) else math.nan


def read_rows(path: Path, column_names: Sequence[str] = ()) -> Iterator[Row | Skip]:
    """Yield a `Row` for each line with an image path, and a `Skip` for each lost record.

    A header applies to the rows below it, until the next header. A line that contains one of the
    user's `column_names` is recognized as a header.
    """
    return _read_rows(path, column_names, IMAGE_SUFFIX_PATTERN.search, _split_row)


def read_numeric_rows(path: Path, column_names: Sequence[str] = ()) -> Iterator[Row | Skip]:
    """`read_rows` for a table without image paths, whose rows are the lines with a number."""
    rows = _read_rows(path, column_names, _has_number, _split_numeric_row)
    first = list(islice(rows, 20))
    expected = {name.strip().lower() for name in column_names}
    has_names = (
        isinstance(row, Row)
        and any(STEERING_NAME.fullmatch(n) or n in expected for n in row.header)
        for row in first
    )
    start = next((i for i, is_named in enumerate(has_names) if is_named), 0)  # after `fps,30`
    yield from chain(first[start:], rows)


def _read_rows(
    path: Path,
    column_names: Sequence[str],
    is_row: Callable[[str], object],
    split_row: Callable[[str, str], SplitRow],
) -> Iterator[Row | Skip]:
    expected = {name.strip().lower() for name in column_names}
    separator, header, other_lines, has_rows = "", list[str](), list[str](), False
    for line_number, text, truncation in read_lines(path):
        if text is None:
            yield Skip.DAMAGED
        elif not is_row(text):
            other_lines.append(text)
            if len(other_lines) > MAX_LINES_BETWEEN_ROWS:
                if not has_rows:
                    return
                yield from _skip_damaged_lines(other_lines)
                other_lines.clear()
        elif _COMMENT.match(text):
            yield Skip.DELETED
        else:
            previous, (separator, raw, cells, images) = separator, split_row(text, separator)
            location = f"{path}, line {line_number}"
            row = Row(location, text, separator, raw, cells, images, header, truncation)
            if new_header := _find_header(other_lines, row, expected, has_rows):
                header = new_header
            elif has_rows:
                yield from _skip_damaged_lines(other_lines)
                header = header if separator == previous or len(header) == len(cells) else []
            has_rows, other_lines = True, []
            yield row if row.header is header else row._replace(header=header)
    yield from _skip_damaged_lines(other_lines if has_rows else [])


def read_first_rows(
    path: Path, read: Callable[[Path], Iterator[Row | Skip]] = read_rows
) -> list[Row]:
    """Return up to 20 rows for format detection; none if `path` is not a file."""
    if not path.is_file():
        return []
    with closing(read(path)) as rows:  # type: ignore[type-var]
        return list(islice((row for row in rows if isinstance(row, Row)), 20))


def _find_header(lines: Sequence[str], row: Row, expected: set[str], has_rows: bool) -> list[str]:
    """Find the line that names the steering or an `expected` column.

    Above the first row, fall back on the last line that has as many cells as `row`.
    """
    split_lines = (_split_cells(line, row.separator) for line in lines)
    headers = ([cell.strip("# \xa0").lower() for cell in cells] for cells in split_lines)
    min_name_count = 1 if len(row.cells) == 1 and not row.images else 2
    candidates = [names for names in headers if sum(map(bool, names)) >= min_name_count]
    for names in reversed(candidates):
        if len(names) + 1 == len(row.cells) and row.images[:1] == [_find_image_column(names) + 1]:
            names = ["", *names]  # R numbers the rows, and gives that column no name
        steering = {i for i, name in enumerate(names) if STEERING_NAME.fullmatch(name)}
        is_aligned = row.separator != " " or len(names) == len(row.cells)
        if is_aligned and (
            steering - set(row.images) or expected & set(names) or names == row.header
        ):
            return names
    same_width = [names for names in candidates if len(names) == len(row.cells)]
    return same_width[-1] if same_width and not has_rows else []


def _find_image_column(names: Sequence[str]) -> int:
    return next((i for i, name in enumerate(names) if _IMAGE_NAME.search(name)), -2)


def _skip_damaged_lines(lines: Sequence[str]) -> Iterator[Skip]:
    return (Skip.DAMAGED for line in lines if not _COMMENT.match(line))


def _split_row(text: str, previous: str) -> SplitRow:
    """Split at the first separator that isolates an image path, trying `previous` first."""
    split_at_list = None
    for separator in (*previous.strip(" "), *_SEPARATORS):
        raw = _split_cells(text, separator)
        cells = [cell.strip() for cell in raw]
        images = [i for i, cell in enumerate(cells) if _is_image_cell(cell)]
        if images and len(cells) > 1:
            if any(parse_number(cell) is not None for cell in cells):
                return separator, raw, cells, images
            # This separator may be that of a list of images in one cell.
            split_at_list = split_at_list or (separator, raw, cells, images)
            if len(IMAGE_SUFFIX_PATTERN.findall(text)) < 2:
                break
    return split_at_list or (separator, raw, cells, images)


def _is_image_cell(cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES) or bool(split_image_list(cell))


def _split_numeric_row(text: str, previous: str) -> SplitRow:
    """Split at the first separator that isolates a number, trying `previous` first."""
    for separator in (*previous.strip(" "), *_SEPARATORS):
        raw = _split_cells(text, separator)
        cells = [cell.strip() for cell in raw]
        number_count = sum(parse_number(cell) is not None for cell in cells)
        # A title has numbers among its words.
        if len(cells) > 1 and number_count >= (len(cells) / 2 if separator == " " else 1):
            return separator, raw, cells, []
    return previous or "\t", [text], [text.strip()], []


def _has_number(text: str) -> bool:
    if _COMMENT.match(text) and re.search(r"[a-df-z]", text, re.I):
        return False
    return any(parse_number(cell) is not None for cell in _split_numeric_row(text, "")[2])


def _split_cells(text: str, separator: str) -> list[str]:
    if '"' in text:
        return next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    return text.split() if separator == " " else text.split(separator)
