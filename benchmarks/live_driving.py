"""The latency and the driving of `drive-il drive`, against the stand-ins of the tests.

Run it from the repository's root, as `python -m benchmarks.live_driving POLICY`. The command is a
process of its own. A round trip lasts from the first byte that the stand-in sends until it has
parsed the answer. docs/live-driving.md has the results.
"""

import argparse
import json
import subprocess
import sys
import tempfile

import numpy as np
import torch

from drive_il.policy.loading import load_any_policy
from tests.deployment.live.stand_ins import STAND_INS, find_free_port


def measure_drive(arguments, simulator, flags):
    """Return the command's summary, and the stand-in's own measurements."""
    camera = load_any_policy(arguments.policy).metadata.camera
    stand_in = STAND_INS[simulator](camera or {}, find_free_port(), seed=arguments.seed)
    message_bytes = len(stand_in.format_telemetry())
    command = [sys.executable, "-m", "drive_il", "drive", arguments.policy, "--json", *flags]
    command += [f"--simulator={simulator}", f"--port={stand_in.port}"]
    command += [f"--max-frames={arguments.frames}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            with stand_in.connect():
                stand_in.drive(arguments.frames, arguments.pause_s)
            summary = json.loads(process.communicate()[0])
        finally:
            process.kill()
    percentiles = np.percentile(1000 * np.array(stand_in.latencies_s), [50, 99, 100]).round(2)
    return {
        "simulator": simulator,
        "is_recording": bool(flags),
        "message_bytes": message_bytes,
        "round_trip_ms": dict(zip(("median", "p99", "max"), percentiles.tolist(), strict=True)),
        "latency_ms": {key: round(value, 2) for key, value in summary["latency_ms"].items()},
        "km": round(stand_in.world.distance_m / 1000, 2),
        "mean_abs_offset_m": round(np.mean(stand_in.world.offsets_m), 3),
        "max_abs_offset_m": round(max(stand_in.world.offsets_m), 3),
        "interventions": summary["interventions"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", help="its camera sets the stand-ins' frame size")
    parser.add_argument("--simulators", nargs="+", choices=STAND_INS, default=list(STAND_INS))
    parser.add_argument("--frames", type=int, default=1000)
    parser.add_argument("--pause-s", type=float, default=0.005, help="idle time before each frame")
    parser.add_argument("--record", action="store_true", help="also record a dataset")
    parser.add_argument("--seed", type=int, default=0, help="selects the track")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for simulator in arguments.simulators:
        with tempfile.TemporaryDirectory() as directory:
            flags = ["--record", directory] * arguments.record
            print(json.dumps(measure_drive(arguments, simulator, flags)), flush=True)


if __name__ == "__main__":
    main()
