"""Training batches: sampling, and augmentation with side views, flips and photometric changes.

A batch follows from its step's index alone, on any device. So training can resume at any step,
consecutive batches can be built together, and each of several devices can take its part of one.
"""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from drive_il.augment.side_views import Augmentation
from drive_il.augment.training_views import Batch, TrainingViews
from drive_il.config.history import SINGLE_FRAME, History
from drive_il.config.sections import TrainConfig
from drive_il.data.aggregate import AggregatedDataset, Indices
from drive_il.data.summary import HISTOGRAM_EDGES
from drive_il.runtime.seeds import SeedStream

MAX_REPEATS = 20  # or a few outliers would make up much of the training


def balance_indices(
    indices: Indices, steering: NDArray[np.float32], strength: float, rng: np.random.Generator
) -> Indices:
    """Repeat each index (largest bin's count / its bin's count) ** `strength` times on average."""
    bins = np.digitize(steering[indices], HISTOGRAM_EDGES[1:-1])
    counts = np.bincount(bins)
    repeats = np.minimum((counts.max() / counts[bins]) ** strength, MAX_REPEATS)
    return np.repeat(indices, (repeats + rng.random(len(indices))).astype(int))


class TrainingBatches:
    """Builds the batches of `TrainingViews` from `indices`, for the device `rank`.

    Attributes:
        needs_host: Whether albumentations must run on the frames, so a GPU cannot build a batch.
    """

    def __init__(
        self,
        data: AggregatedDataset,
        indices: Indices,
        config: TrainConfig,
        augmentation: Augmentation,
        stream: SeedStream,
        rank: int = 0,
        history: History = SINGLE_FRAME,
    ) -> None:
        self._config, self._stream, self._rank = config, stream, rank
        self._steering = data.smooth_steering(indices, config.smooth_m)
        if config.balance:
            indices = balance_indices(
                indices, self._steering, config.balance, stream.rng("balance")
            )
        self._indices = indices
        self._shuffle = lru_cache(2)(
            lambda epoch: stream.rng(f"order {epoch}").permutation(indices)
        )
        self._views = TrainingViews(data, augmentation, stream, history)
        self.needs_host = self._views.needs_host

    def build_chunk(self, steps: range, resident_frames: Tensor | None = None) -> Batch:
        """Return the concatenated batches of consecutive `steps`.

        Args:
            resident_frames: Those of `load_resident_frames`, on whose device the chunk is built.
                Without them it is built on the CPU, from frames that are read from disk.
        """
        indices = self._select_indices(steps)
        return self._views.build(
            indices,
            self._steering[indices],
            lambda name, count: self._sample_uniforms(name, steps, count),
            lambda: [self._stream.rng(f"photometric {step} {self._rank}") for step in steps],
            resident_frames,
        )

    def _select_indices(self, steps: range) -> Indices:
        """The steps read one sequence, which is a new permutation of the indices in each epoch."""
        size, count = self._config.batch_size, len(self._indices)
        start, stop = steps.start * size, steps.stop * size
        parts = [
            self._shuffle(epoch)[max(0, start - epoch * count) : stop - epoch * count]
            for epoch in range(start // count, math.ceil(stop / count))
        ]
        return self._select_shard(np.concatenate(parts))

    def _sample_uniforms(self, name: str, steps: range, count: int) -> NDArray[np.float64]:
        """Return (`count`, N) random numbers, which do not depend on how steps are chunked."""
        size = self._config.batch_size
        rng = self._stream.rng(name, skip=steps.start * size * count)
        return self._select_shard(rng.random((len(steps) * size, count))).T

    def _select_shard(self, samples: NDArray) -> NDArray:
        batches = samples.reshape(-1, self._config.batch_size, *samples.shape[1:])
        return batches[:, self._rank :: self._config.devices].reshape(-1, *samples.shape[1:])
