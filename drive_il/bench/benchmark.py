"""Run the benchmark. It does not import torch, which would add to its children's peak memory."""

import json
import multiprocessing
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from drive_il.bench import commands
from drive_il.bench.plan import PARTS, WORKLOADS, Case
from drive_il.config.settings import Settings
from drive_il.runtime.processes import Worker

Row = dict[str, Any]


def run_benchmark(
    settings: Settings, only: Sequence[str], log: Path | None, driving: bool
) -> dict[str, Any]:
    """Return the `machine`, and the `rows` of timings.

    Args:
        only: Names in `PARTS`. If empty: `import` with `log`, none with `driving`, otherwise all.
        log: The user's log, for `import`.
        driving: Add the results of `commands.time_training_runs`.
    """
    flags = f"--device={settings.device}", f"--threads={json.dumps(settings.threads)}"
    doctor = commands.time_python(["-m", "drive_il", "doctor", "--no-checks", "--json", *flags])
    result: dict[str, Any] = {"machine": json.loads(doctor.stdout), "rows": []}
    for part in only or (["import"] if log else [] if driving else PARTS):
        for row in _measure_part(part, settings, log):
            print(f"{part}: {row['case']}", file=sys.stderr)
            result["rows"].append(row)
    if driving:
        with tempfile.TemporaryDirectory(prefix="drive-il-") as directory:
            result |= commands.time_training_runs(settings, Path(directory))
    return result


def create_row(part: str, case: str, unit: str, seconds: Mapping[str, float], peak: int) -> Row:
    """Convert `seconds` per unit, ours first, to `unit`: s or a rate. `peak` is in bytes."""
    power = 1 if unit == "s" else -1
    (_, own_s), *baselines = seconds.items()
    return {
        "work": part,
        "case": case,
        "value": own_s**power,
        "unit": unit,
        "peak_memory_bytes": peak,
        "peers": [{"name": name, "value": s**power, "speedup": s / own_s} for name, s in baselines],
    }


def _measure_part(part: str, settings: Settings, log: Path | None) -> Iterator[Row]:
    if part == "start":
        for label, (seconds, peak_bytes, _), baselines in commands.time_startup():
            yield create_row(part, label, "s", {"ours": seconds} | baselines, peak_bytes)
    elif part == "commands":
        with tempfile.TemporaryDirectory(prefix="drive-il-") as path:
            for label, (seconds, peak_bytes, _) in commands.time_commands(settings, Path(path)):
                yield create_row(part, label, "s", {"ours": seconds}, peak_bytes)
    else:
        user_cases = [Case(str(log), settings, 1, source=log)] if log and part == "import" else []
        for case in user_cases or WORKLOADS[part].list_cases(dict(settings)):
            yield create_row(part, case.label, WORKLOADS[part].unit, *_time_in_worker(part, case))


def _time_in_worker(name: str, case: Case) -> tuple[dict[str, float], int]:
    multiprocessing.set_forkserver_preload(["drive_il.bench.timing"])  # to import torch only once
    with (
        tempfile.TemporaryDirectory(prefix="drive-il-") as directory,
        Worker(_time_case, "forkserver") as worker,
    ):
        return worker.submit(name, case, Path(directory)).result()


def _time_case(name: str, case: Case, directory: Path) -> tuple[dict[str, float], int]:
    from drive_il.bench.timing import time_case

    return time_case(name, case, directory)
