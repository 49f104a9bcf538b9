"""A dataset on disk: `.npy` files of frames and labels, and `dataset.json`, written last."""

import hashlib
import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field

from drive_il.config.base import Model
from drive_il.config.camera import Camera
from drive_il.data import arrays
from drive_il.data.arrays import BYTE_DTYPE, CHECKSUM_DTYPE, ArrayWriter
from drive_il.data.frame_readers import EncodedFrameReader, FrameReader, Frames, RawFrameReader
from drive_il.data.images import MAX_WHITE_LEVEL, compute_block_means
from drive_il.data.signatures import SIGNATURE_LENGTH, Signatures, compute_signature
from drive_il.data.steering_scale import SteeringScale
from drive_il.geometry.bicycle import Bicycle
from drive_il.runtime.errors import DataError, look_up_option
from drive_il.runtime.validation import validate_model
from drive_il.storage.dataset_files import (
    CHECKSUMS_FILE,
    FRAME_FILES,
    IMAGES_FILE,
    LABELS_FILE,
    MANIFEST_FILE,
    SIGNATURES_FILE,
    SPANS_FILE,
    THROTTLE_FILE,
)
from drive_il.storage.files import write_atomically
from drive_il.storage.run_config import CONFIG_FILE, JOB_FILE
from drive_il.storage.versioned_json import parse_versioned_json

FORMAT_VERSION = 4
SPAN_DTYPE, THROTTLE_DTYPE = np.dtype("<i8"), np.dtype("<f4")
_VERSION_2_LABEL_FIELDS = [
    ("steering", "<f4"),
    ("offset_m", "<f4"),
    ("heading_error_rad", "<f4"),
    ("track", "<i8"),
    ("drive", "<i8"),
]
LABEL_DTYPE = np.dtype(
    [*_VERSION_2_LABEL_FIELDS, ("time_s", "<f8"), ("speed_mps", "<f4"), ("image", "<i8")]
)
RECORDING_FILES: dict[str, np.dtype] = {
    IMAGES_FILE: BYTE_DTYPE,
    SPANS_FILE: SPAN_DTYPE,
    CHECKSUMS_FILE: CHECKSUM_DTYPE,
    SIGNATURES_FILE: BYTE_DTYPE,
    THROTTLE_FILE: THROTTLE_DTYPE,
    LABELS_FILE: LABEL_DTYPE,
}


class LogOrigin(Model):
    """The provenance of a recording: its source log, and what the import skipped or assumed."""

    format: str
    skipped: dict[str, int]
    speed_assumed: bool
    notes: list[str]
    ordered: bool = True  # False: the frames are in no time order
    white_level: int = Field(default=MAX_WHITE_LEVEL, gt=0)  # of 16-bit and floating-point images
    steering_scale: SteeringScale | None = None
    images_digest: str = ""  # of all the image files that the log names, skipped ones too


class Manifest(Model):
    """The content of `dataset.json`."""

    version: int = FORMAT_VERSION
    frames: int = Field(ge=0)
    camera: Camera
    car: Bicycle
    side_cameras_m: float = Field(default=0.0, ge=0)  # 0: the centre camera only
    frames_driven: int = 0  # simulator frames driven during collection
    departures: int = 0
    log: LogOrigin | None = None  # None: simulated
    checksums: dict[str, str] = Field(default={})  # of each array file that holds no frames


def estimate_dataset_bytes(frame_count: int, camera: Camera, side_cameras_m: float) -> int:
    """Return the size of the uncompressed frames of all cameras."""
    return frame_count * math.prod(camera.frame_shape) * len(list_cameras(side_cameras_m))


def list_cameras(side_cameras_m: float) -> list[str]:
    """Return the names of the stored cameras, in file order."""
    return list(FRAME_FILES) if side_cameras_m else ["centre"]


