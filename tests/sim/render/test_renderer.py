from pathlib import Path

import cv2
import gymnasium
import numpy as np
import pytest
import torch
from highway_env.road.lane import CircularLane
from highway_env.road.road import RoadNetwork
from scipy.spatial.transform import Rotation

from drive_il import Camera
from drive_il.geometry.camera import create_pixel_grid, ground_from_pixel
from drive_il.sim.render.road_map import CELL_M
from drive_il.sim.render.road_map_builder import compute_grids
from drive_il.sim.tracks.catalog import load_track


@pytest.fixture
def render_frame(render_frames):
    return lambda camera, track, pose=(0, 0, 0), **overrides: render_frames(
        camera, track, [pose], **overrides
    )[0]


def load_circle(directory, radius_m):
    path = directory / "circle.yaml"
    path.write_text(f"lanes: 1\nsegments: [{{right_deg: 360, radius_m: {radius_m}}}]")
    return load_track(path)


@pytest.fixture(scope="module")
def circle(tmp_path_factory):
    return load_circle(tmp_path_factory.mktemp("track"), 15)


@pytest.mark.parametrize(
    "camera",
    [Camera(), Camera(width=201, height=67, hfov_deg=70, pitch_deg=8, forward_m=1, right_m=-0.4)],
)
def test_frame_matches_the_supersampled_closed_form(circle, camera, render_frame):
    columns, rows = ((np.arange(8 * n) - 3.5) / 8 for n in (camera.width, camera.height))
    ground = create_pixel_grid(columns, rows) @ ground_from_pixel(camera).T
    world = (ground[..., 0] + 1j * ground[..., 1]) / ground[..., 2] * np.exp(0.2j) + 0.3j
    offset_m = np.where(ground[..., 2] > 0, np.abs(np.abs(world - 15j) - 15), 99)
    expected = 200.0 * np.stack([offset_m < 2.5, np.abs(offset_m - 2) < 0.1], axis=-1)
    expected = cv2.resize(expected, (camera.width, camera.height), interpolation=cv2.INTER_AREA)

    near_rows = slice(camera.sky_rows + 4, None)
    frame = render_frame(camera, circle, (0, 0.3, 0.2))[near_rows, :, :2]
    assert np.abs(frame - expected[near_rows]).mean() < 1
    paint = frame[..., 1]
    assert np.corrcoef(paint.ravel(), expected[near_rows, :, 1].ravel())[0, 1] > 0.97
    assert paint.sum() == pytest.approx(expected[near_rows, :, 1].sum(), rel=0.05)


def test_fraction_of_missing_paint_equals_worn_share(tmp_path, render_frames):
    track = load_circle(tmp_path, 99)
    route = track.routes[0]
    poses = np.stack([route.x, route.y, route.heading], axis=1)[:2400:8]
    intact, *worn = (
        render_frames(Camera(), track, poses, worn_share=fraction)[:, 18:, :, 1].sum()
        for fraction in (0, 0.1, 0.3)
    )
    assert [1 - paint / intact for paint in worn] == pytest.approx([0.1, 0.3], abs=0.02)


def test_inner_lines_are_dashed_and_edges_solid(repository_root, render_frames):
    oval = load_track(repository_root / "data/tracks/oval.yaml")
    poses = [(x, -2, 0) for x in np.arange(10, 45, 0.5)]
    rows = render_frames(Camera(pitch_deg=20, hfov_deg=120), oval, poses)[:, 28, :, 1]
    edge, middle = rows[:, :64].max(axis=1), rows[:, 64:100].max(axis=1)
    assert edge.min() > 100
    assert 0.35 < (middle > 50).mean() < 0.65
    assert middle.min() == 0


@pytest.mark.parametrize("suite", ["standard", "hard"])
def test_frame_is_independent_of_the_batch_the_thread_and_earlier_calls(
    make_fleet, two_threads, suite
):
    fleet = make_fleet(140, {"sim.suite": suite})
    batch = fleet.observe()
    fleet.reset_to_station(torch.ones(140, dtype=torch.bool), fleet.station_m + 40)
    fleet.observe()
    for car in (*range(0, 140, 7), 17, 129, 139):
        (frame,) = fleet.render(batch.pose[[car]], batch.station_m[[car]], car)
        assert torch.equal(frame, batch.frames[car])


def test_mounting_errors_match_a_camera_with_that_mount(circle, render_frame):
    angles = {"pitch_error_deg": 1, "yaw_error_deg": 0.5}
    frame = render_frame(Camera(), circle, height_error_m=0.05, right_error_m=0.05, **angles)
    expected = render_frame(Camera(pitch_deg=23, height_m=1.55), circle, (0, 0.05, np.radians(0.5)))
    assert np.abs(frame.astype(int) - expected).max() <= 1
    assert np.abs(frame.astype(int) - render_frame(Camera(), circle)).max() > 50


