"""The division of a machine between workers, with mocked cores, memory and GPUs."""

import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import pytest
import torch
from hypothesis import HealthCheck, given, settings, strategies

from drive_il.ablation import allocation
from drive_il.ablation.allocation import Allocation, allocate_workers, estimate_gpu_bytes
from drive_il.config.loading import build_settings, read_config
from drive_il.runtime import memory
from drive_il.runtime.devices import get_free_bytes

GB = 10**9


@pytest.fixture
def allocate(monkeypatch):
    def call(free_gb, jobs=None, host_gb=128, visible=None, overrides=()):
        monkeypatch.setattr("joblib.cpu_count", lambda: 12)
        monkeypatch.setattr("drive_il.runtime.devices.diagnose_cuda", lambda: "")
        monkeypatch.setattr("torch.cuda.device_count", lambda: len(free_gb))
        monkeypatch.setattr(allocation, "read_free_host_bytes", lambda: host_gb * GB)
        monkeypatch.setattr(allocation, "read_free_gpu_bytes", lambda: [n * GB for n in free_gb])
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible or "")
        device = {"device": "auto" if free_gb else "cpu"}
        return allocate_workers(jobs, [build_settings(device, dict(overrides))])

    return call


def list_gpu_ids(allocations):
    return [worker.environment["CUDA_VISIBLE_DEVICES"] for worker in allocations]


def test_cpu_workers_are_limited_by_cores_and_memory(allocate):
    assert allocate([]) == [Allocation("cpu", 1)] * 12
    assert allocate([], overrides={"threads": 5}) == [Allocation("cpu", 5)] * 2
    assert allocate([], host_gb=3) == [Allocation("cpu", 4)] * 3
    assert allocate([], host_gb=0) == [Allocation("cpu", 12)]
    assert "CUDA_VISIBLE_DEVICES" not in allocate([])[0].environment


def test_gpus_are_shared_in_round_robin_order(allocate):
    assert list_gpu_ids(allocate([80, 79])) == ["0", "1"] * 6
    workers = allocate([80, 80], jobs=3)
    assert list_gpu_ids(workers) == ["0", "1", "0"]
    expected = [(4, 39 * GB), (4, 79 * GB), (4, 39 * GB)]
    assert [(worker.thread_count, worker.gpu_bytes) for worker in workers] == expected
    assert len(allocate([80], host_gb=9)) == 4


def test_the_users_selection_of_gpus_is_respected(allocate):
    assert list_gpu_ids(allocate([80, 80], 3, visible="5, GPU-ab")) == ["5", "GPU-ab", "5"]
    workers = allocate([80, 80], 2, visible="5,3", overrides={"device": "cuda:1"})
    assert (list_gpu_ids(workers), workers[0].device) == (["3", "3"], "cuda")


def test_a_busy_gpu_gets_no_worker_and_a_large_trial_gets_a_whole_gpu(allocate):
    assert set(list_gpu_ids(allocate([1, 80]))) == {"1"}
    assert list_gpu_ids(
        allocate([24, 23], overrides=read_config("gpu") | {"cuda_kernels": True})
    ) == ["0", "1"]
    assert list_gpu_ids(allocate([0])) == ["0"]
    assert len(allocate([4], jobs=9)) == 9


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(strategies.lists(strategies.integers(0, 80), min_size=1, max_size=4))
def test_workers_that_share_a_gpu_fit_in_its_free_memory(allocate, free_gb):
    for gpu_id, count in Counter(list_gpu_ids(allocate(free_gb))).items():
        assert (
            count == 1 or count * estimate_gpu_bytes(build_settings()) <= free_gb[int(gpu_id)] * GB
        )


def test_a_worker_sees_only_its_budget_as_free(allocate, monkeypatch):
    for name, value in allocate([80], jobs=8)[0].environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("torch.cuda.mem_get_info", lambda _: (70 * GB, 80 * GB))
    monkeypatch.setattr("torch.cuda.memory_reserved", lambda _: 2 * GB)
    assert get_free_bytes(torch.device("cuda")) == (80 // 8 - 1 - 2) * GB


def test_free_gpu_memory_is_matched_by_uuid_and_defaults_to_the_total(monkeypatch, tmp_path):
    gpus = [SimpleNamespace(uuid=uuid, total_memory=7) for uuid in ("b-2", "a-1", "c-3")]
    monkeypatch.setattr("torch.cuda.device_count", lambda: len(gpus))
    monkeypatch.setattr("torch.cuda.get_device_properties", gpus.__getitem__)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert memory.read_free_gpu_bytes() == [7, 7, 7]
    script = "#!/bin/sh\necho 'GPU-a-1, 10'; echo 'GPU-b-2, 20'; echo 'GPU-c-3, [N/A]'"
    (tmp_path / "nvidia-smi").write_text(script)
    (tmp_path / "nvidia-smi").chmod(0o700)
    assert memory.read_free_gpu_bytes() == [20 * 2**20, 10 * 2**20, 7]


@pytest.mark.parametrize(("limit", "expected"), [("max\n", 4096), ("1000\n", 1000)])
def test_free_host_memory_respects_a_containers_limit(limit, expected, monkeypatch, tmp_path):
    texts = {"_MEMINFO_PATH": "MemFree: 1 kB\nMemAvailable:   4 kB\n", "_CGROUP_LIMIT_PATH": limit}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
        monkeypatch.setattr(memory, name, tmp_path / name)
    assert memory.read_free_host_bytes() == expected


def test_a_worker_process_imports_torch_only_after_its_environment_is_set():
    script = "import sys, drive_il.ablation.process; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.cuda
def test_allocating_reads_the_free_memory_without_a_cuda_context():
    script = """
import torch
from drive_il.ablation.allocation import allocate_workers
from drive_il.config.loading import build_settings
from drive_il.runtime.memory import read_free_gpu_bytes
allocate_workers(None, [build_settings()])
before = read_free_gpu_bytes()[0]
torch.zeros(1, device="cuda")
assert before - read_free_gpu_bytes()[0] > 10**8
"""
    subprocess.run([sys.executable, "-c", script], check=True)
