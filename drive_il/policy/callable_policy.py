"""A user's function, object or `nn.Module` as a `SteeringPolicy`."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from drive_il.config.user_code import wrap_user_error
from drive_il.policy.steering_output import validate_steering

_RESET_PARAMETER = "is_reset"


class CallablePolicy:
    """Calls `function(frames)`. It may keep state, so use it from one thread, one fleet at a time.

    An `nn.Module` receives tensors on its device, and any other callable NumPy arrays. It is told
    of resets through a parameter `is_reset`, or through a method `reset(mask)` or `reset()`.
    """

    is_stateful = True  # nothing reveals whether a closure keeps state

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._function, self._name = function, name
        self._module = function if isinstance(function, nn.Module) else None
        self._takes_is_reset = _RESET_PARAMETER in get_parameters(function)
        reset = getattr(getattr(function, "__self__", function), "reset", None)
        self._reset = reset if callable(reset) and not self._takes_is_reset else None
        self._reset_takes_mask = bool(self._reset and get_parameters(self._reset))

    def act(self, frames: Tensor, is_reset: Tensor) -> Tensor:
        """Implement `SteeringPolicy`."""
        # Tensors that the user's code creates in inference mode could never be trained with.
        with torch.inference_mode(False), torch.no_grad(), _use_evaluation_mode(self._module):
            try:
                output = self._call_function(*self._copy_inputs(frames, is_reset))
            except Exception as error:
                kind = "array" if self._module is None else "tensor"
                context = (
                    f"policy {self._name} failed on a uint8 {kind} of shape {tuple(frames.shape)}"
                )
                raise wrap_user_error(context, error) from error
        steering = validate_steering(output, len(frames), self._name)
        return torch.from_numpy(steering).to(frames.device)

    def _copy_inputs(self, *inputs: Tensor) -> list[Any]:
        """The callable may keep or modify its arguments."""
        if self._module is None:
            return [tensor.numpy(force=True).copy() for tensor in inputs]
        weight = next(chain(self._module.parameters(), self._module.buffers()), None)
        device = "cpu" if weight is None else weight.device
        return [tensor.to(device, copy=True) for tensor in inputs]

    def _call_function(self, frames: Any, is_reset: Any) -> Any:
        if self._takes_is_reset:
            return self._function(frames, is_reset=is_reset)
        if self._reset and self._reset_takes_mask and is_reset.any():
            self._reset(is_reset)
        elif self._reset and is_reset.all():
            self._reset()
        return self._function(frames)


def get_parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Return the parameters of `function`, or of a module's `forward`."""
    try:
        target = function.forward if isinstance(function, nn.Module) else function
        return inspect.signature(target).parameters
    except (ValueError, TypeError):  # compiled code may have no signature
        return inspect.signature(lambda *arguments: None).parameters


@contextmanager
def _use_evaluation_mode(module: nn.Module | None) -> Iterator[None]:
    """Dropout would make a score random, and batch norm would learn from the evaluation."""
    training = [] if module is None else [part for part in module.modules() if part.training]
    for part in training:
        part.training = False
    try:
        yield
    finally:
        for part in training:
            part.training = True
