"""Build the components' inputs from the whole `Settings`."""

from collections.abc import Sequence

import torch

from drive_il.augment.side_views import Augmentation
from drive_il.config.conditions import Conditions
from drive_il.config.sections import SimConfig
from drive_il.config.settings import Settings
from drive_il.config.user_code import is_user_code
from drive_il.envs.preflight import check_env
from drive_il.envs.user_env import UserEnv
from drive_il.envs.user_simulator import EnvContext
from drive_il.policy.evaluation_defaults import EvaluationDefaults
from drive_il.runtime.devices import select_device
from drive_il.runtime.errors import ConfigError, look_up_option
from drive_il.sim.context import Simulation, SimulationContext, check_recovery_distance
from drive_il.sim.experts import load_expert, query_scripted_expert
from drive_il.sim.steering_lag import check_expert_stability
from drive_il.sim.suites import SUITES, Suite
from drive_il.sim.tracks.catalog import load_track

type Context = SimulationContext | EnvContext

ENV_SUITE = Suite("env")


def create_simulation(
    settings: Settings, expert_drives_evaluation: bool = False
) -> Simulation[SimulationContext]:
    """Return both contexts of the built-in simulator, and load the expert."""
    training, evaluation = create_training_context(settings), create_evaluation_context(settings)
    if expert_drives_evaluation and not is_user_code(settings.expert):
        check_expert_stability(evaluation.suite, settings.recovery_m)
    return Simulation(training, evaluation, load_expert(settings.expert))


def create_env_simulation(settings: Settings, env: UserEnv) -> Simulation[EnvContext]:
    """Check `env` with a short drive, and return both contexts. Its `info` has the labels."""
    conditions = settings.sim.conditions.get_overrides()
    replaced = {
        "expert": is_user_code(settings.expert),
        "sim.suite": settings.sim.suite != SimConfig().suite,
        "sim.tracks": settings.sim.tracks,
        "eval.suite": settings.eval.suite,
        "eval.tracks": settings.eval.tracks,
    } | {name: name != "gust_rad" for name in conditions | settings.eval_conditions}
    if names := [name for name, is_set in replaced.items() if is_set]:
        raise ConfigError(f"{names[0]} is for the built-in simulator, which env replaces")
    env.description.camera.require_same(settings.camera, "the env's")
    check_env(env, needs_side_cameras=env.needs_labels and bool(settings.side_cameras_m))
    suites = ENV_SUITE.copy_with_overrides(conditions), create_evaluation_suite(settings)
    training, evaluation = (EnvContext(env, suite, settings.sim.episode_steps) for suite in suites)
    return Simulation(training, evaluation, query_scripted_expert)


def create_training_context(settings: Settings) -> SimulationContext:
    trainable = {name: suite for name, suite in SUITES.items() if not suite.racetracks}
    suite = look_up_option("suite to train in", settings.sim.suite, trainable)
    suite = suite.copy_with_overrides(settings.sim.conditions.get_overrides())
    context = _create_context(settings, suite, settings.sim.tracks)
    if not is_user_code(settings.expert):
        check_expert_stability(suite, settings.recovery_m)
    return context


def create_evaluation_context(settings: Settings) -> SimulationContext:
    return _create_context(settings, create_evaluation_suite(settings), settings.eval.tracks)


def create_evaluation_suite(settings: Settings) -> Suite:
    suite = ENV_SUITE if settings.env else look_up_option("suite", settings.eval_suite, SUITES)
    return suite.copy_with_overrides(settings.eval_conditions)


def create_redrive_suite(settings: Settings) -> Suite:
    """It has the gusts of `standard`, because a recorded drive alone tests no recovery."""
    conditions = settings.sim.conditions.get_overrides() | settings.eval.conditions.get_overrides()
    if others := [name for name in conditions if name != "gust_rad"]:
        raise ConfigError(f"{others[0]} is a condition of the simulator, and this is a recording")
    return Suite("re-drive", gust_rad=SUITES["standard"].gust_rad).copy_with_overrides(conditions)


def get_augmentation(settings: Settings) -> Augmentation:
    return Augmentation(settings.side_views, settings.augment, settings.recovery_m)


def get_evaluation_defaults(settings: Settings, is_recording: bool) -> EvaluationDefaults:
    """Return what `eval` inherits from a run with these settings."""
    conditions = settings.sim.conditions.get_overrides() | settings.eval_conditions
    return EvaluationDefaults(
        trained_in="env" if settings.env else "recording" if is_recording else "simulator",
        seed=settings.seed,
        suite=settings.sim.suite,
        # With `eval.suite`, the run's evaluation did not use its training conditions either.
        conditions=Conditions() if settings.eval.suite else settings.sim.conditions,
        recovery_m=settings.recovery_m,
        cars=settings.sim.cars,
        episode_steps=settings.sim.episode_steps,
        redrive_gust_rad=conditions.get("gust_rad"),
    )


def select_kernel_device(settings: Settings) -> torch.device:
    """Return the device that simulates and augments. It is the CPU without `cuda_kernels`."""
    device = select_device(settings.device)
    return device if settings.cuda_kernels else torch.device("cpu")


def _create_context(settings: Settings, suite: Suite, tracks: Sequence[str]) -> SimulationContext:
    check_recovery_distance(settings.recovery_m)
    device, loaded = select_kernel_device(settings), [load_track(name) for name in tracks]
    # A user's backbone may keep state. On a GPU, one fleet after another keeps the device busy.
    is_thread_safe = device.type == "cpu" and not is_user_code(settings.network.backbone)
    return SimulationContext(
        suite,
        settings.camera,
        settings.recovery_m,
        device,
        settings.sim.cars,
        loaded,
        is_thread_safe,
    )
