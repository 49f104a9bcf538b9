"""Heads map features to a distribution: its mean is the steering, its stddev the uncertainty."""

import math
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

TYPICAL_STD = 0.05
_LOG_STD_RANGE = 3.0  # bounds |log(stddev / TYPICAL_STD)|
_MIN_STD = 1e-4
_ERROR_MOMENTUM = 0.05
_LOG_SQRT_2_PI = math.log(2 * math.pi) / 2


class SteeringDistribution(Protocol):
    """A distribution over steering for each of N frames. All tensors are (N,)."""

    @property
    def mean(self) -> Tensor: ...
    @property
    def stddev(self) -> Tensor: ...

    def log_prob(self, steering: Tensor) -> Tensor:
        """Return the log density, which is comparable between heads."""

    def loss(self, steering: Tensor) -> Tensor:
        """Return the training loss for these labels."""


class Gaussian(NamedTuple):
    """A normal `SteeringDistribution`."""

    mean: Tensor
    stddev: Tensor

    def log_prob(self, steering: Tensor) -> Tensor:
        z_score = (steering - self.mean) / self.stddev
        return -_LOG_SQRT_2_PI - self.stddev.log().addcmul(z_score, z_score, value=0.5)

    def loss(self, steering: Tensor) -> Tensor:
        """Return −log N(steering; mean, `TYPICAL_STD`) − log N(steering; detach(mean), stddev).

        With enough capacity its optimum is that of the joint likelihood. But the joint likelihood
        weights each frame by 1 / variance, which neglects the hard frames where cars leave lanes.
        """
        log_prob = Gaussian(self.mean.detach(), self.stddev).log_prob(steering)
        constant = math.log(TYPICAL_STD) + _LOG_SQRT_2_PI
        error = self.mean - steering
        return (constant - log_prob).addcmul(error, error, value=0.5 / TYPICAL_STD**2)


class GaussianHead(nn.Module):
    """Maps (N, F) features to a `Gaussian`. No gradient flows from its stddev to the features."""

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.linear = nn.Linear(feature_count, 1)
        self.spread = nn.Sequential(nn.Linear(feature_count, 32), nn.ELU(), nn.Linear(32, 1))
        for parameter in self.spread[-1].parameters():  # so that it starts at `TYPICAL_STD`
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor) -> Gaussian:
        log_ratio = _LOG_STD_RANGE * (self.spread(features.detach())[:, 0] / _LOG_STD_RANGE).tanh()
        return Gaussian(self.linear(features)[:, 0], TYPICAL_STD * log_ratio.exp())


class PointEstimate(Gaussian):
    """A `Gaussian` whose stddev is not trained."""

    def loss(self, steering: Tensor) -> Tensor:
        return (self.mean - steering).square()


class MseHead(nn.Module):
    """Maps (N, F) features to a `PointEstimate`.

    Its stddev is the same for all frames: the RMS error of the last training batches.
    """

    mean_square_error: Tensor

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.linear = nn.Linear(feature_count, 1)
        self.register_buffer("mean_square_error", torch.tensor([TYPICAL_STD**2]))

    def forward(self, features: Tensor) -> PointEstimate:
        mean = self.linear(features)[:, 0]
        stddev = self.mean_square_error.sqrt().clamp(min=_MIN_STD)
        return PointEstimate(mean, stddev.expand_as(mean))

    def record_errors(self, errors: Tensor) -> None:
        """Update the moving average with a training batch's (N,) `errors`."""
        self.mean_square_error.lerp_(errors.detach().square().mean(), _ERROR_MOMENTUM)


class Categorical(NamedTuple):
    """A histogram `SteeringDistribution`, which is uniform within each bin."""

    log_probs: Tensor  # (N, bins)
    centres: Tensor  # (bins,), evenly spaced, from -1 to 1

    @property
    def bin_width(self) -> float:
        return 2 / (len(self.centres) - 1)

    @property
    def mean(self) -> Tensor:
        return self.log_probs.exp() @ self.centres

    @property
    def stddev(self) -> Tensor:
        variance = (self.log_probs.exp() * (self.centres - self.mean[:, None]) ** 2).sum(1)
        return (variance + self.bin_width**2 / 12).sqrt()  # between bins, and within one

    def log_prob(self, steering: Tensor) -> Tensor:
        nearest = (steering[:, None] - self.centres).abs().argmin(1, keepdim=True)
        # `0 * steering` propagates NaN labels to the loss.
        return self.log_probs.gather(1, nearest)[:, 0] - math.log(self.bin_width) + 0 * steering

    def loss(self, steering: Tensor) -> Tensor:
        return -self.log_prob(steering)


class CategoricalHead(nn.Module):
    """Maps (N, F) features to a `Categorical` with `bin_count` bins."""

    centres: Tensor

    def __init__(self, feature_count: int, bin_count: int) -> None:
        super().__init__()
        self.linear = nn.Linear(feature_count, bin_count)
        self.register_buffer("centres", torch.linspace(-1, 1, bin_count), persistent=False)

    def forward(self, features: Tensor) -> Categorical:
        return Categorical(self.linear(features).log_softmax(1), self.centres)
