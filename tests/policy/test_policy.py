import numpy as np
import pytest
import torch

from drive_il import Camera, InputError
from drive_il.config.sections import NetworkConfig
from drive_il.policy.policy import Policy


def test_steer_accepts_any_batch_size_and_clamps_to_full_lock(dataset):
    policy = Policy(dataset.camera, NetworkConfig())
    assert policy.steer(dataset.frames([])).shape == (0,)
    policy.head.linear.bias.data[0] = 9
    assert policy.steer(dataset.frames(slice(300))).tolist() == [1] * 300


@pytest.mark.parametrize(
    "frames",
    [
        np.zeros((48, 128, 3), np.uint8),
        np.zeros((2, 48, 128, 3), np.float32),
        np.zeros((2, 3, 48, 128), np.uint8),
        torch.zeros((2, 48, 127, 3), dtype=torch.uint8),
        [[1, 2]],
    ],
)
def test_frames_of_the_wrong_shape_or_type_are_rejected(frames):
    with pytest.raises(InputError, match=r"must be uint8 RGB of shape \(N, 48, 128, 3\)"):
        Policy(Camera(), NetworkConfig()).steer(frames)
