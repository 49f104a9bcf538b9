"""The training loss: the head's own, or the user's function that `train.loss` names."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from drive_il.config.user_code import (
    Source,
    get_source_name,
    is_user_code,
    load_source,
    wrap_user_error,
)
from drive_il.policy.callable_policy import get_parameters
from drive_il.policy.heads import Gaussian, SteeringDistribution
from drive_il.runtime.errors import ConfigError

# From the prediction for N frames and their (N,) labels to a scalar.
Loss = Callable[[SteeringDistribution, Tensor], Tensor]

_DISTRIBUTION_PARAMETER = "distribution"
_CHECKED_FRAME_COUNT = 5


def create_loss(source: Source, device: torch.device) -> Loss:
    """Return the loss that `source` names. It imports the user's code."""
    if not is_user_code(source):
        return lambda distribution, steering: distribution.loss(steering).mean()
    return _UserLoss(source, device)


def check_loss(source: Source, head: Any) -> None:
    """Call the loss once, and raise `ConfigError` unless it can train `head`."""
    loss, head = create_loss(source, torch.device("cpu")), copy.deepcopy(head).cpu()
    features = torch.ones(_CHECKED_FRAME_COUNT, head.linear.in_features)
    value = loss(head(features), torch.linspace(-0.5, 0.5, _CHECKED_FRAME_COUNT))
    if not value.isfinite():
        raise ConfigError(f"train.loss: {get_source_name(source)} returns {value.item()}")


class _UserLoss:
    """Calls `function(prediction, steering)`, or a class's instance, as torch's losses are called.

    A function with the parameter `distribution` also receives that, and trains the uncertainty
    itself. Otherwise a Gaussian's standard deviation is trained by its likelihood.
    """

    def __init__(self, source: Source, device: torch.device) -> None:
        self._name, function = get_source_name(source), load_source("train.loss", source)
        if inspect.isclass(function):
            function = self._call_user_code(function)
        if isinstance(function, nn.Module):
            function = copy.deepcopy(function).to(device)
        self._function = function
        self._takes_distribution = _DISTRIBUTION_PARAMETER in get_parameters(function)

    def __call__(self, distribution: SteeringDistribution, steering: Tensor) -> Tensor:
        keywords = {_DISTRIBUTION_PARAMETER: distribution} if self._takes_distribution else {}
        loss = self._call_user_code(self._function, distribution.mean, steering, **keywords)
        if not isinstance(loss, Tensor) or loss.shape not in ((), steering.shape):
            actual = (
                f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
            )
            raise ConfigError(
                f"train.loss: {self._name}(prediction, steering) must return a tensor of shape () "
                f"or (N,), not {actual}"
            )
        if not loss.requires_grad:
            raise ConfigError(f"train.loss: the result of {self._name} has no gradient")
        if not isinstance(distribution, Gaussian):
            return loss.mean()
        # Its value is 0, so that the logs show the user's loss. DDP needs every gradient.
        nll = -Gaussian(distribution.mean.detach(), distribution.stddev).log_prob(steering).mean()
        return loss.mean() + (nll - nll.detach()) * (not self._takes_distribution)

    def _call_user_code(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            raise wrap_user_error(f"train.loss: {self._name} fails", error) from error
