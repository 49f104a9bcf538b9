"""`.npy` files that are written incrementally and read without loading them into memory."""

import io
import math
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64, xxh3_64_intdigest

from drive_il.runtime.errors import DataError
from drive_il.storage.files import write_atomically

BYTE_DTYPE, CHECKSUM_DTYPE = np.dtype(np.uint8), np.dtype("<u8")
_CHUNK_BYTES = 2**24
_READAHEAD_BYTES = 2**17  # Linux truncates a longer request


class ArrayWriter:
    """Writes the rows of a `.npy` file whose length is not known in advance.

    NumPy pads the header, so the final `row_count` fits without moving the data.
    """

    def __init__(self, descriptor: int, dtype: np.dtype) -> None:
        self._descriptor, self._dtype = descriptor, dtype
        self.row_count = 0
        self.set_row_shape(())

    def set_row_shape(self, shape: tuple[int, ...]) -> None:
        """Set the shape of one row. Call it before the first write."""
        self._row_shape, self._row_bytes = shape, math.prod(shape) * self._dtype.itemsize
        self._offset = len(self._build_header())

    def append(self, rows: NDArray[Any]) -> None:
        """Write `rows` after the last row. The first call sets the row shape."""
        if not self.row_count:
            self.set_row_shape(rows.shape[1:])
        self.write_rows(self.row_count, rows)
        self.row_count += len(rows)

    def write_rows(self, start: int, rows: NDArray[Any]) -> None:
        """Write `rows` from index `start`. Threads may write concurrently.

        This leaves `row_count` unchanged; call `compact` when all have finished.
        """
        data = np.ascontiguousarray(rows, self._dtype).ravel().view(np.uint8)
        self._write_bytes(data, self._get_offset(start))

    def compact(self, parts: Iterable[range]) -> None:
        """Move the ascending row ranges `parts` together, and truncate the file after them."""
        chunk_rows = max(1, _CHUNK_BYTES // self._row_bytes)
        for part in parts:
            if gap := part.start - self.row_count:
                for start in part[::chunk_rows]:
                    data = self.read_rows(start, min(start + chunk_rows, part.stop))
                    self._write_bytes(data, self._get_offset(start - gap))
            self.row_count += len(part)
        os.ftruncate(self._descriptor, self._get_offset(self.row_count))

    def read_rows(self, start: int, end: int) -> bytes:
        """Return the bytes of rows [`start`, `end`)."""
        return os.pread(self._descriptor, (end - start) * self._row_bytes, self._get_offset(start))

    def read_into(self, rows: NDArray[Any], start: int) -> None:
        """Fill the contiguous array `rows` from index `start`."""
        os.preadv(self._descriptor, [rows.data], self._get_offset(start))

    def compute_checksum(self) -> int:
        """Return the checksum of all rows, without the header."""
        checksum, chunk_rows = xxh3_64(), max(1, _CHUNK_BYTES // self._row_bytes)
        for start in range(0, self.row_count, chunk_rows):
            checksum.update(self.read_rows(start, min(start + chunk_rows, self.row_count)))
        return checksum.intdigest()

    def flush(self, keep_cached: bool) -> None:
        """Wait until the rows so far are on disk, and evict their pages unless `keep_cached`."""
        os.fsync(self._descriptor)
        if not keep_cached and sys.platform == "linux":  # reusing pages is cheaper than allocating
            os.posix_fadvise(self._descriptor, 0, 0, os.POSIX_FADV_DONTNEED)

    def write_header(self) -> None:
        """Write the header with the current `row_count`."""
        self._write_bytes(self._build_header(), 0)

    def _build_header(self) -> bytes:
        header = np.lib.format.header_data_from_array_1_0(np.empty(0, self._dtype))
        header["shape"] = (self.row_count, *self._row_shape)
        np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), header)
        return buffer.getvalue()

    def _get_offset(self, row: int) -> int:
        return self._offset + row * self._row_bytes

    def _write_bytes(self, data: Any, offset: int) -> None:
        written = 0
        while written < len(data):
            written += os.pwrite(self._descriptor, data[written:], offset + written)


@contextmanager
def open_array_writers(directory: Path, dtypes: dict[str, np.dtype]) -> Iterator[list[ArrayWriter]]:
    """Yield a writer for each file name in `dtypes`. The files appear atomically on success."""
    with ExitStack() as stack:
        arrays = []
        for name, dtype in dtypes.items():
            path = stack.enter_context(write_atomically(directory / name))
            arrays.append(ArrayWriter(stack.enter_context(path.open("r+b")).fileno(), dtype))
        yield arrays
        for array in arrays:
            array.write_header()


def map_array(path: Path, dtype: np.dtype, shape: tuple[int, ...] | None = None) -> np.memmap:
    """Memory-map a `.npy` file read-only; raise `DataError` unless `dtype` and `shape` match."""
    try:
        array = np.lib.format.open_memmap(path, "r")
    except (OSError, ValueError) as error:
        raise DataError(f"{path} is missing or damaged: {error}") from None
    if array.dtype != dtype or shape not in (None, array.shape) or not array.flags.c_contiguous:
        raise DataError(f"{path} does not hold the dtype and shape that dataset.json specifies")
    return array


def compute_checksum(buffer: Any) -> int:
    """Return the 64-bit XXH3 hash of a contiguous buffer."""
    return xxh3_64_intdigest(buffer)


def read_ahead(path: Path) -> None:
    """Prefetch a file into the page cache sequentially, which is much faster than at random."""
    if sys.platform == "linux":
        with path.open("rb") as file:
            for start in range(0, path.stat().st_size, _READAHEAD_BYTES):
                os.posix_fadvise(file.fileno(), start, _READAHEAD_BYTES, os.POSIX_FADV_WILLNEED)
