"""Benchmark `side_view` against an OpenCV loop, and `policy.steer` against its ONNX export."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

from drive_il.augment.homography import compute_homographies
from drive_il.augment.warp import side_view
from drive_il.bench.plan import Case, Timers
from drive_il.bench.timing import STREAM, create_timer, create_untrained_policy, render_frames
from drive_il.deployment.export import INPUT_NAME, export_onnx


def prepare_side_view(case: Case, directory: Path) -> Timers:
    """Warp batches. The baseline has precomputed matrices, and warps the sky as ground."""
    camera, frames = case.settings.camera, render_frames(case.settings, case.batch_size)
    offset_m, yaw_rad = STREAM.rng().uniform(-1, 1, (2, len(frames))) * [[0.8], [0.1]]
    _, matrices = compute_homographies(camera, offset_m, yaw_rad, np.zeros(len(frames), bool))[-1]
    size, flags = (camera.width, camera.height), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP

    def warp_with_opencv() -> object:
        pairs = zip(frames, matrices, strict=True)
        return np.stack(
            [cv2.warpPerspective(f, m, size, None, flags, cv2.BORDER_REPLICATE) for f, m in pairs]
        )

    warp = partial(side_view, frames, camera, offset_m, yaw_rad)
    return _create_timers(case, {"ours": warp, "a cv2.warpPerspective loop": warp_with_opencv})


def prepare_steer(case: Case, directory: Path) -> Timers:
    """Steer from batches of NumPy frames. The export runs on the CPU."""
    settings, frames = case.settings, render_frames(case.settings, case.batch_size)
    export_onnx(create_untrained_policy(settings).cpu(), model := directory / "policy.onnx")
    options = onnxruntime.SessionOptions()
    # Threads that keep spinning would take cores from the next timer.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    steer = partial(create_untrained_policy(settings).steer, frames)
    exported = partial(session.run, None, {INPUT_NAME: frames})
    return _create_timers(case, {"ours": steer, "our ONNX export": exported})


def _create_timers(case: Case, functions: dict[str, Callable[[], object]]) -> Timers:
    calls = math.ceil(case.amount / case.batch_size)
    return {name: create_timer(run, case.batch_size, calls) for name, run in functions.items()}
