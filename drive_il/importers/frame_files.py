"""Writes the frames of a video or a bag as temporary image files."""

import hashlib
import os
from pathlib import Path

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from drive_il.importers.records import MAX_RECORDS
from drive_il.runtime.errors import DataError

JPEG_QUALITY = 95


def create_frame_directory(temporary_directory: Path, container: Path, stream: str = "") -> Path:
    """Return a directory that is the same for every read of this stream of `container`."""
    key = hashlib.sha256(os.fsencode(f"{container.resolve()}\n{stream}")).hexdigest()[:16]
    (directory := temporary_directory / key).mkdir(exist_ok=True)
    return directory


def extract_video_frames(
    video: Path, temporary_directory: Path
) -> tuple[Path, NDArray[np.float64]]:
    """Write each frame as `INDEX.jpg`, once. Return their directory and their times in seconds.

    The file of a damaged frame holds no image.
    """
    from drive_il.data.video.reader import open_video  # FFmpeg is slow to load

    directory = create_frame_directory(temporary_directory, video)
    if not (times_path := directory / "times.npy").exists():
        times_s = []
        with open_video(video) as stream:
            for index, (time_s, pixels) in enumerate(stream.frames):
                if index == MAX_RECORDS:
                    raise DataError(f"{video} is over the limit of {MAX_RECORDS:,} frames")
                data = b"\0" if pixels is None else simplejpeg.encode_jpeg(pixels, JPEG_QUALITY)
                (directory / f"{index}.jpg").write_bytes(data)
                times_s.append(time_s)
        if not times_s:
            raise DataError(f"{video} has no frames")
        np.save(times_path, times_s)
    return directory, np.load(times_path)
