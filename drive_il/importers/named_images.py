"""A directory of images whose names hold the labels, as `--name-pattern` describes them."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from drive_il.config.log import MPS_PER_UNIT, LogOptions
from drive_il.data.images import IMAGE_SUFFIXES
from drive_il.importers import table
from drive_il.importers.directories import iterate_file_names
from drive_il.importers.file_names import get_natural_key
from drive_il.importers.records import Entries, Record, Skip
from drive_il.importers.rows import parse_number
from drive_il.importers.timestamps import convert_unix_time
from drive_il.runtime.errors import ConfigError

_NUMBER = r"[-+]?(?:\d+(?:[.,]\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
_LABELS = ("steering", "throttle", "speed")
_FIELDS = dict.fromkeys(_LABELS, _NUMBER) | {"time": r"\d+(?:\.\d+)?", "frame": r"\d+"}
_TOKEN = re.compile(r"(\{\w*\}|\*)")


def compile_name_pattern(template: str) -> re.Pattern[str]:
    """Compile a template of `{field}`, `*` and literal text, or a regex with named groups."""

    def translate_token(token: str) -> str:
        if token in ("*", "{}"):
            return ".*?"
        if not _TOKEN.fullmatch(token):
            return re.escape(token)
        if (field := token[1:-1]) not in _FIELDS:
            raise ConfigError(f"--name-pattern has {token}; choose from {', '.join(_FIELDS)}, or *")
        return f"(?P<{field}>{_FIELDS[field]})"

    is_regex = "(?P<" in template
    regex = template if is_regex else "".join(map(translate_token, _TOKEN.split(template)))
    try:
        pattern = re.compile(regex, re.I)
    except re.error as error:
        raise ConfigError(f"--name-pattern {template!r} is invalid: {error.msg}") from None
    if "steering" not in pattern.groupindex:
        raise ConfigError("--name-pattern needs {steering}, as in '{frame}_{steering}.jpg'")
    return pattern


def match_names(
    directory: Path, pattern: re.Pattern[str]
) -> Iterator[tuple[str, re.Match[str] | None]]:
    """Yield each image's name, with the match of `pattern` on its stem or on the whole name."""
    for name in iterate_file_names(directory, IMAGE_SUFFIXES):
        yield name, pattern.fullmatch(name.rpartition(".")[0]) or pattern.fullmatch(name)


def has_matching_names(directory: Path, pattern: re.Pattern[str]) -> bool:
    """Return whether `pattern` matches most of the images in `directory`."""
    return sum(1 if match else -1 for _, match in match_names(directory, pattern)) > 0


def read_named_images(
    directory: Path, pattern: re.Pattern[str], options: LogOptions
) -> Iterator[Record | Skip]:
    """Yield a `Record` for each image that `pattern` matches, in the order of their names."""
    records = []
    for name, match in match_names(directory, pattern):
        if match:
            records.append(_create_record(directory, name, match, options))
        else:
            yield Skip.UNLABELLED
    records.sort(key=lambda record: (get_natural_key(record.unlabelled_path), record.name))
    yield from (record._replace(position=index) for index, record in enumerate(records))


def _create_record(directory: Path, name: str, match: re.Match[str], options: LogOptions) -> Record:
    groups, unlabelled = match.groupdict(), name
    for start, end in sorted((match.span(f) for f in _LABELS if groups.get(f)), reverse=True):
        unlabelled = unlabelled[:start] + unlabelled[end:]  # or a label may pass for the counter
    numbers = (parse_number(groups.get(field) or "") for field in (*_LABELS, "time"))
    steering, throttle, speed, ticks = (math.nan if n is None else n for n in numbers)
    if "speed" in groups and options.reads_labels and not (options.speed_unit or options.speed_mps):
        raise ConfigError("{speed} in --name-pattern needs --speed-unit m/s, km/h or mph")
    return Record(
        path := f"{directory}/{name}",
        name,
        (path,),
        steering,
        0,
        convert_unix_time(ticks),
        ticks,
        speed * MPS_PER_UNIT[options.speed_unit or "m/s"],
        throttle=throttle,
        unlabelled_path=f"{directory}/{unlabelled}",
    )


def recognize_log(path: Path, options: LogOptions) -> bool:
    """Return whether the user's pattern matches any image in the directory `path`."""
    if not options.name_pattern:
        return False
    return any(match for _, match in match_names(path, compile_name_pattern(options.name_pattern)))


def read_records(path: Path, options: LogOptions, _: Path) -> Entries:
    """Yield a `Record` or a `Skip` for each image in the directory `path`."""
    return read_named_images(path, compile_name_pattern(options.name_pattern or ""), options)


FORMAT = table.FORMAT._replace(
    recognize=recognize_log, read=read_records, options=("name_pattern",), is_fallback=True
)
