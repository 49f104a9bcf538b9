"""Finds the logs at a path, or describes what is there instead."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from drive_il.config.log import LogOptions
from drive_il.data.images import IMAGE_SUFFIXES
from drive_il.importers import ros, video
from drive_il.importers.archives import ARCHIVE_SUFFIXES
from drive_il.importers.directories import (
    DOCUMENT_NAME,
    MAX_DEPTH,
    TABLE_SUFFIXES,
    format_names,
    iterate_file_names,
    list_file_names,
    walk_directories,
)
from drive_il.importers.registry import FORMATS
from drive_il.runtime.errors import ConfigError, DataError, look_up_option
from drive_il.storage.dataset_files import MANIFEST_FILE

_MEMBER_SUFFIXES = (".json", ".catalog", ".catalog_manifest", ".yaml")  # of a directory's log
_MAX_TABLES = 100  # a directory with more holds a text file for each image
_EXPORT = "write its frames as image files, with a CSV file of their names and steering"
# The next step for a source without a log. The first entry whose suffixes were all found applies.
_NEXT_STEPS: list[tuple[list[tuple[str, ...]], str]] = [
    ([ARCHIVE_SUFFIXES], "import an archive by its own path"),
    ([(".7z", ".rar", ".zst", ".gz", ".bz2", ".xz")], "unpack it; only zip and tar are read"),
    ([(".active",)], "run `rosbag reindex` on the bag, and rename it to .bag"),
    ([(".xlsx", ".xls", ".ods", ".parquet", ".jsonl")], "save the table as CSV"),
    ([(".h5", ".hdf5", ".npz", ".npy", ".pkl", ".p", ".pickle", ".tfrecord", ".mat")], _EXPORT),
    ([video.SUFFIXES, TABLE_SUFFIXES], "import the table of steering values, with --video FILE"),
    ([video.SUFFIXES], "put a CSV file beside the video, with steering and frame or time columns"),
    (
        [IMAGE_SUFFIXES, TABLE_SUFFIXES],
        "no table names the images; give --image-column for a column of their ids, or "
        "--name-pattern if their names hold the steering",
    ),
    ([IMAGE_SUFFIXES, (".json",)], "give --steering-column with the JSON key of the steering"),
    (
        [IMAGE_SUFFIXES],
        "add a CSV file of image names and steering, or if the names hold the steering, give "
        "--name-pattern, such as '{frame}_{steering}.jpg'",
    ),
    (
        [TABLE_SUFFIXES],
        "no table names images; give --image-column and --image-directory, or --video",
    ),
    ([], f"give a log's table, directory or archive; logs are found {MAX_DEPTH} levels deep"),
]


class LogFile(NamedTuple):
    """A log's location and its key in `FORMATS`."""

    path: Path  # a table, a bag, or a directory such as a tub
    format_name: str


def find_logs(source: Path, options: LogOptions) -> list[LogFile]:
    """Return the log that is the file `source`, or every possible log under that directory.

    Raises:
        InputError: There is none, or `options.format` contradicts the one that is detected.
    """
    if options.format:
        look_up_option("format", options.format, FORMATS)
    if not source.exists():
        raise DataError(f"no log at {source}: there is no such file or directory")
    unique: dict[Path, Path] = {}
    for path in _list_candidates(source):
        if unique.setdefault(path.resolve(), path).is_symlink() and not path.is_symlink():
            del unique[path.resolve()]  # a link such as `latest` repeats a log
            unique[path.resolve()] = path
    logs = [LogFile(path, n) for path in unique.values() if (n := _detect_format(path, options))]
    if not logs:
        raise DataError(f"{source} is not a log: {_describe_content(source, options)}")
    if not (requested := options.format):
        return logs
    if matching := [log for log in logs if _can_override(log, requested)]:
        return [log._replace(format_name=requested) for log in matching]
    path, detected = logs[0]
    raise ConfigError(f"{path} has the format {detected}, and cannot be read as {requested}")


def _list_candidates(source: Path) -> Iterator[Path]:
    if not source.is_dir():
        suffix = source.suffix.lower()
        if suffix in video.SUFFIXES:
            yield from video.list_tables(source)
        elif suffix not in IMAGE_SUFFIXES:
            yield source.parent if suffix in _MEMBER_SUFFIXES else source
        return
    for directory in walk_directories(source):
        yield directory
        if ros.is_bag(directory):
            continue
        names = list_file_names(directory, (*TABLE_SUFFIXES, *ros.SUFFIXES))
        if len(names) > _MAX_TABLES:
            names = [n for n in names if not (n.endswith(".txt") and any(map(str.isdigit, n)))]
        yield from (directory / name for name in names if not DOCUMENT_NAME.match(name))


def _detect_format(path: Path, options: LogOptions) -> str | None:
    implied = "names" if options.name_pattern else "video" if options.video else None
    requested = options.format or implied
    names = [requested] if requested and FORMATS[requested].is_fallback else list(FORMATS)
    return next((name for name in names if FORMATS[name].recognize(path, options)), None)


def _can_override(log: LogFile, format_name: str) -> bool:
    """Return whether `log` has this format, or both are tables of image paths."""
    is_table = log.path.is_file() and not FORMATS[log.format_name].is_fallback
    return log.format_name == format_name or (is_table and not format_name.startswith("donkey"))


def _describe_content(source: Path, options: LogOptions) -> str:
    """Return the kinds of file at `source`, and what the user can do next."""
    if (source / MANIFEST_FILE).is_file():
        return "it is a dataset already; give it to `drive-il train --data`"
    directories = walk_directories(source)
    names = (name for directory in directories for name in iterate_file_names(directory))
    counts, examples = Counter[str](), dict[str, str]()
    for name in names if source.is_dir() else [source.name]:
        archive_suffixes = (s for s in ARCHIVE_SUFFIXES if name.lower().endswith(s))
        counts[suffix := next(archive_suffixes, Path(name).suffix.lower())] += 1
        examples[suffix] = min(examples.get(suffix, name), name)
    kinds = [
        f"{count:,} {suffix} files such as {examples[suffix]!r}"
        if count > 1
        else repr(examples[suffix])
        for suffix, count in counts.most_common()
    ]
    step = next(s for groups, s in _NEXT_STEPS if all(counts.keys() & set(g) for g in groups))
    if options.name_pattern:
        step = f"no image name matches --name-pattern {options.name_pattern!r}"
    elif options.format:
        step = f"none has the format {options.format}; omit --format"
    return f"found {format_names(kinds, 4) or 'no files'}; {step}"