class Dataset:
    """A simulated dataset or an imported recording. Frames are read from disk on demand.

    It is a map-style dataset for torch's `DataLoader`, but does not import torch.

    Attributes:
        labels: (N,) structured array of dtype `LABEL_DTYPE`.
        camera: The centre camera.
        side_cameras_m: Lateral distance from it to each side camera; 0 if there are none.
        log: The provenance of a recording; None for simulated data.
    """

    def __init__(self, path: Path, manifest: Manifest) -> None:
        self.path = path.resolve()
        self.camera, self.car, self.log = manifest.camera, manifest.car, manifest.log
        self.side_cameras_m = manifest.side_cameras_m
        self.frames_driven, self.departures = manifest.frames_driven, manifest.departures
        self._manifest = manifest
        self.labels = self._read_labels()
        self._readers = self._open_readers()

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Any) -> tuple[Frames, Any]:
        """Return a (H, W, 3) uint8 centre frame and its float32 steering. Indexed as `frames`."""
        if type(index) is int:
            return self._readers["centre"].read_frame(index), self.steering[index]
        return self.frames(index), self.steering[index].copy()

    def __getitems__(self, indices: Sequence[int]) -> list[tuple[Frames, np.float32]]:
        """Return the items of one `DataLoader` batch. A recording's are decoded in parallel."""
        rows, reader = np.array(indices, np.intp), self.get_reader("centre")
        frames = reader.read_frames(rows, is_parallel=bool(self.log))
        return list(zip(frames, self.steering[rows], strict=True))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a path, which the receiving process opens."""
        return open_dataset, (self.path,)

    @cached_property
    def steering(self) -> NDArray[np.float32]:
        """(N,) labels as fractions of full lock, in [-1, 1]; positive steers right."""
        return np.asarray(self.labels["steering"])

    @cached_property
    def throttle(self) -> NDArray[np.float32]:
        """(N,) throttle values of a recording, in its log's unit; NaN where there is none."""
        if THROTTLE_FILE not in self._manifest.checksums:
            return np.full(len(self), np.nan, THROTTLE_DTYPE)
        return self._map_table(THROTTLE_FILE, THROTTLE_DTYPE)

    @property
    def is_ordered(self) -> bool:
        """Whether each drive's rows are in time order."""
        return not self.log or self.log.ordered

    @cached_property
    def signatures(self) -> Signatures:
        """(N, SIGNATURE_LENGTH) thumbnails of a recording's centre frames."""
        if self._manifest.version > 3:
            return self._map_table(SIGNATURES_FILE, BYTE_DTYPE, SIGNATURE_LENGTH)
        values = [compute_signature(compute_block_means(self.frames(i))) for i in range(len(self))]
        return np.round(values).astype(BYTE_DTYPE)

    @cached_property
    def steering_scale(self) -> SteeringScale | None:
        """None for simulated data. Version 3 has the options of its import only in `job.json`."""
        if not self.log or self._manifest.version > 3:
            return self.log.steering_scale if self.log else None
        try:
            options = json.loads((self.path / JOB_FILE).read_bytes())["settings"]
            full_lock, wheel_angle_deg = options["full_lock"] or 1, options["wheel_angle_deg"]
        except (FileNotFoundError, ValueError, KeyError):
            return None
        is_default = full_lock == 1 and self.log.format != "table"
        is_known = bool(wheel_angle_deg) or is_default or self.log.format == "sullychen"
        fields = {"full_lock": full_lock, "wheel_angle_known": is_known}
        return validate_model(SteeringScale, fields)

    def compute_digest(self) -> str:
        """Return the SHA-256 of the manifest, labels and frames. Reads and verifies every frame."""
        digest = hashlib.sha256((self.path / MANIFEST_FILE).read_bytes())
        digest.update(self.labels.tobytes())
        for reader in self._readers.values():
            digest.update(reader.compute_checksums())
        return digest.hexdigest()

    def frames(self, indices: ArrayLike | slice, camera: str = "centre") -> Frames:
        """Return a copy of the (..., H, W, 3) uint8 RGB frames that `indices` selects.

        Args:
            indices: An integer, slice, index array or boolean mask, as in NumPy.
            camera: "centre", "left" or "right".
        """
        return self.get_reader(camera).read_frames(indices)

    def get_reader(self, camera: str) -> FrameReader:
        """Return the reader of `camera`'s frames."""
        return look_up_option("camera", camera, self._readers)

    def read_ahead(self) -> None:
        """Prefetch a simulated dataset's centre frames into the page cache."""
        if not self.log:
            arrays.read_ahead(self.path / FRAME_FILES["centre"])

    def _map_table(self, name: str, dtype: np.dtype, *row_shape: int) -> NDArray:
        """Map an array that has a row for each frame, and verify its checksum."""
        manifest, path = self._manifest, self.path / name
        table = np.asarray(arrays.map_array(path, dtype, (manifest.frames, *row_shape)))
        checksum = _format_checksum(arrays.compute_checksum(table.ravel().view(BYTE_DTYPE)))
        if manifest.version > 3 and checksum != manifest.checksums.get(name):
            raise DataError(f"{path} is damaged or has changed: it does not match its checksum")
        return table

    def _read_labels(self) -> NDArray[np.void]:
        columns = ["steering"] if self.log else ["steering", "offset_m"]
        if not self.log and self._manifest.version < 4:  # since then, NaN if an env lacks it
            columns.append("heading_error_rad")
        if self._manifest.version > 2:
            labels = self._map_table(LABELS_FILE, LABEL_DTYPE)
            columns += ["speed_mps", "time_s"] if self.is_ordered else ["speed_mps"]
        else:
            stored = self._map_table(LABELS_FILE, np.dtype(_VERSION_2_LABEL_FIELDS))
            labels = np.zeros(len(stored), LABEL_DTYPE)
            labels[[name for name, _ in _VERSION_2_LABEL_FIELDS]] = stored
            labels["time_s"] = labels["speed_mps"] = np.nan
        for name in columns:
            limit = 1 if name == "steering" else np.finfo(np.float32).max
            if len(invalid := np.flatnonzero(~(np.abs(labels[name]) <= limit))):
                raise DataError(
                    f"{self.path / LABELS_FILE} is damaged: {name} is "
                    f"{labels[name][invalid[0]]:g} in row {invalid[0]}"
                )
        return labels

    def _open_readers(self) -> dict[str, FrameReader]:
        cameras, shape = list_cameras(self.side_cameras_m), self.camera.frame_shape
        checksums: Sequence[NDArray | None] = [None] * len(cameras)
        if self._manifest.version > 3:
            checksums = list(self._map_table(CHECKSUMS_FILE, CHECKSUM_DTYPE, len(cameras)).T)
        if not self.log:
            return {
                name: RawFrameReader(self.path / FRAME_FILES[name], len(self), shape, checksum)
                for name, checksum in zip(cameras, checksums, strict=True)
            }
        spans = self._map_table(SPANS_FILE, SPAN_DTYPE, len(cameras), 2)
        images = self.path / IMAGES_FILE
        return {
            name: EncodedFrameReader(images, spans[:, i], shape, checksums[i], self.log.white_level)
            for i, name in enumerate(cameras)
        }


