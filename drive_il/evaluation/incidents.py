"""Select an evaluation's interventions and worst moments, with the frames that led up to them.

A `RenderingSimulator` renders those frames again afterwards. For any other, a `FrameRecorder`
keeps the recent ones.
"""

import math
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from drive_il.evaluation.score import Trajectory
from drive_il.interfaces import RenderingSimulator
from drive_il.sim.rollout import RolloutStep

STILL_COUNT = 4  # the incidents that a report shows
STILL_LEAD_UP_S = (2.0, 1.2, 0.8, 0.4, 0.0)
CLIP_LEAD_UP_S = 3.0
MAX_CLIP_HZ = 30
MAX_CLIP_BYTES = 2**28  # of all clips; larger frames get a lower frame rate


class Incident(NamedTuple):
    """An intervention, or else the largest offset of a trajectory, and its lead-up."""

    trajectory: Trajectory
    steps: NDArray[np.intp]  # ascending indices into the trajectory; the last is the incident
    frames: NDArray[np.uint8]  # (steps, H, W, 3), as the policy received them

    @property
    def step(self) -> int:
        return int(self.steps[-1])

    @property
    def is_intervention(self) -> bool:
        return bool(self.trajectory.intervened[self.step])


class _Moment(Protocol):
    @property
    def trajectory(self) -> Trajectory: ...
    @property
    def step(self) -> int: ...


class _Candidate(NamedTuple):
    trajectory: Trajectory
    step: int
    car: int


def select_worst[M: _Moment](moments: Iterable[M], count: int) -> list[M]:
    """Return at most `count`: the interventions, taking the tracks in turn.

    If they are fewer than `STILL_COUNT`, the largest offsets of other tracks make up that number.
    """

    def get_severity(moment: M) -> tuple[int, float]:
        path = moment.trajectory
        return int(path.intervened.sum()), abs(path.offset_m[moment.step])

    track_counts, ranked = Counter[int](), []
    for moment in sorted(moments, key=get_severity, reverse=True):
        track_id, is_peak = moment.trajectory.episode.track_id, not get_severity(moment)[0]
        if not (is_peak and track_counts[track_id]):
            ranked.append(((is_peak, track_counts[track_id]), moment))
        track_counts[track_id] += 1
    ranked.sort(key=lambda item: item[0])
    intervention_count = sum(not is_peak for (is_peak, _), _ in ranked)
    return [moment for _, moment in ranked[: min(count, max(intervention_count, STILL_COUNT))]]


def compute_still_steps(step: int, control_hz: float) -> NDArray[np.intp]:
    """Return the steps that are `STILL_LEAD_UP_S` before `step`."""
    return np.maximum(step - np.rint(np.multiply(STILL_LEAD_UP_S, control_hz)).astype(np.intp), 0)


@torch.inference_mode()
def render_incidents(
    simulator: RenderingSimulator,
    trajectories: Sequence[Trajectory],
    states: Tensor,
    clip_count: int,
) -> list[Incident]:
    """Render `clip_count` incidents as clips or, if that is 0, `STILL_COUNT` as stills.

    `states` is (N, 4, steps): each car's pose and station.
    """
    count, incidents = clip_count or STILL_COUNT, []
    candidates = (
        _Candidate(path, int(step), car)
        for car, path in enumerate(trajectories)
        for step in np.flatnonzero(path.intervened)[:count].tolist()
        or [np.abs(path.offset_m).argmax()]
    )

    def render_frame(car: int, step: int) -> NDArray[np.uint8]:
        state = states[car : car + 1, :, step]
        return simulator.render(state[:, :3], state[:, 3], car)[0].numpy(force=True)

    for trajectory, step, car in select_worst(candidates, count):
        control_hz = trajectory.episode.control_hz
        steps = compute_still_steps(step, control_hz)
        if clip_count:
            stride, length = _plan_clip(control_hz, render_frame(car, step).nbytes, clip_count)
            steps = np.arange(step, -1, -stride)[length::-1]
        frames = np.stack([render_frame(car, index) for index in steps.tolist()])
        incidents.append(Incident(trajectory, steps, frames))
    return incidents


class FrameRecorder:
    """Keeps the lead-up to one car's first `clip_count` interventions, or to its largest offset.

    It holds references to the frames, so the simulator must not reuse their memory.
    """

    def __init__(self, control_hz: float, clip_count: int) -> None:
        self._control_hz, self._clip_count = control_hz, clip_count
        self._intervention_clips: list[list[tuple[int, Tensor]]] = []
        self._peak_clip: list[tuple[int, Tensor]] = []

    def record_steps(self, steps: Iterable[RolloutStep]) -> Iterator[RolloutStep]:
        """Yield `steps` unchanged."""
        peak_m, clips = -1.0, self._intervention_clips
        for index, step in enumerate(steps):
            frames = step.observation.frames
            if index == 0:
                stride, length = _plan_clip(self._control_hz, frames.nbytes, self._clip_count)
                recent = deque[tuple[int, Tensor]](maxlen=length)
            if step.intervened and len(clips) < self._clip_count:
                clips.append([*recent, (index, frames)])
            elif not clips and (offset_m := abs(step.reached_offset_m.item())) > peak_m:
                peak_m, self._peak_clip = offset_m, [*recent, (index, frames)]
            if index % stride == 0:
                recent.append((index, frames))
            yield step

    def create_incidents(self, trajectory: Trajectory) -> list[Incident]:
        """Return the clips as incidents of `trajectory`, which consists of the recorded steps."""
        clips = (zip(*clip, strict=True) for clip in self._intervention_clips or [self._peak_clip])
        return [
            Incident(trajectory, np.array(steps), np.concatenate([f.numpy() for f in frames]))
            for steps, frames in clips
        ]


def _plan_clip(control_hz: float, frame_bytes: int, clip_count: int) -> tuple[int, int]:
    """Return the steps between a clip's frames, and the number of frames before its last."""
    step_count = round(CLIP_LEAD_UP_S * control_hz)
    max_length = min(CLIP_LEAD_UP_S * MAX_CLIP_HZ, MAX_CLIP_BYTES // clip_count // frame_bytes - 1)
    stride = math.ceil(step_count / max(max_length, 1))
    return stride, step_count // stride
