"""The `LightningModule`: the loss, validation and the optimizer of behaviour cloning."""

from collections.abc import Callable
from typing import Any

import lightning
import torch
from torch import Tensor

from drive_il.augment.training_views import Batch
from drive_il.config.sections import TrainConfig
from drive_il.config.user_code import is_user_code
from drive_il.policy.backbones import BACKBONES
from drive_il.policy.heads import MseHead
from drive_il.policy.policy import Policy
from drive_il.policy.timm_backbone import is_timm_backbone
from drive_il.runtime.cuda_graphs import GraphedFunction
from drive_il.runtime.seeds import SeedStream
from drive_il.training.checkpoint import OptimizerState
from drive_il.training.losses import create_loss
from drive_il.training.optimizers import OPTIMIZERS, compute_rate_factor

PRETRAINED_RATE_FACTOR = 0.1


class SteeringModule(lightning.LightningModule):
    """Fits a policy's steering distribution to labels by `config.loss`.

    Args:
        load_policy: Returns the policy and its optimizer's state. It is called in each process.
        stream: Seeds dropout.
        first_step: The steps that this stage took before it was resumed.
        earlier_step_count: The steps of the run's earlier stages, which the logs' x-axis includes.
        logs_every_loss: Keep `train/loss` current for callbacks between logging steps too.
        allows_graphs: On one GPU, replay a built-in backbone's step as two CUDA graphs: the
            gradients, and the optimizer's update. Lightning's hooks run between them, so callbacks
            can read or clip gradients.
    """

    policy: Policy

    def __init__(
        self,
        load_policy: Callable[[], tuple[Policy, OptimizerState]],
        config: TrainConfig,
        stream: SeedStream,
        first_step: int,
        earlier_step_count: int,
        logs_every_loss: bool = False,
        allows_graphs: bool = False,
    ) -> None:
        super().__init__()
        self._load_policy, self._config, self._stream = load_policy, config, stream
        self._first_step, self._first_logged_step = first_step, earlier_step_count + first_step
        self._logs_every_loss, self._allows_graphs = logs_every_loss, allows_graphs

    def __setattr__(self, name: str, value: Any) -> None:
        """Skip `nn.Module`'s checks for the hook's name, which Lightning sets 45 times per step."""
        if (value is None or type(value) is str) and name in self.__dict__:
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    def configure_model(self) -> None:
        policy, self._optimizer_state = self._load_policy()
        device = self.trainer.strategy.root_device
        self.policy = policy.to(device).train()
        # The copy shares the weights. Storing only its method keeps it out of the state dict.
        self._forward = self.policy.copy_with_precision(self._config.precision).forward
        self._loss, self._frozen = create_loss(self._config.loss, device), self._freeze_parameters()
        self._has_custom_code = policy.network.backbone not in BACKBONES or is_user_code(
            self._config.loss
        )
        self._graphed_gradients = None
        is_static = self._config.devices == 1 and not self._has_custom_code
        if self._allows_graphs and is_static and can_capture_graph(device):
            self._graphed_gradients = GraphedFunction(self._compute_gradients, device)
        self._dropout_seed = int(self._stream.rng(f"dropout {self.global_rank}").integers(2**62))

    def _freeze_parameters(self) -> list[Tensor]:
        """Freeze what this stage does not train, and return the parameters that this changed."""
        backbone = self.policy.backbone
        parameters: list[Tensor] = [p for p in backbone.parameters() if p.requires_grad]
        if self._config.freeze_backbone:
            backbone.eval()  # Lightning restores this after each validation
        elif self._config.devices > 1 and is_timm_backbone(self.policy.network.backbone):
            # Some models keep layers of their classifier, and DDP waits for every gradient.
            images = torch.zeros(1, 3, *self.policy.window.size, device=self.policy.device)
            output = backbone.eval()(images).sum()
            gradients = torch.autograd.grad(output, parameters, allow_unused=True)
            parameters = [p for p, g in zip(parameters, gradients, strict=True) if g is None]
            backbone.train()
        else:
            return []
        return [parameter.requires_grad_(False) for parameter in parameters]

    def training_step(self, batch: Batch) -> dict[str, Tensor]:
        trainer: Any = self.trainer
        step = trainer.global_step
        if self._has_custom_code:  # it may use dropout, and a resumed run must repeat its masks
            is_cuda = batch[0].is_cuda
            set_seed = torch.cuda.manual_seed if is_cuda else torch.default_generator.manual_seed
            set_seed(self._dropout_seed + self._first_step + step)
        loss, nll = (self._graphed_gradients or self._compute_loss)(*batch)
        is_logging_step = (step + 1) % trainer.log_every_n_steps == 0
        if is_logging_step or self._logs_every_loss:
            # Lightning reads a `prog_bar` value on the host at every step, which stalls a GPU.
            self.log("train/loss", loss, prog_bar=bool(trainer.progress_bar_callback))
        if is_logging_step:
            learning_rate = self._optimizer.param_groups[-1]["lr"]
            run_step = self._first_logged_step + step + 1.0
            self.log_dict({"train/nll": nll, "learning_rate": learning_rate, "step": run_step})
        return {"loss": loss, "nll": nll}

    def _compute_loss(self, frames: Tensor, steering: Tensor) -> tuple[Tensor, Tensor]:
        """Return the batch's mean loss and its negative log-likelihood."""
        distribution = self._forward(frames)
        with torch.no_grad():
            nll = -distribution.log_prob(steering).mean()
        if isinstance(head := self.policy.head, MseHead):
            head.record_errors(distribution.mean - steering)
        return self._loss(distribution, steering), nll

    def _compute_gradients(self, frames: Tensor, steering: Tensor) -> tuple[Tensor, Tensor]:
        """`_compute_loss` and its backward pass. A replay overwrites each `grad` in place."""
        self.zero_grad()
        loss, nll = self._compute_loss(frames, steering)
        loss.backward()
        return loss.detach(), nll

    def optimizer_zero_grad(self, *args: Any, **kwargs: Any) -> None:
        if not self._graphed_gradients:
            super().optimizer_zero_grad(*args, **kwargs)

    def backward(self, *args: Any, **kwargs: Any) -> None:
        if not self._graphed_gradients:
            super().backward(*args, **kwargs)

    def on_validation_model_zero_grad(self) -> None:
        """Keep the gradients, because a replay does not reattach them."""

    def on_validation_epoch_start(self) -> None:
        self._validation_errors: list[Tensor] = []

    def validation_step(self, batch: Batch) -> None:
        """Take uint8 frames without augmentation. They are evaluated in float32."""
        frames, steering = batch
        distribution = self.policy(frames)
        errors = -distribution.log_prob(steering), (distribution.mean - steering).abs()
        self._validation_errors.append(torch.stack(errors))

    def on_validation_epoch_end(self) -> None:
        """Log once, because `log` takes longer than a GPU's forward pass."""
        nll, mae = torch.cat(self._validation_errors, dim=1).mean(dim=1)
        run_step = float(self._first_logged_step + self.trainer.global_step)
        self.log_dict({"val/nll": nll, "val/mae": mae, "step": run_step})

    def configure_optimizers(self) -> Any:
        config, is_graphed = self._config, bool(self._graphed_gradients)
        self._optimizer = OPTIMIZERS[config.optimizer](self._group_parameters(), config, is_graphed)
        self._optimizer.restore_state(self._optimizer_state)
        scheduler = torch.optim.lr_scheduler.LambdaLR(
            self._optimizer, lambda step: compute_rate_factor(self._first_step + step, config.steps)
        )
        return [self._optimizer], [{"scheduler": scheduler, "interval": "step"}]

    def _group_parameters(self) -> list[dict[str, Any]]:
        """Return one group, or two if the backbone has a learning rate of its own."""
        rate, parameters = self._config.backbone_learning_rate, list(self.parameters())
        if rate is None and self.policy.network.pretrained:
            rate = PRETRAINED_RATE_FACTOR * self._config.learning_rate
        if rate is None:
            return [{"params": parameters}]
        backbone = list(self.policy.backbone.parameters())  # they are the first
        return [{"params": backbone, "lr": rate}, {"params": parameters[len(backbone) :]}]

    def on_train_end(self) -> None:
        for parameter in self._frozen:
            parameter.requires_grad_()
        self._graphed_gradients = None
        self._optimizer.release_graph()
        self.zero_grad()


def can_capture_graph(device: torch.device) -> bool:
    """Return whether `device` has CUDA graphs."""
    return device.type == "cuda"
