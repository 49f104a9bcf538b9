import numpy as np
import pytest

from drive_il import Camera
from drive_il.importers.stereo import fit_camera
from drive_il.sim.rollout import drive_with_expert, rollout


@pytest.fixture(scope="module")
def observations(make_fleet):
    """16 states of six cars, each on a different track. The camera does not affect them."""
    steps = rollout(make_fleet(6, {"sim.suite": "calm"}), drive_with_expert, 160)
    return [step.observation for step in steps][::10]


@pytest.mark.parametrize(("height_m", "pitch_deg"), [(1.6, 12), (1.15, 6.3), (2.1, 17.5)])
def test_fit_recovers_height_and_pitch_on_any_track(make_fleet, observations, height_m, pitch_deg):
    intrinsics = {"width": 160, "height": 80, "hfov_deg": 98.2}
    camera = intrinsics | {"height_m": height_m, "pitch_deg": pitch_deg}
    fleet, views = make_fleet(6, {"camera": camera, "sim.suite": "calm"}), []
    for observation in observations:
        state = observation.pose, observation.station_m
        views.append([fleet.render(*state, right_m=right_m) for right_m in (0, -0.8, 0.8)])
    for car_views in np.array(views).transpose(2, 0, 1, 3, 4, 5):
        fitted = fit_camera(Camera(**intrinsics, height_m=1.3, pitch_deg=8.5), 0.8, car_views)
        assert fitted.height_m == pytest.approx(height_m, rel=0.015)
        assert fitted.pitch_deg == pytest.approx(pitch_deg, abs=0.25)
