"""The sections of the settings, with defaults, ranges and help texts.

A component receives only the section that it uses.
"""

import math
import os
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from drive_il.config.base import Model, define_field
from drive_il.config.camera import Camera
from drive_il.config.conditions import Conditions
from drive_il.config.history import MAX_STACK_SIZE, History
from drive_il.config.user_code import TIMM_PREFIX, Code, Source, is_user_code
from drive_il.runtime.errors import ConfigError

DEFAULT_RECOVERY_M = 6.0
HEAD_LOSS = "head"
MAX_FRAMES = 100_000_000
MAX_FRAME_TENSOR_BYTES = 2 * 1024**3  # of the frames of one fleet or one batch


def convert_int_to_str(value: Any) -> Any:
    """Undo YAML's parsing of a name that consists of digits, such as a seed or a column index."""
    return str(value) if type(value) is int else value


def _convert_path(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _convert_names(value: Any) -> Any:
    """Accept a single name in place of a list, and integers and path objects as names."""
    items = value if isinstance(value, list | tuple) else [value]
    return [convert_int_to_str(_convert_path(item)) for item in items]


Names = Annotated[tuple[str, ...], BeforeValidator(_convert_names)]
Lowercase = BeforeValidator(lambda text: text.strip().lower() if isinstance(text, str) else text)
LowercaseStr = Annotated[str, Lowercase]
OptionalPath = Annotated[str | None, BeforeValidator(_convert_path)]
RecoveryDistance = Annotated[float, Field(ge=0.05, le=100)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Scalar = bool | int | float | str | None


class SimConfig(Model):
    """The simulator that training data is collected in."""

    suite: LowercaseStr = define_field("standard", "training suite: standard, calm or hard")
    tracks: Names = define_field((), "training tracks (names, seeds, YAML files); empty: generated")
    cars: int = define_field(128, "cars per fleet, on each core or GPU", ge=1, le=16384)
    episode_steps: int = define_field(
        1000, "with env: steps (in evaluation, metres) before it is reset", ge=10, le=10**7
    )
    conditions: Conditions = define_field(Conditions(), "simulator conditions in training")


class CollectConfig(Model):
    """The collection of the expert's demonstrations."""

    frames: int = define_field(24_000, "number of expert frames to store", ge=1, le=MAX_FRAMES)
    side_cameras_m: float = define_field(0.0, "side cameras' offset; 0: none", ge=0, le=1.5)
    noise: Fraction = define_field(0.0, "standard deviation of noise on the executed steering")


class SideViewConfig(Model):
    """Augmentation with laterally shifted and rotated views, and their corrected labels."""

    mode: Annotated[Literal["continuous", "fixed", "recorded", "both", "none"], Lowercase] = (
        define_field(
            "continuous",
            "continuous: random offset and yaw; fixed: ±offset_m; recorded: the true side "
            "cameras; both: half recorded, half continuous; none",
        )
    )
    share: Fraction = define_field(0.7, "fraction of a batch that is side views")
    offset_m: float = define_field(0.8, "maximum lateral offset, or the fixed one", ge=0, le=3)
    yaw_rad: float = define_field(0.1, "maximum yaw of continuous views", ge=0, le=0.4)
    label: Annotated[Literal["geometric", "constant", "uncorrected", "wrong-sign"], Lowercase] = (
        define_field("geometric", "correction: geometric, constant, uncorrected or wrong-sign")
    )
    constant: Fraction = define_field(0.2, "steering correction, if label is constant")

    @property
    def needs_cameras(self) -> bool:
        """Whether the mode uses the frames of true side cameras."""
        return self.mode in ("recorded", "both")


class TransformConfig(Model):
    """One albumentations transform: its class name and its keyword arguments."""

    name: str
    args: dict[str, Scalar | list[Scalar]] = Field(default_factory=dict)


class AugmentConfig(Model):
    """Horizontal flips and photometric augmentation."""

    flip: bool = define_field(True, "mirror half of the frames and negate their labels")
    photometric_share: Fraction = define_field(0.25, "fraction of a batch for albumentations")
    photometric: tuple[TransformConfig, ...] = define_field(
        (
            TransformConfig(name="RandomBrightnessContrast", args={"p": 0.5}),
            TransformConfig(name="RandomGamma", args={"gamma_limit": [70, 140], "p": 0.5}),
            TransformConfig(name="RGBShift", args={"p": 0.5}),
        ),
        "albumentations pipeline: a list of {name, args}",
    )


class NetworkConfig(Model):
    """The policy's architecture."""

    backbone: Code = define_field(
        "small", "small, medium, pilotnet, resnet18, timm:NAME or file.py:name"
    )
    pretrained: bool = define_field(
        False, "download timm:NAME's weights, and normalize as they need"
    )
    head: Annotated[Literal["gaussian", "categorical", "mse"], Lowercase] = define_field(
        "gaussian", "output: gaussian, categorical, or mse for the steering alone"
    )
    bins: int = define_field(51, "steering bins of the categorical head", ge=3, le=1001)
    shrink: int = define_field(1, "downsampling factor of the network's input", ge=1, le=64)
    frames: int = define_field(
        1, "frames that it sees: the current one and past ones", ge=1, le=MAX_STACK_SIZE
    )
    frame_interval_s: float = define_field(0.1, "time between those frames", ge=0.01, le=2)

    @property
    def history(self) -> History:
        return History(self.frames, self.frame_interval_s)

    @model_validator(mode="after")
    def _check_pretrained(self) -> Self:
        if self.pretrained and not str(self.backbone).startswith(TIMM_PREFIX):
            raise ValueError("pretrained needs a backbone timm:NAME, such as timm:resnet18")
        return self


class TrainConfig(Model):
    """The optimization of behaviour cloning."""

    steps: int = define_field(1200, "gradient steps of behaviour cloning", ge=1, le=10**8)
    batch_size: int = define_field(64, "frames per gradient step", ge=2, le=65536)
    learning_rate: float = define_field(4e-3, "peak learning rate; cosine decay", gt=0, le=1)
    backbone_learning_rate: float | None = define_field(
        None, "the backbone's; null: learning_rate, or a tenth of it if pretrained", gt=0, le=1
    )
    freeze_backbone: bool = define_field(False, "keep the backbone's weights and statistics")
    loss: Code = define_field(HEAD_LOSS, "head for the head's own, or a function as file.py:name")
    optimizer: Annotated[Literal["muon", "adamw"], Lowercase] = define_field(
        "muon", "optimizer: muon or adamw"
    )
    weight_decay: float = define_field(0.01, "decoupled weight decay", ge=0, le=1)
    validation_share: float = define_field(
        0.1, "fraction of the tracks, or of a recording, that is held out", ge=0, le=0.5
    )
    balance: Fraction = define_field(0.0, "resampling by steering; 0: none, 1: uniform histogram")
    devices: int = define_field(1, "GPUs or CPU processes that split each batch", ge=1, le=64)
    precision: Annotated[Literal["auto", "float32", "bfloat16"], Lowercase] = define_field(
        "auto", "backbone in training and DAgger: float32, bfloat16, or auto for the faster one"
    )
    smooth_m: float = define_field(0.0, "smoothing distance for recorded labels", ge=0, le=100)

    @field_validator("loss")
    @classmethod
    def _check_loss(cls, loss: Source) -> Source:
        if loss != HEAD_LOSS and not is_user_code(loss):
            hint = "; for squared error, set network.head to mse" * (loss == "mse")
            raise ValueError(f"should be {HEAD_LOSS}, file.py:name or module:name{hint}")
        return loss


class DaggerConfig(Model):
    """The rounds of DAgger, or of a related method, that follow behaviour cloning."""

    rounds: int = define_field(2, "number of rounds; 0 disables DAgger", ge=0, le=1000)
    min_gain: Fraction = define_field(
        0.0, "stop after a round that cuts the validation offset by a smaller fraction; 0: never"
    )
    method: Annotated[Literal["dagger", "gated", "takeover", "noisy-expert"], Lowercase] = (
        define_field("dagger", "collection method: dagger, gated, takeover or noisy-expert")
    )
    frames: int = define_field(25_600, "expert labels per round", ge=1, le=MAX_FRAMES)
    steps: int = define_field(700, "fine-tuning steps per round", ge=1, le=10**8)
    learning_rate: float = define_field(1.5e-3, "peak learning rate of fine-tuning", gt=0, le=1)
    balance: Fraction = define_field(0.6, "minimum of train.balance in fine-tuning")
    afresh: bool = define_field(False, "retrain from scratch in each round, with train.* settings")
    max_aggregate: int | None = define_field(
        None, "maximum training frames per round; null: all", ge=1, le=MAX_FRAMES
    )
    schedule: Annotated[Literal["exponential", "linear", "constant", "first-round"], Lowercase] = (
        define_field("exponential", "beta schedule: exponential, linear, constant or first-round")
    )
    beta: Fraction = define_field(0.25, "probability that the expert steers a step in round 1")
    beta_decay: Fraction = define_field(0.5, "factor on beta per round, if schedule is exponential")
    gate: LowercaseStr = define_field("spread", "gated: uncertainty from spread, mirror or random")
    ask_share: float = define_field(0.2, "gated: fraction of frames to label", ge=0.001, le=1)
    takeover_offset_m: float = define_field(0.25, "takeover: lane offset threshold", gt=0, le=1)
    takeover_heading_rad: float = define_field(
        0.12, "takeover: heading error threshold", gt=0, le=1.5
    )
    noise: Fraction | None = define_field(
        None, "noisy-expert: standard deviation of the noise; null: from the learner's error"
    )
    validation_km: float = define_field(10.0, "validation distance per round", ge=0.01, le=10**5)


class EvalConfig(Model):
    """The final closed-loop evaluation, and the report's diagnosis and video."""

    suite: LowercaseStr | None = define_field(
        None, "standard, calm, hard or highway-env; null: the training suite"
    )
    km: float = define_field(100.0, "distance to drive on generated tracks", ge=0.01, le=10**5)
    tracks: Names = define_field((), "evaluation tracks; empty: generated, held-out tracks")
    laps: float = define_field(3.0, "laps per lane of highway-env's racetracks", ge=0.01, le=1000)
    pushes: int = define_field(96, "start points of the critical push search", ge=0, le=100_000)
    diagnosis_frames: int = define_field(4000, "frames of the diagnosis; 0: none", ge=0, le=10**7)
    video_s: float = define_field(30.0, "duration of drive.mp4", ge=1, le=600)
    conditions: Conditions = define_field(Conditions(), "simulator conditions in evaluation")


def require_frames_fit(name: str, count: int, camera: Camera) -> None:
    """Raise `ConfigError` for `name` if `count` frames exceed `MAX_FRAME_TENSOR_BYTES`."""
    if count > (max_count := MAX_FRAME_TENSOR_BYTES // math.prod(camera.frame_shape)):
        raise ConfigError(f"{name}: at most {max_count} frames of this size fit at once")
