"""Benchmark `drive_il.evaluate` on one network as our policy, as an ONNX file and as a callable."""

import math
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from drive_il.bench.plan import Case, Timers
from drive_il.bench.timing import STREAM, create_timer, create_untrained_policy, render_frames
from drive_il.deployment.export import INPUT_NAME, OUTPUT_NAMES, export_onnx
from drive_il.evaluation.driving import EPISODE_M
from drive_il.pipeline.contexts import create_evaluation_context
from drive_il.pipeline.evaluate import evaluate
from drive_il.policy.loading import PolicySource
from drive_il.policy.storage import save_policy
from drive_il.runtime.parallelism import get_thread_count

MODEL_SAMPLE_STEPS = 100
_MIN_KM = 0.01  # of `eval.km`


def prepare_evaluate(case: Case, directory: Path) -> Timers:
    """Each form's time includes its loading. The baselines' exclude their model's own time.

    That is the time of the model alone, on as many frames in batches of a fleet's size.
    """
    settings, policy = case.settings, create_untrained_policy(case.settings)
    save_policy(policy, own_path := directory / "policy.safetensors")
    export_onnx(create_untrained_policy(settings).cpu(), onnx_path := directory / "policy.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = get_thread_count()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(onnx_path, options, providers=["CPUExecutionProvider"])
    fleets = create_evaluation_context(settings).create_simulators(STREAM, case.amount, EPISODE_M)
    frames = render_frames(settings, fleets.count_cars_before(1))
    stacks = frames
    if policy.history.stack_shape:
        stacks = np.stack([frames] * policy.history.frame_count, axis=1)
    rollout_policy = policy.start_rollout()

    def steer(frames: NDArray[np.uint8], is_reset: NDArray[np.bool_] | None = None) -> object:
        return rollout_policy.steer(frames, is_reset)

    def time_form(source: PolicySource) -> Callable[[], float]:
        run = partial(
            evaluate,
            source,
            settings.sim.suite,
            max(case.amount / 1000, _MIN_KM),
            camera=settings.camera,
            device=settings.device,
            threads=settings.threads,
            sim={"cars": settings.sim.cars},
            eval={"pushes": 0},
        )
        return create_timer(run, 1)

    def subtract_model(
        source: PolicySource, run_model: Callable[[], object]
    ) -> Callable[[], float]:
        fraction = MODEL_SAMPLE_STEPS / math.ceil(case.amount / len(frames))
        timer = time_form(source)
        return lambda: timer() - timeit.timeit(run_model, number=MODEL_SAMPLE_STEPS) / fraction

    run_onnx = partial(session.run, [OUTPUT_NAMES[0]], {INPUT_NAME: stacks})
    return {
        "ours": time_form(own_path),
        "ONNX, less the model": subtract_model(onnx_path, run_onnx),
        "a callable, less the model": subtract_model(steer, partial(steer, frames)),
    }
