from unittest.mock import patch

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import maximum_filter, minimum_filter
from scipy.spatial.transform import Rotation

from drive_il import Camera
from drive_il.sim.scenery.faces import create_faces
from drive_il.sim.scenery.roadside import KINDS, Roadside
from drive_il.sim.tracks.catalog import load_track

CAMERAS = [
    Camera(),
    Camera(width=201, height=67, hfov_deg=70, pitch_deg=-4, forward_m=1, right_m=-0.4),
    Camera(height_m=4, pitch_deg=30),
]
BLACK = {name: [0, 0, 0] for name in ("road", "paint", "horizon", "zenith", "hills")}


@pytest.fixture(scope="module")
def rasterize_faces(render_frames):
    """Draw faces on black, and return the red channel, which these tests use as a face's id."""

    def rasterize(camera, pose, table, tilt_rad=(0, 0)):
        roadside = Roadside(dict.fromkeys(KINDS, table[:0]) | {"posts": table}, np.empty(0))
        with patch("drive_il.sim.render.renderer.build_roadside", return_value=roadside):
            frames = render_frames(camera, load_track(0), [pose], tilt_rad, BLACK, posts=True)
        return frames[0, ..., 0]

    return rasterize


def ray_trace_faces(camera, pose, table, tilt_rad=(0, 0), rays_per_side=1):
    """The reference for `rasterize_faces`: the mean of a grid of rays through each pixel."""
    sides = camera.width, camera.height
    column, row = np.meshgrid(
        *((np.arange(n * rays_per_side) + 0.5) / rays_per_side - n / 2 for n in sides)
    )
    optical = np.stack([np.full_like(row, camera.focal_px), column, row], axis=-1)
    angles = -np.radians(camera.pitch_deg) - tilt_rad[0], tilt_rad[1], pose[2]
    rays = optical @ Rotation.from_euler("yxz", angles).as_matrix().T
    origin = complex(*pose[:2]) + complex(camera.forward_m, camera.right_m) * np.exp(1j * pose[2])
    horizontal, down = rays[..., 0] + 1j * rays[..., 1], rays[..., 2]
    nearest, face_ids = np.full(row.shape, np.inf), np.zeros(row.shape)
    for x0, y0, x1, y1, top0, top1, _, _, red, *_ in table.tolist():
        start, edge = complex(x0, y0) - origin, complex(x1 - x0, y1 - y0)
        distance = (start / edge).imag / (horizontal / edge).imag
        along = ((distance * horizontal - start) / edge).real
        height = camera.height_m - distance * down
        hit = (distance > 0) & (distance < nearest) & (along >= 0) & (along <= 1)
        hit &= (height >= 0) & (height <= top0 + along * (top1 - top0))
        nearest[hit], face_ids[hit] = distance[hit], red
    return cv2.resize(face_ids, sides, interpolation=cv2.INTER_AREA)


def sample_faces(rng, pose, count):
    centers = rng.uniform(5, 20, count) * np.exp(2j * np.pi * rng.random(count)) + complex(
        *pose[:2]
    )
    half_edges = rng.uniform(0.3, 3.5, count) * np.exp(2j * np.pi * rng.random(count))
    id_colors = np.arange(1, count + 1)[:, None] * [4, 0, 0]
    return create_faces(
        centers - half_edges, centers + half_edges, rng.uniform(0.1, 3, (2, count)), id_colors
    )


@given(st.integers(0, 2**32), st.sampled_from(CAMERAS), st.sampled_from([(0, 0), (0.02, -0.05)]))
def test_perspective_and_occlusion_match_a_ray_tracer(rasterize_faces, seed, camera, tilt_rad):
    rng = np.random.default_rng(seed)
    pose = (*rng.uniform(-200, 200, 2), rng.uniform(-7, 7))
    arguments = camera, pose, sample_faces(rng, pose, 60), tilt_rad
    actual, expected = rasterize_faces(*arguments), ray_trace_faces(*arguments)
    interior = maximum_filter(expected, 3) == minimum_filter(expected, 3)
    assert (expected > 0).mean() > 0.02
    assert (actual != expected)[interior].mean() < 0.003


def test_edges_are_anti_aliased(rasterize_faces):
    arguments = Camera(), (0, 0, 0), sample_faces(np.random.default_rng(0), (0, 0), 60)
    expected = ray_trace_faces(*arguments, rays_per_side=6)
    aliased_error = np.abs(ray_trace_faces(*arguments) - expected).mean()
    assert np.abs(rasterize_faces(*arguments) - expected).mean() < 0.45 * aliased_error


def test_adjacent_faces_have_no_seam(rasterize_faces):
    joints = 6 + np.linspace(-3 - 20j, 3 + 20j, 58)
    table = create_faces(joints[:-1], joints[1:], (9.0, 9.0), (200, 0, 0))
    assert (rasterize_faces(Camera(hfov_deg=90, pitch_deg=5), (0, 0, 0), table)[:25] == 200).all()


def test_face_that_extends_behind_the_camera_reaches_the_frame_edge(rasterize_faces):
    table = create_faces(
        [-20 + 2j, 30 - 3j], [30 + 2j, -20 - 3j], (1.0, 1.0), [[100, 0, 0], [200, 0, 0]]
    )
    actual = rasterize_faces(Camera(), (0, 0, 0), table)
    assert (actual[:, 0].max(), actual[:, -1].max()) == (200, 100)
    assert (
        abs(actual - ray_trace_faces(Camera(), (0, 0, 0), table, rays_per_side=4)) > 40
    ).mean() < 0.01


@pytest.mark.parametrize("distance_m", [3, 30])
def test_higher_layer_is_drawn_over_a_lower_layer(rasterize_faces, distance_m):
    ends = distance_m * (1 - 0.5j), distance_m * (1.5 + 0.5j)
    table = np.stack(
        [create_faces(*ends, (9, 9), (200, 0, 0)), create_faces(*ends, (9, 9), (8, 0, 0), 1)]
    )
    assert rasterize_faces(Camera(), (0, 0, 0), table).max() == 8


def test_wide_camera_with_upward_pitch_renders_faces_ahead(rasterize_faces):
    arguments = Camera(pitch_deg=-20, hfov_deg=150, height=96), (0, 0, 0)
    table = create_faces([4 - 5j], [4 + 5j], (3.0, 3.0), [[200, 0, 0]])
    expected = ray_trace_faces(*arguments, table, rays_per_side=4)
    assert abs(rasterize_faces(*arguments, table) - expected).sum() < 0.05 * expected.sum()


def test_frame_is_empty_without_visible_faces(rasterize_faces):
    behind = create_faces([-5 - 1j], [-5 + 1j], (2, 2), (9, 0, 0))
    assert not rasterize_faces(Camera(), (0, 0, 0), behind).any()
    assert not rasterize_faces(Camera(), (0, 0, 0), behind[:0]).any()
