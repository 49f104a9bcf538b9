"""The free memory of the host and of its GPUs."""

import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path

import torch

_MEMINFO_PATH, _CGROUP_LIMIT_PATH = Path("/proc/meminfo"), Path("/sys/fs/cgroup/memory.max")
_NVIDIA_SMI = "nvidia-smi", "--query-gpu=uuid,memory.free", "--format=csv,noheader,nounits"
_NVIDIA_SMI_TIMEOUT_S = 10


def read_free_host_bytes() -> int:
    """Return the memory that new processes can use, within the limit of a container."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError):
        available_kib = re.findall(r"MemAvailable: *(\d+)", _MEMINFO_PATH.read_text())
        limits += [1024 * int(value) for value in available_kib]
    with suppress(OSError, ValueError):  # it contains "max" if there is no limit
        limits.append(int(_CGROUP_LIMIT_PATH.read_text()))
    return min(limits)


def read_free_gpu_bytes() -> list[int]:
    """Return the free memory of each visible GPU, or its total if `nvidia-smi` does not list it.

    `torch.cuda.mem_get_info` would create a context, of about 0.5 GB, on each of them.
    """
    output = ""
    with suppress(OSError, subprocess.SubprocessError):
        output = subprocess.run(
            _NVIDIA_SMI, capture_output=True, text=True, timeout=_NVIDIA_SMI_TIMEOUT_S
        ).stdout
    free_bytes = {uuid: int(mib) * 2**20 for uuid, mib in re.findall(r"GPU-(\S+), (\d+)", output)}
    gpus = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return [free_bytes.get(str(gpu.uuid), gpu.total_memory) for gpu in gpus]
