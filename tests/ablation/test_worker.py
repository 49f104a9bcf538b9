"""`drive-il worker`, with mocked GPUs and a real scheduler on the loopback interface."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from unittest.mock import Mock

import pytest
from distributed import Client, LocalCluster

from drive_il.ablation import allocation, execution, worker
from drive_il.ablation.cluster import _run_on_worker
from drive_il.ablation.trial import Trial
from drive_il.config.loading import build_settings

TIMEOUT_S = 300


def test_each_process_has_its_gpu_and_thread_count(run_command, monkeypatch):
    def read_environments(cluster):
        with cluster, Client(cluster.scheduler_address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=TIMEOUT_S)
            names = "CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS"
            return [sorted(client.run(os.getenv, name).values()) for name in names]

    assert all(map(find_spec, worker.PRELOADED_MODULES))
    monkeypatch.setattr(worker, "PRELOADED_MODULES", [])  # to save two imports of torch
    monkeypatch.setattr("joblib.cpu_count", lambda: 4)
    monkeypatch.setattr("drive_il.runtime.devices.diagnose_cuda", lambda: "")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr(allocation, "read_free_gpu_bytes", lambda: [80 * 10**9] * 2)
    monkeypatch.setattr(allocation, "read_free_host_bytes", lambda: 5 * 10**9)
    monkeypatch.setattr(os, "environ", os.environ.copy() | {"CUDA_VISIBLE_DEVICES": "93,95"})
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    http = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(n_workers=0, scheduler_kwargs=http, **options)
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(read_environments, cluster)  # closing the scheduler ends the command
        assert len(run_command("worker", cluster.scheduler_address)["workers"]) == 2
        assert future.result() == [["93", "95"], ["2", "2"]]


@pytest.mark.parametrize(
    ("threads", "variable", "expected"), [(3, "2", 3), (None, "2", 2), (None, "", 1)]
)
def test_a_trial_without_a_thread_count_gets_its_workers(threads, variable, expected, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    monkeypatch.setattr("drive_il.ablation.cluster.get_worker", lambda: Mock(local_directory=""))
    monkeypatch.setattr(execution, "run_trial", lambda trial, **_: trial.settings.threads)
    assert _run_on_worker(Trial(build_settings({"threads": threads}), None, None, [])) == expected


def test_an_absent_scheduler_or_a_malformed_address_is_rejected(run_rejected_command, monkeypatch):
    monkeypatch.setattr(worker, "START_TIMEOUT_S", 0.2)
    monkeypatch.setattr(os, "environ", os.environ.copy())  # Dask sets variables for its children
    with socket.socket() as reserved:  # bound, and not listening
        reserved.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{reserved.getsockname()[1]}", "tcp://127.0.0.1:port"):
            message = run_rejected_command("worker", address, "--device=cpu", "--jobs=1")
            assert "cannot join the Dask scheduler" in message
