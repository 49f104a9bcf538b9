"""The `LightningDataModule`: training batches, built in chunks, and validation frames."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain, islice
from typing import Any

import lightning
import numpy as np
import torch
from torch.utils.data import DataLoader

from drive_il.augment.side_views import Augmentation
from drive_il.augment.training_views import Batch
from drive_il.config.history import SINGLE_FRAME, History
from drive_il.config.sections import TrainConfig
from drive_il.data.aggregate import AggregatedDataset, Indices
from drive_il.runtime.parallelism import get_thread_count, prefetch_in_threads
from drive_il.runtime.seeds import SeedStream
from drive_il.training.batches import TrainingBatches
from drive_il.training.gpu_cache import load_resident_frames
from drive_il.training.state import TrainingState

EPOCH_COUNT = 10
HOST_CHUNK_BYTES = 8 * 1024**2  # with its source frames, a chunk stays in a CPU's L3 cache
GPU_CHUNK_BYTES = 128 * 1024**2
CORES_PER_DECODER = 4
MAX_STREAMING_THREADS = 8
VALIDATION_FRAME_RANGE = 128, 1024
VALIDATION_COST = 0.01  # frames per validation over frames trained on, within that range


class SteeringDataModule(lightning.LightningDataModule):
    """An epoch is a tenth of `config.steps`, not a pass over the data. Each ends in a validation.

    Args:
        split: The indices of the training and the held-out frames.
        training_state: Its `step` is that of the next batch.
        augments_on_device: Build batches on a GPU, if the frames fit in its memory.
    """

    def __init__(
        self,
        data: AggregatedDataset,
        split: tuple[Indices, Indices],
        config: TrainConfig,
        augmentation: Augmentation,
        stream: SeedStream,
        training_state: TrainingState,
        augments_on_device: bool = False,
        history: History = SINGLE_FRAME,
    ) -> None:
        super().__init__()
        self._augments_on_device, self._history = augments_on_device, history
        self._data, self._split, self._config = data, split, config
        self._augmentation, self._stream, self._state = augmentation, stream, training_state
        self.epoch_steps, self._stack = math.ceil(config.steps / EPOCH_COUNT), ExitStack()

    def train_dataloader(self) -> "_Epochs":
        trainer: Any = self.trainer
        arguments = self._config, self._augmentation, self._stream, trainer.global_rank
        batches = TrainingBatches(self._data, self._split[0], *arguments, self._history)
        steps = range(self._state.step, self._config.steps)
        iterator = self.iterate_batches(batches, steps, trainer.lightning_module.device)
        return _Epochs(iterator, self._state, self.epoch_steps)

    def val_dataloader(self) -> DataLoader:
        data, config = self._data, self._config
        count = np.clip(
            round(VALIDATION_COST * config.steps * config.batch_size), *VALIDATION_FRAME_RANGE
        )
        indices: Any = self._stream.rng("validation").permutation(self._split[1])[:count]

        def read_batch(rows: list[np.intp]) -> Batch:
            frames = data.read_inputs(np.array(rows), self._history)
            return torch.from_numpy(frames), torch.tensor(data.steering[rows])

        return DataLoader(indices, config.batch_size, collate_fn=read_batch)

    def iterate_batches(
        self, batches: TrainingBatches, steps: range, device: torch.device
    ) -> Iterator[Batch]:
        """Yield the batch of each of `steps` on `device`. The host never reads the device."""
        frames = None
        if self._augments_on_device and device.type != "cpu" and not batches.needs_host:
            has_side_cameras = self._augmentation.side_views.needs_cameras
            frames = load_resident_frames(self._data, has_side_cameras, device)
        chunk_bytes = HOST_CHUNK_BYTES if frames is None else GPU_CHUNK_BYTES
        frame_count = self._config.batch_size * self._history.frame_count
        batch_bytes = frame_count * math.prod(self._data.camera.frame_shape)
        length = max(1, chunk_bytes // batch_bytes)
        starts = steps[::length]

        def build_chunk(start: int) -> Iterator[Batch]:
            chunk_steps = range(start, min(start + length, steps.stop))
            chunk = batches.build_chunk(chunk_steps, frames)
            if device.type == "cuda" and frames is None:
                chunk = chunk[0].pin_memory(), chunk[1].pin_memory()
            return _split_chunk(chunk, len(chunk_steps), device)

        if frames is None and len(steps) * self._config.batch_size >= len(self._data):
            self._data.read_ahead()
        chunks: Iterator[Iterator[Batch]] = map(build_chunk, starts)
        if frames is None and (thread_count := self._count_prefetch_threads(device)):
            prefetcher = prefetch_in_threads(build_chunk, starts, thread_count)
            chunks = self._stack.enter_context(prefetcher)
        return chain.from_iterable(chunks)

    def _count_prefetch_threads(self, device: torch.device) -> int:
        """Training on the CPU uses every core, so only the decoding of a recording overlaps it."""
        if device.type != "cpu":
            return min(get_thread_count(), MAX_STREAMING_THREADS)
        has_recording = any(dataset.log for dataset in self._data.datasets)
        return max(1, get_thread_count() // CORES_PER_DECODER) if has_recording else 0

    def teardown(self, stage: str = "fit") -> None:
        self._stack.close()

    def on_exception(self, exception: BaseException) -> None:
        self._stack.close()


def _split_chunk(chunk: Batch, step_count: int, device: torch.device) -> Iterator[Batch]:
    """A generator, so that the copy to `device` is queued by the consumer, on its CUDA stream."""
    frames, labels = (tensor.to(device, non_blocking=True).chunk(step_count) for tensor in chunk)
    yield from zip(frames, labels, strict=True)


class _Epochs:
    """Divides one iterator into epochs that end at multiples of `length`, also after a resume."""

    def __init__(self, batches: Iterator[Batch], state: TrainingState, length: int) -> None:
        self._batches, self._state, self._length = batches, state, length

    def __iter__(self) -> Iterator[Batch]:
        return islice(self._batches, self._length - self._state.step % self._length)
