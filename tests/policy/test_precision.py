import numpy as np
import torch

from drive_il import Camera, load_policy
from drive_il.config.loading import build_settings
from drive_il.config.sections import NetworkConfig
from drive_il.data.aggregate import AggregatedDataset
from drive_il.pipeline.contexts import get_augmentation
from drive_il.policy.policy import Policy
from drive_il.runtime.seeds import Purpose, SeedStream
from drive_il.training.cloning import PolicyTrainer


def test_bfloat16_applies_only_to_the_backbone_in_training(dataset, tmp_path):
    settings = build_settings({"train": {"steps": 2, "precision": "bfloat16"}})
    policy, bfloat16_calls = Policy(settings.camera, settings.network), set()

    def record_call(module, inputs, output):
        if output.dtype == torch.bfloat16:
            bfloat16_calls.add((module, module.training))

    for module in (policy.backbone, policy.head.linear):
        module.register_forward_hook(record_call)
    trainer = PolicyTrainer(settings.network, settings.train, get_augmentation(settings), tmp_path)
    trainer.train(policy, AggregatedDataset([dataset]), SeedStream(0, Purpose.TRAINING, "test"))
    assert bfloat16_calls == {(policy.backbone, True)}


def test_bfloat16_copy_steers_closely_and_leaves_the_original_unchanged(simulated_run, dataset):
    policy, frames = load_policy(simulated_run), dataset.frames(slice(200))
    expected = policy.steer(frames)
    assert 0 < np.abs(policy.copy_with_precision("bfloat16").steer(frames) - expected).max() < 0.005
    assert np.array_equal(policy.steer(frames), expected)


def test_auto_precision_keeps_a_user_backbone_in_float32_on_the_cpu(monkeypatch):
    monkeypatch.setattr("drive_il.policy.policy.has_fast_bfloat16", lambda device: True)
    for backbone, expected in (("small", True), (lambda h, w: torch.nn.Flatten(), False)):
        policy = Policy(Camera(), NetworkConfig(backbone=backbone))
        assert policy.copy_with_precision("auto").uses_bfloat16 == expected
