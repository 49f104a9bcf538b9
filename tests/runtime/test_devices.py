import re

import pytest
import torch

from drive_il.runtime import devices
from drive_il.runtime.errors import ConfigError, DeviceError

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12020). Please"
NO_DRIVER = "Found no NVIDIA driver on your system. Please check"


@pytest.mark.parametrize(
    ("init_error", "capability", "expected_pattern"),
    [
        (OLD_DRIVER, (9, 0), "too old"),
        (NO_DRIVER, (9, 0), "no NVIDIA driver on your system$"),
        ("", (7, 0), "no code for a GPU of capability 7.0"),
        ("", (8, 6), "^$"),
    ],
)
def test_diagnose_cuda_names_the_cause(monkeypatch, init_error, capability, expected_pattern):
    def init_cuda():
        if init_error:
            raise RuntimeError(init_error)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "init", init_cuda)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    assert re.search(expected_pattern, devices.diagnose_cuda.__wrapped__())


def test_malformed_and_unavailable_devices_raise_different_errors():
    with pytest.raises(ConfigError, match="unknown device 'gpu'"):
        devices.select_device("gpu")
    with pytest.raises(DeviceError, match="cuda:99 was requested"):
        devices.select_device("cuda:99")


def test_doctor_reports_the_selected_device(run_command):
    report = run_command("doctor", "--no-checks")
    assert (report["device"] == "cuda") == (report["why_no_cuda"] is None) == bool(report["gpus"])
