"""All settings of a run. Only `pipeline`, `ablation`, `bench` and `cli` import this module."""

from typing import Self

from pydantic import model_validator

from drive_il.config.base import Model, define_field
from drive_il.config.camera import Camera
from drive_il.config.sections import (
    DEFAULT_RECOVERY_M,
    AugmentConfig,
    CollectConfig,
    DaggerConfig,
    EvalConfig,
    LowercaseStr,
    Names,
    NetworkConfig,
    OptionalPath,
    RecoveryDistance,
    SideViewConfig,
    SimConfig,
    TrainConfig,
    require_frames_fit,
)
from drive_il.config.user_code import Code, EnvCode, Source


class Settings(Model):
    """Each field's description is its `--help` text; a section's is its heading there."""

    seed: int = define_field(0, "random seed of tracks, appearance and training", ge=0, lt=2**63)
    device: LowercaseStr = define_field("auto", "auto, cpu, cuda or cuda:N")
    cuda_kernels: bool = define_field(
        False, "on a GPU, also simulate and augment there, and replay steps as CUDA graphs"
    )
    threads: int | None = define_field(None, "CPU threads; null: one per core", ge=1, le=1024)
    data: Names = define_field((), "datasets to use instead of collecting demonstrations")
    policy: OptionalPath = define_field(None, "run whose policy replaces behaviour cloning")
    init: OptionalPath = define_field(None, "run whose weights initialize behaviour cloning")
    env: EnvCode | None = define_field(
        None, "a Gymnasium env to use as the simulator: its id, or file.py:name"
    )
    expert: Code = define_field("scripted", "scripted, or a function as file.py:name")
    recovery_m: RecoveryDistance = define_field(
        DEFAULT_RECOVERY_M, "distance over which steering corrects a lateral offset"
    )
    camera: Camera = define_field(Camera(), "camera")
    sim: SimConfig = define_field(SimConfig(), "simulator")
    collect: CollectConfig = define_field(CollectConfig(), "demonstrations")
    side_views: SideViewConfig = define_field(SideViewConfig(), "side views")
    augment: AugmentConfig = define_field(AugmentConfig(), "augmentation")
    network: NetworkConfig = define_field(NetworkConfig(), "network")
    train: TrainConfig = define_field(TrainConfig(), "training")
    dagger: DaggerConfig = define_field(DaggerConfig(), "DAgger")
    eval: EvalConfig = define_field(EvalConfig(), "evaluation")

    @property
    def side_cameras_m(self) -> float:
        """The lateral offset of the true side cameras to record; 0 for none.

        If `side_views.mode` needs them, it defaults to `side_views.offset_m`.
        """
        views = self.side_views
        return self.collect.side_cameras_m or views.offset_m * views.needs_cameras

    @property
    def eval_suite(self) -> str:
        """The name of the evaluation suite, which defaults to the training suite."""
        return self.eval.suite or self.sim.suite

    @property
    def eval_conditions(self) -> dict[str, float]:
        """The overrides in evaluation. They include `sim.conditions` unless `eval.suite` is set."""
        inherited = {} if self.eval.suite else self.sim.conditions.get_overrides()
        return inherited | self.eval.conditions.get_overrides()

    @property
    def code(self) -> dict[str, Source]:
        """The settings that may refer to user code, by dotted name."""
        env = {"env": self.env} if self.env else {}
        training = {"network.backbone": self.network.backbone, "train.loss": self.train.loss}
        return env | {"expert": self.expert} | training

    @property
    def downsampled_camera(self) -> Camera:
        """The camera of the network's input and of side views, downsampled by `network.shrink`."""
        return self.camera.copy_downsampled(self.network.shrink)

    @model_validator(mode="after")
    def _check_batch_sizes(self) -> Self:
        batch_size, device_count = self.train.batch_size, self.train.devices
        require_frames_fit("sim.cars", self.sim.cars, self.camera)
        require_frames_fit("train.batch_size", batch_size, self.camera)
        name = "train.batch_size × network.frames"
        require_frames_fit(name, batch_size * self.network.frames, self.camera)
        if batch_size % device_count or batch_size < 2 * device_count:
            raise ValueError("train.batch_size must be train.devices times an integer of 2 or more")
        return self
