"""Collection methods: who drives, and which frames the expert labels."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from drive_il.collection.gates import GATES
from drive_il.collection.labeler import ExpertLabeler, ExpertLabels
from drive_il.config.camera import Camera
from drive_il.config.history import SINGLE_FRAME, History
from drive_il.config.sections import DaggerConfig
from drive_il.interfaces import Observation, SteeringPolicy
from drive_il.runtime.devices import to_device
from drive_il.sim.rollout import Driver, start_rollout

NOISE_AUTOCORRELATION = 0.8  # white noise would average out before displacing the car
UNCERTAINTY_HISTORY_LENGTH = 8192
HANDBACK_FRACTION = 1 / 3  # of the limits at which the expert takes over
TAKEOVER_FRAMES_PER_LABEL = 20


class CollectionMethod(NamedTuple):
    """A rollout driver that queries the expert, and the conditions that it runs in."""

    create_driver: Callable[[ExpertLabeler, np.random.Generator], Driver]  # once per simulator
    has_gusts: bool
    max_frames_per_label: float = 1  # times the label budget, it limits the frames driven
    history: History = SINGLE_FRAME  # these past frames of a label are stored, even if unlabelled


class Learner(NamedTuple):
    """The policy that a DAgger round rolls out."""

    policy: SteeringPolicy
    camera: Camera
    steering_mae: float  # against the expert, on its own validation drive
    beta: float  # the probability that the expert's label is executed

    @property
    def history(self) -> History:
        return getattr(self.policy, "history", SINGLE_FRAME)


def create_demonstration_method(noise_stddev: float) -> CollectionMethod:
    """The expert drives, without gusts. Its steering is executed with noise, and stored without.

    The noise is autoregressive: n = ρ n + N(0, (1 − ρ²) σ²), with σ = `noise_stddev`.
    """

    def create_driver(labeler: ExpertLabeler, rng: np.random.Generator) -> Driver:
        noise, stddev = np.zeros(1), noise_stddev * math.sqrt(1 - NOISE_AUTOCORRELATION**2)

        def drive(observation: Observation, is_reset: Tensor) -> Tensor:
            nonlocal noise
            noise = NOISE_AUTOCORRELATION * noise + rng.normal(0, stddev, len(is_reset))
            steering = labeler.query_labels(observation, is_reset).steering
            return steering + to_device(noise, steering.device).float()

        return drive

    return CollectionMethod(create_driver, has_gusts=False)


def create_dagger_method(learner: Learner, config: DaggerConfig) -> CollectionMethod:
    """The β-mixture of expert and learner drives, and every frame is labelled."""

    def create_driver(labeler: ExpertLabeler, rng: np.random.Generator) -> Driver:
        policy = start_rollout(learner.policy, labeler.control_hz)

        def drive(observation: Observation, is_reset: Tensor) -> Tensor:
            steering = policy.act(observation.frames, is_reset)
            labels = labeler.query_labels(observation, is_reset)
            return _mix_steering(steering, labels, learner.beta, rng)

        return drive

    return CollectionMethod(create_driver, has_gusts=True)


def create_gated_method(learner: Learner, config: DaggerConfig) -> CollectionMethod:
    """A frame is labelled if its uncertainty is above the recent 1 − `ask_share` quantile."""
    create_driver = _GatedDriverFactory(learner, config)
    return CollectionMethod(create_driver, True, 2 / config.ask_share, learner.history)


class _GatedDriverFactory:
    """Creates gated drivers that share one history of uncertainties."""

    def __init__(self, learner: Learner, config: DaggerConfig) -> None:
        self._learner, self._config, self._history = learner, config, list[Tensor]()

    def __call__(self, labeler: ExpertLabeler, rng: np.random.Generator) -> Driver:
        gate, (policy, camera, _, beta) = GATES[self._config.gate], self._learner
        policy = start_rollout(policy, labeler.control_hz)

        def drive(observation: Observation, is_reset: Tensor) -> Tensor:
            steering, uncertainty = gate(policy, observation.frames, is_reset, camera, rng)
            # Ties are broken at random, or a constant uncertainty would query every frame.
            jitter = to_device(rng.uniform(0, 1e-6, len(steering)), steering.device)
            uncertainty = uncertainty + jitter.float()
            recent = torch.cat([*self._history, uncertainty])
            self._history = [recent[-UNCERTAINTY_HISTORY_LENGTH:]]
            query_mask = uncertainty >= recent.quantile(1 - self._config.ask_share)
            labels = labeler.query_labels(observation, is_reset, query_mask)
            return _mix_steering(steering, labels, beta, rng)

        return drive


def create_takeover_method(learner: Learner, config: DaggerConfig) -> CollectionMethod:
    """The expert drives and labels only while it has taken over a car (as in HG-DAgger).

    It takes over above `takeover_offset_m` or `takeover_heading_rad`, and hands back when both
    errors are within `HANDBACK_FRACTION` of those limits.
    """

    def create_driver(labeler: ExpertLabeler, rng: np.random.Generator) -> Driver:
        is_taken_over = torch.zeros_like(labeler.over_budget_mask)
        policy = start_rollout(learner.policy, labeler.control_hz)

        def drive(observation: Observation, is_reset: Tensor) -> Tensor:
            nonlocal is_taken_over
            deviation = torch.fmax(  # the heading error is NaN in an env that lacks it
                observation.offset_m.abs() / config.takeover_offset_m,
                observation.heading_error_rad.abs() / config.takeover_heading_rad,
            )
            is_taken_over = deviation > torch.where(is_taken_over, HANDBACK_FRACTION, 1)
            labels, labeled_mask = labeler.query_labels(observation, is_reset, is_taken_over)
            return labels.where(labeled_mask, policy.act(observation.frames, is_reset))

        return drive

    return CollectionMethod(create_driver, True, TAKEOVER_FRAMES_PER_LABEL, learner.history)


def create_noisy_expert_method(learner: Learner, config: DaggerConfig) -> CollectionMethod:
    """DART. By default σ = √(π / 2) × the learner's mean absolute error, as for a Gaussian."""
    learner_stddev = learner.steering_mae * math.sqrt(math.pi / 2)
    return create_demonstration_method(learner_stddev if config.noise is None else config.noise)


def _mix_steering(
    steering: Tensor, labels: ExpertLabels, beta: float, rng: np.random.Generator
) -> Tensor:
    """Return (N,) `steering`, with each labelled car's replaced with probability `beta`."""
    uses_expert = to_device(rng.random(len(steering)) < beta, steering.device)
    return torch.where(uses_expert & labels.labeled_mask, labels.steering, steering)


METHODS: dict[str, Callable[[Learner, DaggerConfig], CollectionMethod]] = {
    "dagger": create_dagger_method,
    "gated": create_gated_method,
    "takeover": create_takeover_method,
    "noisy-expert": create_noisy_expert_method,
}
METHODS_WITH_BETA = ("dagger", "gated")
