import cv2
import numpy as np
import pytest
import torch

from drive_il import Camera
from drive_il.geometry.camera import downsample_frames, ground_from_pixel
from drive_il.policy.preprocessing import Preprocessor


@pytest.mark.parametrize("factor", [2, 3, 4])
def test_downsampling_matches_opencv_and_preserves_the_geometry(factor):
    camera = Camera(width=455, height=256, hfov_deg=70, pitch_deg=3, crop_bottom=25)
    small, top, left = camera.copy_downsampled(factor), 256 % factor // 2, 455 % factor // 2
    frame = np.random.default_rng(0).integers(256, size=camera.frame_shape, dtype=np.uint8)
    cropped = frame[top:, left:][: small.height * factor, : small.width * factor]
    expected = cv2.resize(cropped, (small.width, small.height), interpolation=cv2.INTER_AREA)
    actual = downsample_frames(torch.from_numpy(frame[None]), factor)[0].numpy()
    assert abs(actual - expected).max() <= 0.51

    pixel = np.array([10, small.road_rows.stop - 1, 1])
    full_pixel = [*((pixel[:2] + 0.5) * factor - 0.5 + (left, top)), 1]
    point, full_point = ground_from_pixel(small) @ pixel, ground_from_pixel(camera) @ full_pixel
    assert point / point[2] == pytest.approx(full_point / full_point[2], rel=0.01)
    assert top + small.road_rows.stop * factor <= 256 - 25


def create_preprocessor_and_frames(shrink):
    """The frames are noise, a constant, and bright with a contrast of one grey level."""
    camera, rng = Camera(width=101, height=62, crop_bottom=3), np.random.default_rng(0)
    preprocessor = Preprocessor(camera, shrink)
    preprocessor.restrict_mask(rng.random((62 // shrink, 101 // shrink)) < 0.7)
    ranges = (0, 256), (255, 256), (253, 255)
    frames = [rng.integers(*limits, camera.frame_shape, np.uint8) for limits in ranges]
    return preprocessor, torch.from_numpy(np.stack(frames))


@pytest.mark.parametrize("shrink", [1, 2, 3])
def test_kernel_and_tensor_operations_match_the_formula(shrink):
    preprocessor, frames = create_preprocessor_and_frames(shrink)
    pixels = downsample_frames(frames, shrink, preprocessor.rows).double().numpy()
    mask = preprocessor.mask.numpy() > 0
    expected = np.stack([mask * (x - x[mask].mean()) / (x[mask].std() + 2) for x in pixels])
    assert abs(preprocessor(frames).permute(0, 2, 3, 1).numpy() - expected).max() < 1e-5
    assert abs(preprocessor(frames.float()).permute(0, 2, 3, 1).numpy() - expected).max() < 1e-4


def test_downsampled_frames_are_not_downsampled_again():
    preprocessor, frames = create_preprocessor_and_frames(2)
    downsampled = downsample_frames(frames[:1], 2).byte()
    assert (preprocessor(downsampled) - preprocessor(downsampled.float())).abs().max() < 1e-4


def test_float_frames_are_differentiable_and_stay_unchanged():
    preprocessor, frames = create_preprocessor_and_frames(1)
    inputs = frames[:1].float().requires_grad_()
    preprocessor(inputs).pow(3).sum().backward()
    assert torch.equal(inputs, frames[:1].float())
    assert torch.equal(inputs.grad[0, preprocessor.rows] != 0, preprocessor.mask > 0)


@pytest.mark.parametrize("shape", [(1, 40, 101, 3), (1, 62, 100, 3), (1, 62, 101, 1)])
def test_frames_that_do_not_fit_the_crop_are_rejected(shape):
    with pytest.raises(ValueError, match="do not fit the policy's camera"):
        create_preprocessor_and_frames(1)[0](torch.zeros(shape, dtype=torch.uint8))


@pytest.mark.cuda
@pytest.mark.parametrize("shrink", [1, 3])
def test_cuda_matches_the_cpu(shrink):
    preprocessor, frames = create_preprocessor_and_frames(shrink)
    expected = preprocessor(frames)
    assert (preprocessor.cuda()(frames.cuda()).cpu() - expected).abs().max() < 1e-4
