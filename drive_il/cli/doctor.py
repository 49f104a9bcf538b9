"""Describe this machine's resources, and those that a job would use. Check its GPU."""

import platform
import shutil
import tempfile
from pathlib import Path
from typing import Any

import joblib
import torch

from drive_il.config.settings import Settings
from drive_il.report.results import describe_environment
from drive_il.runtime.devices import (
    diagnose_cuda,
    has_fast_bfloat16,
    select_device,
    set_thread_count,
)


def inspect_machine(settings: Settings) -> dict[str, Any]:
    """Apply `threads` and `device`, and return versions, cores, GPUs and free disk space."""
    set_thread_count(settings.threads)
    device, reason = select_device(settings.device), diagnose_cuda()
    gpus = [] if reason else map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    directories = Path.cwd(), Path(tempfile.gettempdir())
    return {
        **describe_environment(device),
        "python": platform.python_version(),
        "cores": joblib.cpu_count(),
        "precision": "bfloat16" if has_fast_bfloat16(device) else "float32",
        "torch_cuda": torch.version.cuda,
        "why_no_cuda": reason or None,
        "gpus": [{"name": gpu.name, "memory_bytes": gpu.total_memory} for gpu in gpus],
        "free_disk_bytes": {str(path): shutil.disk_usage(path).free for path in directories},
    }


def check_device(device: torch.device) -> list[dict[str, Any]]:
    """Return the results of `compare_with_cpu`, or none for the CPU itself."""
    if device.type == "cpu":
        return []

    from drive_il.cli.device_checks import compare_with_cpu  # slow to import

    return compare_with_cpu(device)
