import math
import pickle

import numpy as np
import pytest
from highway_env.road.lane import CircularLane, LineType, PolyLaneFixedWidth
from highway_env.road.road import RoadNetwork
from hypothesis import given
from hypothesis import strategies as st

from drive_il.runtime.errors import ConfigError, InputError
from drive_il.runtime.seeds import Purpose, SeedStream
from drive_il.sim.tracks.catalog import RACETRACKS, load_track
from drive_il.sim.tracks.layout import DASHED_LINE, NO_LINE, SOLID_LINE
from drive_il.sim.tracks.track import check_drivable


def load_track_from_text(tmp_path, text):
    (path := tmp_path / "track.yaml").write_text(text)
    return load_track(path)


def create_ring(*radii):
    network = RoadNetwork()
    for start, end, phase in (("a", "b", 0), ("b", "a", math.pi)):
        for radius in radii:
            network.add_lane(start, end, CircularLane([0, 0], radius, phase, phase + math.pi))
    return network


@given(st.integers(0, 2**42))
def test_generated_track_is_within_the_documented_ranges(seed):
    track = load_track(seed)
    check_drivable(track)
    assert 1 <= len(track.routes) <= 3
    for route in track.routes:
        assert 3.25 <= route.width_m[0] <= 5
        assert -0.1 - 1e-9 <= route.curvature.min() < 0 < route.curvature.max() <= 0.1 + 1e-9
        assert np.abs(np.hypot(np.diff(route.x), np.diff(route.y)) - route.spacing_m).max() <= 1e-4
    assert load_track(seed).id == track.id != load_track(seed + 1).id


@pytest.mark.parametrize(
    ("source", "expected_id"),
    [
        (0, 28246402742170),
        (7, 234602363462530),
        (2**41 + 5, 166400548981242),
        ("racetrack", 271039342819370),
    ],
)
def test_track_id_is_stable_across_versions(source, expected_id):
    """Datasets store the id, and it seeds the scenery."""
    assert load_track(source).id == expected_id


@given(st.integers(0, 2**42))
def test_generated_track_equals_the_track_of_its_network(seed):
    track = load_track(seed)
    expected = load_track(track.network)
    assert track.id == expected.id
    np.testing.assert_array_equal(track.line_types, expected.line_types, strict=True)
    for route, expected_route in zip(track.routes, expected.routes, strict=True):
        np.testing.assert_allclose(route.samples, expected_route.samples, rtol=0, atol=1e-9)
        np.testing.assert_array_equal(route.section, expected_route.section)


@given(st.integers(0, 2**42))
def test_route_samples_equal_highway_env_lane_positions(seed):
    track = load_track(seed)
    for lane_index, route in enumerate(track.routes):
        lanes = [section[lane_index] for section in track.sections]
        origins_m = np.cumsum([0, *(lane.length for lane in lanes)])
        for index in range(0, route.sample_count - 1, 37):
            lane = lanes[section := route.section[index]]
            station_m = index * route.spacing_m - origins_m[section]
            assert 0 <= station_m < lane.length
            assert math.dist((route.x[index], route.y[index]), lane.position(station_m, 0)) < 1e-9
            error_rad = math.remainder(route.heading[index] - lane.heading_at(station_m), math.tau)
            assert abs(error_rad) < 1e-9


def test_generated_track_stores_neither_samples_nor_lane_objects():
    track = load_track(7)
    expected = track.id, track.routes[0].x.tolist()
    serialized = pickle.dumps(track)
    assert len(serialized) < 8000
    copy = pickle.loads(serialized)
    assert (copy.id, copy.routes[0].x.tolist()) == expected


def test_generated_tracks_cover_lane_counts_directions_and_curvatures():
    tracks = [load_track(seed) for seed in range(60)]
    routes = [route for track in tracks for route in track.routes]
    assert {len(track.routes) for track in tracks} == {1, 2, 3}
    assert {round((r.heading[-1] - r.heading[0]) / math.tau) for r in routes} == {-1, 1}
    curvature = np.abs(np.concatenate([route.curvature for route in routes]))
    assert (curvature == 0).mean() > 0.1
    assert (curvature > 0.099).mean() > 0.01


@pytest.mark.parametrize("source", [*RACETRACKS, 3])
def test_routes_lie_on_highway_env_lanes(source):
    track = load_track(source)
    for route in track.routes:
        for x, y, heading in zip(route.x[::20], route.y[::20], route.heading[::20], strict=True):
            point = np.array([x, y])
            lane = track.network.get_lane(track.network.get_closest_lane_index(point, heading))
            assert abs(lane.local_coordinates(point)[1]) < 0.25  # the built-in tracks' lateral gap


