"""Time CLI commands as subprocesses. It does not import torch, which would add to their memory."""

import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from drive_il.config.loading import write_settings
from drive_il.config.settings import Settings
from drive_il.runtime.errors import DeviceError
from drive_il.runtime.processes import PROCESS_DIED_MESSAGE

Arguments = Sequence[str | Path]

_DRIVE_IL = ("-m", "drive_il")
_FIRST_FRAME = "import gymnasium; gymnasium.make('{}').reset()"


class Measurement(NamedTuple):
    """The wall time, peak memory and output of one process."""

    seconds: float
    peak_memory_bytes: int
    stdout: bytes


def get_peak_bytes(usage: resource.struct_rusage) -> int:
    """Return the largest process's peak RSS."""
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def time_python(arguments: Arguments, expected_status: int = 0) -> Measurement:
    """Run Python with `arguments`. If its exit status is not `expected_status`, exit with it."""
    start_time, command, pipe = time.perf_counter(), [sys.executable, *arguments], subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe if expected_status else None) as child:
        try:
            assert child.stdout
            stdout = child.stdout.read()
            _, wait_status, usage = os.wait4(child.pid, 0)
        except BaseException:
            child.terminate()
            raise
    if (exit_status := os.waitstatus_to_exitcode(wait_status)) < 0:
        raise DeviceError(f"a timed command failed: {PROCESS_DIED_MESSAGE}")
    if exit_status != expected_status:
        raise SystemExit(exit_status)  # the command has printed its error
    return Measurement(time.perf_counter() - start_time, get_peak_bytes(usage), stdout)


def time_startup() -> Iterator[tuple[str, Measurement, dict[str, float]]]:
    """Yield each startup case's label, its measurement, and its baselines' seconds."""
    yield "--help", time_python([*_DRIVE_IL, "--help"]), {}
    mistyped = "run", "--out=x", "--train.stpes=1"
    yield "a mistyped setting", time_python([*_DRIVE_IL, *mistyped], expected_status=2), {}
    measurement = time_python(["-c", _FIRST_FRAME.format("drive_il:DriveIL-v0")])
    stock = time_python(["-c", _FIRST_FRAME.format("highway_env:racetrack-v1")])
    yield "Python, to an env's first frame", measurement, {"stock racetrack-v1": stock.seconds}


def time_commands(settings: Settings, directory: Path) -> Iterator[tuple[str, Measurement]]:
    """Time the command of each pipeline stage, and `collect` and `eval` at ten times the size."""
    write_settings(settings, config := directory / "config.yaml")
    data, cloned, final = (directory / name for name in ("data", "cloned", "final"))
    frames, steps, km = settings.collect.frames, settings.train.steps, settings.eval.km
    minimal_eval = "--km=0.1", "--eval.laps=0.01", "--eval.pushes=0", "--eval.diagnosis_frames=0"
    flags = *minimal_eval, "--eval.video_s=1", "--config", config, "--data", data
    commands: dict[str, Arguments] = {
        f"collect, {n:,} frames": ("collect", "--config", config, f"--frames={n}", "--out", path)
        for n, path in ((frames, data), (10 * frames, directory / "large"))
    }
    commands[f"train, {steps:,} steps"] = "train", *flags, "--out", cloned
    one_round = "--policy", cloned, "--dagger.rounds=1"
    commands["dagger, one round"] = "dagger", *one_round, *flags, "--out", final
    for distance in (km, 10 * km):
        commands[f"eval, {distance:,g} km"] = "eval", final, "--config", config, f"--km={distance}"
    commands["export"] = "export", final, "--config", config, "--out", directory / "policy.onnx"
    return ((label, time_python([*_DRIVE_IL, *command])) for label, command in commands.items())


def time_training_runs(settings: Settings, directory: Path) -> dict[str, Any]:
    """Time and score `run`, its centre-only baseline, and DAgger from that baseline."""
    config, main, centre, dagger = (directory / name for name in ("all.yaml", "a", "b", "c"))
    write_settings(settings, config)
    rounds, results = f"--dagger.rounds={max(settings.dagger.rounds, 1)}", {}
    commands: dict[str, Arguments] = {
        "run": ("run", "--config", config, "--out", main),
        "centre_only": ("run", "--config", config, "--config", "centre-only", "--out", centre),
        "centre_only_dagger": ("dagger", "--policy", centre, rounds, "--out", dagger),
    }
    for name, command in commands.items():
        seconds, peak_bytes, stdout = time_python([*_DRIVE_IL, *command, "--json"])
        suites = json.loads(stdout)["suites"]
        results[name] = {"seconds": seconds, "peak_memory_bytes": peak_bytes, "suites": suites}
    return results
