"""The forms of a policy: callables, and ONNX models that were not exported by drive_il."""

import json

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import nn

from drive_il import Camera, InputError
from drive_il.geometry.bicycle import Bicycle
from drive_il.policy.car_conversion import convert_policy
from drive_il.policy.loading import load_any_policy
from drive_il.sim.rollout import start_rollout

FRAMES = np.random.default_rng(0).integers(256, size=(5, 16, 20, 3), dtype=np.uint8)
WEIGHTS = np.random.default_rng(1).normal(0, 3e-5, (16, 20, 3)).astype(np.float32)
EXPECTED = (FRAMES * WEIGHTS).sum((1, 2, 3))


def act(policy, frames=FRAMES, is_reset=None):
    mask = torch.ones(len(frames), dtype=torch.bool) if is_reset is None else torch.tensor(is_reset)
    with torch.inference_mode():
        return policy.act(torch.from_numpy(frames), mask).numpy()


def write_linear_model(path, shape, weights, outputs=("y",), dtype=TensorProto.UINT8, **metadata):
    """Each output is the (N, columns) product of the flattened input and `weights`."""
    matrix = numpy_helper.from_array(weights.reshape(np.prod(shape[1:]), -1), "weights")
    nodes = [
        helper.make_node("Cast", ["image"], ["real"], to=TensorProto.FLOAT),
        helper.make_node("Flatten", ["real"], ["flat"]),
        helper.make_node("MatMul", ["flat", "weights"], [outputs[-1]]),
        *(helper.make_node("Neg", [outputs[-1]], [name]) for name in outputs[:-1]),
    ]
    results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
    image = helper.make_tensor_value_info("image", dtype, shape)
    graph = helper.make_graph(nodes, "linear", [image], results, [matrix])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 18)])
    helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("batch_size", ["batch", 1, 2, 8])
@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)])
@pytest.mark.parametrize("outputs", [("y",), ("throttle", "steering")])
def test_onnx_variants_steer_alike(tmp_path, two_threads, batch_size, axes, outputs):
    weights = WEIGHTS.transpose(axes)
    path = write_linear_model(tmp_path / "m.onnx", [batch_size, *weights.shape], weights, outputs)
    loaded = load_any_policy(path)
    assert act(loaded.policy) == pytest.approx(EXPECTED, abs=1e-5)
    assert act(loaded.policy, FRAMES[:1]) == pytest.approx(EXPECTED[:1], abs=1e-5)
    assert (loaded.metadata.camera, loaded.metadata.car) == (None, None)
    loaded.require_camera(Camera(width=20, height=16))
    with pytest.raises(InputError, match=r"camera.height is 48, but the input of .* has 16"):
        loaded.require_camera(Camera())


def test_onnx_history_survives_a_conversion_and_is_cleared_by_a_reset(tmp_path):
    weights = np.stack([WEIGHTS, 0 * WEIGHTS])  # it steers by the older frame
    path = write_linear_model(
        tmp_path / "m.onnx", ["N", *weights.shape], weights, frame_interval_s="0.2"
    )
    cars = Bicycle(2, 0.5), Bicycle(2, 0.25)  # the second needs twice the steering
    policy = start_rollout(convert_policy(load_any_policy(path).policy, *cars), control_hz=10)
    steps = [act(policy, FRAMES[[t, t]], [t == 0, t in (0, 3)]) for t in range(5)]
    expected = 2 * EXPECTED[[[0, 0], [0, 0], [0, 0], [1, 3], [2, 3]]]
    assert np.array(steps) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"dtype": TensorProto.FLOAT}, r"tensor\(float\) .* expected one uint8 RGB input"),
        ({"shape": ["N", 960]}, r"\['N', 960\]; expected one uint8"),
        ({"outputs": ("a", "b")}, "outputs a, b; expected a single output"),
        ({"weights": np.zeros((960, 2), np.float32)}, r"returned shape \(\d, 2\)"),
        ({"weights": 100 * WEIGHTS}, "not degrees"),
        ({"camera": "{"}, "metadata 'camera' is not JSON"),
        ({"car": json.dumps({"wheelbase_m": 0, "full_lock_rad": 1})}, "wheelbase_m above 0"),
        ({"evaluation_defaults": json.dumps({"env": "a.py:b"})}, "unknown setting 'env'"),
    ],
)
def test_unsuitable_onnx_model_is_rejected(tmp_path, changes, cause):
    arguments = {"shape": ["N", 16, 20, 3], "weights": WEIGHTS} | changes
    with pytest.raises(InputError, match=cause):
        act(load_any_policy(write_linear_model(tmp_path / "m.onnx", **arguments)).policy)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("missing.onnx", "no such file"),
        ("text.onnx", "not an ONNX model"),
        ("text.pt", "load it in file.py"),
        ("text.py", r"text\.py:name"),
        ("text.py:missing", "no function or class called 'missing'"),
    ],
)
def test_unsuitable_file_is_rejected(tmp_path, name, cause):
    for suffix in ("onnx", "pt", "py"):
        (tmp_path / f"text.{suffix}").write_text("x = 1")
    with pytest.raises(InputError, match=cause):
        load_any_policy(tmp_path / name)


