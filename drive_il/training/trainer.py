"""Lightning's `Trainer` and loggers, set up for one stage of a longer job."""

import copy
import logging
import os
import signal
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import (
    Checkpoint,
    EarlyStopping,
    ModelSummary,
    ProgressBar,
)
from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger
from lightning.pytorch.plugins.environments import LightningEnvironment

from drive_il.evaluation.score import Score
from drive_il.runtime.errors import ConfigError
from drive_il.training.distributed import create_ddp_strategy

# Lightning sets this on import. Without a driver, each optimizer step then searches for one.
os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)


class TrainerOptions(NamedTuple):
    """The user's additions to every `Trainer` of a run, and where the built-in loggers write."""

    callbacks: Sequence[Callback] = ()
    loggers: Sequence[Logger] = ()
    log_directory: Path | None = None  # None: no TensorBoard and CSV logs

    @classmethod
    def from_arguments(cls, callbacks: Any, logger: Any, log_directory: Path) -> Self:
        """Check the arguments of `drive_il.run`. Each is one object or several."""
        loggers = _to_list("logger", None if logger is True else logger, Logger)
        callbacks = _to_list("callbacks", callbacks, Callback)
        return cls(callbacks, loggers, None if logger is False else log_directory)

    def require_no_validation_monitor(self) -> None:
        """Raise `ConfigError` if a callback monitors a metric of the held-out frames."""
        for callback in self.callbacks:
            if str(monitor := getattr(callback, "monitor", "")).startswith("val/"):
                raise ConfigError(
                    f"{type(callback).__name__} monitors {monitor}, which is not logged with "
                    "train.validation_share 0"
                )

    def create_loggers(self, name: str) -> list[Logger]:
        """Return the user's loggers and the built-in ones, which write to `name`/version_N."""
        if not self.log_directory:
            return list(self.loggers)
        with silence_lightning():
            version = CSVLogger(self.log_directory, name).version
        tensorboard = TensorBoardLogger(self.log_directory, name, version, default_hp_metric=False)
        return [*self.loggers, CSVLogger(self.log_directory, name, version), tensorboard]


def log_score(
    loggers: Sequence[Logger], prefix: str, score: Score, step: int, **extra: float
) -> None:
    """Log the scalar fields of `score`, and `extra`, as `prefix`/name."""
    values = {name: value for name, value in asdict(score).items() if not isinstance(value, tuple)}
    with silence_lightning():
        for logger in loggers:
            logger.log_metrics({f"{prefix}/{k}": v for k, v in (extra | values).items()}, step)
            logger.finalize("success")


@contextmanager
def create_trainer(
    device: torch.device,
    device_count: int,
    step_count: int,
    log_interval: int,
    callbacks: Sequence[Callback],
    options: TrainerOptions,
    name: str,
) -> Iterator[Trainer]:
    """Yield a trainer for `step_count` steps that logs under `name`, every `log_interval` steps."""
    # These two count steps and keep a best score, which must not carry over to the next stage.
    stage_callbacks = [
        copy.deepcopy(callback) if isinstance(callback, EarlyStopping | Checkpoint) else callback
        for callback in (*callbacks, *options.callbacks)
    ]
    has_checkpoint, has_bar, has_summary = (
        any(isinstance(callback, kind) for callback in stage_callbacks)
        for kind in (Checkpoint, ProgressBar, ModelSummary)
    )
    with silence_lightning(), ExitStack() as stack:
        trainer = Trainer(
            accelerator=device.type,
            devices=[device.index] if device.index and device.type == "cuda" else device_count,
            strategy=stack.enter_context(create_ddp_strategy()) if device_count > 1 else "auto",
            plugins=[LightningEnvironment()],  # no more processes, even inside a Slurm or MPI job
            max_steps=step_count,
            callbacks=stage_callbacks,
            logger=options.create_loggers(name) or False,
            log_every_n_steps=log_interval,
            default_root_dir=options.log_directory,
            enable_checkpointing=has_checkpoint,
            enable_progress_bar=has_bar,
            enable_model_summary=has_summary,
            num_sanity_val_steps=0,
            use_distributed_sampler=False,
        )
        # Lightning exits with status 0 on SIGTERM, which looks like success, and 1 on Ctrl-C.
        handler = signal.getsignal(signal.SIGINT)
        try:
            yield trainer
        except SystemExit as stop:
            if isinstance(stop.__context__, KeyboardInterrupt):
                signal.signal(signal.SIGINT, handler)  # the parent of DDP is left ignoring it
                raise KeyboardInterrupt from None
            if not trainer.received_sigterm:
                raise
        if trainer.received_sigterm:
            raise SystemExit(128 + signal.SIGTERM)


@contextmanager
def silence_lightning() -> Iterator[None]:
    """Keep Lightning's banners, and its advice on loader workers, out of the progress bars."""
    loggers = map(logging.getLogger, ("lightning.pytorch", "lightning.fabric"))
    with ExitStack() as stack, warnings.catch_warnings():
        for logger in loggers:
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        warnings.filterwarnings("ignore", module="lightning")
        yield


def _to_list(name: str, value: Any, expected_type: type) -> list[Any]:
    items = list(value) if isinstance(value, Iterable) else [value] * bool(value)
    if not all(isinstance(item, expected_type) for item in items):
        raise ConfigError(f"{name} takes Lightning {expected_type.__name__} objects, not {value!r}")
    return items
