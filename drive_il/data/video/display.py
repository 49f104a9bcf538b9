"""Conversion of decoded video frames to RGB, as a player displays them."""

from pathlib import Path

import numpy as np
from av import VideoFrame
from numpy.typing import NDArray

from drive_il.runtime.errors import DataError


class DisplayConverter:
    """Applies a stream's sample aspect ratio, and the display matrix of its first frame."""

    def __init__(self, sample_aspect_ratio: float, path: Path) -> None:
        self._sample_aspect_ratio, self._path = sample_aspect_ratio, path
        self._matrix: NDArray[np.int64] | None = None

    def convert_frame(self, frame: VideoFrame) -> NDArray[np.uint8]:
        """Return (H, W, 3) RGB with square pixels, rotated and mirrored for display."""
        if self._matrix is None:
            self._matrix = self._read_matrix(frame)
        width = round(frame.width * self._sample_aspect_ratio)
        pixels = frame.to_ndarray(format="rgb24", width=width)
        # The matrix maps (x, y) to (a x + c y, b x + d y).
        (a, b), (c, d) = self._matrix
        pixels = pixels[::d, ::a] if a else pixels.swapaxes(0, 1)[::b, ::c]
        return np.ascontiguousarray(pixels, np.uint8)

    def _read_matrix(self, frame: VideoFrame) -> NDArray[np.int64]:
        """Return the signs of the display matrix's 2×2 linear part."""
        side_data = frame.side_data.get("DISPLAYMATRIX")
        if side_data is None:
            return np.eye(2, dtype=np.int64)
        matrix = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)[:2, :2].astype(np.int64)
        signs = np.sign(matrix) * (np.abs(matrix) > 0.01 * np.abs(matrix).max())
        if not np.array_equal(signs @ signs.T, np.eye(2)):
            raise DataError(f"{self._path} has a display rotation that is not a multiple of 90°")
        return signs
