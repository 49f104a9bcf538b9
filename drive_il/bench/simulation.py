"""Benchmark the envs, collection and evaluation, against stock highway-env."""

import math
import shutil
import time
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv

from drive_il.bench.plan import Case, Timers
from drive_il.bench.timing import STREAM, create_timer, create_untrained_policy
from drive_il.collection.collect import CollectionRequest, collect_dataset
from drive_il.collection.methods import (
    CollectionMethod,
    Learner,
    create_dagger_method,
    create_demonstration_method,
)
from drive_il.config.camera import Camera
from drive_il.evaluation.driving import evaluate_policy, plan_distance
from drive_il.pipeline.contexts import create_evaluation_context, create_training_context
from drive_il.sim.experts import load_expert
from drive_il.sim.suites import CONTROL_HZ

STOCK = "stock racetrack-v1"
STOCK_STEPS = 500
STOCK_ENVS = 8  # they are stepped sequentially, so more would be no faster


def prepare_env(case: Case, directory: Path) -> Timers:
    """Step a single Gymnasium env on the racetrack `case.amount` times."""
    camera, suite = case.settings.camera, case.settings.sim.suite
    env = gymnasium.make("DriveIL-v0", track="racetrack", suite=suite, camera=camera)
    stock, steps = create_stock_env(camera), case.amount
    return {"ours": partial(_time_env, env, steps), STOCK: partial(_time_env, stock, steps)}


def prepare_make_vec(case: Case, directory: Path) -> Timers:
    """Step a vector env of `sim.cars` cars for `case.amount` frames."""
    camera, sim = case.settings.camera, case.settings.sim
    envs = gymnasium.make_vec("DriveIL-v0", sim.cars, suite=sim.suite, camera=camera)
    stock = SyncVectorEnv([lambda: create_stock_env(camera)] * STOCK_ENVS)
    return {
        "ours": lambda: _time_vector_env(envs, case.amount),
        "SyncVectorEnv": lambda: _time_vector_env(stock, min(case.amount, STOCK_STEPS)),
    }


def prepare_collect(case: Case, directory: Path) -> Timers:
    """Collect `case.amount` demonstration frames and flush them, as `drive-il collect` does."""
    request = CollectionRequest(directory / "data", case.amount, keep_cached=False)
    return _prepare_collection(
        case, create_demonstration_method(case.settings.collect.noise), request
    )


def prepare_dagger(case: Case, directory: Path) -> Timers:
    """Collect `case.amount` labels as a DAgger round does, with the policy in the loop."""
    settings = case.settings
    policy = create_untrained_policy(settings).copy_with_precision(settings.train.precision)
    learner = Learner(policy, settings.camera, 0, settings.dagger.beta)
    method = create_dagger_method(learner, settings.dagger)
    return _prepare_collection(case, method, CollectionRequest(directory / "data", case.amount))


def prepare_eval(case: Case, directory: Path) -> Timers:
    """Evaluate a policy in closed loop for `case.amount` metres. The unit is a km."""
    context, km = create_evaluation_context(case.settings), case.amount / 1000
    evaluate = partial(evaluate_policy, create_untrained_policy(case.settings), context)
    return {"ours": create_timer(lambda: evaluate(plan_distance(context, STREAM, km)), km)}


def create_stock_env(camera: Camera) -> gymnasium.Env:
    """Return highway-env's racetrack without traffic, at our rate and `camera`'s frame size."""
    observation = {
        "type": "GrayscaleObservation",
        "observation_shape": (camera.width, camera.height),
        "stack_size": 1,
        "weights": [0.2989, 0.5870, 0.1140],
    }
    config = {
        "observation": observation,
        "other_vehicles": 0,
        "policy_frequency": CONTROL_HZ,
        "simulation_frequency": CONTROL_HZ,
    }
    return gymnasium.make("highway_env:racetrack-v1", config=config)


def _prepare_collection(case: Case, method: CollectionMethod, request: CollectionRequest) -> Timers:
    context, stock = create_training_context(case.settings), create_stock_env(case.settings.camera)
    expert = load_expert(case.settings.expert)
    collect = partial(collect_dataset, context, expert, method, STREAM, request)

    def time_collection() -> float:
        seconds = create_timer(collect, request.label_count)()
        shutil.rmtree(request.directory)
        return seconds

    return {"ours": time_collection, STOCK: lambda: _time_env(stock, min(case.amount, STOCK_STEPS))}


def _time_vector_env(envs: VectorEnv, frames: int) -> float:
    """Return seconds per frame. Cars steer straight and leave the road; autoresets are timed."""
    envs.reset(seed=0)
    steps, start_time = math.ceil(frames / envs.num_envs), time.perf_counter()
    for _ in range(steps):
        envs.step(np.zeros((envs.num_envs, 1), np.float32))
    return (time.perf_counter() - start_time) / (steps * envs.num_envs)


def _time_env(env: gymnasium.Env, steps: int) -> float:
    """Return seconds per step. Resets are not timed, which favours the env."""
    env.reset(seed=0)
    seconds = 0.0
    for _ in range(steps):
        start_time = time.perf_counter()
        _, _, terminated, truncated, _ = env.step(np.zeros(1, np.float32))
        seconds += time.perf_counter() - start_time
        if terminated or truncated:
            env.reset()
    return seconds / steps
