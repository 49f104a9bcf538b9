"""Time this checkout against another release, through public interfaces only.

The two alternate, and every measurement is a process of its own. Peak memory is the summed PSS of
its process tree, so this needs Linux, and psutil, which the `dev` extra installs.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout, suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

PARTS = ("env", "make_vec", "collect", "eval", "run", "ablate")
MEMORY_INTERVAL_S = 0.25
WARMUP_STEPS = 5
STOCK_STEPS = 500


class Release(NamedTuple):
    """An interpreter, and the checkout that it imports drive_il from if that is not installed."""

    python: str
    checkout: Path | None


class Measurement(NamedTuple):
    seconds: float
    peak_bytes: int


class Row(NamedTuple):
    """One comparison. Its rate is `amount` per second, or its seconds if `amount` is None."""

    label: str
    measure: Callable[[Release], Measurement]
    amount: float | None = None
    unit: str = "s"
    stock_size: tuple[int, int] | None = None  # the frame size of a run of stock highway-env


CURRENT = Release(sys.executable, Path(__file__).resolve().parents[1])


def main() -> None:
    options = parse_options()
    path = options.release.absolute()  # resolving a symbolic link would leave its virtualenv
    other = Release(sys.executable, path) if path.is_dir() else Release(str(path), None)
    for release in (other, CURRENT):
        _, source = run_python(release, ["-c", "import drive_il; print(drive_il.__path__[0])"])
        print(f"{'current' if release is CURRENT else 'other'}: {source.strip()}", file=sys.stderr)
    if not options.no_compile:
        run_python(CURRENT, ["-m", "drive_il", "doctor", "--compile", f"--device={options.device}"])
    with tempfile.TemporaryDirectory(prefix="drive-il-") as directory:
        for row in list_rows(options, other, Path(directory)):
            result = compare_releases(row, other, options.repeats)
            print(json.dumps(result) if options.json else format_result(result), flush=True)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("release", type=Path, help="the other release's Python, or the directory of its checkout")
    add("--only", nargs="+", choices=PARTS, default=PARTS, help="the parts to time")
    add("--suites", nargs="+", default=["standard", "hard"], help="not for run and ablate")
    add("--sizes", nargs="+", type=parse_size, default=[(128, 48)], help="such as 200x66")
    add("--repeats", type=int, default=1, help="the median is reported")
    add("--device", default="cpu", help="of the commands")
    add("--steering", choices=["zero", "expert"], default="zero", help="the envs' actions")
    add("--env-steps", type=int, default=2000, help="of one env")
    add("--cars", type=int, default=128, help="of make_vec")
    add("--vector-steps", type=int, default=400, help="of make_vec")
    add("--frames", type=int, default=100_000, help="of collect")
    add("--km", type=float, default=1000, help="of eval")
    add("--policy", type=Path, help="a run of the other release, for eval; else one is trained")
    add("--config", type=Path, help="a YAML file for run, ablate and the policy for eval")
    add("--study", default="side-cameras", help="a name, or an absolute path")
    add("--seeds", type=int, help="of the study; else its own")
    add("--no-compile", action="store_true", help="the current kernels are already cached")
    add("--json", action="store_true", help="print one JSON object per row")
    options = parser.parse_args()
    if not options.release.exists():
        parser.error(f"{options.release} does not exist")
    if options.policy and len(options.sizes) > 1:
        parser.error("--policy has one frame size, so --sizes must be that size")
    return options


def parse_size(text: str) -> tuple[int, int]:
    width, height = map(int, text.split("x"))
    return width, height


def list_rows(options: argparse.Namespace, other: Release, directory: Path) -> Iterator[Row]:
    device = f"--device={options.device}"
    config = [f"--config={options.config.resolve()}"] if options.config else []
    for size, part in product(options.sizes, options.only):
        name = f"{part}, {size[0]}×{size[1]}"
        flags = [device, f"--camera.width={size[0]}", f"--camera.height={size[1]}"]
        if part in ("run", "ablate"):
            seeds = [f"--seeds={options.seeds}"] if options.seeds else []
            command = ["run"] if part == "run" else ["ablate", options.study, *seeds]
            yield Row(name, partial(time_command, [*command, *config, *flags, "--out=output"]))
            continue
        policy = (options.policy or directory / f"policy-{size[0]}x{size[1]}").resolve()
        if part == "eval" and not options.policy:
            time_command(["run", "--config=quick", *config, *flags, f"--out={policy}"], other)
        for suite in options.suites:
            label = f"{name}, {suite}"
            if part == "eval":
                command = ["eval", str(policy), device, f"--suite={suite}", f"--km={options.km}"]
                yield Row(label, partial(time_command, command), options.km, "km/s")
            elif part == "collect":
                command, count = ["collect", *flags, f"--suite={suite}"], options.frames
                measure = partial(time_command, [*command, f"--frames={count}", "--out=output"])
                yield Row(label, measure, count, "frames/s", size)
                measure = partial(time_function, time_collect, [command, count])
                yield Row(f"{label}, without start-up", measure, count, "frames/s", size)
            else:
                cars = options.cars if part == "make_vec" else None
                step_count = options.vector_steps if cars else options.env_steps
                arguments = [suite, size, cars, step_count, options.steering == "expert"]
                measure = partial(time_function, time_env, arguments)
                yield Row(label, measure, step_count * (cars or 1), "frames/s", size)


def compare_releases(row: Row, other: Release, repeats: int) -> dict[str, Any]:
    """Return each release's median value and largest peak memory, and the speedups."""
    samples = [(row.measure(other), row.measure(CURRENT)) for _ in range(repeats)]
    result: dict[str, Any] = {"label": row.label, "unit": row.unit}
    for name, measurements in zip(("other", "current"), zip(*samples, strict=True), strict=True):
        seconds = statistics.median(measurement.seconds for measurement in measurements)
        result[name] = {
            "seconds": seconds,
            "value": row.amount / seconds if row.amount else seconds,
            "peak_bytes": max(measurement.peak_bytes for measurement in measurements),
        }
    result["speedup"] = result["other"]["seconds"] / result["current"]["seconds"]
    if row.stock_size:
        stock = time_function(time_stock_env, [row.stock_size], CURRENT)
        result["stock_frames_per_s"] = STOCK_STEPS / stock.seconds
    return result


