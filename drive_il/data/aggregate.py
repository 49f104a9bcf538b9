"""The concatenation of datasets (DAgger's aggregate) and its training/validation split."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drive_il.config.history import History
from drive_il.data.dataset import MANIFEST_FILE, Dataset, open_dataset
from drive_il.data.frame_readers import Frames, Indices
from drive_il.data.history import Stacks, find_stacks, require_history
from drive_il.data.preprocessing import PreprocessedDataset, Rig
from drive_il.data.signatures import FrameIndex
from drive_il.data.splits import smooth_steering, split_recording
from drive_il.data.steering_scale import require_convertible
from drive_il.runtime.errors import DataError
from drive_il.storage.dataset_files import HISTORY_DIRECTORY

# With fewer tracks than this, holding one out would cost too much of the data.
MIN_TRACKS_TO_SPLIT = 5
MAX_LABEL_MISMATCH = 0.1  # between two recordings of the same images, relative to their steering
MAX_READAHEAD_BYTES = 2**32  # more might be evicted from the page cache


class AggregatedDataset:
    """Several datasets under one index, converted to a common camera and car.

    Args:
        datasets: Simulated datasets or recordings.
        shrink: The factor by which frames are downsampled.
        rig: The camera and car to convert to; by default the first dataset's.

    Attributes:
        steering: (N,) labels for the rig's car, in [-1, 1].
        camera: The rig's camera after downsampling.
        parts: Each dataset, converted to the rig. Then the unlabelled past frames that any of them
            has, whose indices follow those of the labelled frames.
    """

    def __init__(
        self, datasets: Sequence[Dataset], shrink: int = 1, rig: Rig | None = None
    ) -> None:
        first = datasets[0]
        self.rig = rig = rig or Rig(first.camera, first.car, str(first.path), first.steering_scale)
        for dataset in datasets:
            if not (first.log or dataset.log) and dataset.camera != first.camera:
                raise DataError(f"{dataset.path} and {first.path} differ in their camera or car")
            require_convertible(rig.steering_scale, rig.owner, dataset.steering_scale, dataset.path)
        self.datasets, self.shrink = tuple(datasets), shrink
        self.camera, self.car = rig.camera.copy_downsampled(shrink), rig.car
        self.is_recording = first.log is not None
        paths = (dataset.path / HISTORY_DIRECTORY for dataset in datasets)
        past = [open_dataset(path) for path in paths if (path / MANIFEST_FILE).is_file()]
        self._sources = [*datasets, *past]
        self.parts = [PreprocessedDataset(dataset, rig, shrink) for dataset in self._sources]
        self.steering = np.concatenate([part.steering for part in self.parts[: len(datasets)]])
        self._starts = np.cumsum([0, *map(len, self._sources)])
        self._stacks: dict[History, Stacks] = {}
        self._require_consistent_labels()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as paths: the receiving process reopens the datasets with an empty cache."""
        return _reopen_datasets, ([data.path for data in self.datasets], self.shrink, self.rig)

    def __len__(self) -> int:
        return len(self.steering)

    def copy_with_dataset(self, dataset: Dataset) -> "AggregatedDataset":
        """Return a copy with `dataset` appended, which shares the existing frame caches."""
        extended = AggregatedDataset([*self.datasets, dataset], self.shrink, self.rig)
        parts = dict(zip((source.path for source in self._sources), self.parts, strict=True))
        pairs = zip(extended._sources, extended.parts, strict=True)
        extended.parts = [parts.get(source.path, part) for source, part in pairs]
        return extended

    def get_frame_ids(self, indices: Indices) -> NDArray[np.int64]:
        """Return the distinct image ids (recordings) or track and drive ids (simulated frames)."""
        images, tracks, drives = (
            self.get_column(key)[indices] for key in ("image", "track", "drive")
        )
        return np.unique(np.r_[images[images != 0], tracks[images == 0], drives[images == 0]])

    def iterate_recordings(self) -> Iterator[tuple[Dataset, slice]]:
        """Yield each dataset that is a recording, with its rows in this aggregate."""
        for dataset, start in zip(self.datasets, self._starts.tolist(), strict=False):
            if dataset.log:
                yield dataset, slice(start, start + len(dataset))

    def _require_consistent_labels(self) -> None:
        """Reject recordings whose labels differ in scale or sign after conversion."""
        pairs = combinations(self.iterate_recordings(), 2)
        for (one, rows), (other, other_rows) in pairs:
            require_convertible(one.steering_scale, one.path, other.steering_scale, other.path)
            images = one.labels["image"], other.labels["image"]
            _, common, other_common = np.intersect1d(*images, return_indices=True)
            expected, actual = self.steering[rows][common], self.steering[other_rows][other_common]
            if np.abs(expected - actual).sum() > MAX_LABEL_MISMATCH * np.abs(expected).sum():
                index = np.abs(expected - actual).argmax()
                raise DataError(
                    f"{one.path} and {other.path} label the same images differently, such as "
                    f"{expected[index]:.3f} and {actual[index]:.3f}; import both with the same "
                    "--full-lock, --positive and car"
                )

    def get_column(self, name: str) -> NDArray:
        """Return the (N,) field `name` of the stored labels, without conversion."""
        return np.concatenate([dataset.labels[name] for dataset in self.datasets])

    def smooth_steering(self, training: Indices, sigma_m: float) -> NDArray[np.float32]:
        """Return (N,) labels in which those of ordered recordings are smoothed along the road.

        Keyboard and joystick steering is pulsed, and its local mean is the steering that the road
        requires. Only labels at the `training` indices contribute. `sigma_m` is the Gaussian's
        standard deviation in metres; 0 disables smoothing.
        """
        if not sigma_m:
            return self.steering
        masks = np.split(np.isin(np.arange(len(self)), training), self._starts[1:-1])
        parts = []
        for data, preprocessed, mask in zip(self.datasets, self.parts, masks, strict=False):
            is_smoothed = data.log and data.is_ordered
            steering = smooth_steering(data.labels, mask, sigma_m) if is_smoothed else data.steering
            parts.append(preprocessed.convert_steering(steering))
        return np.concatenate(parts)

    def frames(self, indices: Indices, camera: str = "centre") -> NDArray[np.uint8]:
        """Return the (len(indices), H, W, 3) preprocessed frames of `camera`."""
        frames = np.empty((len(indices), *self.camera.frame_shape), np.uint8)
        self.read_into(frames, np.arange(len(indices)), indices, camera)
        return frames

    def read_inputs(
        self, indices: Indices, history: History, camera: str = "centre"
    ) -> NDArray[np.uint8]:
        """Return `frames`, or with a history the (len(indices), frames, H, W, 3) stacks."""
        if history.frame_count == 1:
            return self.frames(indices, camera)
        frames = self.frames(self.find_stacks(history).indices[indices].ravel(), camera)
        return frames.reshape(len(indices), history.frame_count, *self.camera.frame_shape)

    def find_stacks(self, history: History) -> Stacks:
        """Return the stack of every frame.

        Raises:
            DataError: A dataset has no time order, or too low a frame rate for `history`.
        """
        if history not in self._stacks:
            for dataset in self.datasets:
                require_history(dataset, history)
            paths = [dataset.path for dataset in self.datasets]
            owners = [paths.index(past.path.parent) for past in self._sources[len(paths) :]]
            dataset_ids = np.repeat([*range(len(paths)), *owners], np.diff(self._starts))
            labels = np.concatenate([source.labels for source in self._sources])
            self._stacks[history] = find_stacks(labels, dataset_ids, history)
        return self._stacks[history]

    def read_into(self, frames: Frames, positions: Indices, indices: Indices, camera: str) -> None:
        """Read `self.frames(indices, camera)` into the rows `positions` of contiguous `frames`."""
        dataset_indices = self._get_dataset_indices(indices)
        for dataset_index in set(dataset_indices.tolist()):
            mask = dataset_indices == dataset_index
            rows = indices[mask] - self._starts[dataset_index]
            self.parts[dataset_index].read_into(frames, positions[mask], rows, camera)

    def read_ahead(self) -> None:
        """Prefetch the frame files into the page cache, before random access to all frames."""
        if len(self) * math.prod(self.rig.camera.frame_shape) <= MAX_READAHEAD_BYTES:
            for dataset in self.datasets:
                dataset.read_ahead()

    def get_side_cameras_m(self, indices: Indices) -> NDArray[np.float64]:
        """Return each frame's lateral distance from centre to side camera; 0 if it has none."""
        distances_m = np.array([dataset.side_cameras_m for dataset in self.datasets])
        return distances_m[self._get_dataset_indices(indices)]

    def _get_dataset_indices(self, indices: Indices) -> Indices:
        return np.searchsorted(self._starts, indices, side="right") - 1

    def split(self, validation_fraction: float) -> tuple[Indices, Indices]:
        """Return training and validation indices, holding out entire tracks, drives or segments.

        Each simulated dataset holds out its lowest ids, which are hashes. So the split needs no
        seed, and what one DAgger round holds out stays held out in the next.
        """
        if not validation_fraction:
            return np.arange(len(self)), np.arange(0)
        held_out, excluded = np.zeros((2, len(self)), dtype=bool)
        images = self.get_column("image")
        signatures = [recording.signatures for recording, _ in self.iterate_recordings()]
        for recording, rows in self.iterate_recordings():
            training, held_out[rows] = split_recording(recording, validation_fraction)
            excluded[rows] |= ~training
            if len(signatures) > 1:  # other recordings may contain copies of the excluded frames
                index = FrameIndex(recording.signatures[~training], recording.signatures[training])
                excluded[images != 0] |= index.match(np.concatenate(signatures))
        for labels in (dataset.labels for dataset in self.datasets if not dataset.log):
            key = "track" if len(np.unique(labels["track"])) >= MIN_TRACKS_TO_SPLIT else "drive"
            ids = np.unique(labels[key])
            ids = ids[: min(math.ceil(validation_fraction * len(ids)), len(ids) - 1)]
            held_out |= np.isin(self.get_column(key), ids) & (images == 0)
        if (held_out | excluded).all() or not held_out.any():
            requirement = "more distinct frames" if self.is_recording else "two drives or more"
            raise DataError(f"training needs {requirement}, so that some can be held out")
        return np.flatnonzero(~(held_out | excluded)), np.flatnonzero(held_out)


def _reopen_datasets(paths: Sequence[Path], shrink: int, rig: Rig) -> AggregatedDataset:
    return AggregatedDataset([open_dataset(path) for path in paths], shrink, rig)
