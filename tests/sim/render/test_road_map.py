import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

from drive_il.sim.render.lighting import compute_transmittance
from drive_il.sim.render.road_map import (
    CELL_M,
    find_sample,
    locate_cell,
    look_up_road,
)
from drive_il.sim.render.road_map_builder import build_road_maps, compute_grids
from drive_il.sim.tracks.catalog import load_track


def build_maps(track):
    maps = build_road_maps([track], compute_grids([track]), False, torch.device("cpu"))
    return maps._replace(samples=maps.samples.view(np.recarray))


@given(st.integers(0, 2**40))
def test_across_matches_highway_env_lateral_coordinates(seed):
    track, rng = load_track(seed), np.random.default_rng(seed)
    maps = build_maps(track)
    for lanes in track.sections:
        index, right = rng.integers(len(lanes)), rng.uniform(-0.7, 0.7)
        lane = lanes[index]
        point = lane.position(rng.uniform(0, lane.length), right * lane.width)
        cell, x, y = locate_cell(maps.grids[0].item()[:4], *point)
        across = look_up_road(maps, find_sample(maps, maps.cells[cell], x, y), x, y)[0]
        expected = index + 0.5 + right - len(lanes) / 2
        assert across * lane.width == pytest.approx(expected * lane.width, abs=0.02)


@pytest.mark.parametrize("source", [0, 1, 2, "racetrack-large"])
def test_cells_hold_a_sample_that_is_almost_the_nearest(source):
    maps = build_maps(load_track(source))
    left, top, column_count, row_count, _ = maps.grids[0].item()
    centers = np.stack(np.meshgrid(range(column_count), range(row_count)), -1).reshape(-1, 2)
    centers, points = centers * CELL_M + (left, top), np.stack([maps.samples.x, maps.samples.y], 1)
    actual, expected = np.hypot(*(points[maps.cells] - centers).T), KDTree(points).query(centers)[0]
    assert (actual - expected)[expected < 2 * CELL_M].max() < 0.3
    assert (actual < 1.5 * expected + 0.5).all()


@given(st.floats(0, 1e4), st.floats(10, 1000))
def test_transmittance_is_exponential(distance_m, visibility_m):
    expected = np.exp(-distance_m / visibility_m)
    assert compute_transmittance(distance_m, visibility_m) == pytest.approx(expected, abs=0.002)
