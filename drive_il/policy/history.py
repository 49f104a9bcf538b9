"""The buffer of recent frames that a policy with `network.frames` above 1 drives with."""

import numpy as np
import torch
from torch import Tensor

from drive_il.config.history import History
from drive_il.sim.suites import CONTROL_HZ


class HistoryBuffer:
    """Stacks the recent frames of N cars, or any other per-frame values. The host reads no device.

    Args:
        control_hz: The rate of the `push` calls that have no `time_s`.
    """

    def __init__(self, history: History, control_hz: float = CONTROL_HZ) -> None:
        self._history, self._period_s = history, 1 / control_hz
        self._times_s, self._values = list[float](), list[Tensor]()

    def clear(self) -> None:
        """Start a new episode for all cars."""
        self._times_s, self._values = [], []

    def push(
        self, values: Tensor, is_reset: Tensor | None = None, time_s: float | None = None
    ) -> Tensor:
        """Append one step's (N, ...) `values`, and return their (N, `frame_count`, ...) stacks.

        Args:
            values: Row i is the same car at every step. If N grows, all cars start a new episode.
            is_reset: (N,) bool, True for the cars that start a new episode.
            time_s: The step's timestamp. If it decreases, all cars start a new episode.
        """
        if time_s is None:
            time_s = self._times_s[-1] + self._period_s if self._times_s else 0.0
        if self._values and (len(values) > len(self._values[-1]) or time_s < self._times_s[-1]):
            self.clear()
        past = [earlier[: len(values)] for earlier in self._values]
        if is_reset is not None and (not is_reset.is_cpu or is_reset.any()):
            mask = is_reset.to(values.device).view(-1, *[1] * (values.ndim - 1))
            past = [values.where(mask, earlier) for earlier in past]
        times_s, buffered = [*self._times_s, time_s], [*past, values.clone()]
        (indices,) = self._history.select_frames(np.array(times_s), np.array([len(past)])).tolist()
        self._times_s, self._values = times_s[indices[0] :], buffered[indices[0] :]
        return torch.stack([buffered[index] for index in indices], dim=1)