def format_result(result: dict[str, Any]) -> str:
    other, current = (
        f"{result[name]['value']:,.2f} {result['unit']} ({result[name]['peak_bytes'] / 1e9:.2f} GB)"
        for name in ("other", "current")
    )
    text = f"{result['label']}: {other} -> {current}: {result['speedup']:.2f}×"
    if stock := result.get("stock_frames_per_s"):
        ratios = " -> ".join(f"{result[n]['value'] / stock:.1f}×" for n in ("other", "current"))
        text += f"; against stock highway-env at {stock:,.0f} frames/s: {ratios}"
    return text


def time_command(arguments: list[str], release: Release) -> Measurement:
    """Time a `drive-il` command, including its start-up."""
    return run_python(release, ["-m", "drive_il", *arguments])[0]


def time_function(function: Callable[..., float], arguments: Any, release: Release) -> Measurement:
    """Call one of this file's functions in a process of `release`. It returns the seconds."""
    child_arguments = [str(Path(__file__).resolve()), "--call", function.__name__]
    measurement, output = run_python(release, [*child_arguments, json.dumps(arguments)])
    return measurement._replace(seconds=float(output.splitlines()[-1]))


def run_python(release: Release, arguments: list[str]) -> tuple[Measurement, str]:
    """Run Python in a temporary directory. Return its wall time, peak memory and output."""
    environment = os.environ | {"PYTHONPATH": str(release.checkout or "")}
    with (
        tempfile.TemporaryDirectory(prefix="drive-il-") as directory,
        tempfile.TemporaryFile("w+") as stdout,
        tempfile.TemporaryFile("w+") as stderr,
    ):
        start_time, peak_bytes, command = time.perf_counter(), 0, [release.python, *arguments]
        options = {"cwd": directory, "env": environment, "stdout": stdout, "stderr": stderr}
        with subprocess.Popen(command, **options) as process:
            while process.poll() is None:
                peak_bytes = max(peak_bytes, read_tree_pss(process.pid))
                with suppress(subprocess.TimeoutExpired):
                    process.wait(MEMORY_INTERVAL_S)
        seconds = time.perf_counter() - start_time
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode:
            sys.exit(f"{stderr.read()}{command} exited with status {process.returncode}")
        return Measurement(seconds, peak_bytes), stdout.read()


def read_tree_pss(pid: int) -> int:
    """Return the memory of a process and its descendants, counting each shared page once."""
    import psutil  # the other release's Python also runs this file, and may lack it

    total_bytes = 0
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):  # it has exited
                total_bytes += process.memory_full_info().pss
    return total_bytes


def time_env(suite: str, size: list[int], cars: int | None, steps: int, is_expert: bool) -> float:
    """Step a vector env of `cars`, or one env on the racetrack, as `drive-il bench` does."""
    import gymnasium

    import drive_il

    options = {"suite": suite, "camera": drive_il.Camera(width=size[0], height=size[1])}
    if cars:
        return time_steps(gymnasium.make_vec("DriveIL-v0", cars, **options), steps, is_expert)
    return time_steps(gymnasium.make("DriveIL-v0", track="racetrack", **options), steps, is_expert)


def time_stock_env(size: list[int]) -> float:
    from drive_il import Camera
    from drive_il.bench.simulation import create_stock_env

    return time_steps(create_stock_env(Camera(width=size[0], height=size[1])), STOCK_STEPS, False)


def time_steps(env: Any, step_count: int, is_expert: bool) -> float:
    """A vector env's autoresets are timed, and a single env's resets are not."""
    import numpy as np

    (_, info), durations = env.reset(seed=0), []
    for _ in range(WARMUP_STEPS + step_count):
        action = np.zeros(env.action_space.shape, np.float32)
        if is_expert:
            action[..., 0] = info["expert_steering"]
        start_time = time.perf_counter()
        _, _, terminated, truncated, info = env.step(action)
        durations.append(time.perf_counter() - start_time)
        if action.ndim == 1 and (terminated or truncated):
            _, info = env.reset()
    return sum(durations[WARMUP_STEPS:])


def time_collect(command: list[str], frame_count: int) -> float:
    """Time `collect` in a process that has already run a small one."""
    from drive_il.cli.main import main as run_command

    for name, count in (("warm-up", 256), ("output", frame_count)):
        start_time = time.perf_counter()
        with redirect_stdout(sys.stderr):
            if status := run_command([*command, f"--frames={count}", f"--out={name}"]):
                sys.exit(status)
    return time.perf_counter() - start_time


if __name__ == "__main__":
    if sys.argv[1:2] == ["--call"]:
        print(globals()[sys.argv[2]](*json.loads(sys.argv[3])))
    else:
        main()
