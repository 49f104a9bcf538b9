"""Writing a simulated dataset, in parts that several threads can fill at once."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from drive_il.config.camera import Camera
from drive_il.data import dataset
from drive_il.data.arrays import BYTE_DTYPE, CHECKSUM_DTYPE, ArrayWriter, compute_checksum
from drive_il.geometry.bicycle import HIGHWAY_ENV_CAR, Bicycle

_MIN_FLUSH_INTERVAL_S = 0.025  # a user's env writes single frames, which cost less than an `fsync`


class DatasetPart(NamedTuple):
    """The rows that one worker wrote, with its counts of frames driven and lane departures."""

    rows: range
    frames_driven: int
    departures: int


class DatasetWriter:
    """Writes frames and labels at given rows. Only the rows listed in `parts` are retained."""

    def __init__(self, files: Sequence[ArrayWriter], request_flush: Callable[[], None]) -> None:
        self._files, self._request_flush = files, request_flush
        self.parts: list[DatasetPart] = []  # in ascending row order

    def write_frames(
        self, start: int, frames: Sequence[dataset.Frames], labels: NDArray[np.void]
    ) -> None:
        """Write from row `start`: (N, H, W, 3) frames of each camera, and (N,) `LABEL_DTYPE` rows.

        The cameras are in the order of `FRAME_FILES`.
        """
        frames = list(map(np.ascontiguousarray, frames))
        checksums = [list(map(compute_checksum, batch)) for batch in frames]
        arrays: list[NDArray] = [*frames, np.array(checksums, CHECKSUM_DTYPE).T, labels]
        for file, array in zip(self._files, arrays, strict=True):
            file.write_rows(start, array)
        self._request_flush()


@contextmanager
def write_dataset(
    directory: Path,
    camera: Camera,
    side_cameras_m: float = 0.0,
    keep_cached: bool = True,
    car: Bicycle = HIGHWAY_ENV_CAR,
) -> Iterator[DatasetWriter]:
    """Yield a writer for the dataset `directory`, which is completed on exit.

    Unless `keep_cached`, written frames are evicted from the page cache.
    """
    cameras = dataset.list_cameras(side_cameras_m)
    dtypes = {dataset.FRAME_FILES[name]: BYTE_DTYPE for name in cameras}
    tables = {dataset.CHECKSUMS_FILE: CHECKSUM_DTYPE, dataset.LABELS_FILE: dataset.LABEL_DTYPE}
    with dataset.create_dataset(directory, dtypes | tables) as (files, write_manifest):
        *frame_files, checksums_file, _ = files
        for file in frame_files:
            file.set_row_shape(camera.frame_shape)
        checksums_file.set_row_shape((len(frame_files),))
        with _flush_in_background(frame_files, keep_cached) as request_flush:
            yield (writer := DatasetWriter(files, request_flush))
        for file in files:
            file.compact(part.rows for part in writer.parts)
        write_manifest(
            camera=camera,
            car=car,
            side_cameras_m=side_cameras_m,
            frames_driven=sum(part.frames_driven for part in writer.parts),
            departures=sum(part.departures for part in writer.parts),
        )


@contextmanager
def _flush_in_background(
    files: Sequence[ArrayWriter], keep_cached: bool
) -> Iterator[Callable[[], None]]:
    """Yield a thread-safe function that starts to flush `files`, unless a flush is running.

    The disk then works during the collection, and the final `fsync` has little left to wait for.
    """

    def flush_files() -> None:
        for file in files:
            file.flush(keep_cached)

    future: Future[None]
    lock, due_s = threading.Lock(), time.monotonic()

    def request_flush() -> None:
        nonlocal future, due_s
        with lock:
            if future.done() and (now_s := time.monotonic()) >= due_s:
                future.result()  # the kernel reports a write error to only one `fsync`
                future, due_s = pool.submit(flush_files), now_s + _MIN_FLUSH_INTERVAL_S

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(lambda: None)
        yield request_flush
        future.result()
