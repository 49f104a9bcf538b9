"""Side views and their labels, against the simulator's renderer and expert."""

from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

from drive_il import Camera, side_view
from drive_il.augment.side_views import (
    ViewPerturbations,
    compute_valid_mask,
    sample_perturbations,
    synthesize_views,
)
from drive_il.augment.warp import warp_frames
from drive_il.config.loading import build_settings
from drive_il.data.aggregate import AggregatedDataset
from drive_il.geometry.arcs import wrap_angle
from drive_il.geometry.bicycle import HIGHWAY_ENV_CAR as CAR
from drive_il.geometry.camera import create_pixel_grid, ground_from_pixel
from drive_il.geometry.recovery import compute_corrected_steering
from drive_il.pipeline.contexts import get_augmentation
from drive_il.policy.policy import Preprocessor

CPU = torch.device("cpu")
DISPLACEMENTS = [(-0.8, 0), (0.8, 0), (0.3, 0), (0, 0.1), (0.5, 0.08), (-0.6, -0.1)]


@pytest.fixture(scope="module")
def get_calm_fleet(make_fleet):
    """Return a cached fleet without gusts, at its start. Another `key` is another instance."""

    @cache
    def create_fleet(car_count, key, **camera):
        return make_fleet(car_count, {"sim.suite": "calm", "camera": camera})

    def get_fleet(car_count, key=0, **camera):
        fleet = create_fleet(car_count, key, **camera)
        fleet.restart()
        return fleet

    return get_fleet


@pytest.fixture(scope="module")
def side_camera_dataset(make_dataset):
    return make_dataset(8, {"collect.side_cameras_m": 0.6})


def build_augmentation(**side_views):
    return get_augmentation(build_settings({"side_views": side_views}))


def displace_fleet(fleet, offset_m, yaw_rad):
    x, y, heading = fleet.pose.unbind(1)
    pose = [x - offset_m * heading.sin(), y + offset_m * heading.cos(), heading + yaw_rad]
    fleet.state[:3] = torch.stack(pose)
    fleet.relocate()


def compute_road_masks(fleet, camera):
    """Return (N, H, W) masks of the road within 30 m, from the track's geometry alone."""
    pixels = create_pixel_grid(np.arange(camera.width), np.arange(camera.height))
    ground = pixels @ ground_from_pixel(camera).T
    local = (ground[..., 0] + 1j * ground[..., 1]) / ground[..., 2]
    is_near = (ground[..., 2] > 0) & (np.abs(local) < 30)
    masks = np.zeros((len(fleet.starts), *is_near.shape), dtype=bool)
    for mask, start, (x, y, heading) in zip(masks, fleet.starts, fleet.pose.tolist(), strict=True):
        centres = np.concatenate([np.c_[route.x, route.y][::4] for route in start.track.routes])
        points = local[is_near] * np.exp(1j * heading) + complex(x, y)
        distances_m, _ = KDTree(centres).query(np.c_[points.real, points.imag])
        mask[is_near] = distances_m < start.route.width_m[0] / 2 + 0.2
    return masks


def synthesize_batch(dataset, offset_m=0.0, yaw_rad=0.0, mirrored=False, side_camera=0):
    """Return the views and labels of the first 8 frames, all with the same perturbation."""
    values = offset_m, yaw_rad, mirrored, side_camera
    perturbations = ViewPerturbations(*(np.full(8, value) for value in values))
    data, augmentation = AggregatedDataset([dataset]), build_augmentation()
    return synthesize_views(data, np.arange(8), data.steering[:8], perturbations, augmentation, CPU)


@pytest.mark.parametrize("mount", [{}, {"forward_m": 1.5, "right_m": 0.3}])
@pytest.mark.parametrize(("offset_m", "yaw_rad"), DISPLACEMENTS)
def test_warp_approximates_the_rendered_view(get_calm_fleet, mount, offset_m, yaw_rad):
    camera, fleet = Camera(**mount), get_calm_fleet(12, **mount)
    centre = fleet.observe().frames.numpy()
    displace_fleet(fleet, offset_m, yaw_rad)
    rendered = fleet.observe().frames.numpy().astype(float)
    warped = side_view(centre, camera, offset_m, yaw_rad)
    road = compute_road_masks(fleet, camera)
    if yaw_rad:  # a rotation shows road that is outside the centre frame
        road &= compute_valid_mask(camera, build_augmentation())
    assert np.abs(warped - rendered)[road].mean() < np.abs(centre - rendered)[road].mean() / 4


