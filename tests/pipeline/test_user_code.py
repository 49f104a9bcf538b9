import json
import runpy

import numpy as np
import pytest
import torch
from torch import nn

import drive_il
from drive_il.config.loading import read_config
from drive_il.config.sections import NetworkConfig
from drive_il.evaluation.diagnosis.saliency import compute_saliency
from drive_il.policy.policy import Policy
from drive_il.policy.storage import save_policy

EXPERT, BACKBONE = "examples/pure_pursuit.py:steer", "examples/own_backbone.py:Net"


class LambdaModule(nn.Module):
    """A module whose output is `function(module, images)`."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, images):
        return self.function(self, images)


def test_example_expert_stays_in_its_lane(repository_root, run_command, tmp_path, monkeypatch):
    monkeypatch.chdir(repository_root)
    summary = run_command("collect", "--frames", 800, "--expert", EXPERT, "--out", tmp_path)
    assert summary["interventions_while_collecting"] == 0
    assert 0.01 < summary["mean_abs_offset_m"] < 0.25  # the scripted expert's is 0.001


@pytest.mark.usefixtures("no_report_or_video")
def test_examples_train_and_are_executed_only_if_specified(
    repository_root, run_command, run_rejected_command, tiny_config_path, tmp_path, monkeypatch
):
    monkeypatch.chdir(repository_root)
    run, config = tmp_path / "run", ("--config", tiny_config_path, "--train.steps=2")
    expert, backbone = ("--expert", EXPERT), ("--network.backbone", BACKBONE)
    metrics = run_command("run", *config, "--dagger.steps=2", *expert, *backbone, "--out", run)
    assert read_config(run / "config.yaml")["expert"] == str(repository_root / EXPERT)

    assert "name it with --network.backbone" in run_rejected_command("eval", run)
    dagger = "dagger", "--policy", run, "--out", tmp_path / "dagger"
    assert "name it with --expert" in run_rejected_command(*dagger)
    assert "name it with --network.backbone" in run_rejected_command(*dagger, *expert)
    assert run_command("eval", run, *config[:2], *backbone).items() <= metrics.items()
    assert run_command(*dagger, *expert, *backbone)["expert_labels"] == 800

    backbone_class = runpy.run_path(BACKBONE.partition(":")[0])["Net"]
    assert type(drive_il.load_policy(run, backbone=backbone_class).backbone) is backbone_class


@pytest.mark.parametrize("activation", [nn.Sigmoid, nn.LeakyReLU, nn.GELU])
def test_backbone_with_changed_code_is_rejected(tmp_path, activation):
    def create_backbone(activation):
        return nn.Sequential(nn.Conv2d(3, 4, 8, 8), activation(), nn.Flatten(), nn.Dropout())

    policy = Policy(drive_il.Camera(), NetworkConfig(backbone=create_backbone(nn.ReLU)))
    save_policy(policy, tmp_path / "policy.safetensors")
    loaded = drive_il.load_policy(tmp_path, backbone=create_backbone(nn.ReLU))
    assert torch.equal(loaded.backbone[0].weight, policy.backbone[0].weight)
    with pytest.raises(drive_il.InputError, match=r"has changed since .* was trained"):
        drive_il.load_policy(tmp_path, backbone=create_backbone(activation))


def test_backbone_that_is_stochastic_at_inference_loads(tmp_path):
    backbone = LambdaModule(lambda _, images: nn.functional.dropout(images.flatten(1)))
    policy = Policy(drive_il.Camera(), NetworkConfig(backbone=backbone))
    save_policy(policy, tmp_path / "policy.safetensors")
    assert type(drive_il.load_policy(tmp_path, backbone=backbone).backbone) is LambdaModule


def test_loading_a_policy_does_not_execute_the_code_that_it_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.py").write_text("open('ran', 'w')")
    policy = Policy(drive_il.Camera(), NetworkConfig())
    policy.network = policy.network.model_copy(update={"backbone": "a.py:x"})
    save_policy(policy, tmp_path / "policy.safetensors")
    with pytest.raises(drive_il.InputError, match=r"'a\.py:x'.*--network\.backbone"):
        drive_il.load_policy(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.usefixtures("no_report_or_video")
def test_api_accepts_callables_and_calls_the_expert_once_per_label(
    tiny_config_path, tmp_path, monkeypatch
):
    queried_frames = []

    def steer(car):
        queried_frames.append(car.frame.copy())
        return 0.9 * car.scripted_steering

    module = nn.Sequential(nn.AvgPool2d(8), nn.Flatten(), nn.Linear(240, 8), nn.Dropout())
    initial_weight = module[2].weight.clone()
    overrides = {"network": {"backbone": module}, "dagger": {"method": "gated", "gate": "mirror"}}
    metrics = drive_il.run(tmp_path, tiny_config_path, expert=steer, **overrides)
    saved_metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["interventions"] == saved_metrics["interventions"]
    datasets = [drive_il.open_dataset(tmp_path / path) for path in metrics["datasets"]]
    stored_frames = np.concatenate([dataset.frames(slice(None)) for dataset in datasets])
    assert np.array_equal(queried_frames[3:], stored_frames)  # `check_expert` makes 3 calls
    assert metrics["rounds"][1]["frames_driven"] > 2 * metrics["rounds"][1]["labels_spent"]
    assert torch.equal(module[2].weight, initial_weight)
    trained_weight = drive_il.load_policy(tmp_path, backbone=module).backbone[2].weight
    assert not torch.equal(trained_weight, initial_weight)


def test_error_in_user_code_is_reported_with_its_line(run_rejected_command, tmp_path):
    (tmp_path / "my_gains.py").write_text("GAIN = 1")
    script = tmp_path / "expert.py"
    script.write_text("from my_gains import GAIN\nsteer = lambda car: GAIN * car.offset")
    message = run_rejected_command("run", "--expert", f"{script}:steer", "--out", tmp_path / "run")
    assert "no attribute 'offset'" in message
    assert "expert.py, line 2" in message
    assert not (tmp_path / "run").exists()


def test_expert_failure_in_a_round_leaves_the_previous_policy(tiny_config_path, tmp_path):
    labels = iter([0.0] * 450)  # enough for the 400 demonstrations, but not for round 1
    with pytest.raises(drive_il.InputError, match="StopIteration"):
        drive_il.run(tmp_path, tiny_config_path, {"train.steps": 2}, expert=lambda _: next(labels))
    assert drive_il.load_policy(tmp_path).trained_tracks


@pytest.mark.parametrize(
    "forward",
    [
        lambda _, images: images.mean((2, 3)).squeeze(),
        lambda _, images: images.mean((2, 3)).double(),
        lambda module, images: (images.flatten(1), 0) if module.training else images.flatten(1),
    ],
)
def test_backbone_with_invalid_output_is_rejected_at_construction(forward):
    with pytest.raises(drive_il.InputError, match="must return an nn"):
        Policy(drive_il.Camera(), NetworkConfig(backbone=LambdaModule(forward)))


@pytest.mark.parametrize(
    ("transform", "has_gradient"), [(torch.relu_, True), (torch.detach, False)]
)
def test_saliency_supports_in_place_and_frozen_backbones(dataset, transform, has_gradient):
    backbone = LambdaModule(lambda _, images: transform(images).flatten(1))
    policy = Policy(drive_il.Camera(), NetworkConfig(backbone=backbone))
    assert compute_saliency(policy, torch.from_numpy(dataset.frames([0]))).any() == has_gradient
