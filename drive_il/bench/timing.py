"""Time one case, in a dedicated process."""

import gc
import io
import resource
import statistics
import tempfile
import timeit
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from importlib import import_module
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from drive_il.bench.commands import get_peak_bytes
from drive_il.bench.plan import WORKLOADS, Case
from drive_il.config.settings import Settings
from drive_il.pipeline.contexts import create_training_context
from drive_il.policy.policy import Policy
from drive_il.runtime.devices import select_device, set_thread_count
from drive_il.runtime.seeds import Purpose, SeedStream
from drive_il.training.initialization import create_policy

STREAM = SeedStream(0, Purpose.VALIDATION, "bench")
REPEATS = 3
_DISTINCT_FRAMES = 64


def time_case(name: str, case: Case, directory: Path) -> tuple[dict[str, float], int]:
    """Time `case` of the workload `name`, with `directory` as scratch space.

    Returns:
        Each timer's median seconds per unit over interleaved repeats, and the peak memory in
        bytes before any baseline ran.
    """
    set_thread_count(case.settings.threads)
    module, _, function = WORKLOADS[name].prepare.partition(":")
    prepare = getattr(import_module(f"drive_il.bench.{module}"), function)
    with redirect_stderr(io.StringIO()), redirect_stdout(io.StringIO()):  # the progress bars
        # The median of repeats excludes the first call, but a slow case is timed only once.
        if case.is_slow and 0 < (amount := WORKLOADS[name].warmup_amount) < case.amount:
            with tempfile.TemporaryDirectory(dir=directory) as scratch:
                prepare(case._replace(amount=amount), Path(scratch))["ours"]()
        timers = prepare(case, directory)
        samples, peak_bytes = {label: list[float]() for label in timers}, 0
        for _ in range(1 if case.is_slow else REPEATS):
            for label, timer in timers.items():
                samples[label].append(timer())
                usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
                peak_bytes = peak_bytes or max(map(get_peak_bytes, usages))
    return {label: statistics.median(seconds) for label, seconds in samples.items()}, peak_bytes


def create_timer(run: Callable[[], object], units: float, calls: int = 1) -> Callable[[], float]:
    """Return a timer: it calls `run` `calls` times, and returns seconds / (`units` · `calls`)."""
    return lambda: timeit.timeit(run, gc.enable, number=calls) / (units * calls)


def create_untrained_policy(settings: Settings) -> Policy:
    """Return a policy on `settings.device`. Its random weights do not affect the timings."""
    policy = create_policy(settings.camera, settings.network, STREAM)
    return policy.to(select_device(settings.device))


def render_frames(settings: Settings, count: int) -> NDArray[np.uint8]:
    """Return (`count`, H, W, 3) simulated frames, which repeat after `_DISTINCT_FRAMES`."""
    fleet = create_training_context(settings).create_fleet(STREAM, min(count, _DISTINCT_FRAMES), 4)
    frames = fleet.observe().frames.numpy(force=True)
    return np.resize(frames, (count, *settings.camera.frame_shape))
