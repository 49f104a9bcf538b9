import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from drive_il import Camera, side_view
from drive_il.augment.homography import compute_homographies
from drive_il.augment.warp import mirror_frames, warp_frames
from drive_il.runtime.errors import ConfigError, DataError

CAMERAS = [
    Camera(),
    Camera(width=203, height=67, forward_m=1.5, right_m=0.3),
    Camera(width=16, height=16, pitch_deg=60),  # no sky
]


def create_noise(camera, count):
    return np.random.default_rng(0).integers(256, size=(count, *camera.frame_shape), dtype=np.uint8)


def to_channels_first(frames):
    return torch.from_numpy(frames).movedim(3, 1).contiguous()


def warp_with_opencv(frames, camera, offset_m, yaw_rad, mirrored):
    views, flags = np.empty(frames.shape), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    size = camera.width, camera.height
    for rows, matrices in compute_homographies(camera, offset_m, yaw_rad, mirrored):
        for view, frame, matrix in zip(views, frames, matrices, strict=True):
            view[rows] = cv2.warpPerspective(
                frame, matrix, size, None, flags, cv2.BORDER_REPLICATE
            )[rows]
    return views


def test_rendered_frames_match_opencv(dataset, two_threads):
    frames = dataset.frames(slice(32))
    arguments = frames, dataset.camera, np.linspace(-1, 1, 32), np.linspace(0.2, -0.2, 32)
    difference = np.abs(side_view(*arguments) - warp_with_opencv(*arguments, np.zeros(32, bool)))
    assert difference.mean() < 0.1
    assert difference.max() <= 4


@given(st.sampled_from(CAMERAS), st.floats(-3, 3), st.floats(-0.4, 0.4), st.booleans())
def test_gathered_noise_matches_opencv(camera, offset_m, yaw_rad, mirrored):
    """OpenCV 4 rounds a coordinate to 1/32 pixel, which on noise is up to 4 levels on each axis."""
    frames, sources = create_noise(camera, 3), np.array([2, 0])
    displacements = np.array([[offset_m, 0], [yaw_rad, 0], [mirrored, mirrored]], float)
    views = warp_frames(torch.tensor(frames), camera, *map(torch.tensor, (displacements, sources)))
    expected = warp_with_opencv(frames[sources], camera, *displacements[:2], displacements[2] > 0)
    assert np.abs(views.numpy() - expected).max() <= (2 if cv2.__version__ >= "5" else 9)


@pytest.mark.parametrize("width", [128, 4096])
def test_mirroring_a_centred_camera_reverses_each_row(width):
    camera = Camera(width=width, height=16, pitch_deg=0)
    frames = torch.from_numpy(create_noise(camera, 2))
    assert torch.equal(mirror_frames(frames, camera), frames.flip(2))


@given(*[st.floats(allow_nan=False, allow_infinity=False) | st.floats(-4, 4)] * 2)
def test_any_finite_displacement_samples_only_its_own_frame(offset_m, yaw_rad):
    levels = np.array([0, 255, 77], np.uint8)
    frames = np.broadcast_to(levels[:, None, None, None], (3, 48, 128, 3))
    assert np.array_equal(side_view(frames, Camera(), offset_m, yaw_rad), frames)


def test_side_view_accepts_any_memory_layout_and_batch_size(dataset):
    frames, camera = dataset.frames(slice(3)), dataset.camera
    expected = side_view(frames, camera, 0.5)[..., ::-1]
    assert np.array_equal(side_view(frames[..., ::-1], camera, 0.5), expected)
    assert np.array_equal(side_view(frames, camera), frames)
    assert side_view(frames[:0], camera, 0.5).shape == (0, 48, 128, 3)
    strided = side_view(torch.from_numpy(frames)[::2], camera, torch.tensor([0.5, 0.5]))
    assert np.array_equal(strided.flip(3), expected[::2])


def test_one_frame_and_channels_first_frames_give_the_views_of_a_batch():
    frames = create_noise(camera := Camera(), 2)
    expected = torch.from_numpy(side_view(frames, camera, -0.8, 0.05))
    assert np.array_equal(side_view(frames[1], camera, -0.8, 0.05), expected[1])
    images = to_channels_first(frames)
    assert torch.equal(side_view(images, camera, -0.8, 0.05), expected.movedim(3, 1))
    assert torch.equal(side_view(images[1], camera, -0.8, 0.05), expected[1].movedim(2, 0))
    floats = side_view(images / 255, camera, -0.8, 0.05)
    assert torch.equal(side_view(images[1] / 255, camera, -0.8, 0.05), floats[1])
    assert side_view(images[:0] / 255, camera, 0.5).shape == (0, 3, 48, 128)


