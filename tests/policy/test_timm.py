"""timm backbones. The checkpoint is a local file, and any use of the network fails the test."""

import socket

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from safetensors.torch import save_file

import drive_il
from drive_il.config.loading import build_settings
from drive_il.config.sections import NetworkConfig
from drive_il.deployment.export import export_onnx
from drive_il.policy.policy import Policy
from drive_il.policy.storage import save_policy
from drive_il.policy.tensor_file import read_tensor_file, write_tensor_file

CAMERA, BACKBONE = drive_il.Camera(), "timm:test_resnet"
IMAGENET_MEAN, IMAGENET_STDDEV = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


@pytest.fixture(autouse=True)
def forbid_network(monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("used the network"))


@pytest.fixture
def checkpoint(monkeypatch, tmp_path):
    """The weights that `resnet10t` loads if it is pretrained."""
    weights = timm.create_model("resnet10t").state_dict()
    save_file(weights, tmp_path / "resnet10t.safetensors")
    overlay, create_model = {"file": str(tmp_path / "resnet10t.safetensors")}, timm.create_model
    monkeypatch.setattr(
        timm, "create_model", lambda *a, **k: create_model(*a, pretrained_cfg_overlay=overlay, **k)
    )
    return weights


def test_pretrained_backbone_computes_timm_features_of_normalized_frames(checkpoint, dataset):
    network = NetworkConfig(backbone="timm:resnet10t", pretrained=True)
    policy, frames = Policy(CAMERA, network, load_weights=True), dataset.frames(slice(2))
    images = (frames[:, policy.window.rows] / 255 - IMAGENET_MEAN) / IMAGENET_STDDEV
    model = timm.create_model("resnet10t").eval()
    model.load_state_dict(checkpoint)
    expected = model.forward_features(torch.tensor(images).float().permute(0, 3, 1, 2))
    actual = policy.backbone.model.forward_features(policy.preprocess(torch.tensor(frames)))
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def test_stored_policy_needs_neither_its_name_nor_the_checkpoint(dataset, tmp_path):
    policy = Policy(CAMERA, NetworkConfig(backbone=BACKBONE, pretrained=True))
    save_policy(policy, tmp_path / "policy.safetensors")
    loaded, frames = drive_il.load_policy(tmp_path), dataset.frames(slice(3))
    assert np.array_equal(loaded.predict(frames), policy.predict(frames))
    export_onnx(loaded, tmp_path / "policy.onnx")
    outputs = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"frames": frames})
    np.testing.assert_allclose(outputs, policy.predict(frames), atol=1e-4)


@pytest.mark.parametrize(
    "name", ["hf-hub:timm/resnet18.a1_in1k", "local-dir:resnet18", "a/resnet18"]
)
def test_stored_name_outside_the_registry_is_rejected(tmp_path, name):
    path = tmp_path / "policy.safetensors"
    save_policy(Policy(CAMERA, NetworkConfig(backbone=BACKBONE)), path)
    description, tensors, _ = read_tensor_file(path)
    write_tensor_file(path, description.replace("test_resnet", name), tensors)
    with pytest.raises(drive_il.InputError, match="not in timm's registry"):
        drive_il.load_policy(path)


def test_model_with_a_fixed_input_size_is_built_for_the_camera(dataset):
    policy = Policy(CAMERA, NetworkConfig(backbone="timm:test_vit"))
    assert policy.steer(dataset.frames([0, 500])).std() > 0


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ({"backbone": "timm:resnet_18"}, "did you mean resnet18?"),
        ({"backbone": "timm:resnet18.nope"}, "it has .*resnet18.a1_in1k"),
        ({"pretrained": True}, "pretrained needs a backbone timm:NAME"),
        ({"backbone": "timm:resnet10t", "pretrained": True}, "cannot load the weights"),
    ],
)
def test_bad_backbone_is_a_one_line_error(checkpoint, tmp_path, network, message):
    (tmp_path / "resnet10t.safetensors").unlink()
    with pytest.raises(drive_il.InputError, match=message) as error:
        Policy(CAMERA, build_settings({"network": network}).network, load_weights=True)
    assert "\n" not in str(error.value)
