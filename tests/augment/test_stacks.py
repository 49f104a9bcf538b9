"""Side views, flips and photometric changes along a stack of frames."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from drive_il import Camera, side_view
from drive_il.augment.past_poses import compute_past_poses
from drive_il.augment.photometric import PhotometricAugmentation
from drive_il.augment.side_views import ViewPerturbations, synthesize_views
from drive_il.augment.training_views import TrainingViews
from drive_il.config.history import History
from drive_il.config.loading import build_settings
from drive_il.data.aggregate import AggregatedDataset
from drive_il.geometry.arcs import advance_pose
from drive_il.geometry.bicycle import HIGHWAY_ENV_CAR as CAR
from drive_il.geometry.bicycle import steering_from_curvature
from drive_il.pipeline.contexts import get_augmentation
from drive_il.runtime.seeds import Purpose, SeedStream

HISTORY, BEHIND_M = History(3), np.array([[2.0, 1.0, 0.0]])
STREAM = SeedStream(0, Purpose.TRAINING, "test")
DISPLACEMENTS = st.floats(-0.8, 0.8), st.floats(-0.1, 0.1), st.floats(-0.04, 0.04)


@pytest.fixture(scope="module")
def data(dataset):
    return AggregatedDataset([dataset])


@given(*DISPLACEMENTS)
def test_past_poses_are_those_of_the_bicycle_model(offset_m, yaw_rad, curvature):
    pose = np.array([[offset_m], [yaw_rad]])
    actual = compute_past_poses(pose, curvature, BEHIND_M, CAR, np.array([9, 9]))[:, 0]
    steering = steering_from_curvature(CAR, curvature)
    expected = 0.0, offset_m, yaw_rad
    for _ in range(200):  # Euler steps
        expected = advance_pose(CAR, expected, steering, -BEHIND_M[0] / 200)
    np.testing.assert_allclose(actual, expected[1:], atol=0.003)


@given(*DISPLACEMENTS, st.floats(0, 10))
def test_past_poses_stay_within_the_limits_of_the_mask(offset_m, yaw_rad, curvature, scale):
    pose, limits = np.array([[offset_m], [yaw_rad]]), np.array([0.8, 0.1])
    poses = compute_past_poses(pose, curvature, scale * BEHIND_M, CAR, limits)[:, 0]
    assert (np.abs(poses).max(axis=1) <= limits + 1e-12).all()
    if abs(offset_m - yaw_rad * 2 * scale) <= 0.8:
        assert poses[:, -1].tolist() == [offset_m, yaw_rad]


def test_yawed_car_crosses_the_recorded_path(data):
    """At 10 m/s it moves 1 m per frame, and so 0.1 m sideways."""
    stacks, augmentation = data.find_stacks(HISTORY), get_augmentation(build_settings())
    indices = np.flatnonzero(np.isclose(stacks.behind_m[:, 0], 2))[:4]
    perturbations = ViewPerturbations(*(np.full(4, value) for value in (0.5, 0.1, False, 0)))
    arguments = (
        data,
        indices,
        data.steering[indices],
        perturbations,
        augmentation,
        torch.device("cpu"),
    )
    views, labels = synthesize_views(*arguments, stacks=stacks)
    for slot, offset_m in enumerate((0.3, 0.4, 0.5)):
        expected = side_view(data.frames(stacks.indices[indices, slot]), data.camera, offset_m, 0.1)
        assert np.abs(views[:, slot].numpy().astype(int) - expected).max() <= 1
    assert torch.equal(labels, synthesize_views(*arguments)[1])


@pytest.mark.parametrize("transform", ["RGBShift", "GaussNoise", "RandomShadow", "RandomRain"])
def test_identical_frames_stay_identical_along_a_stack(data, transform):
    """A drive's first stack repeats one frame."""
    photometric = {"photometric": [{"name": transform, "args": {"p": 1}}], "photometric_share": 1}
    settings = build_settings({"augment": photometric})
    indices = np.flatnonzero(data.get_column("time_s") == 0)[:8]
    builder = TrainingViews(data, get_augmentation(settings), STREAM, HISTORY)
    views, _ = builder.sample(indices, data.steering[indices], STREAM.rng())
    assert views.shape == (8, 3, 48, 128, 3)
    assert torch.equal(views[:, :2], views[:, 1:])


def test_photometric_changes_keep_the_order_of_a_stack(data):
    inversion = {"photometric": [{"name": "InvertImg", "args": {"p": 1}}]}
    photometric = PhotometricAugmentation(build_settings({"augment": inversion}).augment, Camera())
    stack = data.frames(np.arange(3))
    assert np.array_equal(photometric.transform_image(stack), 255 - stack)


def test_flip_mirrors_the_whole_stack_and_its_label(data):
    settings = build_settings({"side_views.mode": "none", "augment.photometric_share": 0})
    indices = np.arange(len(data))[-40:]
    builder = TrainingViews(data, get_augmentation(settings), STREAM, HISTORY)
    views, labels = builder.sample(indices, data.steering[indices], STREAM.rng())
    stacks = data.read_inputs(indices, HISTORY)
    is_flipped = (views.numpy() != stacks).any(axis=(1, 2, 3, 4))
    assert 10 < is_flipped.sum() < 30
    assert np.array_equal(views[is_flipped], stacks[is_flipped, :, :, ::-1])
    assert labels.numpy() == pytest.approx((1 - 2 * is_flipped) * data.steering[indices], abs=1e-5)