def test_sky_rotates_but_does_not_translate(make_fleet):
    fleet, camera = make_fleet(12), Camera()
    centre = fleet.observe().frames
    displace_fleet(fleet, 0.8, 0.1)
    sky = (slice(None), slice(camera.sky_rows - 1), slice(20, -20))
    rendered = fleet.observe().frames[sky].float()
    assert torch.equal(side_view(centre, camera, 0.8)[sky], centre[sky])
    warped = side_view(centre, camera, 0.8, 0.1)[sky]
    assert (warped - rendered).abs().mean() < (centre[sky] - rendered).abs().mean() / 2


@pytest.mark.parametrize(("offset_m", "yaw_rad"), DISPLACEMENTS)
def test_corrected_label_matches_the_expert_at_the_displaced_pose(
    get_calm_fleet, offset_m, yaw_rad
):
    fleet, recovery_m = get_calm_fleet(96), build_settings().recovery_m
    recorded = fleet.observe().expert_steering.numpy().copy()
    displace_fleet(fleet, offset_m, yaw_rad)
    expected = fleet.observe().expert_steering.numpy() - recorded
    displacement = np.full(96, offset_m), np.full(96, yaw_rad)
    correction = compute_corrected_steering(recorded, *displacement, CAR, recovery_m) - recorded
    assert np.abs(correction - expected).mean() < 0.05 * np.abs(expected).mean()


@pytest.mark.parametrize(("offset_m", "yaw_rad"), DISPLACEMENTS)
def test_corrected_labels_steer_back_to_the_lane_centre(get_calm_fleet, offset_m, yaw_rad):
    recorded, displaced = (get_calm_fleet(16, key, width=16, height=16) for key in range(2))
    displace_fleet(displaced, offset_m, yaw_rad)
    for _ in range(30):
        # The recorded pose is the lane centre beside the displaced car.
        recorded.state.copy_(displaced.state)
        recorded.reset_to_lane_center(torch.ones(16, dtype=torch.bool))
        dx, dy, yaw = (displaced.pose - recorded.pose).T
        offset = dy * recorded.pose[:, 2].cos() - dx * recorded.pose[:, 2].sin()
        label = recorded.observe().expert_steering
        arguments = label.numpy(), offset.numpy(), wrap_angle(yaw.numpy())
        displaced.step(torch.from_numpy(compute_corrected_steering(*arguments, CAR, 6)))
    assert displaced.offset_m.abs().max() < 0.03


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("side", [-1, 1])
def test_recorded_side_cameras_match_warped_views(side_camera_dataset, side, mirrored):
    views, labels = synthesize_batch(side_camera_dataset, mirrored=mirrored, side_camera=side)
    warped, expected_labels = synthesize_batch(side_camera_dataset, side * 0.6, mirrored=mirrored)
    centre, _ = synthesize_batch(side_camera_dataset, mirrored=mirrored)
    mask = compute_valid_mask(Camera(), build_augmentation())
    errors = [(views.float() - other)[:, mask].abs().mean() for other in (warped, centre)]
    assert 0 < errors[0] < errors[1] / 3
    assert torch.allclose(labels, expected_labels)


def test_flip_mirrors_the_frame_and_negates_the_label(dataset):
    views, labels = synthesize_batch(dataset, mirrored=True)
    assert np.array_equal(views, dataset.frames(slice(8))[:, :, ::-1])
    assert np.allclose(labels, -dataset.steering[:8], atol=1e-6)

    left_views, left_labels = synthesize_batch(dataset, -0.5, -0.1)
    right_views, right_labels = synthesize_batch(dataset, 0.5, 0.1, mirrored=True)
    assert (left_views.flip(2).int() - right_views).abs().max() <= 2
    assert torch.allclose(left_labels, -right_labels, atol=1e-6)


