"""Read one camera's frames from a dataset's files, and verify them against their checksums."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drive_il.data.arrays import BYTE_DTYPE, CHECKSUM_DTYPE, compute_checksum, map_array
from drive_il.data.images import decode_image
from drive_il.runtime.errors import DataError

Frames = NDArray[np.uint8]
Indices = NDArray[np.intp]
Checksums = NDArray[np.uint64]
Shape = tuple[int, int, int]


class FrameReader(ABC):
    """Reads frames with `pread`, because memory-mapped pages accumulate in resident memory.

    Args:
        path: The `.npy` file that holds the frames' bytes.
        spans: (N, 2) start and end byte offsets of each frame in that file.
        shape: (H, W, 3) of a decoded frame.
        checksums: (N,) checksums of each frame's bytes, or None before format version 4.
    """

    def __init__(
        self, path: Path, spans: NDArray[np.int64], shape: Shape, checksums: Checksums | None
    ) -> None:
        self._path, self._spans, self._shape, self._checksums = path, spans, shape, checksums
        self._indices = np.arange(len(spans))

    def read_frame(self, index: int) -> Frames:
        """`read_frames` of one `index`, in a third of the time for a small frame."""
        (data,) = self._read_bytes([self._indices.item(index)])
        return self._decode_frame(data)

    def read_frames(self, index: Any, is_parallel: bool = False) -> Frames:
        """Return a copy of the frames that `index` selects, as it would from a NumPy array.

        With `is_parallel`, they are divided among torch's number of threads.
        """
        indices = self._indices[index]
        rows, count = indices.ravel(), indices.size
        frames, positions = np.empty((count, *self._shape), BYTE_DTYPE), np.arange(count)
        if is_parallel:
            from drive_il.runtime.parallelism import run_parts  # imports torch

            run_parts(lambda _, i: self.read_into(frames, positions[i], rows[i]), count, count)
        else:
            self.read_into(frames, positions, rows)
        return frames.reshape(*indices.shape, *self._shape)

    @abstractmethod
    def read_into(self, frames: Frames, positions: Indices, indices: Indices) -> None:
        """Read the frames at `indices` into the rows `positions` of contiguous `frames`."""

    @abstractmethod
    def _decode_frame(self, data: bytearray) -> Frames:
        """Return the (H, W, 3) frame that is stored as `data`."""

    def compute_checksums(self) -> Checksums:
        """Read and verify every frame, without decoding it."""
        frames = self._read_bytes(range(len(self._spans)))
        return np.fromiter(map(compute_checksum, frames), CHECKSUM_DTYPE)

    def _read_bytes(self, indices: Sequence[int]) -> Iterator[bytearray]:
        sizes = [self._spans.item(index, 1) - self._spans.item(index, 0) for index in indices]
        return self._fill_buffers(map(bytearray, sizes), indices)

    def _fill_buffers[B: (bytearray, memoryview)](
        self, buffers: Iterable[B], indices: Sequence[int]
    ) -> Iterator[B]:
        """Yield each of `buffers` once it holds the verified bytes of its frame."""
        spans, checksums = self._spans, self._checksums
        descriptor = os.open(self._path, os.O_RDONLY)  # `Path.open` takes longer than a read
        try:
            for buffer, index in zip(buffers, indices, strict=True):
                if os.preadv(descriptor, [buffer], spans.item(index, 0)) < len(buffer):
                    raise DataError(f"{self._path} is truncated")
                if checksums is not None and compute_checksum(buffer) != checksums.item(index):
                    mismatch = f"frame {index} does not match its checksum"
                    raise DataError(f"{self._path} is damaged or has changed: {mismatch}")
                yield buffer
        finally:
            os.close(descriptor)


class RawFrameReader(FrameReader):
    """Simulated frames, stored as an (N, H, W, 3) array."""

    def __init__(self, path: Path, count: int, shape: Shape, checksums: Checksums | None) -> None:
        offset = map_array(path, BYTE_DTYPE, (count, *shape)).offset
        edges = offset + math.prod(shape) * np.arange(count + 1)
        super().__init__(path, np.lib.stride_tricks.sliding_window_view(edges, 2), shape, checksums)

    def read_into(self, frames: Frames, positions: Indices, indices: Indices) -> None:
        data, size = frames.reshape(-1).data, math.prod(self._shape)
        buffers = [data[start : start + size] for start in (positions * size).tolist()]
        list(self._fill_buffers(buffers, indices.tolist()))

    def _decode_frame(self, data: bytearray) -> Frames:
        return np.ndarray(self._shape, BYTE_DTYPE, data)


class EncodedFrameReader(FrameReader):
    """A log's image files, concatenated. They take a tenth of the space of their pixels."""

    def __init__(
        self,
        path: Path,
        spans: NDArray[np.int64],
        shape: Shape,
        checksums: Checksums | None,
        white_level: int,
    ) -> None:
        images = map_array(path, BYTE_DTYPE)
        starts, ends = spans.T
        if not ((starts >= 0) & (starts < ends) & (ends <= len(images))).all():
            raise DataError(f"{path.parent} is damaged: its spans do not fit {path.name}")
        super().__init__(path, spans + images.offset, shape, checksums)
        self._white_level = white_level

    def read_into(self, frames: Frames, positions: Indices, indices: Indices) -> None:
        for position, data in zip(positions, self._read_bytes(indices.tolist()), strict=True):
            frames[position] = self._decode_frame(data)

    def _decode_frame(self, data: bytearray) -> Frames:
        image = decode_image(bytes(data), self._white_level)
        if image is None or image.shape != self._shape:
            raise DataError(f"{self._path} is damaged; import the log again")
        return image