def test_batch_supports_a_different_horizon_per_car(circle, render_frame, render_frames):
    errors_deg, camera = [-3, 0.4, 3], Camera(width=256, height=96)
    frames = render_frames(camera, circle, np.zeros((3, 3)), pitch_error_deg=errors_deg)
    for frame, error_deg in zip(frames, errors_deg, strict=True):
        expected = render_frame(camera.model_copy(update={"pitch_deg": 22 + error_deg}), circle)
        assert np.abs(frame.astype(int) - expected).mean() < 0.2


def test_ground_is_textured_and_appearance_depends_on_the_seed(make_fleet):
    first, repeated, other = (
        make_fleet(1, {"sim.tracks": ["racetrack"]}, seed).observe().frames[0].float()
        for seed in (0, 0, 1)
    )
    assert torch.equal(first, repeated)
    assert (first[-6:, 54:74].mean() - other[-6:, 54:74].mean()).abs() > 3
    assert first[-6:, 54:74, 0].std() > 0.5


@pytest.mark.parametrize(
    "camera",
    [
        Camera(width=16, height=16),
        Camera(width=33, pitch_deg=60, hfov_deg=40),
        Camera(height=49, pitch_deg=0),
    ],
)
def test_extreme_cameras_render_the_road_ahead(circle, camera, render_frame):
    frame = render_frame(camera, circle)
    assert frame.shape == camera.frame_shape
    assert frame[-1, camera.width // 2].tolist() == [200, 0, 0]


@pytest.mark.parametrize("tilt_rad", [(0.03, 0), (0, 0.05), (-0.02, -0.05)])
def test_body_pitch_and_roll_match_a_ray_tracer(circle, render_frame, tilt_rad):
    camera, sky = Camera(), {name: [0, 0, 200] for name in ("horizon", "zenith", "hills")}
    column, row = np.meshgrid(*((np.arange(8 * n) + 0.5) / 8 - n / 2 for n in (128, 48)))
    rotation = Rotation.from_euler("yx", [-np.radians(camera.pitch_deg) - tilt_rad[0], tilt_rad[1]])
    rays = np.stack([np.full_like(row, camera.focal_px), column, row], -1) @ rotation.as_matrix().T
    world = (rays[..., 0] + 1j * rays[..., 1]) / rays[..., 2] * camera.height_m
    offset_m = np.where(rays[..., 2] > 0, np.abs(np.abs(world - 15j) - 15), 99)
    layers = offset_m < 2.5, np.abs(offset_m - 2) < 0.1, rays[..., 2] <= 0
    expected = cv2.resize(200.0 * np.stack(layers, -1), (128, 48), interpolation=cv2.INTER_AREA)

    tilted, level = (
        render_frame(camera, circle, tilt_rad=t, appearance=sky) for t in (tilt_rad, (0, 0))
    )
    assert np.abs(tilted - expected).mean() < 1.5
    assert np.abs(level - expected).mean() > 2.5


@pytest.mark.parametrize(("suite", "max_error"), [("standard", 0.1), ("hard", 1)])
def test_frames_match_those_of_the_first_published_suites(suite, max_error):
    """The files hold these frames from release 0.4.0, whose faces were not anti-aliased."""
    envs = gymnasium.make_vec("DriveIL-v0", 12, suite=suite)
    frames, info = envs.reset(seed=0)
    for _ in range(70):
        frames, *_, info = envs.step(info["expert_steering"])
    expected = cv2.imread(str(Path(__file__).with_name(f"{suite}.png")), cv2.IMREAD_COLOR_RGB)
    assert np.abs(np.vstack(frames).astype(int) - expected).mean() < max_error


def build_ring(center, radii_m):
    network = RoadNetwork()
    for index, (start, end) in enumerate(("ab", "bc", "ca")):
        phases = np.array([index, index + 1]) * 2 * np.pi / 3
        for radius_m in radii_m:
            network.add_lane(start, end, CircularLane(center, radius_m, *phases, clockwise=True))
    return load_track(network)


def test_a_network_in_utm_coordinates_looks_like_one_at_the_origin(render_frame):
    frames = []
    for x, y in (0, 0), (1900 * 300, 1900 * 2800):
        track = build_ring((x, y), [44, 40])
        vars(track)["id"] = 1  # which seeds the scenery
        objects = {"posts": True, "trees": True, "shadows": True, "vehicles": True}
        frames.append(render_frame(Camera(), track, (x + 44.1, y + 0.3, 1.6), **objects))
    assert frames[0].std() > 30
    assert cv2.absdiff(*frames).mean() < 0.01


def test_the_road_map_covers_lanes_that_are_not_adjacent():
    x, y, columns, rows, _ = compute_grids([build_ring((0, 0), [65, 30])])[0].item()
    assert min(-x, -y, x + columns * CELL_M, y + rows * CELL_M) > 65 + 8


def test_rendering_cars_outside_the_fleet_raises_an_index_error(make_fleet):
    fleet = make_fleet(2)
    with pytest.raises(IndexError, match="cars 1 to 2"):
        fleet.render(fleet.pose, fleet.station_m, first_car=1)