def _format_checksum(checksum: int) -> str:
    return f"{checksum:016x}"


def open_dataset(path: str | PathLike[str]) -> Dataset:
    """Open the dataset in the directory `path`.

    Raises:
        DataError: It is missing, unfinished, damaged or of a newer format version.
    """
    directory = Path(path)
    if not directory.is_dir():
        raise DataError(f"no dataset at {directory}: there is no such directory")
    if not (json_path := directory / MANIFEST_FILE).is_file():
        if (directory / JOB_FILE).is_file() and not (directory / CONFIG_FILE).is_file():
            raise DataError(f"{directory} is unfinished; repeat its command with --resume")
        raise DataError(
            f"{directory} is not a dataset: it has no {MANIFEST_FILE}; "
            "`drive-il import` creates one from a log"
        )
    content = json_path.read_bytes()
    return Dataset(directory, parse_versioned_json(Manifest, content, FORMAT_VERSION, json_path))


def select_matching_recordings(datasets: Sequence[Dataset]) -> list[Dataset]:
    """Return the recordings whose frame shape is that of the first dataset."""
    shape = datasets[0].camera.frame_shape
    return [data for data in datasets if data.log and data.camera.frame_shape == shape]


@contextmanager
def create_dataset(
    directory: Path, dtypes: dict[str, np.dtype]
) -> Iterator[tuple[list[ArrayWriter], Callable[..., None]]]:
    """Yield a writer for each file name in `dtypes`, and a function that writes the manifest.

    The function takes `Manifest` fields, and adds the checksums and the row count of the last file.
    A failure leaves no files in `directory`.
    """
    directory.mkdir(parents=True, exist_ok=True)
    # They are renamed in the reverse order, so the manifest appears last.
    with (
        write_atomically(directory / MANIFEST_FILE) as manifest_path,
        arrays.open_array_writers(directory, dtypes) as writers,
    ):

        def write_manifest(**fields: Any) -> None:
            checksums = {
                name: _format_checksum(writer.compute_checksum())
                for name, writer in zip(dtypes, writers, strict=True)
                if name not in (IMAGES_FILE, *FRAME_FILES.values())
            }
            manifest = Manifest(frames=writers[-1].row_count, checksums=checksums, **fields)
            manifest_path.write_text(manifest.model_dump_json(indent=2))

        yield writers, write_manifest
