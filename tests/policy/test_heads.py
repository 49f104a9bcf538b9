from functools import partial

import numpy as np
import pytest
import torch
from scipy.stats import norm

from drive_il.policy.heads import TYPICAL_STD, Categorical, CategoricalHead, Gaussian, GaussianHead


def test_gaussian_density_matches_scipy():
    distribution = Gaussian(torch.tensor([0.1, -0.4]), torch.tensor([0.02, 0.3]))
    expected = norm.logpdf([0.15, 0.2], [0.1, -0.4], [0.02, 0.3])
    assert distribution.log_prob(torch.tensor([0.15, 0.2])).numpy() == pytest.approx(
        expected, rel=1e-5
    )


def test_categorical_moments_match_numerical_integration():
    distribution = Categorical(
        torch.tensor([[0.1, 0.0, 0.2, 0.6, 0.1]]).log(), torch.linspace(-1, 1, 5)
    )
    points = (torch.arange(2500) + 0.5) / 1000 - 1.25
    repeated = distribution._replace(log_probs=distribution.log_probs.expand(2500, -1))
    masses = repeated.log_prob(points).exp() / 1000
    assert (masses.sum(), masses @ points) == pytest.approx((1, distribution.mean.item()), abs=1e-3)
    assert masses @ (points - distribution.mean) ** 2 == pytest.approx(
        distribution.stddev.item() ** 2, abs=1e-3
    )


@pytest.mark.parametrize("build_head", [GaussianHead, partial(CategoricalHead, bin_count=101)])
def test_training_recovers_the_sample_mean_and_stddev_of_each_input(build_head):
    """These are the maximum likelihood estimates."""
    labels = torch.tensor(np.random.default_rng(0).normal([-0.3, 0.2], [0.03, 0.15], (200, 2)))
    head, features = build_head(2), torch.eye(2).repeat(200, 1)
    optimizer = torch.optim.Adam(head.parameters(), 0.1, betas=(0.9, 0.9))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 400)
    for _ in range(400):
        optimizer.zero_grad()
        head(features).loss(labels.float().flatten()).mean().backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        distribution = head(features[:2])
    assert distribution.mean.numpy() == pytest.approx(labels.mean(0).numpy(), abs=0.005)
    assert distribution.stddev.numpy() == pytest.approx(labels.std(0).numpy(), abs=0.008)


def test_gaussian_loss_is_two_log_densities_and_only_the_first_moves_the_mean():
    mean, stddev = torch.tensor([0.02, -1.5], requires_grad=True), torch.tensor([0.03, 0.4])
    loss = Gaussian(mean, stddev).loss(torch.zeros(2))
    loss.sum().backward()
    assert (mean.grad * TYPICAL_STD**2).tolist() == pytest.approx([0.02, -1.5])
    assert loss[0].item() == pytest.approx(-norm.logpdf(0.02, scale=[TYPICAL_STD, 0.03]).sum())
