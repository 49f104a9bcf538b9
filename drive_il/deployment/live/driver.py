"""The loop that answers a live simulator's frames with a policy's steering."""

import gc
import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

from drive_il.config.live import LiveOptions
from drive_il.deployment.live.link import Link, print_status
from drive_il.deployment.live.pilot import Pilot, get_frame_size
from drive_il.deployment.live.recorder import Recorder, record_dataset
from drive_il.deployment.live.registry import SIMULATORS
from drive_il.deployment.live.speed_controller import SpeedController
from drive_il.deployment.live.summary import DriveSummary
from drive_il.importers.registry import FORMATS
from drive_il.importers.timeline import PAUSE_S
from drive_il.policy.loading import LoadedPolicy


def drive_simulator(
    policy: LoadedPolicy,
    options: LiveOptions,
    record_directory: Path | None = None,
    should_stop: Callable[[], bool] = lambda: False,
) -> dict[str, Any]:
    """Drive until `should_stop()` or a limit in `options`, and return the JSON of `drive-il drive`.

    Args:
        options: From `resolve_options`.
        record_directory: A new or empty directory for a dataset of the answered frames.
    """
    simulator = SIMULATORS[options.simulator]
    rig = simulator.select_rig(policy.metadata.camera, policy.metadata.car)
    rig = rig._replace(frame_size=get_frame_size(policy))
    pilot, typical_mps = Pilot(policy, rig.car), FORMATS[simulator.log_format].defaults.speed_mps
    speed = SpeedController(options.speed_mps or typical_mps, typical_mps)
    with ExitStack() as stack:
        enter, recorder = stack.enter_context, None
        if record_directory:
            recorder = enter(record_dataset(record_directory, simulator.log_format, rig))
        gc.freeze()  # a full collection of torch's objects would delay a frame by 100 ms or more
        stack.callback(gc.unfreeze)
        link = enter(simulator.open_link(options, rig))
        summary = _answer_frames(link, pilot, speed, recorder, options, should_stop)
    dataset = str(record_directory.resolve()) if record_directory and summary.frame_count else None
    metrics = summary.to_dict() | asdict(link.stats)
    return {"simulator": options.simulator, **metrics, "dataset": dataset}


def _answer_frames(
    link: Link,
    pilot: Pilot,
    speed: SpeedController,
    recorder: Recorder | None,
    options: LiveOptions,
    should_stop: Callable[[], bool],
) -> DriveSummary:
    summary, steering, deadline_s = DriveSummary(), 0.0, math.inf
    previous_s, elapsed_s = math.inf, 0.0
    while not (should_stop() or summary.frame_count == options.max_frames):
        telemetry = link.receive_telemetry()
        if time.perf_counter() > deadline_s:
            break
        if not telemetry:
            continue
        pilot.is_reset |= telemetry.is_reset
        telemetry = telemetry._replace(is_reset=pilot.is_reset)  # pending across damaged images
        if (answer := pilot.compute_steering(telemetry.image, telemetry.time_s)) is not None:
            steering = answer
        throttle = speed.compute_throttle(telemetry.speed_mps)
        latency_s = time.perf_counter() - telemetry.received_s  # the send may yield to the peer
        link.send_controls(steering, throttle)
        if answer is None:
            link.stats.count_unreadable("its image is damaged")
            continue
        deadline_s = min(deadline_s, telemetry.received_s + (options.duration_s or math.inf))
        step_s, previous_s = max(telemetry.time_s - previous_s, 0.0), telemetry.time_s
        elapsed_s += step_s
        summary.add_frame(telemetry, steering, step_s if step_s <= PAUSE_S else 0.0, latency_s)
        if recorder:
            recorder.add_frame(telemetry, steering, elapsed_s)
        if telemetry.is_intervention:
            print_status(f"intervention at {elapsed_s:.1f} s")
    return summary
