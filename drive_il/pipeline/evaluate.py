"""`drive_il.evaluate`, and the implementation that it shares with `drive-il eval`."""

import json
from dataclasses import replace
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any, NamedTuple

from drive_il.config.camera import Camera
from drive_il.config.loading import Layer, flatten_layers
from drive_il.config.settings import Settings
from drive_il.config.user_code import Source
from drive_il.envs.user_env import open_env
from drive_il.evaluation.suite import evaluate_suite
from drive_il.pipeline.contexts import Context, create_env_simulation, create_evaluation_context
from drive_il.pipeline.evaluation_request import EvaluationRequest
from drive_il.pipeline.fingerprints.user_code import UserCode
from drive_il.pipeline.policy_source import load_policy_source
from drive_il.policy.car_conversion import convert_policy
from drive_il.policy.evaluation_defaults import EvaluationDefaults
from drive_il.policy.loading import LoadedPolicy, PolicySource, is_code_reference
from drive_il.runtime.errors import ConfigError
from drive_il.sim.suites import CONTROL_HZ


class _DefaultSuite(str):
    """Distinguishes the default of `suite` from the caller's choice of the same suite."""


_STANDARD, _DEFAULT_KM = _DefaultSuite("standard"), 100
# The settings and sections that have an effect on an evaluation.
_SETTINGS = ("eval", "sim.cars", "sim.episode_steps", "recovery_m", "camera", "data", "env")
_SETTINGS_PREFIXES = tuple(
    f"{name}." for name in (*_SETTINGS, "network.backbone", "threads", "cuda_kernels")
)


class Evaluation(NamedTuple):
    """The dict of `eval --json`, and the settings that it was measured with."""

    metrics: dict[str, Any]
    settings: Settings


def evaluate(
    policy: PolicySource,
    suite: str | None = _STANDARD,
    km: float | None = _DEFAULT_KM,
    seed: int | None = 0,
    camera: Camera | Layer | None = None,
    *,
    env: Source | None = None,
    out: str | PathLike[str] | None = None,
    device: str = "auto",
    backbone: Source | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Drive `policy` in closed loop, and return the dict of `drive-il eval --json`.

    Args:
        policy: A `Policy`, a run, a `.safetensors` or `.onnx` file, `file.py:name`, or a callable
            from (N, H, W, 3) uint8 RGB frames to (N,) steering in [-1, 1], positive right. A
            callable with a parameter `is_reset` also gets the (N,) mask of cars that start anew.
        suite: `standard`, `calm`, `hard` or `highway-env`. None: that of the policy's run.
        km: The distance. None: `eval.laps` on `highway-env`, and otherwise 100.
        seed: Selects the tracks. None: that of the policy's run.
        camera: By default the policy's own, else the env's, else `Camera()`.
        env: A Gymnasium id, `file.py:name` or a callable that returns an env. It replaces `suite`.
        out: A new or empty directory for the metrics, a report and a video. With `data`, a new
            `.png` file for the plot.
        device: For a run or a `.safetensors` file. An object stays on its own device.
        backbone: As for `load_policy`.
        settings: Such as `eval={"pushes": 0}`, `threads=1`, or `data=` for a recording.

    Raises:
        InputError: An argument is invalid, or the policy or the env breaks its contract.
    """
    arguments = {"seed": seed, "camera": camera, "env": env, "network.backbone": backbone}
    arguments["eval.suite"] = None if suite is _STANDARD else suite
    overrides = flatten_layers({k: v for k, v in arguments.items() if v is not None}, settings)
    for name in flatten_layers(settings):
        if not f"{name}.".startswith(_SETTINGS_PREFIXES):
            raise ConfigError(f"evaluate has no setting {name!r}; it takes {', '.join(_SETTINGS)}")
    fallbacks = {"eval.suite": str(suite)} if suite is _STANDARD else {}
    directory = None if out is None else Path(out).expanduser()
    request = EvaluationRequest(
        policy, overrides | {"device": str(device)}, (), fallbacks, directory
    )
    has_other_distance = "eval.laps" in overrides or request.is_on_recording
    if km is not None and not (km == _DEFAULT_KM and has_other_distance):
        request = replace(request, overrides={"eval.km": km, **request.overrides})
    request.check()
    return json.loads(json.dumps(execute_evaluation(request).metrics))  # intervals become lists


def execute_evaluation(request: EvaluationRequest) -> Evaluation:
    """Evaluate a checked `request`: on a recording, in a user's env, or in our simulator."""
    code = request.settings.code
    if isinstance(source := request.source, str | PathLike) and is_code_reference(source):
        code = code | {"policy": fspath(source)}
    with UserCode(code), open_env(request.settings.env, needs_labels=False) as env:
        loaded = load_policy_source(source, request.settings, request.overrides)
        defaults = loaded.metadata.evaluation_defaults or EvaluationDefaults()
        if request.is_on_recording:
            from drive_il.pipeline.evaluate_recordings import evaluate_recordings

            settings = request.resolve_for_recording(defaults)
            return Evaluation(evaluate_recordings(loaded, request, settings), settings)
        context: Context
        if env:
            settings = request.resolve_for_env(defaults, env.description.camera)
            loaded.require_camera(env.description.camera, "the env's ")
            loaded.history.require_rate(env.description.control_hz, "the env")
            context = create_env_simulation(settings, env).evaluation
        else:
            settings = request.resolve_for_simulator(defaults, loaded.metadata.camera or Camera())
            loaded.require_camera(settings.camera)
            loaded.history.require_rate(CONTROL_HZ, "the simulator")
            context = create_evaluation_context(settings)
            is_thread_safe = context.is_thread_safe and loaded.is_thread_safe
            context = replace(context, is_thread_safe=is_thread_safe)
        return Evaluation(_evaluate_in_context(loaded, context, request, settings), settings)


def _evaluate_in_context(
    loaded: LoadedPolicy, context: Context, request: EvaluationRequest, settings: Settings
) -> dict[str, Any]:
    _check_effective_overrides(request.overrides, settings, context.suite.racetracks)
    policy = convert_policy(loaded.policy, loaded.metadata.car, context.car)
    tracks, by_km = loaded.metadata.trained_tracks, "eval.km" in request.overrides
    drive_suite = partial(
        evaluate_suite, policy, context, settings.eval, settings.seed, tracks, by_km
    )
    if not request.out:
        return {"suite": context.suite.name, **drive_suite().to_dict()}

    from drive_il.pipeline import evaluation_directory  # it imports Matplotlib and PyAV

    with evaluation_directory.create_directory(request.out):
        result = drive_suite(evaluation_directory.count_clips(settings.eval))
        return evaluation_directory.write_results(request.out, loaded, context, result, settings)


def _check_effective_overrides(overrides: Layer, settings: Settings, has_laps: bool) -> None:
    """Raise `ConfigError` for an override that would have no effect."""
    if "eval.laps" in overrides and ("eval.km" in overrides or not has_laps):
        raise ConfigError("--laps requires --suite highway-env, and excludes --km")
    if "sim.cars" in overrides and has_laps and not settings.eval.pushes:
        raise ConfigError(
            "--sim.cars has no effect with --suite highway-env and --eval.pushes 0: "
            "highway-env steps one car at a time"
        )
    if settings.env and overrides.get("eval.pushes"):
        raise ConfigError("eval.pushes must be 0 with env, whose car cannot be displaced")
    if "sim.episode_steps" in overrides and not settings.env:
        raise ConfigError("sim.episode_steps requires env")
