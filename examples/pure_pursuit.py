"""A custom expert: drive-il run --expert examples/pure_pursuit.py:steer --out runs/pursuit"""

import math

LOOK_AHEAD_M = 7.0
HALF_WHEELBASE_M = 2.5
FULL_LOCK_RAD = math.pi / 4


def steer(car):
    """Return steering in fractions of full lock: the lane's curvature plus pure pursuit."""
    lateral_error_m = car.offset_m + LOOK_AHEAD_M * math.sin(car.heading_error_rad)
    curvature = car.curvature_per_m - 2 * lateral_error_m / LOOK_AHEAD_M**2
    slip_rad = math.asin(max(-0.9, min(0.9, curvature * HALF_WHEELBASE_M)))
    return math.atan(2 * math.tan(slip_rad)) / FULL_LOCK_RAD
