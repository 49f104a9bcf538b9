"""The smallest policy, and the benchmark's lower baseline.

drive-il eval examples/straight.py:steer
"""

import numpy as np


def steer(frames):
    """Return (N,) steering in [-1, 1], positive right, for (N, H, W, 3) uint8 RGB frames."""
    return np.zeros(len(frames))
