import math

import cv2
import numpy as np
import pytest
import torch
from highway_env.road.lane import CircularLane
from hypothesis import given
from hypothesis import strategies as st

from drive_il import Camera
from drive_il.geometry.arcs import compute_arc_length, compute_arc_offset
from drive_il.geometry.bicycle import HIGHWAY_ENV_CAR as CAR
from drive_il.geometry.camera import downsample_bytes, downsample_frames, ground_from_pixel
from drive_il.geometry.recovery import compute_corrected_steering


def compute_label(steering, offset_m, yaw_rad):
    return compute_corrected_steering(steering, offset_m, yaw_rad, CAR, 6)


@given(st.floats(8, 500), st.sampled_from([-1, 1]), st.floats(-5, 5), st.floats(-5, 5))
def test_arc_coordinates_match_highway_env_circular_lane(radius, side, forward, right):
    phase = -side * math.pi / 2
    lane = CircularLane([0, side * radius], radius, phase, phase + side, clockwise=side > 0)
    point = np.array([forward, right, side / radius])
    actual = compute_arc_length(*point), compute_arc_offset(*point)
    assert actual == pytest.approx(lane.local_coordinates(np.array([forward, right])), abs=1e-9)


@given(st.floats(40, 130), st.floats(0, 30), st.floats(0.2, 3), st.floats(-2, 2), st.floats(-1, 1))
def test_ground_homography_inverts_opencv_projection(
    hfov_deg, pitch_deg, height_m, forward_m, right_m
):
    mount = {"height_m": height_m, "forward_m": forward_m, "right_m": right_m}
    camera = Camera(width=320, height=160, hfov_deg=hfov_deg, pitch_deg=pitch_deg, **mount)
    f = 160 / math.tan(math.radians(hfov_deg / 2))
    # OpenCV's axes are right, down, forward.
    point = np.array([[1.5 - right_m, height_m, 12 - forward_m]])
    rotation = np.array([math.radians(pitch_deg), 0, 0])
    intrinsics = np.array([[f, 0, 159.5], [0, f, 79.5], [0, 0, 1]])
    pixel = cv2.projectPoints(point, rotation, np.zeros(3), intrinsics, None)[0].ravel()
    ground_point = ground_from_pixel(camera) @ [*pixel, 1]
    assert ground_point[:2] / ground_point[2] == pytest.approx([12, 1.5])


@given(st.floats(-1, 1))
def test_zero_displacement_preserves_the_label(steering):
    assert compute_label(steering, 0, 0) == pytest.approx(steering)


@given(st.floats(-0.6, 0.6), st.floats(0.01, 1), st.floats(0.01, 0.2))
def test_correction_opposes_the_displacement_and_is_antisymmetric(steering, offset_m, yaw_rad):
    assert compute_label(steering, offset_m, 0) < steering < compute_label(steering, -offset_m, 0)
    assert compute_label(steering, 0, yaw_rad) < steering < compute_label(steering, 0, -yaw_rad)
    mirrored_label = compute_label(-steering, -offset_m, -yaw_rad)
    assert mirrored_label == pytest.approx(-compute_label(steering, offset_m, yaw_rad))


@pytest.mark.parametrize("factor", [2, 3, 4, 7])
def test_downsampled_bytes_are_the_rounded_block_means(factor):
    frames = np.random.default_rng(0).integers(256, size=(2, 47, 66, 3), dtype=np.uint8)
    expected = downsample_frames(torch.from_numpy(frames), factor).numpy()
    assert np.abs(downsample_bytes(frames, factor) - expected).max() <= 0.5
