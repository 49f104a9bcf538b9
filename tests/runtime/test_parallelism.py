import os
import threading
import time
import warnings

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from drive_il.runtime.errors import DeviceError
from drive_il.runtime.parallelism import get_thread_count, map_parallel, run_parts
from drive_il.runtime.processes import Worker
from drive_il.sim.rollout import drive_with_expert, rollout

pytestmark = pytest.mark.usefixtures("two_threads")


def test_results_are_ordered_and_computed_concurrently_without_torch_threads():
    barrier = threading.Barrier(2, timeout=60)

    def describe_call(index):
        barrier.wait()
        return index, torch.get_num_threads(), get_thread_count()

    with map_parallel(describe_call, 30) as results:
        assert list(results) == [(index, 1, 1) for index in range(30)]
    assert torch.get_num_threads() == get_thread_count() == 2


def test_calls_that_are_not_thread_safe_run_in_the_caller_with_its_thread_count():
    def describe_call(_):
        return threading.get_ident(), torch.get_num_threads(), get_thread_count()

    with map_parallel(describe_call, 3, is_thread_safe=False) as results:
        assert set(results) == {(threading.get_ident(), 2, 2)}


def test_error_cancels_an_endless_rollout_in_another_thread(make_fleet):
    fleet, started = make_fleet(1), threading.Event()

    def fail_or_drive(index):
        if not index:
            started.wait(60)
            raise DeviceError("failed")
        for _ in rollout(fleet, drive_with_expert, 10**12):
            started.set()

    with pytest.raises(DeviceError), map_parallel(fail_or_drive, 2) as results:
        list(results)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 50), st.integers(1, 5))
def test_parts_cover_the_range_once(count, part_count):
    slots, parts = zip(*run_parts(lambda *call: call, count, part_count), strict=True)
    assert [index for part in parts for index in part] == list(range(count))
    assert slots == tuple(range(max(1, min(count, part_count, 2))))


def test_failed_part_waits_for_the_other_parts():
    finished = []

    def fail_or_finish(slot, _):
        time.sleep(0.05 * slot)
        finished.append(1 / slot)

    with pytest.raises(ZeroDivisionError):
        run_parts(fail_or_finish, 2, 2)
    assert finished == [1]


def test_parts_run_in_a_forked_process():
    """Gymnasium's `AsyncVectorEnv` and torch's `DataLoader` fork."""

    def list_slots():
        return run_parts(lambda slot, _: slot, 2, 2)

    assert list_slots() == [0, 1]
    with warnings.catch_warnings(action="ignore"), Worker(list_slots, "fork") as worker:
        assert worker.submit().connection.poll(60)
        assert worker.result() == [0, 1]


def test_dead_worker_raises_a_device_error():
    with (
        warnings.catch_warnings(action="ignore"),
        Worker(os._exit, "fork") as worker,
        pytest.raises(DeviceError, match="died"),
    ):
        worker.submit(1).result()
