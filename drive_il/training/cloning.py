"""Behaviour cloning: train a policy on labelled frames with Lightning."""

import copy
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch

from drive_il.augment.side_views import Augmentation, compute_valid_mask
from drive_il.config.camera import Camera
from drive_il.config.sections import DaggerConfig, NetworkConfig, TrainConfig
from drive_il.data.aggregate import AggregatedDataset
from drive_il.policy.policy import Policy
from drive_il.runtime.seeds import SeedStream
from drive_il.storage.run_directory import CHECKPOINT_DIRECTORY
from drive_il.training.callbacks import (
    CheckpointCallback,
    CurveCallback,
    OpenMPCallback,
    ProgressCallback,
)
from drive_il.training.checkpoint import OptimizerState, load_checkpoint, save_checkpoint
from drive_il.training.data_module import SteeringDataModule
from drive_il.training.initialization import create_policy, record_training_data
from drive_il.training.module import SteeringModule
from drive_il.training.state import CurvePoint, TrainingState
from drive_il.training.trainer import TrainerOptions, create_trainer

MAX_LOG_INTERVAL = 50  # steps


@dataclass
class PolicyTrainer:
    """Runs the training stages of one run. Each resumes from its checkpoint in `run_directory`."""

    network: NetworkConfig
    config: TrainConfig
    augmentation: Augmentation
    run_directory: Path
    options: TrainerOptions = field(default_factory=TrainerOptions)
    cuda_kernels: bool = False  # on a GPU, augment there and replay steps as CUDA graphs
    step_count: int = 0  # of the stages so far

    def train(
        self,
        policy: Policy,
        data: AggregatedDataset,
        stream: SeedStream,
        stage: str = "cloning",
        title: str = "Cloning",
        config: TrainConfig | None = None,
        max_frames: int | None = None,
    ) -> list[CurvePoint]:
        """Train `policy` in place, on its device, and return the learning curve.

        Args:
            stream: Seeds the batches, their augmentation and dropout.
            stage: Names the checkpoint and the logs.
            title: Of the progress bar.
            config: In place of `self.config`.
            max_frames: Train on a random sample of at most this many frames.
        """
        config, device = config or self.config, policy.device
        training, validation = data.split(config.validation_share)
        if max_frames:
            training = stream.rng("cap").permutation(training)[:max_frames]
        policy.window.restrict_mask(compute_valid_mask(data.camera, self.augmentation))
        record_training_data(policy, data, training)
        path = self.run_directory / CHECKPOINT_DIRECTORY / f"{stage}.safetensors"
        optimizer, state = load_checkpoint(path, policy) if path.exists() else ({}, TrainingState())
        if not state.is_finished:
            load_policy = lambda: (policy, optimizer)  # noqa: E731
            if config.devices > 1:  # a user's backbone cannot be pickled, so they load a file
                save_checkpoint(path, policy, optimizer, state)
                load_policy = partial(_restore_policy, path, policy.camera, self.network)
            module = SteeringModule(
                load_policy,
                config,
                stream,
                state.step,
                self.step_count,
                bool(self.options.callbacks),
                self.cuda_kernels,
            )
            data_module = SteeringDataModule(
                data,
                (training, validation),
                config,
                self.augmentation,
                stream,
                state,
                self.cuda_kernels,
                policy.history,
            )
            callbacks = (
                CurveCallback(state),
                CheckpointCallback(state, path),
                ProgressCallback(state, title, config.steps),
                OpenMPCallback(),
            )
            remaining = config.steps - state.step
            interval = min(data_module.epoch_steps, MAX_LOG_INTERVAL)
            with (
                torch.random.fork_rng(devices=[device.index or 0] * (device.type == "cuda")),
                create_trainer(
                    device, config.devices, remaining, interval, callbacks, self.options, stage
                ) as trainer,
            ):
                trainer.limit_val_batches = 1.0 if len(validation) else 0
                trainer.fit(module, datamodule=data_module)
            if config.devices > 1:
                _, state = load_checkpoint(path, policy)
            policy.to(device).eval()  # Lightning returns it on the CPU
        self.step_count += state.step
        return state.curve

    def train_round(
        self,
        config: DaggerConfig,
        policy: Policy,
        data: AggregatedDataset,
        stream: SeedStream,
        index: int,
    ) -> tuple[Policy, list[CurvePoint]]:
        """Return a fine-tuned copy of `policy` (a new one with `config.afresh`), and its curve."""
        if config.afresh:
            policy = create_policy(policy.camera, self.network, stream).to(policy.device)
            changes = {}
        else:
            policy = copy.deepcopy(policy)
            changes = config.model_dump(include={"steps", "learning_rate"})
            if rate := self.config.backbone_learning_rate:  # it keeps its ratio to the head's
                changes["backbone_learning_rate"] = (
                    rate * config.learning_rate / self.config.learning_rate
                )
            changes["balance"] = max(config.balance, self.config.balance)
        stage, title = f"round-{index}", f"Round {index}: training"
        merged = self.config.model_copy(update=changes)
        return policy, self.train(policy, data, stream, stage, title, merged, config.max_aggregate)


def _restore_policy(
    path: Path, camera: Camera, network: NetworkConfig
) -> tuple[Policy, OptimizerState]:
    policy = Policy(camera, network)
    return policy, load_checkpoint(path, policy)[0]
