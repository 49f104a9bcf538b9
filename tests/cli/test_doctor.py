"""`doctor`'s device checks. Without a GPU, `cpu:0` is the device under test."""

import json

import pytest
import torch

from drive_il.cli import device_checks
from drive_il.cli.main import main
from drive_il.training.cloning import PolicyTrainer


@pytest.fixture
def check_second_cpu(monkeypatch):
    monkeypatch.setattr(
        "drive_il.cli.doctor.check_device",
        lambda _: device_checks.compare_with_cpu(torch.device("cpu:0")),
    )


def inject_fault(monkeypatch, owner, name, fault):
    """Make the second call of a function, which is the one on the device, return `fault(call)`."""
    function, calls = getattr(owner, name), []

    def call(*arguments):
        calls.append(lambda: function(*arguments))
        return fault(calls[-1]) if len(calls) == 2 else calls[-1]()

    monkeypatch.setattr(owner, name, call)


def select_checks(monkeypatch, *titles):
    monkeypatch.setattr(device_checks, "CHECKS", {t: device_checks.CHECKS[t] for t in titles})


def test_nothing_is_checked_on_the_cpu(run_command):
    report = run_command("doctor", "--device=cpu")
    assert (report["checks"], report["failed"]) == ([], [])


@pytest.mark.usefixtures("check_second_cpu")
def test_the_cpu_agrees_with_itself(run_command):
    checks = run_command("doctor", "--device=cpu")["checks"]
    assert {check["name"].partition(":")[0] for check in checks} == set(device_checks.CHECKS)
    assert all(check["passed"] and check["difference"] < 1e-5 for check in checks)


@pytest.mark.usefixtures("check_second_cpu")
def test_wrong_results_fail_with_status_1(monkeypatch, capsys):
    def darken_one_frame(call):
        views = call()
        views[3] //= 2
        return views

    select_checks(monkeypatch, "cuda_kernels, side views", "forward pass", "training")
    inject_fault(monkeypatch, device_checks, "warp_frames", darken_one_frame)
    nan_curve = [type("Point", (), {"training_nll": float("nan")})]
    inject_fault(monkeypatch, PolicyTrainer, "train", lambda _: nan_curve)  # and no update
    assert main(["doctor", "--device=cpu", "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    views, forward, loss, weights = report["checks"]
    assert report["failed"] == [views["name"], loss["name"], weights["name"]]
    assert (forward["difference"], loss["difference"], weights["difference"]) == (0, None, 1)


@pytest.mark.usefixtures("check_second_cpu")
def test_an_exception_is_reported_and_the_other_checks_run(monkeypatch, capsys):
    def raise_error(_):
        raise RuntimeError("CUDA error:\nan illegal memory access")

    select_checks(monkeypatch, "cuda_kernels, side views", "forward pass")
    inject_fault(monkeypatch, device_checks, "warp_frames", raise_error)
    assert main(["doctor", "--device=cpu"]) == 1
    output, errors = capsys.readouterr()
    views, forward = output.splitlines()[-2:]
    assert views.endswith("FAIL RuntimeError: CUDA error: an illegal memory access")
    assert (forward.endswith("pass"), errors) == (True, "")


@pytest.mark.docs
def test_compile_runs_every_stage_and_writes_no_file(run_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_command("doctor", "--compile", "--device=cpu")["failed"] == []
    assert not list(tmp_path.iterdir())


@pytest.mark.cuda
def test_the_gpu_agrees_with_the_cpu():
    checks = device_checks.compare_with_cpu(torch.device("cuda"))
    assert [check for check in checks if not check["passed"]] == []