@given(st.floats(-1, 1), st.floats(-1, 1), st.booleans(), st.sampled_from([0, 0.3]))
def test_no_padded_pixel_reaches_the_network(offset, yaw, mirrored, right_m):
    """Two larger frames differ only outside the camera's frame, and must give equal inputs."""
    camera, augmentation = Camera(right_m=right_m), build_augmentation()
    hfov_deg = 2 * np.degrees(np.arctan((camera.width / 2 + 8) / camera.focal_px))
    larger = camera.model_copy(
        update={"width": camera.width + 16, "height": camera.height + 16, "hfov_deg": hfov_deg}
    )
    generator = torch.Generator().manual_seed(0)
    frames = torch.randint(256, (2, *larger.frame_shape), generator=generator).byte()
    frames[1, 8:-8, 8:-8] = frames[0, 8:-8, 8:-8]
    limits = augmentation.side_views
    values = offset * limits.offset_m, yaw * limits.yaw_rad, mirrored
    displacements = torch.tensor([[value] * 2 for value in values], dtype=torch.float64)
    views = warp_frames(frames, larger, displacements, torch.arange(2))
    preprocessor = Preprocessor(camera)
    preprocessor.restrict_mask(compute_valid_mask(camera, augmentation))
    first, second = preprocessor(views[:, 8:-8, 8:-8])
    assert torch.allclose(first, second, atol=1e-5)
    assert first.std() > 0.5


def test_whole_ground_is_valid_without_side_views():
    camera = Camera()
    assert compute_valid_mask(camera, build_augmentation(mode="none"))[camera.sky_rows :].all()


def test_each_mode_samples_its_distribution():
    def sample_mode(mode):
        side_views = {"mode": mode, "share": 0.6, "offset_m": 0.5, "yaw_rad": 0.2}
        settings = build_settings({"side_views": side_views, "augment.flip": False})
        return sample_perturbations(
            get_augmentation(settings), np.random.default_rng(0).random((4, 4000))
        )

    assert not np.any(sample_mode("none"))
    offsets, yaws, *_ = sample_mode("fixed")
    fractions = [(offsets == value).mean() for value in (-0.5, 0, 0.5)]
    assert fractions == pytest.approx([0.3, 0.4, 0.3], abs=0.03)
    assert not yaws.any()
    offsets, yaws, *_ = sample_mode("continuous")
    quantiles = np.quantile(offsets[offsets != 0], [0, 0.25, 1])
    assert quantiles == pytest.approx([-0.5, -0.25, 0.5], abs=0.03)
    assert (yaws.min(), yaws.max()) == pytest.approx((-0.2, 0.2), abs=0.01)
    for mode, recorded, warped in (("recorded", 0.6, 0), ("both", 0.3, 0.3)):
        offsets, _, _, sides, _ = sample_mode(mode)
        fractions = (sides == -1).mean(), (sides == 1).mean(), (offsets != 0).mean()
        assert fractions == pytest.approx((recorded / 2, recorded / 2, warped), abs=0.03)
        assert not (offsets * sides).any()


def test_label_modes_of_the_control_experiments(dataset):
    data, indices = AggregatedDataset([dataset]), np.full(3, np.abs(dataset.steering).argmin())
    offsets_m, steering = np.array([-0.8, 0, 0.3]), data.steering[indices]
    perturbations = ViewPerturbations(offsets_m, np.zeros(3), np.zeros(3, bool), np.zeros(3, int))

    def compute_corrections(**side_views):
        augmentation = build_augmentation(**side_views)
        _, labels = synthesize_views(data, indices, steering, perturbations, augmentation, CPU)
        return labels.numpy() - steering

    geometric = compute_corrections()
    assert geometric[0] > 0 > geometric[2]
    assert compute_corrections(label="wrong-sign") == pytest.approx(-geometric, abs=1e-3)
    assert compute_corrections(label="uncorrected") == pytest.approx([0, 0, 0], abs=1e-6)
    assert compute_corrections(label="constant", constant=0.25) == pytest.approx([0.25, 0, -0.25])
