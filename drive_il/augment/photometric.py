"""Photometric augmentation: the albumentations transforms that `augment.photometric` lists."""

import os
import random
import threading
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from drive_il.augment.color_tables import TABLE_SHAPE
from drive_il.config.camera import Camera
from drive_il.config.history import MAX_STACK_SIZE
from drive_il.config.sections import AugmentConfig, TransformConfig
from drive_il.runtime.errors import ConfigError
from drive_il.runtime.validation import describe_first_error

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or the import makes a network request

import albumentations

TABLES_PER_TRANSFORM = 256
_STACK_KEYS = "image", *(f"past_{age}" for age in range(1, MAX_STACK_SIZE))  # the newest is first
# The transforms that map each channel by a function of its level alone, with the condition on their
# arguments. Probing cannot prove that property, so any other transform is run on the frames.
POINT_OPERATIONS: dict[str, Callable[[Any], bool]] = {
    "AdditiveNoise": lambda transform: transform.spatial_mode == "constant",
    "InvertImg": lambda _: True,
    "MultiplicativeNoise": lambda transform: not transform.elementwise,
    "Posterize": lambda _: True,
    "RandomBrightnessContrast": lambda transform: transform.brightness_by_max,
    "RandomGamma": lambda _: True,
    "RandomToneCurve": lambda _: True,
    "RGBShift": lambda _: True,
    "Solarize": lambda _: True,
}


class PhotometricAugmentation:
    """Applies the transforms in order, to a random fraction `fraction` of the frames.

    Attributes:
        is_point_operation: Whether `sample_tables` and `select_tables` can replace `apply_`.
        uniform_count: The random numbers per frame that `select_tables` takes.

    Raises:
        ConfigError: A transform is unknown, is geometric, or fails on `camera`'s frames.
    """

    def __init__(self, config: AugmentConfig, camera: Camera) -> None:
        transforms = [_build_transform(entry, camera) for entry in config.photometric]
        self._transforms = transforms if config.photometric_share else []
        self._lock = threading.Lock()  # the transforms hold their generators
        self.fraction = config.photometric_share if transforms else 0
        self.is_point_operation = all(map(_is_point_operation, self._transforms))
        self.uniform_count = 1 + len(self._transforms)

    def sample_tables(self, rng: np.random.Generator) -> NDArray[np.uint8]:
        """Return the identity table, and then `TABLES_PER_TRANSFORM` draws of each transform.

        A table is the transform's output for an image that has each level once.
        """
        ramp = np.arange(256, dtype=np.uint8).repeat(3).reshape(16, 16, 3)
        with self._lock:
            self._set_generators(rng)
            images = [
                transform(image=ramp.copy(), force_apply=True)["image"]
                for transform in self._transforms
                for _ in range(TABLES_PER_TRANSFORM)
            ]
        return np.reshape([ramp, *images], (-1, *TABLE_SHAPE))

    def select_tables(self, uniforms: NDArray[np.float64]) -> NDArray[np.int64]:
        """Map (`uniform_count`, N) numbers in [0, 1) to (N, transforms) rows of `sample_tables`."""
        is_selected = uniforms[0] < self.fraction
        indices = np.zeros((len(is_selected), len(self._transforms)), np.int64)
        for position, transform in enumerate(self._transforms):
            uniform = uniforms[1 + position]
            is_applied = is_selected & (uniform < transform.p)
            draws = uniform[is_applied] / transform.p * TABLES_PER_TRANSFORM
            indices[is_applied, position] = 1 + position * TABLES_PER_TRANSFORM + draws.astype(int)
        return indices

    def apply_(self, frames: Tensor, rng: np.random.Generator) -> Tensor:
        """Augment (N, H, W, 3) uint8 CPU frames in place, and return them.

        The frames of each of (N, frames, H, W, 3) stacks get the same changes.

        Args:
            rng: The only source of randomness.
        """
        images = frames.numpy()
        indices = np.flatnonzero(rng.random(len(frames)) < self.fraction)
        with self._lock:
            self._set_generators(rng)
            for index in indices:
                images[index] = self.transform_image(images[index])
        return frames

    def transform_image(self, image: Any) -> Any:
        """Apply each transform, with its probability `p`, to one uint8 frame or one stack."""
        # Not as `images`, which some transforms reject.
        images = dict(zip(_STACK_KEYS, image[::-1] if image.ndim == 4 else [image], strict=False))
        for transform in self._transforms:
            images = transform(**images)
        return np.reshape([*images.values()][::-1], image.shape)

    def _set_generators(self, rng: np.random.Generator) -> None:
        # `Compose(seed=)` would give every transform the same seed, and so correlate them.
        python_rng = random.Random(int(rng.integers(2**63)))
        for transform in self._transforms:
            transform.set_random_state(rng, python_rng)


def _is_point_operation(transform: Any) -> bool:
    condition = POINT_OPERATIONS.get(type(transform).__name__)
    return condition is not None and condition(transform)


def _build_transform(config: TransformConfig, camera: Camera) -> Any:
    setting = f"augment.photometric: {config.name}"
    transform_type: Any = getattr(albumentations, config.name, None)
    if not isinstance(transform_type, type):
        raise ConfigError(f"{setting} is not an albumentations transform")
    if not issubclass(transform_type, albumentations.ImageOnlyTransform):
        raise ConfigError(f"{setting} is not photometric; moving pixels invalidates the labels")
    sample = np.random.default_rng(0).integers(256, size=camera.frame_shape, dtype=np.uint8)
    try:
        # A misspelt argument only causes a warning.
        with warnings.catch_warnings(action="error", category=UserWarning):
            transform: Any = transform_type(**config.args)
        result = transform(image=sample, force_apply=True)["image"]
    except Exception as error:  # transforms raise many types for invalid arguments
        raise ConfigError(f"{setting}: {describe_first_error(error.__cause__ or error)}") from None
    if (result.dtype, result.shape) != (sample.dtype, sample.shape):
        raise ConfigError(f"{setting} must keep frames uint8 RGB and of the same size")
    transform.add_targets(dict.fromkeys(_STACK_KEYS[1:], "image"))
    return transform
