"""Maps a live simulator's image files to steering, with any policy."""

import math
from contextlib import suppress
from typing import Any, Protocol, runtime_checkable

import numpy as np
import simplejpeg
import torch
from numpy.typing import NDArray

from drive_il.data.images import decode_image, inspect_image
from drive_il.geometry.bicycle import Bicycle, convert_steering
from drive_il.policy.loading import LoadedPolicy
from drive_il.runtime.errors import DataError, DivergenceError
from drive_il.sim.rollout import start_rollout

_WARM_UP_COUNT = 3


@runtime_checkable
class _TimedPolicy(Protocol):
    """A policy that selects its past frames by their timestamps."""

    def steer(self, frames: Any, is_reset: Any, time_s: float) -> NDArray[np.float32]: ...


def get_frame_size(policy: LoadedPolicy) -> tuple[int, int] | None:
    """Return the (H, W) of the policy's camera or ONNX input, or None if it takes any size."""
    camera = policy.metadata.camera
    height, width = camera.frame_shape[:2] if camera else policy.frame_size
    return (height, width) if height and width else None


class Pilot:
    """Steers `car`. A policy that states no car is taken to steer in that car's lock.

    Attributes:
        is_reset: Whether the policy must discard its state at the next frame.
    """

    def __init__(self, policy: LoadedPolicy, car: Bicycle) -> None:
        self._policy, self._cars = start_rollout(policy.policy), (policy.metadata.car or car, car)
        self._steer = self._policy.steer if isinstance(self._policy, _TimedPolicy) else self._act
        self._size, self.is_reset = get_frame_size(policy), True
        self._size_source = "the policy takes" if self._size else "its first frame had"
        if self._size:  # the first calls load kernels and allocate buffers
            for _ in range(_WARM_UP_COUNT):
                self._steer(np.zeros((1, *self._size, 3), np.uint8), np.array([True]), 0.0)

    def compute_steering(self, image: bytes, time_s: float) -> float | None:
        """Return the steering in [-1, 1], or None if `image` is damaged.

        Raises:
            DataError: The image has another size than expected.
            DivergenceError: The policy's steering is not finite.
        """
        if (frame := self._decode_frame(image)) is None:
            return None
        is_reset, self.is_reset = np.array([self.is_reset]), False
        if not math.isfinite(steering := self._steer(frame[None], is_reset, time_s).item()):
            raise DivergenceError(f"the policy's steering is {steering}, so it cannot drive")
        return float(convert_steering(steering, *self._cars))

    def _decode_frame(self, image: bytes) -> NDArray[np.uint8] | None:
        with suppress(ValueError):  # one pass validates and decodes an intact JPEG
            if simplejpeg.decode_jpeg_header(image)[:2] == self._size:
                return simplejpeg.decode_jpeg(image, strict=True)
        if not (info := inspect_image(image)):
            return None
        self._size = self._size or info.size
        if info.size != self._size:
            (height, width), (expected_height, expected_width) = info.size, self._size
            raise DataError(
                f"the simulator sent a frame of size {width}×{height}, but {self._size_source} "
                f"{expected_width}×{expected_height}"
            )
        return decode_image(image)

    def _act(self, frames: Any, is_reset: Any, time_s: float) -> NDArray[np.float32]:
        return self._policy.act(torch.from_numpy(frames), torch.from_numpy(is_reset)).numpy()
