from dataclasses import replace

import numpy as np
import pytest
import torch

from drive_il.sim.conditions import sample_conditions
from drive_il.sim.lanes import create_lanes
from drive_il.sim.render.appearance import Appearance, sample_appearance
from drive_il.sim.render.renderer import Renderer
from drive_il.sim.scenery.traffic import sample_traffic
from drive_il.sim.suites import SUITES

CPU = torch.device("cpu")
# Red marks the road and green the paint. There is no texture or haze.
PLAIN_APPEARANCE = {
    **{"verge": [0, 0, 0], "road": [200, 0, 0], "paint": [200, 200, 0], "daylight": [1, 1, 1]},
    **{"visibility_m": 1e9, "line_width_m": 0.2, "shoulder_m": 0.5},
    **{"road_grain": 0, "verge_grain": 0},
}


@pytest.fixture(scope="session")
def render_frames():
    """Render one car per pose. `overrides` are fields of `EpisodeConditions`."""

    def render(camera, track, poses, tilt_rad=(0, 0), appearance=None, **overrides):
        count, rng = len(poses), np.random.default_rng(0)
        fields = vars(sample_appearance(rng, 1)) | PLAIN_APPEARANCE | (appearance or {})
        arrays = {name: np.atleast_2d(value).repeat(count, 0) for name, value in fields.items()}
        conditions = sample_conditions(SUITES["calm"], [1] * count, rng)
        conditions = replace(conditions, **{k: np.full(count, v) for k, v in overrides.items()})
        tracks, lanes = [track] * count, create_lanes([track.routes[0]] * count, CPU)
        traffic = sample_traffic(tracks, [0] * count, conditions.vehicles, rng)
        arguments = Appearance(**arrays), conditions, lanes, traffic, CPU, np.abs(tilt_rad).max()
        state = np.array([(*pose, 0, *tilt_rad) for pose in poses], float).T.copy()
        return Renderer(camera, tracks, *arguments).render(torch.from_numpy(state)).numpy()

    return render
