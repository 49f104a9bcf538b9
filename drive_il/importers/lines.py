"""Reads the lines of a text log in any encoding, and marks corrupt and truncated ones."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple, TextIO

from drive_il.data.images import IMAGE_SUFFIXES
from drive_il.runtime.errors import DataError

MAX_LOG_BYTES = 2 * 1024**3
MAX_LINE_LENGTH = 100_000
IMAGE_SUFFIX_PATTERN = re.compile(
    rf"\.({'|'.join(s[1:] for s in IMAGE_SUFFIXES)})\b", re.IGNORECASE
)

Truncation = Literal["", "start", "end"]

# A spreadsheet that parsed each line as one cell writes it back in quotes.
_QUOTED_LINE = re.compile(r'"([^"]*)"[;,\t]*')
_UNTERMINATED_CELL = re.compile(r'(^|[,;\t|] ?)"([^"]|"")*+$')
_MAX_LINES_PER_CELL = 100


class Line(NamedTuple):
    """A logical line. `truncation` names the end that may be missing, if any."""

    line_number: int
    text: str | None  # None for a corrupt region
    truncation: Truncation


def read_lines(path: Path) -> Iterator[Line]:
    """Yield the non-empty lines. The lines of a quoted cell are joined, but two rows never are."""
    pending, joined = list[Line](), ""
    for line in _read_physical_lines(path):
        text = line.text or ""
        if pending and (
            line.text is None
            or len(pending) == _MAX_LINES_PER_CELL
            or len(joined) + len(text) >= MAX_LINE_LENGTH
            or (IMAGE_SUFFIX_PATTERN.search(text) and IMAGE_SUFFIX_PATTERN.search(joined))
        ):
            yield from filter(_has_content, pending)  # the quote was unmatched
            pending = []
        joined = f"{joined} {text}" if pending else text
        if joined.count('"') % 2 and (pending or _UNTERMINATED_CELL.search(joined)):
            pending.append(line)
        elif pending:
            yield Line(pending[0].line_number, joined, pending[0].truncation or line.truncation)
            pending = []
        elif _has_content(line):
            yield line
    yield from filter(_has_content, pending)


def check_file_size(path: Path) -> None:
    """Raise `DataError` if the file is larger than `MAX_LOG_BYTES`."""
    if path.stat().st_size > MAX_LOG_BYTES:
        raise DataError(f"{path} is over the limit of {MAX_LOG_BYTES:,} bytes for a log file")


def read_json_file(path: Path) -> Any:
    """Return the file's JSON value, or None if it is invalid."""
    with open_json_text(path) as file:
        return parse_json(file.read())


def open_json_text(path: Path) -> TextIO:
    """Open a file of JSON lines, which may have a byte order mark or invalid bytes."""
    check_file_size(path)
    return path.open(encoding="utf-8-sig", errors="surrogateescape")


def parse_json(text: str) -> Any:
    """Return the JSON value of `text`, or None if it is invalid."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _has_content(line: Line) -> bool:
    return line.text is None or bool(line.text.strip('\t;,| "'))


def _read_physical_lines(path: Path) -> Iterator[Line]:
    check_file_size(path)
    with path.open("rb") as binary_file:
        encoding = json.detect_encoding(binary_file.read(4).lstrip(b"\0"))
    try:
        with path.open(encoding=encoding, errors="surrogateescape") as file:
            for line_number, line in enumerate(file, start=1):
                _, nul, text = line.rpartition("\0")
                if nul or len(text) > MAX_LINE_LENGTH:
                    yield Line(line_number, None, "")
                text = text.rstrip("\n").strip(" \ufeff\x1a")
                if quoted := text.startswith('"') and _QUOTED_LINE.fullmatch(text):
                    text = quoted[1]
                if len(text) <= MAX_LINE_LENGTH:
                    truncation: Truncation = "start" if nul else "" if line[-1] == "\n" else "end"
                    yield Line(line_number, text, truncation)
    except UnicodeError as error:
        raise DataError(f"{path} cannot be decoded as text: {error}") from None
