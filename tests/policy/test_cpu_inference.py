"""The CPU kernels, against the torch modules that they replace."""

import copy
import pickle
import weakref

import numpy as np
import pytest
import torch
from torch import nn

from drive_il import Camera
from drive_il.config.sections import NetworkConfig
from drive_il.policy.cpu.inference import compute_features
from drive_il.policy.policy import Policy
from drive_il.runtime.cuda_graphs import WARMUP_CALL_COUNT, GraphedFunction
from drive_il.runtime.parallelism import map_parallel


def create_policy(camera=None, bias_mean=0.0, **network):
    """Return a masked policy whose activations have about unit scale, as after training."""
    policy = Policy(camera or Camera(), NetworkConfig(**network))
    for module in policy.backbone:
        if isinstance(module, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(module.weight)
        if isinstance(module, nn.BatchNorm2d):
            for tensor in (module.weight, module.running_var):
                nn.init.uniform_(tensor, 0.5, 1.5)
            nn.init.normal_(module.running_mean, std=0.1)
        if getattr(module, "bias", None) is not None:
            nn.init.normal_(module.bias, bias_mean if module.bias.numel() < 100 else 0, 0.3)
    nn.init.normal_(policy.head.linear.weight, std=0.01)
    height, width, _ = policy.camera.copy_downsampled(policy.network.shrink).frame_shape
    rows, columns = np.ogrid[:height, :width]
    policy.window.restrict_mask(columns / width > 0.6 * rows / height)
    return policy


def create_frames(policy, frame_count):
    shape = frame_count, *policy.camera.frame_shape
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


@torch.no_grad()
def assert_matches_torch(policy, frames):
    expected = torch.stack(policy.compute_outputs(torch.tensor(frames, dtype=torch.float32)))
    np.testing.assert_allclose(policy.predict(frames), expected, rtol=0, atol=1e-5)
    assert np.array_equal(policy.steer(frames), policy.predict(frames).steering)
    assert np.array_equal(policy.act(torch.tensor(frames), None), policy.steer(frames))


@pytest.mark.parametrize("bias_mean", [0.3, -1.0], ids=["dense", "sparse"])
@pytest.mark.parametrize(
    ("camera", "network"),
    [
        (Camera(), {}),
        (Camera(width=16, height=16), {"head": "categorical"}),
        (Camera(width=203, height=67, crop_bottom=5), {"shrink": 2}),
        (Camera(width=75, height=41), {"backbone": "medium"}),
        (Camera(), {"backbone": "pilotnet"}),
        (Camera(width=320, height=160), {"backbone": "pilotnet"}),
    ],
)
@torch.no_grad()
def test_features_and_outputs_match_torch(camera, network, bias_mean):
    policy = create_policy(camera, bias_mean, **network)
    frames = create_frames(policy, 4)
    expected = policy.backbone(policy.window(torch.from_numpy(frames))).numpy()
    actual = compute_features(policy.window, policy.backbone, frames)
    assert abs(actual - expected).max() < 1e-5 * abs(expected).max()
    assert_matches_torch(policy, frames)


@pytest.mark.parametrize("bias_mean", [0.3, -1.0], ids=["dense", "sparse"])
def test_steering_is_independent_of_the_batch_and_the_threads(two_threads, bias_mean):
    policy = create_policy(bias_mean=bias_mean)
    frames = create_frames(policy, 140)
    expected = policy.steer(frames)
    with map_parallel(lambda index: policy.steer(frames[index::20]), 20) as results:
        assert np.array_equal(np.stack(list(results), axis=1).ravel(), expected)
    assert policy.steer(frames[-1:]) == expected[-1]


def test_strided_and_read_only_frames_are_accepted():
    policy = create_policy()
    frames = create_frames(policy, 3)
    frames.flags.writeable = False
    for view in (frames, frames[::-1, :, ::-1], np.asfortranarray(frames)):
        assert np.array_equal(policy.steer(view), policy.steer(view.copy()))


def take_optimizer_step(policy):
    policy(torch.from_numpy(create_frames(policy, 2))).mean.sum().backward()
    torch.optim.SGD(policy.parameters(), 1e-4).step()


EDITS = {
    "data": lambda policy: policy.backbone[2].weight.data.mul_(0.5),
    "dense data": lambda policy: policy.backbone[-2].weight.data.mul_(0.5),
    "shared memory": lambda policy: policy.share_memory().backbone[-2].weight.data.mul_(0.5),
    "no bias": lambda policy: setattr(policy.backbone[2], "bias", None),
    "new data": lambda policy: setattr(policy.backbone[-2].bias, "data", torch.ones(128)),
    "transposed view": lambda policy: setattr(w := policy.backbone[2].weight, "data", w.data.mT),
    "optimizer": take_optimizer_step,
    "state dict": lambda policy: policy.load_state_dict(create_policy().state_dict()),
    "assignment": lambda policy: policy.load_state_dict(create_policy().state_dict(), assign=True),
    "mask": lambda policy: policy.window.restrict_mask(np.tri(48, 128, 40, dtype=bool)),
    "activation": lambda policy: policy.backbone.__setitem__(1, nn.ELU()),
    "unsupported layer": lambda policy: policy.backbone.__setitem__(1, nn.Tanh()),
    "padding mode": lambda policy: setattr(policy.backbone[2], "padding_mode", "reflect"),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edit_takes_effect_in_the_next_call_and_not_in_copies(edit):
    policy = create_policy()
    frames = create_frames(policy, 3)
    original_steering = policy.steer(frames)
    copies = copy.deepcopy(policy), pickle.loads(pickle.dumps(policy))
    edit(policy)
    assert abs(policy.steer(frames) - original_steering).max() > 1e-4
    assert_matches_torch(policy, frames)
    for policy_copy in copies:
        assert np.array_equal(policy_copy.steer(frames), original_steering)


def test_contiguous_weights_and_batch_statistics_are_honoured():
    policy = create_policy(backbone="medium").to(memory_format=torch.contiguous_format)
    assert_matches_torch(policy, create_frames(policy, 3))
    policy.backbone[1].running_mean.add_(0.5)
    assert_matches_torch(policy, create_frames(policy, 3))
    assert_matches_torch(policy.train(), create_frames(policy, 3))


def test_the_cache_does_not_keep_a_backbone_alive():
    policy = create_policy()
    policy.steer(create_frames(policy, 1))
    backbone = weakref.ref(policy.backbone)
    del policy
    assert backbone() is None


@pytest.mark.parametrize("bias_mean", [0.3, -1.0], ids=["dense", "sparse"])
@pytest.mark.parametrize(("backbone", "index"), [("small", 0), ("small", 2), ("pilotnet", 1)])
def test_nan_weights_propagate_to_the_steering(backbone, index, bias_mean):
    policy = create_policy(bias_mean=bias_mean, backbone=backbone)
    policy.backbone[index].weight.data[0] = -torch.nan
    assert np.isnan(policy.steer(create_frames(policy, 2))).all()


@pytest.mark.cuda
def test_act_replays_in_a_cuda_graph():
    policy = create_policy()
    batches = torch.from_numpy(create_frames(policy, 8 * (WARMUP_CALL_COUNT + 3))).split(8)
    expected = [policy.act(frames, None) for frames in batches]
    policy.cuda()
    act = GraphedFunction(lambda frames: policy.act(frames, None), policy.device)
    for frames, steering in zip(batches, expected, strict=True):
        assert (act(frames.cuda()).cpu() - steering).abs().max() < 2e-3  # `act` allows TF32
