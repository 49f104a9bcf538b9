"""`drive_il.SideViewDataset`: the training views, for a user's own PyTorch loop."""

import operator
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from drive_il.augment.side_views import Augmentation, compute_valid_mask, require_side_cameras
from drive_il.augment.training_views import TrainingViews
from drive_il.config.loading import Layer, build_settings, flatten_layers
from drive_il.config.settings import Settings
from drive_il.data.aggregate import AggregatedDataset
from drive_il.data.dataset import Dataset, open_dataset
from drive_il.data.frame_readers import Frames
from drive_il.pipeline.defaults import derive_data_defaults
from drive_il.policy.preprocessing import Preprocessor
from drive_il.runtime.errors import ConfigError, look_up_option
from drive_il.runtime.seeds import Purpose, SeedStream

type Source = Dataset | str | PathLike[str]
type Item = tuple[Frames, np.float32]

# The settings, or whole sections, that the items depend on.
SETTING_NAMES = (
    "side_views",
    "augment",
    "recovery_m",
    "network.shrink",
    "network.frames",
    "network.frame_interval_s",
    "train.validation_share",
    "train.smooth_m",
)
_SPLIT_POSITIONS = {"train": 0, "validation": 1}  # in the result of `AggregatedDataset.split`
_STREAM = SeedStream(0, Purpose.TRAINING, "side view dataset")  # seeds the photometric tables
_WARMUP_VIEW_COUNT = 32


class SideViewDataset(torch.utils.data.Dataset[Item]):
    """Random side views, flips and photometric changes of a dataset, with corrected labels.

    An item is a uint8 (H, W, 3) view from `camera` and its float32 steering, made by the code and
    with the defaults of `drive-il train`. Every access draws a new view from torch's global
    generator, which a `DataLoader` seeds differently for each worker and epoch.

    Args:
        dataset: A dataset or its path, or a sequence of them.
        layers: Dicts of settings, with nested or dotted keys.
        split: "train" or "validation" selects those frames of `drive-il train`, and None all
            frames. Validation items are not augmented.
        settings: They override `layers`. `SETTING_NAMES` lists the valid ones.

    Attributes:
        indices: (N,) the row of each item, in the concatenated datasets.
        camera: The first dataset's camera, downsampled by `network.shrink`.
        car: The car that the labels refer to.
        recovery_m: The recovery distance of the labels.
        mask: (H, W) bool; the road pixels that are inside the source frame in every view.
    """

    def __init__(
        self,
        dataset: Source | Sequence[Source],
        *layers: Layer,
        split: str | None = None,
        **settings: Any,
    ) -> None:
        datasets = _open_datasets(dataset)
        config = _resolve_settings(datasets, flatten_layers(*layers, settings))
        require_side_cameras(config.side_views, datasets)
        self._data = data = AggregatedDataset(datasets, config.network.shrink)
        self._augmentation = Augmentation(config.side_views, config.augment, config.recovery_m)
        self._history = config.network.history
        self.camera, self.car, self.recovery_m = data.camera, data.car, config.recovery_m
        self.mask = compute_valid_mask(data.camera, self._augmentation)
        self.indices, self._is_augmented = np.arange(len(data)), split != "validation"
        if split is not None:
            position = look_up_option("split", split, _SPLIT_POSITIONS)
            self.indices = data.split(config.train.validation_share)[position]
        smooth_m = config.train.smooth_m * self._is_augmented
        self._steering = data.smooth_steering(self.indices, smooth_m)
        self._views = self._create_views()
        if self._is_augmented:  # or each forked worker would load the kernels, in every epoch
            rows = self.indices[:_WARMUP_VIEW_COUNT]
            self._views.sample(rows, self._steering[rows], _STREAM.rng())
            data.read_ahead()

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Item:
        return self._build_items([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Item]:
        """Return the items of one `DataLoader` batch, which are built together."""
        if type(self).__getitem__ is not SideViewDataset.__getitem__:  # a subclass's transform
            return [self[index] for index in indices]
        return self._build_items(indices)

    def __getstate__(self) -> dict[str, Any]:
        """Frames are pickled as paths. `TrainingViews` holds a lock, so it is created again."""
        return self.__dict__ | {"_views": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._views = self._create_views()

    def create_preprocessor(self) -> Preprocessor:
        """Return our policy's first layer, which applies `mask` in training and in inference.

        Outside the mask, a view's padding reveals its displacement, and so its label. The module
        maps (N, H, W, 3) views or full-size frames to standardised (N, 3, *module.size) floats.
        """
        preprocessor = Preprocessor(self._data.rig.camera, self._data.shrink)
        preprocessor.restrict_mask(self.mask)
        return preprocessor

    def _create_views(self) -> TrainingViews:
        return TrainingViews(self._data, self._augmentation, _STREAM, self._history)

    def _build_items(self, indices: Sequence[int]) -> list[Item]:
        rows = np.array([self.indices[operator.index(index)] for index in indices], np.intp)
        steering = self._steering[rows]
        if not self._is_augmented:
            return list(zip(self._data.read_inputs(rows, self._history), steering, strict=True))
        rng = np.random.default_rng(int(torch.randint(2**62, (), device="cpu")))
        views, labels = self._views.sample(rows, steering, rng)
        return list(zip(views.numpy(), labels.numpy(), strict=True))


def _open_datasets(sources: Any) -> list[Dataset]:
    items = sources if isinstance(sources, list | tuple) else [sources]
    if not items or not all(isinstance(item, Dataset | str | PathLike) for item in items):
        raise ConfigError(
            "dataset must be a result of open_dataset, a path, or a non-empty list of them; "
            "to select items, wrap the SideViewDataset in a Subset"
        )
    return [
        item if isinstance(item, Dataset) else open_dataset(Path(item).expanduser())
        for item in items
    ]


def _resolve_settings(datasets: Sequence[Dataset], overrides: dict[str, Any]) -> Settings:
    for name in overrides:
        if name == "seed":
            raise ConfigError("SideViewDataset takes no seed; call torch.manual_seed instead")
        if name not in SETTING_NAMES and name.partition(".")[0] not in SETTING_NAMES:
            choices = ", ".join(SETTING_NAMES)
            raise ConfigError(f"SideViewDataset takes no setting {name!r}; choose from {choices}")
    return build_settings(derive_data_defaults(datasets), overrides)
