"""The CUDA path. Without a GPU, the kernels are only compiled."""

from itertools import islice

import numpy as np
import pytest
import torch

import drive_il
from drive_il.sim.rollout import create_policy_driver, drive_with_expert, rollout

DEVICES = "cpu", "cuda"


def test_simulation_kernels_compile_to_ptx(make_fleet, compile_launches_to_ptx):
    ptx = compile_launches_to_ptx(lambda: make_fleet(2, {"sim.suite": "hard"}).observe())
    assert set(ptx) == {"update_car", "draw_frame"}
    assert "max.s64" in ptx["draw_frame"]


@pytest.mark.cuda
@pytest.mark.parametrize("suite", ["standard", "hard"])
@pytest.mark.parametrize("camera", [{}, {"width": 201, "height": 67}])
def test_fleet_poses_and_frames_match_the_cpu(make_fleet, suite, camera):
    overrides = {"cuda_kernels": True, "sim.suite": suite, "camera": camera}
    fleets = (make_fleet(32, overrides | {"device": device}) for device in DEVICES)
    cpu, cuda = (list(rollout(fleet, drive_with_expert, 40)) for fleet in fleets)
    for step in (0, 2, 20, 39):  # before and after the capture
        expected, actual = cpu[step].observation, cuda[step].observation
        assert torch.allclose(expected.pose, actual.pose.cpu(), atol=1e-4)
        assert (expected.frames.float() - actual.frames.cpu()).abs().mean() < 0.05


@pytest.mark.cuda
def test_blocks_that_draw_several_frames_leave_no_state(make_fleet):
    overrides = {"cuda_kernels": True, "sim.suite": "hard", "sim.tracks": ["1", "2", "3"]}
    cpu, cuda = (make_fleet(2000, overrides | {"device": d}).observe().frames for d in DEVICES)
    assert (cpu.float() - cuda.cpu()).abs().mean(dim=(1, 2, 3)).max() < 0.3


@pytest.mark.cuda
@pytest.mark.parametrize("suite", ["standard", "hard"])
def test_rollout_step_does_not_synchronize(make_fleet, simulated_run, suite):
    driver = create_policy_driver(drive_il.load_policy(simulated_run, "cuda"))
    steps = rollout(
        make_fleet(16, {"device": "cuda", "cuda_kernels": True, "sim.suite": suite}), driver, 50
    )
    list(islice(steps, 10))
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert all(step.observation.frames.is_cuda for step in islice(steps, 10))
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.cuda
@pytest.mark.parametrize("cuda_kernels", [False, True])
def test_policy_on_the_gpu_drives_as_on_the_cpu(make_fleet, simulated_run, cuda_kernels):
    def drive(device):
        fleet = make_fleet(16, {"device": device, "cuda_kernels": cuda_kernels})
        driver = create_policy_driver(drive_il.load_policy(simulated_run, device))
        return torch.stack([step.reached_offset_m for step in rollout(fleet, driver, 12)]).cpu()

    assert (drive("cpu") - drive("cuda")).abs().median() < 0.005


@pytest.mark.cuda
def test_side_view_returns_a_tensor_on_the_device_of_its_input(dataset):
    frames = torch.from_numpy(dataset.frames(slice(16)))
    cpu, cuda = (drive_il.side_view(frames.to(d), dataset.camera, 0.6, -0.08) for d in DEVICES)
    assert (cpu.device.type, cuda.device.type) == ("cpu", "cuda")


@pytest.mark.cuda
@pytest.mark.parametrize("cuda_kernels", [False, True])
def test_short_run_learns_and_policies_load_on_either_device(
    tiny_config_path, simulated_run, dataset, tmp_path, cuda_kernels
):
    overrides = {"device": "cuda", "collect.frames": 4000, "train.steps": 400, "sim.suite": "hard"}
    metrics = drive_il.run(tmp_path, tiny_config_path, overrides, cuda_kernels=cuda_kernels)
    curve, frames = metrics["rounds"][0]["curve"], dataset.frames(slice(32))
    assert metrics["environment"]["device"] == "cuda"
    assert curve[-1]["validation_mae"] < curve[0]["validation_mae"]
    for run in (tmp_path, simulated_run):
        cpu, cuda = (drive_il.load_policy(run, device).steer(frames) for device in DEVICES)
        assert np.abs(cpu - cuda).max() < 1e-4
