import os
import sys
import threading
import time
from pathlib import Path

import pytest
import torch

from drive_il.runtime.openmp import limit_openmp_spinning

TASKS = Path("/proc/self/task")


@pytest.fixture
def two_threads(monkeypatch):
    for name in ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT"):
        monkeypatch.delenv(name, raising=False)
    previous = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(previous)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.usefixtures("two_threads")
def test_idle_teams_outnumber_the_cpus_and_end_with_the_context():
    python_threads, native_threads = set(threading.enumerate()), set(TASKS.iterdir())
    with limit_openmp_spinning():
        deadline = time.monotonic() + 30
        while len(set(TASKS.iterdir()) - native_threads) < 2 * len(os.sched_getaffinity(0)):
            assert time.monotonic() < deadline
            time.sleep(0.001)
        assert torch.get_num_threads() == 2
        outer_threads = set(threading.enumerate())
        with limit_openmp_spinning():
            assert set(threading.enumerate()) == outer_threads
    assert set(threading.enumerate()) <= python_threads


@pytest.mark.usefixtures("two_threads")
def test_a_wait_policy_in_the_environment_is_respected(monkeypatch):
    monkeypatch.setenv("OMP_WAIT_POLICY", "ACTIVE")
    threads = set(threading.enumerate())
    with limit_openmp_spinning():
        assert set(threading.enumerate()) <= threads
