import numpy as np
import pytest
from highway_env.road.lane import CircularLane
from highway_env.road.road import RoadNetwork
from scipy.spatial import KDTree

from drive_il.sim.scenery.faces import COLUMN_COUNT, create_faces, write_face
from drive_il.sim.scenery.road_edges import RoadEdges
from drive_il.sim.scenery.roadside import KINDS, build_roadside
from drive_il.sim.tracks.catalog import load_track


def create_large_ring():
    """A ring that is larger than the spatial hash, with lanes of different widths."""
    network = RoadNetwork()
    for start, end, phase in (("a", "b", 0), ("b", "a", np.pi)):
        for radius, width in ((400, 3), (405, 7)):
            lane = CircularLane([0, 0], radius, phase, phase + np.pi, width=width)
            network.add_lane(start, end, lane)
    return network


@pytest.mark.parametrize(
    ("source", "face_counts", "face_sums", "shadow_sum"),
    [
        (0, [168, 212, 180], [107227.17, 111691.76, 61192.07], 1741.070731 + 4382.648303j),
        (7, [126, 230, 200], [79786.98, 121661.06, 71921.88], 1473.651180 - 7162.070698j),
        ("racetrack", [150, 146, 212], [99345.67, 81116.07, 83938.6], 18252.73042 - 5439.356355j),
    ],
)
def test_roadside_is_stable_across_versions(source, face_counts, face_sums, shadow_sum):
    faces, shadows = build_roadside(load_track(source))
    assert [faces[kind].shape for kind in KINDS] == [(n, COLUMN_COUNT) for n in face_counts]
    sums = [np.abs(faces[kind]).sum(dtype=float) for kind in KINDS]
    assert sums == pytest.approx(face_sums, abs=0.02)
    assert shadows.sum() == pytest.approx(shadow_sum, abs=1e-5)


@pytest.mark.parametrize("kinds", [(), *((kind,) for kind in KINDS)])
def test_omitted_kinds_do_not_change_the_other_objects(kinds):
    track = load_track(3)
    roadside, expected = build_roadside(track, kinds), build_roadside(track)
    np.testing.assert_array_equal(roadside.shadows, expected.shadows)
    for kind, table in expected.faces.items():
        expected_table = table if kind in kinds else table[:0]
        np.testing.assert_array_equal(roadside.faces[kind], expected_table, strict=True)


@pytest.mark.parametrize("source", [0, 1, "racetrack-large", create_large_ring()])
def test_off_road_test_agrees_with_a_kd_tree(source):
    track, rng, shape = load_track(source), np.random.default_rng(0), (2, 2000)
    radius_m = rng.uniform(0, 4, shape)
    points, _, is_off_road = RoadEdges(track).locate_points(
        rng.random(shape[1]), rng.uniform(-5, 20, shape), radius_m
    )
    x, y, _, _, width_m = np.concatenate([route.samples[:, ::4] for route in track.routes], axis=1)
    distance_m, nearest = KDTree(np.c_[x, y]).query(np.stack([points.real, points.imag], axis=-1))
    np.testing.assert_array_equal(is_off_road, distance_m > width_m[nearest] / 2 + 0.4 + radius_m)
    assert 0.1 < is_off_road.mean() < 0.9


def test_write_face_has_the_columns_of_create_faces():
    table = np.full((1, COLUMN_COUNT), np.nan, np.float32)
    arguments = 1 + 2j, 3 + 4j, (5, 6), (7, 8, 9), 10
    write_face(table, 0, *arguments)
    np.testing.assert_array_equal(table[0], create_faces(*arguments))
