import copy

import pytest
import torch
from torch import nn

from drive_il.config.sections import TrainConfig
from drive_il.training.optimizers import (
    OPTIMIZERS,
    AdamW,
    Muon,
    compute_rate_factor,
    orthogonalize_matrix,
)

CONFIG = TrainConfig(learning_rate=0.01, weight_decay=0.1)


def create_network():
    layers = nn.Conv2d(3, 8, 3), nn.Tanh(), nn.Flatten(), nn.Linear(32, 1)
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def take_step(network, optimizer, inputs, labels=1):
    optimizer.zero_grad()
    loss = (network(inputs) - labels).square().mean()
    loss.backward()
    optimizer.step()
    return loss.detach()


def test_adamw_matches_torch():
    network = create_network()
    expected = copy.deepcopy(network)
    optimizer = AdamW(network.parameters(), CONFIG)
    reference = torch.optim.AdamW(expected.parameters(), 0.01, weight_decay=0.1)
    for inputs in torch.randn(5, 6, 3, 4, 4):
        take_step(network, optimizer, inputs)
        take_step(expected, reference, inputs)
    torch.testing.assert_close(network.state_dict(), expected.state_dict())


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_orthogonalization_applies_the_polynomial_to_the_singular_values(shape):
    matrix = torch.randn(shape)
    left, values, right = torch.linalg.svd(matrix.double(), full_matrices=False)
    values = values / values.norm()
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    expected = (left * values @ right).float()
    torch.testing.assert_close(orthogonalize_matrix(matrix), expected, atol=1e-4, rtol=0)


def test_muon_matches_torch_within_its_bfloat16_rounding():
    network = nn.Linear(24, 8, bias=False)
    expected, initial = copy.deepcopy(network), network.weight.detach().clone()
    optimizer = Muon(network.parameters(), CONFIG)
    reference = torch.optim.Muon(
        expected.parameters(), 0.01, 0.1, momentum=0.9, adjust_lr_fn="match_rms_adamw"
    )
    for inputs in torch.randn(4, 64, 24):
        take_step(network, optimizer, inputs)
        take_step(expected, reference, inputs)
    assert (network.weight - expected.weight).norm() < 0.05 * (expected.weight - initial).norm()


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_frozen_parameters_stay_unchanged(name):
    network = create_network()
    expected = network[0].requires_grad_(False).weight.clone()
    take_step(network, OPTIMIZERS[name](network.parameters(), CONFIG), torch.randn(6, 3, 4, 4))
    assert torch.equal(network[0].weight, expected)


def test_schedule_warms_up_and_decays_to_zero():
    factors = [compute_rate_factor(step, 100) for step in (0, 50, 80, 100)]
    assert factors == pytest.approx([0.2, 0.5, 0.0955, 0], abs=1e-4)