def test_purposes_have_disjoint_tracks(make_context):
    def sample_track_ids(purpose):
        fleet = make_context().create_fleet(SeedStream(0, purpose, "same"), 20)
        return {start.track.id for start in fleet.starts}

    assert len(set.union(*map(sample_track_ids, Purpose))) == 60


def test_example_files_have_closed_form_lengths(repository_root):
    oval, chicane = (
        load_track(repository_root / f"data/tracks/{name}.yaml") for name in ("oval", "chicane")
    )
    lengths = [route.length_m for route in (*oval.routes, *chicane.routes)]
    assert lengths == pytest.approx([160 + math.tau * 23, 160 + math.tau * 27, 152 + math.tau * 42])
    assert oval.routes[0].curvature.min() == pytest.approx(-1 / 23)


def test_full_circle_is_a_valid_track(tmp_path):
    track = load_track_from_text(tmp_path, "lanes: 1\nsegments: [{right_deg: 360, radius_m: 20}]")
    assert np.hypot(track.routes[0].x, track.routes[0].y - 20) == pytest.approx(20)


def test_network_lanes_are_sorted_from_left_to_right():
    lengths = [route.length_m for route in load_track(create_ring(20, 24)).routes]
    assert lengths == pytest.approx([math.tau * 24, math.tau * 20])


def test_network_supports_any_lane_type():
    network = RoadNetwork()
    for start, end, phase in (("a", "b", 0), ("b", "a", math.pi)):
        angles = np.linspace(phase, phase + math.pi, 100)
        points = 30 * np.stack([np.cos(angles), np.sin(angles)], axis=1)
        network.add_lane(start, end, PolyLaneFixedWidth(points.tolist()))
    (route,) = load_track(network).routes
    assert np.hypot(route.x, route.y) == pytest.approx(30, abs=0.02)
    assert np.median(route.curvature) == pytest.approx(1 / 30, rel=0.1)


@pytest.mark.parametrize(("start", "end", "phase"), [("a", "b", 0), ("b", "a", math.pi)])
def test_network_may_mix_lane_types(start, end, phase):
    network, angles = create_ring(30), np.linspace(phase, phase + math.pi, 100)
    points = 30 * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    network.graph[start][end] = [PolyLaneFixedWidth(points.tolist())]
    (route,) = load_track(network).routes
    angles = np.linspace(0, math.tau, route.sample_count)
    assert route.x + 1j * route.y == pytest.approx(30 * np.exp(1j * angles), abs=0.02)
    assert route.heading == pytest.approx(angles + math.pi / 2, abs=0.05)


@pytest.mark.parametrize(
    ("segments", "message"),
    [
        (
            "[{straight_m: 50}, {left_deg: 360, radius_m: 20}]",
            "does not close: it ends 50.00 m ahead",
        ),
        ("[{left_deg: 350, radius_m: 20}]", "does not close.*10.0° right"),
        ("[{left_deg: 360, radius_m: 20}, {right_deg: 360, radius_m: 20}]", "intersects itself"),
        ("[{left_deg: 360, radius_m: 7}]", "radius of 5.0 m"),
        ("[{left_deg: 360, radius_m: 3}]", "half of the road's width"),
        ("[{left_deg: 360, radius_m: 2000}]", "the limit is 2,500 m"),
        ("[{left_deg: 360, radius_m: 9000}]", "the limit is 20,000 m"),
        ("[{straight_m: 5}, {left_deg: 90}]", "segments #2: expected straight_m alone"),
        ("[{straight: 5}]", "did you mean straight_m"),
        ("[]", "at least 1"),
    ],
)
def test_invalid_track_file_is_rejected(tmp_path, segments, message):
    with pytest.raises(InputError, match=f"track.yaml.*{message}"):
        load_track_from_text(tmp_path, f"segments: {segments}")


def test_network_that_is_not_one_circuit_is_rejected():
    forked, uneven, disconnected = create_ring(20), create_ring(20), create_ring(20)
    forked.add_lane("a", "c", forked.graph["a"]["b"][0])
    uneven.add_lane("a", "b", create_ring(24).graph["a"]["b"][0])
    disconnected.graph["a"] = create_ring(24).graph["a"]
    for network, message in (
        (RoadNetwork(), "no lanes"),
        (RoadNetwork.straight_road_network(), "does not close"),
        (forked, "forks"),
        (uneven, "same lane count"),
        (disconnected, "does not close"),
    ):
        with pytest.raises(ConfigError, match=message):
            load_track(network)


def test_missing_track_file_is_reported_as_missing(tmp_path):
    with pytest.raises(ConfigError, match="no such file"):
        load_track(tmp_path / "chicane.yaml")


def test_line_type_constants_are_highway_envs():
    expected = LineType.NONE, LineType.STRIPED, LineType.CONTINUOUS
    assert expected == (NO_LINE, DASHED_LINE, SOLID_LINE)
