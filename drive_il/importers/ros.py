"""ROS 1 and ROS 2 bags: an image topic, and a topic with a steering angle or a yaw rate."""

import math
import sqlite3
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from drive_il.config.log import MPS_PER_UNIT, LogOptions
from drive_il.importers import table
from drive_il.importers.alignment import Array, align_samples
from drive_il.importers.directories import format_names, iterate_file_names
from drive_il.importers.frame_files import create_frame_directory
from drive_il.importers.image_lists import select_views
from drive_il.importers.records import Entries, Note, Record, Skip
from drive_il.importers.ros_images import COMPRESSED_TYPE, RAW_TYPE, encode_image_message
from drive_il.runtime.errors import ConfigError, DataError, InputError

if TYPE_CHECKING:
    from rosbags.highlevel import AnyReader

SUFFIXES = (".bag", ".mcap", ".db3")
# The steering fields in order of preference, with their message's speed in m/s. REP 103 makes
# them positive to the left.
_STANDARD_FIELDS = {
    "drive.steering_angle": "drive.speed",
    "steering_angle": "speed",
    "steering_wheel_angle": "speed",
    "steering_tire_angle": "speed",
    "angular.z": "linear.x",
    "twist.angular.z": "twist.linear.x",
}
_OTHER_FIELDS = (
    "steering",
    "steer",
    "angle",
    "data",
)  # `data` only if the topic's name has "steer"
_STAMP_UNITS = {"sec": 1, "nanosec": 1e-9}
_MAX_LATENCY_S = 1  # a header stamp further from the time of recording is of another clock


def is_bag(path: Path) -> bool:
    """Return whether `path` is a bag's file, or the directory of a ROS 2 bag."""
    if path.is_dir():
        has_metadata = (path / "metadata.yaml").is_file()
        return has_metadata and any(iterate_file_names(path, (".mcap", ".db3", ".zstd")))
    return path.suffix in SUFFIXES


def read_records(path: Path, options: LogOptions, temporary_directory: Path) -> Entries:
    """Yield a `Record` or a `Skip` for each image, with the command in effect at its time."""
    with _open_bag(path) as bag:
        topics = _select_image_topics(bag, path, options)
        if options.reads_labels:
            steering_topic, field = _select_steering(bag, path, options)
            samples = _read_samples(bag, steering_topic, field, options)
            yield Note(
                f"The images are from {topics[0]}, and the steering is {steering_topic} {field}."
            )
            if field.endswith("angular.z"):
                yield Note("angular.z is a yaw rate, which is a steering angle only at one speed.")
        for topic, camera in zip(topics, ("center", "left", "right"), strict=False):
            directory, times_s = create_frame_directory(temporary_directory, path, topic), []
            for index, (time_s, message) in enumerate(_read_messages(bag, topic)):
                data = encode_image_message(message, f"{path}, {topic}") if message else b"\0"
                (directory / f"{index}.img").write_bytes(data)
                times_s.append(time_s)
            labels = np.zeros((len(times_s), 3))
            if options.reads_labels:
                labels = align_samples(samples[:, 0], samples[:, 1:], np.array(times_s), True)
            for index, (steering, speed_mps, throttle) in enumerate(labels.tolist()):
                if math.isnan(steering) and camera == "center":
                    yield Skip.UNLABELLED
                    continue
                yield Record(
                    f"{path}, {topic} message {index + 1}",
                    f"{topic}@{times_s[index]:.6f}",
                    (f"{directory}/{index}.img",),
                    steering if camera == "center" else 0.0,
                    index,
                    times_s[index],
                    speed_mps=speed_mps,
                    session=f"{path}/",
                    camera=camera,
                    throttle=throttle,
                )


@contextmanager
def _open_bag(path: Path) -> Iterator["AnyReader"]:
    try:
        from rosbags import rosbag1, rosbag2
        from rosbags.highlevel import AnyReader, AnyReaderError
        from rosbags.typesys import Stores, get_typestore
    except ImportError:
        raise ConfigError(f'{path} is a ROS bag; in a clone: pip install ".[ros]"') from None
    errors = AnyReaderError, rosbag1.ReaderError, rosbag2.ReaderError, sqlite3.Error, struct.error
    try:
        # Bags from before ROS 2 Iron hold no message definitions.
        with AnyReader([path], default_typestore=get_typestore(Stores.ROS2_HUMBLE)) as bag:
            yield bag
    except InputError:
        raise
    except (*errors, ValueError, KeyError, EOFError, AssertionError, RuntimeError) as error:
        raise DataError(
            f"{path} is not a readable ROS bag ({error}); if its recording was interrupted, run "
            "`rosbag reindex`, `ros2 bag reindex` or `mcap recover`"
        ) from None


