import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from websockets import ConnectionClosed

from drive_il import Camera
from drive_il.cli.main import main

from .stand_ins import STAND_INS, find_free_port

POLICIES = """
import numpy as np
from drive_il import Camera

def steer_right(frames):
    print("a user's debugging output")
    return np.full(len(frames), 0.25)

def read_red(frames):
    return frames[..., 0].mean(axis=(1, 2)) / 255

class CountFrames:
    def __call__(self, frames, is_reset):
        self.count = 1 if is_reset[0] else self.count + 1
        return [self.count / 100]

def define_constant(wheelbase_m, lock_deg):
    class Constant:
        camera = Camera()
        car = {"wheelbase_m": wheelbase_m, "full_lock_rad": np.radians(lock_deg)}

        def __call__(self, frames):
            return [0.25]

    return Constant

FullSize, Lake = define_constant(5, 45), define_constant(2.87, 25)
Tub, MeasuredTub = define_constant(0.18, 20), define_constant(0.18, 24)
"""


@pytest.fixture(scope="session")
def policies_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("policies") / "live_policies.py"
    path.write_text(POLICIES)
    return path


@pytest.fixture(params=STAND_INS)
def simulator(request):
    return request.param


@pytest.fixture
def stand_in(simulator):
    return STAND_INS[simulator](Camera(), find_free_port())


@pytest.fixture
def run_drive(simulator, stand_in, policies_path, run_command, capsys):
    """Run `drive` against `script()`, which uses `stand_in` on another thread.

    `script` may be a number of frames to exchange. A policy's name refers to `POLICIES`.
    """

    def drive_frames(frame_count):
        with stand_in.connect():
            stand_in.drive(frame_count)

    def call(policy, script, *flags, is_rejected=False):
        def run_script():
            try:
                with suppress(*(ConnectionClosed, EOFError, ConnectionError) * is_rejected):
                    drive_frames(script) if isinstance(script, int) else script()
            except BaseException:
                if not has_ended.is_set():  # the command would wait forever
                    os.kill(os.getpid(), signal.SIGINT)
                raise

        has_ended = threading.Event()
        source = f"{policies_path}:{policy}" if isinstance(policy, str) else policy
        flags += ("--max-frames", script) * isinstance(script, int)
        command = "drive", source, "--simulator", simulator, "--port", stand_in.port, *flags
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(run_script)
            try:
                if not is_rejected:
                    return run_command(*command)
                assert main(list(map(str, command))) == 2
                return capsys.readouterr().err.splitlines()[-1]  # after the status lines
            finally:
                has_ended.set()
                future.result()

    return call
