"""Divide a machine's cores, memory and GPUs between the worker processes that run trials."""

import math
import os
from collections.abc import Sequence
from typing import NamedTuple

import joblib

from drive_il.config.settings import Settings
from drive_il.pipeline.checks import estimate_run_bytes
from drive_il.runtime.devices import GPU_BUDGET_VARIABLE, select_device
from drive_il.runtime.memory import read_free_gpu_bytes, read_free_host_bytes

THREAD_COUNT_VARIABLE = "OMP_NUM_THREADS"
HOST_BYTES_PER_WORKER = {"cpu": 10**9, "cuda": 2 * 10**9}
CUDA_CONTEXT_BYTES = 10**9  # with the libraries' code and workspaces
_ACTIVATION_BYTES_PER_PIXEL = 450  # of resnet18 in float32, the largest built-in backbone
_MAX_ROLLOUT_PIXELS = 20_000_000  # a policy splits a larger batch


class Allocation(NamedTuple):
    """The resources of one worker process."""

    device: str  # cpu, or cuda: the one GPU that `environment` leaves visible
    thread_count: int
    gpu_id: str = ""  # an entry of CUDA_VISIBLE_DEVICES
    gpu_bytes: int = 0  # for its tensors

    @property
    def environment(self) -> dict[str, str]:
        """The variables to set before CUDA is initialized. Kernels bind a process to one GPU."""
        gpu = {"CUDA_VISIBLE_DEVICES": self.gpu_id, GPU_BUDGET_VARIABLE: str(self.gpu_bytes)}
        cpu = {THREAD_COUNT_VARIABLE: str(self.thread_count), "OMP_WAIT_POLICY": "passive"}
        return cpu | (gpu if self.gpu_id else {})


def allocate_workers(jobs: int | None, trials: Sequence[Settings]) -> list[Allocation]:
    """Return at least one allocation. The first ones are on different GPUs.

    Args:
        jobs: The number of workers; None for as many as the cores, the host's memory and the GPUs'
            free memory allow.
        trials: The settings that a worker must have the memory for. All have the same `device`
            and `threads`.
    """
    device, threads = select_device(trials[0].device), trials[0].threads
    core_count = joblib.cpu_count()
    host_limit = read_free_host_bytes() // HOST_BYTES_PER_WORKER[device.type]
    count = jobs or max(1, min(core_count // (threads or 1), host_limit))
    if device.type == "cpu":
        return [Allocation("cpu", threads or max(1, core_count // count))] * count

    free_bytes = _read_free_bytes_by_id(device.index)
    gpu_ids = _assign_gpus(free_bytes, max(map(estimate_gpu_bytes, trials)), count, bool(jobs))
    threads = threads or max(1, core_count // len(gpu_ids))
    budgets = (free_bytes[gpu] // gpu_ids.count(gpu) - CUDA_CONTEXT_BYTES for gpu in gpu_ids)
    return [
        Allocation("cuda", threads, gpu_id, max(0, budget))
        for gpu_id, budget in zip(gpu_ids, budgets, strict=True)
    ]


def estimate_gpu_bytes(settings: Settings) -> int:
    """Return the GPU memory of a trial's process: its context, activations and resident frames."""
    pixel_count = math.prod(settings.downsampled_camera.frame_shape[:2])
    rollout_pixels = min(settings.sim.cars * pixel_count, _MAX_ROLLOUT_PIXELS)
    batch_pixels = max(
        settings.train.batch_size * settings.network.frames * pixel_count, rollout_pixels
    )
    # Frames are resident only if they leave about as much memory free as they take.
    frame_bytes = 2 * estimate_run_bytes(settings) if settings.cuda_kernels else 0
    return CUDA_CONTEXT_BYTES + _ACTIVATION_BYTES_PER_PIXEL * batch_pixels + frame_bytes


def _read_free_bytes_by_id(selected_index: int | None) -> dict[str, int]:
    """torch numbers the GPUs in the order of the user's CUDA_VISIBLE_DEVICES, if that is set."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return {
        visible.split(",")[index].strip() if visible else str(index): free_bytes
        for index, free_bytes in enumerate(read_free_gpu_bytes())
        if selected_index in (None, index)
    }


def _assign_gpus(
    free_bytes: dict[str, int], trial_bytes: int, count: int, is_count_fixed: bool
) -> list[str]:
    """Return up to `count` GPU ids, in round-robin order among the GPUs that have the memory.

    A GPU that is too small for one trial gets a worker if it is nearly as free as the best one,
    because that trial can stream its frames.
    """
    trial_bytes = max(1, min(trial_bytes, int(0.8 * max(free_bytes.values()))))
    assigned: list[str] = []

    def get_priority(gpu_id: str) -> tuple[bool, float]:
        worker_count = assigned.count(gpu_id)
        bytes_per_worker = free_bytes[gpu_id] / (worker_count + 1)
        has_memory = bytes_per_worker >= trial_bytes
        return has_memory, -worker_count if has_memory else bytes_per_worker

    while len(assigned) < count:
        gpu_id = max(free_bytes, key=get_priority)
        if assigned and not (is_count_fixed or get_priority(gpu_id)[0]):
            break
        assigned.append(gpu_id)
    return assigned
