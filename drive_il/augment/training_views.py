"""Turns a dataset's rows into the views and labels that a policy trains on."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from drive_il.augment.color_tables import apply_tables_
from drive_il.augment.homography import FloatArray
from drive_il.augment.photometric import PhotometricAugmentation
from drive_il.augment.side_views import (
    PERTURBATION_UNIFORM_COUNT,
    Augmentation,
    sample_perturbations,
    synthesize_views,
)
from drive_il.config.history import SINGLE_FRAME, History
from drive_il.data.aggregate import AggregatedDataset, Indices
from drive_il.runtime.devices import to_device
from drive_il.runtime.seeds import SeedStream

# uint8 views, (N, H, W, 3) or with a history (N, frames, H, W, 3), and (N,) float32 labels
Batch = tuple[Tensor, Tensor]

_CPU = torch.device("cpu")


class TrainingViews:
    """Applies side views, flips and photometric changes. A stack's frames share all of them.

    Args:
        stream: Seeds the photometric lookup tables.

    Attributes:
        needs_host: Whether albumentations must run on the frames, so a GPU cannot build a batch.
    """

    def __init__(
        self,
        data: AggregatedDataset,
        augmentation: Augmentation,
        stream: SeedStream,
        history: History = SINGLE_FRAME,
    ) -> None:
        self._data, self._augmentation, self._stream = data, augmentation, stream
        self._stacks = data.find_stacks(history) if history.frame_count > 1 else None
        self._photometric = PhotometricAugmentation(augmentation.augment, data.camera)
        self._tables: dict[torch.device, Tensor] = {}
        self.needs_host = not self._photometric.is_point_operation

    def sample(
        self, indices: Indices, steering: NDArray[np.float32], rng: np.random.Generator
    ) -> Batch:
        """`build` on the CPU, with all random numbers from `rng`."""
        return self.build(
            indices, steering, lambda _, count: rng.random((count, len(indices))), lambda: [rng]
        )

    def build(
        self,
        indices: Indices,
        steering: NDArray[np.float32],
        sample_uniforms: Callable[[str, int], FloatArray],
        create_generators: Callable[[], Sequence[np.random.Generator]],
        resident_frames: Tensor | None = None,
    ) -> Batch:
        """Return a random view of each of the (N,) rows `indices`, and its corrected label.

        Args:
            steering: (N,) the rows' labels.
            sample_uniforms: From a name and a count to (count, N) random numbers in [0, 1).
            create_generators: For albumentations: one for each equal part of the batch.
            resident_frames: See `synthesize_views`. The batch is built on their device.
        """
        device = _CPU if resident_frames is None else resident_frames.device
        augmentation, photometric = self._augmentation, self._photometric
        uniforms = sample_uniforms("views", PERTURBATION_UNIFORM_COUNT + bool(self._stacks))
        arguments = steering, sample_perturbations(augmentation, uniforms), augmentation, device
        views, labels = synthesize_views(
            self._data, indices, *arguments, resident_frames, self._stacks
        )
        # After the warp, because blur or rain that it had sheared would reveal the displacement.
        if photometric.is_point_operation:
            uniforms = sample_uniforms("photometric", photometric.uniform_count)
            tables = self._get_tables(device)
            apply_tables_(views.flatten(1, -3), tables, photometric.select_tables(uniforms))
        else:
            generators = create_generators()
            for rng, frames in zip(generators, views.chunk(len(generators)), strict=True):
                photometric.apply_(frames, rng)
        return views, labels

    def _get_tables(self, device: torch.device) -> Tensor:
        if device not in self._tables:
            tables = self._photometric.sample_tables(self._stream.rng("tables"))
            self._tables[device] = to_device(tables, device)
        return self._tables[device]
