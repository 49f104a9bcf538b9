"""The conditions of each episode, sampled from its suite's ranges."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from drive_il.sim.suites import Suite

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]

_FLAGS = ("dusk", "night", "fog", "rain", "shadows", "posts", "barriers", "trees", "vehicles")
# The groups of the breakdown by condition, in display order.
GROUPS = ("daylight", *_FLAGS, "worn", "misaligned", "slow", "fast")


@dataclass(frozen=True)
class EpisodeConditions:
    """Each field has one entry per car."""

    cruise_mps: Array
    pitch_error_deg: Array
    yaw_error_deg: Array
    right_error_m: Array
    height_error_m: Array
    worn_share: Array
    dusk: Mask
    night: Mask
    fog: Mask
    rain: Mask
    shadows: Mask
    posts: Mask
    barriers: Mask
    trees: Mask
    vehicles: Mask

    def list_groups(self, suite: Suite) -> list[tuple[str, ...]]:
        """Return each car's `GROUPS`. A continuous condition counts above half its range."""
        errors = (
            (self.pitch_error_deg, suite.pitch_error_deg),
            (self.yaw_error_deg, suite.yaw_error_deg),
            (self.right_error_m, suite.mount_error_m),
            (self.height_error_m, suite.mount_error_m),
        )
        mid_speed_mps = (suite.min_speed_mps + suite.max_speed_mps) / 2
        members = {
            "daylight": ~(self.dusk | self.night),
            **{name: getattr(self, name) for name in _FLAGS},
            "worn": self.worn_share > suite.worn_share / 2,
            "misaligned": sum(abs(error) / limit - 0.5 for error, limit in errors if limit) > 0,
            "slow": self.cruise_mps < mid_speed_mps,
            "fast": self.cruise_mps > mid_speed_mps,
        }
        table = np.array(np.broadcast_arrays(*(members[name] for name in GROUPS)))
        return [tuple(GROUPS[row] for row in np.flatnonzero(car)) for car in table.T]


def sample_conditions(
    suite: Suite, lane_counts: Sequence[int], rng: np.random.Generator
) -> EpisodeConditions:
    """Sample one episode for each entry of `lane_counts`, the lane count of a car's track.

    The random draws do not depend on `suite`, so changing one condition leaves the others fixed.
    """

    def sample_uniform(low: float = 0.0, high: float = 1.0) -> Array:
        return rng.uniform(low, high, len(lane_counts))

    time_of_day = sample_uniform()
    night = time_of_day < suite.night
    return EpisodeConditions(
        cruise_mps=sample_uniform(suite.min_speed_mps, suite.max_speed_mps),
        pitch_error_deg=sample_uniform(-1, 1) * suite.pitch_error_deg,
        yaw_error_deg=sample_uniform(-1, 1) * suite.yaw_error_deg,
        right_error_m=sample_uniform(-1, 1) * suite.mount_error_m,
        height_error_m=sample_uniform(-1, 1) * suite.mount_error_m,
        worn_share=sample_uniform() * suite.worn_share,
        dusk=(time_of_day >= 1 - suite.dusk) & ~night,
        night=night,
        fog=sample_uniform() < suite.fog,
        rain=sample_uniform() < suite.rain,
        shadows=(sample_uniform() < suite.shadows) & ~night,
        posts=sample_uniform() < suite.posts,
        barriers=sample_uniform() < suite.barriers,
        trees=sample_uniform() < suite.trees,
        vehicles=(sample_uniform() < suite.vehicles) & (np.array(lane_counts) > 1),
    )
