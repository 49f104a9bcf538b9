"""Decides which of the files in a directory are logs to import, and reads their records."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from drive_il.config.log import LogOptions
from drive_il.importers.directories import TABLE_SUFFIXES, format_names
from drive_il.importers.discovery import LogFile
from drive_il.importers.file_names import CENTRE, parse_camera
from drive_il.importers.image_finder import ImageFinder
from drive_il.importers.records import NotALogError, Note, Record, Skip
from drive_il.importers.registry import FORMATS
from drive_il.importers.rows import read_first_rows
from drive_il.runtime.errors import DataError, InputError

_DEFAULT_LOG_NAMES = ("driving_log.csv", "data.txt")
_PROBE_RECORD_COUNT = 200


class ParsedLog(NamedTuple):
    """The records of one log, with the steering in its own unit."""

    file: LogFile
    records: list[Record]
    skipped: Counter[Skip]


def select_usable_logs(
    files: list[LogFile], options: LogOptions, temporary_directory: Path, notes: list[str]
) -> list[LogFile]:
    """Drop the tables that lack steering or images, and the fallback formats if there are others.

    If no log is usable, return the one whose error is the most informative.
    """
    if len(files) == 1:
        return files
    defects: dict[LogFile, str] = {}
    for is_fallback in (False, True):
        tier = [file for file in files if FORMATS[file.format_name].is_fallback == is_fallback]
        defects |= {file: _find_defect(file, options, temporary_directory) for file in tier}
        if usable := [file for file in tier if not defects[file]]:
            for file in files:
                if defects.get(file):
                    _add_note(notes, file, defects[file])
                elif file not in usable and file.format_name == "ros":
                    _add_note(notes, file, "it has another format")
            return usable
    return [min(defects, key=lambda file: _get_priority(file)[1:])]


def read_selected_logs(
    source: Path,
    files: Sequence[LogFile],
    options: LogOptions,
    temporary_directory: Path,
    notes: list[str],
) -> list[ParsedLog]:
    """Read `files`, except for copies of another one. The result is in the order of `files`.

    Raises:
        DataError: The logs have different formats or cameras, or different labels for one image.
    """
    if len(files) == 1:
        return [_parse_log(files[0], options, temporary_directory, notes)]
    logs: list[ParsedLog] = []
    owners: dict[str, tuple[LogFile, float]] = {}  # an image's log and steering, by real path
    for file in sorted(files, key=_get_priority):
        sample = _sample_images(file)
        if sample and sample <= owners.keys() and _takes_precedence(owners[min(sample)][0], file):
            _add_note(notes, file, "another log has its images")
            continue
        if logs and _get_family(file) != _get_family(logs[0].file):
            raise _create_several_logs_error(source, [logs[0].file, file], "of different formats")
        log = _parse_log(file, options, temporary_directory, log_notes := list[str]())
        labels = {os.path.realpath(i): r.steering for r in log.records for i in r.images if i}
        shared = [path for path in labels if path in owners]
        if options.reads_labels and _is_template(log, logs):
            _add_note(notes, file, "its steering is constant")
        elif not shared:
            owners |= {path: (file, steering) for path, steering in labels.items()}
            logs.append(log)
            notes += [note for note in log_notes if note not in notes]
        elif len(shared) == len(labels) and all(owners[p][1] == labels[p] for p in shared):
            _add_note(notes, file, "another log has its images and steering")
        else:
            pair = [owners[shared[0]][0], file]
            raise _create_several_logs_error(source, pair, "that differ but share images")
    cameras = {_get_camera(log): log.file for log in logs}
    if CENTRE in cameras and cameras.keys() - {CENTRE, None}:
        raise _create_several_logs_error(source, list(cameras.values()), "of different cameras")
    by_file = {log.file: log for log in logs}
    return [by_file[file] for file in files if file in by_file]


def _parse_log(
    file: LogFile, options: LogOptions, temporary_directory: Path, notes: list[str]
) -> ParsedLog:
    log = ParsedLog(file, [], Counter())
    for entry in FORMATS[file.format_name].read(file.path, options, temporary_directory):
        if isinstance(entry, Note):
            notes.append(entry.text)
        elif isinstance(entry, Record) and math.isfinite(entry.steering):
            log.records.append(entry)
        else:
            log.skipped[entry if isinstance(entry, Skip) else Skip.DAMAGED] += 1
    return log


def _find_defect(file: LogFile, options: LogOptions, temporary_directory: Path) -> str:
    """Return why a table is not a log, or "". Other errors are left to the actual read."""
    if not _is_table(file):
        return ""
    entries = FORMATS[file.format_name].read(file.path, options, temporary_directory)
    records = (e for e in islice(entries, _PROBE_RECORD_COUNT) if isinstance(e, Record))
    try:
        is_usable = any(any(r.images) and math.isfinite(r.steering) for r in records)
    except NotALogError:
        return "its steering or images are not identified"
    except InputError:
        is_usable = FORMATS[file.format_name].is_fallback or bool(_sample_images(file))
    return "" if is_usable else "no row has steering and an image"


def _is_table(file: LogFile) -> bool:
    return file.path.suffix.lower() in TABLE_SUFFIXES and file.path.is_file()


def _get_priority(file: LogFile) -> tuple[int, bool, int]:
    """Sort outer logs first, then conventional names, then the larger of two copies."""
    if file.path.is_dir():
        return len(file.path.parts), False, 0
    is_default = file.path.name.lower() in _DEFAULT_LOG_NAMES
    return len(file.path.parts), not is_default, -file.path.stat().st_size


def _takes_precedence(first: LogFile, second: LogFile) -> bool:
    """Return whether `first` is the log whatever labels `second` has for its images."""
    return _get_priority(first)[:2] < _get_priority(second)[:2]


def _sample_images(file: LogFile) -> set[str]:
    """Return the real path of the first image in each of a table's first rows, if it exists."""
    rows = read_first_rows(file.path) if _is_table(file) else []
    find_image = ImageFinder(file.path.parent, names_are_unique=True)
    paths = (find_image(row.cells[row.images[0]]) for row in rows if row.images)
    return {os.path.realpath(path) for path in paths if path}


def _is_template(log: ParsedLog, others: Sequence[ParsedLog]) -> bool:
    """Detect a table of placeholders, such as a competition's sample submission."""

    def is_constant(records: Sequence[Record]) -> bool:
        return len({record.steering for record in records}) == 1

    path = log.file.path
    siblings = (other for other in others if other.file.path.parent == path.parent)
    is_suspect = log.file.format_name.startswith("table") and is_constant(log.records)
    return is_suspect and any(not is_constant(other.records) for other in siblings)


def _get_family(file: LogFile) -> str:
    return file.format_name.partition("-")[0]  # both versions of a tub have one camera and scale


def _get_camera(log: ParsedLog) -> int | None:
    cameras = {parse_camera(record.name) for record in log.records[:_PROBE_RECORD_COUNT]}
    return cameras.pop() if len(cameras) == 1 else None


def _add_note(notes: list[str], file: LogFile, cause: str) -> None:
    notes.append(f"{file.path.name} is not imported: {cause}.")


def _create_several_logs_error(source: Path, files: Sequence[LogFile], kind: str) -> DataError:
    names = format_names([os.path.relpath(file.path, source) for file in files])
    return DataError(
        f"{source} holds {len(files)} logs ({names}) {kind}; import one by its own path. "
        "`train` accepts several datasets"
    )
