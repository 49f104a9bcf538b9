import pytest
import torch
from torch import nn

from drive_il import Camera
from drive_il.config.sections import NetworkConfig
from drive_il.evaluation.diagnosis.saliency import compute_saliency
from drive_il.policy.policy import Policy


class PatchBackbone(nn.Module):
    def forward(self, images):
        return images[:, :, -12:-8, 90:100].flatten(1)


def test_saliency_marks_the_pixels_that_the_backbone_reads():
    policy = Policy(Camera(), NetworkConfig(backbone=PatchBackbone()))
    saliency = compute_saliency(policy, torch.randint(256, (2, 48, 128, 3), dtype=torch.uint8))
    assert saliency.shape == (2, 48, 128)
    assert saliency[:, 36:40, 90:100].min() > 0.1
    assert saliency[:, 32:44, 86:104].sum() == pytest.approx(saliency.sum())
