"""`export --target donkeycar`. `make test-donkeycar` also runs the part in the real Donkeycar."""

import ast
import os
import re
import runpy
import shutil
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from drive_il import Camera
from drive_il.cli.main import main
from drive_il.config.sections import NetworkConfig
from drive_il.policy.history import HistoryBuffer
from drive_il.policy.policy import Policy
from drive_il.policy.storage import save_policy

CAMERA = Camera(width=160, height=120, hfov_deg=110, height_m=0.15, pitch_deg=19)
FRAMES = np.random.default_rng(0).integers(256, size=(30, 15, 20, 3), dtype=np.uint8)
FRAMES = FRAMES.repeat(8, axis=1).repeat(8, axis=2)
DONKEYCAR_PYTHON = os.environ.get("DRIVE_IL_DONKEYCAR_PYTHON")
MY_CONFIG = """
CAMERA_TYPE, PATH_MASK, DRIVE_TRAIN_TYPE = "IMAGE_LIST", "images/*.png", "MOCK"
USE_JOYSTICK_AS_DEFAULT, WEB_INIT_MODE, MAX_LOOPS = False, "local", 200
"""


def export_policy(directory, frame_count):
    torch.manual_seed(0)
    policy = Policy(CAMERA, NetworkConfig(shrink=2, frames=frame_count))
    save_policy(policy, path := directory / "policy.safetensors")
    assert main(["export", str(path), "--target=donkeycar", f"--out={directory}/pilot"]) == 0
    return policy, directory / "pilot"


def create_part(directory, **options):
    return runpy.run_path(directory / "drive_il_pilot.py")["DriveILPilot"](**options)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    return export_policy(tmp_path_factory.mktemp("export"), 1)


def test_the_part_imports_only_onnxruntime_and_numpy(exported):
    tree = ast.parse((exported[1] / "drive_il_pilot.py").read_text(), feature_version=(3, 9))
    nodes = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    names = {(getattr(node, "module", "") or node.names[0].name).split(".")[0] for node in nodes}
    assert names - sys.stdlib_module_names == {"numpy", "onnxruntime"}


def test_the_part_steers_as_the_policy(exported):
    policy, directory = exported
    part, expected = create_part(directory, throttle=0.3), policy.steer(FRAMES)
    outputs = [part.run(frame) for frame in FRAMES]
    assert np.ptp(expected) > 1e-3
    assert [steering for steering, _ in outputs] == pytest.approx(expected, abs=1e-5)
    assert {(type(steering), throttle) for steering, throttle in outputs} == {(float, 0.3)}
    assert part.run(None) == (0, 0)
    assert create_part(directory, steering_gain=-1e6).run(FRAMES[0])[0] == -np.sign(expected[0])


@pytest.mark.parametrize("image", [FRAMES[0, :100], FRAMES[0, ..., 0], FRAMES[0] / 255])
def test_the_part_rejects_other_images(exported, image):
    with pytest.raises(ValueError, match="IMAGE_W = 160, IMAGE_H = 120"):
        create_part(exported[1]).run(image)


def test_the_part_selects_past_frames_as_the_policy_does(tmp_path, monkeypatch):
    policy, directory = export_policy(tmp_path, 3)
    part, buffer, reused = create_part(directory), HistoryBuffer(policy.history), FRAMES[0].copy()
    steps_s = np.r_[[0.05] * 8, np.random.default_rng(0).uniform(0.01, 0.2, 17), 2, [0.04] * 4]
    for frame, step_s, time_s in zip(FRAMES, steps_s, steps_s.cumsum(), strict=True):
        stack = buffer.push(torch.from_numpy(frame[None]), torch.tensor([step_s > 1]), time_s)
        reused[:] = frame
        with monkeypatch.context() as patch:
            patch.setattr(time, "monotonic", lambda time_s=time_s: time_s)
            steering, _ = part.run(reused)
        assert steering == pytest.approx(policy.steer(stack).item(), abs=1e-5)


def test_export_never_overwrites(exported, run_rejected_command, tmp_path):
    command = "export", tmp_path, "--target", "donkeycar", "--out"
    assert "is not empty" in run_rejected_command(*command, exported[1])
    assert "takes a directory" in run_rejected_command(*command, tmp_path / "policy.onnx")


@pytest.mark.skipif(not DONKEYCAR_PYTHON, reason="needs Donkeycar: make test-donkeycar")
def test_the_instructions_make_the_real_manage_py_drive(exported, tmp_path):
    (policy, directory), python = exported, Path(DONKEYCAR_PYTHON).absolute()
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    options = {"cwd": tmp_path, "env": environment, "check": True, "timeout": 120}
    subprocess.run([python.with_name("donkey"), "createcar", "--path", tmp_path], **options)
    for name in ("policy.onnx", "drive_il_pilot.py"):
        shutil.copy(directory / name, tmp_path)
    (lines,) = re.findall("```python\n(.*?)```", (directory / "README.md").read_text(), re.S)
    before, after = (tmp_path / "manage.py").read_text().split(anchor := "    if model_path:\n")
    (tmp_path / "manage.py").write_text(before + lines + anchor + after)
    (tmp_path / "myconfig.py").write_text(MY_CONFIG)
    (tmp_path / "images").mkdir()
    for index, frame in enumerate(FRAMES):
        cv2.imwrite(tmp_path / f"images/{index}_cam.png", frame[..., ::-1])

    subprocess.run([python, Path(__file__).with_name("run_manage_py.py")], **options)
    loops = np.load(tmp_path / "loops.npz")
    assert len(np.unique(loops["frames"], axis=0)) == len(FRAMES)
    assert loops["steering"] == pytest.approx(policy.steer(loops["frames"]), abs=1e-5)
    assert loops["throttle"].tolist() == [0.2] * 200