@given(st.sampled_from(CAMERAS), st.floats(-3, 3), st.floats(-0.4, 0.4))
def test_float_views_match_opencv_and_the_uint8_views(camera, offset_m, yaw_rad):
    frames, arguments = create_noise(camera, 2), np.array([[offset_m, 0], [yaw_rad, 0]])
    views = side_view(to_channels_first(frames).float(), camera, *arguments).movedim(1, 3).numpy()
    expected = warp_with_opencv(frames.astype(np.float32), camera, *arguments, np.zeros(2, bool))
    assert np.abs(views - expected).max() < 0.1
    assert np.abs(views - side_view(frames, camera, *arguments)).max() < 2.5


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_float_views_keep_their_dtype_and_precision(dtype):
    images = to_channels_first(create_noise(Camera(), 1))
    offset_m = torch.tensor(0.5, dtype=dtype)
    views = side_view(images.to(dtype), Camera(), offset_m, 0.1)
    assert views.dtype == dtype
    assert (views - side_view(images.float(), Camera(), 0.5, 0.1)).abs().max() < 0.51


def test_float_views_are_differentiable_also_after_inference_mode():
    camera = Camera(width=16, height=16, pitch_deg=10)
    images = torch.rand(2, 3, 16, 16, dtype=torch.float64)
    with torch.inference_mode():
        side_view(images, camera, 0.3)
    inputs = images, torch.tensor([0.3, -0.2]).double(), torch.tensor(0.07).double()
    assert torch.autograd.gradcheck(
        lambda frames, *motion: side_view(frames, camera, *motion),
        [tensor.requires_grad_() for tensor in inputs],
        fast_mode=True,
    )


def test_float_views_stay_on_their_device_without_a_host_read():
    images, offset_m = torch.empty(4, 3, 48, 128, device="meta"), torch.empty(4, device="meta")
    views = side_view(images, Camera(), offset_m, 0.1)
    assert (views.device, views.shape) == (images.device, images.shape)
    with pytest.raises(ConfigError, match="one for each of 4 frames"):
        side_view(images, Camera(), offset_m[:3])


@pytest.mark.parametrize(
    "frames",
    [
        np.zeros((48, 128), np.uint8),
        np.zeros((2, 48, 128, 3), np.float32),
        np.zeros((2, 3, 48, 128), np.uint8),
        np.zeros((1, 2, 48, 128, 3), np.uint8),
        torch.zeros((2, 48, 127, 3), dtype=torch.uint8),
        torch.zeros((2, 48, 128, 3)),
        torch.zeros((2, 3, 48, 128), dtype=torch.int64),
        [[1, 2]],
    ],
)
def test_side_view_rejects_frames_of_another_shape_or_type(frames):
    with pytest.raises(DataError, match=r"\(N, 48, 128, 3\), or .* \(N, 3, 48, 128\).*; got"):
        side_view(frames, Camera())


@pytest.mark.parametrize(
    "offset_m", [np.nan, [1, 2], "left", None, [10**400], torch.tensor([0, np.inf, 0])]
)
def test_side_view_rejects_an_invalid_offset(offset_m):
    for frames in (create_noise(Camera(), 3), torch.zeros(3, 3, 48, 128)):
        with pytest.raises(ConfigError, match="offset_m must be one finite number"):
            side_view(frames, Camera(), offset_m)


@pytest.mark.cuda
@pytest.mark.parametrize("camera", CAMERAS)
def test_cuda_warp_matches_the_cpu(camera):
    frames = torch.from_numpy(create_noise(camera, 1001))  # more frames than thread blocks
    sources = torch.arange(1001)
    displacements = torch.linspace(-1, 1, 1001).double() * torch.tensor([[1], [-0.2], [0]])
    for warp in (
        lambda f: warp_frames(f, camera, displacements.to(f.device), sources.to(f.device)),
        lambda f: mirror_frames(f, camera),
    ):
        difference = (warp(frames).int() - warp(frames.cuda()).cpu()).abs()
        assert difference.max() <= 2
        assert difference.float().mean() < 0.01
    images = frames[:8].movedim(3, 1).float()
    views = side_view(images.cuda(), camera, 0.5, 0.1)
    assert (views.cpu() - side_view(images, camera, 0.5, 0.1)).abs().max() < 0.1
    assert side_view(frames[:0].cuda(), camera).shape == (0, *camera.frame_shape)
