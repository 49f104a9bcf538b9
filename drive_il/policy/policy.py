"""A steering policy: preprocessing, backbone and head in one module. Its only input is pixels."""

import copy
import math
from contextlib import nullcontext
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from drive_il.config.camera import Camera
from drive_il.config.sections import NetworkConfig
from drive_il.config.user_code import get_source_name
from drive_il.data.signatures import FrameIndex
from drive_il.data.steering_scale import SteeringScale
from drive_il.geometry.bicycle import HIGHWAY_ENV_CAR
from drive_il.geometry.camera import check_frames
from drive_il.policy.backbones import BACKBONES, build_backbone
from drive_il.policy.evaluation_defaults import EvaluationDefaults
from drive_il.policy.heads import CategoricalHead, GaussianHead, MseHead, SteeringDistribution
from drive_il.policy.inference import (
    Frames,
    Prediction,
    disable_tf32,
    infer_features,
    infer_outputs,
    to_array,
)
from drive_il.policy.preprocessing import Preprocessor
from drive_il.policy.rollout_policy import RolloutPolicy
from drive_il.policy.timm_backbone import is_timm_backbone, read_normalization
from drive_il.runtime.devices import has_fast_bfloat16
from drive_il.runtime.errors import ConfigError, DataError
from drive_il.sim.suites import CONTROL_HZ

NECK_SIZE = 128


