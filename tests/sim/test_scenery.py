import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

from drive_il import Camera, side_view
from drive_il.augment.side_views import compute_valid_mask
from drive_il.config.loading import build_settings
from drive_il.pipeline.contexts import get_augmentation
from drive_il.sim.lanes import create_lanes
from drive_il.sim.scenery.roadside import build_roadside
from drive_il.sim.scenery.traffic import compute_vehicle_pose, sample_traffic
from drive_il.sim.tracks.catalog import RACETRACKS, load_track


def test_flat_ground_warp_has_a_larger_error_with_3d_objects(make_calm_fleet):
    mask = compute_valid_mask(Camera(), get_augmentation(build_settings()))

    def compute_warp_error(**conditions):
        fleet = make_calm_fleet(24, **conditions)
        warped = side_view(fleet.observe().frames, Camera(), 0.8)
        fleet.restart(0.8)
        return (warped.float() - fleet.observe().frames)[:, mask].abs().mean()

    assert compute_warp_error(posts=1, barriers=1, vehicles=1) > 2 * compute_warp_error()


@pytest.mark.parametrize("source", [*range(12), *RACETRACKS])
def test_roadside_objects_are_off_the_road(source):
    track = load_track(source)
    faces = np.concatenate(list(build_roadside(track).faces.values()))
    points = np.concatenate([faces[:, :2], faces[:, 2:4], (faces[:, :2] + faces[:, 2:4]) / 2])
    for route in track.routes:
        distance_m, _ = KDTree(np.stack([route.x, route.y], axis=1)).query(points)
        assert distance_m.min() > route.width_m.min() / 2


def test_vehicles_are_in_lanes_other_than_the_ego_lane(make_calm_fleet):
    starts, rng = make_calm_fleet(12).starts, np.random.default_rng(0)
    tracks, ego_lanes, _ = zip(*starts, strict=True)
    traffic = sample_traffic(tracks, ego_lanes, np.ones(12, bool), rng)
    lanes = create_lanes([start.route for start in starts], torch.device("cpu"))
    lanes = lanes._replace(cars=lanes.cars.view(np.recarray))
    queues = np.split(traffic.vehicles.view(np.recarray), traffic.counts.cumsum()[:-1])
    for car, (start, vehicles) in enumerate(zip(starts, queues, strict=True)):
        other_routes = [route for route in start.track.routes if route is not start.route]
        assert len(vehicles) == 3 * len(other_routes)
        for vehicle in vehicles:
            x, y, _ = compute_vehicle_pose(vehicle, lanes, car, 90.0 * car)
            assert min(np.hypot(r.x - x, r.y - y).min() for r in other_routes) < 0.3


def test_long_track_has_scenery_around_the_whole_lap(make_calm_fleet, tmp_path):
    (path := tmp_path / "long.yaml").write_text("segments: [{right_deg: 360, radius_m: 400}]")
    overrides = {"sim.tracks": [str(path)], "camera.width": 768, "camera.pitch_deg": 0}
    without_posts = make_calm_fleet(32, overrides).observe().frames
    with_posts = make_calm_fleet(32, overrides, posts=1).observe().frames
    assert (without_posts != with_posts).flatten(1).any(1).all()