@pytest.mark.parametrize(
    "output",
    [
        [0.5, -1, 1.5],
        np.array([[0.5], [-3], [1]]),
        torch.tensor([0.5, -1, 1], dtype=torch.bfloat16),
        torch.tensor([0.5, -1, 1], requires_grad=True),
    ],
)
def test_output_is_flattened_and_clipped(output):
    steering = act(load_any_policy(lambda frames: output).policy, FRAMES[:3])
    assert (steering.tolist(), steering.dtype) == ([0.5, -1, 1], np.float32)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda frames: 0.0, r"returned shape \(\) for 5 frames; expected \(5,\)"),
        (lambda frames: np.zeros((5, 2)), r"returned shape \(5, 2\)"),
        (lambda frames: None, "returned NoneType"),
        (lambda frames: [[0], [0, 0]], "returned list"),
        (lambda frames: np.full(5, np.nan), "not finite"),
        (lambda frames: np.full(5, -25), "magnitude 25; .* not degrees"),
        (lambda frames: {}["key"], r"uint8 array .*KeyError: 'key' \(.*test_loading.py, line"),
        (lambda: 3, "must be a run, .* got int"),
        (nn.Conv2d(3, 1, 1), r"uint8 tensor of shape \(5, 16, 20, 3\)"),
        (nn.Conv2d, "failed without arguments"),
    ],
)
def test_broken_callable_is_rejected(function, cause):
    with pytest.raises(InputError, match=cause):
        act(load_any_policy(function).policy)


def test_module_gets_tensors_in_evaluation_mode_and_remains_trainable():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Dropout(), nn.BatchNorm1d(960), nn.LazyLinear(1))

        def forward(self, frames):
            return self.layers(frames.flatten(1) / 255)

    net = Net()
    policy = load_any_policy(net).policy
    assert np.array_equal(act(policy), act(policy))
    assert all(module.training for module in net.modules())
    assert not net.layers[1].running_mean.any()
    net(torch.from_numpy(FRAMES)).sum().backward()  # fails for weights created in inference mode


def test_each_reset_convention_is_told_of_resets():
    calls = []

    class WithMask:
        camera = Camera(width=20, height=16)

        def reset(self, mask):
            calls.append(mask.tolist())

        def __call__(self, frames):
            frames[:] = 0
            return [0, 0]

    class WithoutMask(WithMask):
        def reset(self):
            calls.append("all")

    def with_parameter(frames, is_reset):
        calls.append(is_reset.tolist())
        return [0, 0]

    masks = [[True, True], [False, False], [False, True]]
    for source, expected in (
        (with_parameter, masks),
        (WithMask, masks[::2]),
        (WithoutMask().__call__, ["all"]),
    ):
        calls.clear()
        loaded = load_any_policy(source)
        for mask in masks:
            act(loaded.policy, FRAMES[:2], mask)
        assert calls == expected
    assert loaded.metadata.camera == WithMask.camera
    assert FRAMES[:2].any()
