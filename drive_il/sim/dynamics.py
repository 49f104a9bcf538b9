"""The kernel that moves a fleet's cars, and computes the scripted expert's labels."""

from typing import NamedTuple

import numpy as np

from drive_il.geometry.arcs import advance_pose, offset_pose, wrap_angle
from drive_il.geometry.bicycle import (
    BicycleParameters,
    slip_from_curvature,
    steering_from_curvature,
)
from drive_il.geometry.recovery import compute_recovery_curvature
from drive_il.kernels.kernel import Kernel
from drive_il.kernels.language import KernelArray, kernel_function, sqrt
from drive_il.sim.gusts import Gusts, get_gust_rad
from drive_il.sim.lanes import Lanes, interpolate_center, interpolate_ideal, locate_pose
from drive_il.sim.steering_lag import SteeringLag, delay_command, reset_commands
from drive_il.sim.suites import CONTROL_HZ

# The rows of a fleet's (STATE_ROW_COUNT, N) float64 state. The renderer reads those before OFFSET.
X, Y, HEADING, STATION, BODY_PITCH, BODY_ROLL = range(6)
OFFSET, HEADING_ERROR, SPEED, CURVATURE, LABEL, CRUISE_SPEED, STEP_COUNT = range(6, 13)
INPUT, TURN = range(13, 15)  # an operation's operands and results
STATE_ROW_COUNT = 15

STEP = 0  # apply the steering command INPUT for one control period
ACTUATE = 1  # as STEP without moving: write the applied steering to INPUT, and the gust to TURN
DISPLACE = 2  # move right by INPUT and rotate by TURN; STATION is within a step of the new one
LOCATE = 3  # as DISPLACE by 0
RESET = 4  # where INPUT is not 0, move to the lane centre at STATION


class Dynamics(NamedTuple):
    """The parameters of a fleet's motion, and its steering delay lines."""

    bicycle: BicycleParameters
    recovery_m: float
    bend_limit_mps2: float  # 0 for none
    lanes: Lanes
    gusts: Gusts
    lag: SteeringLag


@kernel_function
def update_car(car: int, slot: int, arguments: tuple[int, KernelArray, Dynamics]) -> None:
    """Apply one of the operations above to a car's state."""
    operation, state, dynamics = arguments
    pose, station_m = (state[X, car], state[Y, car], state[HEADING, car]), state[STATION, car]
    if operation <= ACTUATE:
        steering = delay_command(dynamics.lag, car, state[INPUT, car])
        turn_rad = get_gust_rad(dynamics.gusts, car, np.int64(state[STEP_COUNT, car]))
        state[STEP_COUNT, car] += 1.0
        if operation == ACTUATE:
            state[INPUT, car], state[TURN, car] = steering, turn_rad
            return
        step_m = state[SPEED, car] / CONTROL_HZ
        x, y, heading = advance_pose(dynamics.bicycle, pose, steering, step_m)
        pose, station_m = (x, y, heading + turn_rad), station_m + step_m
    elif operation == DISPLACE:
        pose = offset_pose(pose, state[INPUT, car], state[TURN, car])
    elif operation == RESET and state[INPUT, car] == 0.0:
        return
    offset_m = 0.0
    if operation != RESET:
        station_m, offset_m = locate_pose(dynamics.lanes, car, pose, station_m)
    state[X, car], state[Y, car], state[HEADING, car] = pose
    state[STATION, car], state[OFFSET, car] = station_m, offset_m
    _follow_lane(state, dynamics, car, operation == RESET)


@kernel_function
def _follow_lane(state: KernelArray, dynamics: Dynamics, car: int, is_reset: bool) -> None:
    """Compute the speed, heading error and label at the car's station.

    The expert adds the recovery law (feedback) to the ideal curvature (feedforward) at the station
    that the car reaches after the steering lag.
    """
    lanes, bicycle, station_m = dynamics.lanes, dynamics.bicycle, state[STATION, car]
    center, curvature, max_curvature = interpolate_center(lanes, car, station_m)
    speed_mps, limit = state[CRUISE_SPEED, car], dynamics.bend_limit_mps2
    if 0.0 < limit < speed_mps * speed_mps * max_curvature:
        speed_mps = sqrt(limit / max_curvature)
    course, ideal_curvature = interpolate_ideal(lanes, car, station_m, speed_mps)
    ideal_heading = course - slip_from_curvature(bicycle, ideal_curvature)  # points outward
    if is_reset:
        state[X, car], state[Y, car], state[HEADING, car] = center[0], center[1], ideal_heading
        reset_commands(dynamics.lag, car, steering_from_curvature(bicycle, ideal_curvature))
    heading_error = wrap_angle(state[HEADING, car] - ideal_heading)
    delayed_m = station_m + dynamics.lag.lag_s * speed_mps
    feedforward = interpolate_ideal(lanes, car, delayed_m, speed_mps)[1]
    feedback = compute_recovery_curvature(state[OFFSET, car], heading_error, dynamics.recovery_m)
    state[LABEL, car] = steering_from_curvature(bicycle, feedforward + feedback)
    state[HEADING_ERROR, car] = heading_error
    state[SPEED, car], state[CURVATURE, car] = speed_mps, curvature


UPDATE_CAR = Kernel(update_car)
