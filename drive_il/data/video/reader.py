"""Opens a video file as a sequence of timed RGB frames."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from numpy.typing import NDArray

from drive_il.data.video.display import DisplayConverter
from drive_il.data.video.timeline import read_timeline
from drive_il.runtime.errors import DataError

_DEFAULT_RATE_HZ = 15


class Video(NamedTuple):
    """An open video, whose frames are decoded lazily."""

    frame_count: int  # 0 if unknown
    rate_hz: float
    # Seconds since the first frame, and (H, W, 3) RGB; None if the frame is missing or damaged.
    frames: Iterator[tuple[float, NDArray[np.uint8] | None]]
    size_note: str  # appended to an error about the frame size


@contextmanager
def open_video(path: Path) -> Iterator[Video]:
    """Open the first video stream of `path`. Raise `DataError` if FFmpeg cannot read it."""
    try:
        # The whitelist keeps a playlist from referring to network URLs.
        # `sortdts` reads an AVI by its index; otherwise damaged chunks are silently skipped.
        options = {"protocol_whitelist": "file", "fflags": "+sortdts"}
        with av.open(str(path.resolve()), options=options) as file:
            yield _open_stream(file, path)
    except av.FFmpegError as error:
        raise DataError(f"{path} is not a video that FFmpeg can read: {error.strerror}") from None


def _open_stream(file: InputContainer, path: Path) -> Video:
    streams = [s for s in file.streams.video if Disposition.attached_pic not in s.disposition]
    if not streams:
        raise DataError(f"{path} contains no video stream")
    stream, size_note = streams[0], ""
    if (aspect := stream.sample_aspect_ratio) and aspect != 1:
        ratio = f"{aspect.numerator}:{aspect.denominator}"
        size_note = f"; that is the display size, for a sample aspect ratio of {ratio}"
    rate_hz = float(stream.average_rate or stream.guessed_rate or _DEFAULT_RATE_HZ)
    converter = DisplayConverter(float(aspect or 1), path)
    frames = (
        (time_s, None if frame is None else converter.convert_frame(frame))
        for time_s, frame in read_timeline(file, stream, rate_hz)
    )
    return Video(stream.frames, rate_hz, frames, size_note)
