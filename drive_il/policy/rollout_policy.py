"""The state that a `Policy` needs to drive: the past frames of one rollout's cars."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from drive_il.geometry.camera import check_frames
from drive_il.policy.history import HistoryBuffer
from drive_il.policy.inference import (
    Frames,
    Prediction,
    Values,
    disable_tf32,
    infer_features,
    infer_outputs,
    to_array,
)
from drive_il.runtime.errors import DataError

if TYPE_CHECKING:
    from drive_il.policy.policy import Policy


class RolloutPolicy:
    """A `Policy` with the history of one rollout's cars. The backbone sees each frame once."""

    def __init__(self, policy: "Policy", control_hz: float) -> None:
        self._policy = policy
        self._buffer = HistoryBuffer(policy.history, control_hz) if policy.is_stateful else None

    @property
    def is_capturable(self) -> bool:
        return self._policy.is_capturable

    def reset(self) -> None:
        """Discard the past frames of all cars."""
        if self._buffer:
            self._buffer.clear()

    def steer(
        self, frames: Frames, is_reset: ArrayLike | None = None, time_s: float | None = None
    ) -> NDArray[np.float32]:
        """Return (N,) steering for the next (N, H, W, 3) uint8 RGB frames of N cars.

        Args:
            is_reset: (N,) bool, True for the cars whose past frames are to be discarded.
            time_s: The frames' timestamp, if the rate is not a steady `control_hz`.
        """
        return self._predict_checked(frames, is_reset, time_s, has_uncertainty=False)[0]

    def predict(
        self, frames: Frames, is_reset: ArrayLike | None = None, time_s: float | None = None
    ) -> Prediction:
        """Return the steering of `steer`, and its uncertainty."""
        return Prediction(*self._predict_checked(frames, is_reset, time_s, has_uncertainty=True))

    def act(self, frames: Tensor, is_reset: Tensor) -> Tensor:
        """Implement `SteeringPolicy`."""
        return torch.as_tensor(self._advance(frames, is_reset, None, False)[0]).to(frames.device)

    def act_with_uncertainty(self, frames: Tensor, is_reset: Tensor) -> Tensor:
        """Implement `UncertaintyPolicy`."""
        return torch.as_tensor(self._advance(frames, is_reset, None, True)).to(frames.device)

    def _predict_checked(
        self, frames: Frames, is_reset: Any, time_s: float | None, has_uncertainty: bool
    ) -> NDArray[np.float32]:
        check_frames(frames, self._policy.camera)
        mask = None if is_reset is None else torch.as_tensor(is_reset, dtype=torch.bool)
        if mask is not None and mask.shape != (len(frames),):
            raise DataError(f"is_reset must have shape ({len(frames)},), not {tuple(mask.shape)}")
        with disable_tf32(self._policy.device):
            return to_array(self._advance(frames, mask, time_s, has_uncertainty))

    def _advance(
        self, frames: Frames, is_reset: Tensor | None, time_s: float | None, has_uncertainty: bool
    ) -> Values:
        features = infer_features(self._policy, frames)
        if self._buffer:
            stacks = self._buffer.push(torch.as_tensor(features), is_reset, time_s)
            features = stacks if isinstance(features, Tensor) else stacks.numpy()
        return infer_outputs(self._policy, features, has_uncertainty)
