"""The three interfaces that the rollout loop, evaluation and DAgger depend on.

A `Simulator` moves N cars and renders their cameras, a `SteeringPolicy` steers from those frames
alone, and an `Expert` labels them from the true state. Steering is a fraction of full lock in
[-1, 1]. It, and every offset and angle, is positive to the right.

A simulator or policy may set the attribute `is_capturable` if a CUDA graph can capture its calls.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import torch
from torch import Tensor

from drive_il.config.camera import Camera
from drive_il.geometry.bicycle import Bicycle
from drive_il.runtime.seeds import SeedStream


class Observation(NamedTuple):
    """The N cars' camera frames, and their true state, which no policy receives."""

    frames: Tensor  # (N, H, W, 3) uint8 RGB; the other fields are (N,) unless noted
    expert_steering: Tensor  # of the simulator's built-in expert, or of a recording's driver
    pose: Tensor  # (N, 3): x and y in metres, and the heading in radians
    offset_m: Tensor  # from the lane centre
    heading_error_rad: Tensor
    station_m: Tensor  # distance along the lane
    speed_mps: Tensor  # of the next step
    curvature: Tensor  # of the lane, per metre


class Episode(NamedTuple):
    """The constant properties of one car's episode."""

    track_id: int  # episodes with the same id are not statistically independent
    conditions: tuple[str, ...] = ()  # its groups in the breakdown by condition
    lane: int = 0  # from 0 on the left
    track: Any = None  # a simulator-specific description, for experts and plots
    control_hz: float = 10


class SteeringPolicy(Protocol):
    """A batched policy, which may keep state for each car."""

    def act(self, frames: Tensor, is_reset: Tensor) -> Tensor:
        """Return (N,) steering for one step, on the device of `frames`.

        Args:
            frames: (N, H, W, 3) uint8 RGB. Row i is the same car at every step. In a re-drive N
                decreases, as the last rows finish.
            is_reset: (N,) bool. True for a car's first frame and after an intervention: a stateful
                policy must discard that car's history.
        """


@runtime_checkable
class StatefulPolicy(Protocol):
    """A policy that keeps its state outside itself, so that several rollouts can share it."""

    def start_rollout(self, control_hz: float) -> SteeringPolicy:
        """Return a policy with a new state, whose `act` is called `control_hz` times a second."""


class UncertaintyPolicy(SteeringPolicy, Protocol):
    """A policy that reports its uncertainty, as the `spread` gate of gated DAgger requires."""

    def act_with_uncertainty(self, frames: Tensor, is_reset: Tensor) -> Tensor:
        """Return (2, N): the steering of `act`, and its standard deviation."""


class Expert(Protocol):
    """A source of steering labels, with access to the true state."""

    def __call__(
        self, episodes: Sequence[Episode], observation: Observation, mask: Tensor
    ) -> Tensor:
        """Return (N,) steering labels where the (N,) bool `mask` is True, and 0 elsewhere."""


class Simulator(Protocol):
    """N cars that are stepped together, at `Episode.control_hz` unless they follow a recording."""

    episodes: Sequence[Episode]

    def observe(self) -> Observation:
        """Render the current frames, without advancing time."""

    def step(self, steering: Tensor) -> Tensor:
        """Apply (N,) steering for one control period. Return the (N,) new offsets in metres."""

    def reset_to_lane_center(self, mask: Tensor) -> None:
        """Intervene: move the cars selected by the (N,) bool `mask` to their lane centres."""


@runtime_checkable
class EpisodicSimulator(Simulator, Protocol):
    """A simulator that decides by itself when a car has failed, and when it starts anew."""

    has_failed: Tensor  # (N,) bool, set by `step`: the car needs an intervention
    is_restarted: Tensor  # (N,) bool, set by `reset_to_lane_center`: the car is on another road


@runtime_checkable
class SideCameraSimulator(Simulator, Protocol):
    """A simulator with true side cameras."""

    def render_side_camera(self, right_m: float) -> Tensor:
        """Render the current (N, H, W, 3) frames from `right_m` to the right of the camera."""


@runtime_checkable
class RenderingSimulator(Simulator, Protocol):
    """A simulator that renders any pose, as incident frames require."""

    def render(
        self, pose: Tensor, station_m: Tensor, first_car: int = 0, right_m: float = 0.0
    ) -> Tensor:
        """Render the M cars from index `first_car`, `right_m` to the right of (M, 3) poses."""


class RestartableSimulator(Simulator, Protocol):
    """A simulator that restarts from a displaced pose, as the critical push requires."""

    def restart(self, offset_m: Tensor | float = 0.0, yaw_rad: Tensor | float = 0.0) -> None:
        """Return every car to its start, displaced by `offset_m` and `yaw_rad`."""


class SimulatorSequence[S: Simulator](Protocol):
    """Simulators that each depend only on their index, so any thread can build any of them."""

    @property
    def step_count(self) -> int:
        """The number of steps to run each simulator for."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> S: ...

    def count_cars_before(self, index: int) -> int:
        """Return the number of cars in the simulators before `index`, which may be `len(self)`."""


class SimulatorFactory[S: Simulator](Protocol):
    """Creates the simulators for a number of car-steps."""

    @property
    def camera(self) -> Camera: ...
    @property
    def car(self) -> Bicycle: ...
    @property
    def device(self) -> torch.device: ...
    @property
    def max_speed_mps(self) -> float: ...
    @property
    def is_thread_safe(self) -> bool:
        """Whether its simulators and their policy may run on several threads at once."""

    def create_simulators(
        self,
        stream: SeedStream,
        total_steps: int,
        episode_steps: int,
        cars_per_track: int = 2,
        unshared_count: int = 0,
    ) -> SimulatorSequence[S]:
        """Cover at least `total_steps` car-steps, with episodes of at most `episode_steps`.

        After `unshared_count` cars with a track each, `cars_per_track` cars share each track.
        """

    def copy_without_gusts(self) -> Self:
        """Return a factory whose simulators differ only in having no gusts."""

    def copy_with_suite_tracks(self) -> Self:
        """Return a factory without any fixed tracks that the user gave."""
