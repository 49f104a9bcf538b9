"""The optimizers of `train.optimizer`, whose updates a CUDA graph can capture, and the schedule."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from drive_il.config.sections import TrainConfig
from drive_il.runtime.cuda_graphs import GraphedFunction

EPSILON = 1e-8
BETAS = 0.9, 0.999
WARMUP_FRACTION = 0.05
MIN_OUTPUT_COUNT = 8  # a narrower layer is an output layer
UPDATE_RMS = 0.2  # typical of AdamW, so that both take the same learning rate
_NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.775, 2.0315
_NEWTON_SCHULZ_STEP_COUNT = 5

ParameterState = dict[str, Tensor]


class AdamW(torch.optim.Optimizer):
    """torch's fused AdamW, with all of its state allocated in advance and updated in place.

    Args:
        parameters: Tensors, or groups of them, which may differ in their `lr`.
        is_graphed: Replay the update as a CUDA graph. Each gradient must then keep its address.
            The learning rate is the only hyperparameter that a replay reads from `param_groups`.
    """

    def __init__(
        self, parameters: Iterable[Any], config: TrainConfig, is_graphed: bool = False
    ) -> None:
        defaults = {"lr": config.learning_rate, "weight_decay": config.weight_decay}
        super().__init__(parameters, defaults | {"betas": BETAS})
        self._parameters = [p for group in self.param_groups for p in group["params"]]
        for parameter in self._parameters:
            self.state[parameter] = self.create_state(parameter)
        device = self._parameters[0].device
        self._rates = [torch.zeros((), device=device) for _ in self.param_groups]
        self._graphed_update = GraphedFunction(self._update, device) if is_graphed else None

    def create_state(self, parameter: Tensor) -> ParameterState:
        """Return the initial state. The fused step needs the memory layout of `parameter`."""
        moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
        return {"step": torch.zeros((), device=parameter.device), **moments}

    def restore_state(self, states: dict[int, ParameterState]) -> None:
        """Copy in the values of `state_dict()["state"]`, which may have another memory layout."""
        for index, state in states.items():
            for name, value in state.items():
                self.state[self._parameters[index]][name].copy_(value)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Call `closure`, which computes the gradients, and then update the parameters."""
        loss = closure() if closure else None
        for group, rate in zip(self.param_groups, self._rates, strict=True):
            rate.fill_(group["lr"])
        (self._graphed_update or self._update)()
        return loss

    @torch.no_grad()
    def _update(self) -> None:
        for group, rate in zip(self.param_groups, self._rates, strict=True):
            self.update_parameters({p: p.grad for p in group["params"] if p.grad is not None}, rate)

    def release_graph(self) -> None:
        """Free the graph now. The garbage collector might do it during another capture."""
        self._graphed_update = None

    def update_parameters(self, gradients: dict[Tensor, Tensor], rate: Tensor) -> None:
        """Update each key of `gradients` in place, without reading the device from the host."""
        group, states = self.param_groups[0], [self.state[parameter] for parameter in gradients]
        adamw(
            list(gradients),
            list(gradients.values()),
            exp_avgs=[state["exp_avg"] for state in states],
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            capturable=True,
            fused=True,
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=rate,
            weight_decay=group["weight_decay"],
            eps=EPSILON,
            maximize=False,
        )


class Muon(AdamW):
    """Momentum that is orthogonalized for each weight matrix (Jordan et al., 2024).

    A convolution is an (outputs, inputs) matrix. Other parameters take AdamW steps.
    `torch.optim.Muon` rejects convolutions, and computes in bfloat16, which most CPUs emulate.
    """

    def create_state(self, parameter: Tensor) -> ParameterState:
        if parameter.ndim < 2 or len(parameter) < MIN_OUTPUT_COUNT:
            return super().create_state(parameter)
        return {"momentum": parameter.new_zeros(len(parameter), parameter[0].numel())}

    def update_parameters(self, gradients: dict[Tensor, Tensor], rate: Tensor) -> None:
        group, adamw_gradients = self.param_groups[0], {}
        beta, decay = group["betas"][0], group["weight_decay"]
        for parameter, gradient in gradients.items():
            if (momentum := self.state[parameter].get("momentum")) is None:
                adamw_gradients[parameter] = gradient
                continue
            # In channels-last order, so that nothing is copied.
            weights, matrix = parameter.movedim(1, -1), gradient.movedim(1, -1).flatten(1)
            direction = orthogonalize_matrix(matrix.lerp(momentum.lerp_(matrix, 1 - beta), beta))
            scale = -UPDATE_RMS * math.sqrt(max(matrix.shape))
            update = direction.mul_(scale).reshape(weights.shape).sub_(weights, alpha=decay)
            weights.addcmul_(update, rate)
        super().update_parameters(adamw_gradients, rate)


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Return `matrix` with its singular values near 1, by Newton-Schulz iteration.

    It iterates on the smaller Gram matrix, so that only two products have the size of `matrix`.
    """
    if len(matrix) > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T).T
    matrix = matrix / (matrix.norm() + EPSILON)
    (a, b, c), gram = _NEWTON_SCHULZ_COEFFICIENTS, matrix @ matrix.T
    product = identity = torch.eye(len(gram), device=gram.device)
    for _ in range(_NEWTON_SCHULZ_STEP_COUNT):
        factor = torch.addmm(gram, gram, gram, beta=b, alpha=c).add_(identity, alpha=a)
        product, gram = factor @ product, factor @ gram @ factor
    return product @ matrix


OPTIMIZERS: dict[str, type[AdamW]] = {"adamw": AdamW, "muon": Muon}


def compute_rate_factor(step: int, step_count: int) -> float:
    """Return the learning rate's factor: a linear warm-up, and then a cosine decay to 0."""
    warmup = (step + 1) / (WARMUP_FRACTION * step_count)
    return min(warmup, (1 + math.cos(math.pi * step / step_count)) / 2)
