"""Device selection, host-to-device transfers and CPU thread counts."""

import ctypes
import os
import platform
import re
import sys
import warnings
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import joblib
import torch
from numpy.typing import NDArray
from torch import Tensor

from drive_il.runtime.errors import ConfigError, DeviceError

GPU_BUDGET_VARIABLE = "DRIVE_IL_GPU_BYTES"  # set for each of the processes that share a GPU
_MALLOPT_OPTIONS = {-1: 2**29, -3: 2**25}  # M_TRIM_THRESHOLD and M_MMAP_THRESHOLD, in bytes
_OLDER_TORCH_ADVICE = "install torch from an index for an older CUDA, such as cu126"


def select_device(name: str | torch.device) -> torch.device:
    """Resolve `auto`, `cpu`, `cuda` or `cuda:N`. `auto` is CUDA if it is usable, else the CPU.

    Raises:
        ConfigError: `name` has none of these forms.
        DeviceError: The CUDA device is unavailable.
    """
    if name == "auto":
        name = _detect_device()
    check_device_name(str(name))
    device_type, _, index = str(name).partition(":")
    if device_type == "cuda" and (reason := diagnose_cuda()):
        raise DeviceError(f"device {name} was requested, but {reason}")
    if device_type == "cuda" and int(index or 0) >= (count := torch.cuda.device_count()):
        raise DeviceError(f"device {name} was requested, but torch finds {count} CUDA devices")
    return torch.device(name)


def _detect_device() -> str:
    if reason := diagnose_cuda():
        _warn_of_cpu_fallback(reason)
    return "cpu" if reason else "cuda"


@cache  # once per process
def _warn_of_cpu_fallback(reason: str) -> None:
    if Path("/dev/nvidiactl").exists() and "CUDA_VISIBLE_DEVICES" not in reason:
        print(f"drive-il: using the CPU, because {reason}", file=sys.stderr)


@cache
def diagnose_cuda() -> str:
    """Return the reason why torch cannot use a GPU, or "" if it can."""
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is a build without CUDA; install one that has it"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides every GPU"
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.init()
            targets = torch.cuda.get_arch_list()
            major, minor = torch.cuda.get_device_capability()
    except RuntimeError as error:
        first_sentence = re.split(r"(?<=[.)])\s+(?=[A-Z])|\n", str(error).strip())[0].rstrip(".")
        if "too old" in first_sentence:
            return f"the driver is too old for CUDA {torch.version.cuda}; {_OLDER_TORCH_ADVICE}"
        return f"CUDA fails to initialise: {first_sentence}"
    capabilities = [int(re.sub(r"\D", "", target) or 0) for target in targets]
    unsupported = f"this torch has no code for a GPU of capability {major}.{minor}"
    if 10 * major + minor < min(capabilities, default=0):
        return f"{unsupported}; {_OLDER_TORCH_ADVICE}"
    # A `compute_*` target is PTX, which the driver compiles for newer GPUs.
    if major > max(capabilities, default=10 * major) // 10 and "compute" not in f"{targets}":
        return f"{unsupported}; install a newer one"
    return ""


def check_device_name(name: str) -> None:
    """Raise `ConfigError` unless `name` is well formed. The device need not exist."""
    if not re.fullmatch(r"auto|(cpu|cuda)(:[0-9]+)?", name):
        raise ConfigError(f"unknown device {name!r}; choose from auto, cpu, cuda, cuda:N")


def has_fast_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has native bfloat16 instructions."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def get_free_bytes(gpu: torch.device) -> int:
    """Release torch's cached blocks, and return the free memory of `gpu`, within any budget."""
    torch.cuda.empty_cache()
    free_bytes = torch.cuda.mem_get_info(gpu.index)[0]
    if (budget := os.environ.get(GPU_BUDGET_VARIABLE, "")).isdecimal():
        return max(0, min(free_bytes, int(budget) - torch.cuda.memory_reserved(gpu.index)))
    return free_bytes


def to_device(array: NDArray[Any], device: torch.device) -> Tensor:
    """Copy `array` to a GPU asynchronously, through pinned memory. On the CPU, share its memory."""
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def set_thread_count(thread_count: int | None) -> None:
    """Set torch's and OpenCV's thread counts, and tune malloc. None: the available cores."""
    # torch counts the host's cores; joblib also honours affinity and a container's CPU quota.
    torch.set_num_threads(thread_count or min(torch.get_num_threads(), joblib.cpu_count()))
    cv2.setNumThreads(torch.get_num_threads())
    # By default glibc may unmap each step's freed tensors, and the page faults to reuse them are
    # slow.
    if platform.libc_ver()[0] == "glibc":
        for option, value in _MALLOPT_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)
