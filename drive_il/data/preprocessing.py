"""Converts a dataset's frames and labels to the camera, car and resolution of a policy."""

import mmap
import tempfile
import weakref
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from drive_il.config.camera import Camera
from drive_il.data.arrays import BYTE_DTYPE, ArrayWriter
from drive_il.data.dataset import FRAME_FILES, Dataset
from drive_il.data.frame_readers import Frames, Indices
from drive_il.data.steering_scale import SteeringScale
from drive_il.geometry.bicycle import (
    Bicycle,
    convert_steering,
)
from drive_il.geometry.camera import (
    create_pixel_grid,
    downsample_bytes,
    ground_from_pixel,
    is_inside_frame,
)
from drive_il.runtime.errors import DataError

MIN_VIEW_OVERLAP = 0.9
_PIXELS_PER_CHUNK = 4_000_000


class Rig(NamedTuple):
    """The camera and car that a policy is trained for. `owner` names them in error messages."""

    camera: Camera
    car: Bicycle
    owner: str
    steering_scale: SteeringScale | None = None


class PreprocessedDataset:
    """Decodes and downsamples each frame once, and caches it in an unlinked temporary file.

    If `rig` has another camera, frames are warped to it by the ground-plane homography. If it has
    another car, labels are converted to the steering that gives that car the same curvature.
    """

    def __init__(self, dataset: Dataset, rig: Rig, shrink: int) -> None:
        self._dataset, self._rig, self._shrink = dataset, rig, shrink
        self._shape = rig.camera.copy_downsampled(shrink).frame_shape
        is_same_camera = dataset.camera == rig.camera
        self._source_from_view = None if is_same_camera else self._compute_homography()
        self.steering = self.convert_steering(dataset.steering)
        self._is_identity = not dataset.log and shrink == 1 and is_same_camera
        if not self._is_identity:
            # Each frame has a fixed slot, so threads that cache the same frame write equal bytes.
            self._file = tempfile.TemporaryFile(prefix="drive-il-")  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            self._cache = ArrayWriter(self._file.fileno(), BYTE_DTYPE)
            self._cache.set_row_shape(self._shape)
            # Shared memory, because a `DataLoader`'s forked workers also share the file.
            flags = mmap.mmap(-1, max(1, len(FRAME_FILES) * len(dataset)))
            self._is_cached = np.frombuffer(flags, bool)

    def convert_steering(self, steering: NDArray[np.float32]) -> NDArray[np.float32]:
        """Convert (N,) labels of the dataset's car to those of the rig's car."""
        converted = convert_steering(steering, self._dataset.car, self._rig.car)
        return converted.astype(np.float32, copy=False)

    def read_into(self, frames: Frames, positions: Indices, indices: Indices, camera: str) -> None:
        """Read the preprocessed frames at `indices` into the rows `positions` of `frames`."""
        if self._is_identity:
            self._dataset.get_reader(camera).read_into(frames, positions, indices)
            return
        first_slot = list(FRAME_FILES).index(camera) * len(self._dataset)
        uncached = np.unique(indices[~self._is_cached[first_slot + indices]])
        chunk_size = max(1, _PIXELS_PER_CHUNK // (self._rig.camera.width * self._rig.camera.height))
        for start in range(0, len(uncached), chunk_size):
            chunk = uncached[start : start + chunk_size]
            self._write_cache(first_slot + chunk, self._preprocess_frames(chunk, camera))
        for position, slot in zip(positions.tolist(), (first_slot + indices).tolist(), strict=True):
            self._cache.read_into(frames[position], slot)

    def _write_cache(self, slots: Indices, frames: Frames) -> None:
        try:
            for slot, frame in zip(slots.tolist(), frames, strict=True):
                self._cache.write_rows(slot, frame)
        except OSError as error:  # the file is unlinked, so report its directory
            raise OSError(error.errno, error.strerror, tempfile.gettempdir()) from None
        self._is_cached[slots] = True

    def _preprocess_frames(self, indices: Indices, camera: str) -> Frames:
        frames = self._dataset.frames(indices, camera)
        if (matrix := self._source_from_view) is not None:
            size = self._rig.camera.width, self._rig.camera.height
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            warp = partial(cv2.warpPerspective, flags=flags, borderMode=cv2.BORDER_REPLICATE)
            cropped = frames[:, : self._dataset.camera.road_rows.stop]
            frames = np.array([warp(frame, matrix, size) for frame in cropped])
        return frames if self._shrink == 1 else downsample_bytes(frames, self._shrink)

    def _compute_homography(self) -> NDArray[np.float64]:
        """Return the (3, 3) map from the rig camera's pixels to the dataset camera's."""
        dataset, rig = self._dataset, self._rig
        if not 0.5 <= dataset.car.scale / rig.car.scale <= 2:
            raise DataError(f"{dataset.path} and {rig.owner} are for cars of very different sizes")
        matrix = np.linalg.inv(ground_from_pixel(dataset.camera)) @ ground_from_pixel(rig.camera)
        pixels = create_pixel_grid(np.arange(rig.camera.width), np.array(rig.camera.road_rows))
        overlap = is_inside_frame(pixels @ matrix.T, dataset.camera).mean()
        if overlap < MIN_VIEW_OVERLAP:
            raise DataError(
                f"the camera of {dataset.path} sees only {overlap:.0%} of the road that the camera "
                f"of {rig.owner} sees; in training, list the dataset with the narrowest view first"
            )
        return matrix
