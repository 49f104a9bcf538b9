"""Lightning callbacks for the learning curve, checkpoints, the progress bar and OpenMP."""

import math
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer

from drive_il.runtime.errors import DivergenceError
from drive_il.runtime.openmp import limit_openmp_spinning
from drive_il.runtime.progress import show_progress
from drive_il.training.checkpoint import save_checkpoint
from drive_il.training.state import CurvePoint, TrainingState

CHECKPOINT_INTERVAL_S = 10.0
MAX_CHECKPOINT_TIME_FRACTION = 0.02  # a large network is saved less often


class CurveCallback(Callback):
    """Counts the steps in `training_state`, and adds a point to its curve after each epoch."""

    def __init__(self, training_state: TrainingState) -> None:
        self._state = training_state

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, *_: Any) -> None:
        self._state.step += 1
        self._state.nll_sum = self._state.nll_sum + outputs["nll"].double()

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        metrics = trainer.callback_metrics
        self._add_point(float(metrics["val/nll"]), float(metrics["val/mae"]))

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        if not trainer.enable_validation and not trainer.received_sigterm:
            self._add_point(None, None)

    def _add_point(self, nll: float | None, mae: float | None) -> None:
        state = self._state
        step_count = state.step - (state.curve[-1].step if state.curve else 0)
        if not step_count:
            return
        state.curve.append(CurvePoint(state.step, float(state.nll_sum / step_count), nll, mae))
        state.nll_sum = 0.0
        _require_finite(state, *filter(None, state.curve[-1]))


class CheckpointCallback(Callback):
    """Saves to `path` every `CHECKPOINT_INTERVAL_S`, and without the optimizer at the end."""

    def __init__(self, training_state: TrainingState, path: Path) -> None:
        self._state, self._path, self._deadline = training_state, path, math.inf

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._deadline = time.monotonic() + CHECKPOINT_INTERVAL_S

    def on_train_batch_start(self, trainer: Trainer, module: Any, *_: Any) -> None:
        """Save here, where any validation of the previous step is already in the curve."""
        if trainer.is_global_zero and (started := time.monotonic()) > self._deadline:
            _require_finite(self._state, float(self._state.nll_sum))
            optimizer = trainer.optimizers[0].state_dict()["state"]
            save_checkpoint(self._path, module.policy, optimizer, self._state)
            interval_s = (time.monotonic() - started) / MAX_CHECKPOINT_TIME_FRACTION
            self._deadline = time.monotonic() + max(CHECKPOINT_INTERVAL_S, interval_s)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.is_global_zero and not trainer.received_sigterm:
            self._state.is_finished = True
            save_checkpoint(self._path, module.policy, {}, self._state)


class _ScopedCallback(Callback):
    """Closes `_stack` when training ends or fails."""

    def __init__(self) -> None:
        self._stack = ExitStack()

    def on_train_end(self, *_: Any) -> None:
        self._stack.close()

    def on_exception(self, *_: Any) -> None:
        self._stack.close()


class OpenMPCallback(_ScopedCallback):
    """Trains under `limit_openmp_spinning`, in each process."""

    def on_train_start(self, *_: Any) -> None:
        self._stack.enter_context(limit_openmp_spinning())


class ProgressCallback(_ScopedCallback):
    """Shows a bar over `step_count` steps, with the latest logged loss."""

    def __init__(self, training_state: TrainingState, title: str, step_count: int) -> None:
        super().__init__()
        self._state, self._title, self._step_count = training_state, title, step_count

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        bar = show_progress(self._title, self._step_count, trainer.is_global_zero)
        self._advance = self._stack.enter_context(bar)
        self._advance(self._state.step)

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, *_: Any) -> None:
        is_logged = trainer.global_step % trainer.log_every_n_steps == 0  # the host reads it anyway
        self._advance(1, f"loss {outputs['loss'].item():.3f}" if is_logged else "")


def _require_finite(state: TrainingState, *values: float) -> None:
    if not all(map(math.isfinite, values)):
        raise DivergenceError(f"the loss is not finite by step {state.step}; lower learning_rate")
