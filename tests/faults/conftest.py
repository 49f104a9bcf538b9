"""CLI commands in separate processes. A fork server imports torch once for all of them."""

import json
import multiprocessing
import time
from itertools import count

import pytest

TIMEOUT_S = 300
SCRIPT = """
import os, resource, sys
from unittest.mock import patch
os.setsid()
for descriptor, path in ((1, stdout_path), (2, stderr_path)):
    os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
os.chdir(os.path.dirname(stdout_path))
from drive_il.cli.main import main
# Unlike an assignment, `patch` fails if a constant is renamed.
patch.multiple(
    "drive_il.training.callbacks", CHECKPOINT_INTERVAL_S=0.1, MAX_CHECKPOINT_TIME_FRACTION=1
).start()
exec(prelude)
sys.exit(main(arguments))
"""


class CommandProcess:
    """Executes the Python code `prelude`, and then the CLI with `arguments` and `--json`."""

    def __init__(self, context, log_stem, arguments, prelude):
        self.stdout_path, self.stderr_path = map(log_stem.with_suffix, (".out", ".err"))
        namespace = {"stdout_path": str(self.stdout_path), "stderr_path": str(self.stderr_path)}
        namespace |= {"prelude": prelude, "arguments": [*map(str, arguments), "--json"]}
        self._process = context.Process(target=exec, args=(SCRIPT, namespace))
        self._process.start()
        self.pid, self.kill = self._process.pid, self._process.kill

    def wait_for_file(self, directory, pattern):
        deadline = time.monotonic() + 120
        while not any(directory.glob(pattern)):
            is_alive = self._process.is_alive()
            assert is_alive or any(directory.glob(pattern)), self.stderr_path.read_text()
            assert time.monotonic() < deadline
            time.sleep(0.002)

    def wait_for_exit(self):
        """Return the exit status, and the last line of stderr."""
        self._process.join(TIMEOUT_S)
        stderr = self.stderr_path.read_text()
        assert "Traceback" not in stderr, stderr
        return self._process.exitcode, stderr.strip().rpartition("\n")[2]

    def get_result(self):
        """Wait for a successful exit, and return the JSON on stdout."""
        assert self.wait_for_exit()[0] == 0, self.stderr_path.read_text()
        return json.loads(self.stdout_path.read_text())


@pytest.fixture(scope="session")
def start_command(tmp_path_factory):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["drive_il.pipeline.stages", "drive_il.ablation.runner"])
    log_directory, indices, processes = tmp_path_factory.mktemp("logs"), count(), []

    def start(*arguments, prelude=""):
        log_stem = log_directory / str(next(indices))
        processes.append(CommandProcess(context, log_stem, arguments, prelude))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()


@pytest.fixture(scope="session")
def small_run_flags(tiny_config_path):
    """Each training is long enough for several checkpoints."""
    return "--config", tiny_config_path, "--threads=1", "--train.steps=60", "--train.batch_size=32"