class Policy(nn.Module):
    """A convolutional network from `camera`'s frames to a distribution over steering.

    The backbone maps each frame to features by itself. A dense layer, `neck`, follows if there are
    a stack's frames to combine, or a timm model's feature map to reduce.

    Args:
        load_weights: With `network.pretrained`, download and load the backbone's weights.

    Attributes:
        camera: The camera that it was trained for.
        car: The vehicle model that its steering refers to.
        history: The frames that it sees at once.
        trained_tracks: The ids of the tracks in its data.
        trained_on: The ids of its training frames.
        trained_frames: The signatures of its recordings' frames. With the two attributes above,
            they let evaluation exclude the training data.
    """

    def __init__(self, camera: Camera, network: NetworkConfig, load_weights: bool = False) -> None:
        super().__init__()
        self.camera, self.car, self.history = camera, HIGHWAY_ENV_CAR, network.history
        self.steering_scale: SteeringScale | None = None
        self.evaluation_defaults: EvaluationDefaults | None = None
        self.uses_bfloat16 = False
        self.network = network.model_copy(update={"backbone": get_source_name(network.backbone)})
        self.trained_tracks: frozenset[int] = frozenset()
        self.trained_on: NDArray[np.int64] = np.empty(0, np.int64)
        self.trained_frames = FrameIndex()
        normalization = read_normalization(str(network.backbone)) if network.pretrained else None
        self.window = Preprocessor(camera, network.shrink, normalization)
        self.backbone, feature_count = build_backbone(
            network.backbone, *self.window.size, load_weights and network.pretrained
        )
        self.neck = None
        if network.frames > 1 or is_timm_backbone(network.backbone):
            self.neck = nn.Linear(network.frames * feature_count, NECK_SIZE)
            feature_count = NECK_SIZE
        if network.head == "categorical":
            self.head: nn.Module = CategoricalHead(feature_count, network.bins)
        else:
            self.head = (MseHead if network.head == "mse" else GaussianHead)(feature_count)
        self.to(memory_format=torch.channels_last)
        self.eval()

    @property
    def device(self) -> torch.device:
        return self.window.mask.device

    @property
    def is_stateful(self) -> bool:
        """Whether its steering depends on past frames."""
        return self.history.frame_count > 1

    @property
    def is_capturable(self) -> bool:
        """Whether a CUDA graph can capture `act`. A custom backbone may read the device."""
        is_static = self.network.backbone in BACKBONES and not self.is_stateful
        return self.device.type == "cuda" and is_static

    def copy_with_precision(self, precision: str) -> Self:
        """Return a copy that shares the weights, with its backbone in this `train.precision`."""
        # The CPU lacks some operations in bfloat16, and a custom backbone may need them.
        is_unsafe = self.device.type == "cpu" and self.network.backbone not in BACKBONES
        is_automatic = precision == "auto" and not is_unsafe and has_fast_bfloat16(self.device)
        policy = copy.copy(self)
        policy.uses_bfloat16 = is_automatic or precision == "bfloat16"
        return policy

    def forward(self, frames: Tensor) -> SteeringDistribution:
        """Return the distribution for the input of `steer`, on the policy's device."""
        features = self.encode_images(self.preprocess(frames.flatten(0, -4)))
        return self.decode_features(features)

    def preprocess(self, frames: Tensor) -> Tensor:
        """Return the backbone's input for (N, H, W, 3) frames."""
        images = self.window(frames)
        is_cast = self.uses_bfloat16 and self.network.backbone in BACKBONES
        return images.bfloat16() if is_cast else images

    def encode_images(self, images: Tensor) -> Tensor:
        """Return the backbone's (N, F) features for `preprocess`'s output."""
        device_type = images.device.type
        with torch.autocast(device_type, torch.bfloat16) if self.uses_bfloat16 else nullcontext():
            features = self.backbone(images)
        return features.float()  # bfloat16 would quantise the steering to 1/256

    def decode_features(self, features: Tensor) -> SteeringDistribution:
        """Return the distribution for the features of N stacks' frames, with F as the last axis."""
        if self.neck:
            features = self.neck(features.reshape(-1, self.neck.in_features)).relu()
        return self.head(features)

    def compute_distribution(self, images: Tensor) -> SteeringDistribution:
        """Run the network on `preprocess`'s output, with each image as the first of an episode."""
        return self.decode_features(self.encode_images(images).repeat(1, self.history.frame_count))

    def compute_outputs(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (N,) steering, clamped to [-1, 1], and its (N,) uncertainty, in one pass."""
        distribution = self(frames)
        return distribution.mean.clamp(-1, 1), distribution.stddev

    def steer(self, frames: Frames) -> NDArray[np.float32]:
        """Return (N,) steering in [-1, 1], positive right, for (N, H, W, 3) uint8 RGB frames.

        With `network.frames` above 1 it takes (N, frames, H, W, 3) stacks, with the oldest frame
        first. `start_rollout` keeps those for you.
        """
        return self._predict_checked(frames, has_uncertainty=False)[0]

    def predict(self, frames: Frames) -> Prediction:
        """Return the steering and its uncertainty for the input of `steer`.

        Raises:
            InputError: `frames` has another dtype, or another size than `camera`'s.
        """
        return Prediction(*self._predict_checked(frames, has_uncertainty=True))

    def start_rollout(self, control_hz: float = CONTROL_HZ) -> RolloutPolicy:
        """Return a driver that takes one frame per car and step, and keeps the past ones itself.

        Args:
            control_hz: The steps per second.
        """
        if not 0 < control_hz < math.inf:
            raise ConfigError(f"control_hz must be a positive number, not {control_hz}")
        return RolloutPolicy(self, control_hz)

    def act(self, frames: Tensor, is_reset: Tensor) -> Tensor:
        """Implement `SteeringPolicy`, with each frame as the first of an episode."""
        return self.start_rollout().act(frames, is_reset)

    def act_with_uncertainty(self, frames: Tensor, is_reset: Tensor) -> Tensor:
        """Implement `UncertaintyPolicy`, with each frame as the first of an episode."""
        return self.start_rollout().act_with_uncertainty(frames, is_reset)

    def _predict_checked(self, frames: Frames, has_uncertainty: bool) -> NDArray[np.float32]:
        if (count := self.history.frame_count) > 1:
            shape = self.camera.frame_shape
            if tuple(actual := getattr(frames, "shape", ()))[1:] != (count, *shape):
                raise DataError(
                    f"with network.frames {count}, frames must be stacks of shape (N, {count}, "
                    f"{shape[0]}, {shape[1]}, 3), not {tuple(actual)}; to pass one frame per step, "
                    "use policy.start_rollout()"
                )
            frames = frames.reshape(-1, *shape)
        check_frames(frames, self.camera)
        with disable_tf32(self.device):
            features = infer_features(self, frames)
            return to_array(infer_outputs(self, features, has_uncertainty))
