"""Fill Numba's on-disk cache, so that a first job does not wait for the compiler."""

import io
import tempfile
from contextlib import redirect_stderr
from pathlib import Path

import gymnasium
import numpy as np

from drive_il.augment.warp import side_view
from drive_il.config.loading import build_settings
from drive_il.pipeline.checks import prepare_run
from drive_il.pipeline.stages import plan_evaluation, run_stages
from drive_il.training.trainer import TrainerOptions

_MINIMAL_RUN = {
    "device": "cpu",
    "collect": {"frames": 64, "side_cameras_m": 0.8},
    "train": {"steps": 2, "batch_size": 8},
    "dagger": {"rounds": 1, "frames": 32, "steps": 2, "validation_km": 0.02},
    "eval": {"km": 0.05, "laps": 0.01, "pushes": 1, "diagnosis_frames": 0},
}


def compile_cpu_kernels() -> None:
    """Run every stage and both envs briefly. A kernel is compiled for the types of a real call."""
    for suite in ("standard", "hard"):
        settings = build_settings(_MINIMAL_RUN, {"sim.suite": suite})
        run, plan = prepare_run(settings, False), plan_evaluation(settings, is_recording=False)
        with (
            tempfile.TemporaryDirectory(prefix="drive-il-") as path,
            redirect_stderr(io.StringIO()),
        ):
            policy = run_stages(run, plan, Path(path), TrainerOptions()).selected.policy
        env = gymnasium.make("DriveIL-v0", suite=suite)
        env.reset(seed=0)
        env.step(np.zeros(1, np.float32))
        envs = gymnasium.make_vec("DriveIL-v0", 2, suite=suite)
        frames, _ = envs.reset(seed=0)
        envs.step(policy.steer(side_view(frames, settings.camera, 0.5))[:, None])
        policy.steer(frames[:1])
