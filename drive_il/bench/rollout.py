"""Benchmark the rollout loop of one large fleet, which is what keeps a GPU busy."""

import math
import time
from itertools import islice
from pathlib import Path

import torch

from drive_il.bench.plan import Case, Timers
from drive_il.bench.timing import STREAM, create_untrained_policy
from drive_il.pipeline.contexts import create_training_context, select_kernel_device
from drive_il.sim.rollout import Driver, create_policy_driver, drive_with_expert, rollout

CARS_PER_TRACK = 4
GPU_WARMUP_STEPS = 10  # compilation and graph capture are in these
MAX_CPU_STEPS = 3


def prepare_rollout(case: Case, directory: Path) -> Timers:
    """Render, steer and step for `case.amount` frames. Building the fleet is not timed."""
    settings, car_count = case.settings, case.settings.sim.cars
    fleet = create_training_context(settings).create_fleet(STREAM, car_count, CARS_PER_TRACK)
    device, step_count = select_kernel_device(settings), math.ceil(case.amount / car_count)
    warmup_count = GPU_WARMUP_STEPS
    if device.type == "cpu":
        warmup_count, step_count = 1, min(step_count, MAX_CPU_STEPS)
    driver: Driver = drive_with_expert
    if case.driver == "policy":
        policy = create_untrained_policy(settings).copy_with_precision(settings.train.precision)
        driver = create_policy_driver(policy)

    def read_clock() -> float:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter()

    def time_rollout() -> float:
        steps = rollout(fleet, driver, warmup_count + step_count)
        for _ in islice(steps, warmup_count):
            pass
        start_time = read_clock()
        frame_count = sum(car_count for _ in steps)
        return (read_clock() - start_time) / frame_count

    return {"ours": time_rollout}
