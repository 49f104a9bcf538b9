"""An H.264 MP4 writer, for videos that browsers can play."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import count
from pathlib import Path
from typing import Protocol

import av
import numpy as np
from numpy.typing import NDArray

from drive_il.runtime.parallelism import run_in_background
from drive_il.storage.files import write_atomically

_TICKS_PER_S = 90_000


class FrameWriter(Protocol):
    def __call__(self, image: NDArray[np.uint8], time_s: float | None = None) -> None:
        """Append `image` at the timestamp `time_s`; by default, at its index / `rate_hz`."""


@contextmanager
def open_video_writer(path: Path, rate_hz: float) -> Iterator[FrameWriter]:
    """Yield a function that appends (H, W, 3) uint8 RGB images, with H and W even, to `path`.

    A background thread encodes them with PyAV, because OpenCV's wheels cannot write H.264.
    """
    with (
        write_atomically(path) as partial_path,
        av.open(str(partial_path.resolve()), "w", "mp4", {"movflags": "faststart"}) as file,
    ):
        rate = Fraction(rate_hz).limit_denominator(1001)
        # With B-frames and a variable frame rate, the MP4 header states a wrong duration.
        stream = file.add_stream("libx264", rate, {"preset": "veryfast", "bf": "0"})
        codec = stream.codec_context
        codec.pix_fmt, codec.time_base = "yuv420p", Fraction(1, _TICKS_PER_S)
        codec.thread_type = "FRAME"  # the default, threads on slices of one frame, scales worse
        indices, last_pts = count(), -1

        def encode_image(timed_image: tuple[NDArray[np.uint8], float]) -> None:
            nonlocal last_pts
            image, time_s = timed_image
            if not codec.is_open:
                codec.height, codec.width, _ = image.shape
            frame = av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(image), format="rgb24")
            frame.pts = last_pts = max(round(time_s * _TICKS_PER_S), last_pts + 1)
            file.mux(stream.encode(frame))

        with run_in_background(encode_image) as submit_image:

            def write_image(image: NDArray[np.uint8], time_s: float | None = None) -> None:
                submit_image((image, next(indices) / rate_hz if time_s is None else time_s))

            yield write_image
        file.mux(stream.encode())
