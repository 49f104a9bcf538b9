"""Which past frames a policy sees. Datasets, rollouts and live drivers all follow this one rule."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from drive_il.runtime.errors import ConfigError

MAX_STACK_SIZE = 32
MAX_PERIOD_RATIO = 1.5  # of the time between frames to `interval_s`; above it, stacks repeat frames
_TIE_BREAK_S = 1e-4  # of two equally near frames the newer is selected, despite rounding


class History(NamedTuple):
    """A stack of `frame_count` frames, `interval_s` apart. The oldest is first."""

    frame_count: int = 1
    interval_s: float = 0.1

    @property
    def stack_shape(self) -> tuple[int, ...]:
        """The axes between a batch's and a frame's. A single frame has none."""
        return (self.frame_count,) if self.frame_count > 1 else ()

    @property
    def duration_s(self) -> float:
        """The age of the oldest frame of a stack."""
        return (self.frame_count - 1) * self.interval_s

    def require_rate(self, rate_hz: float, source: str) -> None:
        """Raise `ConfigError` if `source`, with `rate_hz` frames a second, cannot fill a stack."""
        if self.frame_count > 1 and 1 / rate_hz > MAX_PERIOD_RATIO * self.interval_s:
            raise ConfigError(
                f"{source} has a frame every {1 / rate_hz:.3g} s, but network.frame_interval_s is "
                f"{self.interval_s:g}; train with a longer one"
            )

    def select_frames(self, times_s: NDArray[np.float64], indices: NDArray) -> NDArray[np.intp]:
        """Return the (N, `frame_count`) indices of the stacks that end at the (N,) `indices`.

        Each slot gets the frame that is nearest to its time, so an episode's first frame is
        repeated until there are enough.

        Args:
            times_s: The ascending timestamps of one episode's frames.
        """
        ages_s = self.interval_s * np.arange(self.frame_count)[::-1]
        midpoints_s = (times_s[:-1] + times_s[1:]) / 2
        nearest = np.searchsorted(midpoints_s, times_s[indices, None] - ages_s + _TIE_BREAK_S)
        nearest[:, -1] = indices  # also if timestamps repeat
        return np.minimum(nearest, indices[:, None])


SINGLE_FRAME = History()