def _read_messages(bag: "AnyReader", topic: str) -> Iterator[tuple[float, Any]]:
    """Yield each message's time in seconds, and the message, or None if it is damaged."""
    from rosbags.highlevel import AnyReaderError

    for connection, time_ns, data in bag.messages(bag.topics[topic].connections):
        try:
            message = bag.deserialize(data, connection.msgtype)
        except (AnyReaderError, KeyError):  # KeyError: the bag lacks the type's definition
            message = None
        stamp_s = sum(_get_field(message, f"header.stamp.{f}") * u for f, u in _STAMP_UNITS.items())
        yield stamp_s if abs(stamp_s - time_ns / 1e9) <= _MAX_LATENCY_S else time_ns / 1e9, message


def _get_field(message: Any, field: str) -> float:
    """Return the number at a dotted path of attributes and indices; NaN if there is none."""
    try:
        for part in field.split("."):
            message = message[int(part)] if part.isdecimal() else getattr(message, part)
        return float(message)
    except (AttributeError, IndexError, TypeError, ValueError):
        return math.nan


def _describe_topics(bag: "AnyReader") -> str:
    types = {name: (info.msgtype or "").rpartition("/")[2] for name, info in bag.topics.items()}
    return format_names([f"{name} ({kind})" for name, kind in types.items()], 20) or "no topics"


def _select_image_topics(bag: "AnyReader", path: Path, options: LogOptions) -> list[str]:
    """Return the centre camera's topic, and with `options.side_cameras_m` the side cameras'."""
    image_types = COMPRESSED_TYPE, RAW_TYPE
    topics = [n for n, info in bag.topics.items() if info.msgcount and info.msgtype in image_types]
    requested = options.image_topic
    if not topics or (requested and not any(requested in topic for topic in topics)):
        cause = f"no images on {requested}" if requested else "no Image or CompressedImage topic"
        raise DataError(f"{path} has {cause}; it has {_describe_topics(bag)}")
    if requested in topics and not options.side_cameras_m:
        return [requested]
    unique = [topic for topic in topics if f"{topic}/compressed" not in topics]
    selected = select_views(unique, requested, path, "--image-topic")
    return selected[: 3 if options.side_cameras_m else 1]


def _select_steering(bag: "AnyReader", path: Path, options: LogOptions) -> tuple[str, str]:
    """Return the topic and the field of the steering."""
    fields = (
        [options.steering_field] if options.steering_field else [*_STANDARD_FIELDS, *_OTHER_FIELDS]
    )
    matches = []
    for topic, info in bag.topics.items():
        is_requested = topic.lstrip("/") == (options.steering_topic or "").lstrip("/")
        if (
            not info.msgcount
            or info.msgtype == RAW_TYPE
            or (options.steering_topic and not is_requested)
        ):
            continue
        _, message = next(_read_messages(bag, topic), (0, None))
        is_named = is_requested or options.steering_field or "steer" in topic.lower()
        for field in fields:
            is_plausible = is_named or field != "data"
            if is_plausible and math.isfinite(_get_field(message, field)):
                matches.append((topic, field))
                break
    angles = [match for match in matches if not match[1].endswith("angular.z")]
    commands = [match for match in matches if match[0].endswith("/cmd_vel")]
    if len(best := angles or commands or matches) != 1:
        cause = f"no known steering field among {_describe_topics(bag)}"
        if best:
            cause = f"several topics with steering: {format_names([topic for topic, _ in best])}"
        hint = "give --steering-topic, and if needed --steering-field"
        raise ConfigError(f"{path} has {cause}; {hint}")
    topic, field = best[0]
    if field not in _STANDARD_FIELDS and not options.positive:
        raise ConfigError(
            f"the sign of {topic} {field} is not known; give --positive left or right"
        )
    return topic, field


def _read_samples(bag: "AnyReader", topic: str, field: str, options: LogOptions) -> Array:
    """Return (N, 4) times, steering values, speeds and throttle values."""
    fields = field, _STANDARD_FIELDS.get(field, "speed"), "throttle"
    rows = ((t, *(_get_field(m, f) for f in fields)) for t, m in _read_messages(bag, topic))
    samples = np.fromiter(chain.from_iterable(rows), np.float64).reshape(-1, 4)
    has_unit = field in _STANDARD_FIELDS or options.speed_unit
    samples[:, 2] *= MPS_PER_UNIT[options.speed_unit or "m/s"] if has_unit else math.nan
    return samples[np.isfinite(samples[:, 1])]


FORMAT = table.FORMAT._replace(
    recognize=lambda path, _: is_bag(path),
    read=read_records,
    positive="left",
    unit_hint="in the unit of the steering field, such as radians",
    options=("image_topic", "steering_topic", "steering_field"),
    is_fallback=True,
)
